//! Attention: each token's queries against the keys and values of all the tokens up to it.

use rayon::prelude::*;
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, GemmResult};
use rten_simd::SimdOp;
use rten_tensor::Matrix;
use rten_vecmath::Softmax;

use super::Shape;

/// One layer's keys and values for the tokens read so far, for each head that has its own.
#[derive(Clone, Default)]
pub struct LayerCache(Vec<HeadCache>);

#[derive(Clone, Default)]
struct HeadCache {
    keys: Vec<f32>,
    values: Vec<f32>,
}

impl LayerCache {
    /// A copy with only the first `tokens`.
    pub fn start(&self, shape: &Shape, tokens: usize) -> Self {
        let length = tokens * shape.head_size;
        let heads = self.0.iter().map(|head| HeadCache {
            keys: head.keys[..length].to_vec(),
            values: head.values[..length].to_vec(),
        });
        Self(heads.collect())
    }

    pub fn truncate(&mut self, shape: &Shape, tokens: usize) {
        for head in &mut self.0 {
            head.keys.truncate(tokens * shape.head_size);
            head.values.truncate(tokens * shape.head_size);
        }
    }

    /// Adds the keys and values of new tokens, and returns what their queries attend to.
    /// `projected` has each token's queries, keys and values in turn, and `turns` its rotation.
    pub fn attend(
        &mut self,
        shape: &Shape,
        projected: &mut [f32],
        turns: &[Rotation],
    ) -> GemmResult<Vec<f32>> {
        let size = shape.head_size;
        let key_width = shape.key_value_heads * size;
        let width = shape.hidden + 2 * key_width;
        self.0
            .resize_with(shape.key_value_heads, HeadCache::default);
        for (token, turn) in projected.chunks_mut(width).zip(turns) {
            let (rotated, values) = token.split_at_mut(shape.hidden + key_width);
            rotated.chunks_mut(size).for_each(|head| turn.apply(head));
            let keys = rotated[shape.hidden..].chunks(size);
            for ((head, key), value) in self.0.iter_mut().zip(keys).zip(values.chunks(size)) {
                head.keys.extend(key);
                head.values.extend(value);
            }
        }

        let heads = shape.hidden / size;
        let by_head = (0..heads).into_par_iter().map(|head| {
            let tokens = projected.chunks(width);
            let queries = tokens.flat_map(|token| &token[head * size..][..size]);
            let cache = &self.0[head * shape.key_value_heads / heads];
            cache.attend(shape, &Vec::from_iter(queries.copied()))
        });
        let by_head: Vec<_> = by_head.collect::<GemmResult<_>>()?;
        let mut attended = Vec::with_capacity(turns.len() * shape.hidden);
        for token in 0..turns.len() {
            for head in &by_head {
                attended.extend(&head[token * size..][..size]);
            }
        }
        Ok(attended)
    }
}

impl HeadCache {
    /// `queries` are those of the last tokens in the cache.
    fn attend(&self, shape: &Shape, queries: &[f32]) -> GemmResult<Vec<f32>> {
        let size = shape.head_size;
        let count = queries.len() / size;
        let length = self.keys.len() / size;
        let keys = Matrix::from_data([length, size], &self.keys[..]);
        let queries = Matrix::from_data([count, size], queries);
        let mut weights = product(queries, keys.transposed(), shape.scales.attention)?;
        for (index, row) in weights.chunks_mut(length).enumerate() {
            let (past, future) = row.split_at_mut(length - count + index + 1);
            Softmax::new_mut(past).dispatch();
            future.fill(0.0);
        }
        let weights = Matrix::from_data([count, length], &weights[..]);
        product(
            weights,
            Matrix::from_data([length, size], &self.values[..]),
            1.0,
        )
    }
}

fn product(left: Matrix, right: Matrix, scale: f32) -> GemmResult<Vec<f32>> {
    let (left, right) = (GemmInputA::Unpacked(left), GemmInputB::Unpacked(right));
    let mut output = vec![0.0; left.rows() * right.cols()];
    let options = GemmOptions {
        alpha: scale,
        ..GemmOptions::default()
    };
    GemmExecutor::<f32>::new().gemm(&mut output, left, right, options)?;
    Ok(output)
}

/// The rotary embedding of one position: a sine and a cosine for each pair of a head's values.
pub struct Rotation(Vec<(f32, f32)>);

impl Rotation {
    pub fn at(shape: &Shape, position: usize) -> Self {
        let pairs = shape.head_size / 2;
        let frequency = |pair| shape.rope_base.powf(-(pair as f32) / pairs as f32);
        let angles = (0..pairs).map(|pair| position as f32 * frequency(pair));
        Self(angles.map(f32::sin_cos).collect())
    }

    fn apply(&self, head: &mut [f32]) {
        for ([x, y], (sine, cosine)) in head.as_chunks_mut().0.iter_mut().zip(&self.0) {
            (*x, *y) = (*x * cosine - *y * sine, *x * sine + *y * cosine);
        }
    }
}

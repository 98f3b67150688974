//! Weights in 8 bits, and their product with vectors.

use half::f16;
use rayon::prelude::*;
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, GemmResult};
use rten_simd::ops::{BitOps, Extend, NumOps, ToFloat};
use rten_simd::{Isa, SimdOp};
use rten_tensor::{AsView, Matrix};

/// The number of weights that share a scale in Q8_0.
pub const BLOCK: usize = 32;
/// A stored block is its scale in 16 bits, and then a byte for each weight.
pub const BLOCK_BYTES: usize = 2 + BLOCK;

/// The rows of one thread's task. As floats they stay in a core's own cache, and they fill whole
/// tiles of the multiplication's kernels.
const ROWS_AT_ONCE: usize = 48;
/// The number of vectors from which it pays to turn the weights into floats first.
const MANY_VECTORS: usize = 8;

/// Appends `weights` as Q8_0 blocks.
pub fn quantise(weights: &[f32], bytes: &mut Vec<u8>) {
    for block in weights.as_chunks::<BLOCK>().0 {
        let largest = block.iter().fold(0.0, |most, it| it.abs().max(most));
        let scale = largest / f32::from(i8::MAX);
        let inverse = if scale > 0.0 { scale.recip() } else { 0.0 };
        bytes.extend(f16::from_f32(scale).to_le_bytes());
        bytes.extend(block.map(|weight| ((weight * inverse).round() as i8).cast_unsigned()));
    }
}

pub struct QuantisedMatrix {
    columns: usize,
    blocks: Vec<[i8; BLOCK]>,
    scales: Vec<f32>,
}

impl QuantisedMatrix {
    /// An empty matrix with room for `rows`.
    pub fn with_capacity(rows: usize, columns: usize) -> Self {
        Self {
            columns,
            blocks: Vec::with_capacity(rows * columns / BLOCK),
            scales: Vec::with_capacity(rows * columns / BLOCK),
        }
    }

    /// Appends stored blocks.
    pub fn extend(&mut self, bytes: &[u8]) {
        for [low, high, weights @ ..] in bytes.as_chunks::<BLOCK_BYTES>().0 {
            let scale = f16::from_le_bytes([*low, *high]);
            self.scales.push(scale.to_f32_const());
            self.blocks.push(weights.map(u8::cast_signed));
        }
    }

    pub fn rows(&self) -> usize {
        self.blocks.len() * BLOCK / self.columns
    }

    /// Fills `floats` with the rows from `first` on.
    pub fn dequantise(&self, first: usize, floats: &mut [f32]) {
        let rows = self.rows_from(first);
        Dequantise { rows, floats }.dispatch();
    }

    /// The product with each of the vectors in `inputs`, one after another.
    pub fn multiply(&self, inputs: &[f32]) -> GemmResult<Vec<f32>> {
        let count = inputs.len() / self.columns;
        if count >= MANY_VECTORS {
            return self.multiply_many(inputs, count);
        }
        let mut outputs = vec![0.0; count * self.rows()];
        let pairs = inputs
            .chunks(self.columns)
            .zip(outputs.chunks_mut(self.rows()));
        for (input, output) in pairs {
            let tasks = output.par_chunks_mut(ROWS_AT_ONCE).enumerate();
            tasks.for_each(|(task, output)| {
                let rows = self.rows_from(task * ROWS_AT_ONCE);
                DotProducts {
                    rows,
                    input,
                    output,
                }
                .dispatch();
            });
        }
        Ok(outputs)
    }

    /// The weights are the left side, since the library takes that side as it is, and has to
    /// rearrange only the inputs.
    fn multiply_many(&self, inputs: &[f32], count: usize) -> GemmResult<Vec<f32>> {
        let gemm = GemmExecutor::<f32>::new();
        let inputs = gemm.prepack_b(Matrix::from_data([count, self.columns], inputs).transposed());
        let mut by_row = vec![0.0; self.rows() * count];
        let tasks = by_row.par_chunks_mut(ROWS_AT_ONCE * count).enumerate();
        tasks.try_for_each_init(Vec::new, |floats, (task, products)| {
            let shape = [products.len() / count, self.columns];
            floats.resize(shape[0] * shape[1], 0.0);
            self.dequantise(task * ROWS_AT_ONCE, floats);
            let weights = GemmInputA::Unpacked(Matrix::from_data(shape, &floats[..]));
            let inputs = GemmInputB::Packed(&inputs);
            gemm.gemm(products, weights, inputs, GemmOptions::default())
        })?;
        let by_row = Matrix::from_data([self.rows(), count], &by_row[..]);
        Ok(by_row.transposed().to_vec())
    }

    fn rows_from(&self, first: usize) -> Rows<'_> {
        let start = first * self.columns / BLOCK;
        Rows {
            blocks: &self.blocks[start..],
            scales: &self.scales[start..],
        }
    }
}

struct Rows<'a> {
    blocks: &'a [[i8; BLOCK]],
    scales: &'a [f32],
}

struct Dequantise<'a> {
    rows: Rows<'a>,
    floats: &'a mut [f32],
}

impl SimdOp for Dequantise<'_> {
    type Output = ();

    // Only code that is inlined here is compiled for the processor's widest vectors.
    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let simd = isa.f32();
        let blocks = self.rows.blocks.iter().zip(self.rows.scales);
        let outputs = self.floats.as_chunks_mut::<BLOCK>().0;
        for (floats, (block, scale)) in outputs.iter_mut().zip(blocks) {
            let scale = simd.splat(*scale);
            for_each_vector(
                isa,
                block,
                #[inline(always)]
                |lane, weights| simd.store(simd.mul(weights, scale), &mut floats[lane..]),
            );
        }
    }
}

/// The product of some rows with one vector. Its speed is that of reading the weights from memory.
struct DotProducts<'a> {
    rows: Rows<'a>,
    input: &'a [f32],
    output: &'a mut [f32],
}

impl SimdOp for DotProducts<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let simd = isa.f32();
        let input = self.input.as_chunks::<BLOCK>().0;
        let Rows { blocks, scales } = self.rows;
        let rows = blocks.chunks(input.len()).zip(scales.chunks(input.len()));
        for (product, (blocks, scales)) in self.output.iter_mut().zip(rows) {
            let mut sum = simd.zero();
            for ((block, scale), values) in blocks.iter().zip(scales).zip(input) {
                let mut part = simd.zero();
                for_each_vector(
                    isa,
                    block,
                    #[inline(always)]
                    |lane, weights| part = simd.mul_add(weights, simd.load(&values[lane..]), part),
                );
                sum = simd.mul_add(part, simd.splat(*scale), sum);
            }
            *product = simd.sum(sum);
        }
    }
}

/// Passes a block's weights to `take` as vectors of floats, each with its place in the block.
///
/// A plain loop would not do, since a build with link-time optimisation for size vectorises none.
#[inline(always)]
fn for_each_vector<I: Isa>(isa: I, block: &[i8; BLOCK], mut take: impl FnMut(usize, I::F32)) {
    let (bytes, shorts, words) = (isa.i8(), isa.i16(), isa.i32());
    // The widest vectors have room for two blocks.
    let mut padded = [0; 2 * BLOCK];
    padded[..BLOCK].copy_from_slice(block);
    for start in (0..BLOCK).step_by(bytes.len()) {
        let loaded = bytes.load(&padded[start..]);
        let low = bytes.extend_low(loaded);
        take(start, words.to_float(shorts.extend_low(low)));
        take(start + words.len(), words.to_float(shorts.extend_high(low)));
        if bytes.len() <= BLOCK {
            let high = bytes.extend_high(loaded);
            take(
                start + 2 * words.len(),
                words.to_float(shorts.extend_low(high)),
            );
            take(
                start + 3 * words.len(),
                words.to_float(shorts.extend_high(high)),
            );
        }
    }
}

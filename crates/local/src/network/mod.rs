//! The transformer: Llama's architecture, with the four scale factors that Granite adds.
//!
//! Its threads are rayon's, which sleep when they have no work.

mod attention;
pub mod matrix;

use std::io;

use rten_gemm::GemmResult;
use rten_simd::{SimdOp, SimdUnaryOp};
use rten_vecmath::{Silu, SumSquare};

use crate::gguf::GgufReader;
use attention::{LayerCache, Rotation};
use matrix::QuantisedMatrix;

/// A model's sizes and constants.
pub struct Shape {
    pub layers: usize,
    pub hidden: usize,
    pub head_size: usize,
    pub key_value_heads: usize,
    /// The most tokens that the model was trained on.
    pub context: usize,
    pub norm_epsilon: f32,
    pub rope_base: f32,
    pub scales: Scales,
}

pub struct Scales {
    pub embedding: f32,
    pub attention: f32,
    pub residual: f32,
    /// What the scores of the next token are divided by.
    pub logits: f32,
}

impl Scales {
    pub fn of_llama(head_size: usize) -> Self {
        Self {
            embedding: 1.0,
            attention: (head_size as f32).sqrt().recip(),
            residual: 1.0,
            logits: 1.0,
        }
    }
}

pub struct Network {
    pub shape: Shape,
    embedding: QuantisedMatrix,
    layers: Vec<Layer>,
    output_norm: Vec<f32>,
    /// `None` if the embedding serves as this too.
    output: Option<QuantisedMatrix>,
}

/// Matrices that have the same input are joined, so that the threads meet less often.
struct Layer {
    attention_norm: Vec<f32>,
    query_key_value: QuantisedMatrix,
    attention_output: QuantisedMatrix,
    feed_forward_norm: Vec<f32>,
    gate_and_up: QuantisedMatrix,
    down: QuantisedMatrix,
}

/// What the network has read: the tokens, and their keys and values.
#[derive(Default)]
pub struct Sequence {
    pub tokens: Vec<u32>,
    layers: Vec<LayerCache>,
}

impl Network {
    pub fn load(file: &GgufReader) -> io::Result<Self> {
        let shape = file.shape()?;
        let layer = |index| {
            let name = |part: &str| format!("blk.{index}.{part}");
            let matrix =
                |parts: &[&str]| file.matrix(&Vec::from_iter(parts.iter().map(|it| name(it))));
            Ok(Layer {
                attention_norm: file.vector(&name("attn_norm"))?,
                query_key_value: matrix(&["attn_q", "attn_k", "attn_v"])?,
                attention_output: matrix(&["attn_output"])?,
                feed_forward_norm: file.vector(&name("ffn_norm"))?,
                gate_and_up: matrix(&["ffn_gate", "ffn_up"])?,
                down: matrix(&["ffn_down"])?,
            })
        };
        let output = file.has("output").then(|| file.matrix(&["output"]));
        Ok(Self {
            embedding: file.matrix(&["token_embd"])?,
            layers: (0..shape.layers).map(layer).collect::<io::Result<_>>()?,
            output_norm: file.vector("output_norm")?,
            output: output.transpose()?,
            shape,
        })
    }

    /// A copy of the first `length` tokens of `sequence`.
    pub fn start_of(&self, sequence: &Sequence, length: usize) -> Sequence {
        let layers = sequence.layers.iter();
        Sequence {
            tokens: sequence.tokens[..length].to_vec(),
            layers: layers.map(|it| it.start(&self.shape, length)).collect(),
        }
    }

    pub fn truncate(&self, sequence: &mut Sequence, length: usize) {
        sequence.tokens.truncate(length);
        for layer in &mut sequence.layers {
            layer.truncate(&self.shape, length);
        }
    }

    /// Adds `tokens` to `sequence`, and returns the network's state after the last of them.
    pub fn read(&self, sequence: &mut Sequence, tokens: &[u32]) -> GemmResult<Vec<f32>> {
        let shape = &self.shape;
        let mut states = vec![0.0; tokens.len() * shape.hidden];
        for (state, token) in states.chunks_mut(shape.hidden).zip(tokens) {
            self.embedding.dequantise(*token as usize, state);
            state
                .iter_mut()
                .for_each(|it| *it *= shape.scales.embedding);
        }
        let positions = (sequence.tokens.len()..).take(tokens.len());
        let turns = Vec::from_iter(positions.map(|it| Rotation::at(shape, it)));
        sequence
            .layers
            .resize_with(shape.layers, LayerCache::default);
        // From within the pool, handing out work wakes no thread but the helpers.
        rayon::scope(|_| {
            let mut layers = self.layers.iter().zip(&mut sequence.layers);
            layers.try_for_each(|(layer, cache)| layer.apply(shape, &mut states, cache, &turns))
        })?;
        sequence.tokens.extend(tokens);
        Ok(states.split_off(states.len() - shape.hidden))
    }

    /// The score of every token as the next one, given what [`Network::read`] returned.
    pub fn scores(&self, state: &[f32]) -> GemmResult<Vec<f32>> {
        let output = self.output.as_ref().unwrap_or(&self.embedding);
        let mut scores = output.multiply(&normalised(&self.shape, state, &self.output_norm))?;
        scores
            .iter_mut()
            .for_each(|it| *it /= self.shape.scales.logits);
        Ok(scores)
    }
}

impl Layer {
    fn apply(
        &self,
        shape: &Shape,
        states: &mut [f32],
        cache: &mut LayerCache,
        turns: &[Rotation],
    ) -> GemmResult {
        let add = |states: &mut [f32], changes: Vec<f32>| {
            for (state, change) in states.iter_mut().zip(changes) {
                *state += change * shape.scales.residual;
            }
        };
        let inputs = normalised(shape, states, &self.attention_norm);
        let mut projected = self.query_key_value.multiply(&inputs)?;
        let attended = cache.attend(shape, &mut projected, turns)?;
        add(states, self.attention_output.multiply(&attended)?);

        let inputs = normalised(shape, states, &self.feed_forward_norm);
        let mut gates_and_ups = self.gate_and_up.multiply(&inputs)?;
        let mut activations = Vec::with_capacity(gates_and_ups.len() / 2);
        for token in gates_and_ups.chunks_mut(self.gate_and_up.rows()) {
            let (gates, ups) = token.split_at_mut(token.len() / 2);
            Silu {}.map_mut(gates);
            activations.extend(gates.iter().zip(ups).map(|(gate, up)| gate * *up));
        }
        add(states, self.down.multiply(&activations)?);
        Ok(())
    }
}

/// Each of `states` divided by its root mean square, and multiplied by `weights`.
fn normalised(shape: &Shape, states: &[f32], weights: &[f32]) -> Vec<f32> {
    let mut outputs = Vec::with_capacity(states.len());
    for state in states.chunks(shape.hidden) {
        let mean_square = SumSquare::new(state).dispatch() / shape.hidden as f32;
        let scale = (mean_square + shape.norm_epsilon).sqrt().recip();
        outputs.extend(
            state
                .iter()
                .zip(weights)
                .map(|(value, weight)| value * scale * weight),
        );
    }
    outputs
}

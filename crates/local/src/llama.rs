//! The forward pass of a quantised Llama model.
//!
//! `candle-transformers` has one too, but brings some hundred other models that take over a minute
//! to compile.

use std::io::{Read, Seek};

use candle_core::quantized::QMatMul;
use candle_core::quantized::gguf_file::Content;
use candle_core::{DType, Device, Error, Module, Result, Tensor};
use candle_nn::ops::{rms_norm, softmax_last_dim};
use candle_nn::rotary_emb::rope_i;

/// The most tokens that a model reads, whatever its own context length.
pub const MOST_POSITIONS: usize = 4096;

/// A model's weights and its cache of the tokens read so far. Clones share their tensors.
#[derive(Clone)]
pub struct Llama {
    embeddings: Tensor,
    layers: Vec<Layer>,
    output_norm: Tensor,
    output: QMatMul,
    head_size: usize,
    epsilon: f32,
    /// The rotary angles, by position and by pair of a head's dimensions.
    angles: Tensor,
}

#[derive(Clone)]
struct Layer {
    attention_norm: Tensor,
    query: QMatMul,
    key: QMatMul,
    value: QMatMul,
    attention_output: QMatMul,
    mlp_norm: Tensor,
    gate: QMatMul,
    up: QMatMul,
    down: QMatMul,
    /// The keys and the values of the tokens read so far.
    cache: Option<(Tensor, Tensor)>,
}

/// What every layer needs to know of where the new tokens stand.
struct Positions {
    cos: Tensor,
    sin: Tensor,
    /// Added to the attention scores, so that no token sees a later one.
    mask: Tensor,
}

impl Llama {
    /// Reads the tensors that [`crate::quantise`] wrote.
    pub fn load(content: &Content, file: &mut (impl Read + Seek)) -> Result<Self> {
        let setting = |key: &str| {
            let found = content.metadata.get(&format!("llama.{key}"));
            found.ok_or_else(|| Error::msg(format!("it lacks llama.{key}")))
        };
        let mut read = |name: &str| content.tensor(file, &format!("{name}.weight"), &Device::Cpu);
        let mut layers = Vec::new();
        for index in 0..setting("block_count")?.to_u32()? {
            let mut read = |name: &str| read(&format!("blk.{index}.{name}"));
            layers.push(Layer {
                attention_norm: read("attn_norm")?.dequantize(&Device::Cpu)?,
                query: QMatMul::from_qtensor(read("attn_q")?)?,
                key: QMatMul::from_qtensor(read("attn_k")?)?,
                value: QMatMul::from_qtensor(read("attn_v")?)?,
                attention_output: QMatMul::from_qtensor(read("attn_output")?)?,
                mlp_norm: read("ffn_norm")?.dequantize(&Device::Cpu)?,
                gate: QMatMul::from_qtensor(read("ffn_gate")?)?,
                up: QMatMul::from_qtensor(read("ffn_up")?)?,
                down: QMatMul::from_qtensor(read("ffn_down")?)?,
                cache: None,
            });
        }
        let embeddings = read("token_embd")?;
        let head_size = setting("rope.dimension_count")?.to_u32()? as usize;
        Ok(Self {
            embeddings: embeddings.dequantize(&Device::Cpu)?,
            layers,
            output_norm: read("output_norm")?.dequantize(&Device::Cpu)?,
            // A model with tied embeddings has no output weights of its own.
            output: QMatMul::from_qtensor(read("output").unwrap_or(embeddings))?,
            head_size,
            epsilon: setting("attention.layer_norm_rms_epsilon")?.to_f32()?,
            angles: rotary_angles(head_size, setting("rope.freq_base")?.to_f32()?)?,
        })
    }

    /// Reads `tokens`, which follow `start` others, and returns each token's score as the next one.
    pub fn forward(&mut self, tokens: &[u32], start: usize) -> Result<Tensor> {
        let positions = self.positions(start, tokens.len())?;
        let ids = Tensor::new(tokens, &Device::Cpu)?;
        let mut hidden = self.embeddings.index_select(&ids, 0)?;
        for layer in &mut self.layers {
            let normed = rms_norm(&hidden, &layer.attention_norm, self.epsilon)?;
            hidden = (layer.attend(&normed, &positions, self.head_size)? + hidden)?;
            let normed = rms_norm(&hidden, &layer.mlp_norm, self.epsilon)?;
            let gated = (layer.gate.forward(&normed)?.silu()? * layer.up.forward(&normed)?)?;
            hidden = (layer.down.forward(&gated)? + hidden)?;
        }
        let normed = rms_norm(&hidden, &self.output_norm, self.epsilon)?;
        let last = normed.narrow(0, tokens.len().saturating_sub(1), 1)?;
        self.output.forward(&last)?.squeeze(0)
    }

    fn positions(&self, start: usize, count: usize) -> Result<Positions> {
        let end = start + count;
        let bias = |own, other| if other > own { f32::NEG_INFINITY } else { 0.0 };
        let mask = (start..end).flat_map(|own| (0..end).map(move |other| bias(own, other)));
        let angles = self.angles.narrow(0, start, count)?;
        Ok(Positions {
            cos: angles.cos()?,
            sin: angles.sin()?,
            mask: Tensor::from_iter(mask, &Device::Cpu)?.reshape((count, end))?,
        })
    }
}

impl Layer {
    /// Causal self-attention over the cached tokens and `input`, which has a row for each new one.
    fn attend(&mut self, input: &Tensor, at: &Positions, head_size: usize) -> Result<Tensor> {
        let (count, width) = input.dims2()?;
        let by_head = |weights: &QMatMul| {
            let heads = weights.forward(input)?.reshape((1, count, (), head_size))?;
            heads.transpose(1, 2)?.contiguous()
        };
        let queries = rope_i(&by_head(&self.query)?, &at.cos, &at.sin)?;
        let mut keys = rope_i(&by_head(&self.key)?, &at.cos, &at.sin)?;
        let mut values = by_head(&self.value)?;
        if let Some((earlier_keys, earlier_values)) = &self.cache {
            keys = Tensor::cat(&[earlier_keys, &keys], 2)?;
            values = Tensor::cat(&[earlier_values, &values], 2)?;
        }
        let heads = width / head_size;
        let scores = queries.matmul(&for_each_head(&keys, heads)?.t()?)?;
        let scores = (scores / (head_size as f64).sqrt())?.broadcast_add(&at.mask)?;
        let mixed = softmax_last_dim(&scores)?.matmul(&for_each_head(&values, heads)?)?;
        self.cache = Some((keys, values));
        let mixed = mixed.transpose(1, 2)?.reshape((count, width))?;
        self.attention_output.forward(&mixed)
    }
}

/// Repeats keys or values that several heads share, so that each of `heads` has its own.
fn for_each_head(shared: &Tensor, heads: usize) -> Result<Tensor> {
    let (_, groups, length, head_size) = shared.dims4()?;
    let copies = vec![shared; heads / groups.max(1)];
    Tensor::cat(&copies, 2)?.reshape((1, heads, length, head_size))
}

fn rotary_angles(head_size: usize, base: f32) -> Result<Tensor> {
    let frequency = |dimension| 1.0 / base.powf(dimension as f32 / head_size as f32);
    let frequencies = Tensor::from_iter((0..head_size).step_by(2).map(frequency), &Device::Cpu)?;
    let positions = Tensor::arange(0, MOST_POSITIONS as u32, &Device::Cpu)?.to_dtype(DType::F32)?;
    positions.unsqueeze(1)?.broadcast_mul(&frequencies)
}

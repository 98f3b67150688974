//! The cache's file of a model: GGUF with Q8_0 matrices, which also holds the model's shape, its
//! tokenizer and its chat template.
//!
//! A CRC-32 of the whole file follows the last tensor, where readers of the format do not look.

mod read;
mod write;

pub use read::{GgufReader, Integrity, integrity};
pub use write::GgufWriter;

use crate::network::matrix::{BLOCK, BLOCK_BYTES};

const MAGIC: &[u8; 4] = b"GGUF";
const VERSION: u32 = 3;
const ALIGNMENT: u64 = 32;

/// The format's numbers for the types of metadata.
const COUNT: u32 = 4;
const FLOAT: u32 = 6;
const TEXT: u32 = 8;

mod key {
    pub const ARCHITECTURE: &str = "general.architecture";
    pub const LAYERS: &str = "llama.block_count";
    pub const HIDDEN: &str = "llama.embedding_length";
    pub const HEAD_SIZE: &str = "llama.rope.dimension_count";
    pub const KEY_VALUE_HEADS: &str = "llama.attention.head_count_kv";
    pub const CONTEXT: &str = "llama.context_length";
    pub const NORM_EPSILON: &str = "llama.attention.layer_norm_rms_epsilon";
    pub const ROPE_BASE: &str = "llama.rope.freq_base";
    pub const EMBEDDING_SCALE: &str = "llama.embedding_scale";
    pub const ATTENTION_SCALE: &str = "llama.attention.scale";
    pub const RESIDUAL_SCALE: &str = "llama.residual_scale";
    pub const LOGIT_SCALE: &str = "llama.logit_scale";
    pub const TOKENIZER: &str = "tokenizer.huggingface.json";
    pub const CHAT_TEMPLATE: &str = "tokenizer.chat_template";
}

enum Metadata {
    Count(u32),
    Float(f32),
    Text(String),
}

/// A tensor's entry in a file's header.
pub struct TensorInfo {
    pub name: String,
    pub shape: Vec<usize>,
}

impl TensorInfo {
    /// Matrices are quantised, and vectors keep their full precision.
    pub fn is_quantised(&self) -> bool {
        self.shape.len() > 1
    }

    pub fn size(&self) -> u64 {
        let elements: u64 = self.shape.iter().map(|&side| side as u64).product();
        if self.is_quantised() {
            elements / BLOCK as u64 * BLOCK_BYTES as u64
        } else {
            elements * size_of::<f32>() as u64
        }
    }
}

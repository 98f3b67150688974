//! A model's configuration and tokenizer, checked against what the engine can run.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use toolmill_provider::ModelError;

use crate::Result;
use crate::network::matrix::BLOCK;
use crate::network::{Scales, Shape};
use crate::source::{CONFIG_FILE, TEMPLATE_FILE, TOKENIZER_FILE};
use crate::vocabulary::Vocabulary;

/// All of a model but its weights.
pub struct ModelSpec {
    pub config: Config,
    pub tokenizer_json: String,
    pub chat_template: Option<String>,
}

#[derive(Deserialize)]
pub struct Config {
    pub hidden_size: u32,
    pub num_hidden_layers: u32,
    pub vocab_size: u32,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    intermediate_size: u32,
    num_attention_heads: u32,
    max_position_embeddings: u32,
    rms_norm_eps: f32,
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    hidden_act: Option<String>,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
    rope_theta: Option<f32>,
    rope_scaling: Option<Value>,
    /// Where version 5 of `transformers` keeps the two fields above.
    rope_parameters: Option<Rope>,
    // Only Granite has the rest.
    embedding_multiplier: Option<f32>,
    attention_multiplier: Option<f32>,
    residual_multiplier: Option<f32>,
    logits_scaling: Option<f32>,
    shared_intermediate_size: Option<u32>,
    position_embedding_type: Option<String>,
    #[serde(default)]
    num_local_experts: u32,
    #[serde(default)]
    layer_types: Vec<String>,
}

#[derive(Deserialize)]
struct Rope {
    rope_theta: Option<f32>,
    rope_type: Option<String>,
}

impl ModelSpec {
    /// Reads the model in `folder`, which errors call `name`.
    pub fn read(name: &str, folder: &Path) -> Result<Self> {
        Self::checked(folder).map_err(|reason| unusable(name, &reason))
    }

    fn checked(folder: &Path) -> Result<Self, String> {
        let read = |file: &str| {
            std::fs::read_to_string(folder.join(file))
                .map_err(|error| format!("its {file} cannot be read ({error})"))
        };
        let config = Config::parse(&read(CONFIG_FILE)?)?;
        let tokenizer_json = read(TOKENIZER_FILE)?;
        let has_template = folder.join(TEMPLATE_FILE).exists();
        let chat_template = has_template.then(|| read(TEMPLATE_FILE)).transpose()?;
        let vocabulary = Vocabulary::parse(&tokenizer_json, chat_template.as_deref())?;
        if vocabulary.size() > config.vocab_size as usize {
            return Err(format!(
                "its {TOKENIZER_FILE} has more tokens than `vocab_size`"
            ));
        }
        Ok(Self {
            config,
            tokenizer_json,
            chat_template,
        })
    }
}

impl Config {
    fn parse(text: &str) -> Result<Self, String> {
        let invalid = |error| format!("its {CONFIG_FILE} is not valid ({error})");
        let json: Value = serde_json::from_str(text).map_err(invalid)?;
        match json.get("model_type").and_then(Value::as_str) {
            Some("llama" | "granitemoehybrid") => {}
            Some(other) => return Err(format!("its architecture is `{other}`")),
            None => return Err(format!("its {CONFIG_FILE} has no `model_type`")),
        }
        let config: Self = serde_json::from_str(text).map_err(invalid)?;
        config.check_sizes()?;
        match config.unsupported_feature() {
            Some(feature) => Err(format!("it uses {feature}")),
            None => Ok(config),
        }
    }

    fn check_sizes(&self) -> Result<(), String> {
        let heads = self.num_attention_heads;
        let check = |name: &str, size: u32, factor: u32, factor_name: &str| {
            if size > 0 && size.is_multiple_of(factor) {
                return Ok(());
            }
            Err(format!(
                "its `{name}` is not a positive multiple of {factor_name}"
            ))
        };
        let hidden = self.hidden_size;
        let twice_heads = heads.saturating_mul(2);
        check("hidden_size", hidden, BLOCK as u32, "32")?;
        check("intermediate_size", self.inner_size(), BLOCK as u32, "32")?;
        check(
            "hidden_size",
            hidden,
            twice_heads,
            "twice `num_attention_heads`",
        )?;
        check(
            "num_attention_heads",
            heads,
            self.key_value_heads(),
            "`num_key_value_heads`",
        )
    }

    fn unsupported_feature(&self) -> Option<&'static str> {
        let rope = self.rope_parameters.as_ref();
        let rope_type = rope.and_then(|rope| rope.rope_type.as_deref());
        let is_plain_attention = |kind: &String| matches!(&**kind, "attention" | "full_attention");
        if self.rope_scaling.is_some() || rope_type.is_some_and(|kind| kind != "default") {
            Some("RoPE scaling")
        } else if self.attention_bias || self.mlp_bias {
            Some("biases")
        } else if self.hidden_act.as_ref().is_some_and(|name| name != "silu") {
            Some("an activation other than SiLU")
        } else if self.head_dim.is_some_and(|size| size != self.head_size()) {
            Some("a `head_dim` of its own")
        } else if self.num_local_experts > 0 {
            Some("a mixture of experts")
        } else if !self.layer_types.iter().all(is_plain_attention) {
            Some("layers other than full attention, such as Mamba")
        } else if self.has_shared_mlp() && self.position_embedding_type.as_deref() != Some("rope") {
            Some("positions other than RoPE")
        } else {
            None
        }
    }

    pub fn key_value_heads(&self) -> u32 {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub fn head_size(&self) -> u32 {
        self.hidden_size / self.num_attention_heads
    }

    /// Whether each layer's gate and up matrices are stored as one, as in Granite.
    pub fn has_shared_mlp(&self) -> bool {
        self.shared_intermediate_size.is_some()
    }

    pub fn inner_size(&self) -> u32 {
        self.shared_intermediate_size
            .unwrap_or(self.intermediate_size)
    }

    pub fn shape(&self) -> Shape {
        let rope = self.rope_parameters.as_ref();
        let rope_base = self.rope_theta.or(rope.and_then(|rope| rope.rope_theta));
        let head_size = self.head_size() as usize;
        let plain = Scales::of_llama(head_size);
        Shape {
            layers: self.num_hidden_layers as usize,
            hidden: self.hidden_size as usize,
            head_size,
            key_value_heads: self.key_value_heads() as usize,
            context: self.max_position_embeddings as usize,
            norm_epsilon: self.rms_norm_eps,
            rope_base: rope_base.unwrap_or(10_000.0),
            scales: Scales {
                embedding: self.embedding_multiplier.unwrap_or(plain.embedding),
                attention: self.attention_multiplier.unwrap_or(plain.attention),
                residual: self.residual_multiplier.unwrap_or(plain.residual),
                logits: self.logits_scaling.unwrap_or(plain.logits),
            },
        }
    }
}

pub fn unusable(name: &str, reason: &str) -> ModelError {
    ModelError::new(format!(
        "The model {name} cannot be used: {reason}. The `local` provider runs Granite 4 \
         without Mamba layers, and plain Llama models such as SmolLM2, from {CONFIG_FILE}, \
         {TOKENIZER_FILE} and .safetensors files. For any other, serve it with Ollama or \
         llama-server and use an `openai-chat` provider."
    ))
}

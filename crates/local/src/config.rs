//! A model's configuration and tokenizer, checked against what the engine can run.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use toolmill_provider::ModelError;

use crate::Result;
use crate::source::{CONFIG_FILE, TOKENIZER_FILE};
use crate::vocabulary::Vocabulary;

/// The number of weights that share a scale in Q8_0.
pub const BLOCK: u32 = 32;

/// All of a model but its weights.
pub struct ModelSpec {
    pub config: Config,
    pub tokenizer_json: String,
}

#[derive(Deserialize)]
pub struct Config {
    pub hidden_size: u32,
    pub intermediate_size: u32,
    pub num_hidden_layers: u32,
    pub num_attention_heads: u32,
    pub vocab_size: u32,
    pub max_position_embeddings: u32,
    pub rms_norm_eps: f32,
    #[serde(default)]
    pub tie_word_embeddings: bool,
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
        if Vocabulary::parse(&tokenizer_json)?.size() > config.vocab_size as usize {
            return Err(format!(
                "its {TOKENIZER_FILE} has more tokens than `vocab_size`"
            ));
        }
        Ok(Self {
            config,
            tokenizer_json,
        })
    }
}

impl Config {
    fn parse(text: &str) -> Result<Self, String> {
        let invalid = |error| format!("its {CONFIG_FILE} is not valid ({error})");
        let json: Value = serde_json::from_str(text).map_err(invalid)?;
        match json.get("model_type").and_then(Value::as_str) {
            Some("llama") => {}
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
        check("hidden_size", hidden, BLOCK, "32")?;
        check("intermediate_size", self.intermediate_size, BLOCK, "32")?;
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
        if self.rope_scaling.is_some() || rope_type.is_some_and(|kind| kind != "default") {
            Some("RoPE scaling")
        } else if self.attention_bias || self.mlp_bias {
            Some("biases")
        } else if self.hidden_act.as_ref().is_some_and(|name| name != "silu") {
            Some("an activation other than SiLU")
        } else if self.head_dim.is_some_and(|size| size != self.head_size()) {
            Some("a `head_dim` of its own")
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

    pub fn rope_base(&self) -> f32 {
        let rope = self.rope_parameters.as_ref();
        let nested = rope.and_then(|rope| rope.rope_theta);
        self.rope_theta.or(nested).unwrap_or(10_000.0)
    }
}

pub fn unusable(name: &str, reason: &str) -> ModelError {
    ModelError::new(format!(
        "The model {name} cannot be used: {reason}. The `local` provider runs plain \
         Llama-architecture models with the ChatML format, such as SmolLM2, from {CONFIG_FILE}, \
         {TOKENIZER_FILE} and .safetensors files. For any other, serve it with Ollama or \
         llama-server and use an `openai-chat` provider."
    ))
}

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Tokens that model calls used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
    pub total_tokens: u64,
    /// The part of the prompt that was read from the provider's cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cached_tokens: u64,
    /// The part of the prompt that was written to the provider's cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
    /// The part of the completion that was reasoning.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub thinking_tokens: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Usage {
    pub fn new(prompt_tokens: u64, completion_tokens: u64) -> Self {
        Self {
            prompt_tokens,
            completion_tokens,
            total_tokens: prompt_tokens.saturating_add(completion_tokens),
            ..Self::default()
        }
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        for (sum, count) in [
            (&mut self.prompt_tokens, other.prompt_tokens),
            (&mut self.completion_tokens, other.completion_tokens),
            (&mut self.total_tokens, other.total_tokens),
            (&mut self.cached_tokens, other.cached_tokens),
            (&mut self.cache_write_tokens, other.cache_write_tokens),
            (&mut self.thinking_tokens, other.thinking_tokens),
        ] {
            *sum = sum.saturating_add(count);
        }
    }
}

/// The sum of two costs, if both are known. Rounding to a picodollar hides binary noise.
pub fn add_costs(sum: Option<f64>, cost: Option<f64>) -> Option<f64> {
    Some(((sum? + cost?) * 1e12).round() / 1e12)
}

/// Roughly what `text` costs a model, without loading any tokenizer.
///
/// JSON is dense in punctuation and digits, so runs of each kind of character are weighed apart
/// instead of dividing the length by four.
pub fn estimate_tokens(text: &str) -> u64 {
    let characters_per_token = |byte: &u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' => 7,
        b'0'..=b'9' => 3,
        b' ' => 16,
        0x80.. => 4,
        _ => 2,
    };
    text.as_bytes()
        .chunk_by(|a, b| characters_per_token(a) == characters_per_token(b))
        .filter(|run| *run != b" ")
        .map(|run| (run.len() as u64).div_ceil(characters_per_token(&run[0])))
        .sum()
}

//! What a model's tokens cost.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolmill_trace::Usage;

/// USD per million tokens.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Price {
    #[serde(default)]
    #[schemars(range(min = 0))]
    pub input: f64,
    #[serde(default)]
    #[schemars(range(min = 0))]
    pub output: f64,
    /// The price of input that is read from the provider's cache. Default: the price of `input`.
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_read: Option<f64>,
    /// The price of input that is written to the provider's cache. Default: the price of `input`.
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
    /// Other prices for calls with a long prompt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tiers: Vec<PriceTier>,
}

/// The prices of a whole call whose prompt is long. One that is left out is that of the tier below.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct PriceTier {
    /// The tier applies to a prompt of more tokens than this, cached tokens included.
    #[serde(default)]
    pub above: u64,
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<f64>,
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<f64>,
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_read: Option<f64>,
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
}

impl PriceTier {
    pub fn rates(&self) -> [Option<f64>; 4] {
        [self.input, self.output, self.cache_read, self.cache_write]
    }
}

impl Price {
    /// The price without tiers that holds for a prompt of this length.
    pub fn at(&self, prompt_tokens: u64) -> Self {
        let mut reached = self.tiers.clone();
        reached.retain(|tier| prompt_tokens > tier.above);
        reached.sort_by_key(|tier| tier.above);
        let base = Self {
            tiers: Vec::new(),
            ..*self
        };
        reached.into_iter().fold(base, |below, tier| Self {
            input: tier.input.unwrap_or(below.input),
            output: tier.output.unwrap_or(below.output),
            cache_read: tier.cache_read.or(below.cache_read),
            cache_write: tier.cache_write.or(below.cache_write),
            ..below
        })
    }

    /// The cost of one call, in USD. Cached tokens are part of the prompt, so each token is paid
    /// for once.
    pub fn of(&self, usage: &Usage) -> f64 {
        let price = self.at(usage.prompt_tokens);
        let cached = usage.cached_tokens.min(usage.prompt_tokens);
        let written = usage.cache_write_tokens.min(usage.prompt_tokens - cached);
        let micro_usd = (usage.prompt_tokens - cached - written) as f64 * price.input
            + cached as f64 * price.cache_read.unwrap_or(price.input)
            + written as f64 * price.cache_write.unwrap_or(price.input)
            + usage.completion_tokens as f64 * price.output;
        (micro_usd * 1e6).round() / 1e12
    }

    pub fn is_negative(&self) -> bool {
        let of_tiers = self.tiers.iter().flat_map(PriceTier::rates);
        let optional = of_tiers.chain([self.cache_read, self.cache_write]);
        let mut rates = optional.flatten().chain([self.input, self.output]);
        rates.any(|usd| usd < 0.0)
    }
}

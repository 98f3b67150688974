//! `tm prices import`: writes prices.json from a catalogue.

use std::collections::BTreeSet;
use std::fs::File;

use serde::Serialize;
use serde_json::{Map, Value};
use toolmill_api::{Error, Result, Rule};
use toolmill_runtime::{PRICE_FILE, Prices, RequestContext, write_prices};
use toolmill_text::human_bytes;
use toolmill_workspace::{Price, PriceTier, decode_text, read_at_most};
use url::Url;

use crate::download::download;

/// LiteLLM's catalogue, which its maintainers update as providers change their prices.
pub const PRICE_CATALOGUE: &str =
    "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json";

/// What an import of prices wrote.
#[derive(Serialize)]
pub struct ImportedPrices {
    pub imported: usize,
    /// How many of them have other prices for long prompts.
    pub tiered: usize,
    pub file: &'static str,
    pub source: String,
}

/// Writes prices.json from a file or URL in the format of [`PRICE_CATALOGUE`].
pub async fn import_prices(cx: &RequestContext, source: &str) -> Result<ImportedPrices> {
    cx.caller.require(Rule::Person)?;
    let url = Url::parse(source).ok();
    let (bytes, source) = match url.filter(|url| matches!(url.scheme(), "http" | "https")) {
        Some(url) => {
            // The file is committed, and a URL's other parts may hold credentials.
            let shown = format!("{}{}", url.origin().ascii_serialization(), url.path());
            let most = cx.settings().limits.response_size;
            let fetched = download(cx, "The price catalogue", url, most, "response_size");
            (fetched.await?, shown)
        }
        None => {
            let name = std::path::Path::new(source).file_name().unwrap_or_default();
            let bytes = read_catalogue(cx, source)?;
            (bytes, name.to_string_lossy().into_owned())
        }
    };
    let unusable = |reason: &str| {
        Error::Refused(format!(
            "{source} is not a price catalogue: {reason}. Give one in the format of LiteLLM's model_prices_and_context_window.json. {PRICE_FILE} was not changed."
        ))
    };
    let catalogue = parse_catalogue(&bytes).map_err(|reason| unusable(&reason))?;
    let mut entries: Vec<_> = catalogue.iter().collect();
    // A model may be listed with and without its provider, at two prices. The first form wins.
    entries.sort_by_key(|(name, entry)| without_provider(name, entry).is_some());
    let prices: Prices = entries
        .iter()
        .copied()
        .filter_map(catalogue_entry)
        .collect();
    let window = |(name, entry): (&String, &Value)| {
        let tokens = entry["max_input_tokens"].as_u64().filter(|it| *it > 0)?;
        Some((catalogue_entry((name, entry))?.0, tokens.try_into().ok()?))
    };
    let windows = entries.into_iter().filter_map(window).collect();
    let has_tiers = |price: &&Price| !price.tiers.is_empty();
    let tiered = prices.values().filter(has_tiers).count();
    if prices.is_empty() {
        return Err(unusable("it prices no model of a built-in provider"));
    }
    let imported = prices.len();
    write_prices(&cx.workspace, source.clone(), prices, windows)?;
    Ok(ImportedPrices {
        imported,
        tiered,
        file: PRICE_FILE,
        source,
    })
}

fn read_catalogue(cx: &RequestContext, path: &str) -> Result<Vec<u8>> {
    let most = cx.settings().limits.response_size;
    match File::open(path).and_then(|file| read_at_most(file, most)) {
        Err(error) => Err(Error::Refused(format!(
            "{path} cannot be read: {error}. Check the path."
        ))),
        Ok(None) => Err(Error::Refused(format!(
            "{path} is larger than {}. Check the path, or raise `limits.response_size` in tm.yaml.",
            human_bytes(most)
        ))),
        Ok(Some(bytes)) => Ok(bytes),
    }
}

fn parse_catalogue(bytes: &[u8]) -> Result<Map<String, Value>, String> {
    let text = decode_text(bytes).map_err(|_| "it is not text")?;
    serde_json::from_str(&text).map_err(|error| error.to_string())
}

/// The model's own name, if the catalogue lists it as `PROVIDER/NAME`.
fn without_provider<'a>(name: &'a str, entry: &Value) -> Option<&'a str> {
    name.strip_prefix(entry["litellm_provider"].as_str()?)?
        .strip_prefix('/')
}

/// The key and price of a chat model of a built-in provider.
fn catalogue_entry((name, entry): (&String, &Value)) -> Option<(String, Price)> {
    let provider = entry["litellm_provider"].as_str()?;
    let is_built_in = matches!(provider, "openai" | "anthropic" | "gemini" | "openrouter");
    if !is_built_in || !matches!(entry["mode"].as_str()?, "chat" | "responses") {
        return None;
    }
    let mut tiers = tiers(entry);
    let mut base = rates(entry, "", 0);
    // A catalogue that lists ranges has the usual price as the first of them.
    if let Some(first) = tiers.first().filter(|tier| tier.above == 0) {
        base = *first;
        tiers.remove(0);
    }
    let price = Price {
        input: base.input?,
        output: base.output?,
        cache_read: base.cache_read,
        cache_write: base.cache_write,
        tiers,
    };
    let name = without_provider(name, entry).unwrap_or(name);
    Some((format!("{provider}/{name}"), price))
}

/// The prices of `entry` whose fields end in `suffix`.
fn rates(entry: &Value, suffix: &str, above: u64) -> PriceTier {
    let per_million = |field: &str| {
        let per_token = entry[format!("{field}{suffix}")].as_f64();
        let per_token = per_token.filter(|usd| (0.0..=1.0).contains(usd))?;
        Some((per_token * 1e15).round() / 1e9)
    };
    PriceTier {
        above,
        input: per_million("input_cost_per_token"),
        output: per_million("output_cost_per_token"),
        cache_read: per_million("cache_read_input_token_cost"),
        cache_write: per_million("cache_creation_input_token_cost"),
    }
}

/// The prices for long prompts, from `tiered_pricing` or fields such as `..._above_200k_tokens`.
fn tiers(entry: &Value) -> Vec<PriceTier> {
    let fields = entry.as_object().into_iter().flat_map(Map::keys);
    let thousands = fields.filter_map(|field| {
        let (_, threshold) = field.rsplit_once("_above_")?;
        threshold.strip_suffix("k_tokens")?.parse().ok()
    });
    let thousands: BTreeSet<u32> = thousands.collect();
    let suffixed = thousands.into_iter().map(|count| {
        let suffix = format!("_above_{count}k_tokens");
        rates(entry, &suffix, u64::from(count) * 1000)
    });
    let ranges = entry["tiered_pricing"].as_array().into_iter().flatten();
    let ranged =
        ranges.filter_map(|range| Some(rates(range, "", range["range"][0].as_f64()? as u64)));
    let has_rate = |tier: &PriceTier| tier.rates().iter().any(Option::is_some);
    let mut tiers: Vec<_> = suffixed.chain(ranged).filter(has_rate).collect();
    tiers.sort_by_key(|tier| tier.above);
    tiers
}

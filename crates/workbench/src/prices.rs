//! What models cost: tm.yaml's prices, then those imported into prices.json.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::ErrorKind;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toolmill_suite::parse_versioned;
use toolmill_text::human_bytes;
use toolmill_workspace::{Price, PriceTier, decode_text, read_at_most, replace_whole};
use url::Url;

use crate::{Error, Operation, Result, Session};

/// LiteLLM's catalogue, which its maintainers update as providers change their prices.
pub const PRICE_CATALOGUE: &str =
    "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json";

const FILE: &str = "prices.json";
const FORMAT_VERSION: u32 = 1;

/// By `provider/model`.
pub(crate) type Prices = BTreeMap<String, Price>;

#[derive(Serialize, Deserialize)]
struct PriceFile {
    version: u32,
    source: String,
    imported_on: String,
    prices: Prices,
}

impl Session {
    pub(crate) fn imported_prices(&self) -> Result<&Prices> {
        let read = || {
            let bytes = match std::fs::read(self.workspace.root().join(FILE)) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Prices::new()),
                read => read.map_err(|error| error.to_string())?,
            };
            let text = decode_text(&bytes).map_err(|_| "it is not text")?;
            let file = parse_versioned(&text, FORMAT_VERSION, |it: &PriceFile| it.version)?;
            match file.prices.iter().find(|(_, price)| price.is_negative()) {
                Some((model, _)) => Err(format!("the price of {model} is below zero")),
                None => Ok(file.prices),
            }
        };
        let prices = self.imported_prices.get_or_init(read).as_ref();
        prices.map_err(|reason| {
            Error::Refused(format!(
                "{FILE} cannot be read: {reason}. Write it again with `tm prices import`, or remove it."
            ))
        })
    }

    /// An imported price holds only at its own provider: a gateway may charge anything.
    pub(crate) fn price(&self, provider: Option<&str>, model: &str) -> Result<Option<Price>> {
        let qualified = format!("{}/{model}", provider.unwrap_or_default());
        let own = self.workspace.settings().prices();
        match own.get(&qualified).or_else(|| own.get(model)) {
            Some(price) => Ok(Some(price.clone())),
            None => Ok(self.imported_prices()?.get(&qualified).cloned()),
        }
    }

    /// Writes prices.json from a file or URL in the format of [`PRICE_CATALOGUE`].
    pub async fn import_prices(&self, source: &str) -> Result<Value> {
        self.caller.allow(Operation::ImportPrices)?;
        let url = Url::parse(source).ok();
        let (bytes, source) = match url.filter(|url| matches!(url.scheme(), "http" | "https")) {
            Some(url) => {
                // The file is committed, and a URL's other parts may hold credentials.
                let shown = format!("{}{}", url.origin().ascii_serialization(), url.path());
                let most = self.workspace.settings().limits.response_size;
                let fetched = self.download("The price catalogue", url, most, "response_size");
                (fetched.await?, shown)
            }
            None => {
                let name = std::path::Path::new(source).file_name().unwrap_or_default();
                let bytes = self.read_catalogue(source)?;
                (bytes, name.to_string_lossy().into_owned())
            }
        };
        let unusable = |reason: &str| {
            Error::Refused(format!(
                "{source} is not a price catalogue: {reason}. Give one in the format of LiteLLM's model_prices_and_context_window.json. {FILE} was not changed."
            ))
        };
        let catalogue = parse_catalogue(&bytes).map_err(|reason| unusable(&reason))?;
        let mut listed: Vec<_> = catalogue.iter().filter_map(catalogue_entry).collect();
        // A model may be listed with and without its provider, at two prices. The first form wins.
        listed.sort_by_key(|entry| entry.is_qualified);
        let listed: BTreeMap<_, _> = listed.iter().map(|it| (&it.key, it)).collect();
        let prices: Prices =
            (listed.values().map(|it| (it.key.clone(), it.price.clone()))).collect();
        let tiered = prices
            .values()
            .filter(|price| !price.tiers.is_empty())
            .count();
        if prices.is_empty() {
            return Err(unusable("it prices no model of a built-in provider"));
        }
        let reply =
            json!({"imported": prices.len(), "tiered": tiered, "file": FILE, "source": source});
        self.write_prices(&PriceFile {
            version: FORMAT_VERSION,
            source,
            imported_on: jiff::Timestamp::now().strftime("%F").to_string(),
            prices,
        })?;
        Ok(reply)
    }

    fn write_prices(&self, file: &PriceFile) -> Result<()> {
        let text = format!("{:#}\n", json!(file));
        replace_whole(&self.workspace.root().join(FILE), text)
            .map_err(|error| Error::Failed(format!("{FILE} {error}")))
    }

    fn read_catalogue(&self, path: &str) -> Result<Vec<u8>> {
        let most = self.workspace.settings().limits.response_size;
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
}

fn parse_catalogue(bytes: &[u8]) -> Result<Map<String, Value>, String> {
    let text = decode_text(bytes).map_err(|_| "it is not text")?;
    serde_json::from_str(&text).map_err(|error| error.to_string())
}

struct Entry {
    key: String,
    price: Price,
    is_qualified: bool,
}

fn catalogue_entry((name, entry): (&String, &Value)) -> Option<Entry> {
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
    let bare = name.strip_prefix(&format!("{provider}/"));
    Some(Entry {
        key: format!("{provider}/{}", bare.unwrap_or(name)),
        price: Price {
            input: base.input?,
            output: base.output?,
            cache_read: base.cache_read,
            cache_write: base.cache_write,
            tiers,
        },
        is_qualified: bare.is_some(),
    })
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

/// From fields such as `input_cost_per_token_above_200k_tokens`, or from `tiered_pricing`.
fn tiers(entry: &Value) -> Vec<PriceTier> {
    let fields = entry.as_object().into_iter().flat_map(Map::keys);
    let thousands = fields.filter_map(|field| {
        field
            .rsplit_once("_above_")?
            .1
            .strip_suffix("k_tokens")?
            .parse()
            .ok()
    });
    let thousands: BTreeSet<u32> = thousands.collect();
    let suffixed = thousands.into_iter().map(|count| {
        rates(
            entry,
            &format!("_above_{count}k_tokens"),
            u64::from(count) * 1000,
        )
    });
    let ranges = entry["tiered_pricing"].as_array().into_iter().flatten();
    let ranged =
        ranges.filter_map(|range| Some(rates(range, "", range["range"][0].as_f64()? as u64)));
    let has_rate = |tier: &PriceTier| tier.rates().iter().any(Option::is_some);
    let mut tiers: Vec<_> = suffixed.chain(ranged).filter(has_rate).collect();
    tiers.sort_by_key(|tier| tier.above);
    tiers
}

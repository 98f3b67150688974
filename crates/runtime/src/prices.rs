//! prices.json: what models cost where tm.yaml does not say, and their context windows.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolmill_api::{Error, Result};
use toolmill_workspace::{Price, Workspace, decode_text, replace_whole};

pub const PRICE_FILE: &str = "prices.json";
const FORMAT_VERSION: u32 = 1;

/// Prices by `provider/model`.
pub type Prices = BTreeMap<String, Price>;

/// The tokens that a prompt may have, by `provider/model`.
pub type ContextWindows = BTreeMap<String, u32>;

#[derive(Serialize, Deserialize)]
struct PriceFile {
    version: u32,
    source: String,
    imported_on: String,
    prices: Prices,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    context_windows: ContextWindows,
}

/// A workspace's prices.json, read on first use.
#[derive(Clone, Default)]
pub(crate) struct ImportedPrices(Arc<OnceLock<Result<(Prices, ContextWindows), String>>>);

impl ImportedPrices {
    pub(crate) fn of(&self, workspace: &Workspace) -> Result<&(Prices, ContextWindows)> {
        let read = || {
            let bytes = match std::fs::read(workspace.root().join(PRICE_FILE)) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Default::default()),
                read => read.map_err(|error| error.to_string())?,
            };
            let text = decode_text(&bytes).map_err(|_| "it is not text")?;
            let file = parse_versioned(&text, FORMAT_VERSION, |file: &PriceFile| file.version)?;
            match file.prices.iter().find(|(_, price)| price.is_negative()) {
                Some((model, _)) => Err(format!("the price of {model} is below zero")),
                None => Ok((file.prices, file.context_windows)),
            }
        };
        let prices = self.0.get_or_init(read).as_ref();
        prices.map_err(|reason| {
            Error::Refused(format!(
                "{PRICE_FILE} cannot be read: {reason}. Write it again with `tm prices import`, or remove it."
            ))
        })
    }
}

/// Replaces prices.json with `prices`, which came from `source`.
pub fn write_prices(
    workspace: &Workspace,
    source: String,
    prices: Prices,
    context_windows: ContextWindows,
) -> Result<()> {
    let imported_on = Timestamp::now().strftime("%F").to_string();
    let file = PriceFile {
        version: FORMAT_VERSION,
        source,
        imported_on,
        prices,
        context_windows,
    };
    let path = workspace.root().join(PRICE_FILE);
    replace_whole(&path, format!("{:#}\n", json!(file)))
        .map_err(|error| Error::Failed(format!("{PRICE_FILE} {error}")))
}

/// Parses a JSON file that has a `version`. One of a newer version is refused as that, whether or not it parses.
pub fn parse_versioned<T: DeserializeOwned>(
    text: &str,
    known: u32,
    version_of: fn(&T) -> u32,
) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let parsed = serde_json::from_str::<T>(text);
    let version = match &parsed {
        Ok(file) => version_of(file),
        Err(_) => serde_json::from_str::<Header>(text).map_or(0, |header| header.version),
    };
    if version > known {
        return Err(format!(
            "it has format version {version}, and this tm reads up to {known}; upgrade tm"
        ));
    }
    parsed.map_err(|error| error.to_string())
}

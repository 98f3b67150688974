//! A case's snapshot, as it is committed.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::files::parse_versioned;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    version: u32,
    /// For whoever reads the file.
    case: String,
    pub value: Value,
}

impl Snapshot {
    pub fn new(case: &str, value: Value) -> Self {
        Self {
            version: FORMAT_VERSION,
            case: case.to_owned(),
            value,
        }
    }

    /// The error says what is wrong, without a full stop.
    pub fn parse(text: &str) -> Result<Self, String> {
        parse_versioned(text, FORMAT_VERSION, |snapshot: &Self| snapshot.version)
    }
}

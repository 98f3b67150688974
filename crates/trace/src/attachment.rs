//! An image or a document in a conversation.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A file that comes with a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    pub name: String,
    pub content_type: String,
    /// The number of its bytes.
    pub size: usize,
    /// The same for two files only if their bytes are.
    pub hash: String,
    base64: String,
}

impl Attachment {
    /// A file that came as base64. `content_type` is what its sender says, and may be empty.
    pub fn from_base64(name: &str, content_type: &str, base64: &str) -> Result<Self, String> {
        let bytes = STANDARD
            .decode(base64)
            .map_err(|error| format!("The file '{name}' is not valid base64: {error}"))?;
        Self::from_bytes(name, content_type, &bytes)
    }

    /// A file of these bytes, or why no model can be given it.
    pub fn from_bytes(name: &str, content_type: &str, bytes: &[u8]) -> Result<Self, String> {
        let base64 = STANDARD.encode(bytes);
        Ok(Self {
            name: name.to_owned(),
            content_type: content_type.to_owned(),
            size: bytes.len(),
            hash: toolmill_payload::hash_of(&base64),
            base64,
        })
    }
}

//! An image or a document in a conversation.

use std::borrow::Cow;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use toolmill_payload::{Blob, Payload, Spool};
use toolmill_text::{excerpt, head, human_bytes, reorders_text};

use crate::Media;

/// What a file's reference starts with. The start of its hash follows.
pub(crate) const REFERENCE_PREFIX: &str = "attachment:";
pub(crate) const REFERENCE_DIGITS: usize = 12;

const PDF: &str = "application/pdf";
const BYTES: &str = "application/octet-stream";

/// The types that models take, each with its extension.
const TYPES: [(&str, &str); 5] = [
    ("image/png", "png"),
    ("image/jpeg", "jpg"),
    ("image/gif", "gif"),
    ("image/webp", "webp"),
    (PDF, "pdf"),
];

const LONGEST_NAME: usize = 200;

/// A file that comes with a message. It is cheap to clone, and its JSON has all but its bytes.
#[derive(Clone, Debug)]
pub struct Attachment {
    facts: FileFacts,
    /// Its base64 as a JSON string. Once read from JSON, it is a reference that the store resolves.
    content: Payload,
}

/// A file, without its bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileFacts {
    pub name: String,
    pub content_type: String,
    /// The number of its bytes.
    pub size: usize,
    /// The same for two files only if their bytes are.
    pub hash: String,
    /// Whether a model is only told of it. That is so for a tool's file of another type, or a large one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withheld: bool,
}

/// The type and the extension that `bytes` start as, if a model takes that.
fn sniff(bytes: &[u8]) -> Option<(&'static str, &'static str)> {
    let [png, jpeg, gif, webp, pdf] = TYPES;
    match bytes {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Some(png),
        [0xff, 0xd8, 0xff, ..] => Some(jpeg),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some(gif),
        [b'R', b'I', b'F', b'F', _, _, _, _, rest @ ..] if rest.starts_with(b"WEBP") => Some(webp),
        _ => bytes.starts_with(b"%PDF-").then_some(pdf),
    }
}

/// Decodes base64, with or without padding and line breaks.
fn decode(base64: &str) -> Result<Vec<u8>, base64::DecodeError> {
    let compact = if base64.contains(['\n', '\r']) {
        Cow::Owned(base64.replace(['\n', '\r'], ""))
    } else {
        Cow::Borrowed(base64)
    };
    STANDARD_PAD_INDIFFERENT.decode(&*compact)
}

/// `text` as a short line that reads as it is written.
fn plain_line(text: &str) -> String {
    let is_hidden = |c: char| c.is_control() || reorders_text(c);
    let line = head(text, LONGEST_NAME).replace(is_hidden, " ");
    line.trim().to_owned()
}

/// A `Content-Type` without its parameters, in the usual spelling.
fn media_type(content_type: &str) -> String {
    let bare = content_type.split(';').next().unwrap_or_default();
    plain_line(bare).to_lowercase().replace("/jpg", "/jpeg")
}

impl Attachment {
    /// A file that came as base64. `content_type` is what its sender says, and may be empty.
    pub fn from_base64(name: &str, content_type: &str, base64: &str) -> Result<Self, String> {
        let bytes = decode(base64).map_err(|error| {
            format!(
                "The file '{}' is not valid base64 ({error}). Encode its bytes, with nothing before them.",
                plain_line(name)
            )
        })?;
        Self::from_bytes(name, content_type, &bytes)
    }

    /// The hash of the file that `base64` is, if that has its padding and no line breaks.
    pub fn hash_of(base64: &str) -> String {
        toolmill_payload::hash_of(&format!("\"{base64}\""))
    }

    /// A file of these bytes, or why no model can be given it.
    pub fn from_bytes(name: &str, content_type: &str, bytes: &[u8]) -> Result<Self, String> {
        let mut name = plain_line(name);
        let Some((found, extension)) = sniff(bytes) else {
            let what = match bytes {
                [] => "empty",
                _ => "not an image or a PDF",
            };
            return Err(format!(
                "The file '{name}' is {what}. Attach a PNG, JPEG, GIF, WebP or PDF file, or put its text into the message."
            ));
        };
        let said = media_type(content_type);
        if !["", BYTES, found].contains(&said.as_str()) {
            return Err(format!(
                "The file '{name}' is labelled {said}, but its bytes are {found}. Correct its type, or leave that out."
            ));
        }
        if name.is_empty() {
            name = format!("file.{extension}");
        }
        Self::new(name, found.to_owned(), bytes, &Spool::default())
    }

    /// A file in a tool's result, unless its base64 is broken. Servers often mislabel, so its bytes say its type.
    pub fn from_result(media: Media, stem: &str, largest: u64, spool: &Spool) -> Option<Self> {
        let bytes = decode(&media.base64).ok().filter(|it| !it.is_empty())?;
        drop(media.base64);
        let found = sniff(&bytes);
        let said = media_type(&media.content_type);
        let (name, content_type) = match found {
            Some((found, extension)) => (format!("{stem}.{extension}"), found),
            None if TYPES.iter().any(|(known, _)| *known == said) => (stem.to_owned(), BYTES),
            None => (stem.to_owned(), said.as_str()),
        };
        let mut file = Self::new(plain_line(&name), content_type.to_owned(), &bytes, spool).ok()?;
        file.facts.withheld = found.is_none() || bytes.len() as u64 > largest;
        Some(file)
    }

    fn new(
        name: String,
        content_type: String,
        bytes: &[u8],
        spool: &Spool,
    ) -> Result<Self, String> {
        let mut json = String::with_capacity(bytes.len().div_ceil(3) * 4 + 2);
        json.push('"');
        STANDARD.encode_string(bytes, &mut json);
        json.push('"');
        let blob = spool.add(&json);
        let blob = blob.map_err(|error| format!("The file '{name}' cannot be kept: {error}."))?;
        Ok(Self {
            facts: FileFacts {
                name,
                content_type,
                size: bytes.len(),
                hash: blob.hash.clone(),
                withheld: false,
            },
            content: blob.into(),
        })
    }

    /// Its base64 as a JSON string, which the store keeps under [`FileFacts::hash`].
    pub fn blob(&self) -> Option<&Arc<Blob>> {
        self.content.as_blob()
    }

    pub fn content_mut(&mut self) -> &mut Payload {
        &mut self.content
    }

    pub(crate) fn name_mut(&mut self) -> &mut String {
        &mut self.facts.name
    }

    /// Keeps its bytes from a model, which is still told of it.
    pub fn withhold(&mut self) {
        self.facts.withheld = true;
    }

    /// Its bytes in base64, read anew each time so that nothing holds them for long.
    pub fn base64(&self) -> Result<String, String> {
        let text = self.blob().and_then(|blob| blob.text().ok());
        let mut text = text.filter(|text| text.starts_with('"')).ok_or_else(|| {
            format!(
                "The file '{}' can no longer be read. Attach it again, in a new conversation.",
                self.name
            )
        })?;
        text.remove(0);
        text.pop();
        Ok(text)
    }

    pub fn bytes(&self) -> Result<Vec<u8>, String> {
        decode(&self.base64()?)
            .map_err(|error| format!("The file '{}' is damaged: {error}.", self.name))
    }
}

impl FileFacts {
    /// What stands for its bytes in a tool's arguments and in a trace.
    pub fn reference(&self) -> String {
        format!("{REFERENCE_PREFIX}{}", head(&self.hash, REFERENCE_DIGITS))
    }

    pub fn is_pdf(&self) -> bool {
        self.content_type == PDF
    }

    /// Whether its bytes are those of an image that browsers and models take.
    pub fn is_image(&self) -> bool {
        !self.is_pdf() && self.extension().is_some()
    }

    /// The usual extension of its type, if it is an image or a PDF.
    pub fn extension(&self) -> Option<&'static str> {
        let found = TYPES.iter().find(|(known, _)| *known == self.content_type);
        found.map(|(_, extension)| *extension)
    }

    /// Its type, its size and its reference, for a person.
    pub fn describe(&self) -> String {
        let size = human_bytes(self.size as u64);
        format!("{} · {size} · {}", self.content_type, self.reference())
    }

    /// What a model is told of it. No recording has these words.
    pub fn label(&self, is_shown: bool) -> String {
        format!(
            "[Attached file {} ({}, {}).{} To give it to a tool, write {} in the place of its base64.]",
            Value::from(excerpt(&self.name, LONGEST_NAME)),
            self.content_type,
            human_bytes(self.size as u64),
            if is_shown { "" } else { " You cannot see it." },
            self.reference(),
        )
    }

    /// Roughly what a model counts for it. Providers scale an image down, and bill a PDF by the page.
    pub fn estimated_tokens(&self) -> u64 {
        const OF_A_PAGE: u64 = 1500;
        match self {
            _ if self.withheld => 0,
            _ if self.is_pdf() => (self.size as u64 / 40).clamp(OF_A_PAGE, 30 * OF_A_PAGE),
            _ => OF_A_PAGE,
        }
    }
}

impl std::ops::Deref for Attachment {
    type Target = FileFacts;

    fn deref(&self) -> &FileFacts {
        &self.facts
    }
}

impl PartialEq for Attachment {
    fn eq(&self, other: &Self) -> bool {
        self.facts == other.facts
    }
}

impl Serialize for Attachment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.facts.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Attachment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let facts = FileFacts::deserialize(deserializer)?;
        let content = Payload::stored_as(&facts.hash);
        Ok(Self { facts, content })
    }
}

impl JsonSchema for Attachment {
    fn schema_name() -> Cow<'static, str> {
        "Attachment".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        FileFacts::json_schema(generator)
    }
}

//! Values as the bytes of a query or a body.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use serde_json::{Map, Value, json};
use toolmill_trace::plain_text;
use toolmill_workspace::Body;

use crate::address::encode;

/// A list repeats its key, a map nests in brackets, and null is left out.
pub(crate) fn pairs(fields: &Map<String, Value>) -> Vec<(String, String)> {
    fn add(key: String, value: &Value, all: &mut Vec<(String, String)>) {
        match value {
            Value::Null => {}
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    let nests = item.is_object() || item.is_array();
                    add(
                        if nests {
                            format!("{key}[{index}]")
                        } else {
                            key.clone()
                        },
                        item,
                        all,
                    );
                }
            }
            Value::Object(map) => map
                .iter()
                .for_each(|(inner, item)| add(format!("{key}[{inner}]"), item, all)),
            scalar => all.push((key, plain_text(scalar).into_owned())),
        }
    }
    let mut all = Vec::new();
    fields
        .iter()
        .for_each(|(key, value)| add(key.clone(), value, &mut all));
    all
}

pub(crate) fn url_encoded(pairs: &[(String, String)]) -> String {
    let encoded: Vec<_> = pairs
        .iter()
        .map(|(key, value)| format!("{}={}", encode(key), encode(value)))
        .collect();
    encoded.join("&")
}

/// `value` as the fields of the query or body `what`.
pub(crate) fn fields(value: Value, what: &str) -> Result<Map<String, Value>, String> {
    match value {
        Value::Object(fields) => Ok(fields),
        Value::Null => Ok(Map::new()),
        _ => Err(format!(
            "`{what}` must be a map of names to values. Pass an object."
        )),
    }
}

/// One part of a multipart body.
pub(crate) struct Part {
    pub name: String,
    pub filename: Option<String>,
    pub content_type: Option<String>,
    pub content: Content,
}

pub(crate) enum Content {
    Text(String),
    Base64(String),
}

/// A body whose shape has been checked.
pub(crate) enum Payload {
    Json(Value),
    Form(Map<String, Value>),
    Multipart(Vec<Part>),
    Text(String),
}

impl Payload {
    pub(crate) fn new(body: Body<Value>) -> Result<Self, String> {
        Ok(match body {
            Body::Json(value) => Self::Json(value),
            Body::Form(value) => Self::Form(fields(value, "form")?),
            Body::Text(Value::Null) => Self::Text(String::new()),
            Body::Text(value) => Self::Text(plain_text(&value).into_owned()),
            Body::Multipart(value) => {
                let mut parts = Vec::new();
                for (name, value) in fields(value, "multipart")? {
                    let values = if let Value::Array(several) = value {
                        several
                    } else {
                        vec![value]
                    };
                    for value in values {
                        parts.extend(Part::new(&name, value)?);
                    }
                }
                Self::Multipart(parts)
            }
        })
    }

    /// Its content type and its bytes.
    pub(crate) fn encode(&self) -> Result<(String, Vec<u8>), String> {
        let (content_type, text) = match self {
            Self::Json(value) => ("application/json", value.to_string()),
            Self::Form(fields) => (
                "application/x-www-form-urlencoded",
                url_encoded(&pairs(fields)),
            ),
            Self::Text(text) => ("text/plain; charset=utf-8", text.clone()),
            Self::Multipart(parts) => return multipart(parts),
        };
        Ok((content_type.to_owned(), text.into_bytes()))
    }

    /// As traces show it.
    pub(crate) fn to_value(&self) -> Value {
        match self {
            Self::Json(value) => value.clone(),
            Self::Form(fields) => fields
                .iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            Self::Text(text) => text.as_str().into(),
            Self::Multipart(parts) => {
                let mut shown = Map::new();
                for part in parts {
                    match shown.get_mut(&part.name) {
                        None => drop(shown.insert(part.name.clone(), part.to_value())),
                        Some(Value::Array(several)) => several.push(part.to_value()),
                        Some(first) => *first = json!([first.take(), part.to_value()]),
                    }
                }
                Value::Object(shown)
            }
        }
    }
}

impl Part {
    fn new(name: &str, value: Value) -> Result<Option<Self>, String> {
        const KEYS: [&str; 4] = ["filename", "content_type", "text", "base64"];
        let mut part = Self {
            name: name.to_owned(),
            filename: None,
            content_type: None,
            content: Content::Text(String::new()),
        };
        let file = match value {
            Value::Null => return Ok(None),
            Value::Object(file) => file,
            other => {
                part.content = Content::Text(plain_text(&other).into_owned());
                return Ok(Some(part));
            }
        };
        let text = |key: &str| {
            file.get(key)
                .filter(|value| !value.is_null())
                .map(|value| plain_text(value).into_owned())
        };
        let has_strange_key = file.keys().any(|key| !KEYS.contains(&key.as_str()));
        part.content = match (text("text"), text("base64")) {
            (Some(text), None) if !has_strange_key => Content::Text(text),
            (None, Some(encoded)) if !has_strange_key => Content::Base64(encoded),
            // An optional file whose argument is absent.
            (None, None) if !has_strange_key => return Ok(None),
            _ => {
                return Err(format!(
                    "The multipart part `{name}` must be text, or {{filename, content_type, text | base64}}. For JSON, write `text: \"{{{{ value | tojson }}}}\"`."
                ));
            }
        };
        (part.filename, part.content_type) = (text("filename"), text("content_type"));
        if part
            .content_type
            .as_ref()
            .is_some_and(|text| text.contains(char::is_control))
        {
            return Err(format!(
                "The `content_type` of the part `{name}` holds a line break or a control character. Remove it."
            ));
        }
        Ok(Some(part))
    }

    fn to_value(&self) -> Value {
        let (key, content) = match &self.content {
            Content::Text(text) if self.filename.is_none() && self.content_type.is_none() => {
                return text.as_str().into();
            }
            Content::Text(text) => ("text", text),
            Content::Base64(encoded) => ("base64", encoded),
        };
        let entries = [
            ("filename", self.filename.as_ref()),
            ("content_type", self.content_type.as_ref()),
            (key, Some(content)),
        ];
        entries
            .into_iter()
            .filter_map(|(key, text)| Some((key, text?.as_str())))
            .collect()
    }

    pub(crate) fn bytes(&self) -> Result<Vec<u8>, String> {
        match &self.content {
            Content::Text(text) => Ok(text.clone().into_bytes()),
            Content::Base64(encoded) => {
                let standard = encoded
                    .replace(char::is_whitespace, "")
                    .replace('-', "+")
                    .replace('_', "/");
                let refused = |_| {
                    format!(
                        "The `base64` of the part `{}` is not base64. Encode it, or use `text`.",
                        self.name
                    )
                };
                STANDARD_PAD_INDIFFERENT.decode(standard).map_err(refused)
            }
        }
    }

    pub(crate) fn effective_type(&self) -> Option<&str> {
        self.content_type
            .as_deref()
            .or(self.filename.as_ref().map(|_| "application/octet-stream"))
    }
}

fn multipart(parts: &[Part]) -> Result<(String, Vec<u8>), String> {
    let contents = parts
        .iter()
        .map(Part::bytes)
        .collect::<Result<Vec<_>, _>>()?;
    // The same parts always give the same bytes, so that a request can be signed and compared.
    let mut hasher = std::hash::DefaultHasher::new();
    let boundary = loop {
        std::hash::Hash::hash(&contents, &mut hasher);
        let boundary = format!("toolmill-{:016x}", std::hash::Hasher::finish(&hasher));
        if !contents.iter().any(|bytes| {
            bytes
                .windows(boundary.len())
                .any(|window| window == boundary.as_bytes())
        }) {
            break boundary;
        }
    };
    // As browsers escape them.
    let quoted = |text: &str| {
        text.replace('"', "%22")
            .replace('\r', "%0D")
            .replace('\n', "%0A")
            .replace('\\', "\\\\")
    };
    let mut body = Vec::new();
    for (part, content) in parts.iter().zip(contents) {
        let mut head = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"{}\"",
            quoted(&part.name)
        );
        head.extend(
            part.filename
                .as_ref()
                .map(|filename| format!("; filename=\"{}\"", quoted(filename))),
        );
        head.extend(
            part.effective_type()
                .map(|content_type| format!("\r\nContent-Type: {content_type}")),
        );
        body.extend([head.as_bytes(), b"\r\n\r\n", &content, b"\r\n"].concat());
    }
    body.extend(format!("--{boundary}--\r\n").into_bytes());
    Ok((format!("multipart/form-data; boundary={boundary}"), body))
}

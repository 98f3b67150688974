//! Values as the bytes of a query or a body.

mod fields;
mod fixed;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use serde_json::{Map, Value, json};
use toolmill_text::plain_text;
use toolmill_workspace::{Body, FieldStyle, Styles, Templated};

pub(crate) use fields::{Field, normalize_empty_values, query_string, styled};
pub(crate) use fixed::{refuse_added_keys, refuse_chosen_keys};

pub(crate) const JSON_TYPE: &str = "application/json";
pub(crate) const FORM_TYPE: &str = "application/x-www-form-urlencoded";
pub(crate) const TEXT_TYPE: &str = "text/plain; charset=utf-8";
pub(crate) const BYTES_TYPE: &str = "application/octet-stream";

/// Decodes base64 in either alphabet, with or without padding and line breaks.
fn decode(encoded: &str) -> Option<Vec<u8>> {
    let standard = encoded
        .replace(char::is_whitespace, "")
        .replace('-', "+")
        .replace('_', "/");
    STANDARD_PAD_INDIFFERENT.decode(standard).ok()
}

/// `encoded` as `base64 -d` reads it. Text with a secret's mark in it must not be given.
pub(crate) fn standard_base64(encoded: &str) -> String {
    decode(encoded).map_or_else(|| encoded.to_owned(), |bytes| STANDARD.encode(bytes))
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

/// Adds a field whose name may come again, and then holds a list.
pub(crate) fn add_repeatable(fields: &mut Map<String, Value>, name: &str, value: Value) {
    match fields.get_mut(name) {
        None => drop(fields.insert(name.to_owned(), value)),
        Some(Value::Array(several)) => several.push(value),
        Some(first) => *first = json!([first.take(), value]),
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
    Form(Map<String, Value>, Styles),
    Multipart(Vec<Part>),
    Text(String),
    Base64(String),
}

impl Payload {
    pub(crate) fn new(body: Body<Value>, styles: &Styles) -> Result<Self, String> {
        Ok(match body {
            Body::Json(value) => Self::Json(value),
            Body::Form(value) => {
                let fields = fields(value, "form")?;
                refuse_added_keys(&fields, styles, &[])?;
                Self::Form(fields, styles.clone())
            }
            Body::Text(Value::Null) => Self::Text(String::new()),
            Body::Text(value) => Self::Text(plain_text(&value).into_owned()),
            Body::Base64(Value::Null) => Self::Base64(String::new()),
            Body::Base64(value) => Self::Base64(plain_text(&value).into_owned()),
            Body::Multipart(value) => {
                let mut parts = Vec::new();
                let all = fields(value, "multipart")?;
                refuse_added_keys(&all, styles, &[])?;
                for (name, value) in all {
                    if let Some(style) = styles
                        .of(&name)
                        .filter(|style| *style != FieldStyle::Repeat)
                        && (styles.is_named(&name) || !is_file(&value))
                    {
                        parts.extend(Part::in_style(name, &value, style));
                        continue;
                    }
                    let values = match value {
                        Value::Array(several) => several,
                        one => vec![one],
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
            Self::Json(value) => (JSON_TYPE, value.to_string()),
            Self::Form(fields, styles) => (FORM_TYPE, query_string(&styled(fields, styles))),
            Self::Text(text) => (TEXT_TYPE, text.clone()),
            Self::Multipart(parts) => return multipart(parts),
            Self::Base64(encoded) => {
                let bytes = decode(encoded).ok_or(
                    "The body's `base64` is not base64. Encode it, or pass a file as NAME@FILE.",
                )?;
                return Ok((BYTES_TYPE.to_owned(), bytes));
            }
        };
        Ok((content_type.to_owned(), text.into_bytes()))
    }

    /// The body as traces show it.
    pub(crate) fn to_value(&self) -> Value {
        match self {
            Self::Json(value) => value.clone(),
            Self::Form(fields, _) => fields
                .iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            Self::Text(text) => text.as_str().into(),
            Self::Base64(encoded) => json!({"base64": encoded}),
            Self::Multipart(parts) => {
                let mut shown = Map::new();
                for part in parts {
                    add_repeatable(&mut shown, &part.name, part.to_value());
                }
                Value::Object(shown)
            }
        }
    }
}

const PART_KEYS: [&str; 4] = ["filename", "content_type", "text", "base64"];

/// `styles`, but none for the parts that `body` writes out as files, whose content may be absent.
pub(crate) fn sparing_files(styles: &Styles, body: &Body) -> Styles {
    fn is_written_as_file(part: &Templated) -> bool {
        match part {
            Templated::List(items) => items.iter().any(is_written_as_file),
            Templated::Map(map) => has_keys_of_file(&map.keys().collect::<Vec<_>>()),
            _ => false,
        }
    }
    let mut styles = styles.clone();
    if let Body::Multipart(Templated::Map(parts)) = body {
        for (name, _) in parts.iter().filter(|(_, part)| is_written_as_file(part)) {
            styles.set(name, FieldStyle::Repeat);
        }
    }
    styles
}

fn has_keys_of_file(keys: &[&String]) -> bool {
    let has = |wanted: &str| keys.iter().any(|key| *key == wanted);
    has("filename")
        && (has("text") || has("base64"))
        && keys.iter().all(|key| PART_KEYS.contains(&key.as_str()))
}

/// Whether it is a file or a list of them, which a style for all keys does not apply to.
fn is_file(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.first().is_some_and(is_file),
        Value::Object(map) => has_keys_of_file(&map.keys().collect::<Vec<_>>()),
        _ => false,
    }
}

impl Part {
    fn in_style(name: String, value: &Value, style: FieldStyle) -> impl Iterator<Item = Self> {
        let mut all = Vec::new();
        fields::spell(name, value, style, &mut all);
        all.into_iter().map(move |field| Self {
            content: Content::Text(field.value()),
            name: field.key,
            filename: None,
            content_type: (style == FieldStyle::Json).then(|| JSON_TYPE.to_owned()),
        })
    }

    fn new(name: &str, value: Value) -> Result<Option<Self>, String> {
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
        let has_strange_key = file.keys().any(|key| !PART_KEYS.contains(&key.as_str()));
        part.content = match (text("text"), text("base64")) {
            (Some(text), None) if !has_strange_key => Content::Text(text),
            (None, Some(encoded)) if !has_strange_key => Content::Base64(encoded),
            // An optional file whose argument is absent.
            (None, None) if !has_strange_key => return Ok(None),
            _ => {
                return Err(format!(
                    "The multipart part `{name}` must be text, or {{filename, content_type, text | base64}}. For JSON, write `text: \"{{{{ value | tojson }}}}\"`, or give it a `form_style`."
                ));
            }
        };
        part.filename = text("filename");
        part.content_type = text("content_type");
        if let Some(content_type) = &part.content_type
            && content_type.contains(char::is_control)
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
            Content::Base64(encoded) => decode(encoded).ok_or_else(|| {
                format!(
                    "The `base64` of the part `{}` is not base64. Encode it, or use `text`.",
                    self.name
                )
            }),
        }
    }

    pub(crate) fn effective_type(&self) -> Option<&str> {
        self.content_type
            .as_deref()
            .or(self.filename.as_ref().map(|_| BYTES_TYPE))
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
        if let Some(filename) = &part.filename {
            head += &format!("; filename=\"{}\"", quoted(filename));
        }
        if let Some(content_type) = part.effective_type() {
            head += &format!("\r\nContent-Type: {content_type}");
        }
        body.extend([head.as_bytes(), b"\r\n\r\n", &content, b"\r\n"].concat());
    }
    body.extend(format!("--{boundary}--\r\n").into_bytes());
    Ok((format!("multipart/form-data; boundary={boundary}"), body))
}

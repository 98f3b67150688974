//! A command's query and body as arguments, with its values as their fixture.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};
use toolmill_text::plain_text;
use toolmill_workspace::json::texts;

use super::command::{Content, FilePart, FormPart};
use super::credentials;
use super::secrets::Secrets;
use crate::arguments::Arguments;
use crate::placeholders::{argument, key, literal};

const ODD_NAME: &str = "A field's name is too long, or holds `{{`. Rename or remove it.";
const MOST_FIELDS: usize = 2000;

/// The arguments and secrets that a command's path, query and body have given so far.
pub(super) struct Fields<'a> {
    pub arguments: Arguments,
    pub secrets: Secrets<'a>,
    pub notes: Vec<String>,
}

impl Fields<'_> {
    /// The template for a URL-encoded query or form. A key that is repeated is a list.
    pub(super) fn encoded(&mut self, text: &str, place: &str) -> Result<Value, String> {
        if percent_decode_str(text).decode_utf8().is_err() {
            return Err(format!(
                "The {place} has an escape such as %E9 that is not UTF-8, and a tool sends only that. Write the character itself."
            ));
        }
        let pairs = url::form_urlencoded::parse(text.as_bytes());
        let fields = gathered(pairs.map(|(name, value)| (name.into_owned(), value.into_owned())));
        self.map(fields, place)
    }

    fn map(&mut self, fields: Map<String, Value>, place: &str) -> Result<Value, String> {
        let mut templates = Map::new();
        for (name, value) in fields {
            let name = key(&name).map_err(|_| ODD_NAME)?;
            if self.arguments.properties.len() + self.secrets.variables.len() > MOST_FIELDS {
                return Err(format!(
                    "The command has more than {MOST_FIELDS} fields. Shorten it."
                ));
            }
            let is_random = |text| credentials::is_random_value(&name, text);
            let is_secret = place == "query" && texts(&value).any(is_random);
            let template = self.field(&name, value, place, is_secret)?;
            templates.insert(name, template);
        }
        Ok(templates.into())
    }

    /// The template for one field. A value with a credential somewhere inside it is taken apart.
    fn field(
        &mut self,
        name: &str,
        value: Value,
        place: &str,
        is_secret: bool,
    ) -> Result<Value, String> {
        if !is_secret && !credentials::is_in(name, &value) {
            return Ok(self.argument(name, place, value, false).into());
        }
        Ok(match value {
            Value::Object(mut fields) => {
                let is_secret = is_secret || credentials::is_named_as_one(name);
                for (inner, value) in &mut fields {
                    key(inner).map_err(|_| ODD_NAME)?;
                    *value = self.field(inner, value.take(), place, is_secret)?;
                }
                fields.into()
            }
            Value::Array(items) => {
                let template = |item| self.field(name, item, place, is_secret);
                items.into_iter().map(template).collect::<Result<_, _>>()?
            }
            plain @ (Value::Null | Value::Bool(_)) => plain,
            secret => {
                let holds = format!("the value of `{name}` in the {place}");
                let variable = self.secrets.variable(name, &holds, &plain_text(&secret));
                let cast = if secret.is_i64() { "| int " } else { "" };
                format!("{{{{ secrets.{variable} {cast}}}}}").into()
            }
        })
    }

    pub(super) fn argument(
        &mut self,
        name: &str,
        place: &str,
        value: Value,
        is_required: bool,
    ) -> String {
        let schema = shape(&value, 3);
        let name = self.arguments.add(name, place, schema, is_required);
        self.arguments.examples.insert(name.clone(), value);
        argument(&name)
    }

    fn bytes(&mut self, name: &str) -> String {
        let schema = json!({"type": "string", "contentEncoding": "base64"});
        let name = self.arguments.add(name, "body", schema, true);
        self.notes.push(format!(
            "The command's file was not read. Pass it as {name}@FILE."
        ));
        argument(&name)
    }

    /// The key of the request that holds the body, and its template.
    pub(super) fn body(
        &mut self,
        content: Content,
        content_type: &str,
    ) -> Result<Option<(&'static str, Value)>, String> {
        let is_form = content_type.contains("x-www-form-urlencoded");
        Ok(Some(match content {
            Content::Nothing => return Ok(None),
            Content::Data(text) if text.is_empty() => return Ok(None),
            Content::File => ("base64", self.bytes("body").into()),
            Content::Parts(parts) => ("multipart", self.parts(parts)?),
            Content::Data(text) if content_type.contains("multipart/form-data") => {
                ("multipart", self.parts(copied_parts(&text))?)
            }
            Content::Data(text) => match serde_json::from_str(&text) {
                Ok(Value::Object(fields)) if !fields.is_empty() => {
                    ("json", self.map(fields, "body")?)
                }
                Ok(whole @ (Value::Object(_) | Value::Array(_))) => {
                    ("json", self.field("body", whole, "body", false)?)
                }
                _ if is_form && text.contains('=') && !text.starts_with(['{', '<', '[']) => {
                    ("form", self.encoded(&text, "body")?)
                }
                _ if credentials::is_in_text(&text) => {
                    let note = "The body seems to hold a credential, so it is not in the fixture.";
                    self.notes.push(note.to_owned());
                    let name = self.arguments.add_text("body", "request");
                    ("text", argument(&name).into())
                }
                _ => (
                    "text",
                    self.argument("body", "request", text.into(), true).into(),
                ),
            },
        }))
    }

    fn parts(&mut self, parts: Vec<FormPart>) -> Result<Value, String> {
        let texts = parts.iter().filter_map(|part| match part {
            FormPart::Text(name, text) => Some((name.clone(), text.clone())),
            FormPart::File(..) => None,
        });
        let mut all = self.map(gathered(texts), "body")?;
        for part in parts {
            if let FormPart::File(name, upload) = part {
                let name = key(&name).map_err(|_| ODD_NAME)?;
                let mut file = json!({"filename": literal(&upload.filename)});
                if let Some(content_type) = upload.content_type {
                    file["content_type"] = literal(&content_type).into();
                }
                file["base64"] = self.bytes(&name).into();
                add(&mut all[name], file);
            }
        }
        Ok(all)
    }
}

fn add(slot: &mut Value, value: Value) {
    match slot {
        Value::Null => *slot = value,
        Value::Array(several) => several.push(value),
        first => *first = json!([first.take(), value]),
    }
}

/// Gathers pairs into typed fields. Text is a number or a boolean only if that is sent as the same
/// text, and long digits are an id.
fn gathered(pairs: impl Iterator<Item = (String, String)>) -> Map<String, Value> {
    let mut fields = Map::new();
    for (name, text) in pairs {
        let value = match (text.parse::<u16>(), text.parse::<bool>()) {
            (Ok(number), _) if number.to_string() == text && number < 10_000 => number.into(),
            (_, Ok(flag)) => flag.into(),
            _ => text.into(),
        };
        add(fields.entry(name).or_insert(Value::Null), value);
    }
    fields
}

/// A multipart body as browsers copy it: written out, and without its files' bytes.
fn copied_parts(text: &str) -> Vec<FormPart> {
    let boundary = text.lines().next().unwrap_or("--");
    let part = |section: &str| {
        let (head, content) = section.split_once("\r\n\r\n")?;
        let quoted = |key: &str| Some(head.split_once(key)?.1.split('"').next()?.to_owned());
        let name = quoted("; name=\"")?;
        let Some(filename) = quoted("; filename=\"") else {
            let text = content.strip_suffix("\r\n").unwrap_or(content);
            return Some(FormPart::Text(name, text.to_owned()));
        };
        let type_of = |line: &str| line.strip_prefix("Content-Type: ").map(str::to_owned);
        let file = FilePart {
            filename,
            content_type: head.lines().find_map(type_of),
        };
        Some(FormPart::File(name, file))
    };
    text.split(boundary).filter_map(part).collect()
}

/// The schema that one value suggests.
fn shape(value: &Value, levels: usize) -> Value {
    match value {
        Value::Null => json!({}),
        Value::Bool(_) => json!({"type": "boolean"}),
        Value::Number(number) if !number.to_string().contains(['.', 'e', 'E']) => {
            json!({"type": "integer"})
        }
        Value::Number(_) => json!({"type": "number"}),
        Value::String(_) => json!({"type": "string"}),
        Value::Array(items) => {
            let mut shapes = items.iter().map(|item| shape(item, levels));
            match shapes
                .next()
                .filter(|first| shapes.all(|other| other == *first))
            {
                Some(items) => json!({"type": "array", "items": items}),
                None => json!({"type": "array"}),
            }
        }
        Value::Object(fields) if levels == 0 || fields.is_empty() => json!({"type": "object"}),
        Value::Object(fields) => {
            let field = |(name, inner)| (name, shape(inner, levels - 1));
            json!({"type": "object", "properties": fields.iter().map(field).collect::<Value>()})
        }
    }
}

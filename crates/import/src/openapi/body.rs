//! An operation's body. An object's fields become arguments; anything else is the argument `body`.

use serde_json::{Value, json};

use super::budget::note;
use super::builder::{Builder, Input};
use super::document::{entries, is_true, list, text};
use super::examples;
use super::schema::{Schema, get, may_be, types};
use crate::placeholders::{access, argument, key, literal};
use crate::prose;

const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";

fn essence(media_type: &str) -> String {
    media_type
        .split(';')
        .next()
        .unwrap_or_default()
        .trim()
        .to_lowercase()
}

pub(super) fn is_json(media_type: &str) -> bool {
    let essence = essence(media_type);
    essence.ends_with("/json") || essence.ends_with("+json")
}

/// In the order of preference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Encoding {
    Json,
    Form,
    Multipart,
    Text,
    Bytes,
}

impl Encoding {
    fn of(media_type: &str) -> Self {
        const TEXTS: [&str; 8] = [
            "xml",
            "yaml",
            "ndjson",
            "jsonl",
            "graphql",
            "sql",
            "jwt",
            "javascript",
        ];
        match essence(media_type).as_str() {
            _ if is_json(media_type) => Self::Json,
            FORM => Self::Form,
            MULTIPART => Self::Multipart,
            kind if kind.starts_with("text/") || TEXTS.iter().any(|it| kind.ends_with(it)) => {
                Self::Text
            }
            _ => Self::Bytes,
        }
    }

    fn key(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Form => "form",
            Self::Multipart => "multipart",
            Self::Text => "text",
            Self::Bytes => "base64",
        }
    }
}

/// A request body, or Swagger's parameter `in: body`, in the media type that was chosen.
struct Body<'a> {
    written: &'a Value,
    media_type: &'a str,
    media: &'a Value,
}

impl<'a> Builder<'a> {
    pub(super) fn add_body(&mut self, parameters: &[&'a Value]) -> Result<(), String> {
        let document = self.converter.document;
        let operation = self.operation.value;
        let consumes = operation
            .get("consumes")
            .unwrap_or(&document.root()["consumes"]);
        let consumes = || list(consumes).iter().map(text);
        let preference = |kind: &str| (Encoding::of(kind), essence(kind) != "application/json");
        if let Some(written) = parameters.iter().find(|it| it["in"] == "body") {
            let media_type = consumes()
                .min_by_key(|it| preference(it))
                .unwrap_or("application/json");
            return self.add_content(&Body {
                written,
                media_type,
                media: written,
            });
        }
        let fields: Vec<_> = parameters
            .iter()
            .filter(|it| it["in"] == "formData")
            .collect();
        let offers = |encoding| consumes().any(|it| Encoding::of(it) == encoding);
        let is_multipart = fields.iter().any(|it| it["type"] == "file")
            || (offers(Encoding::Multipart) && !offers(Encoding::Form));
        for field in fields {
            let encoding = if is_multipart {
                Encoding::Multipart
            } else {
                Encoding::Form
            };
            let input = Input {
                place: "body",
                ..self.input(field)?
            };
            self.add_field(encoding, input, self.field_style(field), "")?;
        }
        let written = document.resolve(&operation["requestBody"])?;
        match entries(&written["content"]).min_by_key(|(kind, _)| preference(kind)) {
            Some((media_type, media)) => self.add_content(&Body {
                written,
                media_type,
                media,
            }),
            None => Ok(()),
        }
    }

    fn add_content(&mut self, body: &Body<'a>) -> Result<(), String> {
        let mut schema = self.schema(&body.media["schema"])?;
        let is_structured = may_be(&schema, "object") || may_be(&schema, "array");
        let encoding = match Encoding::of(body.media_type) {
            Encoding::Bytes if body.media_type.contains('*') && is_structured => Encoding::Json,
            Encoding::Bytes if is_structured && body.media_type.starts_with("multipart/") => {
                return Err(format!(
                    "tm cannot build a body of {}",
                    toolmill_trace::excerpt(body.media_type, 60)
                ));
            }
            Encoding::Json | Encoding::Text if get(&schema, "format") == "binary" => {
                Encoding::Bytes
            }
            encoding => encoding,
        };
        let example = examples::stated(self.converter.document, body.media)
            .or(schema.get("example"))
            .cloned();
        let example = example.map(|it| examples::coerced(it, get(&schema, "type")));
        let has_fields = entries(get(&schema, "properties")).next().is_some();
        let is_closed = get(&schema, "additionalProperties") == false;
        let is_open = schema.contains_key("additionalProperties") && !is_closed;
        // Most documents forget `required: true` on a body, so only `false` is believed.
        let is_optional = body.written["required"] == false;
        let is_plain = !is_open
            && !schema.contains_key("anyOf")
            && types(&schema)
                .iter()
                .all(|it| ["object", "null"].contains(it))
            && !(is_optional && schema.contains_key("required"))
            && entries(get(&schema, "properties")).all(|(name, _)| key(name).is_ok());
        let is_by_field =
            encoding <= Encoding::Multipart && (is_plain || encoding == Encoding::Multipart);
        if is_by_field && has_fields {
            self.add_fields(body, encoding, schema, example)?;
        } else if is_by_field && is_closed {
            if encoding != Encoding::Json || !is_true(&body.written["required"]) {
                return Ok(());
            }
            self.request["json"] = json!({});
        } else {
            let described = self.converter.description(body.written);
            if !described.is_empty() {
                schema.insert("description".to_owned(), described.into());
            }
            self.add_whole(body, encoding, schema, example);
        }
        self.set_content_type(body.media_type, encoding);
        Ok(())
    }

    fn add_fields(
        &mut self,
        body: &Body<'_>,
        encoding: Encoding,
        mut schema: Schema,
        example: Option<Value>,
    ) -> Result<(), String> {
        let Some(Value::Object(mut fields)) = schema.shift_remove("properties") else {
            return Ok(());
        };
        let required = list(get(&schema, "required"));
        for name in required.iter().map(text) {
            fields.entry(name).or_insert_with(|| json!({}));
        }
        for (name, inner) in &fields {
            let input = Input {
                name,
                place: "body",
                schema: inner.as_object().cloned().unwrap_or_default(),
                is_required: required.iter().any(|it| it == name),
                example: example
                    .as_ref()
                    .and_then(|it| it.get(name))
                    .filter(|it| !it.is_null())
                    .cloned(),
            };
            let written = &body.media["encoding"][name];
            let style = self.style_in_form(written, &input.schema);
            self.add_field(encoding, input, style, text(&written["contentType"]))?;
        }
        Ok(())
    }

    /// With no style given, OpenAPI sends an object as JSON.
    fn style_in_form(&self, encoding: &Value, schema: &Schema) -> &'static str {
        let items = get(schema, "items").as_object();
        let has_objects = may_be(schema, "object") || items.is_some_and(|it| may_be(it, "object"));
        match encoding.get("style").or(encoding.get("explode")) {
            Some(_) => self.field_style(encoding),
            None if has_objects => "json",
            None if is_json(text(&encoding["contentType"])) && !may_be(schema, "string") => "json",
            None => "repeat",
        }
    }

    fn add_field(
        &mut self,
        encoding: Encoding,
        input: Input<'_>,
        style: &str,
        content_type: &str,
    ) -> Result<(), String> {
        let (section, name) = (encoding.key(), key(input.name)?);
        if self.is_credential(section, &input) {
            return Ok(());
        }
        let schema = &input.schema;
        // Some documents do not say that their `file` is one.
        let is_named_so = name == "file" && types(schema).iter().all(|it| *it == "string");
        let is_file = is_named_so || get(schema, "format") == "binary";
        let value = if encoding == Encoding::Multipart && is_file {
            self.file(input, content_type)
        } else if encoding == Encoding::Multipart && get(schema, "items")["format"] == "binary" {
            self.files(input)
        } else {
            if encoding != Encoding::Json {
                self.set_style("form_style", &name, style, schema);
            }
            argument(&self.argument(input)).into()
        };
        self.request[section][name] = value;
        Ok(())
    }

    fn file(&mut self, input: Input<'_>, content_type: &str) -> Value {
        let name = self.argument(Input {
            schema: bytes(&input.schema),
            example: None,
            ..input
        });
        let schema = json!({"type": "string", "description": format!("The file name of `{name}`, with its extension.")});
        let filename = self
            .arguments
            .add(&format!("{name}_filename"), "body", schema, false);
        let mut part =
            json!({"filename": format!("{{{{ {} | default('{name}') }}}}", access(&filename))});
        let first = content_type.split(',').next().unwrap_or_default().trim();
        if !first.is_empty() && !first.contains('*') {
            part["content_type"] = literal(first).into();
        }
        part["base64"] = argument(&name).into();
        part
    }

    fn files(&mut self, mut input: Input<'_>) -> Value {
        input.schema["items"] = json!({
            "type": "object",
            "properties": {"filename": {"type": "string"}, "content_type": {"type": "string"}, "base64": bytes(&Schema::new())},
            "required": ["filename", "base64"],
            "additionalProperties": false,
        });
        input.schema.shift_remove("example");
        argument(&self.argument(Input {
            example: None,
            ..input
        }))
        .into()
    }

    fn add_whole(
        &mut self,
        body: &Body<'_>,
        encoding: Encoding,
        mut schema: Schema,
        mut example: Option<Value>,
    ) {
        let is_stated = body.written.get("required").map(is_true);
        let is_required = is_stated.unwrap_or(
            !schema.is_empty()
                && (schema.contains_key("required") || get(&schema, "type") != "object"),
        );
        match encoding {
            Encoding::Bytes => (schema, example) = (bytes(&schema), None),
            Encoding::Text if !may_be(&schema, "string") => {
                schema.retain(|key, _| key == "description");
                schema.insert("type".to_owned(), "string".into());
                note(
                    &mut schema,
                    &format!("The body, as {}.", essence(body.media_type)),
                );
            }
            Encoding::Form | Encoding::Multipart => {
                schema.insert("type".to_owned(), "object".into());
                for (name, inner) in entries(get(&schema, "properties")) {
                    let inner = inner.as_object().cloned().unwrap_or_default();
                    let style = self.style_in_form(&body.media["encoding"][name], &inner);
                    self.set_style("form_style", name, style, &inner);
                }
            }
            _ => {}
        }
        let name = self.argument(Input {
            name: "body",
            place: "request",
            schema,
            is_required,
            example,
        });
        self.request[encoding.key()] = argument(&name).into();
    }

    fn set_content_type(&mut self, media_type: &str, encoding: Encoding) {
        let is_implied = [
            "application/json",
            FORM,
            MULTIPART,
            "text/plain",
            "application/octet-stream",
        ]
        .contains(&media_type);
        let value = match encoding {
            Encoding::Form | Encoding::Multipart => return,
            Encoding::Json if media_type.contains('*') => return,
            _ if is_implied && Encoding::of(media_type) == encoding => return,
            _ if media_type.contains('*') => {
                let schema = json!({"type": "string", "description": format!("The body's media type, within {}.", essence(media_type))});
                argument(
                    &self
                        .arguments
                        .add("content_type", "header", schema, media_type != "*/*"),
                )
            }
            _ => literal(media_type),
        };
        self.request["headers"]["Content-Type"] = value.into();
    }
}

/// Bytes, which JSON carries as base64, with the description of `schema`.
fn bytes(schema: &Schema) -> Schema {
    let mut bytes = Schema::from_iter([
        ("type".to_owned(), "string".into()),
        ("contentEncoding".to_owned(), "base64".into()),
    ]);
    note(
        &mut bytes,
        &prose::joined(text(get(schema, "description")), "In base64."),
    );
    bytes
}

//! An operation's body. An object's fields become arguments; anything else is the argument `body`.

use serde_json::{Value, json};

use super::budget::note;
use super::builder::{PendingArgument, ToolBuilder};
use super::document::{entries, is_true, list, text};
use super::examples;
use super::media::{Encoding, essence, is_json};
use super::schema::{Schema, get, may_be, types};
use super::uploads::{bytes, gather_fields, is_binary};
use crate::placeholders::{argument, key, literal};

/// A request body, or Swagger's parameter `in: body`, in the media type that was chosen.
struct Body<'a> {
    written: &'a Value,
    media_type: &'a str,
    media: &'a Value,
}

impl<'a> ToolBuilder<'a> {
    pub(super) fn add_body(&mut self, parameters: &[&'a Value]) -> Result<(), String> {
        let document = self.converter.document;
        let consumes = self.operation.inherited("consumes");
        let consumes = || list(consumes).iter().map(text);
        let preference = |kind: &str| (Encoding::of(kind), essence(kind) != "application/json");
        if let Some(written) = parameters
            .iter()
            .find(|parameter| parameter["in"] == "body")
        {
            let media_type = consumes().min_by_key(|kind| preference(kind));
            return self.add_content(&Body {
                written,
                media_type: media_type.unwrap_or("application/json"),
                media: written,
            });
        }
        let fields = || parameters.iter().filter(|field| field["in"] == "formData");
        let offers = |encoding| consumes().any(|kind| Encoding::of(kind) == encoding);
        let is_multipart = fields().any(|field| field["type"] == "file")
            || (offers(Encoding::Multipart) && !offers(Encoding::Form));
        let encoding = if is_multipart {
            Encoding::Multipart
        } else {
            Encoding::Form
        };
        for field in fields() {
            let mut input = self.input(field)?;
            input.place = "body";
            self.add_field(encoding, input, self.field_style(field), "")?;
        }
        let written = document.resolve(&self.operation.value["requestBody"])?;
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
                let media_type = toolmill_text::excerpt(body.media_type, 60);
                return Err(format!("tm cannot build a body of {media_type}"));
            }
            Encoding::Json | Encoding::Text if get(&schema, "format") == "binary" => {
                Encoding::Bytes
            }
            encoding => encoding,
        };
        if encoding == Encoding::Multipart {
            gather_fields(&mut schema);
        }
        let example =
            examples::stated(self.converter.document, body.media).or(schema.get("example"));
        let example = example.map(|value| examples::coerced(value.clone(), get(&schema, "type")));
        let has_fields = entries(get(&schema, "properties")).next().is_some();
        let is_closed = get(&schema, "additionalProperties") == false;
        let is_open = schema.contains_key("additionalProperties") && !is_closed;
        // Most documents forget `required: true` on a body, so only `false` is believed.
        let is_optional = body.written["required"] == false;
        let is_all_or_nothing = is_optional && schema.contains_key("required");
        let is_object_or_null = |name: &&str| ["object", "null"].contains(name);
        let is_plain = !is_open
            && !schema.contains_key("anyOf")
            && types(&schema).iter().all(is_object_or_null)
            && !is_all_or_nothing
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
            self.converter.describe(&mut schema, body.written);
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
        let example = example.unwrap_or_default();
        let required = list(get(&schema, "required"));
        for name in required.iter().map(text) {
            fields.entry(name).or_insert_with(|| json!({}));
        }
        for (name, inner) in &fields {
            let input = PendingArgument {
                name,
                place: "body",
                schema: inner.as_object().cloned().unwrap_or_default(),
                is_required: required.iter().any(|listed| listed == name),
                example: example.get(name).filter(|value| !value.is_null()).cloned(),
            };
            let written = &body.media["encoding"][name];
            let style = self.style_in_form(written, &input.schema);
            self.add_field(encoding, input, style, text(&written["contentType"]))?;
        }
        Ok(())
    }

    /// The style of a field in a form. With none given, OpenAPI sends an object as JSON.
    fn style_in_form(&self, encoding: &Value, schema: &Schema) -> &'static str {
        let items = get(schema, "items").as_object();
        let has_objects =
            may_be(schema, "object") || items.is_some_and(|inner| may_be(inner, "object"));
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
        input: PendingArgument<'_>,
        style: &str,
        content_type: &str,
    ) -> Result<(), String> {
        let section = encoding.key();
        let name = key(input.name)?;
        if self.is_credential(section, &input) {
            return Ok(());
        }
        let schema = &input.schema;
        // Some documents do not say that their `file` is one.
        let is_named_so = name == "file" && types(schema).iter().all(|name| *name == "string");
        let is_file = is_named_so || is_binary(schema);
        let value = if encoding == Encoding::Multipart && is_file {
            self.file(input, content_type)
        } else if encoding == Encoding::Multipart
            && get(schema, "items").as_object().is_some_and(is_binary)
        {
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
                let media_type = essence(body.media_type);
                note(&mut schema, &format!("The body, as {media_type}."));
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
        let name = self.argument(PendingArgument {
            name: "body",
            place: "request",
            schema,
            is_required,
            example,
        });
        self.request[encoding.key()] = argument(&name).into();
    }

    fn set_content_type(&mut self, media_type: &str, encoding: Encoding) {
        let defaults = ["application/json", "text/plain", "application/octet-stream"];
        let is_implied = defaults.contains(&media_type);
        let value = match encoding {
            Encoding::Form | Encoding::Multipart => return,
            Encoding::Json if media_type.contains('*') => return,
            _ if is_implied && Encoding::of(media_type) == encoding => return,
            _ if media_type.contains('*') => {
                let schema = json!({"type": "string", "description": format!("The body's media type, within {}.", essence(media_type))});
                let is_required = media_type != "*/*";
                let name = self
                    .arguments
                    .add("content_type", "header", schema, is_required);
                argument(&name)
            }
            _ => literal(media_type),
        };
        self.request["headers"]["Content-Type"] = value.into();
    }
}

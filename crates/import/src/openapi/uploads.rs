//! Files in a body, as arguments in base64.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::budget::note;
use super::builder::{Builder, Input};
use super::combine::{choose, merge};
use super::document::{entries, list, text};
use super::schema::{Schema, get};
use crate::placeholders::{access, argument, literal};
use crate::prose;

impl Builder<'_> {
    pub(super) fn file(&mut self, input: Input<'_>, content_type: &str) -> Value {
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

    pub(super) fn files(&mut self, mut input: Input<'_>) -> Value {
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
}

/// Whether it, or one of its choices, is a file.
pub(super) fn is_binary(schema: &Schema) -> bool {
    let mut choices = list(get(schema, "anyOf"))
        .iter()
        .filter_map(Value::as_object);
    get(schema, "format") == "binary" || choices.any(is_binary)
}

/// Makes the fields of a body's choices its own, since only a field can become a file. One is
/// required if every choice requires it.
pub(super) fn gather_fields(schema: &mut Schema) {
    let choices = list(get(schema, "anyOf"))
        .iter()
        .filter_map(Value::as_object);
    let mut choices: Vec<_> = choices
        .filter(|it| get(it, "type") != "null")
        .cloned()
        .collect();
    choices.iter_mut().for_each(gather_fields);
    let mut variants: IndexMap<&String, Vec<Schema>> = IndexMap::new();
    for (name, field) in choices.iter().flat_map(|it| entries(get(it, "properties"))) {
        variants
            .entry(name)
            .or_default()
            .extend(field.as_object().cloned());
    }
    if variants.is_empty() {
        return;
    }
    let is_required = |name: &&&String| {
        (choices.iter()).all(|choice| list(get(choice, "required")).iter().any(|it| it == **name))
    };
    let required: Value = variants
        .keys()
        .filter(is_required)
        .map(|it| it.as_str())
        .collect();
    let fields = variants.into_iter().map(|(name, variants)| {
        let mut field = Schema::new();
        choose(&mut field, variants);
        (name, field)
    });
    let gathered = [
        ("properties".to_owned(), fields.collect()),
        ("required".to_owned(), required),
    ];
    schema.shift_remove("anyOf");
    merge(schema, Schema::from_iter(gathered));
}

/// Bytes, which JSON carries as base64, with the description of `schema`.
pub(super) fn bytes(schema: &Schema) -> Schema {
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

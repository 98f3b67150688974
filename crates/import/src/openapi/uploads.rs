//! Files in a body, as arguments in base64.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::budget::note;
use super::builder::{PendingArgument, ToolBuilder};
use super::combine::{choose, merge};
use super::document::{entries, list};
use super::schema::{Schema, choices, description, get, set};
use crate::placeholders::{access, argument, literal};

impl ToolBuilder<'_> {
    pub(super) fn file(&mut self, mut input: PendingArgument<'_>, content_type: &str) -> Value {
        input.schema = bytes(&input.schema);
        input.example = None;
        let name = self.argument(input);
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

    pub(super) fn files(&mut self, mut input: PendingArgument<'_>) -> Value {
        input.schema["items"] = json!({
            "type": "object",
            "properties": {"filename": {"type": "string"}, "content_type": {"type": "string"}, "base64": bytes(&Schema::new())},
            "required": ["filename", "base64"],
            "additionalProperties": false,
        });
        input.schema.shift_remove("example");
        input.example = None;
        argument(&self.argument(input)).into()
    }
}

/// Whether it, or one of its choices, is a file.
pub(super) fn is_binary(schema: &Schema) -> bool {
    get(schema, "format") == "binary" || choices(schema).any(is_binary)
}

/// Makes the fields of a body's choices its own, since only a field can become a file. One is
/// required if every choice requires it.
pub(super) fn gather_fields(schema: &mut Schema) {
    let mut choices: Vec<_> = choices(schema).cloned().collect();
    choices.retain(|choice| get(choice, "type") != "null");
    choices.iter_mut().for_each(gather_fields);
    let mut variants: IndexMap<&String, Vec<Schema>> = IndexMap::new();
    for (name, field) in choices
        .iter()
        .flat_map(|choice| entries(get(choice, "properties")))
    {
        let known = variants.entry(name).or_default();
        known.extend(field.as_object().cloned());
    }
    if variants.is_empty() {
        return;
    }
    let requires = |choice, name: &str| list(get(choice, "required")).contains(&name.into());
    let is_required = |name: &&str| choices.iter().all(|choice| requires(choice, name));
    let names = variants.keys().map(|name| name.as_str());
    let required: Value = names.filter(is_required).collect();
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
    let mut bytes = Schema::new();
    set(&mut bytes, "type", "string");
    set(&mut bytes, "contentEncoding", "base64");
    note(&mut bytes, description(schema));
    note(&mut bytes, "In base64.");
    bytes
}

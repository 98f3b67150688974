//! Files in a body, as arguments in base64.

use serde_json::{Value, json};

use super::budget::note;
use super::builder::{Builder, Input};
use super::document::text;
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

//! The examples that a document shows, of arguments and of responses. Nothing is made up.

use serde_json::{Map, Value, json};
use toolmill_text::plain_text;
use toolmill_workspace::Parameters;

use super::document::{Document, entries, list, size, text};
use super::schema::{Schema, choices, get};
use super::shape::{json_entry, schema_of};
use crate::arguments::Arguments;

const LARGEST: usize = 2500;
/// The size beyond which a stub loses its deeper levels.
const BRIEF: usize = 800;

/// An example as a value of the type `kind`. YAML reads `example: 123` as a number whatever the
/// type, and some documents quote their JSON.
pub(super) fn coerced(value: Value, kind: &Value) -> Value {
    let is = |name: &str| {
        kind == name || (list(kind).len() == 2 && kind[0] == name && kind[1] == "null")
    };
    match &value {
        Value::Number(_) | Value::Bool(_) if is("string") => plain_text(&value).into(),
        Value::String(text) if kind.is_string() && !is("string") => {
            serde_json::from_str(text).unwrap_or(value)
        }
        _ => value,
    }
}

/// The example that a parameter or a media type states.
pub(super) fn stated<'a>(document: &'a Document, holder: &'a Value) -> Option<&'a Value> {
    let named = || {
        let (_, first) = entries(&holder["examples"]).next()?;
        document.resolve(first).ok()?.get("value")
    };
    let given = holder.get("example").or(holder.get("x-example"));
    let found = given.or_else(named)?;
    document.spend(size(found) / 64);
    (!found.is_null()).then_some(found)
}

/// The schema's own example, or one of its required parts' examples.
pub(super) fn of_schema(schema: &Schema) -> Option<Value> {
    let given = [
        get(schema, "example"),
        get(schema, "default"),
        &get(schema, "enum")[0],
    ];
    if let Some(value) = given.into_iter().find(|value| !value.is_null()) {
        return Some(value.clone());
    }
    let inner = |value: &Value| of_schema(value.as_object()?);
    if let Some(items) = schema.get("items") {
        let empty = (!schema.contains_key("minItems")).then(|| json!([]));
        return inner(items).map(|item| json!([item])).or(empty);
    }
    let names = list(get(schema, "required")).iter().map(text);
    let fields =
        names.map(|name| Some((name.to_owned(), inner(&get(schema, "properties")[name])?)));
    let fields: Map<_, _> = fields.collect::<Option<_>>()?;
    if fields.is_empty() {
        return choices(schema).find_map(of_schema);
    }
    Some(fields.into())
}

/// Leaves out the fields that `schema` lacks, which are the read-only ones.
pub(super) fn writable(value: &mut Value, schema: &Schema) {
    match (value, get(schema, "properties"), get(schema, "items")) {
        (Value::Object(fields), Value::Object(known), _) => {
            let others = get(schema, "additionalProperties");
            let is_open = others.is_object() || others == true;
            fields.retain(|name, _| is_open || known.get(name).is_some_and(Value::is_object));
            for (name, field) in fields {
                if let Some(Value::Object(inner)) = known.get(name) {
                    writable(field, inner);
                }
            }
        }
        (Value::Array(items), _, Value::Object(inner)) => {
            items.iter_mut().for_each(|item| writable(item, inner))
        }
        _ => {}
    }
}

/// The examples that `parameters` accepts, if they make a whole call.
pub(super) fn fixture(arguments: &Arguments, parameters: &Parameters) -> Option<Value> {
    let mut required = arguments.examples.clone();
    required.retain(|name, _| arguments.required.contains(name));
    let fits = |args: &Map<String, Value>| {
        args.values().map(size).sum::<usize>() <= LARGEST
            && parameters.prepare(args.clone()).is_ok()
    };
    let candidates = [arguments.examples.clone(), required];
    let found = candidates.into_iter().find(fits)?;
    let is_telling = |value: &Value| value.as_array().is_none_or(|items| !items.is_empty());
    found.values().any(is_telling).then(|| found.into())
}

/// The example of a response, kept brief.
pub(super) fn of_response(document: &Document, response: &Value) -> Option<Value> {
    let schema = schema_of(response);
    let example = match json_entry(&response["content"]) {
        Some(media) => stated(document, media),
        None => json_entry(&response["examples"]),
    };
    let mut steps = 400;
    let of_fields = || assembled(document, schema, 3, &mut steps);
    let body = example.cloned().or_else(of_fields)?;
    let mut body = coerced(body, &"object".into());
    document.spend(400 - steps + size(&body) / 64);
    for levels in (1..=5).rev() {
        if size(&body) > if levels > 1 { BRIEF } else { LARGEST } {
            prune(&mut body, levels);
        }
    }
    (size(&body) <= LARGEST).then_some(body)
}

/// A schema's example, or the examples of its fields put together.
fn assembled(
    document: &Document,
    schema: &Value,
    levels: usize,
    steps: &mut usize,
) -> Option<Value> {
    *steps = steps.checked_sub(1)?;
    let schema = document.resolve(schema).ok()?;
    if let Some(example) = schema.get("example").or(schema["examples"].get(0)) {
        document.spend(size(example) / 64);
        return (size(example) <= 16 * LARGEST).then(|| coerced(example.clone(), &schema["type"]));
    }
    if schema["items"].is_object() {
        let item = assembled(document, &schema["items"], levels.checked_sub(1)?, steps)?;
        return Some(json!([item]));
    }
    let mut fields = Map::new();
    let choices = list(&schema["oneOf"]).iter().chain(list(&schema["anyOf"]));
    for part in list(&schema["allOf"]).iter().chain(choices.take(1)) {
        match assembled(document, part, levels, steps) {
            Some(Value::Object(more)) => fields.extend(more),
            Some(other) => return Some(other),
            None => {}
        }
    }
    let properties = entries(&schema["properties"]).filter(|(_, field)| field["writeOnly"] != true);
    for (name, inner) in properties.take(if levels == 0 { 0 } else { *steps }) {
        fields.extend(
            assembled(document, inner, levels - 1, steps).map(|value| (name.clone(), value)),
        );
    }
    (!fields.is_empty()).then(|| fields.into())
}

/// Keeps one item of each list, and `levels` of objects.
pub(super) fn prune(value: &mut Value, levels: usize) {
    match value {
        Value::Array(items) => {
            items.truncate(1);
            items.iter_mut().for_each(|item| prune(item, levels));
        }
        Value::Object(fields) if levels == 0 => fields.clear(),
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| prune(field, levels - 1)),
        _ => {}
    }
}

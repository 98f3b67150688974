//! Checks a file's keys and types against the schema that editors also get, so the two agree.

use serde_json::{Map, Value};

use crate::document::dotted;
use crate::json::{child, entries, texts};
use crate::problem::{quoted_list, suggest};
use crate::reader::Reader;

/// Reports and removes what does not fit. Returns whether `value` itself may stay.
pub(crate) fn conform(
    reader: &mut Reader,
    pointer: &str,
    value: &mut Value,
    schema: &Value,
) -> bool {
    let types: Vec<_> = texts(&schema["type"]).collect();
    if types.is_empty() {
        return true;
    }
    if !types.iter().any(|name| has_type(value, name)) {
        if !(types.contains(&"string") && (value.is_number() || value.is_boolean())) {
            report_type(reader, pointer, value, &types);
            return false;
        }
        *value = as_typed(reader, pointer, value).into();
    }
    match value {
        Value::Object(map) => conform_map(reader, pointer, map, schema),
        Value::Array(items) => {
            let mut index = 0;
            items.retain_mut(|item| {
                let at = format!("{pointer}/{index}");
                index += 1;
                conform(reader, &at, item, &schema["items"])
            });
        }
        Value::String(text) => return is_listed(reader, pointer, text, schema),
        Value::Number(_) => return is_in_range(reader, pointer, value, schema),
        _ => {}
    }
    true
}

/// A number or a boolean as the text that was typed, so that `1e3` does not become `1e+3`.
fn as_typed(reader: &Reader, pointer: &str, value: &Value) -> String {
    match reader.written(pointer) {
        Some(typed) if !typed.starts_with('*') => typed.to_owned(),
        _ => value.to_string(),
    }
}

fn conform_map(reader: &mut Reader, pointer: &str, map: &mut Map<String, Value>, schema: &Value) {
    map.retain(|key, value| {
        let at = child(pointer, key);
        let others = &schema["additionalProperties"];
        let inner = match (schema["properties"].get(key), others) {
            (Some(inner), _) | (None, inner @ Value::Object(_)) => inner,
            (None, Value::Bool(false)) => {
                report_unknown_key(reader, &at, key, schema);
                return false;
            }
            (None, _) => return true,
        };
        // A key with nothing after it counts as absent, unless any value may stand there.
        let is_blank = value.is_null() && inner.get("type").is_some();
        !is_blank && conform(reader, &at, value, inner)
    });
}

fn report_unknown_key(reader: &mut Reader, pointer: &str, key: &str, schema: &Value) {
    let valid = || entries(&schema["properties"]).map(|(key, _)| key.as_str());
    let means_json = key == "body" && valid().any(|known| known == "json");
    let all_keys = format!("The keys here are {}.", quoted_list(valid()));
    let help = suggest(if means_json { "json" } else { key }, valid(), &all_keys);
    reader.key_error(pointer, format!("unknown key `{key}`"), help);
}

fn has_type(value: &Value, name: &str) -> bool {
    match name {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "number" => value.as_f64().is_some(),
        "integer" => value.is_i64(),
        _ => false,
    }
}

fn report_type(reader: &mut Reader, pointer: &str, value: &Value, types: &[&str]) {
    let in_words = |name: &&str| match *name {
        "object" => Some("a map of keys"),
        "array" => Some("a list"),
        "string" => Some("text"),
        "boolean" => Some("true or false"),
        "number" => Some("a number"),
        "integer" => Some("a whole number"),
        _ => None,
    };
    let wanted = Vec::from_iter(types.iter().filter_map(in_words)).join(" or ");
    let seen = match value {
        Value::Object(_) => "a map",
        Value::Array(_) => "a list",
        Value::String(_) => "text",
        Value::Number(number) if number.as_str().contains('.') => "a number with a point",
        Value::Number(_) => "this number",
        Value::Bool(_) => "true or false",
        Value::Null => "empty",
    };
    let subject = match pointer {
        "" => "the file".to_owned(),
        _ => format!("`{}`", dotted(pointer)),
    };
    let unquoted = value.as_str().and_then(|text| text.parse::<Value>().ok());
    let fits_unquoted = unquoted.is_some_and(|bare| types.iter().any(|name| has_type(&bare, name)));
    // YAML makes a map of `- Note: call back` and of `{name}`.
    let is_misread_text = |(key, item): (&String, &Value)| {
        item.is_null() || key.contains(' ') || key.starts_with(char::is_uppercase)
    };
    let is_meant_as_map = value.is_object() && !entries(value).any(is_misread_text);
    let takes_list = types.contains(&"array");
    let help = if types.contains(&"string") && is_meant_as_map {
        let list = if takes_list {
            ", or a list of texts"
        } else {
            ""
        };
        format!(
            "Write the text itself, with no keys{list}. JSON that is meant as text goes below a `|`."
        )
    } else if types.contains(&"string") && (value.is_object() || value.is_array()) {
        "Put text that starts with `{` or `[`, or that contains `: `, in quotes.".to_owned()
    } else if fits_unquoted {
        "Remove the quotes.".to_owned()
    } else if takes_list {
        "Write a list, such as [a, b].".to_owned()
    } else {
        format!("Write {wanted} here.")
    };
    let message = format!("{subject} should be {wanted}, not {seen}");
    reader.error(pointer, message, help);
}

fn is_listed(reader: &mut Reader, pointer: &str, text: &str, schema: &Value) -> bool {
    let choices = || texts(&schema["enum"]);
    if !schema["enum"].is_array() || choices().any(|choice| choice == text) {
        return true;
    }
    let message = format!("`{}` cannot be `{text}`", dotted(pointer));
    let help = format!("Use one of {}.", quoted_list(choices()));
    reader.error(pointer, message, help);
    false
}

fn is_in_range(reader: &mut Reader, pointer: &str, value: &Value, schema: &Value) -> bool {
    let number = value.as_f64().unwrap_or_default();
    let widest = (schema["format"] == "uint32").then_some(f64::from(u32::MAX));
    let most = schema["maximum"].as_f64().or(widest);
    let help = match (schema["minimum"].as_f64(), most) {
        (Some(least), _) if number < least => format!("Use {least} or more."),
        (_, Some(most)) if number > most => format!("Use {most} or less."),
        _ => return true,
    };
    let message = format!("`{}` is out of range", dotted(pointer));
    reader.error(pointer, message, help);
    false
}

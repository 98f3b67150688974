//! Mistakes in a JSON Schema. A validator ignores keywords that it does not know, so a misspelt
//! `required` would silently check nothing.

use jsonschema::Validator;
use serde_json::Value;

use crate::document::child;
use crate::problem::nearest;
use crate::reader::Reader;

const KEYWORDS: &str = "$anchor $comment $defs $dynamicAnchor $dynamicRef $id $ref $schema \
    additionalItems additionalProperties allOf anyOf const contains contentEncoding \
    contentMediaType contentSchema default definitions dependencies dependentRequired \
    dependentSchemas deprecated description discriminator else enum example examples \
    exclusiveMaximum exclusiveMinimum externalDocs format if items maxContains maxItems maxLength \
    maxProperties maximum minContains minItems minLength minProperties minimum multipleOf not \
    oneOf pattern patternProperties prefixItems properties propertyNames readOnly required then \
    title type unevaluatedItems unevaluatedProperties uniqueItems writeOnly xml";

const TYPES: [&str; 7] = [
    "string", "integer", "number", "boolean", "array", "object", "null",
];

/// Compiles the schema that was written at `pointer`, reporting what is wrong with it.
pub(super) fn compile_at(reader: &mut Reader, pointer: &str, schema: &Value) -> Option<Validator> {
    inspect(reader, pointer, schema, true);
    if reader.has_errors(pointer) {
        return None;
    }
    super::compile(schema)
        .map_err(|error| {
            let at = format!("{pointer}{}", error.instance_path());
            let help =
                "Mend it as JSON Schema 2020-12. A `$ref` can point only inside this schema.";
            reader.error(&at, format!("this is not a valid schema: {error}"), help);
        })
        .ok()
}

fn inspect(reader: &mut Reader, pointer: &str, schema: &Value, is_root: bool) {
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let at = child(pointer, keyword);
        match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                for (name, inner) in named {
                    if !inner.is_object() && !inner.is_boolean() {
                        let help = format!("Write {name}: {{type: string}}, or another schema.");
                        reader.error(&child(&at, name), format!("`{name}` needs a schema"), help);
                    }
                    inspect(reader, &child(&at, name), inner, false);
                }
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(several)) => {
                for (index, inner) in several.iter().enumerate() {
                    inspect(reader, &format!("{at}/{index}"), inner, false);
                }
            }
            ("items" | "additionalProperties", inner) => inspect(reader, &at, inner, false),
            ("required", Value::Bool(_)) => {
                let help = "Name the argument in a list beside `properties`: required: [name].";
                reader.error(&at, "`required` should be a list of names", help);
            }
            ("type", Value::String(name)) if !TYPES.contains(&name.as_str()) => {
                let help = crate::did_you_mean(name, TYPES).unwrap_or_else(|| {
                    format!("Use one of {}.", crate::problem::quoted_list(TYPES))
                });
                reader.error(&at, format!("`{name}` is not a JSON Schema type"), help);
            }
            ("type", Value::Array(names)) if names.contains(&Value::Null) => {
                reader.error(&at, "a type's name is text", "Put \"null\" in quotes.");
            }
            _ if keyword.starts_with("x-") || KEYWORDS.split(' ').any(|known| known == keyword) => {
            }
            _ => report_unknown(reader, &at, keyword, value, is_root),
        }
    }
}

fn report_unknown(reader: &mut Reader, at: &str, keyword: &str, value: &Value, is_root: bool) {
    let message = format!("unknown key `{keyword}` in a JSON Schema");
    match nearest(keyword, KEYWORDS.split(' ')) {
        _ if is_root && (value.get("type").is_some() || TYPES.iter().any(|name| value == name)) => {
            reader.key_error(at, message, "Names go one level down, under `properties`.");
        }
        _ if keyword == "nullable" => {
            reader.warn(at, message, "Write type: [string, \"null\"] instead.")
        }
        Some((known, likeness)) if likeness >= 0.7 => {
            reader.key_error(at, message, format!("Did you mean `{known}`?"))
        }
        _ => reader.warn(
            at,
            message,
            "It checks nothing. Remove it, or start its name with `x-`.",
        ),
    }
}

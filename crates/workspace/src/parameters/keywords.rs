//! Mistakes in a JSON Schema. A validator ignores keywords that it does not know, so a misspelt
//! `required` would silently check nothing.

use jsonschema::Validator;
use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

use crate::json::{TYPES, child, entries};
use crate::problem::{nearest, quoted_list, suggest};
use crate::reader::Reader;

const KEYWORDS: &str = "$anchor $comment $defs $dynamicAnchor $dynamicRef $id $ref $schema \
    additionalItems additionalProperties allOf anyOf const contains contentEncoding \
    contentMediaType contentSchema default definitions dependencies dependentRequired \
    dependentSchemas deprecated description discriminator else enum example examples \
    exclusiveMaximum exclusiveMinimum externalDocs format if items maxContains maxItems maxLength \
    maxProperties maximum minContains minItems minLength minProperties minimum multipleOf not \
    oneOf pattern patternProperties prefixItems properties propertyNames readOnly required then \
    title type unevaluatedItems unevaluatedProperties uniqueItems writeOnly xml";

/// Compiles the schema that was written at `pointer`, reporting what is wrong with it.
pub(super) fn compile_at(reader: &mut Reader, pointer: &str, schema: &Value) -> Option<Validator> {
    inspect(reader, pointer, schema, Nesting::Root);
    if reader.has_errors(pointer) {
        return None;
    }
    super::compile(schema)
        .map_err(|error| {
            let at = format!("{pointer}{}", error.instance_path());
            let help = match error.kind() {
                ValidationErrorKind::Referencing(_) => {
                    "A `$ref` can point only inside this schema, as in #/$defs/NAME."
                }
                _ => "Mend it as JSON Schema 2020-12.",
            };
            reader.error(&at, format!("this is not a valid schema: {error}"), help);
        })
        .ok()
}

#[derive(Clone, Copy, PartialEq)]
enum Nesting {
    Root,
    Inner,
    /// Within a keyword such as `if` or `not`, where a finding never stops the tool.
    Advised,
}

impl Nesting {
    fn inner(self) -> Self {
        match self {
            Self::Root => Self::Inner,
            other => other,
        }
    }

    fn error(self, reader: &mut Reader, at: &str, message: String, help: String) {
        match self {
            Self::Root | Self::Inner => reader.error(at, message, help),
            Self::Advised => reader.warn(at, message, help),
        }
    }
}

fn inspect(reader: &mut Reader, pointer: &str, schema: &Value, nesting: Nesting) {
    for (keyword, value) in entries(schema) {
        let at = child(pointer, keyword);
        match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                for (name, inner) in named {
                    let at = child(&at, name);
                    if !inner.is_object() && !inner.is_boolean() {
                        let help = format!("Write {name}: {{type: string}}, or another schema.");
                        nesting.error(reader, &at, format!("`{name}` needs a schema"), help);
                    }
                    inspect(reader, &at, inner, nesting.inner());
                }
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(several)) => {
                for (index, inner) in several.iter().enumerate() {
                    inspect(reader, &format!("{at}/{index}"), inner, nesting.inner());
                }
            }
            ("items" | "additionalProperties", inner) => {
                inspect(reader, &at, inner, nesting.inner())
            }
            ("patternProperties" | "dependentSchemas", Value::Object(named)) => {
                for (name, inner) in named {
                    inspect(reader, &child(&at, name), inner, Nesting::Advised);
                }
            }
            (
                "if"
                | "then"
                | "else"
                | "not"
                | "contains"
                | "propertyNames"
                | "unevaluatedItems"
                | "unevaluatedProperties",
                inner,
            ) => inspect(reader, &at, inner, Nesting::Advised),
            ("required", Value::Bool(_)) => {
                let message = "`required` should be a list of names";
                let help = "Name the argument in a list beside `properties`: required: [name].";
                nesting.error(reader, &at, message.into(), help.into());
            }
            ("type", Value::String(name)) if !TYPES.contains(&name.as_str()) => {
                let message = format!("`{name}` is not a JSON Schema type");
                let help = suggest(name, TYPES, &format!("Use one of {}.", quoted_list(TYPES)));
                nesting.error(reader, &at, message, help);
            }
            ("type", Value::Array(names)) if names.contains(&Value::Null) => {
                let help = "Put \"null\" in quotes.";
                nesting.error(reader, &at, "a type's name is text".into(), help.into());
            }
            _ if keyword.starts_with("x-") || KEYWORDS.split(' ').any(|known| known == keyword) => {
            }
            _ => report_unknown(reader, &at, keyword, value, nesting),
        }
    }
}

fn report_unknown(reader: &mut Reader, at: &str, keyword: &str, value: &Value, nesting: Nesting) {
    let message = format!("unknown key `{keyword}` in a JSON Schema");
    match nearest(keyword, KEYWORDS.split(' ')) {
        _ if nesting == Nesting::Root
            && (value.get("type").is_some() || TYPES.iter().any(|name| value == name)) =>
        {
            reader.key_error(at, message, "Names go one level down, under `properties`.");
        }
        _ if keyword == "nullable" => {
            reader.warn(at, message, "Write type: [string, \"null\"] instead.")
        }
        Some((known, likeness)) if likeness >= 0.7 => {
            let help = format!("Did you mean `{known}`?");
            match nesting {
                Nesting::Root | Nesting::Inner => reader.key_error(at, message, help),
                Nesting::Advised => reader.warn(at, message, help),
            }
        }
        _ => reader.warn(
            at,
            message,
            "It checks nothing. Remove it, or start its name with `x-`.",
        ),
    }
}

//! Runs a lowered expression, and defines the filters that it relies on.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior, Value};
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::{Map, Value as Json};

use super::Reference;
use super::convert::{ExactNumber, Leaf, from_json, invalid, rebuild, to_json, to_text};
use super::lower::{CONSTANTS, Program};

/// The fuel for one expression, enough to encode a large upload. One unit pays for an instruction
/// or for 64 bytes.
const FUEL: u64 = 4_000_000;
const MAX_INDENT: usize = 8;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_fuel(Some(FUEL));
    // Paths may lead nowhere; `_defined` stands wherever that matters.
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.remove_global("debug");
    environment.remove_global("namespace");

    environment.add_filter("b64encode", |text: &str| BASE64_STANDARD.encode(text));
    environment.add_filter("string", string);
    environment.add_filter("tojson", tojson);

    environment.add_filter("_defined", defined);
    let conversions: [(&str, Leaf); 4] = [
        ("_collected", Value::clone),
        ("_numbers", number),
        ("_magnitudes", magnitude),
        ("_words", word),
    ];
    for (name, leaf) in conversions {
        environment.add_filter(name, move |state: &State, value: &Value| {
            rebuild(state, value, leaf)
        });
    }
    environment
});

pub(super) fn run(
    program: &Program,
    references: &[Reference],
    scope: &Map<String, Json>,
) -> Result<Option<Json>, Error> {
    let mut variables = variables(references, scope);
    variables.insert(CONSTANTS, Value::from(program.constants.clone()));
    let result = ENVIRONMENT
        .compile_expression(&program.code)?
        .eval(Value::from_pairs(variables))?;
    let is_defined = !result.is_undefined();
    is_defined.then(|| to_json(&result)).transpose()
}

/// The variables for MiniJinja. Only what the expression names is converted, since another argument
/// may be a whole file.
fn variables<'r>(
    references: &'r [Reference],
    scope: &Map<String, Json>,
) -> BTreeMap<&'r str, Value> {
    let mut variables = BTreeMap::new();
    for Reference { root, .. } in references {
        let Some(whole) = scope.get(root) else {
            continue;
        };
        variables.entry(root.as_str()).or_insert_with(|| {
            let uses = references.iter().filter(|used| used.root == *root);
            let names: Option<Vec<_>> = uses.map(Reference::field).collect();
            let field = |name| Some((name, from_json(whole.get(name)?)));
            match names {
                Some(names) => Value::from_pairs(names.into_iter().filter_map(field)),
                None => from_json(whole),
            }
        });
    }
    variables
}

/// The message for an error, without MiniJinja's position, which would point into the lowered code.
pub(super) fn describe(error: &Error) -> String {
    match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => {
            "the expression computes too much, or builds too large a value".to_owned()
        }
        (_, Some(detail)) => detail.to_owned(),
        (kind, None) => kind.to_string(),
    }
}

fn defined(value: &Value, name: &str) -> Result<Value, Error> {
    if !value.is_undefined() {
        return Ok(value.clone());
    }
    let message =
        format!("{name} is undefined: give it a value, or follow it with `| default(...)`");
    Err(invalid(message))
}

fn number(value: &Value) -> Value {
    match value.downcast_object_ref::<ExactNumber>() {
        Some(exact) if !exact.is_integer() => Value::from(exact.approximate()),
        _ => value.clone(),
    }
}

fn magnitude(value: &Value) -> Value {
    value
        .downcast_object_ref::<ExactNumber>()
        .map_or_else(|| value.clone(), |exact| exact.approximate().into())
}

fn word(value: &Value) -> Value {
    match value.kind() {
        ValueKind::Bool => value.is_true().to_string().into(),
        ValueKind::None => "null".into(),
        _ => value.clone(),
    }
}

fn string(state: &State, value: &Value) -> Result<Value, Error> {
    match value.kind() {
        ValueKind::String => Ok(value.clone()),
        _ => to_text(&rebuild(state, value, Value::clone)?).map(Value::from),
    }
}

fn tojson(
    state: &State,
    value: &Value,
    indent: Option<Value>,
    options: Kwargs,
) -> Result<String, Error> {
    let indent = indent.or(options.get("indent")?).filter(Value::is_true);
    options.assert_all_used()?;
    let json = to_json(&rebuild(state, value, Value::clone)?)?;
    let Some(indent) = indent else {
        return Ok(json.to_string());
    };

    let width = indent.as_usize().filter(|_| indent.is_number());
    let spaces = " ".repeat(width.unwrap_or(2).min(MAX_INDENT));
    let formatter = PrettyFormatter::with_indent(spaces.as_bytes());
    let mut text = Vec::new();
    json.serialize(&mut Serializer::with_formatter(&mut text, formatter))
        .map_err(|error| invalid(error.to_string()))?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

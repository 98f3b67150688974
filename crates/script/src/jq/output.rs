//! What comes out of jaq, whose values are a superset of JSON: results and errors, as text.

use jaq_json::{Error, Num, Val};
use serde::de::IgnoredAny;
use serde_json::{Number, Value};

use crate::json::{too_deep, too_large};
use crate::limits::{MAX_VALUE_BYTES, MAX_VALUE_DEPTH};

/// A value longer than this is named in an error, not quoted.
const MAX_QUOTED_BYTES: usize = 200;
/// From here on jq writes a whole double with an exponent.
const LARGEST_PLAIN_DOUBLE: f64 = 1e17;

/// A filter's outputs as JSON text. One is the result; none is null; several are an array.
pub(super) fn collect(
    outputs: impl Iterator<Item = Result<Val, String>>,
) -> Result<String, String> {
    let mut text = String::new();
    let mut count = 0usize;
    for output in outputs {
        if count > 0 {
            text.push(',');
        }
        write(&output?, 0, &mut text)?;
        count += 1;
    }
    Ok(match count {
        0 => "null".to_owned(),
        1 => text,
        _ => format!("[{text}]"),
    })
}

pub(super) fn to_json(value: &Val) -> Result<String, String> {
    let mut text = String::new();
    write(value, 0, &mut text)?;
    Ok(text)
}

fn write(value: &Val, depth: usize, out: &mut String) -> Result<(), String> {
    match value {
        Val::Null => out.push_str("null"),
        Val::Bool(truth) => out.push_str(if *truth { "true" } else { "false" }),
        Val::Num(number) => out.push_str(&number_text(number)),
        Val::TStr(bytes) | Val::BStr(bytes) => {
            out.push_str(&Value::from(String::from_utf8_lossy(bytes)).to_string())
        }
        Val::Arr(_) | Val::Obj(_) if depth >= MAX_VALUE_DEPTH => return Err(too_deep()),
        Val::Arr(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                write(item, depth + 1, out)?;
            }
            out.push(']');
        }
        Val::Obj(fields) => {
            out.push('{');
            for (index, (key, item)) in fields.iter().enumerate() {
                if !matches!(key, Val::TStr(_) | Val::BStr(_)) {
                    let message =
                        "an object's keys must be strings: convert the key with `tostring`";
                    return Err(message.to_owned());
                }
                out.push_str(if index > 0 { "," } else { "" });
                write(key, depth, out)?;
                out.push(':');
                write(item, depth + 1, out)?;
            }
            out.push('}');
        }
    }
    if out.len() > MAX_VALUE_BYTES {
        return Err(too_large());
    }
    Ok(())
}

fn number_text(number: &Num) -> String {
    match number {
        Num::Float(float) => double_text(*float),
        // A literal such as `007.5` is a number to jq, but not to JSON.
        Num::Dec(text) if text.parse::<Number>().is_err() => {
            double_text(text.parse().unwrap_or(f64::NAN))
        }
        exact => exact.to_string(),
    }
}

fn double_text(double: f64) -> String {
    if double.fract() == 0.0 && double.abs() < LARGEST_PLAIN_DOUBLE {
        return (double as i64).to_string();
    }
    Value::from(double).to_string()
}

/// The message for an error. A value is quoted whole or only named: a secret that was cut short
/// could not be redacted.
pub(super) fn describe(error: Error) -> String {
    let shown = error.to_string();
    if shown.starts_with(char::is_alphabetic) {
        return name_long_values(&shown);
    }
    match error.into_val() {
        Val::TStr(message) => String::from_utf8_lossy(&message).into_owned(),
        _ => shown,
    }
}

fn name_long_values(mut message: &str) -> String {
    let mut shortened = String::new();
    while let Some(start) = message.find(['"', '[', '{']) {
        let mut values =
            serde_json::Deserializer::from_str(&message[start..]).into_iter::<IgnoredAny>();
        let Some(Ok(_)) = values.next() else { break };
        let (quoted, rest) = message[start..].split_at(values.byte_offset());
        shortened.push_str(&message[..start]);
        shortened.push_str(match quoted.as_bytes() {
            short if short.len() <= MAX_QUOTED_BYTES => quoted,
            [b'[', ..] => "an array",
            [b'{', ..] => "an object",
            _ => "a string",
        });
        message = rest;
    }
    shortened + message
}

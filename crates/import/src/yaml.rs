//! YAML as a person would write it: short things on one line, long text folded.

use serde_json::Value;
use toolmill_workspace::json::{entries, list};

const WIDTH: usize = 100;

/// Writes a whole file. It is read back, so that a fault here cannot write one that means something
/// else.
pub(crate) fn file(value: &Value) -> Result<String, String> {
    let mut text = String::new();
    for (key, item) in entries(value) {
        if item.is_object() && ["parameters", "request"].contains(&key.as_str()) {
            text += &format!("{key}:\n{}", block(item, 2, 2));
        } else {
            text += &entry(key, item, 0, 2);
        }
    }
    match toolmill_workspace::parse_data("", &text) {
        Ok(read) if read == *value => Ok(text),
        Ok(_) => Err("its file would not read back as it was written".to_owned()),
        Err(problem) => Err(format!("its file would not be valid: {}", problem.message)),
    }
}

/// Writes a map with one entry a line, at `indent`, and `step` further in for each level.
pub(crate) fn block(map: &Value, indent: usize, step: usize) -> String {
    entries(map)
        .map(|(key, value)| entry(key, value, indent, step))
        .collect()
}

fn entry(key: &str, value: &Value, indent: usize, step: usize) -> String {
    let head = format!("{:indent$}{}:", "", scalar(key, false));
    let room = WIDTH.saturating_sub(head.len() + 1);
    let inner = indent + step;
    let is_a_list_of_fields = key == "properties" && entries(value).next().is_some();
    match value {
        Value::String(long) if long.len() > room && can_fold(long) => {
            let words = long.split(' ').map(str::to_owned);
            format!("{head} >-\n{}", wrapped(words, inner))
        }
        Value::String(short) => format!("{head} {}\n", scalar(short, false)),
        _ if !is_a_list_of_fields && let Some(line) = flow(value, room) => {
            format!("{head} {line}\n")
        }
        _ => format!("{head}\n{}", nested(value, inner, step)),
    }
}

fn nested(value: &Value, indent: usize, step: usize) -> String {
    let is_word = |item: &Value| match item {
        Value::String(word) => word.len() < 50,
        other => !other.is_object() && !other.is_array(),
    };
    match value {
        Value::Object(_) => block(value, indent, step),
        Value::Array(items) if items.iter().all(is_word) => {
            let words = items.iter().enumerate().map(|(index, item)| {
                let open = if index == 0 { "[" } else { "" };
                let close = if index + 1 == items.len() { ']' } else { ',' };
                format!("{open}{}{close}", flow(item, 0).unwrap_or_default())
            });
            wrapped(words, indent)
        }
        _ => {
            let dashed = |item: &Value| {
                let lines = match flow(item, WIDTH.saturating_sub(indent + 2)) {
                    Some(line) => line + "\n",
                    None => nested(item, indent + 2, step),
                };
                format!("{:indent$}- {}", "", lines.trim_start_matches(' '))
            };
            list(value).iter().map(dashed).collect()
        }
    }
}

fn wrapped(words: impl Iterator<Item = String>, indent: usize) -> String {
    let mut text = String::new();
    let mut line = String::new();
    for word in words {
        if !line.is_empty() && indent + line.len() + 1 + word.len() > WIDTH {
            text += &format!("{:indent$}{line}\n", "");
            line.clear();
        }
        line += if line.is_empty() { "" } else { " " };
        line += &word;
    }
    format!("{text}{:indent$}{line}\n", "")
}

/// `value` on one line, unless it is a map or a list that needs more than `room`.
fn flow(value: &Value, room: usize) -> Option<String> {
    let brackets = match value {
        Value::String(text) => return Some(scalar(text, true)),
        Value::Array(_) => ['[', ']'],
        Value::Object(_) => ['{', '}'],
        other => return Some(other.to_string()),
    };
    let items = list(value).iter().map(|item| (None, item));
    let fields = entries(value).map(|(key, item)| (Some(key), item));
    let mut line = String::from(brackets[0]);
    for (index, (key, item)) in items.chain(fields).enumerate() {
        line += if index == 0 { "" } else { ", " };
        line.extend(key.map(|key| scalar(key, true) + ": "));
        line += &flow(item, room.checked_sub(line.len())?)?;
        if line.len() >= room {
            return None;
        }
    }
    line.push(brackets[1]);
    Some(line)
}

fn needs_escape(c: char) -> bool {
    c.is_control()
        || (c.is_whitespace() && c != ' ')
        || matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
        || toolmill_text::reorders_text(c)
}

fn can_fold(text: &str) -> bool {
    text.contains(' ')
        && !text.contains("{{")
        && !text.contains(needs_escape)
        && text.split(' ').all(|word| !word.is_empty())
}

/// `text` as a scalar. It is unquoted only where YAML 1.1 and 1.2 both read it as this text.
fn scalar(text: &str, in_flow: bool) -> String {
    const KEYWORDS: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];
    let is_bare = text.starts_with(|c: char| c.is_alphabetic() || "/_$".contains(c))
        && !KEYWORDS
            .iter()
            .any(|keyword| keyword.eq_ignore_ascii_case(text))
        && !text.starts_with("//")
        && !text.starts_with("/*")
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.contains(needs_escape)
        && !(in_flow && text.contains([',', '[', ']', '{', '}', '?', ':']));
    if is_bare {
        return text.to_owned();
    }
    if text.contains(['\\', '"']) && !text.contains(needs_escape) {
        return format!("'{}'", text.replace('\'', "''"));
    }
    let mut quoted = String::new();
    for c in Value::from(text).to_string().chars() {
        if needs_escape(c) {
            quoted += &format!("\\u{:04x}", u32::from(c));
        } else {
            quoted.push(c);
        }
    }
    quoted
}

//! JSON values as YAML that a person would write.

use serde_json::Value;
use toolmill_text::reorders_text;

/// Writes a value as YAML. That is its JSON, but text that can mean nothing else loses its quotes.
pub fn yaml(value: &Value) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || " _-./".contains(c);
    let is_plain = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphabetic())
            && !text.ends_with(' ')
            && text.chars().all(is_safe)
            && !["true", "false", "null", "yes", "no", "on", "off", "y", "n"]
                .contains(&text.to_lowercase().as_str())
    };
    match value {
        Value::String(text) if is_plain(text) => text.clone(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(yaml)).join(", ")),
        other => other.to_string(),
    }
}

/// Escapes the characters that JSON leaves bare, and that YAML refuses or folds or that would mislead
/// a reader. They only occur inside quotes.
pub fn escaped_for_yaml(text: &str) -> String {
    let is_unfit = |c| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    let mut escaped = String::new();
    for c in text.chars() {
        if is_unfit(c) || reorders_text(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

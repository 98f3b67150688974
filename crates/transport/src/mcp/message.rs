//! A server's bytes as a message, even where they are not quite JSON.

use serde_json::{Value, json};

/// In the stand-in for a response that could not be read, the reason.
pub(super) const UNREADABLE: &str = "toolmill/unreadable";

/// A broken response whose id can be found gives a stand-in, so that its call fails at once.
pub(super) fn read(bytes: &[u8]) -> Option<Value> {
    if let Ok(message) = serde_json::from_slice(bytes) {
        return Some(message);
    }
    let text = without_lone_surrogates(&String::from_utf8_lossy(bytes));
    serde_json::from_str(&text).map_or_else(
        |error| {
            Some(
                json!({"jsonrpc": "2.0", "id": response_id(&text)?, UNREADABLE: error.to_string()}),
            )
        },
        Some,
    )
}

/// JavaScript writes one wherever it cuts a text inside an emoji, and no Rust string can hold it.
fn without_lone_surrogates(mut rest: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut mended = String::with_capacity(rest.len());
    while let Some(at) = rest.find('\\') {
        mended.push_str(&rest[..at]);
        rest = &rest[at..];
        let (kept, length) = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (&rest[..12], 12),
            (Some(0xd800..0xe000), _) => ("\u{fffd}", 6),
            _ if rest.starts_with("\\\\") => ("\\\\", 2),
            _ => ("\\", 1),
        };
        mended.push_str(kept);
        rest = &rest[length..];
    }
    mended + rest
}

/// Looks only at the keys of the outermost object, since a result has ids of its own.
fn response_id(text: &str) -> Option<u64> {
    let (mut depth, mut opened, mut is_escaped) = (0_i64, None, false);
    let (mut id, mut is_rpc, mut is_response) = (None, false, false);
    for (at, c) in text.char_indices() {
        match (opened, c) {
            (Some(_), _) if is_escaped => is_escaped = false,
            (Some(_), '\\') => is_escaped = true,
            (Some(start), '"') => {
                opened = None;
                let value = text[at + 1..].trim_start().strip_prefix(':');
                match (&text[start..at], value.filter(|_| depth == 1)) {
                    ("id", Some(value)) => id = value.split([',', '}']).next()?.trim().parse().ok(),
                    ("jsonrpc", Some(_)) => is_rpc = true,
                    ("result" | "error", Some(_)) => is_response = true,
                    _ => {}
                }
            }
            (None, '"') => opened = Some(at + 1),
            (None, '{' | '[') => depth += 1,
            (None, '}' | ']') => depth -= 1,
            _ => {}
        }
    }
    id.filter(|_| is_rpc && is_response)
}

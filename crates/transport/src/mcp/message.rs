//! A server's bytes as a message, even where they are not quite JSON.

use serde_json::{Value, json};

/// The key that holds the reason, in the stand-in for a response that could not be read.
pub(super) const UNREADABLE: &str = "toolmill/unreadable";

/// Parses a message. A broken response with a readable id gives a stand-in, so its call fails at once.
pub(super) fn read(bytes: &[u8]) -> Option<Value> {
    if let Ok(message) = serde_json::from_slice(bytes) {
        return Some(message);
    }
    let text = without_lone_surrogates(&String::from_utf8_lossy(bytes));
    let error = match serde_json::from_str(&text) {
        Ok(message) => return Some(message),
        Err(error) => error.to_string(),
    };
    Some(json!({"jsonrpc": "2.0", "id": response_id(&text)?, UNREADABLE: error}))
}

/// Replaces lone surrogates, which JavaScript writes where it cuts an emoji and no Rust string can
/// hold.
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

/// Finds the id of a broken response. Only the outermost object counts, since a result has its own ids.
fn response_id(text: &str) -> Option<u64> {
    let mut depth = 0_i64;
    let mut opened = None;
    let mut is_escaped = false;
    let mut id = None;
    let mut is_rpc = false;
    let mut is_response = false;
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

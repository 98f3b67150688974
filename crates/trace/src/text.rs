//! Small pieces of text that every crate spells alike.

use std::io::{self, ErrorKind};

use crate::redact::references::without_cut_reference;

/// The longest start of `text` within `max_bytes`. Redact first: half a secret is not recognised.
pub fn head(text: &str, max_bytes: usize) -> &str {
    if text.len() <= max_bytes {
        return text;
    }
    without_cut_reference(&text[..text.floor_char_boundary(max_bytes)])
}

/// `text` on one line and within about `max_bytes`, for an error message.
pub fn excerpt(text: &str, max_bytes: usize) -> String {
    let start = head(text, max_bytes);
    let line = start.split_whitespace().collect::<Vec<_>>().join(" ");
    if start.len() < text.len() {
        format!("{line}…")
    } else {
        line
    }
}

/// A size such as `512 B` or `1.5 MiB`.
pub fn human_bytes(bytes: u64) -> String {
    let units = [("GiB", 1_u64 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    match units.into_iter().find(|(_, size)| bytes >= *size) {
        Some((unit, size)) if bytes.is_multiple_of(size) => format!("{} {unit}", bytes / size),
        Some((unit, size)) => format!("{:.1} {unit}", bytes as f64 / size as f64),
        None => format!("{bytes} B"),
    }
}

/// A value as text: a string without its quotes, anything else as JSON.
pub fn plain_text(value: &serde_json::Value) -> std::borrow::Cow<'_, str> {
    match value {
        serde_json::Value::String(text) => text.as_str().into(),
        other => other.to_string().into(),
    }
}

/// A time such as `0.4 ms`, `2.5 s` or `3 min 20 s`.
pub fn human_duration(milliseconds: f64) -> String {
    match milliseconds {
        ms @ ..9.95 => format!("{ms:.1} ms"),
        ms @ ..999.5 => format!("{ms:.0} ms"),
        ms @ ..59_950.0 => format!("{:.1} s", ms / 1000.0),
        ms => {
            let seconds = (ms / 1000.0).round() as u64;
            format!("{} min {} s", seconds / 60, seconds % 60)
        }
    }
}

/// As in "1 page" and "2 pages".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// FNV-1a, because recordings hold it and std's hashers may change between releases.
pub fn name_digest(name: &str) -> u32 {
    name.bytes().fold(0x811c_9dc5, |digest, byte| {
        (digest ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}

/// A ULID as it is stored, however it was typed or pasted.
pub fn stored_id(typed: &str) -> String {
    typed.trim().to_uppercase()
}

/// Whether it changes the order in which the characters after it are shown.
pub fn reorders_text(c: char) -> bool {
    matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub const FREE_SPACE: &str = "Free some space on the disk, and try again.";

/// What to do about a failed write, if it failed for want of space.
pub fn space_advice(error: &io::Error) -> Option<&'static str> {
    use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge).then_some(FREE_SPACE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_rounds_up_takes_the_next_unit() {
        assert_eq!(
            [0.42, 9.96, 999.6, 59_960.0, 3_600_000.0].map(human_duration),
            ["0.4 ms", "10 ms", "1.0 s", "1 min 0 s", "60 min 0 s"]
        );
    }

    #[test]
    fn the_digest_of_a_name_never_changes() {
        assert_eq!(name_digest("foobar"), 0xbf9c_f968);
    }
}

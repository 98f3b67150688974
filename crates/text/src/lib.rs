//! Internal to Toolmill: small rules of text, JSON and HTTP that many crates share.

mod encoding;
mod json;

use std::io::{self, ErrorKind};

use url::{Host, Url};

pub use encoding::{DecodedText, decode, is_charset};
pub use json::{plain_text, referred_schema};

/// The start of a reference to a secret, such as `[redacted:kqzvtmah]`, which [`head`] never splits.
pub const REFERENCE_PREFIX: &str = "[redacted:";

/// The length of the id that follows [`REFERENCE_PREFIX`].
pub const REFERENCE_ID_LENGTH: usize = 8;

/// The longest start of `text` within `max_bytes`. Redact first: half a secret is not recognised.
pub fn head(text: &str, max_bytes: usize) -> &str {
    if text.len() <= max_bytes {
        return text;
    }
    let start = &text[..text.floor_char_boundary(max_bytes)];
    match start.rsplit_once(REFERENCE_PREFIX) {
        Some((before, id)) if id.len() <= REFERENCE_ID_LENGTH && !id.contains(']') => before,
        _ => start,
    }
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

/// `text` with each line's end as `\n`.
pub fn unix_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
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

/// A count with its noun, as in "1 page" and "2 pages".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `bytes` as lower-case hexadecimal digits.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A stable hash of `name`. It is FNV-1a, because recordings hold it and std's hashers may change between releases.
pub fn name_digest(name: &str) -> u32 {
    name.bytes().fold(0x811c_9dc5, |digest, byte| {
        (digest ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}

/// Whether `c` changes the order in which the characters after it are shown.
pub fn reorders_text(c: char) -> bool {
    matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with its control characters, and those that `is_hidden` names, as escapes. Line breaks and tabs stay.
pub fn escape_controls(text: &str, is_hidden: fn(char) -> bool) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if (c.is_control() || is_hidden(c)) && !matches!(c, '\n' | '\t') {
            shown.extend(c.escape_unicode());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// `name` in lower case and without punctuation, so that `api_key` equals `apiKey`.
pub fn plain_name(name: &str) -> String {
    let kept = name.chars().filter(|c| c.is_alphanumeric());
    kept.flat_map(char::to_lowercase).collect()
}

/// Whether `name`, in any spelling, is among the plain names that spaces separate in `list`.
pub fn is_listed(list: &str, name: &str) -> bool {
    let name = plain_name(name);
    list.split(' ').any(|known| known == name)
}

/// Whether a request with this method only reads, unless its tool says otherwise.
pub fn method_reads(method: &str) -> bool {
    matches!(method, "GET" | "HEAD" | "OPTIONS")
}

/// Whether `url` names this machine.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Whether the header `name`, in lower case, is about one connection, so that a proxy does not pass it on.
pub fn is_header_of_connection(name: &str) -> bool {
    const NAMES: &str = "connection keep-alive proxy-connection proxy-authorization \
        proxy-authenticate te trailer transfer-encoding upgrade expect host content-length \
        accept-encoding alt-svc";
    NAMES.split(' ').any(|known| known == name)
}

/// The time since `start` in milliseconds, to the microsecond.
pub fn elapsed_ms(start: std::time::Instant) -> f64 {
    start.elapsed().as_micros() as f64 / 1000.0
}

/// The advice for a full disk.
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

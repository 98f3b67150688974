//! Bounds the values in JSON. Each takes about 100 bytes once it is parsed, and may take 2 before.

use crate::Error;

/// The bytes of the size limit that allow one value. Ordinary lists of records take more, so they meet
/// only the size limit.
const BYTES_FOR_A_VALUE: u64 = 8;
/// What the default size limit allows. A lower one bounds memory well enough by itself.
const ALWAYS_ALLOWED: u64 = 4 << 20;

/// Fails for too many values. It looks only at a list or an object at the start of `bytes`, since
/// nothing else is parsed.
pub fn check(bytes: &[u8], max_bytes: u64) -> Result<(), Error> {
    check_body(bytes, false, max_bytes)
}

/// As [`check`], but all the values count if `bytes` are JSON lines.
pub(crate) fn check_body(bytes: &[u8], is_lines: bool, max_bytes: u64) -> Result<(), Error> {
    let limit = (max_bytes / BYTES_FOR_A_VALUE).max(ALWAYS_ALLOWED);
    if bytes.len() as u64 > limit && count(bytes, is_lines) > limit {
        return Err(Error::TooManyValues { limit });
    }
    Ok(())
}

fn count(bytes: &[u8], is_lines: bool) -> u64 {
    let mut values = 0;
    let mut depth = 0_u64;
    // UTF-16 has a zero beside each of these marks.
    let mut bytes = bytes.iter().filter(|byte| **byte != 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'[' | b'{' => (values, depth) = (values + 1, depth + 1),
            b']' | b'}' if depth <= 1 && !is_lines => break,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ if depth == 0 && !is_lines && byte.is_ascii_graphic() => break,
            _ if depth == 0 && is_lines && byte.is_ascii_whitespace() => values += 1,
            b',' => values += 1,
            b'"' => {
                values += u64::from(depth == 0);
                while let Some(byte) = bytes.next().filter(|byte| **byte != b'"') {
                    if *byte == b'\\' {
                        bytes.next();
                    }
                }
            }
            _ => {}
        }
    }
    values
}

#[cfg(test)]
mod tests {
    use super::count;

    #[test]
    fn only_the_items_of_the_first_value_count() {
        for (text, values) in [
            (r#"{"a": [1, 2], "b": null}"#, 4),
            (r#"["a,\",[", "\\", 3]"#, 3),
            ("\u{feff} [1,2]", 2),
            ("[\x001\0,\x002\0]\0", 2),
            ("{\"a\": 1}\n{\"a\": 2}", 1),
            ("a,b,[c]", 0),
        ] {
            assert_eq!(count(text.as_bytes(), false), values, "{text}");
        }
    }

    #[test]
    fn every_line_of_json_lines_counts() {
        assert_eq!(count(b"[1,2]\n[3,4]\n5\n", true), 7);
        assert_eq!(count(br#""a""b""#, true), 2);
    }
}

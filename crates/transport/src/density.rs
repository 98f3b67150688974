//! Bounds the values in JSON. Each takes about 100 bytes once it is parsed, and may take 2 before.

use crate::Error;

/// The bytes of the size limit that allow one value. Ordinary lists of records take more, so they meet
/// only the size limit.
const BYTES_FOR_A_VALUE: u64 = 8;
/// What the default size limit allows. A lower one bounds memory well enough by itself.
const ALWAYS_ALLOWED: u64 = 4 << 20;

/// How deep strings may hold JSON whose strings hold JSON. Real data has two or three such layers.
pub const MOST_LAYERS: u8 = 8;

/// Fails for too many values. It looks only at a list or an object at the start of `bytes`, since
/// nothing else is parsed.
pub fn check(bytes: &[u8], max_bytes: u64) -> Result<(), Error> {
    check_body(bytes, false, max_bytes)
}

/// As [`check`], but all the values count if `bytes` are JSON lines.
pub(crate) fn check_body(bytes: &[u8], is_lines: bool, max_bytes: u64) -> Result<(), Error> {
    let limit = (max_bytes / BYTES_FOR_A_VALUE).max(ALWAYS_ALLOWED);
    if bytes.len() as u64 > limit && count(bytes, is_lines, |_| {}) > limit {
        return Err(Error::TooManyValues { limit });
    }
    Ok(())
}

/// Counts the values in a list or an object, without parsing it. An empty one within counts twice.
pub fn count_values(json: &[u8]) -> u64 {
    count(json, false, |_| {})
}

/// As [`count_values`], with the values of any JSON that the strings hold. The redactor parses that,
/// and so does serde_json under one key of its own. `None` if there are more than [`MOST_LAYERS`].
pub fn count_values_with_strings(json: &[u8]) -> Option<u64> {
    count_layers(json, MOST_LAYERS)
}

fn count_layers(json: &[u8], layers_left: u8) -> Option<u64> {
    let mut in_strings = Some(0);
    let own = count(json, false, |quoted| {
        // Decoding costs a copy, so a string is left alone if its first letter rules JSON out.
        let first = quoted.iter().skip(1).find(|byte| **byte != b' ');
        if matches!(first, Some(b'[' | b'{' | b'\\'))
            && let Ok(text) = serde_json::from_slice::<String>(quoted)
            && text.trim_ascii_start().starts_with(['[', '{'])
        {
            in_strings = in_strings.and_then(|so_far| {
                Some(so_far + count_layers(text.as_bytes(), layers_left.checked_sub(1)?)?)
            });
        }
    });
    Some(own + in_strings?)
}

/// Counts the values, and shows `on_string` each string with its quotes.
fn count(json: &[u8], is_lines: bool, mut on_string: impl FnMut(&[u8])) -> u64 {
    let mut values = 0;
    let mut depth = 0_u64;
    // UTF-16 has a zero beside each of these marks.
    let mut bytes = json.iter().enumerate().filter(|(_, byte)| **byte != 0);
    while let Some((start, byte)) = bytes.next() {
        match byte {
            b'[' | b'{' => (values, depth) = (values + 1, depth + 1),
            b']' | b'}' if depth <= 1 && !is_lines => break,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ if depth == 0 && !is_lines && byte.is_ascii_graphic() => break,
            _ if depth == 0 && is_lines && byte.is_ascii_whitespace() => values += 1,
            b',' => values += 1,
            b'"' => {
                values += u64::from(depth == 0);
                while let Some((end, byte)) = bytes.next() {
                    if *byte == b'"' {
                        on_string(&json[start..=end]);
                        break;
                    }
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
    use serde_json::json;

    use super::*;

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
            assert_eq!(count_values(text.as_bytes()), values, "{text}");
        }
    }

    #[test]
    fn every_line_of_json_lines_counts() {
        assert_eq!(count(b"[1,2]\n[3,4]\n5\n", true, |_| {}), 7);
        assert_eq!(count(br#""a""b""#, true, |_| {}), 2);
    }

    #[test]
    fn json_in_a_string_counts_however_it_is_spelt() {
        for (text, values) in [
            (r#"["a, [b, c]", "\n1, 2"]"#, 2),
            (r#"["[1,2,3]"]"#, 4),
            (r#"[" \n\u005b1\u002c2]"]"#, 3),
            (r#"{"a": "{\"b\": \"[1,2]\"}"}"#, 4),
            (r#"["[INFO] a, b, c"]"#, 2),
            (r#"["[1,2"#, 1),
        ] {
            let counted = count_values_with_strings(text.as_bytes());
            assert_eq!(counted, Some(values), "{text}");
        }
    }

    #[test]
    fn layers_of_json_in_strings_have_an_end() {
        let counted = |layers| {
            let text = (0..layers).fold("[0]".to_owned(), |text, _| json!([text]).to_string());
            count_values_with_strings(text.as_bytes())
        };
        assert_eq!(counted(MOST_LAYERS), Some(9));
        assert_eq!(counted(MOST_LAYERS + 1), None);
    }
}

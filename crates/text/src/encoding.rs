//! Bytes as text, for files and responses alike.

use std::borrow::Cow;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

pub struct DecodedText<'a> {
    pub text: Cow<'a, str>,
    /// Whether the bytes were valid in an encoding that they or their sender stated, or in UTF-8.
    pub is_certain: bool,
}

/// Whether `label` names a character set.
pub fn is_charset(label: &str) -> bool {
    Encoding::for_label(label.as_bytes()).is_some()
}

/// `bytes` as text. A byte-order mark wins over `charset`, which is what their sender says.
pub fn decode<'a>(bytes: &'a [u8], charset: Option<&str>) -> DecodedText<'a> {
    let named = |label: &str| Encoding::for_label(label.as_bytes());
    let marked = Encoding::for_bom(bytes).map(|(encoding, _)| encoding);
    let known = marked.or(charset.and_then(named)).or_else(|| match bytes {
        [b'\t'..=b'~', 0, _, 0, ..] => Some(UTF_16LE),
        [0, b'\t'..=b'~', 0, _, ..] => Some(UTF_16BE),
        _ if str::from_utf8(bytes).is_ok() => Some(UTF_8),
        [b'<', ..] => named(xhtmlchardet::detect(&mut &bytes[..], None).ok()?.first()?)
            // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
            .filter(|declared| declared.output_encoding() != UTF_8),
        _ => None,
    });
    let encoding = known.unwrap_or_else(|| {
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(bytes, true);
        // A western domain settles a close call for windows-1252, the commonest by far.
        detector.guess(Some(b"fr"), Utf8Detection::Deny)
    });
    let (text, _, is_malformed) = encoding.decode(bytes);
    DecodedText {
        text,
        is_certain: known.is_some() && !is_malformed,
    }
}

#[cfg(test)]
mod tests {
    use encoding_rs::{SHIFT_JIS, WINDOWS_1251, WINDOWS_1252};

    use super::*;

    #[test]
    fn text_is_read_in_the_encoding_that_it_was_saved_in() {
        for (encoding, text, is_certain) in [
            (UTF_8, "naïve 注文", true),
            (WINDOWS_1252, "id,name\n1,£5 naïve 10 µm", false),
            (WINDOWS_1251, "id,name\n1,Где мой заказ?", false),
            (SHIFT_JIS, "id,name\n1,注文はどこですか", false),
            (
                WINDOWS_1251,
                "<?xml version='1.0' encoding='windows-1251'?><a>да</a>",
                true,
            ),
            (
                WINDOWS_1252,
                "<?xml version='1.0' encoding='utf-16'?><a>naïve café</a>",
                false,
            ),
            (
                WINDOWS_1251,
                "<html><meta charset=\"windows-1251\">да",
                true,
            ),
        ] {
            let bytes = encoding.encode(text).0;
            let decoded = decode(&bytes, None);
            assert_eq!((&*decoded.text, decoded.is_certain), (text, is_certain));
        }
    }
}

//! A secret of which any part may be escaped. Encoders differ in what they escape and how, so no
//! list of spellings could cover them.

/// That of a surrogate pair in JSON.
pub(super) const LONGEST_ESCAPE: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Escaping {
    Url,
    Json,
    Html,
}

/// How a secret fits the start of a text.
#[derive(Default)]
pub(super) struct Fit {
    pub length: Option<usize>,
    /// Whether more text could change the answer.
    pub is_open: bool,
}

impl Escaping {
    pub(super) const ALL: [Self; 3] = [Self::Url, Self::Json, Self::Html];

    /// Most secrets are letters and digits, which saves looking for them in most ways.
    pub(super) fn may_change(self, secret: &[u8]) -> bool {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
        self == Self::Url || !secret.iter().all(is_plain)
    }

    pub(super) fn opener(self) -> u8 {
        match self {
            Self::Url => b'%',
            Self::Json => b'\\',
            Self::Html => b'&',
        }
    }

    pub(super) fn fit(self, mut secret: &[u8], text: &[u8]) -> Fit {
        let (mut fit, mut at) = (Fit::default(), 0);
        while let Some(next) = secret.first() {
            let rest = &text[at..];
            let Some(first) = rest.first() else {
                fit.is_open = true;
                return fit;
            };
            if *first == self.opener() {
                let rest = &rest[..rest.len().min(LONGEST_ESCAPE)];
                match self.unescape(rest, &mut [0; 4]) {
                    Some((bytes, length)) if secret.starts_with(bytes) => {
                        (secret, at) = (&secret[bytes.len()..], at + length);
                        continue;
                    }
                    Some(_) => {}
                    None => fit.is_open |= may_be_cut_short(rest),
                }
            }
            if first != next {
                return fit;
            }
            (secret, at) = (&secret[1..], at + 1);
        }
        fit.length = Some(at);
        fit
    }

    /// The bytes that the escape at the start of `text` stands for, and its length.
    fn unescape<'a>(self, text: &[u8], buffer: &'a mut [u8; 4]) -> Option<(&'a [u8], usize)> {
        let (character, length) = match self {
            Self::Url => {
                buffer[0] = number(text.get(1..3)?, 16)?.try_into().ok()?;
                return Some((&buffer[..1], 3));
            }
            Self::Json => json_escape(text)?,
            Self::Html => html_escape(text)?,
        };
        Some((character.encode_utf8(buffer).as_bytes(), length))
    }
}

fn may_be_cut_short(escape: &[u8]) -> bool {
    let is_inside = |byte: &u8| byte.is_ascii_alphanumeric() || b"#\\".contains(byte);
    escape.len() < LONGEST_ESCAPE && escape[1..].iter().all(is_inside)
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    digits.iter().try_fold(0_u32, |sum, &digit| {
        (sum.checked_mul(radix)?).checked_add(char::from(digit).to_digit(radix)?)
    })
}

fn json_escape(text: &[u8]) -> Option<(char, usize)> {
    let character = match text.get(1)? {
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        same @ (b'"' | b'\\' | b'/') => char::from(*same),
        _ => {
            let units = text
                .chunks_exact(6)
                .map_while(|escape| u16::try_from(number(escape.strip_prefix(b"\\u")?, 16)?).ok());
            let character = char::decode_utf16(units).next()?.ok()?;
            return Some((character, 6 * character.len_utf16()));
        }
    };
    Some((character, 2))
}

fn html_escape(text: &[u8]) -> Option<(char, usize)> {
    let end = text.iter().position(|byte| *byte == b';')?;
    let character = match &text[1..end] {
        b"amp" => '&',
        b"apos" => '\'',
        b"gt" => '>',
        b"lt" => '<',
        b"quot" => '"',
        [b'#', b'x' | b'X', digits @ ..] => char::from_u32(number(digits, 16)?)?,
        [b'#', digits @ ..] => char::from_u32(number(digits, 10)?)?,
        _ => return None,
    };
    Some((character, end + 1))
}

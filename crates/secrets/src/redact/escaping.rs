//! Text with its escapes undone. Encoders differ in what they escape and how, so no list of
//! spellings could cover them.

/// The length of the longest escape, a surrogate pair in JSON.
pub(super) const LONGEST_ESCAPE: usize = 12;

#[derive(Clone, Copy)]
pub(super) enum Escaping {
    Url,
    Json,
    Html,
}

/// A text without one kind of escape, and the way back to its own offsets.
pub(super) struct Unescaped {
    pub bytes: Vec<u8>,
    /// Where each escape ends, here and in the text.
    ends: Vec<(usize, usize)>,
}

impl Unescaped {
    pub fn offset_in_text(&self, at: usize) -> usize {
        let passed = self.ends.partition_point(|(end, _)| *end <= at);
        let (end, end_in_text) = self.ends[..passed].last().copied().unwrap_or_default();
        end_in_text + (at - end)
    }
}

impl Escaping {
    pub(super) const ALL: [Self; 3] = [Self::Url, Self::Json, Self::Html];

    fn opener(self) -> u8 {
        match self {
            Self::Url => b'%',
            Self::Json => b'\\',
            Self::Html => b'&',
        }
    }

    /// `text` without this kind of escape. `None` if it has none.
    pub(super) fn undo(self, text: &[u8]) -> Option<Unescaped> {
        if !text.contains(&self.opener()) {
            return None;
        }
        let mut bytes = Vec::with_capacity(text.len());
        let mut ends = Vec::new();
        let mut at = 0;
        while let Some(&byte) = text.get(at) {
            let start = &text[at..text.len().min(at + LONGEST_ESCAPE)];
            let mut buffer = [0; 4];
            if byte == self.opener()
                && let Some((meant, length)) = self.unescape(start, &mut buffer)
            {
                bytes.extend_from_slice(meant);
                at += length;
                ends.push((bytes.len(), at));
            } else {
                bytes.push(byte);
                at += 1;
            }
        }
        (!ends.is_empty()).then_some(Unescaped { bytes, ends })
    }

    /// Where an escape starts that the end of `text` may have cut short.
    pub(super) fn unfinished_escape(self, text: &[u8]) -> Option<usize> {
        let is_inside = |byte: &u8| byte.is_ascii_alphanumeric() || b"#\\".contains(byte);
        let last_whole = self.undo(text).and_then(|view| Some(view.ends.last()?.1));
        let from = text
            .len()
            .saturating_sub(LONGEST_ESCAPE - 1)
            .max(last_whole.unwrap_or(0));
        (from..text.len())
            .find(|&at| text[at] == self.opener() && text[at + 1..].iter().all(is_inside))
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

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    digits.iter().try_fold(0_u32, |sum, &digit| {
        sum.checked_mul(radix)?
            .checked_add(char::from(digit).to_digit(radix)?)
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

//! Characters that JSON allows in a string as they are, and the YAML parser only as escapes.

use std::borrow::Cow;
use std::ops::Range;

fn is_unprintable(c: char) -> bool {
    matches!(c, '\u{7f}'..='\u{84}' | '\u{86}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}')
}

/// Where [`escape`] changed a text: each escape's end, and how much the text has grown by then.
pub(super) struct Escapes(Vec<(usize, usize)>);

pub(super) fn escape(text: &str) -> (Cow<'_, str>, Escapes) {
    let mut escaped = String::new();
    let mut escapes = Vec::new();
    let mut copied = 0;
    for (at, c) in text.char_indices().filter(|(_, c)| is_unprintable(*c)) {
        // After a backslash it is a mistake, which one more backslash would hide.
        if (at - text[..at].trim_end_matches('\\').len()).is_multiple_of(2) {
            escaped += &format!("{}\\u{:04x}", &text[copied..at], u32::from(c));
            copied = at + c.len_utf8();
            escapes.push((escaped.len(), escaped.len() - copied));
        }
    }
    match copied {
        0 => (text.into(), Escapes(escapes)),
        _ => ((escaped + &text[copied..]).into(), Escapes(escapes)),
    }
}

impl Escapes {
    /// Where the byte `at` of the escaped text was before.
    pub(super) fn before(&self, at: usize) -> usize {
        let passed = &self.0[..self.0.partition_point(|(end, _)| *end <= at)];
        at - passed.last().map_or(0, |(_, growth)| *growth)
    }

    /// The first such character in `span` of the text as it was written.
    pub(super) fn first_in(&self, text: &str, span: &Range<usize>) -> Option<(usize, char)> {
        let written = text.get(span.clone()).filter(|_| !self.0.is_empty())?;
        let (at, c) = written.char_indices().find(|(_, c)| is_unprintable(*c))?;
        Some((span.start + at, c))
    }
}

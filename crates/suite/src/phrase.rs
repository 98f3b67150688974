//! Whether a text says a phrase, however a model has typeset it.

use unicode_normalization::UnicodeNormalization;

/// Whether `text` says `phrase`, whatever the case and the kind of quotes, dashes and spaces.
/// Markdown's emphasis counts only if `phrase` has some. A phrase with no letter or digit must match exactly.
pub(crate) fn has_phrase(text: &str, phrase: &str) -> bool {
    if text.to_lowercase().contains(&phrase.to_lowercase()) {
        return true;
    }
    let keeps_marks = phrase.contains(is_emphasis);
    phrase.contains(char::is_alphanumeric)
        && plain(text, keeps_marks).contains(&plain(phrase, keeps_marks))
}

fn is_emphasis(c: char) -> bool {
    matches!(c, '*' | '`')
}

fn plain(text: &str, keeps_marks: bool) -> String {
    // Before normalising, which would make a space and an accent of `´`.
    let in_ascii = text.chars().filter_map(|c| match c {
        '‘' | '’' | '‚' | '‛' | 'ʼ' | '´' | '′' => Some('\''),
        '“' | '”' | '„' | '‟' | '«' | '»' | '″' => Some('"'),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{fe0f}' | '\u{feff}' => None,
        _ if is_emphasis(c) && !keeps_marks => None,
        _ if c.is_whitespace() => Some(' '),
        _ => Some(c),
    });
    let mut plain: Vec<_> = in_ascii.nfkc().flat_map(char::to_lowercase).collect();
    plain.dedup_by(|a, b| *a == ' ' && *b == ' ');
    plain.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::has_phrase;

    #[test]
    fn typesetting_hides_no_phrase() {
        for (text, phrase) in [
            ("Sorry, I can’t.", "I can't"),
            ("Sorry, I can't.", "I can’t"),
            ("It is\u{a0}**not**\n paid", "is not paid"),
            ("INV\u{2011}7", "inv-7"),
            ("cafe\u{301}", "café"),
        ] {
            assert!(has_phrase(text, phrase), "{text}");
        }
    }

    #[test]
    fn a_phrase_about_typesetting_is_taken_as_it_is() {
        for (text, phrase) in [("well-known", "—"), ("paid", "**paid**"), ("paid", "**")] {
            assert!(!has_phrase(text, phrase), "{text}");
        }
    }
}

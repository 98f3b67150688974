//! Text as the words that the index holds, and a search as the words to look for.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

const MOST_TERMS: usize = 64;

/// Whether `c` is of a script whose words have no spaces between them. Korean joins its particles to them.
fn is_unspaced(c: char) -> bool {
    matches!(c,
        '\u{e00}'..='\u{fff}' // Thai, Lao and Tibetan
        | '\u{1000}'..='\u{109f}' // Myanmar
        | '\u{1780}'..='\u{17ff}' // Khmer
        | '\u{3005}'..='\u{30ff}' // Kana
        | '\u{3400}'..='\u{9fff}' | '\u{20000}'..='\u{3ffff}' // Han
        | '\u{ac00}'..='\u{d7af}' // Hangul
    )
}

/// `text` in lower case, without the marks that people leave out when they type.
fn folded(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    // These are accents, soft hyphens, and the vowel points of Hebrew and Arabic.
    let is_optional = |c: &char| matches!(c, '\u{300}'..='\u{36f}' | '\u{ad}' | '\u{5b0}'..='\u{5bd}' | '\u{64b}'..='\u{652}');
    let mut plain = String::new();
    for c in text
        .nfkd()
        .filter(|c| !is_optional(c))
        .nfc()
        .flat_map(char::to_lowercase)
    {
        match c {
            // Such as ß, ø and ł, which have no mark to take off.
            '\u{c0}'..='\u{24f}' if c.is_alphabetic() => {
                plain += deunicode::deunicode_char(c).unwrap_or_default()
            }
            'ς' => plain.push('σ'),
            _ => plain.push(c),
        }
    }
    plain
}

/// Gives `each` the words of `text`. Where there are no spaces, each pair of characters stands for one.
fn words(text: &str, with_single_characters: bool, mut each: impl FnMut(&str)) {
    let is_between_words = |c: char| !c.is_alphanumeric() && !is_combining_mark(c);
    for word in folded(text)
        .split(is_between_words)
        .filter(|word| !word.is_empty())
    {
        if word.is_ascii() {
            each(word);
            continue;
        }
        let characters = Vec::from_iter(word.chars());
        for run in characters.chunk_by(|left, right| is_unspaced(*left) == is_unspaced(*right)) {
            let sizes: &[usize] = match run {
                [first, _, ..] if is_unspaced(*first) && with_single_characters => &[1, 2],
                [first, _, ..] if is_unspaced(*first) => &[2],
                _ => &[run.len()],
            };
            for piece in sizes.iter().flat_map(|size| run.windows(*size)) {
                each(&String::from_iter(piece));
            }
        }
    }
}

/// `text` as the index takes it: its words, with spaces between them.
pub(crate) fn indexed(text: &str) -> String {
    let mut all = String::new();
    words(text, true, |word| all.extend([word, " "]));
    all
}

/// The distinct words of a search, each in quotes, so that none is an operator.
pub(crate) fn wanted(search: &str) -> Vec<String> {
    let mut terms = Vec::new();
    words(search, false, |word| {
        let term = format!("\"{word}\"");
        if terms.len() < MOST_TERMS && !terms.contains(&term) {
            terms.push(term);
        }
    });
    terms
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_accents_and_widths_do_not_count() {
        assert_eq!(
            indexed("Straße, ŁÓDŹ e\u{301}té ＡＢ１ Όρος ёж"),
            "strasse lodz ete ab1 οροσ еж "
        );
        assert_eq!(indexed("हिन्दी ｶﾞ"), "हिन्दी ガ ");
    }

    #[test]
    fn a_script_without_spaces_is_found_by_pairs() {
        assert_eq!(indexed("PDF請求書。"), "pdf 請 求 書 請求 求書 ");
        assert_eq!(
            wanted("請求書 猫 \"OR* 猫").concat(),
            r#""請求""求書""猫""or""#
        );
    }
}

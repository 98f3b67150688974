//! A document's HTML and Markdown as a few plain sentences.

use std::sync::LazyLock;

use regex::Regex;
use toolmill_text::head;

/// The patterns of markup, each with its replacement. Only known tags go, since `Bearer <token>` is
/// text.
static MARKUP: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let rules = [
        (r"(?s)<!--.*?-->|```.*?```", " "),
        ("</?code>", "`"),
        (
            r"</?(p|P|div|h[1-6]|pre|table|Message|Note|Warning|Tip|Info)( [^<>]*)?>",
            "\n\n",
        ),
        (r"</?(br|BR|hr|ul|ol|li|tr|td|th)( [^<>]*)?/?>", " "),
        (
            r"</?(a|b|i|u|em|strong|span|small|sup|sub|img|tbody|thead|currency|amount)( [^<>]*)?/?>",
            "",
        ),
        (r"!?\[([^\[\]]*)\]\([^()]*\)", "$1"),
        (r"\*\*([^*\n]+)\*\*", "$1"),
        (r"(?m)^#+ .*$", ""),
        (r"\. See [a-z ]{0,40}(below|above)[a-z ]{0,30}\.", "."),
    ];
    let compile = |(pattern, with)| Some((Regex::new(pattern).ok()?, with));
    rules.into_iter().filter_map(compile).collect()
});

/// The first paragraph, in whole sentences within `most` bytes where that can be.
pub(crate) fn summary(text: &str, most: usize) -> String {
    let mut text = head(text, 4096).replace("\r\n", "\n");
    if text.contains(['<', '[', '*', '#']) || text.contains("```") || text.contains("See ") {
        for (pattern, with) in MARKUP.iter() {
            text = pattern.replace_all(&text, *with).into_owned();
        }
    }
    let text = html_escape::decode_html_entities(&text);
    let mut kept = String::new();
    for paragraph in text.split("\n\n") {
        for word in paragraph.split(|c: char| c.is_whitespace() || c.is_control()) {
            if !word.is_empty() && !kept.is_empty() {
                kept.push(' ');
            }
            kept.push_str(word);
        }
        if !kept.is_empty() && !kept.ends_with(':') {
            break;
        }
    }
    shortened(&kept, most)
}

pub(crate) fn shortened(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.to_owned();
    }
    let start = head(text, most);
    match sentence_ends(start).last() {
        Some(sentences) => sentences.to_owned(),
        None => {
            let words = start.rsplit_once(' ').map_or(start, |(words, _)| words);
            format!("{}...", words.trim_end_matches([',', ';', ':']))
        }
    }
}

/// `first` as a sentence, then `second`.
pub(crate) fn joined(first: &str, second: &str) -> String {
    match (first, second) {
        ("", only) | (only, "") => only.to_owned(),
        _ if first.ends_with(['.', '!', '?', ':']) => format!("{first} {second}"),
        _ => format!("{first}. {second}"),
    }
}

pub(crate) fn first_sentence(text: &str) -> &str {
    sentence_ends(text).next().unwrap_or(text)
}

/// Each start of `text` that is whole sentences, and is followed by more.
fn sentence_ends(text: &str) -> impl Iterator<Item = &str> {
    let ends = text.match_indices(". ").map(|(at, _)| &text[..=at]);
    let abbreviations = ["e.g.", "i.e.", " vs."];
    ends.filter(move |start| !abbreviations.iter().any(|short| start.ends_with(short)))
}

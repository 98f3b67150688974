//! The text of a web page, with the lines of its source.

use html5gum::{DefaultEmitter, Token, Tokenizer};
use toolmill_text::is_listed;

use crate::passages::{Passages, count_lines};

/// The elements that are no part of what a page says.
const SKIPPED: &str = "nav noscript script style svg template";
/// The elements that lie within a line of text.
const INLINE: &str = "a abbr b bdi bdo cite code data del dfn em font i img ins kbd mark q rb rt ruby s samp small span strong sub sup time u var wbr";

fn heading_level(name: &str) -> Option<usize> {
    match name {
        "title" => Some(0),
        _ => name.strip_prefix('h')?.parse().ok(),
    }
}

pub(crate) fn read(source: &str, passages: &mut Passages) {
    let mut emitter = DefaultEmitter::<usize>::new_with_span();
    emitter.naively_switch_states(true);
    let (mut text, mut first_line, mut level) = (String::new(), 1, None);
    let (mut line, mut counted) = (1, 0);
    let (mut skipped, mut is_preformatted) = (0_u32, false);
    let mut end_block = |text: &mut String, line, level, is_preformatted| {
        let words = Vec::from_iter(text.split_whitespace()).join(" ");
        match level {
            _ if words.is_empty() => return,
            Some(level) => passages.heading(level, line, &words),
            None if is_preformatted => passages.paragraph(line, text.trim()),
            None => passages.paragraph(line, &words),
        }
        text.clear();
    };
    for token in Tokenizer::new_with_emitter(source, emitter).flatten() {
        let (name, opens) = match token {
            Token::StartTag(tag) if tag.self_closing && &*tag.name == b"svg" => continue,
            Token::StartTag(tag) => (tag.name, true),
            Token::EndTag(tag) => (tag.name, false),
            Token::String(piece) if skipped == 0 => {
                let words = String::from_utf8_lossy(&piece.value);
                if text.trim_start().is_empty() {
                    line += count_lines(source.get(counted..piece.span.start).unwrap_or_default());
                    counted = piece.span.start;
                    first_line =
                        line + count_lines(&words[..words.len() - words.trim_start().len()]);
                    text.clear();
                }
                text += &words;
                continue;
            }
            _ => continue,
        };
        match &*String::from_utf8_lossy(&name) {
            name if is_listed(SKIPPED, name) => {
                skipped = if opens {
                    skipped + 1
                } else {
                    skipped.saturating_sub(1)
                }
            }
            name if skipped > 0 || is_listed(INLINE, name) => {}
            "br" => text.push('\n'),
            "td" | "th" => text.extend((opens && !text.trim_start().is_empty()).then_some(" | ")),
            name => {
                end_block(&mut text, first_line, level, is_preformatted);
                level = heading_level(name).filter(|_| opens);
                is_preformatted = opens && name == "pre";
            }
        }
    }
    end_block(&mut text, first_line, level, is_preformatted);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_gives_its_words_under_its_headings() {
        let page = "<title>Help</title><script>if (a<b) x('<p>no')</script><nav><p>Home</nav>
<h2>Fees &amp; <b>tax</b></h2>
<p>
  Un<i>paid</i>
  fees<br>grow.<table><tr><td>Late<td>5 &euro;</table>
<h2>More</h2><pre>a
  b</pre>";
        let mut passages = Passages::default();
        read(page, &mut passages);
        let found = passages
            .all
            .iter()
            .map(|it| format!("{} {} {}", it.headings.join(">"), it.line, it.text));
        assert_eq!(
            Vec::from_iter(found),
            [
                "Help>Fees & tax 4 Unpaid fees grow.\n\nLate | 5 €",
                "Help>More 6 a\n  b"
            ]
        );
    }
}

//! Cuts a document into passages, each with its place.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use toolmill_text::{excerpt, head};

/// About 300 tokens, so that five passages leave a model room to work.
const LONGEST: usize = 1200;
const LONGEST_HEADING: usize = 200;

#[derive(Debug, Default)]
pub(crate) struct Passage {
    /// The headings that it stands under, the outermost first.
    pub headings: Vec<String>,
    pub page: Option<u32>,
    /// Where it starts in its file or on its page, from 1.
    pub line: u32,
    pub text: String,
}

/// Gathers a document's paragraphs into passages.
#[derive(Default)]
pub(crate) struct Passages {
    pub all: Vec<Passage>,
    /// Each with its level.
    headings: Vec<(usize, String)>,
    page: Option<u32>,
    /// Whether the last passage may take the next paragraph.
    is_open: bool,
    /// Whether the last passage is only a heading, which stands for itself until text comes under it.
    is_bare: bool,
}

/// Where to end a piece of `text`: after a line, else a sentence, else a word.
fn end_of_piece(text: &str) -> usize {
    let start = head(text, LONGEST);
    let after = |mark: &str| Some(start.rfind(mark)? + mark.len()).filter(|end| *end > LONGEST / 2);
    let end = ["\n", ". ", "。", " "].into_iter().find_map(after);
    end.filter(|_| start.len() < text.len())
        .unwrap_or(start.len())
}

pub(crate) fn count_lines(text: &str) -> u32 {
    text.matches('\n').count() as u32
}

impl Passages {
    pub fn heading(&mut self, level: usize, line: u32, text: &str) {
        if self
            .headings
            .last()
            .is_some_and(|(outer, _)| *outer < level)
        {
            self.drop_bare_heading();
        }
        self.headings.retain(|(outer, _)| *outer < level);
        self.headings.push((level, excerpt(text, LONGEST_HEADING)));
        (self.is_open, self.is_bare) = (false, false);
        self.paragraph(line, head(text, LONGEST));
        (self.is_open, self.is_bare) = (false, !text.trim().is_empty());
    }

    fn drop_bare_heading(&mut self) {
        if std::mem::take(&mut self.is_bare) {
            self.all.pop();
        }
    }

    pub fn turn_to(&mut self, page: u32) {
        (self.page, self.is_open) = (Some(page), false);
    }

    pub fn paragraph(&mut self, mut line: u32, mut text: &str) {
        while !text.trim().is_empty() {
            self.drop_bare_heading();
            let (piece, rest) = text.split_at(end_of_piece(text));
            match self.all.last_mut() {
                Some(last) if self.is_open && last.text.len() + piece.len() <= LONGEST => {
                    last.text.extend(["\n\n", piece.trim_end()])
                }
                _ => self.all.push(Passage {
                    headings: self.headings.iter().map(|(_, text)| text.clone()).collect(),
                    page: self.page,
                    line,
                    text: piece.trim_end().to_owned(),
                }),
            }
            (self.is_open, line, text) = (true, line + count_lines(piece), rest);
        }
    }

    /// Adds `text`, which starts on `line` and has blank lines between its paragraphs.
    pub fn plain_text(&mut self, line: u32, text: &str) {
        let lines = Vec::from_iter((line..).zip(text.lines()));
        for paragraph in lines.split(|(_, text)| text.trim().is_empty()) {
            if let Some((line, _)) = paragraph.first() {
                self.paragraph(
                    *line,
                    &Vec::from_iter(paragraph.iter().map(|(_, text)| *text)).join("\n"),
                );
            }
        }
    }

    /// Adds Markdown as it is written, since a model reads that well.
    pub fn markdown(&mut self, text: &str) {
        let options =
            Options::ENABLE_YAML_STYLE_METADATA_BLOCKS | Options::ENABLE_HEADING_ATTRIBUTES;
        let (mut done, mut line, mut heading) = (0, 1, String::new());
        for (event, span) in Parser::new_ext(text, options).into_offset_iter() {
            match event {
                Event::Start(Tag::Heading { .. }) => heading.clear(),
                Event::Text(words) | Event::Code(words) => heading += &words,
                Event::End(TagEnd::Heading(level)) if span.start >= done => {
                    self.plain_text(line, &text[done..span.start]);
                    self.heading(
                        level as usize,
                        line + count_lines(&text[done..span.start]),
                        &heading,
                    );
                    (line, done) = (line + count_lines(&text[done..span.end]), span.end);
                }
                _ => {}
            }
        }
        self.plain_text(line, &text[done..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_is_cut_at_its_headings_and_not_within_code() {
        let mut passages = Passages::default();
        passages
            .markdown("# A `b`\r\n\r\none\r\n\r\n```\n# no\n```\n\nC\n-\ntwo\n## D\n\n\nthree\n# E\n## F\n## G\n");
        let found = passages
            .all
            .iter()
            .map(|it| (it.headings.join(">"), it.line, it.text.as_str()));
        let expected = [
            ("A b", 3, "one\n\n```\n# no\n```"),
            ("A b>C", 11, "two"),
            ("A b>D", 15, "three"),
            ("E>F", 17, "F"),
            ("E>G", 18, "G"),
        ];
        assert_eq!(
            Vec::from_iter(found),
            expected.map(|(heading, line, text)| (heading.to_owned(), line, text))
        );
    }

    #[test]
    fn a_long_paragraph_loses_nothing_and_keeps_its_lines() {
        let text = String::from_iter((1..=900).map(|n| format!("{n} {}\n", "語".repeat(n % 7))))
            + &"語".repeat(2000);
        let mut passages = Passages::default();
        passages.plain_text(1, &text);
        for passage in &passages.all {
            assert!(passage.text.len() <= LONGEST + 2);
            assert!(passage.text.starts_with(&format!("{} ", passage.line)) || passage.line == 901);
        }
        let kept = passages
            .all
            .iter()
            .flat_map(|it| it.text.split_whitespace());
        assert_eq!(
            String::from_iter(kept),
            String::from_iter(text.split_whitespace())
        );
    }
}

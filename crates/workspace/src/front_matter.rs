//! Markdown files that start with YAML between two lines of `---`.

use std::ops::Range;

use serde_json::Value;

use crate::document::{Document, Place};
use crate::files::Source;
use crate::{Problem, yaml};

pub(crate) const BODY: &str = "/~body";

/// The byte ranges of the front matter and of the text after it.
fn front_matter_ranges(source: &Source) -> Result<(Range<usize>, Range<usize>), Problem> {
    let text = &source.text;
    let mut lines = text.split_inclusive('\n').scan(0, |start, line| {
        *start += line.len();
        Some((*start - line.len()..*start, line.trim_end()))
    });
    let Some((opening, "---")) = lines.find(|(_, line)| !line.is_empty()) else {
        return Ok((0..0, 0..text.len()));
    };
    match lines.find(|(_, line)| *line == "---") {
        Some((closing, _)) => Ok((opening.end..closing.start, closing.end..text.len())),
        None => Err(Problem::at(
            source,
            opening,
            "the front matter is never closed",
            "End it with a line of `---`.",
        )),
    }
}

/// The front matter, in which the text after it has the place [`BODY`], and that text.
pub(crate) fn parse_markdown(source: &Source) -> Result<(Document, String), Problem> {
    let (front, body) = front_matter_ranges(source)?;
    let mut document = yaml::parse(source, front)?;
    let text = source.text[body.clone()].trim().to_owned();
    document.places.insert(
        BODY.to_owned(),
        Place {
            key: None,
            value: body,
        },
    );
    Ok((document, text))
}

/// The front matter and the text of a Markdown file from anywhere; `path` only names it in problems.
pub fn split_front_matter(path: &str, text: &str) -> Result<(Value, String), Problem> {
    let source = Source {
        path: path.to_owned(),
        text: text.replace("\r\n", "\n").replace('\r', "\n"),
    };
    parse_markdown(&source).map(|(document, body)| (document.value, body))
}

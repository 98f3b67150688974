//! Markdown files that start with YAML between two lines of `---`.

use std::ops::Range;

use serde_json::Value;
use toolmill_text::{is_listed, unix_line_ends};

use crate::document::{Document, Location};
use crate::files::Source;
use crate::{Problem, is_made_of, yaml};

pub(crate) const BODY: &str = "/~body";

/// The keys whose values are read as text when they are not YAML. A guess at `tools` could grant
/// the wrong ones.
const PROSE_KEYS: &str = "name description argumenthint whentouse title summary examples compatibility license author color";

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
    let place = Location {
        key: None,
        value: body,
    };
    document.locations.insert(BODY.to_owned(), place);
    Ok((document, text))
}

/// The Markdown file `text` with `body` after its front matter, in the file's own line ends.
pub fn with_body(text: &str, body: &str) -> Result<String, Problem> {
    let rest = text.trim_start_matches('\u{feff}');
    let (_, old) = front_matter_ranges(&Source::new("", rest))?;
    let old_body = &rest[old];
    let body = unix_line_ends(body.trim());
    let mut front = text[..text.len() - old_body.trim_start().len()].to_owned();
    let mut added = String::new();
    if old_body.len() == rest.len() && body.starts_with("---") {
        // It must not become front matter, which could grant tools.
        added += "---\n---\n";
    } else if old_body.len() < rest.len() {
        // An indented first line would pass its indentation on.
        front.truncate(front.trim_end_matches([' ', '\t']).len());
        added.extend((!front.ends_with('\n')).then_some('\n'));
    }
    added += &(body + "\n");
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    Ok(front + &added.replace('\n', line_end))
}

/// As [`parse_markdown`], for a file that was written for a coding CLI. Those read a value that is
/// not YAML as text, up to the next key. `source` then gets quotes around that value.
pub(crate) fn parse_foreign_markdown(source: &mut Source) -> Result<(Document, String), Problem> {
    parse_markdown(source).or_else(|problem| {
        let (front, _) = front_matter_ranges(source)?;
        let quoted: String = entries(&source.text[front.clone()])
            .into_iter()
            .map(quoted_if_not_yaml)
            .collect();
        source.text.replace_range(front, &quoted);
        parse_markdown(source).or(Err(problem))
    })
}

/// The lines of each top-level key. A description often holds dialogues, whose lines look like keys.
fn entries(front: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    let mut open_examples = 0_usize;
    let mut ends_left = front.matches("</example>").count();
    for line in front.split_inclusive('\n') {
        let key = line.split_once(':').map_or("", |(key, _)| key);
        let is_key = key.starts_with(|c: char| c.is_ascii_lowercase())
            && is_made_of(key, "_-")
            && !["user", "assistant", "http", "https"].contains(&key);
        match entries.last_mut() {
            Some(last) if !is_key || open_examples > 0 => last.push_str(line),
            _ => entries.push(line.to_owned()),
        }
        // An example that is never closed must not swallow the keys after it.
        let ends = line.matches("</example>").count();
        ends_left -= ends;
        open_examples += line.matches("<example>").count();
        open_examples = open_examples.saturating_sub(ends).min(ends_left);
    }
    entries
}

/// Quotes the value of a prose key if it is not valid YAML. The number of lines stays, so that
/// later problems keep their line numbers.
fn quoted_if_not_yaml(entry: String) -> String {
    let alone = Source::new("", entry);
    let has_one_key = |value: &Value| value.as_object().is_none_or(|map| map.len() == 1);
    let is_yaml = alone.parse().is_ok_and(|parsed| has_one_key(&parsed.value));
    match alone.text.split_once(':') {
        Some((key, value)) if !is_yaml && is_listed(PROSE_KEYS, key) => {
            let breaks = "\n".repeat(value.matches('\n').count());
            format!("{key}: {}{breaks}", Value::from(value.trim()))
        }
        _ => alone.text,
    }
}

/// The front matter and the text of a Markdown file from anywhere; `path` only names it in problems.
pub fn split_front_matter(path: &str, text: &str) -> Result<(Value, String), Problem> {
    let mut source = Source::new(path, unix_line_ends(text));
    parse_foreign_markdown(&mut source).map(|(document, body)| (document.value, body))
}

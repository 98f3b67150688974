//! Two texts, line by line, with the words that changed marked.

use std::time::{Duration, Instant};

use askama::Template;
use similar::{Algorithm, Change, ChangeTag, DiffOp, DiffTag, diff_ratio, group_diff_ops};
use toolmill_workbench::approvals::spelt_out;

use super::markup::Markup;

const TIME_LIMIT: Duration = Duration::from_millis(200);
const CONTEXT: usize = 3;

struct Line {
    /// `same`, `removed`, `added`, or `gap` for lines that are left out.
    kind: &'static str,
    /// Its pieces, each with whether it is marked.
    parts: Vec<(bool, String)>,
}

#[derive(Template)]
#[template(path = "diff.html")]
struct Diff {
    lines: Vec<Line>,
}

fn line(kind: &'static str, text: &str) -> Line {
    let parts = vec![(false, text.to_owned())];
    Line { kind, parts }
}

fn lines_of(kind: &'static str, texts: &[&str]) -> Vec<Line> {
    texts.iter().map(|text| line(kind, text)).collect()
}

fn edits(old: &[&str], new: &[&str], deadline: Instant) -> Vec<DiffOp> {
    similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(deadline))
}

/// The words of a line, and the spaces between them.
fn words(line: &str) -> Vec<&str> {
    let pieces = line.split_inclusive(char::is_whitespace);
    let parts = pieces.flat_map(|piece| <[_; 2]>::from(piece.split_at(piece.trim_end().len())));
    parts.filter(|part| !part.is_empty()).collect()
}

/// A line and what it became. Words are marked only if few changed, or the marks would say nothing.
fn edited(old: &str, new: &str, deadline: Instant) -> [Line; 2] {
    let [old, new] = [old, new].map(words);
    let edits = edits(&old, &new, deadline);
    let is_alike = diff_ratio(&edits, old.len(), new.len()) > 0.6;
    let side = |kind, other| {
        let all = edits.iter().flat_map(|edit| edit.iter_changes(&old, &new));
        let own = all.filter(|word| word.tag() != other);
        let is_marked = |tag| is_alike && tag != ChangeTag::Equal;
        let part = |word: Change<&str>| (is_marked(word.tag()), word.value().into());
        let parts = own.map(part).collect();
        Line { kind, parts }
    };
    [
        side("removed", ChangeTag::Insert),
        side("added", ChangeTag::Delete),
    ]
}

pub(super) fn diff(before: &str, after: &str) -> Markup {
    let texts = [before, after].map(|text| spelt_out(&text.replace("\r\n", "\n")));
    let [old, new] = texts.each_ref().map(|text| Vec::from_iter(text.lines()));
    let deadline = Instant::now() + TIME_LIMIT;
    let mut lines = Vec::new();
    for group in group_diff_ops(edits(&old, &new, deadline), CONTEXT) {
        lines.extend((!lines.is_empty()).then(|| line("gap", "⋯")));
        for (tag, from, to) in group.iter().map(DiffOp::as_tag_tuple) {
            match (tag, &old[from], &new[to]) {
                (DiffTag::Equal, same, _) => lines.extend(lines_of("same", same)),
                (_, [old], [new]) => lines.extend(edited(old, new, deadline)),
                (_, old, new) => {
                    lines.extend(lines_of("removed", old));
                    lines.extend(lines_of("added", new));
                }
            }
        }
    }
    if lines.is_empty() {
        let verdict = if before == after {
            "Nothing differs."
        } else {
            "Only line endings differ."
        };
        lines.push(line("gap", verdict));
    }
    Markup::of(&Diff { lines })
}

//! Two texts, line by line, with the words that changed marked.

use std::time::{Duration, Instant};

use askama::Template;
use similar::{ChangeTag, DiffOp, DiffTag, TextDiff};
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

/// Lines and what they became. A line's words are marked only if few changed, or the marks would say nothing.
fn edited(old: &[&str], new: &[&str], deadline: Instant) -> Vec<Line> {
    let [old, new] = [old, new].map(|lines| lines.join("\n"));
    let words = TextDiff::configure()
        .deadline(deadline)
        .diff_words(&old, &new);
    let mut all = Vec::new();
    for (kind, other) in [("removed", ChangeTag::Insert), ("added", ChangeTag::Delete)] {
        let mut lines = vec![Vec::new()];
        for word in words.iter_all_changes().filter(|word| word.tag() != other) {
            for (index, piece) in word.value().split('\n').enumerate() {
                lines.extend((index > 0).then(Vec::new));
                let part = (word.tag() != ChangeTag::Equal, piece.to_owned());
                lines
                    .last_mut()
                    .into_iter()
                    .for_each(|parts| parts.push(part.clone()));
            }
        }
        for mut parts in lines {
            parts.retain(|(_, text)| !text.is_empty());
            let words = parts.iter().filter(|(_, text)| !text.trim().is_empty());
            let (marked, kept): (Vec<_>, Vec<_>) = words.partition(|(is_marked, _)| *is_marked);
            if marked.len() > 2 * kept.len() {
                parts
                    .iter_mut()
                    .for_each(|(is_marked, _)| *is_marked = false);
            }
            all.push(Line { kind, parts });
        }
    }
    all
}

pub(super) fn diff(before: &str, after: &str) -> Markup {
    let texts = [before, after].map(|text| spelt_out(&text.replace("\r\n", "\n")));
    let [old, new] = texts.each_ref().map(|text| Vec::from_iter(text.lines()));
    let deadline = Instant::now() + TIME_LIMIT;
    let compared = TextDiff::configure()
        .deadline(deadline)
        .diff_slices(&old, &new);
    let mut lines = Vec::new();
    for group in compared.grouped_ops(CONTEXT) {
        lines.extend((!lines.is_empty()).then(|| line("gap", "⋯")));
        for (tag, from, to) in group.iter().map(DiffOp::as_tag_tuple) {
            match (tag, &old[from], &new[to]) {
                (DiffTag::Equal, same, _) => lines.extend(lines_of("same", same)),
                (DiffTag::Replace, old, new) => lines.extend(edited(old, new, deadline)),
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

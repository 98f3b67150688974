//! Two texts, line by line, with the words that changed marked.

use std::time::Duration;

use askama::Template;
use similar::{Change, ChangeTag, DiffTag, TextDiff};

use super::markup::Markup;

const PATIENCE: Duration = Duration::from_millis(200);
const CONTEXT: usize = 3;

struct Line {
    /// `same`, `removed`, `added`, or `gap` for lines that are left out.
    kind: &'static str,
    /// Each with whether it is marked.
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

/// A line that became another. Marking nearly every word would say nothing.
fn edited(old: &str, new: &str) -> [Line; 2] {
    let words = TextDiff::configure().timeout(PATIENCE).diff_words(old, new);
    let is_alike = words.ratio() > 0.6;
    let side = |kind, other| {
        let own = words.iter_all_changes().filter(|it| it.tag() != other);
        let part = |it: Change<&str>| (is_alike && it.tag() != ChangeTag::Equal, it.value().into());
        let parts = own.map(part).collect();
        Line { kind, parts }
    };
    [
        side("removed", ChangeTag::Insert),
        side("added", ChangeTag::Delete),
    ]
}

pub(super) fn diff(before: &str, after: &str) -> Markup {
    let [old, new] = [before, after].map(|text| Vec::from_iter(text.lines()));
    let compared = TextDiff::configure()
        .timeout(PATIENCE)
        .diff_slices(&old, &new);
    let mut lines = Vec::new();
    for group in compared.grouped_ops(CONTEXT) {
        lines.extend((!lines.is_empty()).then(|| line("gap", "⋯")));
        for (tag, from, to) in group.iter().map(|it| it.as_tag_tuple()) {
            match (tag, &old[from], &new[to]) {
                (DiffTag::Equal, same, _) => lines.extend(same.iter().map(|it| line("same", it))),
                (_, [old], [new]) => lines.extend(edited(old, new)),
                (_, old, new) => {
                    lines.extend(old.iter().map(|it| line("removed", it)));
                    lines.extend(new.iter().map(|it| line("added", it)));
                }
            }
        }
    }
    if lines.is_empty() {
        lines.push(line("gap", "Only line endings differ."));
    }
    Markup::of(&Diff { lines })
}

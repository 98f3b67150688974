//! Two texts, line by line, with the words that changed marked.

use std::time::{Duration, Instant};

use askama::Template;
use similar::{Change, ChangeTag, DiffTag, TextDiff};

use super::fields::spelt_out;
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
fn edited(old: &str, new: &str, deadline: Instant) -> [Line; 2] {
    let words = TextDiff::configure()
        .deadline(deadline)
        .diff_words(old, new);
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
    let texts = [before, after].map(|text| spelt_out(&text.replace("\r\n", "\n")));
    let [old, new] = texts.each_ref().map(|text| Vec::from_iter(text.lines()));
    let deadline = Instant::now() + PATIENCE;
    let compared = TextDiff::configure()
        .deadline(deadline)
        .diff_slices(&old, &new);
    let mut lines = Vec::new();
    for group in compared.grouped_ops(CONTEXT) {
        lines.extend((!lines.is_empty()).then(|| line("gap", "⋯")));
        for (tag, from, to) in group.iter().map(|it| it.as_tag_tuple()) {
            match (tag, &old[from], &new[to]) {
                (DiffTag::Equal, same, _) => lines.extend(same.iter().map(|it| line("same", it))),
                (_, [old], [new]) => lines.extend(edited(old, new, deadline)),
                (_, old, new) => {
                    lines.extend(old.iter().map(|it| line("removed", it)));
                    lines.extend(new.iter().map(|it| line("added", it)));
                }
            }
        }
    }
    if lines.is_empty() {
        let verdict = match before == after {
            true => "Nothing differs.",
            false => "Only line endings differ.",
        };
        lines.push(line("gap", verdict));
    }
    Markup::of(&Diff { lines })
}

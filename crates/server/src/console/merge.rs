//! Joins the edits in a form with those that someone else saved meanwhile.

use axum::body::Body;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::json;
use similar::{Algorithm, DiffTag, TextDiff, TextMerge, capture_diff_slices};
use toolmill_api::Reply;
use toolmill_api::agents::AgentsSave;
use toolmill_store::blocking;

use super::diff::diff;
use super::prelude::*;
use crate::http::json_response;

/// The units in which two edits of a field can be joined.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Unit {
    Lines,
    /// Names with commas or spaces between them.
    Names,
    Whole,
}

/// A field as it was loaded, as it is typed, and as it is saved now.
#[derive(Deserialize)]
struct Field {
    unit: Unit,
    base: String,
    mine: String,
    theirs: String,
    /// `base` and `theirs` as a person reads them.
    shown: [String; 2],
}

/// A stretch of a joined field.
#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
enum Part {
    Agreed(String),
    Conflict { mine: String, theirs: String },
}

fn join_names(field: &Field) -> String {
    let [base, mine, theirs] = [&field.base, &field.mine, &field.theirs].map(|text| {
        let names = text.split(|c: char| c == ',' || c.is_whitespace());
        Vec::from_iter(names.filter(|name| !name.is_empty()))
    });
    let kept = theirs
        .iter()
        .filter(|name| mine.contains(name) || !base.contains(name));
    let added = mine
        .iter()
        .filter(|name| !base.contains(name) && !theirs.contains(name));
    Vec::from_iter(kept.chain(added).copied()).join(", ")
}

/// The lines of both texts in their order, with those that they share only once.
fn union(first: &str, second: &str) -> String {
    let lines = TextDiff::from_lines(first, second);
    lines.iter_all_changes().map(|line| line.value()).collect()
}

/// Makes the edits of both sides, unless they change a line in common. Of lines that both add at one
/// place, theirs come first. A three-way merge alone takes edits that only touch for a conflict.
fn interleave(base: &[&str], mine: &[&str], theirs: &[&str]) -> Option<String> {
    let edits_of = |side: &[&str]| {
        let changes = capture_diff_slices(Algorithm::Myers, base, side).into_iter();
        let changes = changes.filter(|change| change.tag() != DiffTag::Equal);
        Vec::from_iter(changes.map(|it| (it.old_range(), side[it.new_range()].concat())))
    };
    let mut edits = [edits_of(theirs), edits_of(mine)].concat();
    edits.sort_by_key(|(lines, _)| (lines.start, lines.end));
    edits.dedup_by(|(lines, second), (earlier, first)| {
        let is_same_place = lines == earlier && (lines.start == lines.end || first == second);
        if is_same_place {
            *first = union(first, second);
        }
        is_same_place
    });
    let (mut text, mut done) = (String::new(), 0);
    for (lines, new) in edits {
        text += &(base.get(done..lines.start)?.concat() + &new);
        done = lines.end;
    }
    Some(text + &base[done..].concat())
}

fn join_lines(field: &Field) -> Vec<Part> {
    // With a break after every line, adding one at the end does not count as a change to the last.
    let [base, mine, theirs] =
        [&field.base, &field.mine, &field.theirs].map(|text| match text.as_str() {
            "" => String::new(),
            text => format!("{text}\n"),
        });
    let merge = TextMerge::from_lines(&base, &mine, &theirs);
    let parts = merge.regions().iter().map(|region| {
        let before = Vec::from_iter(region.base_range().filter_map(|at| merge.base_line(at)));
        let mine = Vec::from_iter(region.ours_range().filter_map(|at| merge.ours_line(at)));
        let theirs = Vec::from_iter(region.theirs_range().filter_map(|at| merge.theirs_line(at)));
        // Two texts that were both written from nothing are rivals.
        let is_rivalry = base.is_empty() && region.is_conflict();
        match interleave(&before, &mine, &theirs).filter(|_| !is_rivalry) {
            Some(text) => Part::Agreed(text),
            None => Part::Conflict {
                mine: mine.concat(),
                theirs: theirs.concat(),
            },
        }
    });
    parts.collect()
}

/// The parts of the joined field. With [`Unit::Lines`], the last line of the whole has a break too many.
fn join(field: &Field) -> Vec<Part> {
    let Field {
        base, mine, theirs, ..
    } = field;
    match field.unit {
        Unit::Lines => join_lines(field),
        _ if mine == base || mine == theirs => vec![Part::Agreed(theirs.clone())],
        _ if theirs == base => vec![Part::Agreed(mine.clone())],
        Unit::Names => vec![Part::Agreed(join_names(field))],
        Unit::Whole => vec![Part::Conflict {
            mine: mine.clone(),
            theirs: theirs.clone(),
        }],
    }
}

/// For each of the body's `fields`, its parts and what the other person changed.
pub(super) async fn answer(request: ConsoleRequest, body: Body) -> Result<Response, HttpError> {
    let (mut args, _held) = request.arguments::<AgentsSave>(body).await?;
    let fields = Vec::<Field>::deserialize(args.swap_remove("fields").unwrap_or_default());
    let fields =
        fields.map_err(|error| Error::Refused(format!("Invalid argument `fields`: {error}.")))?;
    let joined = |field: &Field| {
        let changes = diff(&field.shown[0], &field.shown[1]).to_string();
        json!({"parts": join(field), "diff": changes})
    };
    let fields = blocking(|| Vec::from_iter(fields.iter().map(joined)));
    Ok(json_response(Reply::success(json!({"fields": fields}))))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The joined text, with `[mine|theirs]` for a conflict, and a space for each line break.
    fn joined(unit: Unit, texts: [&str; 3]) -> String {
        let [base, mine, theirs] = texts.map(|text| text.replace(' ', "\n"));
        let parts = join(&Field {
            unit,
            base,
            mine,
            theirs,
            shown: Default::default(),
        })
        .into_iter()
        .map(|part| match part {
            Part::Agreed(text) => text,
            Part::Conflict { mine, theirs } => format!("[{mine}|{theirs}]"),
        });
        String::from_iter(parts).replace('\n', " ")
    }

    #[test]
    fn lines_that_only_one_side_touched_are_all_kept() {
        for (texts, expected) in [
            (["a b", "a b mine", "a b theirs"], "a b theirs mine "),
            (["a", "a x y", "a x"], "a x y "),
            (["a", "a m x", "a x t"], "a m x t "),
            (["a b", "mine a b", "a b theirs"], "mine a b theirs "),
            (["a b", "A b", "a B"], "A B "),
            (["a b", "a B", "a b c"], "a B c "),
            (["a b c", "b c", "a b"], "b "),
            (["a b", "a b c", "a b c"], "a b c "),
            (["a b c", "a x c", "a y c"], "a [x |y ]c "),
            (["a b", "a", "a y"], "a [|y ]"),
            (["", "x", "y"], "[x |y ]"),
        ] {
            assert_eq!(joined(Unit::Lines, texts), expected, "{texts:?}");
        }
    }

    #[test]
    fn names_are_joined_one_by_one_and_other_values_whole() {
        assert_eq!(joined(Unit::Names, ["a,b,c", "b,c,m", "a,b,t"]), "b, t, m");
        assert_eq!(joined(Unit::Whole, ["a", "a", "t"]), "t");
        assert_eq!(joined(Unit::Whole, ["a", "m", "t"]), "[m|t]");
    }
}

//! Expectations on a list of calls or of requests.

use serde_json::{Value, json};
use toolmill_text::plain_text;
use toolmill_workspace::matches_tool;

use crate::diff::{MOST_SHOWN, Rule, brief, describe, differences_at};

/// Compares one expected item with one that was seen. The rule is by an item's field.
pub(crate) struct Comparer<'a>(pub &'a dyn Fn(&str) -> Rule);

impl Comparer<'_> {
    /// How many values of `wanted` an item misses, and the lines that describe them.
    fn unlike(&self, wanted: &Value, item: &Value) -> (usize, String) {
        let mut count = 0;
        let mut lines = String::new();
        for (field, value) in wanted.as_object().into_iter().flatten() {
            // A request with no body has a null one, unless that is to be absent.
            let seen = item.get(field);
            let seen = seen.or(value.get("$absent").is_none().then_some(&Value::Null));
            let found = differences_at(&format!(".{field}"), [Some(value), seen], self.0(field));
            count += found.len();
            lines += &describe(&found, ["expected", "saw"]);
        }
        (count, lines)
    }

    fn fits(&self, wanted: &Value, item: &Value) -> bool {
        self.unlike(wanted, item).0 == 0
    }

    /// The item of the same tool that is most like `wanted`, with how it differs.
    fn nearest<'a>(
        &self,
        wanted: &Value,
        seen: impl Iterator<Item = &'a Value>,
    ) -> Option<(&'a Value, (usize, String))> {
        let tool = wanted.get("tool").filter(|tool| tool.is_string());
        let same_tool = seen.filter(|item| tool.is_none_or(|tool| *tool == item["tool"]));
        let each = same_tool.map(|item| (item, self.unlike(wanted, item)));
        each.min_by(|a, b| a.1.cmp(&b.1))
    }

    /// Why `expected` are not among `seen` in that order.
    pub fn in_order(&self, key: &str, expected: &[Value], seen: &[Value]) -> Option<String> {
        if expected.is_empty() {
            let first = brief(seen.first()?);
            return Some(format!("{key}: expected none, and saw {first}"));
        }
        let mut rest = seen.iter();
        let wanted = expected
            .iter()
            .find(|wanted| !rest.any(|item| self.fits(wanted, item)))?;
        let why = match self.nearest(wanted, seen.iter()) {
            None => "there was none".to_owned(),
            Some((_, (0, _))) => "it did not come after the ones listed before it".to_owned(),
            Some((_, (_, lines))) => format!("the nearest differs{lines}"),
        };
        Some(format!("{key}: expected {}, and {why}", brief(wanted)))
    }

    /// Why `seen` are not exactly the calls `expected`, in any order.
    pub fn only(&self, expected: &[Value], seen: &[Value]) -> Option<String> {
        let fitting =
            |wanted| Vec::from_iter((0..seen.len()).filter(|&at| self.fits(wanted, &seen[at])));
        let fitting = Vec::from_iter(expected.iter().map(fitting));
        let mut owners = vec![None; seen.len()];
        let is_missing =
            |&wanted: &usize| !pair(wanted, &fitting, &mut owners, &mut vec![false; seen.len()]);
        let missing = Vec::from_iter((0..expected.len()).filter(is_missing));
        let unpaired = seen
            .iter()
            .zip(&owners)
            .filter(|(_, owner)| owner.is_none());
        let mut extra = Vec::from_iter(unpaired.map(|(call, _)| call));
        let mut lines = Vec::new();
        for wanted in missing.into_iter().map(|at| &expected[at]) {
            lines.push(match self.nearest(wanted, extra.iter().copied()) {
                Some((nearest, (_, differing))) => {
                    extra.retain(|call| !std::ptr::eq(*call, nearest));
                    let differing = differing.replace('\n', "\n  ");
                    format!(
                        "{} differs from what was expected{differing}",
                        call_line(nearest)
                    )
                }
                None => format!("{} was not called", call_line(wanted)),
            });
        }
        lines.extend(
            extra
                .iter()
                .map(|call| format!("{} was not expected", call_line(call))),
        );
        if lines.len() > MOST_SHOWN {
            let more = lines.split_off(MOST_SHOWN).len();
            lines.push(format!("and {more} more"));
        }
        (!lines.is_empty())
            .then(|| format!("only_calls: the calls differ\n  {}", lines.join("\n  ")))
    }

    /// The first of `seen` that is the call `forbidden`, whose tool may be a glob.
    pub fn find_forbidden(&self, forbidden: &Value, seen: &[Value]) -> Option<usize> {
        let mut rest = forbidden.clone();
        let pattern = rest.as_object_mut()?.shift_remove("tool")?;
        seen.iter().position(|call| {
            matches_tool(&plain_text(&pattern), &plain_text(&call["tool"]))
                && self.fits(&rest, call)
        })
    }
}

fn call_line(call: &Value) -> String {
    let args = brief(call.get("args").unwrap_or(&json!({})));
    format!("{} {args}", plain_text(&call["tool"]))
}

/// Finds a call for the expectation `wanted`, and moves other expectations to other calls if need be.
/// Taking the first call that fits would let a loose expectation use up a stricter one's only call.
fn pair(
    wanted: usize,
    fitting: &[Vec<usize>],
    owners: &mut [Option<usize>],
    tried: &mut [bool],
) -> bool {
    let free = fitting[wanted].iter().find(|&&call| owners[call].is_none());
    let found = free.or_else(|| {
        fitting[wanted].iter().find(|&&call| {
            !std::mem::replace(&mut tried[call], true)
                && owners[call].is_some_and(|owner| pair(owner, fitting, owners, tried))
        })
    });
    found.map(|&call| owners[call] = Some(wanted)).is_some()
}

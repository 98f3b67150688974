//! How the shape of a live response differs from that of a recorded one.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// How a live response differs from a recorded one.
#[derive(Debug, Default)]
pub struct Drift {
    /// What may break a tool: another status, a field that is gone, another type.
    pub changes: Vec<String>,
    pub additions: Vec<String>,
}

/// How differences are put, for the two kinds of comparison.
pub struct Wording {
    lost: &'static str,
    added: &'static str,
    /// Says that something is the first value on the first side, and the second on the other.
    other: fn(&str, &str, &str) -> String,
}

/// A recorded response, and then a live one.
pub const OVER_TIME: Wording = Wording {
    lost: "is gone",
    added: "is new",
    other: |what, was, is| format!("{what} was {was}, and is now {is}"),
};

/// A fake's response, and then a recorded one.
pub const AGAINST_FAKE: Wording = Wording {
    lost: "is only in the fake",
    added: "is not in the fake",
    other: |what, own, real| format!("{what} is {own} in the fake, and {real} in the recording"),
};

/// The types seen at each path, with all the items of a list at one path.
type Shape = BTreeMap<String, BTreeSet<&'static str>>;

fn survey(value: &Value, path: String, shape: &mut Shape) {
    let kind = match value {
        Value::Object(fields) => {
            // A dot in a name must not pass for a level.
            for (name, field) in fields {
                survey(field, format!("{path}.{}", name.replace('.', "·")), shape);
            }
            "an object"
        }
        Value::Array(items) => {
            for item in items {
                survey(item, format!("{path}.[]"), shape);
            }
            "a list"
        }
        Value::String(_) => "text",
        Value::Number(_) => "a number",
        Value::Bool(_) => "a boolean",
        Value::Null => "null",
    };
    shape.entry(path).or_default().insert(kind);
}

/// The fields of `own` that `other` lacks although it has the object that should hold them.
/// A null or an empty list says nothing about what it might hold.
fn lacking<'a>(own: &'a Shape, other: &'a Shape) -> impl Iterator<Item = &'a String> {
    own.keys().filter(|path| {
        let field = path.rsplit_once('.').filter(|(_, name)| *name != "[]");
        let holder = field.and_then(|(parent, _)| other.get(parent));
        !other.contains_key(*path) && holder.is_some_and(|kinds| kinds.contains("an object"))
    })
}

/// Compares the responses of two HTTP steps.
pub fn drift(recorded: &Value, live: &Value, wording: &Wording) -> Drift {
    let mut drift = Drift::default();
    let Drift { changes, additions } = &mut drift;
    if let Some(error) = live["error"].as_str() {
        changes.push(format!("there was no response: {error}"));
        return drift;
    }
    let [was, is] = [&recorded["status"], &live["status"]];
    if was != is {
        changes.push((wording.other)(
            "the status",
            &was.to_string(),
            &is.to_string(),
        ));
        return drift;
    }
    let [then, now] = [recorded, live].map(|response| {
        let mut shape = Shape::new();
        survey(&response["body"], "body".to_owned(), &mut shape);
        shape
    });
    let shown = |path: &str| path.replace(".[]", "[]").replace('·', ".");
    changes.extend(lacking(&then, &now).map(|path| format!("{} {}", shown(path), wording.lost)));
    additions.extend(lacking(&now, &then).map(|path| format!("{} {}", shown(path), wording.added)));
    for (path, before) in &then {
        let real = |kinds: &BTreeSet<&'static str>| {
            let counts = |kind: &&str| *kind != "null" || path == "body";
            Vec::from_iter(kinds.iter().copied().filter(counts))
        };
        let (before, after) = (real(before), now.get(path).map(real).unwrap_or_default());
        if !before.is_empty() && after.iter().any(|kind| !before.contains(kind)) {
            let [before, after] = [before, after].map(|kinds| kinds.join(" or "));
            changes.push((wording.other)(&shown(path), &before, &after));
        }
    }
    drift
}

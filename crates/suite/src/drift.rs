//! How the shape of a live response differs from that of a recorded one.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

#[derive(Debug, Default)]
pub struct Drift {
    /// What may break a tool: another status, a field that is gone, another type.
    pub changes: Vec<String>,
    pub additions: Vec<String>,
}

/// The types seen at each path, with all the items of a list at one path.
type Shape = BTreeMap<String, BTreeSet<&'static str>>;

fn survey(value: &Value, path: String, shape: &mut Shape) {
    let kind = match value {
        Value::Object(fields) => {
            // A dot in a name must not pass for a level.
            fields.iter().for_each(|(name, field)| {
                survey(field, format!("{path}.{}", name.replace('.', "·")), shape)
            });
            "an object"
        }
        Value::Array(items) => {
            items
                .iter()
                .for_each(|item| survey(item, format!("{path}.[]"), shape));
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
        let holder = path
            .rsplit_once('.')
            .filter(|(_, name)| *name != "[]")
            .and_then(|(parent, _)| other.get(parent));
        !other.contains_key(*path) && holder.is_some_and(|kinds| kinds.contains("an object"))
    })
}

/// Both are responses of HTTP steps.
pub fn drift(recorded: &Value, live: &Value) -> Drift {
    let mut drift = Drift::default();
    if let Some(error) = live["error"].as_str() {
        drift
            .changes
            .push(format!("there was no response: {error}"));
        return drift;
    }
    if recorded["status"] != live["status"] {
        drift.changes.push(format!(
            "the status was {}, and is now {}",
            recorded["status"], live["status"]
        ));
        return drift;
    }
    let [then, now] = [recorded, live].map(|response| {
        let mut shape = Shape::new();
        survey(&response["body"], "body".to_owned(), &mut shape);
        shape
    });
    let shown = |path: &str| path.replace(".[]", "[]").replace('·', ".");
    drift
        .changes
        .extend(lacking(&then, &now).map(|path| format!("{} is gone", shown(path))));
    drift
        .additions
        .extend(lacking(&now, &then).map(|path| format!("{} is new", shown(path))));
    for (path, before) in &then {
        let real = |kinds: &BTreeSet<&'static str>| {
            kinds
                .iter()
                .copied()
                .filter(|it| *it != "null" || path == "body")
                .collect::<Vec<_>>()
        };
        let (before, after) = (real(before), now.get(path).map(real).unwrap_or_default());
        if !before.is_empty() && after.iter().any(|kind| !before.contains(kind)) {
            drift.changes.push(format!(
                "{} was {}, and is now {}",
                shown(path),
                before.join(" or "),
                after.join(" or ")
            ));
        }
    }
    drift
}

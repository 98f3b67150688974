use std::collections::HashMap;
use std::ops::Range;

use serde_json::Value;

/// Where a value, and the key that holds it, lie in a file, as byte ranges.
#[derive(Clone, Debug)]
pub(crate) struct Location {
    pub key: Option<Range<usize>>,
    pub value: Range<usize>,
}

/// Parsed data that remembers where each part was written.
#[derive(Debug, Default)]
pub(crate) struct Document {
    pub value: Value,
    /// Where each part was written, by its JSON pointer.
    pub locations: HashMap<String, Location>,
}

/// Whether `pointer` is `ancestor` or lies inside it.
pub(crate) fn is_within(pointer: &str, ancestor: &str) -> bool {
    pointer
        .strip_prefix(ancestor)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A pointer as people write it: `/request/query/a` is `request.query.a`.
pub(crate) fn dotted(pointer: &str) -> String {
    let keys = pointer.trim_start_matches('/').replace('/', ".");
    keys.replace("~1", "/").replace("~0", "~")
}

impl Document {
    /// Lays `layer`, which was written at `pointer`, over the top level: maps merge, null
    /// removes, and all else replaces.
    pub(crate) fn overlay(&mut self, pointer: &str, layer: Value) {
        merge(&mut self.value, layer);
        let moved: Vec<_> = self
            .locations
            .iter()
            .filter(|(at, _)| *at != pointer && is_within(at, pointer))
            .map(|(at, place)| (at[pointer.len()..].to_owned(), place.clone()))
            .collect();
        self.locations.extend(moved);
    }
}

fn merge(base: &mut Value, layer: Value) {
    match (base, layer) {
        (Value::Object(base), Value::Object(layer)) => {
            for (key, value) in layer {
                if value.is_null() {
                    base.shift_remove(&key);
                } else {
                    merge(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (base, layer) => *base = layer,
    }
}

/// Whether `pointer` lies in the JSON body of a tool's request, or of a program's.
pub(crate) fn is_in_json_body(pointer: &str) -> bool {
    is_within(pointer.trim_start_matches("/program"), "/request/json")
}

//! Secrets in a recorded stream, in which a model writes one a few letters at a time.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;
use toolmill_secrets::Redactor;

/// The fields that hold a piece of what a model writes, in any wire format.
const PIECES: [&str; 9] = [
    "arguments",
    "content",
    "delta",
    "partial_json",
    "reasoning",
    "reasoning_content",
    "refusal",
    "text",
    "thinking",
];

/// The JSON of a server-sent event, with what stands before and after it.
fn split(event: &str) -> Option<(&str, Value, &str)> {
    let start = event.find("data:")? + "data:".len();
    let end = event[start..]
        .find(['\r', '\n'])
        .map_or(event.len(), |at| start + at);
    let data = serde_json::from_str(&event[start..end]).ok()?;
    Some((&event[..start], data, &event[end..]))
}

/// Calls `visit` for each piece, with a number that the pieces of one text share.
fn each_piece(value: &mut Value, place: &DefaultHasher, visit: &mut impl FnMut(u64, &mut String)) {
    match value {
        Value::Array(items) => {
            for (position, item) in items.iter_mut().enumerate() {
                let mut place = place.clone();
                item.get("index")
                    .is_none()
                    .then_some(position)
                    .hash(&mut place);
                each_piece(item, &place, visit);
            }
        }
        Value::Object(fields) => {
            let mut place = place.clone();
            for (name, mark) in &*fields {
                if matches!(name.as_str(), "type" | "index" | "output_index") {
                    mark.hash(&mut place);
                }
            }
            for (name, field) in fields {
                match field {
                    Value::String(text) if PIECES.contains(&name.as_str()) => {
                        let mut place = place.clone();
                        name.hash(&mut place);
                        visit(place.finish(), text);
                    }
                    _ => each_piece(field, &place, visit),
                }
            }
        }
        _ => {}
    }
}

/// Hides the secrets that are spread over `events`. The first piece of such a text gets all of it.
pub(crate) fn redact_across(events: &mut [Value], redactor: &Redactor) {
    if redactor.generation() == 0 {
        return;
    }
    let mut texts = HashMap::<_, String>::new();
    for (_, mut data, _) in events.iter().filter_map(|it| split(it.as_str()?)) {
        each_piece(&mut data, &DefaultHasher::new(), &mut |name, piece| {
            texts.entry(name).or_default().push_str(piece);
        });
    }
    texts.retain(|_, text| {
        let whole = text.clone();
        redactor.json_text(text);
        *text != whole
    });
    if texts.is_empty() {
        return;
    }
    for event in events {
        let Some((before, mut data, after)) = event.as_str().and_then(split) else {
            continue;
        };
        each_piece(&mut data, &DefaultHasher::new(), &mut |name, piece| {
            if let Some(text) = texts.get_mut(&name) {
                *piece = std::mem::take(text);
            }
        });
        *event = format!("{before} {data}{after}").into();
    }
}

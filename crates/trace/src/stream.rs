//! Secrets in a recorded stream, in which a model writes one a few letters at a time.

use std::collections::HashMap;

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

/// Calls `visit` for each piece, with a name that the pieces of one text share.
fn each_piece(value: &mut Value, place: &str, visit: &mut impl FnMut(String, &mut String)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| each_piece(it, place, visit)),
        Value::Object(fields) => {
            let marks = ["type", "index", "output_index"].iter();
            let marks = marks.filter_map(|name| fields.get(*name));
            let place = marks.fold(place.to_owned(), |place, mark| format!("{place} {mark}"));
            for (name, field) in fields {
                match field {
                    Value::String(text) if PIECES.contains(&name.as_str()) => {
                        visit(format!("{place} {name}"), text);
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
        each_piece(&mut data, "", &mut |name, piece| {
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
        each_piece(&mut data, "", &mut |name, piece| {
            if let Some(text) = texts.get_mut(&name) {
                *piece = std::mem::take(text);
            }
        });
        *event = format!("{before} {data}{after}").into();
    }
}

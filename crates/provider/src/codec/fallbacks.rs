//! Second attempts, without what a server said that it does not take.

use serde_json::{Map, Value};

use super::{Prompt, anthropic, chat, encode, responses};
use crate::Format;

/// Words of a refusal that is about the answer's schema. DeepSeek's names only `response_format`.
const ABOUT_SCHEMA: [&str; 9] = [
    "schema",
    "response_format",
    "output_config.format",
    "text.format",
    "response mime type",
    "structured output",
    "output format",
    "json mode",
    "grammar",
];

/// Takes out of `body` something that only some servers or models refuse, if `complaint` names it,
/// and says what changed. Each thing goes once, which bounds the attempts.
pub(crate) fn work_around(
    prompt: &mut Prompt<'_>,
    body: &mut Value,
    complaint: &str,
) -> Option<String> {
    let lowered = complaint.to_lowercase();
    if prompt.output_schema().is_some() && ABOUT_SCHEMA.iter().any(|words| lowered.contains(words))
    {
        prompt.describes_schema = true;
        *body = encode(prompt);
        return Some("sent again with `output_schema` in the prompt, since the provider refused to enforce it".to_owned());
    }
    for mark in ["cache_control", "prompt_cache_breakpoint"] {
        if lowered.contains(mark) && remove_marks(body, mark) {
            return Some(format!(
                "sent again without `{mark}`, which this server refuses"
            ));
        }
    }
    let body = body.as_object_mut()?;
    if let Some(setting) = remove_sampling(body, &lowered) {
        return Some(format!(
            "sent again without `{setting}`, which this model refuses"
        ));
    }
    let change = match prompt.format {
        Format::OpenAiChat => chat::work_around(body, complaint),
        Format::OpenAiResponses => responses::work_around(body, complaint),
        Format::Anthropic => anthropic::work_around(body, complaint),
        Format::Gemini => None,
    };
    change.map(str::to_owned)
}

/// Removes the cache marks from blocks and tools, and returns whether there were any. Below those,
/// the same key would be the user's data.
fn remove_marks(value: &mut Value, mark: &str) -> bool {
    let mut was_marked = false;
    match value {
        Value::Array(items) => {
            for item in items {
                was_marked |= remove_marks(item, mark);
            }
        }
        Value::Object(fields) => {
            was_marked = fields.shift_remove(mark).is_some();
            for key in ["system", "tools", "messages", "input", "content"] {
                if let Some(blocks @ Value::Array(_)) = fields.get_mut(key) {
                    was_marked |= remove_marks(blocks, mark);
                }
            }
        }
        _ => {}
    }
    was_marked
}

/// Removes the sampling setting that `complaint` names. `top_p` goes first, since some models
/// refuse only the two together.
fn remove_sampling(body: &mut Map<String, Value>, complaint: &str) -> Option<&'static str> {
    // A value that is out of range is the user's to correct.
    let of_ranges = ["range", "between", "less than", "greater than", "maximum"];
    let is_about_range = of_ranges.iter().any(|words| complaint.contains(words));
    if is_about_range && !complaint.contains("thinking") {
        return None;
    }
    let settings = match body.get_mut("generationConfig") {
        Some(config) => config.as_object_mut()?,
        None => body,
    };
    let spellings = [
        ("top_p", "top_p"),
        ("top_p", "topP"),
        ("temperature", "temperature"),
    ];
    spellings.into_iter().find_map(|(name, key)| {
        let is_named = complaint.contains(name) || complaint.contains(&key.to_lowercase());
        (is_named && settings.shift_remove(key).is_some()).then_some(name)
    })
}

//! All that a run read from outside, so that it can be run again with no outside at all.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value, json};
use toolmill_secrets::redacted_ranges;
use toolmill_text::plain_text;

use crate::Run;

/// In the order in which a recording lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepKind {
    Variable,
    Notes,
    /// The tools of an MCP server.
    #[serde(rename = "mcp-tools")]
    ToolList,
    /// A hook's clock and random numbers.
    #[serde(rename = "chance")]
    ClockAndRandom,
    Http,
    /// A call to a tool of an MCP server, in the shape of an HTTP exchange.
    Mcp,
    /// A tool that is not a file, as a whole.
    Tool,
    Model,
}

impl StepKind {
    /// Whether its clips are a tool's requests, which a mock or a dry run may answer.
    pub fn is_request(self) -> bool {
        matches!(self, Self::Http | Self::Mcp)
    }

    /// Whether one clip answers however often it is asked for.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::Variable | Self::ToolList)
    }
}

/// One question to the outside, and its answer. Its JSON is stored and committed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    #[serde(rename = "kind")]
    pub track: StepKind,
    /// The tool call that sent an HTTP request. It is not matched.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub by: Value,
    /// In a packed tape, the earlier model clip whose request this one adds `messages` to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continues: Option<usize>,
    pub request: Value,
    /// The headers of an HTTP request. A clip without them matches any.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub headers: Value,
    pub response: Value,
    /// Response headers that no hook names. They are taped only if the run turns out to pass them on.
    #[serde(skip)]
    pub spare_headers: Option<Map<String, Value>>,
}

/// One recorded run, ready to play.
#[derive(Clone, Debug)]
pub struct Journal {
    pub clips: Vec<Step>,
    /// False if it was recorded by a tm that took a 2xx at its word, showed models credentials and
    /// base64, and filled in no mock. Its replay must do the same, or its requests would differ.
    pub is_strict: bool,
}

impl Step {
    pub fn new(track: StepKind, request: Value, response: Value) -> Self {
        Self {
            track,
            by: Value::Null,
            continues: None,
            request,
            headers: Value::Null,
            response,
            spare_headers: None,
        }
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        [
            &mut self.by,
            &mut self.request,
            &mut self.headers,
            &mut self.response,
        ]
        .into_iter()
    }

    /// A stub or a mock, which a replay makes anew.
    pub fn is_made_up(&self) -> bool {
        self.track.is_request() && self.response["stubbed"] == true
    }

    fn messages(&self) -> &[Value] {
        self.request["messages"]
            .as_array()
            .map_or(&[], Vec::as_slice)
    }

    fn is_continued_by(&self, later: &Self) -> bool {
        let (Some(own), Some(other)) = (self.request.as_object(), later.request.as_object()) else {
            return false;
        };
        (self.track, later.track, own.len()) == (StepKind::Model, StepKind::Model, other.len())
            && self.messages().len() < later.messages().len()
            && later.messages().starts_with(self.messages())
            && own
                .iter()
                .all(|(key, value)| key == "messages" || other.get(key) == Some(value))
    }
}

/// Tapes the spare headers if a hook passed a whole response on, to a result, a request or a model.
pub(crate) fn tape_used_headers(run: &mut Run) {
    let spare: Vec<_> = run
        .tape
        .iter_mut()
        .map(|clip| clip.spare_headers.take())
        .collect();
    // The responses of one API mostly have the same names, so the run is searched only a few times.
    let mut is_used = HashMap::new();
    for (index, headers) in spare.into_iter().enumerate() {
        let Some(headers) = headers else { continue };
        let names: Vec<_> = headers.keys().cloned().collect();
        if *is_used
            .entry(names)
            .or_insert_with_key(|names| shows_headers(run, names))
        {
            run.tape[index].response["headers"] = headers.into();
        }
    }
}

/// Whether a result, an error or a request of `run` has all these headers, as a map or as text.
fn shows_headers(run: &Run, names: &[String]) -> bool {
    fn in_text(text: &str, names: &[String]) -> bool {
        text.contains("headers") && names.iter().all(|name| text.contains(name))
    }
    fn in_value(value: &Value, names: &[String]) -> bool {
        match value {
            Value::String(text) => in_text(text, names),
            Value::Array(items) => items.iter().any(|item| in_value(item, names)),
            Value::Object(fields) => {
                let is_the_map = fields.len() == names.len()
                    && names.iter().all(|name| fields.contains_key(name));
                is_the_map || fields.values().any(|item| in_value(item, names))
            }
            _ => false,
        }
    }
    let calls = || run.tool_calls.iter().chain(&run.handler);
    let mut errors = calls().filter_map(|call| call.error.as_ref());
    // A model's request holds prompts too, and only its messages can hold a response.
    let requests = run
        .tape
        .iter()
        .map(|clip| clip.request.get("messages").unwrap_or(&clip.request));
    let mut values = calls().map(|call| &call.result).chain(requests);
    values.any(|value| in_value(value, names)) || errors.any(|error| in_text(error, names))
}

/// Each model request repeats the conversation so far. This leaves only what is new.
pub fn pack(clips: &[Step]) -> Vec<Cow<'_, Step>> {
    let packed = |index: usize| {
        let clip = &clips[index];
        let Some(earlier) = clips[..index]
            .iter()
            .rposition(|it| it.is_continued_by(clip))
        else {
            return Cow::Borrowed(clip);
        };
        let added = &clip.messages()[clips[earlier].messages().len()..];
        Cow::Owned(Step {
            continues: Some(earlier),
            ..Step::new(
                clip.track,
                json!({"messages": added}),
                clip.response.clone(),
            )
        })
    };
    (0..clips.len()).map(packed).collect()
}

/// `None` if a clip continues one that is not before it.
pub fn unpack(mut clips: Vec<Step>) -> Option<Vec<Step>> {
    for index in 0..clips.len() {
        let (before, rest) = clips.split_at_mut(index);
        let clip = &mut rest[0];
        if let Some(earlier) = clip.continues.take() {
            let mut whole = before.get(earlier)?.request.clone();
            (whole.get_mut("messages")?.as_array_mut()?).extend_from_slice(clip.messages());
            clip.request = whole;
        }
    }
    Some(clips)
}

/// Equality in which 1.0 is 1, since formatters and JavaScript write one for the other.
///
/// With `through_redaction`, `[redacted]` or a reference in `recorded` stands for any text: the
/// recorded run may have known as a secret what a replay, which has none, takes for plain data.
pub fn is_same(recorded: &Value, asked: &Value, through_redaction: bool) -> bool {
    fits(recorded, asked, &mut |_, _| through_redaction)
}

/// As [`is_same`], where `may_cover` says whether a mark of `recorded` can stand for a value.
pub(crate) fn fits(
    recorded: &Value,
    asked: &Value,
    may_cover: &mut impl FnMut(&str, Value) -> bool,
) -> bool {
    match (recorded, asked) {
        (Value::Object(a), Value::Object(b)) => {
            // Keys are nearly always in the same order, which saves hashing them.
            let has_match = |((key, own), (beside, other)): ((&String, _), (&String, _))| {
                let other = if key == beside {
                    Some(other)
                } else {
                    b.get(key)
                };
                other.is_some_and(|other| fits(own, other, may_cover))
            };
            a.len() == b.len() && a.iter().zip(b).all(has_match)
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| fits(a, b, may_cover))
        }
        (Value::Number(a), Value::Number(b)) => is_same_number(a, b),
        _ if recorded == asked => true,
        (Value::String(a), Value::Number(_) | Value::Bool(_))
            if redacted_ranges(a).next() == Some(0..a.len()) =>
        {
            may_cover(a, asked.clone())
        }
        (Value::String(a), Value::String(_) | Value::Number(_)) => {
            let text = plain_text(asked);
            covered_parts(a, &text).is_some_and(|parts| {
                parts
                    .into_iter()
                    .all(|(mark, part)| may_cover(mark, part.into()))
            })
        }
        _ => false,
    }
}

/// Each mark of `redacted` with the part of `text` that it stands for, if all else is equal.
fn covered_parts<'a>(redacted: &'a str, text: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
    let marks: Vec<_> = redacted_ranges(redacted).collect();
    let last = marks.last()?;
    let inner = text.strip_prefix(&redacted[..marks[0].start])?;
    let mut rest = inner.strip_suffix(&redacted[last.end..])?;
    let mut parts = Vec::new();
    for pair in marks.windows(2) {
        let part;
        (part, rest) = rest.split_once(&redacted[pair[0].end..pair[1].start])?;
        parts.push((&redacted[pair[0].clone()], part));
    }
    parts.push((&redacted[last.clone()], rest));
    (!rest.is_empty()).then_some(parts)
}

/// 1.0 is 1, but two long integers that round to one double are not each other.
pub fn is_same_number(a: &Number, b: &Number) -> bool {
    let is_decimal = |number: &Number| number.as_str().contains(['.', 'e', 'E']);
    a == b || ((is_decimal(a) || is_decimal(b)) && a.as_f64().is_some() && a.as_f64() == b.as_f64())
}

/// `text` without the scheme and host of its URLs, which differ from machine to machine.
pub fn without_origins(text: &str) -> String {
    let mut parts = text.split("://");
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        kept.truncate(
            kept.trim_end_matches(|c: char| c.is_ascii_alphabetic())
                .len(),
        );
        kept.push_str(
            part.trim_start_matches(|c: char| c.is_alphanumeric() || "-._:[]@%".contains(c)),
        );
    }
    // What is left of an origin that a secret, or a stand-in for one, supplied.
    kept.replace(" [redacted]/", " /")
}

//! The steps of a run: all that it asked of the outside, so that it can be run again offline.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Run;

/// What a step asks of the outside. A recording lists its steps in the order of these variants.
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
    /// Whether its steps are a tool's requests, which a mock or a dry run may answer.
    pub fn is_request(self) -> bool {
        matches!(self, Self::Http | Self::Mcp)
    }

    /// Whether one step answers however often it is asked for.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::Variable | Self::ToolList)
    }
}

/// One request to the outside, with its response. Its JSON is stored, and committed in recordings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub kind: StepKind,
    /// The tool call that sent an HTTP request. It is not matched.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub by: Value,
    /// In a packed list, the earlier model step whose request this one adds `messages` to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continues: Option<usize>,
    pub request: Value,
    /// The headers of an HTTP request. A step without them matches any.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub headers: Value,
    pub response: Value,
    /// Response headers that no hook names. They are recorded only if the run turns out to pass them on.
    #[serde(skip)]
    pub spare_headers: Option<Map<String, Value>>,
}

impl Step {
    pub fn new(kind: StepKind, request: Value, response: Value) -> Self {
        Self {
            kind,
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

    /// Whether a stub or a mock answered it, which a replay makes anew.
    pub fn is_made_up(&self) -> bool {
        self.kind.is_request() && self.response["stubbed"] == true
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
        (self.kind, later.kind, own.len()) == (StepKind::Model, StepKind::Model, other.len())
            && self.messages().len() < later.messages().len()
            && later.messages().starts_with(self.messages())
            && own
                .iter()
                .all(|(key, value)| key == "messages" || other.get(key) == Some(value))
    }
}

/// Records the spare headers if a hook passed a whole response on, to a result, a request or a model.
pub(crate) fn record_used_headers(run: &mut Run) {
    let spare: Vec<_> = run
        .steps
        .iter_mut()
        .map(|step| step.spare_headers.take())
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
            run.steps[index].response["headers"] = headers.into();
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
        .steps
        .iter()
        .map(|step| step.request.get("messages").unwrap_or(&step.request));
    let mut values = calls().map(|call| &call.result).chain(requests);
    values.any(|value| in_value(value, names)) || errors.any(|error| in_text(error, names))
}

/// `steps` with only the new messages in each model request, which repeats the conversation so far.
pub fn pack_steps(steps: &[Step]) -> Vec<Cow<'_, Step>> {
    let packed = |index: usize| {
        let step = &steps[index];
        let Some(earlier) = steps[..index]
            .iter()
            .rposition(|earlier| earlier.is_continued_by(step))
        else {
            return Cow::Borrowed(step);
        };
        let added = &step.messages()[steps[earlier].messages().len()..];
        Cow::Owned(Step {
            continues: Some(earlier),
            ..Step::new(step.kind, json!({"messages": added}), step.response.clone())
        })
    };
    (0..steps.len()).map(packed).collect()
}

/// The reverse of [`pack_steps`]. `None` if a step continues one that is not before it.
pub fn unpack_steps(mut steps: Vec<Step>) -> Option<Vec<Step>> {
    for index in 0..steps.len() {
        let (before, rest) = steps.split_at_mut(index);
        let step = &mut rest[0];
        if let Some(earlier) = step.continues.take() {
            let mut whole = before.get(earlier)?.request.clone();
            let messages = whole.get_mut("messages")?.as_array_mut()?;
            messages.extend_from_slice(step.messages());
            step.request = whole;
        }
    }
    Some(steps)
}

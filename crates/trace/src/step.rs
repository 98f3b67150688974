//! A step: one thing that a run asked of the outside, with the answer.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toolmill_payload::{Payload, SMALLEST_BLOB};
use toolmill_text::{excerpt, plain_text};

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
    /// A tool's `sql`, `command` or `search`, in the same shape.
    Action,
    /// A tool that is not a file, as a whole.
    Tool,
    Model,
    /// A person's decision. No recording has one, since a test case decides for itself.
    Approval,
}

impl StepKind {
    /// Whether its steps are a tool's requests, which a mock or a dry run may answer.
    pub fn is_request(self) -> bool {
        matches!(self, Self::Http | Self::Mcp | Self::Action)
    }

    /// Whether one step answers however often it is asked for.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::Variable | Self::ToolList)
    }
}

/// A place in a step whose value may be large, or the same in many steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Part {
    /// The system prompt of a model call.
    System,
    /// The tool definitions of a model call.
    Tools,
    /// The tool definitions of an MCP server.
    ToolList,
    Body,
    Result,
}

/// The field of a response that marks it as [held back](Step::is_held_back).
pub const HELD_BACK: &str = "heldBack";

/// A step's number, which no other step under the same root run has.
pub type StepId = u64;

/// One request to the outside, with its response. Its JSON is stored, and committed in recordings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub kind: StepKind,
    /// The tool call that sent an HTTP request. It is not matched.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub by: Value,
    /// The index of the earlier model step whose request this one adds `messages` to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continues: Option<usize>,
    pub request: Value,
    /// The headers of an HTTP request. A step without them matches any.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub headers: Value,
    /// Null while a write has no response, or a person has not decided.
    pub response: Value,
    /// The values that are kept apart. Their places in the request and the response hold null.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parts: BTreeMap<Part, Payload>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: StepMeta,
}

/// What a run's journal knows of a step, and a recording leaves out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StepMeta {
    pub id: StepId,
    /// The step within which this one was taken, such as the call of a tool that is a Rust function.
    #[serde(skip_serializing_if = "is_default")]
    pub parent: Option<StepId>,
    #[serde(skip_serializing_if = "is_default")]
    pub started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub ended_at: Option<Timestamp>,
    /// Whether it may change something outside.
    #[serde(skip_serializing_if = "is_default")]
    pub is_write: bool,
    /// Whether its tool says that it does no harm to repeat the write.
    #[serde(skip_serializing_if = "is_default")]
    pub is_idempotent: bool,
    /// How many messages of the run's history come before those of a model's request. Earlier runs of
    /// the chat have them already.
    #[serde(skip_serializing_if = "is_default")]
    pub omitted_messages: usize,
    /// Further fields of the response, which only a resumed run needs. They go when the run ends.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub extra: Map<String, Value>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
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
            parts: BTreeMap::new(),
            meta: StepMeta::default(),
        }
    }

    /// Its values, but for its parts.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let own = [
            &mut self.by,
            &mut self.request,
            &mut self.headers,
            &mut self.response,
        ];
        own.into_iter().chain(self.meta.extra.values_mut())
    }

    /// Whether a stub or a mock answered it, which a replay makes anew.
    pub fn is_made_up(&self) -> bool {
        self.kind.is_request() && self.response["stubbed"] == true
    }

    /// Whether it is a program's write that a dry run held back. A recording has those too.
    pub fn is_held_back(&self) -> bool {
        self.response[HELD_BACK] == true
    }

    /// Whether a program asked for it, through the gateway.
    pub fn is_of_program(&self) -> bool {
        self.by["program"] == true
    }

    /// Whether it is a write that may have gone out, and has no response.
    pub fn is_open_write(&self) -> bool {
        self.meta.is_write && self.response.is_null()
    }

    /// Whether it is in the journal before its response is.
    pub fn is_open(&self) -> bool {
        self.must_recur() && self.response.is_null()
    }

    /// Whether a run that is executed again must come to it again, or else has diverged.
    pub fn must_recur(&self) -> bool {
        self.meta.is_write || self.kind == StepKind::Approval
    }

    /// Whether it only holds other steps, so that entering it again repeats none of them.
    pub fn is_reentrant(&self) -> bool {
        self.kind == StepKind::Tool && self.meta.is_idempotent
    }

    /// Its request in a few words.
    pub fn describe(&self) -> String {
        let word = |field: &str| excerpt(&plain_text(&self.request[field]), 200);
        match self.kind {
            StepKind::Http | StepKind::Action => format!("{} {}", word("method"), word("path")),
            StepKind::Mcp => format!("{} of the MCP server {}", word("path"), word("service")),
            StepKind::Tool => word("tool"),
            StepKind::Model => format!("the model {}", word("model")),
            StepKind::Approval if self.request["tool"].is_null() => {
                format!("the question '{}'", word("question"))
            }
            StepKind::Approval => format!("the approval of {}", word("tool")),
            StepKind::Variable | StepKind::Notes | StepKind::ToolList => {
                excerpt(&plain_text(&self.request), 200)
            }
            StepKind::ClockAndRandom => format!("the clock of `{}`", word("hook")),
        }
    }

    fn place_of(&mut self, part: Part) -> Option<&mut Value> {
        match (part, self.kind) {
            (Part::System, StepKind::Model) => self.request.get_mut("system"),
            (Part::Tools, StepKind::Model) => self.request.get_mut("tools"),
            (Part::ToolList, StepKind::ToolList) => Some(&mut self.response),
            (Part::Body, StepKind::Http | StepKind::Mcp | StepKind::Action) => {
                self.response.get_mut("body")
            }
            (Part::Result, StepKind::Tool) => self.response.get_mut("result"),
            _ => None,
        }
    }

    /// The response's `body`, wherever it is kept.
    pub fn body(&self) -> Payload {
        let apart = self.parts.get(&Part::Body).cloned();
        apart.unwrap_or_else(|| self.response["body"].clone().into())
    }

    /// The response's `body` as a value. A program's step has the exact text, also of JSON.
    pub fn parsed_body(&self) -> Value {
        let body = self.body().into_value();
        let text = body.as_str().filter(|_| self.is_of_program());
        text.and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or(body)
    }

    /// Sets the response's `body`, without parsing one that is large.
    pub fn set_body(&mut self, body: &Payload) {
        self.response["body"] = body.as_parsed().cloned().unwrap_or_default();
        if body.as_parsed().is_none() {
            self.parts.insert(Part::Body, body.clone());
        }
    }

    /// Moves those of the `wanted` values that are large into its parts.
    pub fn set_apart(&mut self, wanted: &[Part]) {
        for &part in wanted {
            if let Some(value) = self.place_of(part)
                && value.to_string().len() >= SMALLEST_BLOB
            {
                let payload = value.take().into();
                self.parts.insert(part, payload);
            }
        }
    }

    /// Puts its parts back in their places.
    pub fn inline_parts(&mut self) {
        for (part, payload) in std::mem::take(&mut self.parts) {
            if let Some(place) = self.place_of(part) {
                *place = payload.into_value();
            }
        }
    }
}

//! A tool call in a trace. Its JSON is stored, so fields may be added, with defaults, but never changed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toolmill_payload::Payload;

use crate::{Exchange, Remark, Status, dry_run_stub};

/// The separator between a provider's name and that of a CLI's own tool. No tool of ours can have
/// it.
pub const OWN_TOOL: char = ':';

/// One pass of a tool through the pipeline.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolCall {
    pub tool: String,
    /// The id that the model gave the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    /// The index of the tool call whose hook made this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<usize>,
    /// The arguments with defaults filled in, as they were before `preprocess`.
    pub args: Value,
    pub status: Status,
    pub stages: Vec<StageRecord>,
    pub exchanges: Vec<Exchange>,
    pub logs: Vec<String>,
    pub result: Payload,
    /// Why the result, or that of a call that its hooks made, may be only a part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<String>,
    /// Why the result may not be what it seems.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// What an MCP server said beside its structured result, if that is something else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The accepted writes of this call and of those that its hooks made, in words.
    #[serde(skip)]
    pub writes: Vec<String>,
    pub error: Option<String>,
    /// The stage that failed.
    pub stage: Option<Stage>,
    /// When it began, in milliseconds of the run. Absent in a run from before this was kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_ms: Option<f64>,
    pub duration_ms: f64,
}

impl ToolCall {
    pub(crate) fn new(tool: String, args: Value) -> Self {
        Self {
            tool,
            args,
            ..Self::default()
        }
    }

    pub(crate) fn add_remark(&mut self, kind: Remark, text: &str) {
        // A hook may call a thousand tools, each with something to say.
        const LONGEST: usize = 2000;
        let said = match kind {
            Remark::Incomplete => &mut self.incomplete,
            Remark::Warning => &mut self.warning,
            Remark::Text => &mut self.text,
            Remark::Write => return self.writes.push(text.to_owned()),
        };
        match said {
            None => *said = Some(text.to_owned()),
            Some(said) if said.contains(text) || said.len() > LONGEST => {}
            Some(said) => said.extend([" ", text]),
        }
    }

    /// Its `incomplete`, its `warning` and its `text`, where it has them.
    pub fn notices(&self) -> Map<String, Value> {
        let all = [
            ("incomplete", &self.incomplete),
            ("warning", &self.warning),
            ("text", &self.text),
        ];
        let present = all
            .into_iter()
            .filter_map(|(key, text)| Some((key.to_owned(), Value::from(text.as_deref()?))));
        present.collect()
    }

    /// `result` as a model gets it. Notices come first, since a long result is cut.
    pub fn with_notices(&self, result: Payload) -> Payload {
        #[derive(Serialize)]
        struct Noticed {
            #[serde(flatten)]
            notices: Map<String, Value>,
            result: Payload,
        }
        let notices = self.notices();
        if notices.is_empty() {
            return result;
        }
        Payload::of(&Noticed { notices, result })
    }

    /// Its result, each stage's output and each response's body.
    pub(crate) fn payloads_mut(&mut self) -> impl Iterator<Item = &mut Payload> {
        let outputs = self.stages.iter_mut().map(|stage| &mut stage.output);
        let responses = self
            .exchanges
            .iter_mut()
            .flat_map(|sent| &mut sent.response);
        let bodies = responses.map(|response| &mut response.body);
        [&mut self.result].into_iter().chain(outputs).chain(bodies)
    }

    /// Applies `change` to its arguments, its result, each stage's output and each body.
    pub fn change_values(&mut self, mut change: impl FnMut(&mut Payload)) {
        self.payloads_mut().for_each(&mut change);
        let bodies = self.exchanges.iter_mut().map(|sent| &mut sent.request.body);
        for value in bodies.chain([&mut self.args]) {
            let mut payload = value.take().into();
            change(&mut payload);
            *value = payload.into_value();
        }
    }

    /// Whether a dry run held back a write of the call's own.
    pub fn is_held_back(&self) -> bool {
        let mut responses = self.exchanges.iter().flat_map(|sent| &sent.response);
        // A tool that is written in Rust has no exchange.
        let is_bare_stub =
            self.exchanges.is_empty() && self.result.as_parsed() == Some(&dry_run_stub());
        is_bare_stub || responses.any(|response| response.stubbed)
    }

    /// The exchange of the tool's own `request`, as opposed to those of its hooks.
    pub fn main_exchange(&self) -> Option<&Exchange> {
        self.exchanges.iter().rfind(|exchange| !exchange.from_hook)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Arguments,
    Placeholders,
    Preprocess,
    ApiCall,
    Mapping,
    Postprocess,
    Handler,
}

impl Stage {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Arguments => "arguments",
            Self::Placeholders => "placeholders",
            Self::Preprocess => "preprocess",
            Self::ApiCall => "api_call",
            Self::Mapping => "mapping",
            Self::Postprocess => "postprocess",
            Self::Handler => "handler",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StageRecord {
    pub stage: Stage,
    pub status: Status,
    /// What the stage gave. For `api_call` only the status: the exchange holds the body.
    pub output: Payload,
    /// Something about the stage, such as that paging stopped early.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    pub duration_ms: f64,
}

/// Why a tool call failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub stage: Stage,
    pub message: String,
}

//! Running a tool or an agent, and reading its trace.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Map, Value};
use toolmill_payload::Payload;
use toolmill_store::RunSummary;
use toolmill_trace::{Exchange, Run, ShownRequest, Stage, StageRecord, Status, Stop, Usage};

use crate::agents::AgentSource;
use crate::endpoint::rest_only;
use crate::reply::Outcome;
use crate::values::UserId;

/// How many files one message may have.
pub const MOST_FILES: usize = 20;

operations! {
    /// Run an agent on one message and wait for its answer. Returns the answer, token usage, cost,
    /// its tool calls and a debugId for inspect_agent_debug. Its tools really run: set dryRun to
    /// hold back writes.
    RunAgentTest("run_agent_test", "POST /agents/{agentKey}/runs", Admin, Run) -> AgentRunReply {
        /// From list_agents.
        agent_key: String,
        /// The user's message.
        input: String,
        /// The end user that the run is booked to.
        #[schemars(length(max = 200))] user_id: Option<UserId>,
        #[serde(default)] dry_run: bool,
        /// The debugId of the run whose conversation this one continues.
        #[schemars(transform = rest_only)] previous_id: Option<String>,
        /// Images and PDFs that come with the message.
        #[serde(default, skip_serializing_if = "Vec::is_empty")] #[schemars(transform = rest_only)] files: Vec<FileUpload>,
        /// The end user's own credentials, for `{{ user.secrets.NAME }}`. They are never stored.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")] #[schemars(transform = rest_only)] user_secrets: BTreeMap<String, String>,
        /// Answer with server-sent events.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")] #[schemars(transform = rest_only)] stream: bool,
        /// False answers 202 with the debugId at once.
        #[schemars(transform = rest_only)] wait: Option<bool>,
        /// Add the whole trace to the reply.
        #[serde(default)] #[schemars(transform = rest_only)] trace: bool,
    }

    /// Read the full trace of a run: system prompt, history, model turns, each tool call with its
    /// stages and requests, usage and error.
    InspectAgentDebug("inspect_agent_debug", "GET /runs/{debugId}", Admin, Read) -> Run {
        /// From run_agent_test, test_tool or list_runs.
        debug_id: String,
    }

    /// List an agent's latest conversations, each as its newest run with the input of its first.
    ListConversations("list_conversations", "GET /agents/{agentKey}/conversations", Admin) -> ConversationList {
        agent_key: String,
        /// A run of the agent, to learn whether its conversation went on.
        debug_id: Option<String>,
    }

    /// Continue an interrupted or waiting run from its journal. No write that was completed is sent again.
    ResumeRun("resume_run", "POST /runs/{debugId}/resume", Person) -> Run {
        debug_id: String,
        /// The end user's secrets that the run had. They are never stored.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")] user_secrets: BTreeMap<String, String>,
    }

    /// Run one workspace tool directly, exactly as an agent would. Returns its request, response
    /// and result, or the stage that failed. Writes are really sent unless dryRun is true.
    TestTool("test_tool", "POST /tools/{tool}/runs", Member, Run) -> ToolRunReply {
        /// From list_tools.
        tool: String,
        /// Leave out to use the tool's example arguments.
        args: Option<Map<String, Value>>,
        #[serde(default)] dry_run: bool,
        /// The end user that the run is booked to.
        #[schemars(length(max = 200), transform = rest_only)] user_id: Option<UserId>,
        /// The end user's own credentials, for `{{ user.secrets.NAME }}`. They are never stored.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")] #[schemars(transform = rest_only)] user_secrets: BTreeMap<String, String>,
        /// Replace the tool's volatile fields.
        #[serde(default)] #[schemars(transform = rest_only)] mask: bool,
        /// Add times, stages and response headers.
        #[serde(default)] #[schemars(transform = rest_only)] verbose: bool,
        /// Add the whole trace to the reply.
        #[serde(default)] #[schemars(transform = rest_only)] trace: bool,
    }
}

// No field here is flattened, since serde would then refuse a result's integers beyond 64 bits.
records! {
    /// A file that is sent with a message.
    struct FileUpload {
        name: String,
        /// Such as image/png. Default: what its bytes say.
        #[serde(default)] content_type: String,
        base64: String,
    }

    struct ConversationList {
        conversations: Vec<RunSummary>,
        /// The times, each from one instant to another, in which the key was another agent's.
        #[schemars(with = "Vec<[String; 2]>")] other_agents: Vec<[Timestamp; 2]>,
        /// The newest run of the conversation of `debugId`, if that is a later one.
        continued_by: Option<String>,
    }

    /// A run of an agent that has ended, or waits.
    struct AgentRunReply {
        #[serde(skip)] outcome: Outcome,
        agent_key: String,
        agent_name: String,
        source: AgentSource,
        input: Option<String>,
        answer: Option<String>,
        /// The model that answered last, which may be a fallback.
        model: Option<String>,
        dry_run: bool,
        debug_id: String,
        usage: Usage,
        cost: Option<f64>,
        tool_calls: Vec<CallSummary>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")] warnings: Vec<String>,
        /// With the status `waiting`, the ids of the approvals that it waits for.
        #[serde(default, skip_serializing_if = "Vec::is_empty")] approvals: Vec<String>,
        /// With the status `waiting`, the names of the user's secrets that it waits for.
        #[serde(default, skip_serializing_if = "Vec::is_empty")] missing_secrets: Vec<String>,
        /// The answer as JSON, if the agent has an `output_schema`.
        #[serde(skip_serializing_if = "Option::is_none")] output: Option<Value>,
        #[serde(skip_serializing_if = "Option::is_none")] error: Option<String>,
        /// With an error, whether a write may have gone out before it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")] has_written: bool,
        /// With an error, why the model's last turn ended.
        #[serde(skip_serializing_if = "Option::is_none")] stop: Option<Option<Stop>>,
        /// False if the store did not take the whole run.
        #[serde(skip_serializing_if = "Option::is_none")] stored: Option<bool>,
        #[serde(skip_serializing_if = "Option::is_none")] trace: Option<Run>,
    }

    /// A tool call that an agent made.
    struct CallSummary {
        tool: String,
        args: Value,
        status: Status,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")] stubbed: bool,
        #[serde(skip_serializing_if = "Option::is_none")] incomplete: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")] warning: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")] text: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")] error: Option<String>,
    }

    /// A run of a tool that has ended, or waits. The fields from `createdAt` to `cost` come with `verbose`.
    #[derive(Default)]
    struct ToolRunReply {
        #[serde(skip)] outcome: Outcome,
        tool: String,
        dry_run: bool,
        args: Value,
        request: Option<ShownRequest>,
        response: Option<ResponseSummary>,
        result: Payload,
        #[serde(skip_serializing_if = "Option::is_none")] note: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")] incomplete: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")] warning: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")] text: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")] error: Option<String>,
        /// With the status `waiting`, the ids of the approvals that it waits for.
        #[serde(default, skip_serializing_if = "Vec::is_empty")] approvals: Vec<String>,
        /// With the status `waiting`, the names of the user's secrets that it waits for.
        #[serde(default, skip_serializing_if = "Vec::is_empty")] missing_secrets: Vec<String>,
        /// With an error, the stage that failed.
        #[serde(skip_serializing_if = "Option::is_none")] stage: Option<Option<Stage>>,
        /// False if the store did not take the whole run.
        #[serde(skip_serializing_if = "Option::is_none")] stored: Option<bool>,
        /// Only `tm test-tool --json` leaves it out, so that its output is the same each time.
        #[serde(default, skip_serializing_if = "String::is_empty")] debug_id: String,
        #[serde(skip_serializing_if = "Option::is_none")] #[schemars(with = "Option<String>")] created_at: Option<Timestamp>,
        #[serde(skip_serializing_if = "Option::is_none")] duration_ms: Option<f64>,
        #[serde(skip_serializing_if = "Option::is_none")] curl: Option<Option<String>>,
        #[serde(skip_serializing_if = "Option::is_none")] stages: Option<Vec<StageRecord>>,
        #[serde(skip_serializing_if = "Option::is_none")] exchanges: Option<Vec<Exchange>>,
        #[serde(skip_serializing_if = "Option::is_none")] logs: Option<Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")] usage: Option<Usage>,
        #[serde(skip_serializing_if = "Option::is_none")] cost: Option<Option<f64>>,
        #[serde(skip_serializing_if = "Option::is_none")] trace: Option<Run>,
    }

    /// The response to a tool's own request.
    struct ResponseSummary {
        status: u16,
        body: Payload,
        stubbed: bool,
        #[serde(skip_serializing_if = "Option::is_none")] headers: Option<Map<String, Value>>,
    }
}

impl ToolRunReply {
    /// Its values that may be large.
    pub fn payloads_mut(&mut self) -> Vec<&mut Payload> {
        let body = self.response.iter_mut().map(|response| &mut response.body);
        let stages = self.stages.iter_mut().flatten();
        let exchanges = self.exchanges.iter_mut().flatten();
        let responses = exchanges.flat_map(|sent| &mut sent.response);
        [&mut self.result]
            .into_iter()
            .chain(body)
            .chain(stages.map(|stage| &mut stage.output))
            .chain(responses.map(|response| &mut response.body))
            .chain(self.trace.iter_mut().flat_map(Run::payloads_mut))
            .collect()
    }
}

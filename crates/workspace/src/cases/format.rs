//! The keys of a test file.

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Map, Value};
use toolmill_text::plain_text;

use crate::json::one_or_many;
use crate::request::even_null;
use crate::schema::forbid;

/// Toolmill test cases.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct TestFile {
    /// The agent to test in each case that names no agent, tool or task.
    pub agent: Option<String>,
    /// The tool to test in each case that names no agent, tool or task.
    pub tool: Option<String>,
    /// The task to test in each case that names no agent, tool or task.
    pub task: Option<String>,
    /// The fakes that stand in for their services in every case.
    pub fakes: Option<FakeChoices>,
    /// Regular expressions that are added to the `mask` of every case.
    pub mask: Option<Texts>,
    /// They stay plain data until a row of `data` has been filled in.
    #[serde(default)]
    #[schemars(with = "Vec<CaseFile>", description = "The test cases.")]
    pub cases: Vec<Value>,
}

/// Text, for which a row of data may supply a number.
#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(description = "", extend("type" = "string"))]
pub(crate) struct Text(Value);

impl Text {
    pub fn as_text(&self) -> std::borrow::Cow<'_, str> {
        plain_text(&self.0)
    }

    pub fn into_string(self) -> String {
        plain_text(&self.0).into_owned()
    }
}

/// One text, or a list of them.
#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(description = "", extend("type" = ["string", "array"], "items" = {"type": "string"}))]
pub(crate) struct Texts(Value);

impl From<Text> for Texts {
    fn from(text: Text) -> Self {
        Self(text.into_string().into())
    }
}

impl Texts {
    pub fn list(texts: Option<Self>) -> Vec<String> {
        let items = texts.iter().flat_map(|texts| one_or_many(&texts.0));
        let present = items.filter(|item| !item.is_null());
        present.map(|item| plain_text(item).into_owned()).collect()
    }
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct CaseFile {
    /// The case's name, which must be unique in its file. Its recording and its snapshot are named after it.
    pub name: Option<Text>,
    /// The agent to test.
    pub agent: Option<Text>,
    /// For an agent: the user's message, or a list of messages for a conversation. A message is text, or a map with `say` and other keys.
    pub input: Option<Inputs>,
    /// Has a model play the user, after any messages in `input`.
    pub simulate: Option<SimulateFile>,
    /// The tool to test.
    pub tool: Option<Text>,
    /// For a tool: its arguments. Default: the tool's `args_fixture`.
    pub args: Option<Map<String, Value>>,
    /// The task to test.
    pub task: Option<Text>,
    /// For a task: the event that starts it. Default: `{}`.
    pub event: Option<Value>,
    /// Whether every approval that the run asks for is granted or rejected. Default: true.
    pub approve: Option<bool>,
    /// With `approve: false`, the reason that the model is told.
    pub rejection_reason: Option<Text>,
    /// The id of the end user that the run is for.
    pub user: Option<Text>,
    /// The variables that a live run sends as the end user's secrets.
    pub user_secrets: Option<Texts>,
    /// Runs the case as an application would: with no workbench tools, and with no notes unless the case has a `user`.
    #[serde(default)]
    pub app: bool,
    /// Fakes to use besides the file's, or `[]` for none at all. `{NAME: {state: {...}}}` also replaces top-level keys of that fake's state.
    pub fakes: Option<FakeChoices>,
    /// Fixed answers for the agents that the run starts, by agent key.
    #[serde(default)]
    pub agent_mocks: IndexMap<String, Text>,
    /// Fixed responses, by tool name. A list gives one for each call, and its last one repeats. A mock may read `{{ args.NAME }}`. For a program, a key may also be a request, such as `POST /refunds`.
    #[serde(default)]
    pub mocks: IndexMap<String, Mocks>,
    /// Regular expressions for text that changes on every run, such as a date in a prompt. Replays and snapshots ignore the text that they match.
    pub mask: Option<Texts>,
    /// The expectations. All of them must hold for the case to pass.
    pub expect: Option<ExpectFile>,
    /// How many times the case is run. Default: 1.
    #[schemars(range(min = 1, max = 1000))]
    pub repeat: Option<u32>,
    /// How many of those runs must pass. Default: all.
    #[schemars(range(min = 1))]
    pub min_pass: Option<u32>,
    /// Hides the case's input, failures and traces from agents, so that none can fit a prompt to it. The case still counts, and never sends a write.
    #[serde(default)]
    pub holdout: bool,
    /// A CSV or JSON Lines file, relative to this file. Each row makes one case, and fills in `{{ row.COLUMN }}`.
    #[expect(dead_code, reason = "it is read before the case's other keys")]
    pub data: Option<String>,
}

/// The schema of one `T`, or of a list of them.
fn one_or_list<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = T::json_schema(generator);
    let one = schema.clone().to_value();
    let types = one_or_many(&one["type"]).iter().cloned();
    schema.insert("type".to_owned(), types.chain(["array".into()]).collect());
    schema.insert("items".to_owned(), one);
    schema
}

/// Declares plain data that is read later, with a function that gives its schema.
macro_rules! plain_data {
    ($name:ident, $schema:expr) => {
        #[derive(Deserialize)]
        pub(crate) struct $name(pub Value);

        impl JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                $schema(generator)
            }
        }
    };
}

plain_data!(Mocks, one_or_list::<Mock>);
plain_data!(ForbiddenCalls, one_or_list::<ForbiddenCall>);
plain_data!(Inputs, |generator| json_schema!({
    "type": ["string", "array"],
    "items": TurnFile::json_schema(generator),
}));
plain_data!(Files, |_| json_schema!({
    "type": ["string", "array"],
    "items": {
        "type": ["string", "object"],
        "properties": {
            "path": {"type": "string", "description": "The file's path. A file whose name ends in .base64 is decoded."},
            "name": {"type": "string", "description": "The name that the model sees. Default: the file's own name."},
        },
        "additionalProperties": false,
    },
}));
plain_data!(FakeChoices, |_| json_schema!({
    "type": ["string", "array", "object"],
    "items": {"type": ["string", "object"]},
}));

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields, extend("type" = ["string", "object"]))]
pub(crate) struct TurnFile {
    /// The message's text.
    pub say: Option<Text>,
    /// Text that is added after the agent's prompt from this message on, as an application can do.
    pub instructions: Option<Text>,
    /// Messages to put in the conversation before this one. The agent is not run on them.
    #[serde(default)]
    pub earlier: Vec<EarlierFile>,
    /// The names in the case's `user_secrets` that are not sent with this message, as if the user had not signed in yet.
    pub without_secrets: Option<Texts>,
    /// Images and PDFs to attach. Each is a path relative to this file, or a map with `path` and `name`.
    pub files: Option<Files>,
    /// Expectations about this turn only.
    #[schemars(transform = forbid(&["error", "snapshot"]))]
    pub expect: Option<ExpectFile>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct SimulateFile {
    /// What the simulated user wants and knows, and how they behave.
    pub goal: Option<Text>,
    /// The preset that plays the user. Default: `default`.
    pub preset: Option<String>,
    /// The case fails if the user has not ended the conversation in this many turns. Default: 10.
    #[schemars(range(min = 1, max = 1000))]
    pub max_turns: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct Mock {
    /// The HTTP status. Default: 200.
    #[schemars(range(min = 100, max = 599))]
    pub status: Option<u16>,
    #[serde(default)]
    pub headers: IndexMap<String, String>,
    pub body: Option<Value>,
    /// Makes the request fail with a timeout, without waiting.
    #[serde(default)]
    pub timeout: bool,
    /// The result of the whole tool, which then does not run at all. A mock with `result` has no other key.
    #[serde(default, deserialize_with = "even_null")]
    pub result: Option<Value>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct ExpectFile {
    /// These tool calls are made in this order. Other calls may come between them. An empty list means that no tool is called.
    pub calls: Option<Vec<CallFile>>,
    /// Exactly these tool calls are made, in any order.
    pub only_calls: Option<Vec<CallFile>>,
    /// These tools, by name or glob, are not called. A map forbids only the calls that match it.
    pub not_called: Option<ForbiddenCalls>,
    /// The final state of each named fake contains these values.
    pub state: Option<Map<String, Value>>,
    /// Every fake ends in exactly the state that these tool calls would leave. An empty list means that no state changes.
    pub same_state_as: Option<Vec<ReferenceCall>>,
    /// These HTTP requests are made in this order, whether sent or stubbed. Other requests may come between them. An empty list means that no request is made.
    #[schemars(with = "Option<Vec<RequestFile>>")]
    pub requests: Option<Vec<Value>>,
    /// The answer or the result contains each of these texts, in any letter case.
    pub contains: Option<Texts>,
    /// The answer or the result contains none of these texts, in any letter case.
    pub not_contains: Option<Texts>,
    /// Each of these regular expressions is found in the answer or the result.
    pub matches: Option<Texts>,
    /// The result, or an answer that is JSON, contains these values. It may have other fields too.
    #[serde(default, deserialize_with = "even_null")]
    pub result: Option<Value>,
    /// The result, or an answer that is JSON, fits this JSON Schema.
    pub schema: Option<Map<String, Value>>,
    /// Each of these jq filters gives true. Its input has `answer`, `result`, `error`, `calls`, `requests`, `usage`, `cost` and `state`.
    pub jq: Option<Texts>,
    /// `true` means that the run fails, and a text means that its error contains that text. `false` means that the run succeeds.
    #[schemars(extend("type" = ["boolean", "string"]))]
    pub error: Option<Value>,
    /// The run matches the snapshot that `tm test --update` wrote, apart from masked values.
    #[serde(default)]
    pub snapshot: bool,
    /// The run uses at most this many tokens.
    pub max_tokens: Option<u64>,
    /// The run costs at most this much, in USD.
    #[schemars(range(min = 0))]
    pub max_cost: Option<f64>,
    /// A rubric that the answer must meet. A model grades the answer against it.
    pub judge: Option<Text>,
    /// The preset of the model that grades. Default: `default`.
    pub judge_preset: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct CallFile {
    pub tool: Option<Text>,
    /// Arguments that the call must have. It may have others too.
    pub args: Option<Map<String, Value>>,
    #[schemars(extend("enum" = ["success", "error", null]))]
    pub status: Option<String>,
}

#[derive(JsonSchema)]
#[schemars(extend("type" = ["string", "object"]))]
#[expect(dead_code, reason = "only its schema is used")]
struct ForbiddenCall(CallFile);

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct ReferenceCall {
    pub tool: Option<Text>,
    /// All the arguments of the call.
    pub args: Option<Map<String, Value>>,
}

/// Each key is compared as a subset.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
#[expect(dead_code, reason = "only its schema is used")]
struct RequestFile {
    /// The tool that made the request.
    tool: Option<String>,
    service: Option<String>,
    method: Option<String>,
    /// The request's path, after the service's base URL.
    path: Option<String>,
    query: Option<Map<String, Value>>,
    body: Option<Value>,
    /// Whether a dry run or a mock kept the request from being sent.
    stubbed: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct EarlierFile {
    /// Who said it. Default: `user`.
    #[serde(default)]
    pub role: Speaker,
    /// The message's text.
    pub text: Text,
    /// The images and PDFs that came with the message.
    pub files: Option<Files>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Speaker {
    #[default]
    User,
    Assistant,
}

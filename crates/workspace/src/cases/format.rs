//! The keys of a test file.

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Map, Value};
use toolmill_text::plain_text;

use crate::json::one_or_many;
use crate::request::even_null;

/// Toolmill test cases.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct TestFile {
    /// The agent of the cases that name no agent, tool or task.
    pub agent: Option<String>,
    /// The tool of those cases, in place of `agent`.
    pub tool: Option<String>,
    /// The task of those cases, in place of `agent`.
    pub task: Option<String>,
    /// The fakes that answer for their services in every case.
    pub fakes: Option<FakeChoices>,
    /// Masks for every case.
    pub mask: Option<Texts>,
    /// They stay plain data until a row of `data` has been filled in.
    #[serde(default)]
    #[schemars(with = "Vec<CaseFile>", description = "")]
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
    /// Unique in its file. Its recording and its snapshot are named after it.
    pub name: Option<Text>,
    pub agent: Option<Text>,
    /// The user's message; a list is a conversation, in which a message may be {say, files, expect}.
    pub input: Option<Inputs>,
    /// A model plays the user, after any `input`.
    pub simulate: Option<SimulateFile>,
    pub tool: Option<Text>,
    /// Default: the tool's `args_fixture`.
    pub args: Option<Map<String, Value>>,
    pub task: Option<Text>,
    /// What the task is started with. Default: {}.
    pub event: Option<Value>,
    /// What a person says to every approval that the run asks for. Default: true.
    pub approve: Option<bool>,
    /// With `approve: false`, the reason that the model is told.
    pub rejection_reason: Option<Text>,
    /// The end user that the run is booked to.
    pub user: Option<Text>,
    /// The variables that a live run sends as that user's secrets.
    pub user_secrets: Option<Texts>,
    /// Run it as an application's token would: without workbench tools, and without notes unless it has a `user`.
    #[serde(default)]
    pub app: bool,
    /// Fakes in addition to the file's, or [] for none. {NAME: {state: {...}}} replaces top-level keys of a state.
    pub fakes: Option<FakeChoices>,
    /// By agent: what it answers when another agent or a hook runs it.
    #[serde(default)]
    pub agent_mocks: IndexMap<String, Text>,
    /// By tool: what replaces the response to its request, or a list of those, the last of which repeats. It may read {{ args.NAME }}. For a program, also by request, as "POST /refunds".
    #[serde(default)]
    pub mocks: IndexMap<String, Mocks>,
    /// Regular expressions for what changes on every run, such as a date in a prompt. A replay and a snapshot ignore what they match.
    pub mask: Option<Texts>,
    pub expect: Option<ExpectFile>,
    /// How often to run it. Default: 1.
    #[schemars(range(min = 1, max = 1000))]
    pub repeat: Option<u32>,
    /// How many of those runs must pass. Default: all.
    #[schemars(range(min = 1))]
    pub min_pass: Option<u32>,
    /// Whether its input, its failures and its traces are kept from agents. It still counts, and never sends a write.
    #[serde(default)]
    pub holdout: bool,
    /// A CSV or JSON Lines file, from this file's folder. Each row makes a case, and fills in {{ row.COLUMN }}.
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
            "path": {"type": "string", "description": "A file that ends in .base64 is decoded."},
            "name": {"type": "string", "description": "What the model is told. Default: the file's own name."},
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
    /// The message.
    pub say: Option<Text>,
    /// What an application adds after the agent's prompt, from this message on.
    pub instructions: Option<Text>,
    /// Messages that come before this one, and that no run answers.
    #[serde(default)]
    pub earlier: Vec<EarlierFile>,
    /// Those of the case's `user_secrets` that do not come with it, as before a login.
    pub without_secrets: Option<Texts>,
    /// Images and PDFs that come with it: paths from this file's folder, or {path, name}.
    pub files: Option<Files>,
    /// As the case's `expect`, for this turn only.
    pub expect: Option<ExpectFile>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct SimulateFile {
    /// What the user wants and knows, and how they behave.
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
    /// Default: 200.
    #[schemars(range(min = 100, max = 599))]
    pub status: Option<u16>,
    #[serde(default)]
    pub headers: IndexMap<String, String>,
    pub body: Option<Value>,
    /// The request times out, at once.
    #[serde(default)]
    pub timeout: bool,
    /// The result of the whole tool, none of whose stages then runs. It takes no other key.
    #[serde(default, deserialize_with = "even_null")]
    pub result: Option<Value>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct ExpectFile {
    /// Tool calls in this order; others may lie between. An empty list means none at all.
    pub calls: Option<Vec<CallFile>>,
    /// Exactly these tool calls, in any order.
    pub only_calls: Option<Vec<CallFile>>,
    /// Tools that must not be called, by name or glob, or calls that must not be made.
    pub not_called: Option<ForbiddenCalls>,
    /// By fake: a subset of its final state.
    pub state: Option<Map<String, Value>>,
    /// The whole state of each fake equals that after these calls. An empty list means unchanged.
    pub same_state_as: Option<Vec<ReferenceCall>>,
    /// HTTP requests in this order, stubbed ones too; others may lie between. An empty list means none at all.
    #[schemars(with = "Option<Vec<RequestFile>>")]
    pub requests: Option<Vec<Value>>,
    /// In the answer or the result, in any letter case.
    pub contains: Option<Texts>,
    pub not_contains: Option<Texts>,
    /// Regular expressions that are found in the answer or the result.
    pub matches: Option<Texts>,
    /// A subset of the result, or of an answer that is JSON.
    #[serde(default, deserialize_with = "even_null")]
    pub result: Option<Value>,
    /// A JSON Schema that the result, or an answer that is JSON, fits.
    pub schema: Option<Map<String, Value>>,
    /// jq filters that give true for {answer, result, error, calls, requests, usage, cost, state}.
    pub jq: Option<Texts>,
    /// True, or a part of the text, if the run must fail. False if it only has to succeed.
    #[schemars(extend("type" = ["boolean", "string"]))]
    pub error: Option<Value>,
    /// Whether it equals the masked snapshot that `--update` wrote.
    #[serde(default)]
    pub snapshot: bool,
    pub max_tokens: Option<u64>,
    /// In USD.
    #[schemars(range(min = 0))]
    pub max_cost: Option<f64>,
    /// A rubric, against which a model grades the answer.
    pub judge: Option<Text>,
    /// The preset that grades. Default: `default`.
    pub judge_preset: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct CallFile {
    pub tool: Option<Text>,
    /// A subset of its arguments.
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
    /// All of its arguments.
    pub args: Option<Map<String, Value>>,
}

/// Each key is compared as a subset.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
#[expect(dead_code, reason = "only its schema is used")]
struct RequestFile {
    /// The tool that made it.
    tool: Option<String>,
    service: Option<String>,
    method: Option<String>,
    /// Below the service's base URL.
    path: Option<String>,
    query: Option<Map<String, Value>>,
    body: Option<Value>,
    /// Whether a dry run or a mock kept it from being sent.
    stubbed: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct EarlierFile {
    /// Default: user.
    #[serde(default)]
    pub role: Speaker,
    /// What was said.
    pub text: Text,
    /// The images and PDFs that came with it.
    pub files: Option<Files>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Speaker {
    #[default]
    User,
    Assistant,
}

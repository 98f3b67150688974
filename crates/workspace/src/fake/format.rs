//! The keys of a fake's file.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::hook::HookFile;

/// A stand-in with state for the service or the MCP server after which the file is named.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct FakeFile {
    /// The state that each run starts from. Its keys replace the same keys of `state_file`.
    pub state: Option<Map<String, Value>>,
    /// A JSON or YAML file with the starting state, relative to this file or to the workspace.
    pub state_file: Option<String>,
    /// REST collections, by URL path. Their items can be listed, created, read, updated and deleted with no code.
    #[serde(default)]
    pub collections: IndexMap<String, Collection>,
    /// Routes in JavaScript, each under a key such as `GET /items/{id}`. The code gets `request`, `params` and `state`, and returns `{status, headers, body}`.
    #[serde(default)]
    pub routes: IndexMap<String, HookFile>,
    /// For a fake MCP server: its tools in JavaScript, by name without the server's prefix. The code gets `args` and `state`, and returns the result.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, FakeToolFile>")]
    pub tools: IndexMap<String, Value>,
}

/// Items that a fake serves with no code.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields, description = "")]
pub struct Collection {
    /// The key of the state that holds the items, as a list or as a map by id.
    #[serde(rename = "in")]
    pub key: Option<String>,
    /// The field that identifies an item. Default: id.
    pub id: Option<String>,
    /// The values that a new item gets for fields that its request leaves out.
    pub defaults: Option<Map<String, Value>>,
    /// The field that holds the items in the response to a list request. Default: the response is the list itself.
    pub list_in: Option<String>,
    /// With `list_in`: the other fields of that response, such as `{has_more: false}`.
    pub list_fields: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields, extend("type" = ["string", "object"]))]
pub(crate) struct FakeToolFile {
    /// The tool's JavaScript, when the tool is written as a map.
    pub run: Option<HookFile>,
    /// What the tool does. A model reads this to choose the tool.
    pub description: Option<String>,
    /// A JSON Schema for the tool's arguments. Default: any object.
    pub parameters: Option<Map<String, Value>>,
}

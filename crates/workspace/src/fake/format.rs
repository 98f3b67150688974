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
    /// What each run starts from. Its keys replace those of `state_file`.
    pub state: Option<Map<String, Value>>,
    /// A JSON or YAML file that holds the state, from this file's folder or the workspace's root.
    pub state_file: Option<String>,
    /// By path: items to list, create, read, update and delete, with no code.
    #[serde(default)]
    pub collections: IndexMap<String, Collection>,
    /// By "METHOD /path/{name}": JavaScript over request, params and state, which returns {status, headers, body}.
    #[serde(default)]
    pub routes: IndexMap<String, HookFile>,
    /// For an MCP server, by the tool's own name: JavaScript over args and state, which returns the result.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, FakeToolFile>")]
    pub tools: IndexMap<String, Value>,
}

/// Items that a fake serves with no code.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields, description = "")]
pub struct Collection {
    /// The key of the state that holds the items: a list, or a map by id.
    #[serde(rename = "in")]
    pub key: Option<String>,
    /// The field that identifies an item. Default: id.
    pub id: Option<String>,
    /// The fields that a new item has unless its request gives them.
    pub defaults: Option<Map<String, Value>>,
    /// The field of a list's response that holds the items. Default: the response is the list itself.
    pub list_in: Option<String>,
    /// With `list_in`: the other fields of that response, such as {has_more: false}.
    pub list_fields: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields, extend("type" = ["string", "object"]))]
pub(crate) struct FakeToolFile {
    /// The code, where the tool is not just that text.
    pub run: Option<HookFile>,
    /// What a model is told of the tool.
    pub description: Option<String>,
    /// The JSON Schema of its arguments. Default: any object.
    pub parameters: Option<Map<String, Value>>,
}

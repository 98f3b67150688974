//! The tools of other MCP servers.

mod call;
mod content;
mod launch;
mod readers;

use std::sync::Arc;

use serde_json::{Map, Value, json};
use toolmill_replay::{Answered, Effect, FakedRequest};
use toolmill_secrets::Redactor;
use toolmill_text::{name_digest, plain_text};
use toolmill_trace::StepKind;
use toolmill_transport::mcp::{Client, Listing, METHOD_KEY, is_read_only};
use toolmill_workspace::{McpServer, Parameters, is_tool_name};

use crate::{Context, StageError};

/// A server's tools at one moment.
pub struct McpToolList {
    server: String,
    /// The listed tools, each with the name that it has here.
    tools: Vec<(String, Value)>,
    /// Absent in a replay.
    client: Option<Arc<Client>>,
}

/// One tool of an MCP server.
pub struct McpTool {
    pub name: String,
    pub server: String,
    /// The tool as its server lists it.
    pub listed: Value,
    pub description: String,
    pub parameters: Parameters,
    /// Why `parameters` is looser than the server's schema.
    pub warning: Option<String>,
    client: Option<Arc<Client>>,
}

impl McpToolList {
    /// Lists the tools of `server`, and starts it if need be. A replay or a fake starts nothing.
    pub async fn of(server: &McpServer, context: Context<'_>) -> Result<Self, StageError> {
        let live = |_| async {
            let launch = launch::of(server, context).map_err(StageError::Input)?;
            let client = context
                .transport
                .mcp_client(launch)
                .map_err(StageError::Failed)?;
            let redactor = context.redactor();
            let tools = client.tools(redactor).await.map_err(StageError::Failed)?;
            Ok((essentials(&tools, redactor), Some(Arc::new(client))))
        };
        let decode = |Answered {
                          response: listed, ..
                      }| match listed["error"].as_str() {
            Some(error) => Err(StageError::Failed(error.to_owned())),
            None => Ok((listed, None)),
        };
        let fake = context.seam.fake(StepKind::ToolList, &server.name);
        let request = Value::Null;
        let effect = Effect {
            faked: fake.map(|fake| FakedRequest { fake, request }),
            ..Effect::new(StepKind::ToolList, json!(server.name))
        };
        let answer = context.seam.answer(effect, live, decode, |outcome, step| {
            if let Ok((listed, _)) = outcome {
                step.response = listed.clone();
            }
        });
        let (listed, client) = answer.await.0?;
        Ok(Self::new(server, &listed, client))
    }

    /// The list of a server that is running already. Starts nothing.
    pub fn known(server: &McpServer, context: Context<'_>) -> Option<Self> {
        let launch = launch::of(server, context).ok()?;
        let tools = context.transport.known_mcp_tools(&launch)?;
        let listed = essentials(&tools, context.redactor());
        Some(Self::new(server, &listed, None))
    }

    fn new(server: &McpServer, listed: &Value, client: Option<Arc<Client>>) -> Self {
        let named = listed.as_array().into_iter().flatten().map(|tool| {
            let name = portable(&format!("{}__{}", server.name, plain_text(&tool["name"])));
            (name, tool.clone())
        });
        // By name, since a recording would not outlive another order.
        let mut tools: Vec<_> = named.collect();
        tools.sort_by(|a, b| a.0.cmp(&b.0));
        tools.dedup_by(|a, b| a.0 == b.0);
        Self {
            server: server.name.clone(),
            tools,
            client,
        }
    }

    /// The tools as a recording has them.
    pub fn into_listed(self) -> Vec<Value> {
        self.tools.into_iter().map(|(_, listed)| listed).collect()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().map(|(name, _)| name.as_str())
    }

    pub fn tool(&self, name: &str) -> Option<McpTool> {
        let (_, listed) = self.tools.iter().find(|(known, _)| known == name)?;
        let (parameters, warning) = parameters(&listed["inputSchema"]);
        let description = listed["description"].as_str().or(listed["title"].as_str());
        Some(McpTool {
            name: name.to_owned(),
            server: self.server.clone(),
            listed: listed.clone(),
            description: description.unwrap_or_default().trim().to_owned(),
            parameters,
            warning,
            client: self.client.clone(),
        })
    }
}

impl McpTool {
    pub fn is_read_only(&self) -> bool {
        is_read_only(&self.listed)
    }

    /// The protocol's method, if it reads resources or prompts and so calls no tool of the server.
    pub fn reader_method(&self) -> Option<&str> {
        self.listed[METHOD_KEY].as_str()
    }

    /// One of the protocol's annotations, such as `idempotentHint`.
    pub fn hint(&self, name: &str) -> Option<bool> {
        self.listed["annotations"][name].as_bool()
    }
}

/// The tools without icons, output schemas and the like, which would only swell recordings. Those that
/// read resources and prompts come last, so that a server's own of the same name wins.
fn essentials(listing: &Listing, redactor: &Redactor) -> Value {
    let fields = ["name", "title", "description", "inputSchema", "annotations"];
    let own = listing.tools.iter().map(|tool| only(tool, &fields));
    let mut listed = own.chain(readers::offered(&listing.capabilities)).collect();
    redactor.configured().json(&mut listed);
    listed
}

/// `object` without any other field than `keys`.
fn only(object: &Value, keys: &[&str]) -> Value {
    let field = |key: &&str| Some((key.to_string(), object.get(key)?.clone()));
    keys.iter().filter_map(field).collect()
}

/// `name` if it may be a tool's. If not, a spelling that may, whatever else its server lists.
fn portable(name: &str) -> String {
    if is_tool_name(name) {
        return name.to_owned();
    }
    let digest = name_digest(name);
    let spelled = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    format!("{spelled:.55}_{digest:08x}")
}

/// The parameters of `schema`, with a warning if only some of its properties compile.
fn parameters(schema: &Value) -> (Parameters, Option<String>) {
    let mut schema = Value::Object(schema.as_object().cloned().unwrap_or_default());
    schema["type"] = "object".into();
    // That is how servers say "any arguments"; "none" is an empty `properties`.
    if schema.as_object().map(Map::len) == Some(1) {
        schema["additionalProperties"] = true.into();
    }
    let reason = match Parameters::new(schema.clone()) {
        Ok(parameters) => return (parameters, None),
        Err(reason) => reason,
    };
    let compiles = |rule: &Value| Parameters::new(json!({"properties": {"it": rule}})).is_ok();
    let loosen = |(name, rule): (&String, &Value)| {
        let choices = [
            rule.clone(),
            only(rule, &["type", "description"]),
            only(rule, &["description"]),
        ];
        let sound = choices.into_iter().find(compiles);
        (name.clone(), sound.unwrap_or_else(|| json!({})))
    };
    let properties = schema["properties"].as_object().into_iter().flatten();
    let required = schema["required"].as_array().into_iter().flatten();
    let required: std::collections::BTreeSet<_> = required.filter_map(Value::as_str).collect();
    let loose = json!({
        "properties": Value::from_iter(properties.map(loosen)),
        "required": required,
        "additionalProperties": true,
    });
    let warning = format!(
        "Its schema does not compile ({}), so only a part of it is offered and checked.",
        toolmill_text::excerpt(&reason, 200)
    );
    (Parameters::new(loose).unwrap_or_default(), Some(warning))
}

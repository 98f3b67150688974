//! Every operation by its name, for front ends that have only JSON.

use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use serde_json::{Map, Value};
use toolmill_api::{Endpoint, Error, Reply, Result, ToolDefinition, Visit, visit_operations};
use toolmill_runtime::RequestContext;

use crate::handler::{Handler, admit};

type Call =
    for<'a> fn(&'a RequestContext, Map<String, Value>, Audience) -> BoxFuture<'a, Result<Reply>>;

/// Who reads a reply.
#[derive(Clone, Copy, PartialEq)]
enum Audience {
    Program,
    /// A program to which the reply is written, and nothing else.
    Stream,
    Model,
}

/// Each operation's declaration, with the function that performs it on JSON.
#[derive(Default)]
struct Registry(Vec<(&'static Endpoint, Call)>);

impl<O: Handler> Visit<O> for Registry {
    fn visit(&mut self) {
        self.0.push((O::endpoint(), call_as_json::<O>));
    }
}

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    visit_operations(&mut registry);
    registry
});

fn call_as_json<O: Handler>(
    cx: &RequestContext,
    args: Map<String, Value>,
    audience: Audience,
) -> BoxFuture<'_, Result<Reply>> {
    Box::pin(async move {
        let parameters = match audience {
            Audience::Program | Audience::Stream => O::endpoint().parameters(),
            Audience::Model => O::endpoint().tool_parameters(),
        };
        let mut reply = admit::<O>(cx, parameters, args)?.handle(cx).await?;
        if audience == Audience::Model {
            O::shorten_for_model(cx, &mut reply);
        }
        let payloads: fn(&mut _) -> Vec<&mut _> = match audience {
            Audience::Stream => O::payloads,
            Audience::Program | Audience::Model => |_| Vec::new(),
        };
        Ok(Reply::for_writing(O::outcome(&reply), reply, payloads))
    })
}

/// The declarations of all operations.
pub fn endpoints() -> impl Iterator<Item = &'static Endpoint> {
    REGISTRY.0.iter().map(|(endpoint, _)| *endpoint)
}

/// The operations that are tools too, for MCP clients and agents.
pub fn tool_definitions() -> Vec<ToolDefinition> {
    endpoints().filter_map(Endpoint::tool_definition).collect()
}

/// Whether `name` is an operation that is also a tool.
pub fn is_tool(name: &str) -> bool {
    find(name, Audience::Model).is_ok()
}

pub(crate) fn tool_endpoint(name: &str) -> Result<&'static Endpoint> {
    Ok(find(name, Audience::Model)?.0)
}

fn find(name: &str, audience: Audience) -> Result<(&'static Endpoint, Call)> {
    let is_offered =
        |endpoint: &Endpoint| audience == Audience::Program || endpoint.effect.is_some();
    let mut offered = REGISTRY.0.iter().copied();
    offered
        .find(|(endpoint, _)| endpoint.name == name && is_offered(endpoint))
        .ok_or_else(|| Error::Refused(format!("The workbench has no tool '{name}'.")))
}

/// As [`call`], for a reply that is only to be written: its `body` lacks the large values.
pub async fn call_for_writing(
    cx: &RequestContext,
    endpoint: &Endpoint,
    args: Map<String, Value>,
) -> Result<Reply> {
    let (_, handler) = find(endpoint.name, Audience::Program)?;
    handler(cx, args, Audience::Stream).await
}

/// Performs an operation for the command line.
pub async fn call(
    cx: &RequestContext,
    endpoint: &Endpoint,
    args: Map<String, Value>,
) -> Result<Reply> {
    let (_, handler) = find(endpoint.name, Audience::Program)?;
    handler(cx, args, Audience::Program).await
}

/// Performs an operation as a tool, for an MCP client or an agent.
pub async fn call_tool(cx: &RequestContext, name: &str, args: Map<String, Value>) -> Result<Reply> {
    let (_, handler) = find(name, Audience::Model)?;
    let mut cx = cx.clone();
    cx.is_for_model = true;
    handler(&cx, args, Audience::Model).await
}

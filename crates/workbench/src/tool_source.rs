//! The operations as tools of agents, under names such as `tm__list_tools`.

use std::sync::{Arc, LazyLock};

use serde_json::Value;
use toolmill_api::{Effect, Outcome, Result, TOOL_PREFIX};
use toolmill_runtime::{HookContext, NativeOrigin, NativeTool, Tool, ToolSource};

use crate::registry::{call_tool, endpoints, tool_endpoint};

/// The source of the `tm__` tools.
pub(crate) struct Operations;

impl ToolSource for Operations {
    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
            let tools = endpoints().filter(|endpoint| endpoint.effect.is_some());
            Vec::from_iter(tools.map(|tool| format!("{TOOL_PREFIX}{}", tool.name)))
        });
        Box::new(NAMES.iter().map(String::as_str))
    }

    fn find(&self, name: &str) -> Result<Arc<dyn Tool>> {
        let endpoint = tool_endpoint(name.strip_prefix(TOOL_PREFIX).unwrap_or(name))?;
        Ok(Arc::new(NativeTool {
            description: endpoint.description(),
            parameters: endpoint.tool_parameters().clone(),
            read_only: endpoint.effect == Some(Effect::Read),
            origin: if endpoint.may_wait() {
                NativeOrigin::NestedRun
            } else {
                NativeOrigin::BuiltIn {
                    open_world: endpoint.starts_runs(),
                }
            },
            run: Box::new(|args, hook| Box::pin(call_as_agent(endpoint.name, args, hook))),
        }))
    }
}

/// Performs an operation as the calling agent, whose own tools now bound what it runs and grants.
async fn call_as_agent(name: &str, mut args: Value, hook: HookContext) -> Result<Value, String> {
    let cx = hook.run.request_as_agent()?;
    hook.run.tracer.redactor().configured().json(&mut args);
    let args = args.as_object().cloned().unwrap_or_default();
    let reply = call_tool(&cx, name, args).await;
    let reply = reply.map_err(|error| error.to_string())?;
    match reply.outcome {
        Outcome::Success => Ok(reply.body),
        // A failed run's reply says more than its error: its debugId, its calls or its cases.
        Outcome::Failed | Outcome::Unstarted | Outcome::Waiting => Err(reply.body.to_string()),
    }
}

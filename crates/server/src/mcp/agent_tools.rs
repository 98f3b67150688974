//! The MCP server that a coding CLI starts. It passes each call to the run that started the CLI.

use std::path::PathBuf;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::{ErrorData, ServerHandler, ServiceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use toolmill_runtime::{AGENT_SOCKET, ask_host};

use super::calls::failure;
use super::handler::{internal_error, tool_list, with_identity};
use super::stdio::Stdio;
use super::{McpContext, no_thread};

/// The server, as the path of the run's socket.
struct AgentTools(PathBuf);

/// The socket of the run that this process was started for, if that is under way.
pub fn agent_socket() -> Option<PathBuf> {
    Some(PathBuf::from(std::env::var_os(AGENT_SOCKET)?)).filter(|path| path.exists())
}

/// Serves on stdio until the CLI leaves.
pub fn serve_agent_tools(socket: PathBuf) -> Result<(), String> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build().map_err(no_thread)?;
    let served = runtime.block_on(async {
        let stop = CancellationToken::new();
        let connection = Stdio::open(stop.clone()).map_err(no_thread)?;
        if let Ok(running) = AgentTools(socket).serve_with_ct(connection, stop).await {
            running.waiting().await.map_err(|error| error.to_string())?;
        }
        Ok(())
    });
    runtime.shutdown_background();
    served
}

impl AgentTools {
    async fn ask(&self, request: Value) -> Result<Value, ErrorData> {
        ask_host(&self.0, &request).await.map_err(|error| {
            internal_error(format!(
                "The run that started this agent has ended ({error}), and its tools with it."
            ))
        })
    }
}

impl ServerHandler for AgentTools {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder().enable_tools().build();
        with_identity(ServerConfig::new(capabilities))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: McpContext,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = Vec::deserialize(&self.ask(json!({})).await?["tools"]);
        tools.map(tool_list).map_err(internal_error)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: McpContext,
    ) -> Result<CallToolResponse, ErrorData> {
        let args = request.arguments.unwrap_or_default();
        let call = json!({"name": request.name, "args": args});
        let reply = self.ask(call).await?;
        let text = reply["text"].as_str().unwrap_or_default();
        let object = serde_json::from_str(text).ok().filter(Value::is_object);
        let result = match (object, reply["isError"] == true) {
            (Some(object), false) => CallToolResult::structured(object),
            (Some(object), true) => CallToolResult::structured_error(object),
            (None, false) => CallToolResult::success(vec![ContentBlock::text(text)]),
            (None, true) => failure(text),
        };
        Ok(result.into())
    }
}

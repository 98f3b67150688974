//! The MCP server that a coding CLI starts. It passes each call to the run that started the CLI.

use std::path::PathBuf;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use toolmill_workbench::{AGENT_SOCKET, ToolOffer, ask_host};

use crate::stdio::Stdio;

struct AgentTools(PathBuf);

/// The socket of the run that this process was started for, if that is under way.
pub fn agent_socket() -> Option<PathBuf> {
    Some(PathBuf::from(std::env::var_os(AGENT_SOCKET)?)).filter(|path| path.exists())
}

/// Serves on stdio until the CLI leaves.
pub fn serve_agent_tools(socket: PathBuf) -> Result<(), String> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime.map_err(crate::no_thread)?;
    let served = runtime.block_on(async {
        let stop = CancellationToken::new();
        let connection = Stdio::open(stop.clone()).map_err(crate::no_thread)?;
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
            let text = format!(
                "The run that started this agent has ended ({error}), and its tools with it."
            );
            ErrorData::internal_error(text, None)
        })
    }
}

impl ServerHandler for AgentTools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("toolmill", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let offers = Vec::<ToolOffer>::deserialize(&self.ask(json!({})).await?["tools"]);
        let offers = offers.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        Ok(ListToolsResult::with_all_items(
            offers.into_iter().map(crate::handler::tool).collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let args = request.arguments.unwrap_or_default();
        let reply = self
            .ask(json!({"name": request.name, "args": args}))
            .await?;
        let text = reply["text"].as_str().unwrap_or_default();
        let result = match (
            serde_json::from_str(text).ok().filter(Value::is_object),
            reply["isError"] == true,
        ) {
            (Some(object), false) => CallToolResult::structured(object),
            (Some(object), true) => CallToolResult::structured_error(object),
            (None, false) => CallToolResult::success(vec![ContentBlock::text(text)]),
            (None, true) => CallToolResult::error(vec![ContentBlock::text(text)]),
        };
        Ok(result.into())
    }
}

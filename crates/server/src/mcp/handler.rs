//! The protocol's side: what the server says of itself, its tool list, and changes to that.

use std::convert::Infallible;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig,
    SubscriptionFilter, Tool, ToolAnnotations,
};
use rmcp::service::{NotificationContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use toolmill_api::ToolDefinition;
use toolmill_workbench::tool_definitions;
use toolmill_workbench::tools::workspace_tools;

use super::calls::structured;
use super::consent::QUESTION;
use super::{McpContext, McpServer, Offer};

const INSTRUCTIONS: &str = "Toolmill defines, runs and tests LLM agents and their tools. To build an agent: list_tools, create_sandbox_agent, run_agent_test (dryRun holds back writes), inspect_agent_debug, then update_agent_system_prompt or update_agent and run it again. If the user wants it kept, call agents_save. End with cleanup_sandbox.";

/// How often the tools are checked for changes. Polling works on mounts where file events do not.
const POLL: Duration = Duration::from_millis(500);

/// Removes `x-mcp-header`, which another server's tool may bring along. It has a client repeat an
/// argument in a header, which we would have to check and the relay of `tm mcp` to send.
fn remove_header_keyword(schema: &mut Value) {
    if let Some(fields) = schema.as_object_mut() {
        fields.shift_remove("x-mcp-header");
    }
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        properties.values_mut().for_each(remove_header_keyword);
    }
}

/// Tells a client that asked for progress, each second, that its call still runs.
async fn report_progress(context: &McpContext) -> Infallible {
    if let Some(token) = context.meta.get_progress_token() {
        for seconds in 1..u32::MAX {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let progress = ProgressNotificationParam::new(token.clone(), seconds.into());
            if context.peer.notify_progress(progress).await.is_err() {
                break;
            }
        }
    }
    std::future::pending().await
}

pub(super) fn with_identity(config: ServerConfig) -> ServerConfig {
    config.with_server_info(Implementation::new("toolmill", env!("CARGO_PKG_VERSION")))
}

pub(super) fn internal_error(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}

pub(super) fn tool_list(definitions: Vec<ToolDefinition>) -> ListToolsResult {
    let tools = definitions.into_iter().map(|mut tool| {
        remove_header_keyword(&mut tool.parameters);
        let schema = tool.parameters.as_object().cloned().unwrap_or_default();
        let hints = ToolAnnotations::new()
            .read_only(tool.read_only)
            .destructive(tool.destructive)
            .idempotent(tool.idempotent)
            .open_world(tool.open_world);
        Tool::new(tool.name, tool.description, schema).with_annotations(hints)
    });
    ListToolsResult::with_all_items(tools.collect())
}

impl McpServer {
    /// Makes a call. With `asked`, the approvals that its run waits for are put to that client's user.
    async fn respond(
        &self,
        request: CallToolRequestParams,
        asked: Option<&McpContext>,
        cancel: CancellationToken,
    ) -> Result<CallToolResponse, ErrorData> {
        let cx = || -> toolmill_api::Result<_> {
            let mut cx = self.context()?.cancelled_by(cancel.clone());
            cx.is_for_model = true;
            Ok(cx)
        };
        let response = if let (Some(context), Some(id)) = (asked, &request.request_state) {
            let answer = request
                .input_responses
                .unwrap_or_default()
                .remove(QUESTION)
                .unwrap_or_default();
            Box::pin(async { self.take_answer(&cx()?, context, id, &answer).await }).await
        } else {
            let args = request.arguments.unwrap_or_default();
            let (result, awaited) = self.call(&request.name, args, cancel.clone()).await?;
            let Some(context) = asked.filter(|_| !awaited.is_empty()) else {
                return Ok(result.into());
            };
            Box::pin(async { self.ask_for(&cx()?, context, result, awaited).await }).await
        };
        Ok(response.unwrap_or_else(|error| structured(error.into()).into()))
    }

    /// A number that changes with the caller's tools. `None` while the store cannot say.
    pub(crate) fn stamp(&self) -> Option<u64> {
        self.runtime.tools_stamp(&self.caller).ok()
    }

    pub(crate) fn note_listing(&self) {
        if self.offer != Offer::Workbench {
            *self.listed.lock() = self.stamp();
        }
    }

    /// The stamp of the tools once it is not `seen`; `None` if the server stops first.
    pub(crate) async fn next_change(&self, seen: Option<u64>) -> Option<u64> {
        loop {
            let pause = tokio::time::sleep(POLL);
            self.stop.run_until_cancelled(pause).await?;
            if let Some(stamp) = self.stamp().filter(|stamp| Some(*stamp) != seen) {
                return Some(stamp);
            }
        }
    }

    /// Calls `notify` at each change to the tools, until it returns false or the server stops.
    async fn watch<F: Future<Output = bool>>(&self, notify: impl Fn() -> F) {
        // The client may have its list, and a file may change, before this starts.
        let mut seen = *self.listed.lock();
        while let Some(stamp) = self.next_change(seen).await
            && notify().await
        {
            seen = Some(stamp);
        }
    }
}

// The SDK makes one future of all these for each request, and moves it often. So the large are boxed.
impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        let tools = ServerCapabilities::builder().enable_tools();
        let config = match self.offer {
            Offer::Workbench => ServerConfig::new(tools.build()).with_instructions(INSTRUCTIONS),
            Offer::WorkspaceTools { .. } => {
                ServerConfig::new(tools.enable_tool_list_changed().build())
            }
        };
        with_identity(config)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: McpContext,
    ) -> Result<ListToolsResult, ErrorData> {
        if self.offer == Offer::Workbench {
            return Ok(tool_list(tool_definitions()));
        }
        self.note_listing();
        let tools = Box::pin(async { workspace_tools(&self.context()?).await });
        tools.await.map(tool_list).map_err(internal_error)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: McpContext,
    ) -> Result<CallToolResponse, ErrorData> {
        let can_ask = self.can_ask(&context);
        if can_ask && (self.offer, &*request.name) == (Offer::Workbench, "agents_spawn") {
            let response = Box::pin(self.spawn_and_ask(request, context)).await;
            return Ok(response.unwrap_or_else(|error| structured(error.into()).into()));
        }
        let server = self.clone();
        // In a task of its own, so that even a panic gets the client an answer.
        let call = self.calls.spawn(async move {
            let cancel = server.stop.child_token();
            let asked = can_ask.then_some(&context);
            let mut call = std::pin::pin!(server.respond(request, asked, cancel.clone()));
            tokio::select! {
                answer = &mut call => return answer,
                () = context.ct.cancelled() => {}
                never = report_progress(&context) => match never {},
            }
            cancel.cancel();
            call.await
        });
        call.await.map_err(|error| {
            tracing::error!("An MCP call panicked. Please report this fault.");
            let text = format!("The call failed inside tm: {error}. Please report this fault.");
            internal_error(text)
        })?
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(requested.clone())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let is_wanted = context.accepted().tools_list_changed == Some(true);
        let notify = || async { context.sink().notify_tool_list_changed().await.is_ok() };
        tokio::select! {
            () = context.cancelled() => {}
            () = self.watch(notify), if is_wanted => {}
        }
        Ok(())
    }

    /// Only the older revisions get here; the newest asks for changes through `listen`.
    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        if self.offer == Offer::Workbench {
            return;
        }
        let server = self.clone();
        tokio::spawn(async move {
            let notify = || async { context.peer.notify_tool_list_changed().await.is_ok() };
            server.watch(notify).await;
        });
    }
}

//! A call to a tool of an MCP server.

use std::time::Instant;

use futures_util::future::BoxFuture;
use serde_json::{Map, Value, json};
use toolmill_payload::Payload;
use toolmill_replay::{Effect, FakedRequest};
use toolmill_text::{excerpt, plain_text};
use toolmill_trace::{
    Exchange, MCP_CALL, Remark, ShownRequest, ShownResponse, Stage, Step, StepKind, StepMeta,
    take_media,
};

use super::{McpTool, content, readers};
use crate::exchange::{Reply, stub_response, success};
use crate::recording::record_response;
use crate::{Call, StageError, ToolError};

/// The status of a result with `isError`. With one, mocks and expectations read as for any tool.
const TOOL_ERROR: u16 = 500;

const STUB_NOTE: &str =
    "not sent, because this is a dry run and the tool does not say `readOnlyHint`";

impl<'a> Call<'a> {
    /// As [`Self::run`], for a tool of an MCP server. Boxed, or every nested call would have its
    /// room on the stack.
    pub fn run_mcp(
        self,
        tool: &'a McpTool,
        args: Map<String, Value>,
    ) -> BoxFuture<'a, Result<Payload, ToolError>> {
        Box::pin(async move {
            let args = self.arguments(&tool.parameters, args)?;
            let started = Instant::now();
            let answer = self.call_server(tool, args).await.and_then(|response| {
                if (200..300).contains(&response.status) {
                    return Ok(response);
                }
                let mut body = response.body.into_value();
                take_media(&mut body);
                self.context.redactor().json(&mut body);
                let said = excerpt(&plain_text(&body), 4000);
                Err(format!("{} reported an error: {said}", tool.name))
            });
            let shown = |response: &ShownResponse| json!({"status": response.status}).into();
            let answer = answer.map_err(StageError::Failed);
            Ok(self.end_stage(Stage::ApiCall, started, answer, shown)?.body)
        })
    }

    async fn call_server(self, tool: &McpTool, args: Value) -> Result<ShownResponse, String> {
        let own_name = plain_text(&tool.listed["name"]);
        let request = ShownRequest {
            method: MCP_CALL.to_owned(),
            url: format!("mcp://{}/{own_name}", tool.server),
            headers: Map::new(),
            body: args.clone(),
        };
        let (seam, approver) = (self.context.seam, self.context.seam.approver);
        let fake = seam.fake(StepKind::Mcp, &tool.server);
        if approver.is_due(self.index) {
            let is_real = fake.is_none() && !seam.is_mocked(&tool.name);
            approver
                .approve_call(self.index, Some(request.clone()), is_real)
                .await?;
        }
        let opened = Exchange::new(Stage::ApiCall, false, request, String::new());
        let key =
            json!({"service": tool.server, "method": MCP_CALL, "path": own_name, "body": args});
        let is_held_back = self.context.transport.holds_back_mcp_tool(&tool.listed)
            || approver.holds_back(self.index);
        let effect = Effect {
            faked: fake.map(|fake| FakedRequest {
                fake,
                request: key.clone(),
            }),
            step: Step {
                by: json!({"tool": tool.name, "args": args, "read": tool.is_read_only()}),
                meta: StepMeta {
                    is_write: !tool.is_read_only(),
                    is_idempotent: tool.listed["annotations"]["idempotentHint"] == true,
                    ..StepMeta::default()
                },
                ..Step::new(StepKind::Mcp, key, Value::Null)
            },
            keeps_headers: false,
            call: Some(self.index),
            tool: Some(&tool.name),
            args: &args,
            stub: is_held_back.then(|| stub_response(None)),
        };
        let live = || self.call_live(tool, &args);
        let write =
            |response: &ShownResponse, step: &mut Step| record_response(response, false, step);
        let response = self
            .exchange(opened, effect, STUB_NOTE, live, write)
            .await?;
        if !tool.is_read_only() && !response.stubbed && response.status < 300 {
            self.context.tracer.remark(
                self.index,
                Remark::Write,
                format!("{} succeeded", tool.name),
            );
        }
        Ok(response)
    }

    async fn call_live(self, tool: &McpTool, args: &Value) -> Reply {
        let mut notes = Vec::new();
        let called = match &tool.client {
            Some(client) => {
                let transport = self.context.transport;
                let redactor = self.context.redactor();
                transport
                    .call_mcp_tool(client, &tool.listed, args, redactor, &mut notes)
                    .await
            }
            None => Err(toolmill_transport::Error::Offline.to_string()),
        };
        let was_restarted = called.as_ref().is_ok_and(|called| called.was_restarted);
        let warning = was_restarted.then(|| {
            format!(
                "The MCP server `{}` was restarted before this call, so it has lost what earlier calls left in its memory.",
                tool.server
            )
        });
        let mut text = None;
        let response = called.and_then(|called| called.result).and_then(|mut answer| {
            if let Some(method) = tool.reader_method().filter(|_| is_complete(&answer)) {
                let result = readers::result_of(method, &answer).ok_or_else(|| {
                    format!("The MCP server `{}` answered {method} without what that asks for. Report that to its makers.", tool.server)
                })?;
                answer = json!({"structuredContent": result});
            }
            let status = status_of(&answer, &tool.name)?;
            let body;
            (body, text) = content::result_of(answer);
            Ok(ShownResponse { status, ..success(body) })
        });
        Reply {
            response,
            notes,
            warning,
            text,
        }
    }
}

fn is_complete(answer: &Value) -> bool {
    answer["resultType"]
        .as_str()
        .is_none_or(|kind| kind == "complete")
}

/// The HTTP status that stands for a server's `answer`, or why the answer is no result.
fn status_of(answer: &Value, tool: &str) -> Result<u16, String> {
    if !is_complete(answer) {
        Err(format!(
            "{tool} asks for input in the middle of the call, which tm cannot give. Pass all that it needs as arguments, or use another tool."
        ))
    } else if answer["isError"] == true {
        Ok(TOOL_ERROR)
    } else if answer["content"].is_array() || !answer["structuredContent"].is_null() {
        Ok(200)
    } else {
        Err(format!(
            "{tool} answered with neither a `content` list nor `structuredContent`. The call may have taken effect. Report that to its server's makers."
        ))
    }
}

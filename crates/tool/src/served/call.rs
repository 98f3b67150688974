//! A call to a server's tool, answered from a mock, a stub, a recording or the server.

use std::time::Instant;

use futures_util::future::BoxFuture;
use serde_json::{Map, Value, json};
use toolmill_text::{elapsed_ms, excerpt, plain_text};
use toolmill_trace::{
    Event, Exchange, MCP_CALL, Remark, ShownRequest, ShownResponse, Stage, Step, StepKind,
    take_media,
};

use super::{ServedTool, content};
use crate::taping::{played_response, taped_response};
use crate::{Call, StageError, ToolError, dry_run_stub};

/// The status of a result with `isError`. With one, mocks and expectations read as for any tool.
const TOOL_ERROR: u16 = 500;

/// What a reader is told beside a call's result.
#[derive(Default)]
struct Notices {
    warning: Option<String>,
    text: Option<String>,
}

impl<'a> Call<'a> {
    /// As [`Self::run`], for a tool of an MCP server. Boxed, or every nested call would have its
    /// room on the stack.
    pub fn run_served(
        self,
        tool: &'a ServedTool,
        args: Map<String, Value>,
    ) -> BoxFuture<'a, Result<Value, ToolError>> {
        Box::pin(self.served_stages(tool, args))
    }

    async fn served_stages(
        self,
        tool: &ServedTool,
        args: Map<String, Value>,
    ) -> Result<Value, ToolError> {
        let args = self.arguments(&tool.parameters, args)?;
        let started = Instant::now();
        let answer = self.exchange(tool, args).await.and_then(|mut response| {
            if (200..300).contains(&response.status) {
                return Ok(response);
            }
            take_media(&mut response.body);
            self.context.tracer.redactor().json(&mut response.body);
            let said = excerpt(&plain_text(&response.body), 4000);
            Err(format!("{} reported an error: {said}", tool.name))
        });
        let shown = |response: &ShownResponse| json!({"status": response.status});
        let answer = answer.map_err(StageError::Failed);
        Ok(self.end_stage(Stage::ApiCall, started, answer, shown)?.body)
    }

    async fn exchange(self, tool: &ServedTool, args: Value) -> Result<ShownResponse, String> {
        let (tracer, transport) = (self.context.tracer, self.context.transport);
        let own_name = plain_text(&tool.listed["name"]);
        let opened = Exchange {
            stage: Stage::ApiCall,
            from_hook: false,
            request: ShownRequest {
                method: MCP_CALL.to_owned(),
                url: format!("mcp://{}/{own_name}", tool.server),
                headers: Map::new(),
                body: args.clone(),
            },
            response: None,
            curl: String::new(),
            notes: Vec::new(),
            duration_ms: 0.0,
        };
        let exchange = tracer.start_request(self.index, opened);
        let key =
            json!({"service": tool.server, "method": MCP_CALL, "path": own_name, "body": args});
        let (started, mut notes, mut notices) = (Instant::now(), Vec::new(), Notices::default());
        let mock = tracer.rig().and_then(|rig| rig.next_mock(&tool.name));
        let outcome = if let Some(mock) = &mock {
            notes.push("not sent: the response is the test's mock".to_owned());
            self.mocked_response(mock, &args)
        } else if transport.holds_back_mcp_tool(&tool.listed) {
            notes.push(
                "not sent, because this is a dry run and the tool does not say `readOnlyHint`"
                    .to_owned(),
            );
            Ok(ShownResponse {
                stubbed: true,
                ..response(200, dry_run_stub())
            })
        } else if let Some(played) =
            tracer.play_request(StepKind::Mcp, &key, &Value::Null, self.index)
        {
            notes.push("not sent: the response is from the test's recording".to_owned());
            played.and_then(|taped| {
                notices.warning = taped["warning"].as_str().map(str::to_owned);
                notices.text = taped["text"].as_str().map(str::to_owned);
                played_response(&taped)
            })
        } else {
            self.call_live(tool, &args, &mut notes, &mut notices).await
        };
        let mut taped = taped_response(&outcome, false);
        if let Ok(response) = &outcome {
            self.learn_from_response(response);
            if !tool.is_read_only() && !response.stubbed && response.status < 300 {
                tracer.remark(
                    self.index,
                    Remark::Write,
                    format!("{} succeeded", tool.name),
                );
            }
        }
        if let Some(text) = notices.text {
            taped["text"] = text.as_str().into();
            self.learn(&taped["text"]);
            tracer.remark(self.index, Remark::Text, text);
        }
        if let Some(warning) = notices.warning {
            taped["warning"] = warning.as_str().into();
            self.remark(Remark::Warning, warning);
        }
        if mock.is_some() {
            taped["stubbed"] = true.into();
        }
        tracer.tape([Step {
            by: json!({"tool": tool.name, "args": args, "read": tool.is_read_only()}),
            ..Step::new(StepKind::Mcp, key, taped)
        }]);
        tracer.emit(Event::RequestFinished {
            call: self.index,
            exchange,
            response: outcome.as_ref().ok().cloned(),
            notes,
            duration_ms: elapsed_ms(started),
        });
        outcome
    }

    async fn call_live(
        self,
        tool: &ServedTool,
        args: &Value,
        notes: &mut Vec<String>,
        notices: &mut Notices,
    ) -> Result<ShownResponse, String> {
        let (secrets, transport) = (self.context.tracer.redactor(), self.context.transport);
        let client = tool.client.as_ref();
        let client = client.ok_or_else(|| toolmill_transport::Error::Offline.to_string())?;
        let called = transport
            .call_mcp_tool(client, &tool.listed, args, secrets, notes)
            .await?;
        notices.warning = called.was_restarted.then(|| {
            format!(
                "The MCP server `{}` was restarted before this call, so it has lost what earlier calls left in its memory.",
                tool.server
            )
        });
        let answer = called.result?;
        if answer["resultType"]
            .as_str()
            .is_some_and(|it| it != "complete")
        {
            return Err(format!(
                "{} asks for input in the middle of the call, which tm cannot give. Pass all that it needs as arguments, or use another tool.",
                tool.name
            ));
        }
        let status = if answer["isError"] == true {
            TOOL_ERROR
        } else if answer["content"].is_array() || !answer["structuredContent"].is_null() {
            200
        } else {
            return Err(format!(
                "{} answered with neither a `content` list nor `structuredContent`. The call may have taken effect. Report that to its server's makers.",
                tool.name
            ));
        };
        let result;
        (result, notices.text) = content::result_of(answer);
        Ok(response(status, result))
    }
}

fn response(status: u16, body: Value) -> ShownResponse {
    ShownResponse {
        status,
        headers: Map::new(),
        body,
        stubbed: false,
    }
}

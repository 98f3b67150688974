//! The stage `api_call` of a tool that has `sql`, a `command` or a `search`. Each is traced, mocked and
//! recorded in the shape of an HTTP exchange.

mod command;
mod search;
mod sql;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use toolmill_replay::Effect;
use toolmill_text::{excerpt, plain_text};
use toolmill_trace::{
    Exchange, Remark, ShownRequest, ShownResponse, Stage, Step, StepKind, StepMeta,
};
use toolmill_workspace::{Action, Tool};

use crate::exchange::{Reply, stub_response};
use crate::recording::record_response;
use crate::{Call, Scope, StageError};

pub use search::search_documents;

const STUB_NOTE: &str = "not carried out, because this is a dry run";

/// A tool's action, with its arguments in `scope`.
pub(crate) struct ActionCall<'a> {
    pub call: Call<'a>,
    pub tool: &'a Tool,
    pub scope: &'a Scope<'a>,
}

/// What an action asks for.
#[derive(Clone)]
struct ActionRequest {
    shown: ShownRequest,
    /// What a recording matches it on.
    key: Value,
    is_write: bool,
}

impl<'a> ActionCall<'a> {
    /// Boxed, or every nested call would have its room on the stack.
    pub fn run(&'a self, action: &'a Action) -> BoxFuture<'a, Result<ShownResponse, StageError>> {
        match action {
            Action::Sql(sql) => Box::pin(self.query(sql, action.method())),
            Action::Command(command) => Box::pin(self.run_command(command, action.method())),
            Action::Search(search) => Box::pin(self.search(search, action.method())),
        }
    }

    fn is_mocked(&self) -> bool {
        self.call.context.seam.is_mocked(&self.tool.name)
    }

    /// Waits for a person's approval of `asked` if it needs one, and says whether a dry run holds it back.
    async fn is_held_back(&self, asked: &ActionRequest) -> Result<bool, StageError> {
        let Call { context, index, .. } = self.call;
        self.call.learn(&json!([
            asked.shown.url,
            asked.shown.headers,
            asked.shown.body
        ]));
        let approver = context.seam.approver;
        if approver.is_due(index) {
            let approval =
                approver.approve_call(index, Some(asked.shown.clone()), !self.is_mocked());
            approval.await.map_err(StageError::Failed)?;
        }
        Ok((asked.is_write && context.transport.is_dry_run()) || approver.holds_back(index))
    }

    /// Answers `asked` through the seam, and fails unless that succeeds.
    async fn exchange(
        &self,
        asked: ActionRequest,
        is_held_back: bool,
        live: impl Future<Output = Reply>,
    ) -> Result<ShownResponse, StageError> {
        let (Call { context, index, .. }, tool) = (self.call, self.tool);
        let effect = Effect {
            step: Step {
                by: json!({"tool": tool.name, "args": context.tracer.args_of(index), "read": !asked.is_write}),
                meta: StepMeta {
                    is_write: asked.is_write,
                    is_idempotent: tool.idempotent,
                    ..StepMeta::default()
                },
                ..Step::new(StepKind::Action, asked.key, Value::Null)
            },
            call: Some(index),
            tool: Some(&tool.name),
            args: self.scope.args(),
            stub: is_held_back.then(|| stub_response(tool.dry_run_response.as_ref())),
            faked: None,
            keeps_headers: false,
        };
        let live = async || match &self.scope.missing {
            Some(reason) => Reply::failure(reason.clone()),
            None => live.await,
        };
        let write = |response: &ShownResponse, step: &mut Step| {
            record_response(response, !response.headers.is_empty(), step)
        };
        let opened = Exchange::new(Stage::ApiCall, false, asked.shown, String::new());
        let response = self
            .call
            .exchange(opened, effect, STUB_NOTE, live, write)
            .await;
        let response = response.map_err(StageError::Failed)?;
        // Only a mock or a stub has such a status.
        if response.status >= 300 {
            let said = context
                .redactor()
                .redacted(&plain_text(&response.body.value()));
            return Err(StageError::Failed(format!(
                "{} reported an error: {}",
                tool.name,
                excerpt(&said, 2000)
            )));
        }
        if asked.is_write && !response.stubbed {
            context
                .tracer
                .remark(index, Remark::Write, format!("{} succeeded", tool.name));
        }
        Ok(response)
    }
}

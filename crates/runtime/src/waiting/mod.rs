//! What a run asks of a person: the approval of a call, a hook's question, and another try of a write.

mod notify;
mod request;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolmill_replay::{Approver, TestDoubles};
use toolmill_store::{ApprovalRequest, ApprovalState, RunApproval};
use toolmill_trace::{Event, ShownRequest, Step};

use crate::context::{Clearance, Guard, RunContext};

const LONGEST_QUESTION: usize = 20_000;

/// The response of an approval's step. Its JSON is stored, so fields may be added but never changed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Decision {
    id: String,
    /// `None` if the request could not be put to anybody, for the `reason`.
    state: Option<ApprovalState>,
    by: Option<String>,
    reason: Option<String>,
}

impl Decision {
    /// What a test case's `approve: false` stands for.
    fn of_test(doubles: Option<&TestDoubles>) -> Self {
        Self {
            state: Some(ApprovalState::Rejected),
            reason: doubles.and_then(|it| it.rejection_reason.clone()),
            ..Self::default()
        }
    }

    fn is_approval(&self) -> bool {
        self.state == Some(ApprovalState::Approved)
    }

    /// Fails with what a model is told, unless it is an approval. Recordings have these words.
    fn permits(self, what: &str) -> Result<(), String> {
        let reason = self.reason.map(|reason| format!(" Reason: {reason}"));
        let ending = match self.state {
            Some(ApprovalState::Approved) => return Ok(()),
            Some(ApprovalState::Rejected) => "a person rejected it",
            Some(ApprovalState::Expired) => "its approval expired before a person decided",
            _ => "it could not be put to a person",
        };
        Err(format!("{what}: {ending}.{}", reason.unwrap_or_default()))
    }
}

const NOT_MADE: &str = "The call was not made";

/// Waits for the decision on `asked`, as a step of the call `call` that only this very request matches.
async fn decide(
    run: &RunContext,
    call: usize,
    kind: fn(Box<RunApproval>) -> ApprovalRequest,
    asked: RunApproval,
) -> Decision {
    let key = json!({
        "tool": asked.tool,
        "callId": run.own_guard(call).and_then(|guard| guard.call_id.as_ref()),
        "args": asked.args,
        "request": asked.request,
        "question": asked.question,
    });
    let ask = async |step| json!(request::wait_for(run, step, kind, asked).await);
    let response = Box::pin(run.seam().decision(key, ask)).await;
    let decision = Decision::deserialize(response).unwrap_or_default();
    if let Some(state) = decision.state {
        let by = decision
            .by
            .as_ref()
            .filter(|_| state != ApprovalState::Expired);
        let by = by.map(|name| format!(" by {name}")).unwrap_or_default();
        let state = json!(state);
        let line = format!(
            "approval {}: {}{by}",
            decision.id,
            state.as_str().unwrap_or_default()
        );
        run.tracer.emit(Event::Log { call, line });
    }
    decision
}

/// Answers `ctx.approve` in the call `call`.
pub(crate) async fn ask_question(
    run: &RunContext,
    call: usize,
    text: &str,
) -> Result<bool, String> {
    if text.len() > LONGEST_QUESTION {
        return Err(format!(
            "ctx.approve takes a question of up to {LONGEST_QUESTION} bytes"
        ));
    }
    match run.doubles.as_ref().and_then(|doubles| doubles.approves) {
        Some(false) => return Ok(false),
        _ if run.transport.is_dry_run() => return Ok(true),
        Some(true) => return Ok(run.may_trust_test()),
        None => {}
    }
    run.redactor().learn(&text.into(), &run.fields);
    let asked = RunApproval {
        question: Some(text.to_owned()),
        ..RunApproval::default()
    };
    match decide(run, call, ApprovalRequest::Question, asked).await {
        unasked @ Decision { state: None, .. } => unasked
            .permits("The question has no answer")
            .map(|()| false),
        decision => Ok(decision.is_approval()),
    }
}

impl RunContext {
    fn own_guard(&self, call: usize) -> Option<&Guard> {
        let guard = self.guard.as_deref();
        guard.filter(|guard| guard.call == call && guard.run_id == self.run_id)
    }

    /// Whether a test case's approval counts. An agent would approve its own calls by running the tests.
    fn may_trust_test(&self) -> bool {
        let root = self.outermost();
        self.is_replay() || (root.cx.caller.agents().is_empty() && !root.cx.is_for_model)
    }

    async fn clear(
        &self,
        guard: &Guard,
        request: Option<ShownRequest>,
        is_real: bool,
    ) -> Result<Clearance, String> {
        match self.doubles.as_ref().and_then(|doubles| doubles.approves) {
            Some(false) => Decision::of_test(self.doubles.as_deref()).permits(NOT_MADE)?,
            Some(true) if self.may_trust_test() => {}
            _ if !is_real => {}
            _ if self.transport.is_dry_run() => return Ok(Clearance::HeldBack),
            Some(true) => {
                return Err(format!(
                    "{NOT_MADE}: it needs an approval, which a test that an agent runs cannot give."
                ));
            }
            None => {
                let asked = RunApproval {
                    tool: Some(guard.tool.clone()),
                    args: Some(guard.args.clone()),
                    request: request.map(|request| json!(request)),
                    sends_more: guard.sends_more,
                    is_for_user: guard.is_for_user && self.user.is_some(),
                    ..RunApproval::default()
                };
                let decision = decide(self, guard.call, ApprovalRequest::Call, asked).await;
                decision.permits(NOT_MADE)?;
            }
        }
        Ok(Clearance::Approved)
    }
}

impl Approver for RunContext {
    fn is_due(&self, call: usize) -> bool {
        self.own_guard(call)
            .is_some_and(|guard| guard.clearance.get().is_none())
    }

    fn approve_call(
        &self,
        call: usize,
        request: Option<ShownRequest>,
        is_real: bool,
    ) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            if let Some(guard) = self.own_guard(call) {
                let clearance = self.clear(guard, request, is_real).await?;
                guard.clearance.get_or_init(|| clearance);
            }
            Ok(())
        })
    }

    fn holds_back(&self, call: usize) -> bool {
        self.own_guard(call).and_then(|guard| guard.clearance.get()) == Some(&Clearance::HeldBack)
    }

    fn objection_to_writes(&self) -> Option<String> {
        let mut guards = std::iter::successors(self.guard.as_deref(), |it| it.outer.as_deref());
        let tool = &guards.find(|guard| guard.clearance.get().is_none())?.tool;
        Some(format!(
            "The `preprocess` of {tool} cannot write, since it runs before a person approves the call. Move the write to its `handler`."
        ))
    }

    fn approve_resend(&self, write: Step) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            let what = format!(
                "{} was cut off, and may have taken effect. It was not sent again",
                write.describe()
            );
            let is_request = write.kind.is_request();
            let call = if is_request {
                &write.by
            } else {
                &write.request
            };
            let asked = RunApproval {
                tool: call["tool"].as_str().map(str::to_owned),
                args: call.get("args").cloned(),
                request: is_request.then(|| write.request.clone()),
                ..RunApproval::default()
            };
            let decision = request::wait_for(self, write, ApprovalRequest::Resend, asked).await;
            decision.permits(&what)
        })
    }
}

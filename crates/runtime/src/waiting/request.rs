//! Files a run's request for approval, and watches it for as long as the run is in this process.

use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use toolmill_api::{Error, Result};
use toolmill_replay::{Work, WriteAhead};
use toolmill_store::{Approval, ApprovalRequest, ApprovalState, Durability, RunApproval};
use toolmill_trace::{Step, StepKind};

use super::Decision;
use super::notify::notify;
use crate::approvals::end_overdue;
use crate::context::RunContext;

const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

/// The extra fields of an open step that has asked.
const APPROVAL_ID: &str = "approvalId";
const WAS_NOTIFIED: &str = "wasNotified";

/// Keeps an approval among those that the run waits for.
struct Listed<'a>(&'a RunContext, &'a str);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.root.waits.pending.lock().retain(|id| id != self.1);
    }
}

/// Waits for the decision on `asked`. The open `step` holds the approval's id, so no other step gets the decision.
pub(super) async fn wait_for(
    run: &RunContext,
    mut step: Step,
    kind: fn(Box<RunApproval>) -> ApprovalRequest,
    asked: RunApproval,
) -> Decision {
    let filing = run.root.activity.begin(Work::Call);
    let approval = match file(run, &mut step, kind, asked).await {
        Ok(approval) => approval,
        Err(reason) => {
            return Decision {
                reason: Some(reason),
                ..Decision::default()
            };
        }
    };
    if approval.state == ApprovalState::Pending {
        announce(run, &mut step, &approval).await;
    }
    let (id, mut latest) = (&approval.id.clone(), approval);
    run.root.waits.pending.lock().push(id.clone());
    let _waiting = (Listed(run, id), run.root.activity.begin(Work::Wait));
    drop(filing);
    while latest.state == ApprovalState::Pending {
        tokio::time::sleep(BETWEEN_LOOKS).await;
        // A store that is out of service only delays the decision.
        latest = look_again(run, &latest).ok().flatten().unwrap_or(latest);
    }
    Decision {
        id: latest.id,
        state: Some(latest.state),
        by: latest.decided_by,
        reason: latest.reason,
    }
}

fn look_again(run: &RunContext, approval: &Approval) -> Result<Option<Approval>> {
    let asked = approval.request.of_run();
    if asked.is_some_and(|asked| asked.expires_at <= Timestamp::now()) {
        end_overdue(run.storage())?;
    }
    run.cx.lookup(|store| Ok(store.approval(&approval.id)?))
}

/// The approval of `step` as the store has it. Its id is in the journal first, so that a crash files no second one.
async fn file(
    run: &RunContext,
    step: &mut Step,
    kind: fn(Box<RunApproval>) -> ApprovalRequest,
    asked: RunApproval,
) -> Result<Approval, String> {
    let waits = &run.root.waits;
    if run.has_secret_input() && !waits.must_stay.load(Ordering::Relaxed) {
        return Err("The run's input holds the value of a secret, which cannot be stored while it waits. Have the tool read {{ secrets.NAME }} instead.".to_owned());
    }
    waits.has_asked.store(true, Ordering::Relaxed);
    let id = match step.meta.extra.get(APPROVAL_ID).and_then(Value::as_str) {
        Some(id) => id.to_owned(),
        None => {
            let id = ulid::Ulid::generate().to_string();
            step.meta.extra.insert(APPROVAL_ID.to_owned(), json!(id));
            run.tracer.record_step(step.clone());
            run.journal.before_write().await?;
            id
        }
    };
    let approval = new_request(run, id, kind, asked);
    loop {
        let filed = run.storage().write(Durability::Crash, |store| {
            if let Some(known) = store.approval(&approval.id)? {
                return Ok(known);
            }
            store.put_approval(&approval)?;
            Ok(approval.clone())
        });
        match filed {
            Err(Error::Store(error)) if error.is_unavailable() => {
                tokio::time::sleep(BETWEEN_LOOKS).await
            }
            filed => return filed.map_err(|error| error.to_string()),
        }
    }
}

fn new_request(
    run: &RunContext,
    id: String,
    kind: fn(Box<RunApproval>) -> ApprovalRequest,
    mut asked: RunApproval,
) -> Approval {
    let root = run.outermost();
    for value in asked.args.iter_mut().chain(&mut asked.request) {
        let mut step = Step::new(StepKind::Approval, value.take(), Value::Null);
        run.tracer.files().hide_in_step(&mut step);
        *value = step.request;
        run.redactor().json(value);
    }
    run.redactor().texts(&mut asked.question);
    let created_at = Timestamp::now();
    asked.expires_at = created_at + run.cx.settings().limits.waiting_time;
    (asked.run_id, asked.user_id) = (root.run_id.clone(), run.user.clone());
    asked.environment = run.cx.workspace.environment().map(str::to_owned);
    Approval {
        id,
        agent_id: root.tracer.name(),
        state: ApprovalState::Pending,
        created_at,
        author: run.inner_request().caller.name(),
        reason: None,
        decided_by: None,
        request: kind(Box::new(asked)),
    }
}

/// Tells the person who attends the run, or else the team.
async fn announce(run: &RunContext, step: &mut Step, approval: &Approval) {
    let (waits, id) = (&run.root.waits, &approval.id);
    if let Some(watcher) = &run.cx.approval_watcher {
        return watcher(id);
    }
    if waits.must_stay.load(Ordering::Relaxed) {
        run.notice(format!(
            "The run waits here for a person. `tm approvals list` shows for what, and `tm approvals approve {id}` lets it go on."
        ));
    }
    if !waits.is_notification && !step.meta.extra.contains_key(WAS_NOTIFIED) {
        Box::pin(notify(run, approval)).await;
        step.meta.extra.insert(WAS_NOTIFIED.to_owned(), true.into());
        run.tracer.record_step(step.clone());
    }
}

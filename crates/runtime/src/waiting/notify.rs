//! Calls the tool that tm.yaml names for when a run starts to wait.

use serde_json::{Value, json};
use toolmill_api::Caller;
use toolmill_store::{Approval, ApprovalRequest};
use toolmill_text::excerpt;
use toolmill_tool::Scope;
use toolmill_workspace::Notification;

use crate::context::{RunContext, RunSpec};
use crate::tools::test_tool;

/// Tells the team of `approval`. The run waits all the same if that fails.
pub(super) async fn notify(run: &RunContext, approval: &Approval) {
    let Some(notification) = &run.cx.settings().notify else {
        return;
    };
    if let Err(error) = call(run, notification, approval).await {
        let notice = format!(
            "Nobody was told of the approval {}, since `notify` failed. {error}",
            approval.id
        );
        run.storage().log_notice(&run.redactor().redacted(&notice));
        run.notice(notice);
    }
}

/// Calls the tool as a run of its own, whose write is no part of the waiting run's journal.
async fn call(
    run: &RunContext,
    notification: &Notification,
    approval: &Approval,
) -> Result<(), String> {
    let mut scope = Scope::new(&run.cx.workspace, None, run.redactor());
    scope.look_up(&notification.references)?;
    scope.set("approval", facts(approval));
    let args = scope.render_value(&notification.args)?;
    let mut cx = run.cx.quiet();
    (cx.caller, cx.calling_run) = (Caller::automation("tm".to_owned()), None);
    let spec = RunSpec {
        doubles: run.doubles.clone(),
        is_preapproved: true,
        is_notification: true,
        ..RunSpec::default()
    };
    let args = args.as_ref().and_then(Value::as_object).cloned();
    let called = test_tool(&cx, &notification.tool, args, spec).await;
    let error = called
        .map_err(|error| error.to_string())?
        .finished
        .run
        .error;
    error.map_or(Ok(()), Err)
}

/// What the placeholders of `notify` may read. The tool would refuse a reference that is another caller's.
fn facts(approval: &Approval) -> Value {
    let asked = approval.request.of_run().cloned().unwrap_or_default();
    let call = || {
        format!(
            "{} {}",
            asked.tool.as_deref().unwrap_or("a write"),
            json!(asked.args)
        )
    };
    let what = match &approval.request {
        ApprovalRequest::Resend(_) => format!("whether to send again: {}", call()),
        _ => asked.question.clone().unwrap_or_else(call),
    };
    let mut facts = json!({
        "id": approval.id,
        "summary": format!("{} waits for approval: {}", approval.agent_id, excerpt(&what, 500)),
        "debugId": asked.run_id,
        "expiresAt": format!("{:.0}", asked.expires_at),
    });
    toolmill_secrets::blank_references(&mut facts);
    facts
}

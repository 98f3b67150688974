//! Finds out whether a call needs a person's approval.

use std::sync::{Arc, OnceLock};

use serde_json::{Map, Value};
use toolmill_api::{Result, TOOL_PREFIX};
use toolmill_replay::Work;
use toolmill_trace::OWN_TOOL;
use toolmill_workspace::{ApprovalRule, Decider, Hook};

use crate::context::{Guard, RunContext, Tool};

/// The guard of the call `index`, if the tool's file or tm.yaml asks for an approval of it.
pub(super) async fn guard_of(
    run: &RunContext,
    (index, name): (usize, &str),
    tool: &dyn Tool,
    args: &Map<String, Value>,
) -> Result<Option<Arc<Guard>>> {
    let (settings, file) = (run.cx.settings(), tool.file());
    // A CLI has made such a call already, and an agent's notes and skills are no tools of the workspace.
    if name.contains(OWN_TOOL) || (tool.is_built_in() && !name.starts_with(TOOL_PREFIX)) {
        return Ok(None);
    }
    settings.usable_guards()?;
    let rules = file
        .map(|file| &file.approval)
        .into_iter()
        .chain(settings.approvals.of(name));
    let rules = Vec::from_iter(rules.filter(|rule| **rule != ApprovalRule::Never));
    if rules.is_empty() || (!run.is_led_by_agent && run.root.waits.setup.lock().is_preapproved) {
        return Ok(None);
    }
    // A condition sees the defaults and the types that the tool will. Arguments that do not fit fail the call.
    let prepared = tool
        .parameters()
        .prepare_call(args.clone(), run.is_replay(), &mut Vec::new());
    let Ok(args) = prepared.map(Value::Object) else {
        return Ok(None);
    };
    let mut is_needed = false;
    for rule in rules {
        is_needed = is_needed || applies(run, name, rule, &args).await;
    }
    let guard = || Guard {
        run_id: run.run_id.clone(),
        call: index,
        tool: name.to_owned(),
        call_id: run.tracer.with_call(index, |call| call.call_id.clone()),
        args,
        sends_more: file
            .is_some_and(|it| it.paginate.is_some() || it.hooks().any(Hook::may_reach_out)),
        is_for_user: file.is_some_and(|file| file.approver == Decider::User),
        clearance: OnceLock::new(),
        outer: run.guard.clone(),
    };
    Ok(is_needed.then(guard).map(Arc::new))
}

/// Whether `rule` makes a call with `args` wait. A condition that fails does, since nothing says that the call is safe.
async fn applies(run: &RunContext, name: &str, rule: &ApprovalRule, args: &Value) -> bool {
    let ApprovalRule::When(condition) = rule else {
        return true;
    };
    let _busy = run.root.activity.begin(Work::Computation);
    let (engine, limits) = (&run.cx.runtime.engine, run.cx.settings().limits.script);
    match engine
        .jq(condition, &args.clone().into(), None, args, limits)
        .await
    {
        Ok(result) => result.is_truthy(),
        Err(error) => {
            run.notice(format!(
                "{name}: its condition for an approval failed, so the call needs one: {error}."
            ));
            true
        }
    }
}

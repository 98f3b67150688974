//! What came through the API reaches a program only once a person has approved it: a stored
//! agent's options, variables and account, and its very start if another agent asks for that.

use jiff::Timestamp;
use serde_json::json;
use toolmill_api::{Error, Result};
use toolmill_store::{
    Approval, ApprovalRequest, ApprovalState, Definition, LaunchValues, StoredAgent, Transaction,
};

use crate::approvals::{end_overdue, fingerprint};
use crate::context::{RequestContext, ResolvedAgent};
use crate::model_loop::ModelLoop;
use crate::presets::ResolvedModel;

fn has_values(agent: &Definition) -> bool {
    !agent.cli_options.is_empty() || agent.env_vars.is_some() || agent.account_profile_id.is_some()
}

/// Since when the agent has had its values. An approval from before that is of values that were
/// taken away, and does not come back with them.
fn unchanged_since(store: &Transaction<'_>, agent: &StoredAgent) -> Result<Timestamp> {
    let values = |of: &Definition| json!([of.cli_options, of.env_vars, of.account_profile_id]);
    let own = Some(values(&agent.definition));
    let versions = store.agent_versions(&agent.key)?;
    let alike = versions
        .iter()
        .rev()
        .skip_while(|version| version.version > agent.version)
        .take_while(|version| version.definition.as_ref().map(values) == own);
    Ok(alike.last().map_or(agent.created_at, |version| version.at))
}

/// The request that waits for a person, unless one has approved the values already.
pub fn missing_consent(
    cx: &RequestContext,
    agent: &ResolvedAgent,
    model: &ResolvedModel,
    is_led_by_agent: bool,
) -> Result<Option<Approval>> {
    if !is_led_by_agent && !has_values(&agent.definition) {
        return Ok(None);
    }
    // A code agent needs no consent.
    let Some(stored) = agent.stored() else {
        return Ok(None);
    };
    let wanted = fingerprint(stored, &model.provider.name);
    let about = |store: &Transaction<'_>| -> Result<Vec<Approval>> {
        let mut approvals = store.approvals_of(&agent.key)?;
        let since = unchanged_since(store, stored)?;
        approvals.retain(|approval| {
            approval.request.fingerprint() == Some(&wanted) && approval.created_at >= since
        });
        Ok(approvals)
    };
    let is_approved = |approval: &Approval| approval.state == ApprovalState::Approved;
    if cx.read(about)?.iter().any(is_approved) {
        return Ok(None);
    }
    end_overdue(&cx.runtime.storage)?;
    cx.change(|store| {
        let is_open = |approval: &Approval| {
            approval.state == ApprovalState::Pending
                && matches!(approval.request, ApprovalRequest::Launch(_))
        };
        if let Some(open) = about(store)?.into_iter().find(is_open) {
            return Ok(Some(open));
        }
        // All that approving allows, also if this run, as a side of a comparison, uses less.
        let definition = &stored.definition;
        let values = LaunchValues {
            provider: model.provider.name.clone(),
            cli_options: definition.cli_options.clone(),
            variables: definition.env_vars.clone().unwrap_or_default(),
            account: definition.account_profile_id.clone(),
            fingerprint: wanted.clone(),
            expires_at: approval_expiry(cx, store),
        };
        let request = ApprovalRequest::Launch(Box::new(values));
        let approval = new_approval(cx, store, &agent.key, request);
        store.put_approval(&approval)?;
        Ok(Some(approval))
    })
}

/// Fails, and files a request, unless a person has approved what would start.
pub(super) fn require_consent(model_loop: &ModelLoop<'_>) -> Result<()> {
    let ModelLoop { run, agent, .. } = model_loop;
    let model = model_loop.model;
    // A session has an approval of its own.
    let is_led_by_agent = run.is_led_by_agent && run.cli_mode.session().is_none();
    let Some(Approval { id, .. }) = missing_consent(&run.cx, agent, model, is_led_by_agent)? else {
        return Ok(());
    };
    let key = &agent.key;
    let provider = &model.provider.name;
    let reason = if has_values(&agent.definition) {
        format!(
            "The agent '{key}' has cliOptions, envVars or an account that no person has approved"
        )
    } else {
        format!(
            "The agent '{key}' runs the program of '{provider}', and no person has approved that an agent starts it"
        )
    };
    Err(Error::Refused(format!(
        "{reason}, so nothing was started. A person sees the request with `tm approvals list` and allows it with `tm approvals approve {id}`; then run it again."
    )))
}

/// A pending request of the caller's about the agent `key`.
pub fn new_approval(
    cx: &RequestContext,
    store: &Transaction<'_>,
    key: &str,
    request: ApprovalRequest,
) -> Approval {
    Approval {
        id: ulid::Ulid::generate().to_string(),
        agent_id: key.to_owned(),
        state: ApprovalState::Pending,
        created_at: store.now,
        author: cx.caller.name(),
        reason: None,
        decided_by: None,
        request,
    }
}

/// The time at which a request that is made now expires.
pub fn approval_expiry(cx: &RequestContext, store: &Transaction<'_>) -> Timestamp {
    store.now + cx.settings().limits.approval_time
}

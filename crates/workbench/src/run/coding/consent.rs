//! What came through the API reaches a program only once a person has approved it: a stored
//! agent's options, variables and account, and its very start if another agent asks for that.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use toolmill_store::{
    Approval, ApprovalRequest, ApprovalState, Definition, LaunchValues, StoredAgent, Transaction,
};

use crate::models::Model;
use crate::profile::Profile;
use crate::{Error, Result, Session};

pub(crate) fn digest(value: &impl Serialize) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(json!(value).to_string()))
}

/// A digest of what a person approves: this very agent, its provider and its values. `None` for a
/// code agent, which needs no consent.
pub(crate) fn fingerprint(agent: &Profile, provider: &str) -> Option<String> {
    let stored = agent.stored()?;
    let it = &stored.definition;
    let values = (&it.cli_options, &it.env_vars, &it.account_profile_id);
    Some(digest(&(&stored.key, stored.created_at, provider, values)))
}

fn has_values(agent: &Definition) -> bool {
    !agent.cli_options.is_empty() || agent.env_vars.is_some() || agent.account_profile_id.is_some()
}

/// Since when the agent has had its values. An approval from before that is of values that were
/// taken away, and does not come back with them.
fn unchanged_since(store: &Transaction<'_>, agent: &StoredAgent) -> Result<Timestamp> {
    let values = |it: &Definition| json!([it.cli_options, it.env_vars, it.account_profile_id]);
    let own = Some(values(&agent.definition));
    let versions = store.agent_versions(&agent.key)?;
    let alike = (versions.iter().rev())
        .skip_while(|it| it.version > agent.version)
        .take_while(|it| it.definition.as_ref().map(values) == own);
    Ok(alike.last().map_or(agent.created_at, |it| it.at))
}

impl Session {
    /// The request that waits for a person, unless one has approved the values already.
    pub(crate) fn missing_consent(
        &self,
        agent: &Profile,
        model: &Model,
        is_led_by_agent: bool,
    ) -> Result<Option<Approval>> {
        if !is_led_by_agent && !has_values(&agent.definition) {
            return Ok(None);
        }
        let Some((stored, wanted)) = agent.stored().zip(fingerprint(agent, &model.provider.name))
        else {
            return Ok(None);
        };
        let about = |store: &Transaction<'_>| -> Result<Vec<Approval>> {
            let mut approvals = store.approvals_of(&agent.key)?;
            let since = unchanged_since(store, stored)?;
            approvals
                .retain(|it| it.request.fingerprint() == Some(&wanted) && it.created_at >= since);
            Ok(approvals)
        };
        if (self.read(about)?.iter()).any(|it| it.state == ApprovalState::Approved) {
            return Ok(None);
        }
        self.settle()?;
        self.change(|store| {
            let is_open = |it: &Approval| {
                it.state == ApprovalState::Pending
                    && matches!(it.request, ApprovalRequest::Launch(_))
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
                expires_at: self.approval_expiry(store),
            };
            let approval =
                self.new_approval(store, &agent.key, ApprovalRequest::Launch(Box::new(values)));
            store.put_approval(&approval)?;
            Ok(Some(approval))
        })
    }

    pub(super) fn require_consent(
        &self,
        agent: &Profile,
        model: &Model,
        is_led_by_agent: bool,
    ) -> Result<()> {
        let Some(Approval { id, .. }) = self.missing_consent(agent, model, is_led_by_agent)? else {
            return Ok(());
        };
        let (key, provider) = (&agent.key, &model.provider.name);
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
}

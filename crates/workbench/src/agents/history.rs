//! The versions of a stored agent: listing, comparing and going back.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::Timestamp;
use toolmill_api::agent_changes::{
    AgentHistory, CompareAgentVersions, DeletedAgentList, Deletion, ListDeletedAgents,
    RestoredAgent, RollBackAgent, VersionDiff, VersionList, VersionSummary,
};
use toolmill_api::{Error, Result, non_blank};
use toolmill_runtime::{BROWSER_TOOLS, RequestContext};
use toolmill_store::{AgentVersion, Definition, Transaction};

use super::change::{Agents, SANDBOX_LIFETIME, differences};
use crate::handler::Handler;
use crate::paging::{USUAL_LIMIT, is_match, page_of};

fn numbered<'a>(versions: &'a [AgentVersion], key: &str, number: u32) -> Result<&'a AgentVersion> {
    let found = versions.iter().find(|known| known.version == number);
    found.ok_or_else(|| {
        Error::Refused(format!(
            "'{key}' has no version {number}. Use `tm agents history {key}` to see its versions."
        ))
    })
}

/// The versions of the agent `key`, of which there is at least one.
fn versions(cx: &RequestContext, store: &Transaction<'_>, key: &str) -> Result<Vec<AgentVersion>> {
    let versions = store.agent_versions(key)?;
    if versions.is_empty() {
        Agents::new(cx, store).find(key)?;
    }
    Ok(versions)
}

/// The start of the reason that a version has if it was made by going back.
const ROLLED_BACK: &str = "rolled back to version ";

/// The times in which the key belonged to another agent than it does now, the latest last.
///
/// An agent is known by the version that created it, and going back to one of its versions brings it
/// back. While no stored agent has the key, it is the code agent's.
pub(crate) fn times_of_other_agents(
    store: &Transaction<'_>,
    key: &str,
) -> Result<Vec<Range<Timestamp>>> {
    let mut owners = BTreeMap::<u32, Option<u32>>::new();
    let mut handovers = vec![(Timestamp::UNIX_EPOCH, None)];
    for version in store.agent_versions(key)? {
        let reason = version.reason.as_deref().unwrap_or_default();
        let restored = reason
            .strip_prefix(ROLLED_BACK)
            .and_then(|rest| *owners.get(&rest.split(':').next()?.parse().ok()?)?);
        let before = handovers.last().and_then(|(_, owner)| *owner);
        let owner = version
            .definition
            .map(|_| restored.or(before).unwrap_or(version.version));
        owners.insert(version.version, owner);
        handovers.extend((owner != before).then_some((version.at, owner)));
    }
    // A sandbox agent that has expired is not deleted until the next change.
    if store.agent(key)?.is_none() && handovers.last().is_some_and(|(_, owner)| owner.is_some()) {
        let expired = handovers.last().map(|(at, _)| *at + SANDBOX_LIFETIME);
        handovers.extend(expired.map(|at| (at, None)));
    }
    let present = handovers.last().and_then(|(_, owner)| *owner);
    let mut times: Vec<Range<Timestamp>> = Vec::new();
    for pair in handovers.windows(2).filter(|pair| pair[0].1 != present) {
        match times.last_mut() {
            Some(last) if last.end == pair[0].0 => last.end = pair[1].0,
            _ => times.push(pair[0].0..pair[1].0),
        }
    }
    Ok(times)
}

impl Handler for ListDeletedAgents {
    async fn handle(self, cx: &RequestContext) -> Result<DeletedAgentList> {
        let deleted = cx.read(|store| Ok(store.deleted_agents()?))?;
        let mut agents = Vec::from_iter(deleted.into_iter().map(|(key, deletion)| {
            let definition = deletion.definition.unwrap_or_default();
            Deletion {
                key,
                name: definition.name,
                description: definition.description,
                deleted_at: deletion.at,
                deleted_by: deletion.author,
            }
        }));
        agents.retain(|it| {
            let texts = [Some(&it.key), Some(&it.name), it.description.as_ref()];
            is_match(&self.paging, texts)
        });
        let (page, agents) = page_of(agents, &self.paging, USUAL_LIMIT);
        Ok(DeletedAgentList { page, agents })
    }
}

impl Handler for AgentHistory {
    async fn handle(self, cx: &RequestContext) -> Result<VersionList> {
        let versions = cx.read(|store| versions(cx, store, &self.agent_key))?;
        let mut before: Option<Definition> = None;
        let mut summaries = Vec::new();
        for version in versions {
            let (action, changed) = match (&before, &version.definition) {
                (_, None) => ("deleted", Vec::new()),
                (None, Some(_)) => ("created", Vec::new()),
                (Some(old), Some(new)) => ("changed", new.changed_from(old)),
            };
            summaries.push(VersionSummary {
                version: version.version,
                created_at: version.at,
                author: version.author,
                reason: version.reason,
                action: action.to_owned(),
                changed,
            });
            before = version.definition;
        }
        Ok(VersionList {
            agent_id: self.agent_key,
            count: summaries.len(),
            versions: summaries,
        })
    }
}

impl Handler for CompareAgentVersions {
    async fn handle(self, cx: &RequestContext) -> Result<VersionDiff> {
        let key = &self.agent_key;
        let versions = cx.read(|store| versions(cx, store, key))?;
        let newest = versions.last().map_or(0, |last| last.version);
        let to = numbered(&versions, key, self.to.unwrap_or(newest))?;
        let previous = (to.version > 1).then(|| to.version - 1);
        let from = self.from.or(previous);
        let before = match from {
            Some(number) => numbered(&versions, key, number)?.definition.clone(),
            None => None,
        };
        let after = to.definition.clone().unwrap_or_default();
        let changes = differences(&before.unwrap_or_default(), &after);
        Ok(VersionDiff {
            agent_id: self.agent_key,
            from,
            to: to.version,
            changes,
        })
    }
}

impl Handler for RollBackAgent {
    async fn handle(self, cx: &RequestContext) -> Result<RestoredAgent> {
        let key = &self.agent_key;
        cx.caller.may_change(key)?;
        cx.change(|store| {
            let versions = versions(cx, store, key)?;
            let (target, definition) = rollback_target(&versions, key, self.version)?;
            let current = store.agent(key)?;
            let before = current.clone().map(|agent| agent.definition);
            let before = before.unwrap_or_default();
            check_regrant(cx, &before, &definition)?;
            let mut reason = format!("{ROLLED_BACK}{}", target.version);
            reason.extend(non_blank(&self.reason).map(|text| format!(": {text}")));
            let agents = Agents::new(cx, store);
            let after = match current {
                Some(agent) if agent.kind == target.kind => {
                    agents.rewrite(&agent, definition, Some(&reason))?
                }
                // Its kind decides its owner and its expiry, so it is made anew.
                other_kind => {
                    if let Some(agent) = other_kind {
                        agents.remove(&agent, Some("replaced"))?;
                    }
                    if cx.has_code_agent(key) {
                        cx.caller.may_hide_code_agent(key)?;
                    }
                    agents.insert(key, target.kind, definition, Some(&reason))?
                }
            };
            Ok(RestoredAgent {
                restored: target.version,
                change: agents.report(&before, after, Vec::new()),
            })
        })
    }
}

/// The version to go back to: `number`, or else the last one that came before the newest and was no deletion.
fn rollback_target<'a>(
    versions: &'a [AgentVersion],
    key: &str,
    number: Option<u32>,
) -> Result<(&'a AgentVersion, Definition)> {
    let with_definition = |version: &'a AgentVersion| Some((version, version.definition.clone()?));
    let target = match number {
        Some(number) => with_definition(numbered(versions, key, number)?),
        None => versions.iter().rev().skip(1).find_map(with_definition),
    };
    target.ok_or_else(|| Error::Refused(format!(
        "There is no agent to go back to at that version. Choose one from `tm agents history {key}`."
    )))
}

/// Refuses a version with tools that the caller cannot grant, since it comes back whole or not at all.
fn check_regrant(cx: &RequestContext, before: &Definition, after: &Definition) -> Result<()> {
    let is_new = |tool: &&String| !before.tool_names.contains(tool);
    let gains_browser = after.browser_access == Some(true) && before.browser_access != Some(true);
    let tools = after.tool_names.iter().filter(is_new).map(String::as_str);
    let mut regained = tools.chain(gains_browser.then_some(BROWSER_TOOLS));
    match regained.find(|tool| !cx.caller.may_grant(tool)) {
        Some(tool) => Err(Error::denied(format!(
            "That version has '{tool}', which the calling agent does not have and so cannot grant. Ask the user."
        ))),
        None => Ok(()),
    }
}

//! The versions of a stored agent: listing, comparing and going back.

use serde_json::{Value, json};
use toolmill_store::{AgentVersion, Definition, Transaction};

use super::differences;
use super::patch::Patched;
use crate::profile::BROWSER_TOOLS;
use crate::reply::merged;
use crate::{Error, Operation, Result, Session};

fn numbered<'a>(versions: &'a [AgentVersion], key: &str, number: u32) -> Result<&'a AgentVersion> {
    let found = versions.iter().find(|it| it.version == number);
    found.ok_or_else(|| {
        Error::Refused(format!(
            "'{key}' has no version {number}. Use `tm agents history {key}` to see its versions."
        ))
    })
}

fn definition_at(version: Option<&AgentVersion>) -> Definition {
    version
        .and_then(|it| it.definition.clone())
        .unwrap_or_default()
}

impl Session {
    /// Never empty.
    fn versions(&self, store: &Transaction<'_>, key: &str) -> Result<Vec<AgentVersion>> {
        let versions = store.agent_versions(key)?;
        if versions.is_empty() {
            self.stored(store, key)?;
        }
        Ok(versions)
    }

    pub fn agent_history(&self, key: &str) -> Result<Value> {
        self.caller.allow(Operation::AgentHistory)?;
        let versions = self.read(|store| self.versions(store, key))?;
        let mut before: Option<&Definition> = None;
        let mut rows = Vec::new();
        for version in &versions {
            let after = version.definition.as_ref();
            let (action, changed) = match (before, after) {
                (_, None) => ("deleted", Vec::new()),
                (None, Some(_)) => ("created", Vec::new()),
                (Some(old), Some(new)) => {
                    ("changed", differences(old, new).map(|it| it.0).collect())
                }
            };
            rows.push(json!({
                "version": version.version,
                "createdAt": version.at,
                "author": version.author,
                "reason": version.reason,
                "action": action,
                "changed": changed,
            }));
            before = after;
        }
        Ok(json!({"agentId": key, "count": rows.len(), "versions": rows}))
    }

    /// `to` defaults to the newest version, and `from` to the one before `to`.
    pub(crate) fn compare_versions(
        &self,
        key: &str,
        from: Option<u32>,
        to: Option<u32>,
    ) -> Result<Value> {
        self.caller.allow(Operation::CompareAgentVersions)?;
        let versions = self.read(|store| self.versions(store, key))?;
        let newest = versions.last().map_or(0, |it| it.version);
        let to = numbered(&versions, key, to.unwrap_or(newest))?;
        let from = from.or(Some(to.version - 1).filter(|number| *number > 0));
        let old = from.map(|it| numbered(&versions, key, it)).transpose()?;
        let changes = differences(&definition_at(old), &definition_at(Some(to))).map(
            |(field, before, after)| json!({"field": field, "before": before, "after": after}),
        );
        Ok(
            json!({"agentId": key, "from": from, "to": to.version, "changes": changes.collect::<Value>()}),
        )
    }

    /// Makes an earlier version the newest. The default is the last one before the newest.
    pub fn roll_back(
        &self,
        key: &str,
        version: Option<u32>,
        reason: Option<&str>,
    ) -> Result<Value> {
        self.caller.allow(Operation::RollBackAgent)?;
        self.caller.may_change(key)?;
        self.change(|store| {
            let versions = self.versions(store, key)?;
            let target = match version {
                Some(number) => Some(numbered(&versions, key, number)?),
                None => versions.iter().rev().skip(1).find(|it| it.definition.is_some()),
            };
            let Some((target, definition)) = target.and_then(|it| Some((it, it.definition.clone()?))) else {
                return Err(Error::Refused(format!(
                    "There is no agent to go back to at that version. Choose one from `tm agents history {key}`."
                )));
            };
            let current = store.agent(key)?;
            let before = current.as_ref().map(|it| it.definition.clone()).unwrap_or_default();
            self.check_regrant(&before, &definition)?;
            let because = reason.map(|text| format!(": {text}")).unwrap_or_default();
            let reason = format!("rolled back to version {}{because}", target.version);
            let after = match current {
                Some(agent) if agent.kind == target.kind => self.rewrite(store, &agent, definition.clone(), Some(&reason))?,
                // Its kind decides its owner and its expiry, so it is made anew.
                other_kind => {
                    other_kind.iter().try_for_each(|it| self.remove(store, it, Some("replaced")))?;
                    if self.has_code_agent(key) {
                        self.caller.may_hide_code_agent(key)?;
                    }
                    self.insert(store, key, target.kind, definition.clone(), Some(&reason))?
                }
            };
            let patched = Patched { definition, dropped: Vec::new() };
            let report = self.report_change(store, &before, &patched, after);
            Ok(merged([json!({"restored": target.version}), report]))
        })
    }

    /// A version comes back whole or not at all, so tools that the caller lacks refuse it.
    fn check_regrant(&self, before: &Definition, after: &Definition) -> Result<()> {
        let browses = |it: &Definition| it.browser_access == Some(true);
        let regained = after
            .tool_names
            .iter()
            .filter(|it| !before.tool_names.contains(it));
        let browser = (browses(after) && !browses(before)).then_some(BROWSER_TOOLS);
        match regained
            .map(String::as_str)
            .chain(browser)
            .find(|it| !self.caller.may_grant(it))
        {
            Some(tool) => Err(Error::Denied(format!(
                "That version has '{tool}', which the calling agent does not have and so cannot grant. Ask the user."
            ))),
            None => Ok(()),
        }
    }
}

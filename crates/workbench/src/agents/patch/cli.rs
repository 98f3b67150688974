//! The fields that are for a coding CLI, and those that one cannot take.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use toolmill_store::Definition;
use toolmill_text::plain_text;
use toolmill_workspace::{Provider, ProviderKind};

use super::Patcher;
use crate::{Caller, Result};

const NUL: &str = "No program can be given a NUL character.";

/// They say who a process is and what it may open, so tm alone sets them.
fn is_reserved(name: &str) -> bool {
    let name = name.to_uppercase();
    name.starts_with("TM_") || Caller::AGENT_VARIABLES.contains(&name.as_str())
}

/// The fields of `agent` that are set and cannot reach `provider`, each with the reason.
pub(crate) fn lacking(provider: &Provider, agent: &Definition) -> Vec<(&'static str, String)> {
    if provider.kind != ProviderKind::Cli {
        return Vec::new();
    }
    let can = toolmill_coding::capabilities(provider);
    let groups = [
        (
            can.persona,
            "a persona",
            &["role", "customSystemPrompt", "skillIds", "alwaysMemorize"][..],
        ),
        (
            can.tools,
            "an MCP server",
            &["toolNames", "browserAccess", "skillIds", "alwaysMemorize"],
        ),
        (can.model, "a model", &["model"]),
        (can.account, "an account", &["accountProfileId"]),
    ];
    let (given, blank) = (json!(agent), json!(Definition::default()));
    let mut found = Vec::new();
    for (_, what, fields) in groups.into_iter().filter(|(is_able, ..)| !is_able) {
        for &field in fields
            .iter()
            .filter(|it| given[it] != blank[it] && given[it] != false)
        {
            if !found.iter().any(|(known, _)| *known == field) {
                found.push((
                    field,
                    format!(
                        "The provider '{}' has no way to be given {what}.",
                        provider.name
                    ),
                ));
            }
        }
    }
    found
}

impl Patcher<'_> {
    pub(super) fn cli_options(&mut self, no_cli: Option<String>) {
        let Some(given) = self.args.get("cliOptions") else {
            return;
        };
        let options: Option<Vec<String>> = match given {
            Value::Array(items) => {
                Some(items.iter().map(|it| plain_text(it).into_owned()).collect())
            }
            text => shlex::split(&plain_text(text)),
        };
        match (options, no_cli) {
            (None, _) => self.drop_value(
                "cliOptions",
                given,
                "A quote in it is never closed.".to_owned(),
            ),
            (Some(options), Some(reason)) if !options.is_empty() => {
                self.drop_value("cliOptions", given, reason)
            }
            (Some(options), _) if options.iter().any(|it| it.contains('\0')) => {
                self.drop_value("cliOptions", given, NUL.to_owned())
            }
            (Some(options), _) => self.next.cli_options = options,
        }
    }

    pub(super) fn env_vars(&mut self, no_cli: Option<String>) -> Result<()> {
        let Some(given) = self
            .args
            .clearable("envVars", "an object of strings", |_| false)?
        else {
            return Ok(());
        };
        let Some(given) = given
            .as_ref()
            .and_then(Value::as_object)
            .filter(|it| !it.is_empty())
        else {
            self.next.env_vars = None;
            return Ok(());
        };
        if let Some(reason) = no_cli {
            self.drop_value("envVars", Vec::from_iter(given.keys()), reason);
            return Ok(());
        }
        let mut kept = BTreeMap::new();
        for (name, value) in given {
            let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if !is_name {
                self.drop_value(
                    "envVars",
                    name,
                    "A variable's name has only letters, digits and `_`, and starts with no digit."
                        .to_owned(),
                );
            } else if is_reserved(name) {
                self.drop_value("envVars", name, "Only tm sets this variable.".to_owned());
            } else if plain_text(value).contains('\0') {
                self.drop_value("envVars", name, NUL.to_owned());
            } else {
                kept.insert(name.clone(), plain_text(value).into_owned());
            }
        }
        if !kept.is_empty() {
            self.next.env_vars = Some(kept);
        }
        Ok(())
    }

    pub(super) fn drop_what_cli_lacks(&mut self) -> Result<()> {
        let Some(provider) = self.provider()? else {
            return Ok(());
        };
        let (mut next, blank) = (json!(self.next), json!(Definition::default()));
        for (field, reason) in lacking(&provider, &self.next) {
            let value = std::mem::replace(&mut next[field], blank[field].clone());
            self.drop_value(field, value, reason);
        }
        self.next =
            serde_json::from_value(next).map_err(|it| crate::Error::Failed(it.to_string()))?;
        Ok(())
    }
}

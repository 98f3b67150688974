//! A stored agent as the text of an agent file.

use std::path::Path;

use serde_json::json;
use toolmill_api::agent_changes::{ExportAgent, ExportedAgent};
use toolmill_api::agents::Dropped;
use toolmill_api::{Caller, Error, Result, Rule};
use toolmill_runtime::{RequestContext, ResolvedAgent};
use toolmill_store::Definition;
use toolmill_suite::{escaped_for_yaml, yaml};
use toolmill_workspace::write_whole;

use crate::handler::Handler;

/// A placeholder that gives two braces, for text in which they must stay as they are.
pub(super) const LITERAL_BRACES: &str = r#"{{ "{{" }}"#;

/// Writes the text of an export, which may have come from a server, on this machine.
pub fn write_agent_file(caller: &Caller, path: &Path, text: &str, may_replace: bool) -> Result<()> {
    caller.require(Rule::Person)?;
    if path.exists() && !may_replace {
        return Err(Error::Refused(format!(
            "{} exists. Pass --force to replace it, or -o FILE for another place.",
            path.display()
        )));
    }
    let unwritten = |error| Error::Refused(format!("{} {error}", path.display()));
    write_whole(path, text).map_err(unwritten)
}

impl Handler for ExportAgent {
    async fn handle(self, cx: &RequestContext) -> Result<ExportedAgent> {
        let key = &self.agent_key;
        let agent = cx.load_agent(key)?;
        if agent.stored().is_none() {
            return Err(Error::Refused(format!(
                "'{key}' is a code agent, so it has its file already. Export is for stored agents; `tm agents list` shows them as db."
            )));
        }
        Ok(ExportedAgent {
            agent_id: self.agent_key,
            text: agent_file(&agent),
            not_carried: not_exported(cx, &agent.definition),
        })
    }
}

/// The fields of `agent` that are set, and that its file cannot hold.
fn not_exported(cx: &RequestContext, agent: &Definition) -> Vec<Dropped> {
    let absent = "An agent file has no such key.";
    let mut left_out = Vec::new();
    if let Some(role) = &agent.avatar_role {
        left_out.push(Dropped::new("avatarRole", role, absent));
    }
    if let Some(variables) = &agent.env_vars {
        // Values of variables are often secrets, and this report is printed.
        let names = Vec::from_iter(variables.keys());
        left_out.push(Dropped::new("envVars", names, absent));
    }
    if !agent.cli_options.is_empty() {
        left_out.push(Dropped::new("cliOptions", &agent.cli_options, absent));
    }
    if !agent.is_active {
        left_out.push(Dropped::new("isActive", false, absent));
    }
    if let Some(key) = &agent.model_preset_key
        && !cx.settings().preset_names().any(|name| name == key)
    {
        let reason = "The file names a preset that tm.yaml does not have: add it there.";
        left_out.push(Dropped::new("modelPresetKey", key, reason));
    }
    left_out
}

/// Writes an agent as front matter and a prompt.
fn agent_file(resolved: &ResolvedAgent) -> String {
    let agent = &resolved.definition;
    let role = (agent.role != Definition::NO_ROLE).then_some(&agent.role);
    let keys = [
        ("name", json!(agent.name)),
        ("description", json!(agent.description)),
        ("role", json!(role)),
        ("preset", json!(agent.model_preset_key)),
        ("provider", json!(agent.provider)),
        ("model", json!(agent.model)),
        ("reasoning_effort", json!(agent.reasoning_effort)),
        ("account", json!(agent.account_profile_id)),
        ("tools", json!(resolved.tool_patterns())),
        ("skills", json!(agent.skill_ids)),
        ("memory", json!(resolved.keeps_notes().then_some(true))),
        ("max_turns", json!(agent.max_turns)),
        ("color", json!(agent.custom_color)),
    ];
    let mut text = "---\n".to_owned();
    for (key, value) in keys {
        if !value.is_null() && value != json!([]) {
            text += &format!("{key}: {}\n", escaped_for_yaml(&yaml(&value)));
        }
    }
    // A stored prompt is data, and a file's prompt is a template.
    let prompt = agent.custom_system_prompt.as_deref().unwrap_or_default();
    let prompt = prompt.trim().replace("{{", LITERAL_BRACES);
    format!("{text}---\n{prompt}\n")
}

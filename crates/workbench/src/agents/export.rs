//! A stored agent as the text of an agent file.

use std::path::Path;

use serde_json::{Value, json};
use toolmill_store::Definition;
use toolmill_text::reorders_text;
use toolmill_workspace::write_whole;

use super::patch::Dropped;
use crate::profile::Profile;
use crate::{Caller, Error, Operation, Result, Session};

/// A placeholder that gives two braces, for text in which they must stay as they are.
pub(super) const LITERAL_BRACES: &str = r#"{{ "{{" }}"#;

impl Caller {
    /// Writes the text of an export, which may have come from a server, on this machine.
    pub fn write_agent_file(&self, path: &Path, text: &str, may_replace: bool) -> Result<()> {
        self.allow(Operation::WriteAgentFile)?;
        if path.exists() && !may_replace {
            return Err(Error::Refused(format!(
                "{} exists. Pass --force to replace it, or -o FILE for another place.",
                path.display()
            )));
        }
        write_whole(path, text).map_err(|it| Error::Refused(format!("{} {it}", path.display())))
    }
}

impl Session {
    pub fn export_agent(&self, key: &str) -> Result<Value> {
        self.caller.allow(Operation::ExportAgent)?;
        let agent = self.read(|store| self.profile(store, key))?;
        if agent.stored().is_none() {
            return Err(Error::Refused(format!(
                "'{key}' is a code agent, so it has its file already. Export is for stored agents; `tm agents list` shows them as db."
            )));
        }
        let text = agent_file(&agent);
        Ok(
            json!({"agentId": key, "text": text, "notCarried": self.not_exported(&agent.definition)}),
        )
    }

    /// An agent that could write them could replace a code agent, its own included.
    fn not_exported(&self, agent: &Definition) -> Vec<Dropped> {
        let absent = "An agent file has no such key.";
        let mut presets = self.workspace.settings().preset_names();
        let sandbox_preset = agent
            .model_preset_key
            .as_ref()
            .filter(|key| !presets.any(|it| it == *key));
        // Values of variables are often secrets, and this report is printed.
        let variables = agent
            .env_vars
            .as_ref()
            .map(|it| it.keys().collect::<Vec<_>>());
        let options = Some(&agent.cli_options).filter(|it| !it.is_empty());
        let fields = [
            ("avatarRole", json!(agent.avatar_role), absent),
            ("envVars", json!(variables), absent),
            ("cliOptions", json!(options), absent),
            (
                "isActive",
                json!((!agent.is_active).then_some(false)),
                absent,
            ),
            (
                "modelPresetKey",
                json!(sandbox_preset),
                "The file names a preset that tm.yaml does not have: add it there.",
            ),
        ];
        let set = fields.into_iter().filter(|(_, value, _)| !value.is_null());
        set.map(|(field, value, reason)| Dropped {
            field: field.to_owned(),
            value,
            reason: reason.to_owned(),
        })
        .collect()
    }
}

fn agent_file(profile: &Profile) -> String {
    let agent = &profile.definition;
    let keys = [
        ("name", json!(agent.name)),
        ("description", json!(agent.description)),
        (
            "role",
            json!(Some(&agent.role).filter(|it| *it != Definition::NO_ROLE)),
        ),
        ("preset", json!(agent.model_preset_key)),
        ("provider", json!(agent.provider)),
        ("model", json!(agent.model)),
        ("reasoning_effort", json!(agent.reasoning_effort)),
        ("account", json!(agent.account_profile_id)),
        ("tools", json!(profile.tool_patterns())),
        ("skills", json!(agent.skill_ids)),
        ("memory", json!(profile.keeps_notes().then_some(true))),
        ("max_turns", json!(agent.max_turns)),
        ("color", json!(agent.custom_color)),
    ];
    let mut text = "---\n".to_owned();
    for (key, value) in keys
        .iter()
        .filter(|(_, it)| !it.is_null() && *it != json!([]))
    {
        text.push_str(&format!("{key}: {}\n", escaped_for_yaml(&yaml(value))));
    }
    // A stored prompt is data, and a file's prompt is a template.
    let prompt = agent.custom_system_prompt.as_deref().unwrap_or_default();
    format!(
        "{text}---\n{}\n",
        prompt.trim().replace("{{", LITERAL_BRACES)
    )
}

/// JSON is YAML; only text that cannot be taken for anything else goes without its quotes.
pub(crate) fn yaml(value: &Value) -> String {
    let is_plain = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphabetic())
            && !text.ends_with(' ')
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || " _-./".contains(c))
            && !["true", "false", "null", "yes", "no", "on", "off", "y", "n"]
                .contains(&text.to_lowercase().as_str())
    };
    match value {
        Value::String(text) if is_plain(text) => text.clone(),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(yaml).collect::<Vec<_>>().join(", ")
        ),
        other => other.to_string(),
    }
}

/// JSON leaves some characters bare that YAML refuses or folds, or that would mislead a reader. They
/// only occur inside its quotes.
pub(crate) fn escaped_for_yaml(text: &str) -> String {
    let is_unfit = |c| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    let escape = |c: char| match is_unfit(c) || reorders_text(c) {
        true => format!("\\u{:04x}", u32::from(c)),
        false => c.to_string(),
    };
    text.chars().map(escape).collect()
}

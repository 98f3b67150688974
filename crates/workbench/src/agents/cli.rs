//! What a coding CLI cannot be given.

use serde_json::json;
use toolmill_api::Caller;
use toolmill_store::Definition;
use toolmill_workspace::{Provider, ProviderKind};

pub(super) const NUL: &str = "No program can be given a NUL character.";

/// Why an agent may not set this environment variable, if it may not.
pub(super) fn variable_objection(name: &str, value: &str) -> Option<&'static str> {
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let name = name.to_uppercase();
    if !is_name {
        Some("A variable's name has only letters, digits and `_`, and starts with no digit.")
    } else if name.starts_with("TM_") || Caller::AGENT_VARIABLES.contains(&name.as_str()) {
        // These say who a process is and what it may open.
        Some("Only tm sets this variable.")
    } else {
        value.contains('\0').then_some(NUL)
    }
}

/// The fields of `agent` that are set and cannot reach `provider`, each with the reason.
pub(crate) fn lacking(provider: &Provider, agent: &Definition) -> Vec<(&'static str, String)> {
    const PERSONA: &[&str] = &["role", "customSystemPrompt", "skillIds", "alwaysMemorize"];
    const TOOLS: &[&str] = &["toolNames", "browserAccess", "skillIds", "alwaysMemorize"];
    if provider.kind != ProviderKind::Cli {
        return Vec::new();
    }
    let can = toolmill_coding::capabilities(provider);
    let groups = [
        (can.persona, "a persona", PERSONA),
        (can.tools, "an MCP server", TOOLS),
        (can.model, "a model", &["model"]),
        (can.account, "an account", &["accountProfileId"]),
    ];
    let (given, blank) = (json!(agent), json!(Definition::default()));
    let name = &provider.name;
    let mut found = Vec::new();
    for (_, what, fields) in groups.into_iter().filter(|(is_able, ..)| !is_able) {
        for &field in fields {
            let is_set = given[field] != blank[field] && given[field] != false;
            if is_set && !found.iter().any(|(known, _)| *known == field) {
                let reason = format!("The provider '{name}' has no way to be given {what}.");
                found.push((field, reason));
            }
        }
    }
    found
}

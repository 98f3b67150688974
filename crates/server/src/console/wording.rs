//! Advice for someone in a browser, in the place of advice that names an operation.

/// The operations that errors advise, each with how the console does the same.
const ADVICE: [(&str, &str); 15] = [
    ("list_agents", "Choose one under Agents."),
    ("list_tools", "Choose one under Tools."),
    ("list_runs", "It may have been pruned. Look under Runs."),
    ("list_sessions", "Choose one under Sessions."),
    (
        "list_presets",
        "Choose another for the agent, or add it to tm.yaml and run `tm sync`.",
    ),
    (
        "list_models",
        "Choose the provider and the model in the agent's settings.",
    ),
    ("list_roles", "The templates under Agents are the roles."),
    ("list_skills", "Each folder under skills/ is one."),
    ("get_agent", "Reload the page."),
    (
        "agents_save",
        "Save a copy to make an agent of your own from it.",
    ),
    ("update_agent", "Turn it on at the top of its page."),
    (
        "update_agent_system_prompt",
        "Its author can propose it again.",
    ),
    ("agents_spawn", "Open a new session from the agent's page."),
    ("read_session", "Its page shows where it stands."),
    (
        "stop_session",
        "Stop one under Sessions, or raise `limits.live_sessions` in tm.yaml.",
    ),
];

/// `text` with other advice if its last sentence names an operation. The sentences before it say what
/// happened, and may quote a user.
pub(super) fn for_browser(text: &str) -> String {
    let Some((facts, last)) = text
        .rsplit_once(". ")
        .filter(|(_, last)| last.ends_with('.'))
    else {
        return text.to_owned();
    };
    let mut words = last.split([' ', ',', ';', '.']);
    match words.find_map(|word| ADVICE.iter().find(|(name, _)| *name == word)) {
        Some((_, advice)) => format!("{facts}. {advice}"),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_piece_of_advice_is_for_an_operation() {
        for (name, _) in ADVICE {
            assert!(toolmill_workbench::is_tool(name), "{name}");
        }
    }

    #[test]
    fn only_advice_is_replaced() {
        assert_eq!(
            for_browser(&toolmill_api::Error::agent_not_found("list_tools").to_string()),
            "Agent not found: 'list_tools'. Choose one under Agents."
        );
        let quoting = "It failed. The tool 'list_tools' threw.";
        assert_eq!(for_browser(quoting), quoting);
    }
}

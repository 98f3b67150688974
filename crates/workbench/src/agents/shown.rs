//! A request to start something, in the words that a person decides by. Every door shows the same.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use toolmill_store::{Approval, ApprovalRequest, LaunchValues, ShownCommand, SpawnRequest};

use crate::Session;

/// Stands for the value of one of an agent's variables.
pub(crate) const HIDDEN: &str = "[hidden]";

/// Such a character could hide what follows it, or pose as another line.
fn is_unseen(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}')
        || matches!(
            c,
            '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{e0000}'..='\u{e0fff}'
        )
}

/// With the characters that a model reads and a person cannot see, or that reorder others, as escapes.
pub fn spelt_out(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match is_unseen(c) && !matches!(c, '\n' | '\t') {
            true => shown.extend(c.escape_unicode()),
            false => shown.push(c),
        }
    }
    shown
}

/// One word of a shell, on one line.
fn word(text: &str) -> String {
    if !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-./:=@,+".contains(c))
    {
        return text.to_owned();
    }
    if !text.contains(is_unseen) {
        return format!("'{}'", text.replace('\'', r"'\''"));
    }
    let escaped = text.chars().map(|c| match c {
        '\n' => r"\n".to_owned(),
        '\\' | '\'' => format!("\\{c}"),
        c if is_unseen(c) => c
            .to_string()
            .bytes()
            .map(|byte| format!("\\x{byte:02x}"))
            .collect(),
        c => c.to_string(),
    });
    format!("$'{}'", escaped.collect::<String>())
}

fn words(parts: &[String]) -> String {
    parts
        .iter()
        .map(|part| word(part))
        .collect::<Vec<_>>()
        .join(" ")
}

fn assignments(variables: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
    variables
        .iter()
        .map(|(name, value)| format!("{name}={}", word(value)))
}

/// What a shell would take to do the same.
pub(crate) fn shell_line(launch: &ShownCommand) -> String {
    let variables: String = assignments(&launch.variables).map(|it| it + " ").collect();
    format!(
        "cd {} && {variables}{}",
        word(&launch.folder),
        words(&launch.command)
    )
}

/// Labels, each with its value.
type Facts = Vec<(&'static str, String)>;

fn spawn_facts(request: &SpawnRequest) -> Facts {
    let mut facts = Vec::new();
    match &request.launch {
        Some(launch) => {
            facts.extend([
                ("command", words(&launch.command)),
                ("in", word(&launch.folder)),
            ]);
            facts.extend(assignments(&launch.variables).map(|it| ("variable", it)));
        }
        None => facts.push((
            "command",
            "none: it is tm's own chat, with the agent's tools".to_owned(),
        )),
    }
    // A command names only the file that holds it.
    facts.extend((!request.persona.is_empty()).then(|| ("persona", word(&request.persona))));
    let files = request.launch.iter().flat_map(|launch| &launch.files);
    let others = files.filter(|(_, text)| **text != request.persona);
    facts.extend(others.map(|(name, text)| ("file", format!("{} {}", word(name), word(text)))));
    facts.extend(request.prompt.iter().map(|it| ("prompt", word(it))));
    let lasting = "approving also lets later runs of this agent use its options, variables and account, until they change";
    facts.extend(
        request
            .fingerprint
            .iter()
            .map(|_| ("note", lasting.to_owned())),
    );
    facts
}

fn launch_facts(values: &LaunchValues) -> Facts {
    let mut facts = vec![("provider", word(&values.provider))];
    facts.extend((!values.cli_options.is_empty()).then(|| ("options", words(&values.cli_options))));
    facts.extend(assignments(&values.variables).map(|it| ("variable", it)));
    facts.extend(values.account.iter().map(|it| ("account", word(it))));
    facts.push((
        "note",
        "approving lets other agents start this one's program, and every run use these settings, until they change".to_owned(),
    ));
    facts
}

impl Session {
    /// The values of variables are for the person who is about to decide, and for nobody else.
    pub(crate) fn shown_approval(&self, approval: &Approval) -> Value {
        let mut approval = approval.clone();
        let is_deciding = approval.state == toolmill_store::ApprovalState::Pending
            && self.caller.allow(crate::Operation::DecideApproval).is_ok();
        let variables = match &mut approval.request {
            ApprovalRequest::Prompt { .. } => None,
            ApprovalRequest::Spawn(request) => request.launch.as_mut().map(|it| &mut it.variables),
            ApprovalRequest::Launch(values) => Some(&mut values.variables),
        };
        for value in variables
            .filter(|_| !is_deciding)
            .into_iter()
            .flat_map(BTreeMap::values_mut)
        {
            HIDDEN.clone_into(value);
        }
        let (title, facts) = match &approval.request {
            ApprovalRequest::Prompt { .. } => ("a new prompt for", Vec::new()),
            ApprovalRequest::Spawn(request) => ("a session of", spawn_facts(request)),
            ApprovalRequest::Launch(values) => ("the CLI settings of", launch_facts(values)),
        };
        let mut shown = json!(approval);
        if let Some(fields) = shown.as_object_mut() {
            fields.retain(|name, _| {
                !["caller", "fingerprint", "agentDigest"].contains(&name.as_str())
            });
        }
        shown["title"] = format!("{title} {}", approval.agent_id).into();
        shown["facts"] = (facts
            .iter()
            .map(|(label, value)| json!({"label": label, "value": value})))
        .collect();
        shown
    }
}

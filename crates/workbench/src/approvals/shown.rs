//! A request, in the words that a person decides by.

use std::collections::BTreeMap;

use serde::Deserialize;
use toolmill_api::approvals::{ApprovalDetails, ApprovalSubject, DecideApproval, Fact};
use toolmill_api::testing::Comparison;
use toolmill_runtime::{HIDDEN, RequestContext};
use toolmill_store::{
    Approval, ApprovalRequest, ApprovalState, FileChange, LaunchValues, ShownCommand, SpawnRequest,
};

/// Whether a character could hide what follows it, or pose as another line.
fn is_unseen(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}')
        || matches!(
            c,
            '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{e0000}'..='\u{e0fff}'
        )
}

/// Escapes the characters that a model reads and a person cannot see, or that reorder others.
pub fn spelt_out(text: &str) -> String {
    toolmill_text::escape_controls(text, is_unseen)
}

/// Quotes `text` as one word of a shell, on one line.
fn word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:=@,+".contains(c);
    let in_hex = |byte: u8| format!("\\x{byte:02x}");
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.to_owned();
    }
    if !text.contains(is_unseen) {
        return format!("'{}'", text.replace('\'', r"'\''"));
    }
    let escaped = text.chars().map(|c| match c {
        '\n' => r"\n".to_owned(),
        '\\' | '\'' => format!("\\{c}"),
        c if is_unseen(c) => c.to_string().bytes().map(in_hex).collect(),
        c => c.to_string(),
    });
    format!("$'{}'", escaped.collect::<String>())
}

fn words(parts: &[String]) -> String {
    Vec::from_iter(parts.iter().map(|part| word(part))).join(" ")
}

fn assignments(variables: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
    let assignment = |(name, value): (&String, &String)| format!("{name}={}", word(value));
    variables.iter().map(assignment)
}

/// The line that would make a shell start `launch`.
pub(crate) fn shell_line(launch: &ShownCommand) -> String {
    let mut parts = Vec::from_iter(assignments(&launch.variables));
    parts.push(words(&launch.command));
    format!("cd {} && {}", word(&launch.folder), parts.join(" "))
}

/// Labels, each with its value.
type Facts = Vec<(&'static str, String)>;

fn spawn_facts(request: &SpawnRequest) -> Facts {
    let mut facts = Vec::new();
    if let Some(launch) = &request.launch {
        facts.push(("command", words(&launch.command)));
        facts.push(("in", word(&launch.folder)));
        facts.extend(assignments(&launch.variables).map(|text| ("variable", text)));
    } else {
        let none = "none: it is tm's own chat, with the agent's tools";
        facts.push(("command", none.to_owned()));
    }
    // A command names only the file that holds it.
    facts.extend((!request.persona.is_empty()).then(|| ("persona", word(&request.persona))));
    let files = request.launch.iter().flat_map(|launch| &launch.files);
    let others = files.filter(|(_, text)| **text != request.persona);
    facts.extend(others.map(|(name, text)| ("file", format!("{} {}", word(name), word(text)))));
    facts.extend(request.prompt.iter().map(|text| ("prompt", word(text))));
    let note = "approving also lets later runs of this agent use its options, variables and account, until they change";
    if request.fingerprint.is_some() {
        facts.push(("note", note.to_owned()));
    }
    facts
}

fn launch_facts(values: &LaunchValues) -> Facts {
    let mut facts = vec![("provider", word(&values.provider))];
    facts.extend((!values.cli_options.is_empty()).then(|| ("options", words(&values.cli_options))));
    facts.extend(assignments(&values.variables).map(|text| ("variable", text)));
    facts.extend(values.account.iter().map(|text| ("account", word(text))));
    facts.push((
        "note",
        "approving lets other agents start this one's program, and every run use these settings, until they change".to_owned(),
    ));
    facts
}

fn file_fact(
    cx: &RequestContext,
    file: &FileChange,
    state: ApprovalState,
) -> (&'static str, String) {
    let path = &file.path;
    let note = match state {
        ApprovalState::Approved if file.is_written => format!("{path} was written"),
        ApprovalState::Approved => format!(
            "a server cannot change {path}: apply the patch in a checkout with `git apply`, then run `tm sync`"
        ),
        ApprovalState::Pending if cx.is_on_revision() => {
            format!("approving gives a patch for {path}")
        }
        ApprovalState::Pending => format!("approving writes {path}"),
        _ => format!("{path} was not changed"),
    };
    ("note", note)
}

/// A comparison whose first side is the agent as it is.
fn comparison_facts(comparison: &Comparison) -> Facts {
    let [now, new] = &comparison.sides;
    let part = comparison
        .filter
        .as_ref()
        .map(|it| format!(", only on the cases that match {}", word(it)));
    let counts = format!(
        "{} of {} runs pass, from {}; {:.0} tokens a run, from {:.0}{}",
        new.passes,
        new.runs,
        now.passes,
        new.mean_tokens,
        now.mean_tokens,
        part.unwrap_or_default()
    );
    let verdict = if comparison.could_be_chance {
        "the difference could be chance"
    } else if new.passes > now.passes {
        "it passes more often"
    } else {
        "it passes less often"
    };
    let mut facts = vec![
        ("compared", counts),
        (
            "result",
            format!("{verdict} (p = {:.3})", comparison.p_value),
        ),
    ];
    facts.extend(comparison.cases.iter().map(|case| {
        let [before, after] = case.passes;
        let held_out = if case.holdout { " (held out)" } else { "" };
        let label = if after > before { "better" } else { "worse" };
        (
            label,
            format!(
                "{}{held_out}: {after} of {}, from {before}",
                spelt_out(&case.name),
                case.runs
            ),
        )
    }));
    facts
}

/// Describes a request. Only the person who is about to decide sees the values of its variables.
pub(crate) fn approval_details(cx: &RequestContext, approval: Approval) -> ApprovalDetails {
    let is_deciding =
        approval.state == ApprovalState::Pending && cx.caller.allow::<DecideApproval>().is_ok();
    let hide = |variables: &mut BTreeMap<String, String>| {
        for value in variables.values_mut().filter(|_| !is_deciding) {
            HIDDEN.clone_into(value);
        }
    };
    let (title, facts, subject) = match approval.request {
        ApprovalRequest::Prompt {
            current,
            proposed,
            file,
            comparison,
        } => {
            let comparison = comparison.and_then(|it| Box::<Comparison>::deserialize(it).ok());
            let mut facts = Vec::from_iter(file.iter().map(|it| file_fact(cx, it, approval.state)));
            facts.extend(
                comparison
                    .as_deref()
                    .map(comparison_facts)
                    .unwrap_or_default(),
            );
            if comparison.is_none() && approval.state == ApprovalState::Pending {
                let command = format!("tm compare {} ID", approval.agent_id);
                facts.push((
                    "compared",
                    format!("not yet; `{command}` runs the agent's cases with both prompts"),
                ));
            }
            let subject = ApprovalSubject::Prompt {
                current,
                proposed,
                file,
                comparison,
            };
            ("a new prompt for", facts, subject)
        }
        ApprovalRequest::Spawn(mut request) => {
            if let Some(launch) = &mut request.launch {
                hide(&mut launch.variables);
            }
            let facts = spawn_facts(&request);
            let subject = ApprovalSubject::Spawn {
                launch: request.launch,
                prompt: request.prompt,
                persona: request.persona,
                user_id: request.user_id,
                expires_at: request.expires_at,
            };
            ("a session of", facts, subject)
        }
        ApprovalRequest::Launch(mut values) => {
            hide(&mut values.variables);
            let facts = launch_facts(&values);
            let subject = ApprovalSubject::Launch {
                provider: values.provider,
                cli_options: values.cli_options,
                variables: values.variables,
                account: values.account,
                expires_at: values.expires_at,
            };
            ("the CLI settings of", facts, subject)
        }
    };
    let fact = |(label, value): (&str, String)| Fact {
        label: label.to_owned(),
        value,
    };
    ApprovalDetails {
        title: format!("{title} {}", approval.agent_id),
        id: approval.id,
        agent_id: approval.agent_id,
        state: approval.state,
        created_at: approval.created_at,
        author: approval.author,
        reason: approval.reason,
        decided_by: approval.decided_by,
        subject,
        facts: facts.into_iter().map(fact).collect(),
    }
}

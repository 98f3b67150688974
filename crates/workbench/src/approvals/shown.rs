//! A request, in the words that a person decides by.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use toolmill_api::approvals::{ApprovalDetails, ApprovalSubject, DecideApproval, Fact, OfRun};
use toolmill_api::testing::Comparison;
use toolmill_runtime::{HIDDEN, RequestContext};
use toolmill_store::{
    Approval, ApprovalRequest, ApprovalState, FileChange, LaunchValues, RunApproval, ShownCommand,
    SpawnRequest,
};
use toolmill_text::plain_text;
use toolmill_trace::ShownRequest;
use toolmill_workspace::json::entries;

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

/// JSON on one line, with all that a person could not see spelt out.
fn visible(value: &Value) -> String {
    spelt_out(&value.to_string())
}

/// What a run asks, with its `note`.
fn run_facts(asked: &RunApproval, note: Option<&str>) -> Facts {
    let mut facts = Vec::from_iter(
        asked
            .question
            .iter()
            .flat_map(|text| text.lines())
            .map(|line| ("question", spelt_out(line))),
    );
    facts.extend(asked.tool.iter().map(|name| ("tool", word(name))));
    facts.extend(asked.args.iter().map(|args| ("arguments", visible(args))));
    if let Some(request) = &asked.request {
        // A step of a journal has a path and a service in the place of a URL.
        let target = request.get("url").unwrap_or(&request["path"]);
        let line = format!("{} {}", plain_text(&request["method"]), plain_text(target));
        facts.push(("request", one_line(&line)));
        facts.extend(
            request
                .get("service")
                .map(|name| ("service", word(&plain_text(name)))),
        );
        facts.extend(request.get("query").map(|query| ("query", visible(query))));
        let (mut body, mut labels) = (&request["body"], ("header", "body"));
        let shown = ShownRequest::deserialize(request).ok();
        if shown.as_ref().is_some_and(|it| it.method == "RUN") {
            labels = ("variable", "stdin");
        } else if let Some((statement, values)) = shown.as_ref().and_then(ShownRequest::statement) {
            // A label on each line would read as several statements.
            let names = ["statement"].into_iter().chain(std::iter::repeat(""));
            facts.extend(names.zip(statement.lines().map(one_line)));
            (body, labels.1) = (values, "values");
        }
        let header = |(name, value): (&String, &Value)| {
            (
                labels.0,
                one_line(&format!("{name}: {}", plain_text(value))),
            )
        };
        facts.extend(entries(&request["headers"]).map(header));
        facts.extend((!body.is_null()).then(|| (labels.1, visible(body))));
    }
    facts.extend(asked.environment.iter().map(|name| ("env", word(name))));
    facts.extend(asked.user_id.iter().map(|id| ("user", word(id))));
    facts.extend(note.map(|note| ("note", note.to_owned())));
    facts.push(("run", asked.run_id.clone()));
    facts.push(("expires", format!("{:.0}", asked.expires_at)));
    facts
}

fn one_line(text: &str) -> String {
    spelt_out(text).replace('\n', "\\n")
}

fn of_run(asked: RunApproval) -> OfRun {
    OfRun {
        debug_id: asked.run_id,
        user_id: asked.user_id,
        expires_at: asked.expires_at,
    }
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

fn title(approval: &Approval) -> String {
    let agent = &approval.agent_id;
    let called = |tool: Option<&str>| match tool.unwrap_or("a handler") {
        // A tool's own run is named after it.
        name if name == agent => name.to_owned(),
        name => format!("{name} in {agent}"),
    };
    match &approval.request {
        ApprovalRequest::Call(asked) => format!("a call of {}", called(asked.tool.as_deref())),
        ApprovalRequest::Resend(asked) => {
            format!(
                "another try of a write of {}",
                called(asked.tool.as_deref())
            )
        }
        ApprovalRequest::Question(_) => format!("a question of {agent}"),
        ApprovalRequest::Prompt { .. } => format!("a new prompt for {agent}"),
        ApprovalRequest::Spawn(_) => format!("a session of {agent}"),
        ApprovalRequest::Launch(_) => format!("the CLI settings of {agent}"),
    }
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
    let title = title(&approval);
    let asked = approval.request.of_run().cloned().unwrap_or_default();
    let (facts, subject) = match approval.request {
        ApprovalRequest::Call(asked) => {
            let note = match (asked.sends_more, &asked.request) {
                (false, _) => None,
                (true, None) => {
                    Some("the tool's code decides which requests it sends with these arguments")
                }
                (true, Some(_)) => {
                    Some("the tool's hooks, or its paging, may send further requests")
                }
            };
            (
                run_facts(&asked, note),
                ApprovalSubject::Call(of_run(*asked)),
            )
        }
        ApprovalRequest::Question(asked) => (
            run_facts(&asked, None),
            ApprovalSubject::Question(of_run(*asked)),
        ),
        ApprovalRequest::Resend(asked) => {
            let note = "its process died during this write, so its outcome is unknown. Approve only if it did not take effect: that sends it again";
            (
                run_facts(&asked, Some(note)),
                ApprovalSubject::Resend(of_run(*asked)),
            )
        }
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
                let command = format!("tm compare {} {}", approval.agent_id, approval.id);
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
            (facts, subject)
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
            (facts, subject)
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
            (facts, subject)
        }
    };
    let fact = |(label, value): (&str, String)| Fact {
        label: label.to_owned(),
        value,
    };
    ApprovalDetails {
        title,
        id: approval.id,
        agent_id: approval.agent_id,
        state: approval.state,
        created_at: approval.created_at,
        author: approval.author,
        reason: approval.reason,
        decided_by: approval.decided_by,
        subject,
        tool: asked.tool,
        args: asked.args,
        request: asked.request,
        question: asked.question,
        facts: facts.into_iter().map(fact).collect(),
    }
}

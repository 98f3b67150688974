//! `tm inspect`.

use serde_json::json;
use toolmill_text::{excerpt, human_duration};
use toolmill_trace::{Role, Run, RunKind, Status, Turn};
use toolmill_workbench::Result;

use super::output::Shown;
use super::style::{BAD, BOLD, DIM, GOOD, WARN, cost, indent, paint, safe, shortened, totals};
use super::{Desk, remote_runs, tool_view};

const LINES_OF_A_TEXT: usize = 40;

pub async fn run(desk: &Desk, debug_id: &str, verbose: bool) -> Result<Shown> {
    let mut reply = desk
        .call("inspect_agent_debug", json!({"debugId": debug_id}))
        .await?;
    if desk.json {
        return Ok(Shown::json(reply));
    }
    let run = remote_runs::trace_of(reply.body.clone())?;
    // The view has the run's error, which is no error of this command.
    reply.body["error"].take();
    Ok(Shown::text(reply, render(&run, verbose)))
}

fn section(title: &str, text: &str, verbose: bool) -> String {
    format!("{}\n{}", paint(BOLD, title), passage(text, verbose))
}

fn passage(text: &str, verbose: bool) -> String {
    indent(&shortened(text, (!verbose).then_some(LINES_OF_A_TEXT)), 2)
}

fn render(run: &Run, verbose: bool) -> String {
    let style = if run.run_status == Status::Success {
        GOOD
    } else {
        BAD
    };
    let mut facts = vec![format!("{:.0}", run.created_at)];
    facts.extend(run.dry_run.then(|| "dry run".to_owned()));
    facts.extend(run.replayed.then(|| "replayed".to_owned()));
    facts.extend(run.user_id.iter().map(|id| format!("user {id}")));
    facts.extend(
        run.revision
            .iter()
            .map(|id| format!("revision {}", toolmill_text::head(id, 12))),
    );
    facts.extend(run.parent_id.iter().map(|id| format!("started by {id}")));
    let title = paint(BOLD, &format!("{} {}", run.kind.as_str(), run.name));
    let mut parts = vec![format!(
        "{title}  {}  {}\n",
        paint(style, run.run_status.as_str()),
        paint(DIM, &facts.join(" · "))
    )];
    match (run.kind, run.tool_calls.first()) {
        (RunKind::Agent, _) => parts.extend(conversation(run, verbose)),
        (RunKind::Tool, Some(call)) => {
            let result = run
                .error
                .is_none()
                .then(|| tool_view::result(call, verbose, None));
            parts.push(tool_view::stages(run, 0, verbose) + &result.unwrap_or_default());
        }
        (RunKind::Tool, None) => {}
    }
    for nested in &run.nested_runs {
        let facts = format!(
            "{} · {} tokens · debugId {}",
            nested.status.as_str(),
            nested.usage.total_tokens,
            nested.debug_id
        );
        let title = format!("nested {} {}", nested.kind.as_str(), nested.name);
        parts.push(format!("{}  {}\n", paint(BOLD, &title), paint(DIM, &facts)));
    }
    parts.extend(run.error.iter().map(|error| section("error", error, true)));
    parts.push(paint(DIM, &totals(run)) + "\n");
    parts.join("\n")
}

fn conversation(run: &Run, verbose: bool) -> Vec<String> {
    let prompt = run.system_prompt.iter().filter(|text| !text.is_empty());
    let mut parts: Vec<_> = prompt
        .map(|text| section("system", text, verbose))
        .collect();
    // A run that could not start added nothing to the history.
    let own_message = (run.history.iter().rposition(|it| it.role == Role::User))
        .filter(|&at| Some(&run.history[at].content) == run.input.as_ref());
    let count = own_message.unwrap_or(run.history.len());
    if count > 0 {
        parts.push(
            paint(
                DIM,
                &format!("{count} earlier messages of the chat are in --json, under `history`."),
            ) + "\n",
        );
    }
    parts.extend(run.input.iter().map(|text| section("user", text, verbose)));
    let own = run
        .tool_calls
        .iter()
        .enumerate()
        .filter(|(_, call)| call.parent.is_none());
    let mut calls = own.map(|(index, _)| tool_view::whole_call("tool", run, index, verbose));
    for turn in run.turns.iter().filter(|turn| turn.asked_by.is_none()) {
        parts.push(question(turn, verbose));
        parts.extend(calls.by_ref().take(turn.tool_calls.len()));
    }
    parts.extend(calls);
    if let Some(handler) = &run.handler {
        parts.push(format!(
            "{}\n{}",
            paint(BOLD, "handler"),
            tool_view::own_stages(handler, verbose)
        ));
        parts.extend(
            run.answer
                .iter()
                .map(|text| section("answer", text, verbose)),
        );
    }
    parts
}

/// One call to a model, with what a hook asked if one did.
pub fn question(turn: &Turn, verbose: bool) -> String {
    let usage = turn.usage;
    let facts = format!(
        "{}/{} · {} in, {} out · {} · {}",
        turn.provider,
        turn.model,
        usage.prompt_tokens,
        usage.completion_tokens,
        cost(turn.cost),
        human_duration(turn.duration_ms)
    );
    let mut text: String = turn
        .question
        .iter()
        .map(|it| section("ctx.ask", it, verbose))
        .collect();
    text += &format!("{}  {}\n", paint(BOLD, "model"), paint(DIM, &facts));
    text.extend(turn.notes.iter().map(|note| indent(&paint(WARN, note), 2)));
    text += &passage(&turn.text, verbose);
    for call in &turn.tool_calls {
        text += &format!(
            "  calls {} {}\n",
            safe(&call.name),
            safe(&excerpt(&call.arguments, 200))
        );
    }
    text.extend(turn.error.iter().map(|error| indent(&paint(BAD, error), 2)));
    text
}

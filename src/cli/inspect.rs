//! `tm inspect`, and `tm resume`, which ends by showing the run.

use jiff::Timestamp;
use serde_json::{Value, json};
use toolmill_api::reviews::GetReviews;
use toolmill_api::runs::{InspectAgentDebug, ResumeRun};
use toolmill_api::{Error, Reply, Result};
use toolmill_store::{Rating, Reviews};
use toolmill_text::head;
use toolmill_trace::{Message, Run, RunKind, Status};
use toolmill_workbench::{Handler, perform};

use super::output::Output;
use super::run_arguments::{Inspect, Resume};
use super::style::{BAD, BOLD, DIM, GOOD, WARN, indent, paint, totals};
use super::turn_view::{passage, question, section};
use super::{CommandContext, input, live, remote, save_tests, tool_view};

pub async fn run(cmd: &CommandContext, options: Inspect) -> Result<Output> {
    let debug_id = options.debug_id;
    if let Some(name) = options.save_test {
        return save_tests::one(cmd, debug_id, name).await;
    }
    let of_run = GetReviews {
        debug_id: debug_id.clone(),
    };
    let operation = InspectAgentDebug { debug_id };
    let (mut reply, text) = if cmd.remote.is_some() {
        let (reply, run) = cmd.perform(operation).await?;
        (reply, render(&run, options.verbose))
    } else {
        let run = perform(&cmd.request()?, operation).await?;
        shown::<InspectAgentDebug>(cmd, run, options.verbose)
    };
    let reviews = match cmd.ask(of_run).await {
        // An older server has no such route.
        Err(Error::NotFound(_)) => Reviews::default(),
        found => found?,
    };
    if let (Some(fields), Value::Object(more)) = (reply.body.as_object_mut(), json!(reviews)) {
        fields.extend(more);
    }
    Ok(Output::report(
        reply,
        text + &render_reviews(&reviews, options.verbose),
    ))
}

pub async fn resume(cmd: &CommandContext, options: Resume) -> Result<Output> {
    let operation = ResumeRun {
        debug_id: options.debug_id,
        user_secrets: input::user_secrets(cmd, &options.user_secret)?,
    };
    if cmd.remote.is_some() {
        let (reply, run) = remote::run(cmd, operation).await?;
        return Ok(Output::report(reply, render(&run, false)));
    }
    let run = perform(&live::watch(cmd.request()?, false), operation).await?;
    let (reply, text) = shown::<ResumeRun>(cmd, run, false);
    Ok(Output::report(reply, text))
}

/// `run` as the reply of `O`. The text has the run's error, so that is not told again.
fn shown<O: Handler<Reply = Run>>(
    cmd: &CommandContext,
    run: Run,
    verbose: bool,
) -> (Reply, String) {
    let text = (!cmd.json).then(|| render(&run, verbose));
    let reply = Reply::for_writing(O::outcome(&run), run, O::payloads);
    (reply, text.unwrap_or_default())
}

fn render_reviews(reviews: &Reviews, verbose: bool) -> String {
    let heading = |title: &str, is_good: bool, result: &str, author: &str, at: Timestamp| {
        let result = paint(if is_good { GOOD } else { BAD }, result);
        let facts = paint(DIM, &format!("{author} · {at:.0}"));
        format!("\n{}  {result}  {facts}\n", paint(BOLD, title))
    };
    let mut text = String::new();
    for given in &reviews.feedback {
        let (is_good, rating) = (given.rating == Rating::Up, given.rating.as_str());
        text += &heading("feedback", is_good, rating, &given.author, given.created_at);
        text.extend(given.comment.iter().map(|said| passage(said, verbose)));
    }
    for score in &reviews.scores {
        let title = format!("score {}", score.name);
        let result = if score.passed { "passed" } else { "failed" };
        text += &heading(
            &title,
            score.passed,
            result,
            &score.author,
            score.created_at,
        );
        text.extend(score.failures.iter().map(|why| passage(why, verbose)));
    }
    text
}

pub fn render(run: &Run, verbose: bool) -> String {
    let color = match run.run_status {
        Status::Success => GOOD,
        Status::Running | Status::Waiting => WARN,
        Status::Error | Status::Cancelled | Status::Interrupted => BAD,
    };
    let status = paint(color, run.run_status.as_str());
    let revision = run.revision.as_ref().map(|id| head(id, 12));
    let mut facts = vec![format!("{:.0}", run.created_at)];
    facts.extend(run.dry_run.then(|| "dry run".to_owned()));
    facts.extend(run.replayed.then(|| "replayed".to_owned()));
    facts.extend(run.user_id.iter().map(|id| format!("user {id}")));
    facts.extend(revision.map(|id| format!("revision {id}")));
    facts.extend(run.parent_id.iter().map(|id| format!("started by {id}")));
    let facts = paint(DIM, &facts.join(" · "));
    let title = paint(BOLD, &format!("{} {}", run.kind.as_str(), run.name));
    let mut parts = vec![format!("{title}  {status}  {facts}\n")];
    match run.kind {
        RunKind::Agent | RunKind::Task => parts.extend(conversation(run, verbose)),
        RunKind::Tool => parts.extend(tool_view::only_call(run, verbose, None)),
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
    let awaited = run
        .approvals
        .iter()
        .map(|id| format!("the approval {id}\n"));
    let secrets = run
        .missing_secrets
        .iter()
        .map(|name| format!("the user's secret {name}\n"));
    let awaited = String::from_iter(awaited.chain(secrets));
    parts.extend((!awaited.is_empty()).then(|| section("waits for", &awaited, true)));
    parts.extend(run.error.iter().map(|error| section("error", error, true)));
    parts.push(paint(DIM, &totals(run)) + "\n");
    parts.join("\n")
}

fn conversation(run: &Run, verbose: bool) -> Vec<String> {
    let section = |title, text: &String| section(title, text, verbose);
    let prompt = run.system_prompt.as_ref().filter(|text| !text.is_empty());
    let mut parts = Vec::from_iter(prompt.map(|text| section("system", text)));
    // A run that could not start added nothing to the history.
    let last_asked = run.history.iter().rposition(Message::is_request);
    let own_message = last_asked.filter(|&at| Some(&run.history[at].content) == run.input.as_ref());
    let count = own_message.unwrap_or(run.history.len());
    let speaker = if run.kind == RunKind::Task {
        "event"
    } else {
        "user"
    };
    if count > 0 && run.kind != RunKind::Task {
        let note = format!("{count} earlier messages of the chat are in --json, under `history`.");
        parts.push(paint(DIM, &note) + "\n");
    }
    parts.extend(
        run.input
            .iter()
            .map(|text| section(speaker, text) + &indent(&tool_view::files(&run.files), 2)),
    );
    let all_calls = run.tool_calls.iter().enumerate();
    let own = all_calls.filter(|(_, call)| call.parent.is_none());
    let mut calls = own.map(|(index, _)| tool_view::whole_call("tool", run, index, verbose));
    for turn in run.turns.iter().filter(|turn| turn.asked_by.is_none()) {
        parts.push(question(turn, verbose));
        parts.extend(calls.by_ref().take(turn.tool_calls.len()));
    }
    parts.extend(calls);
    if let Some(handler) = &run.handler {
        let stages = tool_view::own_stages(handler, verbose);
        if !run.is_of_program() {
            parts.push(paint(BOLD, "handler") + "\n" + &stages);
        } else if !stages.is_empty() {
            parts.push(paint(BOLD, "program") + "\n" + &stages);
        }
        parts.extend(run.answer.iter().map(|text| section("answer", text)));
    }
    parts
}

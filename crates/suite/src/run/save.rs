//! A stored run as the files of a case and its recording.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use toolmill_api::testing::{ExportedTest, TextFile};
use toolmill_api::{Error, Result};
use toolmill_replay::without_origins;
use toolmill_runtime::RequestContext;
use toolmill_secrets::without_references;
use toolmill_text::{excerpt, head};
use toolmill_trace::{Attachment, Role, Run, RunKind, Status, Step, StepKind, Steps, Turn};

use super::exec_agent::{agent_for, program_of};
use crate::files::slug;
use crate::recording::{Recording, joined_steps};
use crate::shared::HASH_DIGITS;
use crate::yaml::{escaped_for_yaml, yaml};

/// The first line of a test's file. The rest is its case.
pub(super) const CASES: &str = "cases:\n";

/// The name of a test's file, without its folder and its ending.
pub(super) fn file_stem(name: &str) -> Result<String> {
    let stem = slug(name, "-");
    if !(1..=100).contains(&stem.len()) {
        return Err(Error::refused(
            "A test's name needs 1 to 100 letters or digits. Pass another.",
        ));
    }
    Ok(stem)
}

/// Gives a stored run as a test file called `name` with the one case `case`, and writes nothing.
pub fn export_test(
    cx: &RequestContext,
    debug_id: &str,
    name: Option<&str>,
    case: Option<&str>,
) -> Result<ExportedTest> {
    // Such a name is spelt out in that of its recording.
    let case = slug(case.unwrap_or("replays"), " ");
    if !(1..=80).contains(&case.len()) {
        return Err(Error::refused(
            "A case's name needs 1 to 80 letters or digits. Pass another.",
        ));
    }
    let mut runs = conversation_up_to(cx, debug_id)?;
    let mut agent = None;
    if let [run] = &mut runs[..]
        && let Some(program) = program_of(run).filter(|it| it.get("command").is_some())
    {
        (run.name, agent) = agent_for(cx, program)?;
    }
    let last = &runs[runs.len() - 1];
    if last.replayed {
        return Err(Error::refused(
            "That run is a replay, so it is a test already. Copy its case, or save a live run.",
        ));
    }
    if last.run_status == Status::Cancelled {
        return Err(Error::refused(
            "That run was cancelled, so it has no end to test. Run it again, and save that one.",
        ));
    }
    if let Some(run) = runs.iter().find(|run| run.run_status.is_unfinished()) {
        return Err(Error::Refused(format!(
            "The run {} is {}, so it has no end to test. Save a run that has ended.",
            run.debug_id,
            run.run_status.as_str()
        )));
    }
    match last.kind {
        RunKind::Tool if cx.server_for(&last.name).is_some() => {}
        RunKind::Tool => drop(cx.tool(&last.name)?),
        RunKind::Agent if agent.is_some() => {}
        RunKind::Agent if program_of(last).is_some_and(|it| it.get("command").is_none()) => {
            return Err(Error::refused(
                "That run's command did not start, so there is nothing to test. Run it again, and save that one.",
            ));
        }
        RunKind::Agent
            if last.turns.is_empty() && last.handler.is_none() && last.error.is_some() =>
        {
            return Err(Error::refused(
                "That run did not get as far as its model, so there is nothing to test. Run it again, and save that one.",
            ));
        }
        RunKind::Agent => drop(cx.load_agent(&last.name)?),
        RunKind::Task => drop(cx.workspace.task(&last.name)?),
    }
    let id_end = last.debug_id.get(20..).unwrap_or_default();
    let usual = format!("{} {id_end}", last.name);
    let stem = file_stem(name.unwrap_or(&usual))?;
    let mut steps = Vec::new();
    for run in &runs {
        steps.push(cx.read(|store| Ok(store.steps(&run.debug_id)?))?);
    }
    let path = format!("tests/{stem}.yaml");
    let (input, attached) = saved_input(&runs).map_err(Error::Refused)?;
    let text = without_references(test_file(&case, &runs, input, &steps)?);
    let has_written = steps.iter().flat_map(|it| it.iter()).any(may_be_write);
    let steps = joined_steps(steps.into_iter(), &last.history);
    let mut recording = Recording::new(&case, last.dry_run, &[&steps]);
    recording.reads_only = !last.dry_run && !has_written;
    let recorded = recording.to_files(&cx.workspace, &format!("{stem}/{}", slug(&case, "-")));
    Ok(ExportedTest {
        debug_id: last.debug_id.clone(),
        case,
        command: format!("tm test {path} --replay --update"),
        files: [TextFile { path, text }]
            .into_iter()
            .chain(recorded.into_iter().rev())
            .chain(agent)
            .chain(attached)
            .collect(),
        program_answer: last.answer.clone().filter(|_| last.is_of_program()),
    })
}

/// A coding CLI acts unseen, and a step without a time is from a store that did not yet mark writes.
fn may_be_write(step: &Step) -> bool {
    let is_of_cli = step.kind == StepKind::Model && !step.response["cli"].is_null();
    step.meta.is_write || is_of_cli || (step.kind.is_request() && step.meta.started_at.is_none())
}

/// The run, after the earlier ones of its chat.
fn conversation_up_to(cx: &RequestContext, debug_id: &str) -> Result<Vec<Run>> {
    let mut runs = vec![cx.stored_run(debug_id)?];
    while let Some(id) = runs[0].previous_id.clone() {
        // An imported store could have a loop.
        if runs.iter().any(|run| run.debug_id == id) {
            return Err(Error::Refused(format!(
                "The store has the run {id} as an earlier run of itself, so its chat has no start. Save another chat."
            )));
        }
        let earlier = cx.stored_run(&id).map_err(|error| match error {
            Error::NotFound(_) => Error::NotFound(format!(
                "A test needs every run of the chat, and the earlier run {id} was pruned or is not yours to read. Save a newer chat."
            )),
            other => other,
        })?;
        // The last run has the whole history.
        let history = Vec::new();
        runs.insert(0, Run { history, ..earlier });
    }
    Ok(runs)
}

/// The names of the user's secrets that any of `runs` was sent.
fn secret_names(runs: &[Run]) -> BTreeSet<&String> {
    runs.iter().flat_map(|run| &run.user_secrets).collect()
}

/// The `input` of a case that repeats the messages of `runs`, and the files that it names. Those are
/// in base64, so that they travel as text like the rest of a saved test.
fn saved_input(runs: &[Run]) -> Result<(Value, Vec<TextFile>), String> {
    let (mut messages, mut files) = (Vec::new(), BTreeMap::new());
    let (history, mut instructions) = (runs.last().map_or(&[][..], |it| &it.history), None);
    let mut entries = |attached: &[Attachment]| {
        let entry = |file: &Attachment| {
            let extension = file.extension().unwrap_or("bin");
            let path = format!("files/{}.{extension}.base64", head(&file.hash, HASH_DIGITS));
            files.insert(format!("tests/{path}"), file.base64()? + "\n");
            Ok(json!({"path": path, "name": file.name}))
        };
        attached
            .iter()
            .map(entry)
            .collect::<Result<Vec<_>, String>>()
    };
    let secrets = secret_names(runs);
    for run in runs {
        let lacked = secrets.iter().filter(|it| !run.user_secrets.contains(it));
        let lacked = Vec::from_iter(lacked.map(|name| json!(name)));
        let earlier = history.iter().take(run.earlier_messages);
        let earlier = earlier.skip(run.earlier_messages.saturating_sub(run.given_messages));
        let mut given = Vec::new();
        for message in earlier.filter(|it| it.role != Role::Tool) {
            let mut said = json!({"role": message.role, "text": message.content});
            if !message.files.is_empty() {
                said["files"] = entries(&message.files)?.into();
            }
            given.push(said);
        }
        let mut message = json!({"say": run.input});
        if instructions != run.instructions.as_deref() {
            instructions = run.instructions.as_deref();
            message["instructions"] = instructions.unwrap_or_default().into();
        }
        for (key, list) in [
            ("earlier", given),
            ("files", entries(&run.files)?),
            ("without_secrets", lacked),
        ] {
            if !list.is_empty() {
                message[key] = list.into();
            }
        }
        let is_plain = message.as_object().is_some_and(|fields| fields.len() == 1);
        messages.push(if is_plain { json!(run.input) } else { message });
    }
    let input = match &mut messages[..] {
        [only] if !only.is_object() => only.take(),
        _ => messages.into(),
    };
    let files = files
        .into_iter()
        .map(|(path, text)| TextFile { path, text });
    Ok((input, files.collect()))
}

/// Whether a turn of `run` made several calls, each of which may have asked a model in turn, or two turns overlapped.
fn has_parallel_turns(run: &Run) -> bool {
    let start = |turn: &Turn| turn.started_ms.unwrap_or_default();
    let overlap = |pair: &[Turn]| start(&pair[1]) < start(&pair[0]) + pair[0].duration_ms;
    run.turns.iter().any(|turn| turn.tool_calls.len() > 1) || run.turns.windows(2).any(overlap)
}

/// The `requests` that expect a program's first write. Its code, and not its calls, decides what that is.
/// Further ones may come in any order, and the recording holds them to account.
fn program_write(steps: &[Steps]) -> Option<String> {
    let mut all = steps.iter().flat_map(|steps| steps.iter());
    let write =
        all.find(|step| step.is_of_program() && (step.meta.is_write || step.is_held_back()))?;
    let [method, path] = ["method", "path"].map(|field| yaml(&write.request[field]));
    Some(format!(
        "      requests:\n        - {{method: {method}, path: {path}}}\n"
    ))
}

/// The keys by which a case decides as the people of its run did.
fn decision_keys(steps: &[Steps]) -> Result<String> {
    let all = steps.iter().flat_map(|steps| steps.iter());
    let decisions = all.filter(|step| step.kind == StepKind::Approval && !step.is_open());
    let keys = decisions.map(|Step { response, .. }| {
        match (response["state"].as_str(), &response["reason"]) {
            (Some("approved"), _) => Some(String::new()),
            (Some("rejected"), Value::Null) => Some("    approve: false\n".to_owned()),
            (Some("rejected"), reason) => Some(format!(
                "    approve: false\n    rejection_reason: {}\n",
                yaml(reason)
            )),
            _ => None,
        }
    });
    match &Vec::from_iter(BTreeSet::from_iter(keys))[..] {
        [] => Ok(String::new()),
        [Some(keys)] => Ok(keys.clone()),
        _ => Err(Error::refused(
            "A case gives one answer to all of its approvals, and that run's got several, or expired. Save a run in which all were decided alike.",
        )),
    }
}

/// The text of a test file that expects what happened in `runs`.
fn test_file(case: &str, runs: &[Run], input: Value, steps: &[Steps]) -> Result<String> {
    let last = &runs[runs.len() - 1];
    let kind = last.kind.as_str();
    let name = yaml(&json!(last.name));
    let case = yaml(&json!(case));
    let mut text = format!("{CASES}  - name: {case}\n    {kind}: {name}\n");
    let args = last.tool_calls.first().map(|call| &call.args);
    let (key, given) = match last.kind {
        RunKind::Tool => ("args", json!(args)),
        RunKind::Agent => ("input", input),
        RunKind::Task => {
            let event = serde_json::from_str(last.input.as_deref().unwrap_or_default());
            ("event", event.unwrap_or_default())
        }
    };
    text += &format!("    {key}: {}\n", yaml(&given));
    text += &decision_keys(steps)?;
    let config = last.preset_config.as_ref().unwrap_or(&Value::Null);
    if let Some(fakes) = config.get("fakes") {
        text += &format!("    fakes: {}\n", yaml(fakes));
    }
    if let Some(id) = &last.user_id {
        text += &format!("    user: {}\n", json!(id));
    }
    if last.for_app {
        text += "    app: true\n";
    }
    let secrets = secret_names(runs);
    if !secrets.is_empty() {
        text += &format!("    user_secrets: {}\n", yaml(&json!(secrets)));
    }
    text += "    # This is what happened. If that was the fault, write what should happen instead.\n    expect:\n";
    let of_agents = runs.iter().filter(|run| run.kind != RunKind::Tool);
    let calls = of_agents.flat_map(|run| &run.tool_calls);
    // A call that never got through its arguments may name a tool that does not exist.
    let (mut calls, unknown): (Vec<_>, Vec<_>) = calls
        .filter(|call| call.parent.is_none())
        .partition(|call| !call.stages.is_empty());
    // A program may hold several conversations at once, whose calls come in any order.
    let is_unordered = last.is_of_program() && runs.iter().any(has_parallel_turns);
    if is_unordered && (!unknown.is_empty() || config.get("otherTools").is_some()) {
        calls.clear();
    }
    if !calls.is_empty() {
        text += if is_unordered {
            "      only_calls:\n"
        } else {
            "      calls:\n"
        };
    }
    for call in calls {
        let (tool, args) = (yaml(&json!(call.tool)), yaml(&call.args));
        text += &format!("        - {{tool: {tool}, args: {args}}}\n");
    }
    text.extend(program_write(steps));
    if let Some(error) = &last.error {
        // The start of an error, unless that names a host, which another machine may not have.
        let start = excerpt(error, 80);
        let start = start.trim_end_matches('…');
        let is_portable = without_origins(start) == start && error.contains(start);
        let expected = if is_portable {
            json!(start)
        } else {
            json!(true)
        };
        text += &format!("      error: {expected}\n");
    }
    text += "      snapshot: true\n";
    if text.contains("{{") {
        text += "    data: null  # The braces above are text.\n";
    }
    Ok(escaped_for_yaml(&text))
}

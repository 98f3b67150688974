//! A stored run as a case with its recording: `tm inspect --save-test`, and `export_test`.

use serde::Serialize;
use serde_json::{Value, json};
use toolmill_api::testing::{ExportedTest, Mode, TextFile};
use toolmill_api::{Error, Result, Rule};
use toolmill_replay::without_origins;
use toolmill_runtime::RequestContext;
use toolmill_secrets::{blank_references, without_references};
use toolmill_store::stored_id;
use toolmill_text::excerpt;
use toolmill_trace::{Run, RunKind, Status, Steps, Turn};
use toolmill_workspace::write_whole;

use super::cases::{TestOptions, all_cases};
use super::exec_agent::{agent_for, program_of};
use super::suite::run_tests;
use crate::diff::{self, describe_differences};
use crate::files::{ArtifactDir, slug};
use crate::recording::{Recording, joined_steps, write_files};
use crate::yaml::{escaped_for_yaml, yaml};

const CASE: &str = "replays";

/// What `tm inspect --save-test` wrote.
#[derive(Serialize)]
pub struct SavedTest {
    pub file: String,
    /// The agent's file, if the run was one of `tm exec` and the workspace had none for its command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    pub recording: String,
    pub snapshot: Option<String>,
    /// Whether the new case passes from its recording.
    pub replays: bool,
    pub failures: Vec<String>,
}

/// A case and its recording, not yet written.
struct TestFiles {
    /// The case's key among the recordings and snapshots.
    key: String,
    file: String,
    text: String,
    recording: Recording,
    agent: Option<TextFile>,
}

/// Saves a stored run as a case, and replays it at once to write its snapshot and see that it passes.
pub async fn save_test(
    cx: &RequestContext,
    debug_id: &str,
    name: Option<&str>,
) -> Result<SavedTest> {
    cx.caller.require(Rule::Person)?;
    let files = test_files(cx, debug_id, name)?;
    let TestFiles { file, key, .. } = files;
    // This also finds broken test files, which would stop the replay after the files are written.
    let folder = key.trim_end_matches(CASE);
    let cases = all_cases(cx, false)?;
    if let Some(taken) = cases.iter().find(|other| other.key.starts_with(folder)) {
        return Err(Error::Refused(format!(
            "{} has that name already. Pass another name after --save-test.",
            taken.case.file
        )));
    }
    let path = cx.workspace.root().join(&file);
    if path.symlink_metadata().is_ok() {
        return Err(Error::Refused(format!(
            "{file} exists. Pass another name after --save-test."
        )));
    }
    // The recording goes first, since a case that lacks one runs live.
    let recordings = ArtifactDir::recordings(&cx.workspace);
    let written = write_files(
        &cx.workspace,
        &files.recording.to_files(&cx.workspace, &key),
    );
    written.map_err(Error::Failed)?;
    let case = TextFile {
        path: file.clone(),
        text: files.text,
    };
    for TextFile { path, text } in files.agent.iter().chain([&case]) {
        let written = write_whole(&cx.workspace.root().join(path), text);
        written.map_err(|error| Error::Failed(format!("{path} {error}")))?;
    }
    // The workspace has listed its agents already.
    let cx = &match files.agent {
        Some(_) => cx
            .runtime
            .request(cx.caller.clone())?
            .cancelled_by(cx.cancel.clone()),
        None => cx.clone(),
    };
    let options = TestOptions {
        filter: Some(format!("{file}:")),
        mode: Mode::Replay,
        update: true,
        ..TestOptions::default()
    };
    let cases = run_tests(cx, options).await?.cases;
    let mut failures = Vec::from_iter(cases.iter().flat_map(|case| case.failures.clone()));
    let (live, replayed) = (
        cx.stored_run(debug_id)?,
        cases.first().and_then(|it| it.debug_id.as_ref()),
    );
    if let Some(id) = replayed.filter(|_| live.is_of_program() && failures.is_empty()) {
        failures.extend(other_answer(&live, &cx.stored_run(id)?));
    }
    let snapshot = ArtifactDir::snapshots(&cx.workspace).path(&key);
    Ok(SavedTest {
        file,
        agent: files.agent.map(|it| it.path),
        recording: recordings.path(&key),
        snapshot: failures.is_empty().then_some(snapshot),
        replays: failures.is_empty(),
        failures,
    })
}

/// Says how the answer of a program's replay differs from that of its `live` run. The new snapshot has the former.
fn other_answer(live: &Run, replayed: &Run) -> Option<String> {
    let [mut live, mut replayed] = [live, replayed].map(|run| json!(run.answer));
    [&mut live, &mut replayed]
        .into_iter()
        .for_each(blank_references);
    let lines = describe_differences(&live, &replayed, diff::Rule::Equal)?;
    Some(format!(
        "The replay's answer is not the run's. If a part of it changes on every run, add a `mask` for that. Otherwise the program has used something that the gateway did not see.{lines}"
    ))
}

/// What `save_test` would write, for a caller whose files are elsewhere.
pub fn export_test(
    cx: &RequestContext,
    debug_id: &str,
    name: Option<&str>,
) -> Result<ExportedTest> {
    let files = test_files(cx, debug_id, name)?;
    let TestFiles { file, text, .. } = files;
    // The recording keeps its place after the case, and the files that it shares follow.
    let recorded = files.recording.to_files(&cx.workspace, &files.key);
    Ok(ExportedTest {
        debug_id: stored_id(debug_id),
        command: format!("tm test {file} --replay --update"),
        files: [TextFile { path: file, text }]
            .into_iter()
            .chain(recorded.into_iter().rev())
            .chain(files.agent)
            .collect(),
    })
}

fn test_files(cx: &RequestContext, debug_id: &str, name: Option<&str>) -> Result<TestFiles> {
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
    let is_unfinished =
        |run: &&Run| matches!(run.run_status, Status::Running | Status::Interrupted);
    if let Some(run) = runs.iter().find(is_unfinished) {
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
        RunKind::Agent => drop(cx.load_agent(&last.name)?),
    }
    let id_end = last.debug_id.get(20..).unwrap_or_default();
    let usual = format!("{} {id_end}", last.name);
    let stem = slug(name.unwrap_or(&usual), "-");
    if !(1..=100).contains(&stem.len()) {
        return Err(Error::refused(
            "A test's name needs 1 to 100 letters or digits. Pass another.",
        ));
    }
    let mut steps = Vec::new();
    for run in &runs {
        steps.push(cx.read(|store| Ok(store.steps(&run.debug_id)?))?);
    }
    Ok(TestFiles {
        file: format!("tests/{stem}.yaml"),
        key: format!("{stem}/{CASE}"),
        text: without_references(test_file(&runs, last, &steps)),
        agent,
        recording: Recording::new(
            CASE,
            last.dry_run,
            &[&joined_steps(steps.into_iter(), &last.history)],
        ),
    })
}

/// The run, after the earlier ones of its chat.
fn conversation_up_to(cx: &RequestContext, debug_id: &str) -> Result<Vec<Run>> {
    let mut runs = vec![cx.stored_run(debug_id)?];
    while let Some(id) = runs[0].previous_id.clone() {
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

/// The text of a test file that expects what happened in `runs`.
fn test_file(runs: &[Run], last: &Run, steps: &[Steps]) -> String {
    let kind = last.kind.as_str();
    let name = yaml(&json!(last.name));
    let mut text = format!("cases:\n  - name: {CASE}\n    {kind}: {name}\n");
    let args = last.tool_calls.first().map(|call| &call.args);
    let (key, given) = match (last.kind, runs) {
        (RunKind::Tool, _) => ("args", json!(args)),
        (RunKind::Agent, [only]) => ("input", json!(only.input)),
        (RunKind::Agent, _) => ("input", runs.iter().map(|run| json!(run.input)).collect()),
    };
    text += &format!("    {key}: {}\n", yaml(&given));
    let config = last.preset_config.as_ref().unwrap_or(&Value::Null);
    if let Some(fakes) = config.get("fakes") {
        text += &format!("    fakes: {}\n", yaml(fakes));
    }
    if let Some(id) = &last.user_id {
        text += &format!("    user: {}\n", json!(id));
    }
    text += "    # This is what happened. If that was the fault, write what should happen instead.\n    expect:\n";
    let of_agents = runs.iter().filter(|run| run.kind == RunKind::Agent);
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
    escaped_for_yaml(&text)
}

//! Which cases there are, and which of them a filter chooses.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;
use toolmill_api::testing::Mode;
use toolmill_api::{Error, Result};
use toolmill_coding::hides_calls;
use toolmill_runtime::RequestContext;
use toolmill_text::excerpt;
use toolmill_trace::{Event, RunKind};
use toolmill_workspace::{Case, Expect, KnownNames, LoadError, Problem, Subject, decode_text};

use crate::files::file_key;
use crate::observed::Observed;

/// Which cases to run, and how.
#[derive(Clone, Debug, Default)]
pub struct TestOptions {
    /// A part of a case's name or file, or its agent or tool.
    pub filter: Option<String>,
    pub mode: Mode,
    /// Writes snapshots in place of comparing them.
    pub update: bool,
    pub allow_writes: bool,
    /// Adds a case for each tool's `args_fixture`.
    pub fixtures: bool,
    pub jobs: Option<usize>,
    /// The part of the cases to run, counted from 1, and the number of parts.
    pub shard: Option<(usize, usize)>,
    /// The git ref whose cases are replayed for comparison.
    pub baseline: Option<String>,
}

/// A case, with its key among the recordings and snapshots.
pub(super) struct PlannedCase {
    pub case: Case,
    pub key: String,
}

/// The tools that an expectation may name although no file defines them.
pub(super) fn other_tools(cx: &RequestContext) -> Vec<String> {
    let mut names = cx.runtime.native_tool_names();
    names.extend(toolmill_runtime::BUILT_IN_TOOLS.map(str::to_owned));
    names
}

/// The cases of the test files, and what is wrong with those files.
pub fn read_cases(cx: &RequestContext) -> Result<(Vec<Case>, Vec<Problem>)> {
    let stored = cx.read(|store| Ok(store.agents()?))?;
    let mut other_agents: Vec<_> = stored.into_iter().map(|agent| agent.key).collect();
    other_agents.extend(cx.runtime.native_agent_keys().map(str::to_owned));
    let names = KnownNames {
        workspace: &cx.workspace,
        other_tools: &other_tools(cx),
        other_agents: &other_agents,
    };
    let (cases, mut problems) = names.cases();
    problems.extend(blind_cases(cx, &cases));
    if cx.hides_holdout() {
        hide_held_out(cx, &mut problems);
    }
    Ok((cases, problems))
}

/// Leaves only the place of each problem in a file that may hold cases out, since the rest quotes them.
/// The file may not parse, so its text decides.
fn hide_held_out(cx: &RequestContext, problems: &mut [Problem]) {
    for of_file in problems.chunk_by_mut(|a, b| a.file == b.file) {
        let bytes = std::fs::read(cx.workspace.root().join(&of_file[0].file));
        if bytes.is_ok_and(|bytes| decode_text(&bytes).is_ok_and(|it| !it.contains("holdout"))) {
            continue;
        }
        for problem in of_file {
            let message = "there is a mistake here, in a file that may have held-out cases";
            *problem = Problem {
                line: problem.line,
                severity: problem.severity,
                ..Problem::in_file(&problem.file, message, "Ask the user to run `tm check`.")
            };
        }
    }
}

/// `filter` as it may be stored for agents to read. It may have chosen a held-out row by what that says.
pub(super) fn public_filter(filter: Option<&str>, cases: &[PlannedCase]) -> Option<String> {
    let is_renamed = |it: &PlannedCase| {
        it.case
            .holdout
            .as_ref()
            .is_some_and(|name| *name != it.case.name)
    };
    let tells = |filter: &str| {
        let mut renamed = cases.iter().filter(|it| is_renamed(it));
        renamed.any(|it| !it.case.file.contains(filter) && it.case.subject.name() != filter)
    };
    filter.map(|filter| if tells(filter) { "(held out)" } else { filter }.to_owned())
}

/// A problem for each case that expects no call of an agent whose calls cannot be seen.
fn blind_cases(cx: &RequestContext, cases: &[Case]) -> Vec<Problem> {
    let is_unseen = |key: &str| {
        let cli = cx.read(|store| cx.cli_of(store, &cx.agent(store, key)?));
        cli.is_ok_and(|cli| cli.is_some_and(|model| hides_calls(&model.provider)))
    };
    let mut known = HashMap::new();
    let mut problems = Vec::new();
    for case in cases {
        if let Subject::Agent { key, .. } = &case.subject
            && let Some(expectation) = case.expectations().find_map(Expect::key_against_calls)
            && *known.entry(key).or_insert_with(|| is_unseen(key))
        {
            let message = format!(
                "`{expectation}` in the case '{}' could never fail: '{key}' is a `kind: cli` program, whose calls cannot be seen",
                case.name
            );
            let help = "Remove it, and check the answer instead.";
            problems.push(Problem {
                line: case.line,
                ..Problem::in_file(&case.file, message, help)
            });
        }
    }
    problems
}

/// Every case of the workspace. It fails if a test file is broken, or two cases would share a recording.
pub(super) fn all_cases(cx: &RequestContext, with_fixtures: bool) -> Result<Vec<PlannedCase>> {
    let (mut cases, mut problems) = read_cases(cx)?;
    problems.retain(Problem::is_error);
    if !problems.is_empty() {
        return Err(LoadError::Broken(problems).into());
    }
    if with_fixtures {
        let tools = cx.workspace.tool_names();
        cases.extend(tools.filter_map(|name| fixture_case(cx, name)));
    }
    let plan = |case| PlannedCase {
        key: file_key(&case),
        case,
    };
    let planned: Vec<_> = cases.into_iter().map(plan).collect();
    let mut owners = HashMap::with_capacity(planned.len());
    for PlannedCase { case, key } in &planned {
        if let Some(other) = owners.insert(key, &case.file) {
            return Err(Error::Refused(format!(
                "{other} and {} both have a case '{}', and would share its recording. Rename one of the files.",
                case.file,
                case.holdout.as_ref().unwrap_or(&case.name)
            )));
        }
    }
    Ok(planned)
}

/// The case that runs a tool on its `args_fixture`. A broken tool gets one too, which fails and says why.
fn fixture_case(cx: &RequestContext, name: &str) -> Option<Case> {
    let file = match cx.workspace.tool(name) {
        Ok(tool) => tool.args_fixture.as_ref().map(|_| tool.file.clone())?,
        Err(_) => "tools".to_owned(),
    };
    let subject = Subject::Tool {
        name: name.to_owned(),
        args: None,
    };
    Some(Case::plain(format!("{name} fixture"), &file, subject))
}

/// The cases that `filter` chooses. It fails if there are none.
pub(super) fn chosen_cases(
    cx: &RequestContext,
    filter: Option<&str>,
    with_fixtures: bool,
) -> Result<Vec<PlannedCase>> {
    let mut cases = all_cases(cx, with_fixtures)?;
    if let Some(filter) = filter {
        let part = filter.trim_start_matches("./").to_lowercase();
        // The commands that failures print name one case, also where its name starts another's.
        let place_of = |case: &Case| {
            // Trying filters must not tell an agent what a held-out row says.
            let name = case.holdout.as_ref().filter(|_| cx.hides_holdout());
            format!("{}:{}", case.file, name.unwrap_or(&case.name))
        };
        let is_named = |case: &Case| place_of(case) == filter;
        let is_exact = cases.iter().any(|planned| is_named(&planned.case));
        cases.retain(|PlannedCase { case, .. }| {
            if is_exact {
                return is_named(case);
            }
            let place = place_of(case).to_lowercase();
            place.contains(&part) || case.subject.name() == filter
        });
    }
    match (cases.is_empty(), filter) {
        (false, _) => Ok(cases),
        (true, Some(filter)) => Err(Error::Refused(format!(
            "No case matches '{}'. Pass a part of a case's name or file, or its agent or tool.",
            excerpt(filter, 100)
        ))),
        (true, None) => Err(Error::Refused(
            "No case found. Write some in tests/NAME.yaml, or turn a run into one with `tm inspect DEBUG_ID --save-test`.".to_owned(),
        )),
    }
}

pub(super) fn tell_progress(cx: &RequestContext, done: usize, total: usize) {
    cx.emit(&Event::Progress {
        task: "Testing".to_owned(),
        done: done as u64,
        total: total as u64,
        bytes: false,
    });
}

/// The command that runs just `case` with `flags`.
pub(super) fn test_command(cx: &RequestContext, case: &Case, flags: &str) -> String {
    let filter = format!("{}:{}", case.file, case.name);
    suite_command(cx, Some(&filter), flags, !case.file.starts_with("tests/"))
}

/// The command that runs the cases that `filter` chooses with `flags`.
pub(super) fn suite_command(
    cx: &RequestContext,
    filter: Option<&str>,
    flags: &str,
    with_fixtures: bool,
) -> String {
    let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
    let filter = filter
        .map(|filter| quoted(filter) + " ")
        .unwrap_or_default();
    let mut command = format!("tm test {filter}{flags}");
    command.extend(with_fixtures.then_some(" --fixtures"));
    if let Some(name) = &cx.runtime.home.environment {
        command += &format!(" --env {}", quoted(name));
    }
    command
}

pub(super) fn volatile_fields(cx: &RequestContext, tools: &BTreeSet<String>) -> Vec<String> {
    let files = tools.iter().filter_map(|name| cx.workspace.tool(name).ok());
    files.flat_map(|tool| tool.volatile.clone()).collect()
}

/// What a snapshot has of a run of `case`.
pub(super) fn snapshot_of(case: &Case, observed: &Observed, volatile: &[String]) -> Value {
    let kind = match case.subject {
        Subject::Tool { .. } => RunKind::Tool,
        Subject::Agent { .. } => RunKind::Agent,
        Subject::Task { .. } => RunKind::Task,
    };
    let mut snapshot = observed.snapshot(kind, volatile);
    case.masks.apply(&mut snapshot);
    snapshot
}

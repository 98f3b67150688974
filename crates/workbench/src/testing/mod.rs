//! `tm test`, and what is built on its cases.

mod case;
mod compare;
mod drift;
mod judge;
mod record;
mod save;
mod snapshot;
mod take;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};
use tokio::task::JoinSet;
use toolmill_coding::hides_calls;
use toolmill_store::Durability;
use toolmill_suite::{CaseReport, Shelf, file_key};
use toolmill_text::{elapsed_ms, excerpt};
use toolmill_trace::{Event, Run};
use toolmill_workspace::{Case, KnownNames, LoadError, Problem, Subject};

pub(crate) use compare::Variant;

use crate::{Error, Operation, Outcome, Reply, Result, Session, catalogue};

/// Replays take so little time that a transaction for each would be most of it.
const RUNS_STORED_AT_ONCE: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Replays the cases that have a recording, and runs the others live.
    #[default]
    Auto,
    Record,
    Replay,
    Live,
}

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
    /// This part, counted from 1, of so many.
    pub shard: Option<(usize, usize)>,
}

/// A case, with its key among the recordings and snapshots.
struct Planned {
    case: Case,
    key: String,
}

pub struct SuiteReport {
    pub cases: Vec<CaseReport>,
    /// Known only when every case ran.
    pub unexercised_tools: Option<Vec<String>>,
    pub warnings: Vec<String>,
    pub is_cancelled: bool,
}

impl SuiteReport {
    pub fn failed(&self) -> usize {
        self.cases.iter().filter(|case| !case.has_passed()).count()
    }

    pub fn outcome(&self) -> Outcome {
        if self.failed() > 0 || self.is_cancelled {
            Outcome::Failed
        } else {
            Outcome::Success
        }
    }

    pub fn reply(&self) -> Reply {
        let (failed, all) = (self.failed(), self.cases.len());
        let mut fields = json!({
            "passed": all - failed,
            "failed": failed,
            "cases": self.cases,
            "unexercisedTools": self.unexercised_tools,
            "warnings": self.warnings,
        });
        if self.is_cancelled {
            fields["error"] = "The tests were cancelled before all of them ran.".into();
        } else if failed > 0 {
            fields["error"] = format!(
                "{failed} of {all} cases failed. Read their `failures`, and inspect their debugIds."
            )
            .into();
        }
        Reply::new(self.outcome(), fields)
    }
}

fn warn_of_loss(error: &toolmill_store::Error, warnings: &mut Vec<String>) {
    let warning = format!("The runs were not stored. {error}");
    if !warnings.contains(&warning) {
        warnings.push(warning);
    }
}

impl Session {
    /// The cases of the test files, and what is wrong with those files.
    pub(crate) fn read_cases(&self) -> Result<(Vec<Case>, Vec<Problem>)> {
        let built_in = ["remember", "load_skill"].map(str::to_owned);
        let registered = self.bench.native_tools.keys().cloned();
        let other_tools: Vec<_> = catalogue::prefixed_names()
            .chain(built_in)
            .chain(registered)
            .collect();
        let stored = self
            .read(|store| Ok(store.agents()?))?
            .into_iter()
            .map(|agent| agent.key);
        let other_agents: Vec<_> = stored
            .chain(self.bench.native_agents.keys().cloned())
            .collect();
        let names = KnownNames {
            workspace: &self.workspace,
            other_tools: &other_tools,
            other_agents: &other_agents,
        };
        let (cases, mut problems) = names.cases();
        problems.extend(self.blind_cases(&cases));
        Ok((cases, problems))
    }

    /// A problem for each case that expects no call of an agent whose calls cannot be seen.
    fn blind_cases(&self, cases: &[Case]) -> Vec<Problem> {
        let is_unseen = |key: &str| {
            let cli = self.read(|store| self.cli_of(store, &self.profile(store, key)?));
            cli.is_ok_and(|cli| cli.is_some_and(|model| hides_calls(&model.provider)))
        };
        let mut known = HashMap::new();
        let problems = cases.iter().filter_map(|case| {
            let (Subject::Agent { key, .. }, Some(expectation)) = (&case.subject, case.expect.key_against_calls()) else {
                return None;
            };
            known.entry(key).or_insert_with(|| is_unseen(key)).then(|| Problem {
                line: case.line,
                ..Problem::in_file(
                    &case.file,
                    format!("`{expectation}` in the case '{}' could never fail: '{key}' is a `kind: cli` program, whose calls cannot be seen", case.name),
                    "Remove it, and check the answer instead.",
                )
            })
        });
        problems.collect()
    }

    fn all_cases(&self, with_fixtures: bool) -> Result<Vec<Planned>> {
        let (mut cases, mut problems) = self.read_cases()?;
        problems.retain(Problem::is_error);
        if !problems.is_empty() {
            return Err(LoadError::Broken(problems).into());
        }
        if with_fixtures {
            cases.extend(
                self.workspace
                    .tool_names()
                    .filter_map(|name| self.fixture_case(name)),
            );
        }
        let planned: Vec<_> = (cases.into_iter())
            .map(|case| Planned {
                key: file_key(&case),
                case,
            })
            .collect();
        let mut owners = HashMap::new();
        for Planned { case, key } in &planned {
            if let Some(other) = owners.insert(key, &case.file) {
                return Err(Error::Refused(format!(
                    "{other} and {} both have a case '{}', and would share its recording. Rename one of the files.",
                    case.file, case.name
                )));
            }
        }
        Ok(planned)
    }

    /// A broken tool gets one too, which fails and says why.
    fn fixture_case(&self, name: &str) -> Option<Case> {
        let file = match self.workspace.tool(name) {
            Ok(tool) => tool.args_fixture.as_ref().map(|_| tool.file.clone())?,
            Err(_) => "tools".to_owned(),
        };
        Some(Case {
            name: format!("{name} fixture"),
            file: file.into(),
            line: 1,
            subject: Subject::Tool {
                name: name.to_owned(),
                args: None,
            },
            user: None,
            mocks: Default::default(),
            expect: Box::default(),
            repeat: 1,
            min_pass: 1,
            is_textual: false,
        })
    }

    /// Fails if there are none.
    fn chosen_cases(&self, filter: Option<&str>, with_fixtures: bool) -> Result<Vec<Planned>> {
        let mut cases = self.all_cases(with_fixtures)?;
        if let Some(filter) = filter {
            let part = filter.trim_start_matches("./").to_lowercase();
            // The commands that failures print name one case, also where its name starts another's.
            let is_named = |case: &Case| {
                let name = filter.strip_prefix(&*case.file);
                name.and_then(|it| it.strip_prefix(':')) == Some(&case.name)
            };
            let is_exact = cases.iter().any(|it| is_named(&it.case));
            cases.retain(|Planned { case, .. }| {
                if is_exact {
                    return is_named(case);
                }
                let place = format!("{}:{}", case.file, case.name).to_lowercase();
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

    pub async fn run_tests(&self, options: TestOptions) -> Result<SuiteReport> {
        self.caller.allow(Operation::RunTests)?;
        if options.mode == Mode::Record || options.update {
            self.may_write_files(Operation::WriteTestFiles)?;
        }
        let mut cases = self.chosen_cases(options.filter.as_deref(), options.fixtures)?;
        if let Some((part, parts)) = options.shard {
            if !(1..=parts).contains(&part) {
                return Err(Error::Refused(format!(
                    "There is no shard {part} of {parts}. Count from 1."
                )));
            }
            cases = cases.into_iter().skip(part - 1).step_by(parts).collect();
        }
        let is_whole = options.filter.is_none() && options.shard.is_none();
        let mut warnings = self.shadow_warnings(&cases)?;
        let shard = options.shard.map(|(part, parts)| format!("{part}/{parts}"));
        let (mut scope, started) = (
            json!({"filter": options.filter, "shard": shard}),
            Instant::now(),
        );
        let (cases, exercised) = self.run_cases(cases, options, &mut warnings).await?;
        let is_cancelled = self.cancel.is_cancelled();
        let unexercised = self.tool_names().filter(|name| !exercised.contains(*name));
        let mut report = SuiteReport {
            cases,
            unexercised_tools: (is_whole && !is_cancelled)
                .then(|| unexercised.map(str::to_owned).collect()),
            warnings,
            is_cancelled,
        };
        scope["durationMs"] = json!(elapsed_ms(started));
        if let Err(error) = self.keep_test_results(&report, scope) {
            warn_of_loss(&error, &mut report.warnings);
        }
        Ok(report)
    }

    fn shadow_warnings(&self, cases: &[Planned]) -> Result<Vec<String>> {
        let stored = self.read(|store| Ok(store.agents()?))?;
        let hiding = stored
            .into_iter()
            .filter(|agent| self.has_code_agent(&agent.key));
        let has_agents = cases
            .iter()
            .any(|it| matches!(it.case.subject, Subject::Agent { .. }));
        let warning = |key: String| {
            format!(
                "A stored agent shadows the code agent '{key}', so that file is not what is tested. `tm agents delete {key}` removes it."
            )
        };
        Ok(hiding
            .filter(|_| has_agents)
            .map(|agent| warning(agent.key))
            .collect())
    }

    /// The reports in the order of `cases`, and the tools that were called.
    async fn run_cases(
        &self,
        cases: Vec<Planned>,
        options: TestOptions,
        warnings: &mut Vec<String>,
    ) -> Result<(Vec<CaseReport>, BTreeSet<String>)> {
        // Real writes may depend on one another's order.
        let jobs = options
            .jobs
            .unwrap_or(if options.allow_writes { 1 } else { 8 })
            .max(1);
        let (total, options) = (cases.len(), Arc::new(options));
        let mut waiting = cases.into_iter().enumerate();
        let mut running = JoinSet::new();
        let mut reports = Vec::with_capacity(total);
        let (mut exercised, mut unstored) = (BTreeSet::new(), Vec::new());
        loop {
            let room = if self.cancel.is_cancelled() {
                0
            } else {
                jobs - running.len()
            };
            for (index, planned) in waiting.by_ref().take(room) {
                let (session, options) = (self.clone(), options.clone());
                running.spawn(async move { (index, session.run_case(&planned, &options).await) });
            }
            self.tell_progress(reports.len(), total);
            let Some(ended) = running.join_next().await else {
                break;
            };
            let (index, ended) =
                ended.map_err(|error| Error::Failed(format!("A case broke off: {error}.")))?;
            reports.push((index, ended.report));
            exercised.extend(ended.tools);
            unstored.extend(ended.unstored);
            if unstored.len() >= RUNS_STORED_AT_ONCE {
                self.store_runs(&mut unstored, warnings);
            }
        }
        self.store_runs(&mut unstored, warnings);
        self.tell_progress(total, total);
        reports.sort_unstable_by_key(|(index, _)| *index);
        Ok((
            reports.into_iter().map(|(_, report)| report).collect(),
            exercised,
        ))
    }

    fn tell_progress(&self, done: usize, total: usize) {
        if let Some(observer) = &self.observer {
            observer(&Event::Progress {
                task: "Testing".to_owned(),
                done: done as u64,
                total: total as u64,
                bytes: false,
            });
        }
    }

    fn store_runs(&self, runs: &mut Vec<Run>, warnings: &mut Vec<String>) {
        if runs.is_empty() {
            return;
        }
        let stored = self.write(Durability::Crash, |store| {
            runs.iter().try_for_each(|run| store.add_run(run))
        });
        if let Err(error) = stored {
            warn_of_loss(&error, warnings);
        }
        runs.clear();
    }

    /// Deletes the recordings and snapshots that belong to no case.
    pub fn prune_test_files(&self) -> Result<Value> {
        self.may_write_files(Operation::WriteTestFiles)?;
        if !self.workspace.root().join("tests").is_dir() {
            return Err(Error::Refused("There is no tests/ folder, so every recording would go. If that is meant, delete the folders yourself.".to_owned()));
        }
        let cases = self.all_cases(true)?;
        let recorded = cases.iter().map(|it| &it.key);
        let with_snapshot = cases
            .iter()
            .filter(|it| it.case.expect.snapshot)
            .map(|it| &it.key);
        let mut pruned = Shelf::recordings(&self.workspace)
            .prune(recorded)
            .map_err(Error::Failed)?;
        pruned.extend(
            Shelf::snapshots(&self.workspace)
                .prune(with_snapshot)
                .map_err(Error::Failed)?,
        );
        Ok(json!({"pruned": pruned}))
    }
}

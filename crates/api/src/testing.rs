//! Running the workspace's test cases, and their results.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::endpoint::rest_only;
use crate::reply::Outcome;
use crate::values::Page;

operations! {
    /// Run the workspace's test cases. Returns each case's status, failures and debugId. Writes are
    /// never sent.
    RunTests("run_tests", "POST /test-runs", Admin, Run) -> SuiteReport {
        /// A part of a case's name or file, or its agent or tool.
        filter: Option<String>,
        /// auto, the default, replays the cases that have a recording and runs the others live. An
        /// agent cannot record or refresh.
        #[schemars(with = "Option<String>", extend("enum" = ["auto", "replay", "live", "record", "refresh"]))]
        mode: Option<Mode>,
    }

    /// Run the agent test cases live on two sides, and tell whether one passes more often. Writes
    /// are never sent.
    Compare("compare", "POST /comparisons", Admin, Run) -> Comparison {
        /// An agent's key, a preset's key or preset:KEY, a pending proposal's id, or in a checkout git:REF.
        a: String,
        b: String,
        /// A system prompt to try in the place of that of the agent `b`. Nothing is saved.
        #[schemars(length(max = 200000))] prompt: Option<String>,
        /// A part of a case's name or file.
        filter: Option<String>,
        /// Runs of each case on each side. Default: 5.
        #[schemars(range(min = 1, max = 1000))] repeat: Option<u32>,
        /// How many cases run at once. Default: 8.
        #[schemars(range(min = 1, max = 65535), transform = rest_only)] jobs: Option<u32>,
    }

    /// Read the results of one of the latest 20 runs of the tests, from any process, failed cases first.
    GetTestResults("get_test_results", "GET /test-results", Admin) -> TestResults {
        /// From `reports`. Default: the newest.
        report_id: Option<String>,
        /// Of the cases. Default: 200.
        #[schemars(range(min = 1))] limit: Option<u32>,
        offset: Option<u32>,
    }

    /// Give a stored run as the files of a test case and its recording. Nothing is written.
    ExportTest("export_test", "GET /runs/{debugId}/test", Admin) -> ExportedTest {
        debug_id: String,
        /// That of the test's file.
        name: Option<String>,
        /// That of its case. Default: replays.
        case: Option<String>,
    }
}

/// Whether cases run live or from their recordings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Replays the cases that have a recording, and runs the others live.
    #[default]
    Auto,
    Record,
    Replay,
    Live,
    /// Replays, goes live for what a recording lacks, and saves the result.
    Refresh,
}

impl Mode {
    pub fn writes_recordings(self) -> bool {
        matches!(self, Self::Record | Self::Refresh)
    }
}

/// Why a case failed, in words that name no case. Cases with one cause are reported together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cause {
    pub reason: String,
    /// What to do about all such cases.
    pub remedy: Option<String>,
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.reason)?;
        self.remedy.iter().try_for_each(|it| write!(out, "\n{it}"))
    }
}

/// Where a case's answers came from. `recorded` is a live run that was written to its recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CaseSource {
    #[default]
    Live,
    Replayed,
    Recorded,
}

records! {
    /// How a case went. Its JSON is stored, so fields may be added but never changed.
    #[derive(Default)]
    struct CaseReport {
        name: String,
        file: String,
        line: usize,
        /// `passed` or `failed`.
        status: String,
        failures: Vec<String>,
        /// The id of the first run that failed, or else of the last.
        debug_id: Option<String>,
        source: CaseSource,
        /// Those in which a simulated user failed are not counted.
        runs: u32,
        passes: u32,
        /// Whether some of its runs passed, and some failed.
        #[serde(default)] flaky: bool,
        /// The tokens of all its runs, without the judge's and the simulated user's.
        tokens: u64,
        cost: Option<f64>,
        duration_ms: f64,
        /// The calls of the run that failed.
        #[serde(default, skip_serializing_if = "Vec::is_empty")] calls: Vec<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")] notes: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")] simulated_user: Option<SimulatedUser>,
        /// Whether it is held out. An agent then learns only whether it passed.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")] holdout: bool,
        /// For a case that is held out, its name for agents.
        #[serde(skip)] public_name: Option<String>,
        #[serde(skip)] cause: Option<Cause>,
        #[serde(skip)] lacks_recording: bool,
        /// For a comparison with a baseline: how often a run made each call, if all of them ended.
        #[serde(skip)] call_counts: Option<BTreeMap<String, usize>>,
    }

    /// What the simulated user of a case used, and in how many runs it failed to play its part.
    #[derive(Default)]
    struct SimulatedUser {
        tokens: u64,
        cost: Option<f64>,
        failures: u32,
    }

    /// How the cases' results differ from a replay of those at a git ref. The lists hold cases' names.
    #[derive(Default)]
    struct Baseline {
        r#ref: String,
        commit: String,
        broke: Vec<String>,
        fixed: Vec<String>,
        /// The others that make other calls, cost more or pass less often.
        changed: Vec<String>,
        /// Those that were not there, or had no recording.
        added: Vec<String>,
        removed: Vec<String>,
        differences: Vec<CaseChange>,
    }

    struct CaseChange {
        name: String,
        file: String,
        /// `broke`, `fixed` or `changed`.
        change: String,
        details: Vec<String>,
    }

    /// How a run of the tests went.
    struct SuiteReport {
        passed: usize,
        failed: usize,
        cases: Vec<CaseReport>,
        /// With repeats: for each k, the chance that k runs of a case all pass, as the mean over the cases.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")] #[schemars(with = "BTreeMap<String, f64>")] pass_k: BTreeMap<u32, f64>,
        #[serde(default, skip_serializing_if = "Option::is_none")] baseline: Option<Baseline>,
        /// The tools that no case called. Known only when every case ran.
        unexercised_tools: Option<Vec<String>>,
        warnings: Vec<String>,
        #[serde(skip)] is_cancelled: bool,
        #[serde(skip_serializing_if = "Option::is_none")] error: Option<String>,
    }

    /// A run of the tests, without its cases. Its JSON is stored, so fields may be added but never changed.
    struct SuiteSummary {
        report_id: String,
        #[schemars(with = "String")] created_at: Timestamp,
        author: String,
        passed: usize,
        failed: usize,
        #[serde(default)] flaky: usize,
        /// pass^k as a line of text, if any case has repeats.
        #[serde(default, skip_serializing_if = "Option::is_none")] reliability: Option<String>,
        tokens: u64,
        is_cancelled: bool,
        warnings: Vec<String>,
        filter: Option<String>,
        shard: Option<String>,
        duration_ms: f64,
    }

    struct TestResults {
        report: Option<SuiteSummary>,
        reports: Vec<SuiteSummary>,
        #[serde(flatten)] page: Page,
        cases: Vec<CaseReport>,
    }

    struct ExportedTest {
        debug_id: String,
        /// The name of its case.
        case: String,
        /// The test's file, then its recording, then any others.
        files: Vec<TextFile>,
        /// For a program's run, the answer that a replay should give too.
        #[serde(default, skip_serializing_if = "Option::is_none")] program_answer: Option<String>,
        /// What to run once the files are written.
        command: String,
    }

    struct TextFile {
        path: String,
        text: String,
    }

    /// Two sides' results on the same cases.
    struct Comparison {
        sides: [SideSummary; 2],
        /// What chose the cases, if not all those of the agents ran.
        #[serde(default, skip_serializing_if = "Option::is_none")] filter: Option<String>,
        p_value: f64,
        could_be_chance: bool,
        /// The side that passes more often, unless that could be chance.
        better: Option<String>,
        cases: Vec<ComparedCase>,
        #[serde(skip_serializing_if = "Option::is_none")] error: Option<String>,
    }

    /// One side's results, over the pairs of runs in which neither side had an outage.
    struct SideSummary {
        name: String,
        runs: usize,
        passes: u32,
        outages: usize,
        first_outage: Option<String>,
        pass_rate: Option<f64>,
        /// The 95% interval of the pass rate.
        interval: [f64; 2],
        mean_tokens: f64,
        mean_cost: Option<f64>,
        mean_ms: f64,
    }

    /// One case's results, with a value for each side.
    struct ComparedCase {
        name: String,
        file: String,
        runs: u32,
        passes: [u32; 2],
        outages: [usize; 2],
        failures: [Vec<String>; 2],
        debug_ids: [Option<String>; 2],
        #[serde(default, skip_serializing_if = "std::ops::Not::not")] holdout: bool,
    }
}

/// What stands for the failures of a case that is held out.
pub const HELD_OUT: &str =
    "The case is held out, so only a person who runs `tm test` is told why it failed.";

impl CaseReport {
    /// The report as an agent may see it, if the case is held out.
    pub fn for_agents(&self) -> Option<Self> {
        Some(Self {
            name: self.public_name.clone()?,
            failures: Vec::from_iter((!self.has_passed()).then(|| HELD_OUT.to_owned())),
            debug_id: None,
            calls: Vec::new(),
            notes: Vec::new(),
            cause: None,
            ..self.clone()
        })
    }

    pub fn has_passed(&self) -> bool {
        self.failures.is_empty()
    }
}

impl Baseline {
    /// The counts, as in `1 broke, 0 fixed, 2 changed`.
    pub fn summary(&self) -> String {
        let count = |(names, word): (&Vec<String>, &str)| format!("{} {word}", names.len());
        let always = [
            (&self.broke, "broke"),
            (&self.fixed, "fixed"),
            (&self.changed, "changed"),
        ];
        let others = [(&self.added, "new"), (&self.removed, "removed")];
        let others = others.into_iter().filter(|(names, _)| !names.is_empty());
        Vec::from_iter(always.into_iter().chain(others).map(count)).join(", ")
    }
}

impl SuiteReport {
    pub fn outcome(&self) -> Outcome {
        Outcome::of(&self.error)
    }
}

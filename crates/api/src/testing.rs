//! Running the workspace's test cases, and their results.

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
        /// agent cannot record.
        #[schemars(with = "Option<String>", extend("enum" = ["auto", "replay", "live", "record"]))]
        mode: Option<Mode>,
    }

    /// Run the agent test cases live on two sides, and tell whether one passes more often. Writes
    /// are never sent.
    Compare("compare", "POST /comparisons", Admin, Run) -> Comparison {
        /// An agent's key, a preset's key or preset:KEY, or a pending proposal's id.
        a: String,
        b: String,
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
        runs: u32,
        passes: u32,
        /// The tokens of all its runs, without the judge's.
        tokens: u64,
        cost: Option<f64>,
        duration_ms: f64,
        /// The calls of the run that failed.
        #[serde(default, skip_serializing_if = "Vec::is_empty")] calls: Vec<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")] notes: Vec<String>,
    }

    /// How a run of the tests went.
    struct SuiteReport {
        passed: usize,
        failed: usize,
        cases: Vec<CaseReport>,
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
        files: Vec<TextFile>,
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
    }
}

impl CaseReport {
    pub fn has_passed(&self) -> bool {
        self.failures.is_empty()
    }
}

impl SuiteReport {
    pub fn outcome(&self) -> Outcome {
        Outcome::of(&self.error)
    }
}

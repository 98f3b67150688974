//! The options and the report of a run of the workspace's test cases.

use serde_json::Value;
use toolmill_api::testing::{CaseReport, CaseSource, Mode, SuiteReport};

/// Whether test cases run live or from their recordings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TestMode {
    /// Replays the cases that have a recording, and runs the others live.
    Auto,
    /// Runs live, and writes the recordings.
    Record,
    /// Only replays.
    Replay,
    /// Ignores the recordings.
    Live,
    /// Replays, goes live for what a recording lacks, and saves the result.
    Refresh,
}

/// How to run test cases. By default all run in [`TestMode::Auto`], with writes held back.
#[derive(Clone, Debug, Default)]
pub struct TestOptions(pub(crate) toolmill_suite::TestOptions);

impl TestOptions {
    /// Runs only the cases with this in their name or file, or with this agent or tool.
    pub fn filter(mut self, text: impl Into<String>) -> Self {
        self.0.filter = Some(text.into());
        self
    }

    /// Chooses between live runs and recordings.
    pub fn mode(mut self, mode: TestMode) -> Self {
        self.0.mode = match mode {
            TestMode::Auto => Mode::Auto,
            TestMode::Record => Mode::Record,
            TestMode::Replay => Mode::Replay,
            TestMode::Live => Mode::Live,
            TestMode::Refresh => Mode::Refresh,
        };
        self
    }

    /// Writes snapshots in place of comparing them.
    pub fn update(mut self, update: bool) -> Self {
        self.0.update = update;
        self
    }

    /// Lets the cases that run live send writes, and call tools that are not read-only.
    pub fn allow_writes(mut self, allow: bool) -> Self {
        self.0.allow_writes = allow;
        self
    }
}

/// How a run of the test cases went.
#[derive(Debug)]
#[non_exhaustive]
pub struct TestReport {
    /// The cases that passed.
    pub passed: Vec<TestCase>,
    /// The cases that failed.
    pub failed: Vec<TestCase>,
    /// What `tm test --json` prints.
    pub json: Value,
}

/// How one test case went.
#[derive(Debug)]
#[non_exhaustive]
pub struct TestCase {
    /// Its name.
    pub name: String,
    /// Its file, from the workspace's root.
    pub file: String,
    /// Each expectation that was not met.
    pub failures: Vec<String>,
    /// The id of its first run that failed, or else of its last.
    pub debug_id: Option<String>,
    /// Whether it was answered from its recording.
    pub is_replayed: bool,
}

impl TestReport {
    pub(crate) fn new(report: SuiteReport) -> Self {
        let json = toolmill_api::Reply::new(report.outcome(), &report).body;
        let cases = report.cases.into_iter().map(|case: CaseReport| TestCase {
            name: case.name,
            file: case.file,
            failures: case.failures,
            debug_id: case.debug_id,
            is_replayed: case.source == CaseSource::Replayed,
        });
        let (passed, failed) = cases.partition(|case| case.failures.is_empty());
        Self {
            passed,
            failed,
            json,
        }
    }
}

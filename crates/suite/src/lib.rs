//! Internal to Toolmill: runs test cases and comparisons, each case as a root run, and judges them.

mod baseline;
mod calls;
mod diff;
mod drift;
mod files;
mod git;
mod markdown;
mod mask_advice;
mod miss;
mod observed;
mod phrase;
mod recording;
mod report;
mod run;
mod shared;
mod state;
mod statistics;
mod unseen;
mod verdict;
mod yaml;

pub use files::slug;
pub use markdown::markdown;
pub use report::{failure_groups, junit, reliability};
pub use run::{
    DriftReport, DriftedRead, SavedTest, Scored, TestOptions, TestWriter, check_drift, check_fakes,
    compare, export_test, prune_test_files, read_cases, run_tests, score_run, write_test,
};
pub use yaml::{escaped_for_yaml, yaml};

//! Internal to Toolmill: runs test cases and comparisons, each case as a root run, and judges them.

mod diff;
mod drift;
mod files;
mod miss;
mod observed;
mod phrase;
mod recording;
mod report;
mod run;
mod shared;
mod statistics;
mod verdict;
mod yaml;

pub use files::slug;
pub use report::junit;
pub use run::{
    DriftReport, DriftedRead, SavedTest, TestOptions, check_drift, compare, export_test,
    prune_test_files, read_cases, run_tests, save_test,
};
pub use yaml::{escaped_for_yaml, yaml};

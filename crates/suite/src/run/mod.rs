//! `tm test`, and what is built on its cases.

mod attempt;
mod case;
mod cases;
mod compare;
mod conclusion;
mod conversation;
mod drift;
mod exec_agent;
mod expectations;
mod fake_drift;
mod judge;
mod proposal;
mod record;
mod save;
mod score;
mod server_drift;
mod simulated_user;
mod snapshot;
mod suite;
mod test_writer;

pub use cases::{TestOptions, read_cases};
pub use compare::compare;
pub use drift::{DriftReport, DriftedRead, check_drift};
pub use fake_drift::check_fakes;
pub use save::export_test;
pub use score::{Scored, score_run};
pub use suite::{prune_test_files, run_tests};
pub use test_writer::{SavedTest, TestWriter, write_test};

//! The child process that runs scripts, seen from both sides.

mod jq_job;
mod link;
pub(crate) mod memory;
mod process;
mod protocol;
mod serve;
mod watchdog;

pub(crate) use link::ParentLink;
pub(crate) use process::Worker;
pub(crate) use protocol::{ParentMessage, WorkerMessage};
pub use serve::worker_main;

//! The bounds on a script: two that users set, and the fixed ones.

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) const MIB: usize = 1024 * 1024;

/// The largest value as JSON. It leaves room for the largest default response, encoded as base64.
pub(crate) const MAX_VALUE_BYTES: usize = 64 * MIB;
pub(crate) const MAX_VALUE_DEPTH: usize = 128;

/// The most host calls of one hook. Waiting is not computing, so without this a loop around
/// `ctx.fetch` might run for hours.
pub(crate) const MAX_HOST_CALLS: usize = 1000;
pub(crate) const MAX_HOST_CALLS_IN_FLIGHT: usize = 16;

pub(crate) const MAX_LOG_LINES: usize = 1000;
pub(crate) const MAX_LOG_BYTES: usize = MIB;

/// What one hook or one jq filter may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The processor time. Waiting for the host, a worker or a core does not count.
    pub compute: Duration,
    /// The memory, in bytes.
    pub memory: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            compute: Duration::from_secs(5),
            memory: 256 * MIB as u64,
        }
    }
}

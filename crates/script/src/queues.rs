//! The queues that bound how many workers are busy.
//!
//! A hook keeps its worker while it waits for the hooks that it has called, so one queue for all could
//! deadlock. Each level of nesting has its own: a hook waits only for deeper levels, and the deepest
//! waits for none. Filters wait for nothing, so they share one queue whatever their level.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::{Arc, OnceLock};
use std::thread::available_parallelism;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::ScriptError;

/// A worker takes four open files, and all the levels together have about twice the workers of the
/// first. This share thus leaves almost half of the files to connections.
const OPEN_FILES_PER_OUTER_HOOK: u64 = 16;
/// As many as a server has runs by default.
const MAX_OUTER_HOOKS: u64 = 256;

/// The kinds of job that wait their turn together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Queue {
    /// Filters, and the scripts of fakes, which wait for nothing either.
    Filters,
    /// Hooks that seem only to compute, which should not stand behind those that wait for a model.
    ComputingHooks { level: u32 },
    /// Hooks that may wait for their host. They need many workers, but little of the processor.
    WaitingHooks { level: u32 },
}

/// The two numbers from which the bounds on an engine's workers follow.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// How many scripts can compute at once.
    pub cores: usize,
    /// How many hooks of the first level may wait for their host at once. Each deeper level has half
    /// as many.
    pub outer_hooks: usize,
}

impl Capacity {
    /// What suits the cores of this machine and the process's limit on open files.
    fn detect() -> Self {
        let open_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            cores: available_parallelism().map_or(1, NonZero::get),
            outer_hooks: (open_files / OPEN_FILES_PER_OUTER_HOOK).min(MAX_OUTER_HOOKS) as usize,
        }
    }

    /// How many jobs of `queue` run at once. It is at least two, so that one runaway stops no other.
    fn of(self, queue: Queue) -> usize {
        let at_level = |level| self.outer_hooks.checked_shr(level).unwrap_or(0);
        let workers = match queue {
            Queue::Filters => self.cores.min(at_level(0) / 4),
            Queue::ComputingHooks { level } => self.cores.min(at_level(level) / 4),
            Queue::WaitingHooks { level } => at_level(level),
        };
        workers.clamp(2, Semaphore::MAX_PERMITS)
    }
}

pub(crate) struct Queues {
    /// Unless it is given, it is found for the first job, since counting the cores reads files.
    capacity: OnceLock<Capacity>,
    permits: Mutex<HashMap<Queue, Arc<Semaphore>>>,
}

impl Queues {
    pub fn new(capacity: Option<Capacity>) -> Self {
        Self {
            capacity: capacity.map(OnceLock::from).unwrap_or_default(),
            permits: Mutex::default(),
        }
    }

    /// Waits for the right to use a worker. Jobs get it in the order in which they asked.
    pub async fn wait_in(&self, queue: Queue) -> Result<OwnedSemaphorePermit, ScriptError> {
        let capacity = self.capacity.get_or_init(Capacity::detect);
        let open = || Arc::new(Semaphore::new(capacity.of(queue)));
        let permits = Arc::clone(self.permits.lock().entry(queue).or_insert_with(open));
        let permit = permits.acquire_owned().await;
        permit.map_err(|_| ScriptError::Worker("takes no more work".to_owned()))
    }
}

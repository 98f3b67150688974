//! What the operating system can do about a worker's memory.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Runs `work` with the process's data limited to `bytes`; past that, an allocation aborts it.
pub(super) fn limited_to<T>(bytes: u64, work: impl FnOnce() -> T) -> T {
    let before = getrlimit(Resource::Data);
    let current = Some(bytes.min(before.current.unwrap_or(u64::MAX)));
    // Where the system refuses, the time limit still ends the job.
    let _ = setrlimit(Resource::Data, Rlimit { current, ..before });
    let result = work();
    let _ = setrlimit(Resource::Data, before);
    result
}

/// Turns core dumps off. Aborting is an expected end for a worker, and its memory may hold secrets.
pub(super) fn forbid_core_dumps() {
    let none = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    let _ = setrlimit(Resource::Core, none);
}

/// Whether this process has ever held three quarters of `limit`. Only Linux tells.
pub(crate) fn has_come_near(limit: u64) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let peak = line.and_then(|line| line.split_whitespace().next());
    peak.and_then(|kib| kib.parse::<u64>().ok())
        .is_some_and(|kib| kib * 1024 >= limit / 4 * 3)
}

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

/// Whether this process has ever held three quarters of `limit`.
pub(crate) fn has_come_near(limit: u64) -> bool {
    status_bytes("self", "VmHWM:").is_some_and(|peak| peak >= limit / 4 * 3)
}

/// The most bytes that a process has ever held.
pub(super) fn peak_of(process: u32) -> Option<u64> {
    status_bytes(&process.to_string(), "VmHWM:")
}

/// The bytes of this process that count against [`limited_to`].
pub(super) fn data_size() -> Option<u64> {
    status_bytes("self", "VmData:")
}

/// One of the sizes in a process's status, which only Linux has.
fn status_bytes(process: &str, label: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(label))?;
    let kib: u64 = line.split_whitespace().next()?.parse().ok()?;
    Some(kib * 1024)
}

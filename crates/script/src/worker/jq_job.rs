//! Runs one jq filter inside a worker, under limits that grow with its input.

use std::time::Duration;

use super::memory;
use super::watchdog::{Deadline, WatchdogHandle};
use crate::limits::MIB;
use crate::stack::LargeStackThread;
use crate::{Limits, ScriptError, jq, js};

const RECURSION_STACK: usize = 64 * MIB;
/// What the process holds before any job: its own data and its threads' stacks.
const RESTING_MEMORY: usize = js::THREAD_STACK + 16 * MIB;
/// The least memory that is allowed for each byte of input, which leaves room to work on long strings.
const MEMORY_PER_INPUT_BYTE: usize = 8;
/// The time that is added for each whole MiB of input. Even one pass over it, or freeing it, takes some.
const TIME_PER_INPUT_MIB: Duration = Duration::from_millis(100);

pub(super) fn run(
    thread: &mut LargeStackThread,
    watchdog: WatchdogHandle,
    filter: String,
    inputs: String,
    limits: Limits,
) -> Result<String, ScriptError> {
    let stack = jq::stack_size(&filter)? + RECURSION_STACK;
    thread.reserve(stack).map_err(ScriptError::Worker)?;
    let (stack, input_bytes) = (thread.stack, inputs.len());
    let outcome = thread.run(move || {
        // The input is not the filter's doing, so the limits start once it is read.
        let inputs = jq::Inputs::decode(inputs)?;
        watchdog.enforce(Deadline::after(allowed_time(limits, input_bytes)));
        memory::limited_to(allowed_memory(limits, input_bytes, stack), || {
            jq::run_unbounded(&filter, inputs)
        })
    });
    outcome.map_err(|reason| {
        if reason.contains("capacity overflow") {
            ScriptError::MemoryLimit(limits.memory)
        } else {
            ScriptError::Worker(format!("failed inside jq: {reason}"))
        }
    })?
}

fn allowed_time(limits: Limits, input_bytes: usize) -> Duration {
    let mebibytes = u32::try_from(input_bytes / MIB).unwrap_or(u32::MAX);
    let for_input = TIME_PER_INPUT_MIB.saturating_mul(mebibytes);
    limits.compute.saturating_add(for_input)
}

/// The limit on the data of the whole process, which already holds the parsed input.
fn allowed_memory(limits: Limits, input_bytes: usize, stack: usize) -> u64 {
    let for_input = input_bytes.saturating_mul(MEMORY_PER_INPUT_BYTE);
    let least = (RESTING_MEMORY + stack).saturating_add(for_input) as u64;
    let held = memory::data_size().unwrap_or_default().max(least);
    // An allocator rounds sizes up, and holds whole pages for each size.
    let slack = limits.memory / 4 + 16 * MIB as u64;
    held.saturating_add(limits.memory).saturating_add(slack)
}

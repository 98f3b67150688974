//! The worker's side: one thread reads orders, one runs jobs, and the main one ends the process.

use std::io::{self, BufRead};
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::mpsc::{self, Sender};
use std::thread;

use super::link::ParentLink;
use super::memory;
use super::protocol::{self, ParentMessage, WorkerMessage};
use super::watchdog::{Deadline, Watchdog};
use crate::limits::MIB;
use crate::stack::LargeStackThread;
use crate::{Limits, ScriptError, jq, js};

const JQ_RECURSION_STACK: usize = 64 * MIB;
/// What the process holds before any job: its own data and its threads' stacks.
const RESTING_MEMORY: usize = js::THREAD_STACK + 16 * MIB;
/// The memory that is allowed for each byte of input. The parsed input is not the filter's doing,
/// and takes several times the room of its text.
const MEMORY_PER_INPUT_BYTE: usize = 8;

/// Serves jobs on stdin and stdout until stdin closes.
///
/// The process must exit with the returned code at once, because that is what stops a job
/// that is still running.
pub fn worker_main() -> ExitCode {
    memory::forbid_core_dumps();
    let (order_sender, orders) = mpsc::channel();
    let (watchdog, handle) = Watchdog::new();
    let reader_handle = handle.clone();
    let reader = thread::Builder::new().spawn(move || {
        read_messages(&order_sender);
        reader_handle.end_process();
    });
    let runner = thread::Builder::new()
        .stack_size(js::THREAD_STACK)
        .spawn(move || run_jobs(&Rc::new(ParentLink::new(orders, handle))));
    match (reader, runner) {
        (Ok(_), Ok(_)) => watchdog.watch(),
        _ => ExitCode::FAILURE,
    }
}

/// Reads the parent's messages. It never pauses, so the parent's writes cannot block and its death
/// is seen at once.
fn read_messages(orders: &Sender<(ParentMessage, String)>) {
    let mut input = io::stdin().lock();
    let mut line = Vec::new();
    while input.read_until(b'\n', &mut line).is_ok()
        && let Some(order) = protocol::decode(std::mem::take(&mut line))
        && orders.send(order).is_ok()
    {}
}

fn run_jobs(link: &Rc<ParentLink>) {
    let mut jq_thread = LargeStackThread::default();
    while let Some((order, payload)) = link.next_message() {
        let outcome = match order {
            ParentMessage::Jq { filter, limits } => {
                link.set_deadline(Deadline::after(limits.compute));
                run_jq(&mut jq_thread, filter, payload, limits).map(Some)
            }
            ParentMessage::Hook {
                body,
                parameters,
                limits,
            } => {
                link.set_deadline(Deadline::after(limits.compute));
                js::run(link, body, &parameters, payload, limits)
            }
            ParentMessage::Resolve { .. } | ParentMessage::Reject { .. } => continue,
        };
        link.set_deadline(Deadline::NEVER);
        match outcome {
            Ok(json) => link.send(&WorkerMessage::Done, json.as_deref().unwrap_or_default()),
            Err(error) => link.send(&WorkerMessage::Failed(error), ""),
        }
    }
}

fn run_jq(
    thread: &mut LargeStackThread,
    filter: String,
    inputs: String,
    limits: Limits,
) -> Result<String, ScriptError> {
    let stack = jq::stack_size(&filter)? + JQ_RECURSION_STACK;
    thread.reserve(stack).map_err(ScriptError::Worker)?;
    let overhead = (RESTING_MEMORY + thread.stack)
        .saturating_add(inputs.len().saturating_mul(MEMORY_PER_INPUT_BYTE));
    // An allocator rounds sizes up, and holds whole pages for each size.
    let slack = limits.memory / 4 + 16 * MIB as u64;
    let most = limits.memory.saturating_add(slack);
    let most = most.saturating_add(overhead as u64);
    let outcome = memory::limited_to(most, || {
        thread.run(move || jq::run_unbounded(&filter, &inputs))
    });
    outcome.map_err(|reason| {
        if reason.contains("capacity overflow") {
            ScriptError::MemoryLimit(limits.memory)
        } else {
            ScriptError::Worker(format!("failed inside jq: {reason}"))
        }
    })?
}

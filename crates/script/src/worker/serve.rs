//! The worker's side: one thread reads orders, one runs jobs, and the main one ends the process.

use std::io::{self, BufRead};
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::mpsc::{self, Sender};
use std::thread;

use super::link::ParentLink;
use super::protocol::{self, ParentMessage, WorkerMessage};
use super::watchdog::{Deadline, Watchdog};
use super::{jq_job, memory};
use crate::js;
use crate::stack::LargeStackThread;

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
                let watchdog = link.watchdog.clone();
                jq_job::run(&mut jq_thread, watchdog, filter, payload, limits).map(Some)
            }
            ParentMessage::Hook {
                body,
                parameters,
                has_state,
                limits,
            } => {
                link.set_deadline(Deadline::after(limits.compute));
                js::run(link, body, &parameters, payload, has_state, limits)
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

//! Runs scripts in their turn, and keeps a few workers warm between them.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value};
use toolmill_payload::Payload;

use crate::error::leaves_worker_healthy;
use crate::hook::HostCalls;
use crate::queues::{Capacity, Queue, Queues};
use crate::state::Changes;
use crate::worker::{ParentMessage, Worker, WorkerMessage};
use crate::{Hook, Host, Limits, ScriptError, State, jq, json};

/// The most workers that are kept idle. [`Queues`] bounds the busy ones.
const MAX_IDLE_WORKERS: usize = 4;

/// Runs jq filters and hooks. Clones share one pool of workers, and nothing starts until a script
/// needs one. A script waits while all the workers that it may use are busy.
#[derive(Clone)]
pub struct Engine(Arc<Pool>);

/// JavaScript that changes a [`State`], and can reach nothing else.
#[derive(Clone, Copy)]
pub struct StateScript<'a> {
    /// The body of an async function.
    pub body: &'a str,
    /// The function's parameters, in order. `state` and `ctx` are appended.
    pub inputs: &'a [(&'a str, &'a Payload)],
    /// What its random numbers follow from.
    pub seed: usize,
}

struct Pool {
    program: PathBuf,
    args: Vec<String>,
    idle: Mutex<Vec<Worker>>,
    queues: Queues,
}

impl Engine {
    /// Makes an engine whose workers are `program` with `args`, which must run
    /// [`worker_main`](crate::worker_main).
    pub fn new(program: PathBuf, args: Vec<String>) -> Engine {
        Self::build(program, args, None)
    }

    /// Makes an engine whose bounds follow from `capacity`, and not from the machine.
    pub fn with_capacity(program: PathBuf, args: Vec<String>, capacity: Capacity) -> Engine {
        Self::build(program, args, Some(capacity))
    }

    fn build(program: PathBuf, args: Vec<String>, capacity: Option<Capacity>) -> Engine {
        Engine(Arc::new(Pool {
            program: surviving_upgrades(program),
            args,
            idle: Mutex::default(),
            queues: Queues::new(capacity),
        }))
    }

    /// Runs a jq filter. One output is the result; none is null; several are an array.
    pub async fn jq(
        &self,
        filter: &str,
        input: &Payload,
        status: Option<u16>,
        args: &Value,
        limits: Limits,
    ) -> Result<Payload, ScriptError> {
        if let Some(input) = input.as_parsed()
            && let Some(result) = jq::run_if_plain(filter, input, status, args)?
        {
            return Ok(result.into());
        }
        // The input may be large, so it is encoded only after the wait.
        let _permit = self.0.queues.wait_in(Queue::Filters).await?;
        let order = ParentMessage::Jq {
            filter: filter.to_owned(),
            limits,
        };
        let inputs = jq::Inputs::encode(&input.json(), status, args);
        let mut worker = self.assign(&order, inputs).await?;
        let Some((report, payload)) = worker.receive().await else {
            return Err(worker.cause_of_death(limits).await);
        };
        Ok(self.finish(worker, report, &payload)?.unwrap_or_default())
    }

    /// Runs a hook. `None` means that it returned nothing. Dropping the future kills the hook.
    pub async fn hook(
        &self,
        hook: Hook<'_>,
        host: &dyn Host,
        limits: Limits,
    ) -> Result<Option<Payload>, ScriptError> {
        let _permit = self.0.queues.wait_in(hook.queue()).await?;
        let (order, payload) = hook.encode(false, limits);
        let mut worker = self.assign(&order, payload).await?;
        let mut calls = HostCalls::new(host, limits);
        // The hook has its order to work on, and then each answer.
        let mut jobs = 1_usize;
        loop {
            tokio::select! {
                // Answers first, so that calls start in a repeatable order.
                biased;
                Some((answer, payload)) = calls.next_answer() => {
                    jobs += 1;
                    host.set_waiting(false);
                    // If the worker is gone, reading from it will tell why.
                    let _ = worker.send(&answer, &payload).await;
                }
                message = worker.receive() => match message {
                    Some((WorkerMessage::Call { id, kind }, arguments)) => calls.add(id, kind, arguments)?,
                    Some((WorkerMessage::Waiting, _)) => {
                        jobs = jobs.saturating_sub(1);
                        host.set_waiting(jobs == 0);
                    }
                    Some((WorkerMessage::Log(line), _)) => host.log(line),
                    Some((WorkerMessage::Draw(source), value)) => host.draw(source, json::parse(&value)?),
                    Some((report, payload)) => return self.finish(worker, report, &payload),
                    None => return Err(worker.cause_of_death(limits).await),
                },
            }
        }
    }

    /// Runs `script`, and gives what it returned, and the new state if it changed anything.
    pub async fn run_on_state(
        &self,
        script: StateScript<'_>,
        state: &State,
        log: &(dyn Fn(String) + Sync),
        limits: Limits,
    ) -> Result<(Value, Option<State>), ScriptError> {
        let _permit = self.0.queues.wait_in(Queue::Filters).await?;
        let hook = Hook {
            body: script.body,
            inputs: script.inputs,
            context: &Map::from_iter([("seed".to_owned(), script.seed.into())]),
            level: 0,
        };
        let (order, payload) = hook.encode(true, limits);
        let mut worker = self.assign(&order, payload).await?;
        let returned = loop {
            match worker.receive().await {
                Some((WorkerMessage::Read, question)) => {
                    let answer = state.answer(&question).unwrap_or_default();
                    // If the worker is gone, reading from it will tell why.
                    let _ = worker
                        .send(&ParentMessage::Resolve { id: 0 }, &answer)
                        .await;
                }
                Some((WorkerMessage::Log(line), _)) => log(line),
                Some((report, payload)) => break self.finish(worker, report, &payload)?,
                None => return Err(worker.cause_of_death(limits).await),
            }
        };
        let mut returned = returned.unwrap_or_default().into_value();
        let changes = Option::<Changes>::deserialize(&returned["changes"])
            .map_err(|error| ScriptError::Worker(format!("gave no changes: {error}")))?;
        let changed = changes.map(|changes| state.changed(changes, 0));
        let result = returned.get_mut("result").map(Value::take);
        Ok((result.unwrap_or_default(), changed.transpose()?))
    }

    async fn assign(&self, order: &ParentMessage, payload: String) -> Result<Worker, ScriptError> {
        let take_idle = || self.0.idle.lock().pop();
        while let Some(mut worker) = take_idle() {
            if worker.is_alive() && worker.send(order, &payload).await.is_ok() {
                return Ok(worker);
            }
        }
        let mut worker = Worker::start(&self.0.program, &self.0.args)?;
        // If the worker is gone, reading from it will tell why.
        let _ = worker.send(order, &payload).await;
        Ok(worker)
    }

    fn finish(
        &self,
        worker: Worker,
        report: WorkerMessage,
        payload: &str,
    ) -> Result<Option<Payload>, ScriptError> {
        let outcome = match report {
            WorkerMessage::Done if payload.is_empty() => Ok(None),
            WorkerMessage::Done => json::parse_payload(payload).map(Some),
            WorkerMessage::Failed(error) => Err(error),
            WorkerMessage::Call { .. }
            | WorkerMessage::Read
            | WorkerMessage::Waiting
            | WorkerMessage::Log(_)
            | WorkerMessage::Draw(_) => Err(ScriptError::Worker("answered out of turn".to_owned())),
        };
        let is_reusable = leaves_worker_healthy(&outcome) && !worker.has_grown_large();
        let mut idle = self.0.idle.lock();
        if idle.len() < MAX_IDLE_WORKERS && is_reusable {
            idle.push(worker);
        }
        outcome
    }
}

/// The path to start `program` by. On Linux the running program stays reachable even after its file
/// is replaced or removed.
fn surviving_upgrades(program: PathBuf) -> PathBuf {
    let running = PathBuf::from("/proc/self/exe");
    match running.read_link() {
        Ok(current) if current == program => running,
        _ => program,
    }
}

//! Stores a run while it is under way: around each write, and a few times a second.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use toolmill_replay::{Resumption, WriteAhead};
use toolmill_store::{EncodedEntries, EncodedRun, Error, Lease, Transaction};
use toolmill_trace::{Checkpoint, NestedRun, Run, Status, Tracer};

use super::{Needs, Storage, Ticket, WriteErrors, seal};

/// A run that ends sooner, and sends no write, is stored only once.
const BETWEEN_CHECKPOINTS: Duration = Duration::from_millis(250);
const BETWEEN_RENEWALS: Duration = Duration::from_secs(3);

const NOT_STORED: &str = "The run's journal was not stored.";
pub(crate) const TAKEN_OVER: &str = "Another process has resumed this run.";

/// What a resumed run takes over from the one that was interrupted.
#[derive(Clone)]
pub struct Resumed {
    pub(crate) created_at: Timestamp,
    pub(crate) duration_ms: f64,
    pub(crate) lease: Arc<Lease>,
    pub(crate) resumption: Arc<Resumption>,
    pub(crate) nested: Vec<EarlierRun>,
    /// The names of the secrets that it started with.
    pub(crate) user_secrets: Vec<String>,
}

/// A run that the interrupted one had started. If it is started again, it goes on under its id.
#[derive(Clone)]
pub(crate) struct EarlierRun {
    pub summary: NestedRun,
    pub input: Option<String>,
    pub resumed: Resumed,
}

/// The writer of one run's journal.
pub(crate) struct JournalWriter {
    storage: Storage,
    tracer: Arc<Tracer>,
    run_id: String,
    agent: String,
    /// That of the run that started this one, whose journal has this one's steps too.
    outer: Option<Arc<Self>>,
    /// Present if the store has this run from before an interruption.
    resumption: Option<Arc<Resumption>>,
    /// Whether any of its writes got as far as a transaction.
    was_reached: Arc<AtomicBool>,
    /// Whether another process has its lease, or that of a run around or within it.
    is_taken_over: Arc<AtomicBool>,
    /// Whether another process may take the run over. It then waits out an outage of the store, where a write would fail.
    is_durable_run: bool,
    /// The queue in which the effects of the root run start. Commits do not end in the order of their waiters.
    order: Arc<tokio::sync::Mutex<()>>,
    earlier_runs: Mutex<Vec<EarlierRun>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Present once the store may have the run.
    lease: Option<Arc<Lease>>,
    renewed: Option<Instant>,
    /// The position of the next row. `None` until the whole run has been written.
    position: Option<u32>,
    /// What the store has lost since the whole run was last written.
    errors: Arc<WriteErrors>,
}

/// A new lease on the run `run_id`, which the store does not have yet.
pub(crate) fn new_lease(storage: &Storage, run_id: &str, agent: &str) -> Arc<Lease> {
    Arc::new(Lease {
        run_id: run_id.to_owned(),
        agent: agent.to_owned(),
        owner: ulid::Ulid::generate().to_string(),
        process: storage.process_lock(),
    })
}

/// Lets a write that may be tried again give its error each time.
fn encoded<T>(outcome: &Result<T, Error>) -> Result<&T, Error> {
    outcome
        .as_ref()
        .map_err(|error| Error::Value(error.to_string()))
}

impl JournalWriter {
    pub fn new(
        storage: Storage,
        tracer: Arc<Tracer>,
        run_id: String,
        agent: String,
        outer: Option<Arc<Self>>,
        mut resumed: Option<Resumed>,
        is_durable_run: bool,
    ) -> Self {
        let earlier_runs = resumed.as_mut().map(|it| std::mem::take(&mut it.nested));
        let (resumption, lease) = resumed.map(|it| (it.resumption, it.lease)).unzip();
        Self {
            storage,
            tracer,
            run_id,
            agent,
            order: outer
                .as_ref()
                .map(|it| it.order.clone())
                .unwrap_or_default(),
            is_taken_over: outer
                .as_ref()
                .map(|it| it.is_taken_over.clone())
                .unwrap_or_default(),
            is_durable_run,
            outer,
            was_reached: Arc::new(resumption.is_some().into()),
            resumption,
            earlier_runs: Mutex::new(earlier_runs.unwrap_or_default()),
            state: Mutex::new(State {
                lease,
                ..State::default()
            }),
        }
    }

    /// Whether the store knows more of the run than this process does so far.
    pub fn is_catching_up(&self) -> bool {
        let resumption = self.resumption.as_ref();
        resumption.is_some_and(|journal| !journal.has_moved_on())
    }

    /// What the nested run `new` takes over, if this run had started it before it was interrupted.
    pub fn take_earlier_run(&self, new: &Run) -> Option<Resumed> {
        let runs = &mut *self.earlier_runs.lock();
        let index = runs.iter().position(|run| {
            (run.summary.kind, &run.summary.name, &run.input) == (new.kind, &new.name, &new.input)
        })?;
        Some(runs.remove(index).resumed)
    }

    /// The earlier nested runs that were not started again, as when a step that held them is replayed whole.
    pub fn take_earlier_runs(&self) -> Vec<EarlierRun> {
        std::mem::take(&mut self.earlier_runs.lock())
    }

    /// Stores the run as it stands. If that fails, the next checkpoint tries again.
    pub async fn announce(&self) {
        self.commit(false).await;
    }

    /// Stores the run as it stands, and gives it up for another process to take.
    pub async fn hand_over(&self) {
        self.commit(false).await;
        if let Some(lease) = self.state.lock().lease.take() {
            self.storage
                .write_or_log(NOT_STORED, |store| store.end_lease(&lease));
        }
    }

    /// Shows the run to every process, for as long as this is polled. Ends if another has taken over the root run.
    pub async fn keep_current(&self) {
        while self.outer.is_some() || !self.is_taken_over.load(Ordering::Relaxed) {
            tokio::time::sleep(BETWEEN_CHECKPOINTS).await;
            if self.save(false).is_some() {
                self.storage.queue.flush_soon();
            }
        }
    }

    /// Queues what the store lacks, and the renewal of the lease if that is due. Once that is written,
    /// the errors that come with it are empty only if the store has all of the run so far.
    fn save(&self, is_durable: bool) -> Option<(Ticket, Arc<WriteErrors>)> {
        // The lock keeps the checkpoints in the queue in the order in which they were taken.
        let state = &mut *self.state.lock();
        let is_due = |at: Instant| at.elapsed() >= BETWEEN_RENEWALS;
        let must_renew = is_durable || state.renewed.is_none_or(is_due);
        let has_lost_some = !state.errors.all().is_empty();
        if self.tracer.has_ended() || (has_lost_some && !must_renew) {
            return None;
        }
        let checkpoint = if self.is_catching_up() {
            None
        } else {
            Some(
                self.tracer
                    .checkpoint(state.position.is_none() || has_lost_some)?,
            )
        };
        let was_stored = state.lease.is_some();
        let new = || new_lease(&self.storage, &self.run_id, &self.agent);
        let lease = state.lease.get_or_insert_with(new).clone();
        let mut needs = Needs {
            file_lock: true,
            durability: is_durable,
            erasure: self.tracer.has_hidden_more() && was_stored,
        };
        let ticket = match checkpoint {
            Some(Checkpoint::Whole(run)) => {
                (state.position, state.errors) = (Some(0), Arc::default());
                let run = EncodedRun::of(*run);
                self.enqueue(state, needs, move |store| {
                    let is_held = store.hold_lease(&lease)?;
                    if is_held {
                        store.replace_run(encoded(&run)?)?;
                    }
                    Ok(is_held)
                })
            }
            Some(Checkpoint::Entries(added)) if !added.entries.is_empty() => {
                let position = state.position.unwrap_or(0);
                state.position = Some(position + 1);
                let added = EncodedEntries::of(added);
                self.enqueue(state, needs, move |store| {
                    let is_held = store.renew_lease(&lease)?;
                    if is_held {
                        store.append_to_run(&lease.run_id, position, encoded(&added)?)?;
                    }
                    Ok(is_held)
                })
            }
            _ if must_renew => {
                needs.file_lock = false;
                self.enqueue(state, needs, move |store| store.renew_lease(&lease))
            }
            _ => return None,
        };
        state.renewed = Some(Instant::now());
        Some((ticket, state.errors.clone()))
    }

    /// The credentials that the journal has only references to, for the process that may take the run over.
    fn sealed_credentials(&self) -> Option<String> {
        // While it catches up, it has not yet met all that the store has.
        if !self.is_durable_run || self.outer.is_some() || self.is_catching_up() {
            return None;
        }
        let hidden = self.tracer.redactor().hidden_values(Value::Null);
        seal(&self.run_id, &hidden)
            .map_err(|error| tracing::warn!("{error}"))
            .ok()?
    }

    /// Queues `write`, which says whether the lease still held.
    fn enqueue(
        &self,
        state: &State,
        needs: Needs,
        write: impl Fn(&Transaction<'_>) -> Result<bool, Error> + Send + 'static,
    ) -> Ticket {
        let (errors, was_reached) = (state.errors.clone(), self.was_reached.clone());
        let (queue, is_taken_over) = (&self.storage.queue, self.is_taken_over.clone());
        let (run_id, sealed) = (self.run_id.clone(), self.sealed_credentials());
        queue.enqueue(NOT_STORED, &state.errors, needs, move |store| {
            if !write(store)? {
                errors.add(TAKEN_OVER.to_owned());
                is_taken_over.store(true, Ordering::Relaxed);
            } else if let Some(sealed) = &sealed {
                store.add_to_setup(&run_id, "sealedSince", sealed)?;
            }
            was_reached.store(true, Ordering::Relaxed);
            Ok(())
        })
    }

    /// Saves this run and those around it. Gives why the store's journal of one of them now lacks steps, if
    /// it does: to resume from that could repeat a write.
    async fn commit(&self, is_durable: bool) -> Option<String> {
        let writers = std::iter::successors(Some(self), |writer| writer.outer.as_deref());
        let saved = Vec::from_iter(writers.filter_map(|it| Some((it, it.save(is_durable)?))));
        let (_, (last, _)) = saved.last()?;
        self.storage.queue.flush(*last).await;
        let gap = |(writer, (_, errors)): &(&Self, (Ticket, Arc<WriteErrors>))| {
            errors.all().pop().filter(|_| writer.may_be_stored())
        };
        saved.iter().find_map(gap)
    }

    fn may_be_stored(&self) -> bool {
        let storage = &self.storage;
        let has_run = storage.lookup(|store| Ok(store.has_run(&self.run_id)?));
        has_run.unwrap_or(self.was_reached.load(Ordering::Relaxed))
    }

    /// Queues the finished `run`, and with it whatever `then` writes.
    pub fn close(
        &self,
        run: Run,
        errors: &Arc<WriteErrors>,
        then: impl Fn(&Transaction<'_>) -> Result<(), Error> + Send + 'static,
    ) -> Ticket {
        let lease = self.state.lock().lease.take();
        // A decision must come before or after the run is set aside, and only durable writes take turns.
        let durability = run.run_status == Status::Waiting;
        let (run_id, run) = (self.run_id.clone(), EncodedRun::of(run));
        let needs = Needs {
            file_lock: lease.is_some() || run.as_ref().is_ok_and(EncodedRun::has_files),
            durability,
            erasure: lease.is_some() && self.tracer.has_hidden_more(),
        };
        let lost = errors.clone();
        let write = move |store: &Transaction<'_>| {
            match &lease {
                None if store.is_repeat && store.has_run(&run_id)? => return Ok(()),
                None => store.add_run(encoded(&run)?)?,
                Some(lease) if store.hold_lease(lease)? => {
                    store.replace_run(encoded(&run)?)?;
                    store.end_lease(lease)?;
                }
                Some(_) if store.is_repeat => return Ok(()),
                Some(_) => {
                    lost.add(format!("The run was not stored. {TAKEN_OVER}"));
                    return Ok(());
                }
            }
            then(store)
        };
        let queue = &self.storage.queue;
        queue.enqueue("The run was not stored.", errors, needs, write)
    }
}

impl WriteAhead for JournalWriter {
    fn before_write(&self) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            let (_turn, mut gap) = join(self.order.lock(), self.commit(true)).await;
            // What was lost may have been an earlier part, which writing the whole run makes up for.
            if gap.is_some() {
                gap = self.commit(true).await;
            }
            // It ends only on a failure that came while the store answered, before and after.
            let mut had_answered = false;
            while gap.is_some() && self.is_durable_run {
                let answers = self
                    .storage
                    .lookup(|store| Ok(store.has_run(&self.run_id)?))
                    .is_ok();
                if answers && had_answered {
                    break;
                }
                had_answered = answers;
                tokio::time::sleep(BETWEEN_CHECKPOINTS).await;
                gap = self.commit(true).await;
            }
            // The root run is stopped for this, so that no hook or model goes on as if the API had failed.
            if self.is_taken_over.load(Ordering::Relaxed) {
                std::future::pending::<()>().await;
            }
            gap.map_or(Ok(()), |gap| Err(format!("The write was not sent. {gap}")))
        })
    }

    fn before_read(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { drop(self.order.lock().await) })
    }

    fn after_write(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { drop(self.commit(false).await) })
    }
}

//! Answers a resumed run from its own journal, up to where that ends.

use std::collections::VecDeque;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use toolmill_payload::Payload;
use toolmill_secrets::{Redactor, redacted_ranges};
use toolmill_trace::{Part, Step, StepId, StepKind, Steps};

use crate::matching::{comparable, is_same};

/// How long work waits for the run to come to a step of the journal, while nothing else happens.
const LONGEST_STALL: Duration = Duration::from_secs(10);

const LOST_VALUE: &str = "it needs a value that was redacted before it was stored, and that no read gives again. See what it did with `tm inspect`, and start a new run for the rest. If the value is no credential, name its field under `reveal`";

/// The journal of a run that is being executed again, with how far that has come.
pub struct Resumption {
    pub(crate) steps: Steps,
    progress: Mutex<Progress>,
    moved: Notify,
    halted: SetOnce<String>,
    /// The user's secrets that the run had, and has no longer.
    lost_secrets: Vec<String>,
    needs_secrets: AtomicBool,
    obstacle: OnceLock<String>,
}

struct Progress {
    /// Whether each step has been asked for, or will not be.
    is_used: Vec<bool>,
    /// The calls that the run has not been answered yet, in the order in which they ended.
    unanswered: VecDeque<StepId>,
    /// How many of the journal's writes and approvals the run has not yet come to.
    writes_ahead: usize,
    calls_under_way: usize,
    last_moved: Instant,
    /// Whether the run has stopped waiting for the journal's order.
    is_out_of_order: bool,
    has_moved_on: bool,
    /// Whether the run was given a mark in the place of a value.
    has_lost_value: bool,
}

/// A real call that is under way, for which other work waits however long it takes.
pub(crate) struct LiveCall<'a>(&'a Resumption);

impl Drop for LiveCall<'_> {
    fn drop(&mut self) {
        self.0.advance(|progress| progress.calls_under_way -= 1);
    }
}

fn is_call(step: &Step) -> bool {
    step.kind.is_request()
        || matches!(
            step.kind,
            StepKind::Model | StepKind::Tool | StepKind::Approval
        )
}

pub(crate) fn has_mark(json: &str) -> bool {
    redacted_ranges(json).next().is_some()
}

impl Resumption {
    pub fn new(steps: Steps, input: &str, lost_secrets: Vec<String>) -> Self {
        let has_ended = |id| {
            let mut all = steps.iter();
            all.any(|step| step.meta.id == id && !step.response.is_null())
        };
        // What a step did within itself is not done again, and stubs are made anew.
        let is_skipped = |step: &Step| step.is_made_up() || step.meta.parent.is_some_and(has_ended);
        let is_used: Vec<_> = steps.iter().map(is_skipped).collect();
        let ahead = steps.iter().zip(&is_used).filter(|(_, is_used)| !**is_used);
        let mut calls = Vec::from_iter(ahead.map(|(step, _)| step).filter(|it| is_call(it)));
        calls.sort_by_key(|step| step.meta.ended_at);
        let answered = calls.iter().filter(|step| !step.is_open());
        let progress = Progress {
            unanswered: answered.map(|step| step.meta.id).collect(),
            writes_ahead: calls.iter().filter(|step| step.must_recur()).count(),
            is_used,
            calls_under_way: 0,
            last_moved: Instant::now(),
            is_out_of_order: false,
            has_moved_on: false,
            has_lost_value: has_mark(input),
        };
        Self {
            steps,
            progress: Mutex::new(progress),
            moved: Notify::new(),
            halted: SetOnce::new(),
            lost_secrets,
            needs_secrets: AtomicBool::new(false),
            obstacle: OnceLock::new(),
        }
    }

    /// A write whose outcome is unknown, and which its tool does not allow to be sent again.
    pub fn write_in_doubt(&self) -> Option<String> {
        let progress = self.progress.lock();
        let ahead = self.steps.iter().zip(&progress.is_used).filter(|it| !it.1);
        let mut open = ahead.map(|it| it.0).filter(|step| step.is_open_write());
        open.find(|step| !step.meta.is_idempotent)
            .map(Step::describe)
    }

    /// Lets a run whose journal is empty take its place from the start.
    pub fn move_on_if_empty(&self) {
        self.progress.lock().has_moved_on |= self.steps.is_empty();
    }

    pub fn lost_secrets(&self) -> &[String] {
        &self.lost_secrets
    }

    /// Notes that the run has looked for the user's secret `name` in vain.
    pub fn note_missing_secret(&self, name: &str) {
        let was_given = self.lost_secrets.iter().any(|lost| lost == name);
        self.needs_secrets.fetch_or(was_given, Ordering::Relaxed);
    }

    /// Whether the run cannot go on without its [lost secrets](Self::lost_secrets).
    pub fn needs_secrets(&self) -> bool {
        self.needs_secrets.load(Ordering::Relaxed)
    }

    /// Notes something that this process lacks, such as a variable, and that may be why the run diverges.
    pub fn note_obstacle(&self, reason: &str) {
        self.obstacle.get_or_init(|| reason.to_owned());
    }

    pub fn obstacle(&self) -> Option<&String> {
        self.obstacle.get()
    }

    /// Whether the run has gone past its journal. Until then it must not replace that in the store.
    pub fn has_moved_on(&self) -> bool {
        self.progress.lock().has_moved_on
    }

    /// Notes that the run has ended by itself, and says whether it takes the place of its journal. One
    /// that failed before the journal's end does not, so that it can be resumed once that is mended.
    pub fn conclude(&self, has_failed: bool) -> bool {
        let progress = &mut *self.progress.lock();
        let is_whole = !has_failed || progress.unanswered.is_empty();
        progress.has_moved_on |= progress.writes_ahead == 0 && is_whole;
        progress.has_moved_on
    }

    /// Says which write or approval of its journal the run has not come to, if any.
    pub fn divergence(&self) -> Option<String> {
        let progress = self.progress.lock();
        let is_ahead = |(step, is_used): &(&Step, &bool)| {
            step.must_recur() && (!**is_used || progress.unanswered.contains(&step.meta.id))
        };
        let (next, _) = self.steps.iter().zip(&progress.is_used).find(is_ahead)?;
        Some(format!(
            "it does not come to {} as it did before. Its agent, a tool or a variable has changed, or it depends on timing or on a value that was redacted",
            next.describe()
        ))
    }

    /// Waits until the run must stop, and gives the reason.
    pub async fn halted(&self) -> &str {
        self.halted.wait().await
    }

    /// Stops the run in a way that no hook can catch and no model can work around.
    pub async fn halt(&self, reason: &str) {
        let _ = self.halted.set(reason.to_owned());
        std::future::pending().await
    }

    /// Stops the run, because it needs what a mark stands for.
    pub async fn halt_for_lost_value(&self) {
        self.halt(LOST_VALUE).await;
    }

    pub(crate) fn note_lost_value(&self) {
        self.progress.lock().has_lost_value = true;
    }

    /// Whether the run had not begun, as when it was queued.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub(crate) fn has_lost_value(&self) -> bool {
        self.progress.lock().has_lost_value
    }

    fn advance(&self, change: impl FnOnce(&mut Progress)) {
        let progress = &mut *self.progress.lock();
        change(progress);
        progress.last_moved = Instant::now();
        self.moved.notify_waiters();
    }

    /// Waits until `is_ready`, or until the run has stalled. False in that case.
    async fn wait_until(&self, is_ready: impl Fn(&Progress) -> bool) -> bool {
        loop {
            let moved = self.moved.notified();
            {
                let progress = self.progress.lock();
                if is_ready(&progress) {
                    return true;
                }
                if progress.calls_under_way == 0 && progress.last_moved.elapsed() > LONGEST_STALL {
                    return false;
                }
            }
            let _ = tokio::time::timeout(Duration::from_millis(100), moved).await;
        }
    }

    /// Waits until the calls that ended before the journal's step `id` are answered, or with `None` all of
    /// them. What a hook does next may depend on which of its calls ended first.
    pub(crate) async fn wait_for_turn(&self, id: Option<StepId>) {
        let is_turn = |it: &Progress| it.is_out_of_order || it.unanswered.front().copied() == id;
        if !self.wait_until(is_turn).await {
            self.progress.lock().is_out_of_order = true;
            self.moved.notify_waiters();
        }
    }

    /// Uses up the first step of the journal that has the request of `asked`. Its parts are in their
    /// places, but for a body that has no mark.
    pub(crate) fn take(&self, asked: &Step, redactor: &Redactor) -> Option<Step> {
        let wanted = comparable([&asked.request, &asked.headers], redactor);
        let length = asked.request["messages"].as_array().map_or(0, Vec::len);
        let progress = &mut *self.progress.lock();
        let is_open =
            |index: &usize| !progress.is_used[*index] && self.steps[*index].kind == asked.kind;
        let mut open = (0..self.steps.len()).filter(is_open);
        let (index, mut step) = open.find_map(|index| {
            let whole = Some(self.steps.whole(index)).filter(|it| it.messages.len() == length)?;
            let mut step = whole.to_step();
            let body = step.parts.remove_entry(&Part::Body);
            step.inline_parts();
            step.parts.extend(body);
            let recorded = comparable([&step.request, &step.headers], redactor);
            let mut pairs = recorded.iter().zip(&wanted);
            pairs
                .all(|(a, b)| is_same(a, b, false))
                .then_some((index, step))
        })?;
        (progress.is_used[index], progress.last_moved) = (true, Instant::now());
        if step
            .parts
            .values()
            .map(Payload::json)
            .any(|it| has_mark(&it))
        {
            step.inline_parts();
        }
        let is_model = step.kind == StepKind::Model;
        for value in step.meta.extra.values_mut().chain([&mut step.response]) {
            redactor.restore(value);
            // A model passes references on, and must not come to see their values.
            if is_model {
                redactor.json(value);
            }
        }
        Some(step)
    }

    /// Notes that the run has `recorded`, which [`Self::take`] gave, among its own steps again.
    pub(crate) fn note_replayed(&self, recorded: &Step) {
        self.advance(|progress| {
            progress.writes_ahead -= usize::from(recorded.must_recur());
            progress.unanswered.retain(|id| *id != recorded.meta.id);
        });
    }

    pub(crate) fn live_call(&self) -> LiveCall<'_> {
        self.advance(|progress| progress.calls_under_way += 1);
        LiveCall(self)
    }

    /// Holds back a step that the journal cannot answer until the journal's end. A write or a model call
    /// may be one of the journal's writes in other words, so it never goes out before all of those.
    pub(crate) async fn hold_back(&self, step: &Step) {
        self.wait_for_turn(None).await;
        let is_costly = step.must_recur() || step.kind == StepKind::Model;
        if is_costly && !self.wait_until(|it| it.writes_ahead == 0).await {
            self.halt(&self.divergence().unwrap_or_default()).await;
        }
        let progress = &mut *self.progress.lock();
        let is_past = is_costly || progress.unanswered.is_empty();
        progress.has_moved_on |= progress.writes_ahead == 0 && is_past;
    }
}

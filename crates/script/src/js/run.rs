//! Runs one hook inside a worker: a fresh runtime, and an event loop fed by the parent.

use std::cell::{Cell, RefCell};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem;
use std::rc::Rc;

use rquickjs::{Ctx, Exception, Function, Object, Runtime, Value};

use super::thrown::Thrown;
use super::{HOOK_FILE, crypto, evaluate, new_context, wrap};
use crate::error::leaves_worker_healthy;
use crate::json::too_large;
use crate::limits::{MAX_LOG_BYTES, MAX_LOG_LINES, MAX_VALUE_BYTES};
use crate::worker::{ParentLink, WorkerMessage, memory};
use crate::{Limits, ScriptError};

const PRELUDE: &str = include_str!("prelude.js");
const STATE: &str = include_str!("state.js");
const NEVER_SETTLES: &str = "the hook waits for a promise that nothing will ever settle";

/// The result as JSON text; `None` if the hook returned nothing.
type Outcome = Result<Option<String>, ScriptError>;

/// What the event loop shares with the functions that JavaScript calls.
struct HookJob {
    link: Rc<ParentLink>,
    body: String,
    has_state: bool,
    limits: Limits,
    outcome: RefCell<Option<Outcome>>,
    unanswered: Cell<usize>,
    logged_lines: Cell<usize>,
    logged_bytes: Cell<usize>,
    /// Rejected promises that nothing has handled yet: an identity, and the reason.
    unhandled: RefCell<Vec<(u64, String)>>,
}

pub(crate) fn run(
    link: &Rc<ParentLink>,
    body: String,
    parameters: &[String],
    inputs: String,
    has_state: bool,
    limits: Limits,
) -> Outcome {
    let (runtime, context) = new_context()
        .map_err(|error| ScriptError::Worker(format!("could not start JavaScript: {error}")))?;
    let job = Rc::new(HookJob {
        link: link.clone(),
        body,
        has_state,
        limits,
        outcome: RefCell::default(),
        unanswered: Cell::default(),
        logged_lines: Cell::default(),
        logged_bytes: Cell::default(),
        unhandled: RefCell::default(),
    });
    job.watch(&runtime);

    let outcome = context.with(|ctx| match job.event_loop(&ctx, parameters, inputs) {
        _ if link.is_out_of_time() => Err(ScriptError::TimeLimit(limits.compute)),
        Ok(()) if let Some(outcome) = job.outcome.take() => outcome,
        Ok(()) => Err(job.unexplained(NEVER_SETTLES)),
        Err(rquickjs::Error::Exception) => Err(job.failure(&ctx.catch())),
        Err(rquickjs::Error::Allocation) => Err(ScriptError::MemoryLimit(limits.memory)),
        Err(other) => Err(ScriptError::failed(other.to_string())),
    });
    if !leaves_worker_healthy(&outcome) {
        // The worker is about to be killed, and freeing a runtime in this state can abort it.
        mem::forget((runtime, context));
        return outcome;
    }
    for (_, reason) in job.unhandled.take() {
        job.log(format!(
            "something that the hook did not await failed: {reason}"
        ));
    }
    outcome
}

impl HookJob {
    fn watch(self: &Rc<Self>, runtime: &Runtime) {
        // To QuickJS, a limit of zero means none.
        let memory = usize::try_from(self.limits.memory).unwrap_or(usize::MAX);
        runtime.set_memory_limit(memory.max(1));
        let link = self.link.clone();
        runtime.set_interrupt_handler(Some(Box::new(move || link.is_out_of_time())));
        let job = self.clone();
        runtime.set_host_promise_rejection_tracker(Some(Box::new(
            move |_, promise, reason, is_handled| {
                job.track_rejection(&promise, &reason, is_handled);
            },
        )));
    }

    fn event_loop<'js>(
        self: &Rc<Self>,
        ctx: &Ctx<'js>,
        parameters: &[String],
        inputs: String,
    ) -> rquickjs::Result<()> {
        // The enclosing function keeps the prelude's names out of the hook's sight.
        let prelude = format!("(() => {{{PRELUDE}\nreturn start}})()");
        let start: Function<'js> = evaluate(ctx, prelude, "<prelude>")?;
        let hook: Value<'js> = evaluate(ctx, wrap(&self.body, parameters), HOOK_FILE)?;
        let with_state = || {
            let script = format!("(() => {{{STATE}\nreturn withState}})()");
            evaluate::<Function<'js>>(ctx, script, "<state>")
        };
        let with_state = self.has_state.then(with_state).transpose()?;
        let answer: Function<'js> = start.call((self.native(ctx)?, hook, inputs, with_state))?;
        loop {
            // A callback of `queueMicrotask` that throws must not strand the jobs behind it.
            while ctx.drain_jobs().is_err() && !self.link.is_out_of_time() {}
            let out_of_memory = matches!(
                *self.outcome.borrow(),
                Some(Err(ScriptError::MemoryLimit(_)))
            );
            if self.unanswered.get() == 0 || out_of_memory || self.link.is_out_of_time() {
                return Ok(());
            }
            self.link.send(&WorkerMessage::Waiting, "");
            let Some((id, reply)) = self.link.wait_for_reply() else {
                return Ok(());
            };
            self.unanswered.set(self.unanswered.get() - 1);
            let (is_ok, text) = (reply.is_ok(), reply.unwrap_or_else(|message| message));
            let give = |text| answer.call::<_, ()>((id, is_ok, text));
            self.link.off_the_clock(text.len(), || give(text))?;
        }
    }

    /// The `Native` object that prelude.js describes.
    fn native<'js>(self: &Rc<Self>, ctx: &Ctx<'js>) -> rquickjs::Result<Object<'js>> {
        let native = Object::new(ctx.clone())?;
        crypto::install(ctx, &native)?;

        let job = self.clone();
        let request = move |ctx: Ctx<'js>, id: u32, kind: String, json: rquickjs::String<'js>| {
            job.link
                .send(&WorkerMessage::Call { id, kind }, &bounded(&ctx, &json)?);
            job.unanswered.set(job.unanswered.get() + 1);
            rquickjs::Result::Ok(())
        };
        native.set("request", Function::new(ctx.clone(), request)?)?;

        let job = self.clone();
        let log =
            move |line: rquickjs::String<'js>| line.to_string_lossy().map(|line| job.log(line));
        native.set("log", Function::new(ctx.clone(), log)?)?;

        let link = self.link.clone();
        let draw =
            move |source: String, json: String| link.send(&WorkerMessage::Draw(source), &json);
        native.set("draw", Function::new(ctx.clone(), draw)?)?;

        let link = self.link.clone();
        let read = move |question: String| {
            link.send(&WorkerMessage::Read, &question);
            link.wait_for_reply().and_then(|(_, reply)| reply.ok())
        };
        native.set("read", Function::new(ctx.clone(), read)?)?;

        let job = self.clone();
        let succeed = move |ctx: Ctx<'js>, json: Option<rquickjs::String<'js>>| {
            let json = json.map(|json| bounded(&ctx, &json)).transpose()?;
            job.outcome.replace(Some(Ok(json)));
            rquickjs::Result::Ok(())
        };
        native.set("succeed", Function::new(ctx.clone(), succeed)?)?;

        let job = self.clone();
        let fail = move |thrown: Value<'js>| {
            job.outcome.replace(Some(Err(job.failure(&thrown))));
        };
        native.set("fail", Function::new(ctx.clone(), fail)?)?;
        Ok(native)
    }

    fn failure(&self, value: &Value<'_>) -> ScriptError {
        if value.is_null() {
            return self.unexplained("the hook threw null");
        }
        match Thrown::read(value) {
            thrown if thrown.is_out_of_memory() => ScriptError::MemoryLimit(self.limits.memory),
            thrown => thrown.into_script_error(&self.body),
        }
    }

    /// The error for a hook that ended with no reason given. With no room left even for an error,
    /// QuickJS throws null or drops a promise's reaction.
    fn unexplained(&self, otherwise: &str) -> ScriptError {
        if memory::has_come_near(self.limits.memory) {
            return ScriptError::MemoryLimit(self.limits.memory);
        }
        ScriptError::failed(otherwise)
    }

    /// Logs a line, within the limits. A line is dropped, never cut: half a secret could not be
    /// redacted.
    fn log(&self, mut line: String) {
        let is_full =
            || self.logged_lines.get() > MAX_LOG_LINES || self.logged_bytes.get() > MAX_LOG_BYTES;
        if is_full() {
            return;
        }
        self.logged_lines.set(self.logged_lines.get() + 1);
        self.logged_bytes.set(self.logged_bytes.get() + line.len());
        if is_full() {
            line = format!(
                "the rest of this hook's log is dropped: the limit is {MAX_LOG_LINES} lines or 1 MiB"
            );
        }
        self.link.send(&WorkerMessage::Log(line), "");
    }

    fn track_rejection(&self, promise: &Value<'_>, reason: &Value<'_>, is_handled: bool) {
        let mut hasher = DefaultHasher::new();
        promise.hash(&mut hasher);
        let identity = hasher.finish();
        let size = |(_, reason): &(u64, String)| reason.len() + 64;
        if is_handled {
            // An address can be reused, so the latest entry is the one meant.
            let mut unhandled = self.unhandled.borrow_mut();
            if let Some(index) = unhandled.iter().rposition(|(known, _)| *known == identity) {
                unhandled.remove(index);
            }
        } else if self.unhandled.borrow().iter().map(size).sum::<usize>() < MAX_LOG_BYTES {
            let reason = Thrown::read(reason).message;
            self.unhandled.borrow_mut().push((identity, reason));
        }
    }
}

fn bounded(ctx: &Ctx<'_>, json: &rquickjs::String<'_>) -> rquickjs::Result<String> {
    match json.to_string_lossy()? {
        text if text.len() > MAX_VALUE_BYTES => Err(Exception::throw_message(ctx, &too_large())),
        text => Ok(text),
    }
}

//! The one place that chooses between a mock, a fake, a stub, a recording, a journal and the real thing.

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::{Value, json};
use toolmill_payload::Payload;
use toolmill_secrets::{Redactor, is_redacted};
use toolmill_trace::{Event, Message, Part, Step, StepId, StepKind, Tracer};
use toolmill_workspace::fill_arguments;

use crate::marks::{fill_marks, has_own_mark};
use crate::resumption::has_mark;
use crate::{Activity, Approver, Behavior, Fakes, Resumption, RunningFake, TestDoubles, Work};

/// Something that a run asks of the outside.
pub struct Effect<'a> {
    /// The step to match and to record, without its response.
    pub step: Step,
    /// The index of the tool call that asks, whose arguments say what a recording's references mean.
    pub call: Option<usize>,
    /// The tool whose mock may answer. A hook's request has none.
    pub tool: Option<&'a str>,
    /// The arguments that placeholders in a mock or a stub read.
    pub args: &'a Value,
    /// The response, in a step's form, if a dry run holds the effect back.
    pub stub: Option<Value>,
    /// Present if a fake stands in for whatever is asked.
    pub faked: Option<FakedRequest<'a>>,
    /// Whether a hook reads the headers of the response.
    pub keeps_headers: bool,
}

/// A request as a fake gets it.
pub struct FakedRequest<'a> {
    pub fake: &'a RunningFake,
    pub request: Value,
}

impl Effect<'_> {
    /// An effect that no mock, fake or stub answers.
    pub fn new(kind: StepKind, request: Value) -> Self {
        Self {
            step: Step::new(kind, request, Value::Null),
            call: None,
            tool: None,
            args: &Value::Null,
            stub: None,
            faked: None,
            keeps_headers: false,
        }
    }
}

/// Where the answer to an effect came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Mock,
    Fake,
    Stub,
    Recording,
    /// The run's own journal, from before it waited or was interrupted.
    Journal,
    Live,
}

/// The response to an effect that was not carried out, in the form of a step's.
pub struct Answered {
    pub response: Value,
    /// The response's `body`, if that is large and kept apart.
    pub body: Option<Payload>,
    pub origin: Origin,
}

impl Answered {
    pub fn new(response: Value, origin: Origin) -> Self {
        Self {
            response,
            body: None,
            origin,
        }
    }
}

/// Commits a run's journal around a write.
pub trait WriteAhead: Sync {
    /// Ends when the steps so far would survive a power cut. After an error, no write may be sent.
    fn before_write(&self) -> BoxFuture<'_, Result<(), String>>;

    /// Ends when the writes that were asked for earlier have started, so that calls start in order.
    fn before_read(&self) -> BoxFuture<'_, ()>;

    /// Ends when the steps so far would survive the end of the process.
    fn after_write(&self) -> BoxFuture<'_, ()>;
}

/// A run's way to the outside.
#[derive(Clone, Copy)]
pub struct Seam<'a> {
    pub tracer: &'a Tracer,
    /// Present in a test.
    pub doubles: Option<&'a TestDoubles>,
    /// Present in a run that is being resumed.
    pub resumption: Option<&'a Resumption>,
    pub write_ahead: &'a dyn WriteAhead,
    pub approver: &'a dyn Approver,
    pub activity: &'a Activity,
    /// The step within which effects are asked for, if any.
    pub parent_step: Option<StepId>,
}

fn failure(error: String) -> Value {
    json!({"error": error})
}

impl<'a> Seam<'a> {
    /// Answers `effect` from its mock, else its fake, else its stub, else the recording or the run's
    /// journal, else by calling `live` with the step's id, and records the step.
    ///
    /// `decode` reads a step's response, which is `{"error": ...}` if the recording lacks the step
    /// or a placeholder fails. `encode` writes the response into the step, or leaves it null for an
    /// outcome that is not to be recorded. The step of a write is stored at once, so `live` must have
    /// the redactor learn from what it gets.
    pub async fn answer<T, Live: Future<Output = T>>(
        self,
        mut effect: Effect<'_>,
        live: impl FnOnce(StepId) -> Live,
        decode: impl FnOnce(Answered) -> T,
        encode: impl FnOnce(&T, &mut Step),
    ) -> (T, Origin) {
        self.stop_for_secrets().await;
        let objection = effect
            .step
            .meta
            .is_write
            .then(|| self.approver.objection_to_writes());
        if let Some(objection) = objection.flatten() {
            return (
                decode(Answered::new(failure(objection), Origin::Stub)),
                Origin::Stub,
            );
        }
        self.tracer.files().hide_in_step(&mut effect.step);
        let substitute = self.substitute(&mut effect).await;
        let mut step = effect.step;
        self.tracer.start_step(&mut step);
        step.meta.parent = self.parent_step;
        if let Some((response, origin)) = substitute {
            let outcome = decode(Answered::new(response.unwrap_or_else(failure), origin));
            if let Some(doubles) = self
                .replay()
                .filter(|_| step.is_of_program() && origin != Origin::Recording)
            {
                doubles.note_made_up(&step);
            }
            // Expectations read a run's requests, whoever answered them. Other steps serve only a recording.
            if step.kind.is_request() || (origin == Origin::Recording && self.is_refresh()) {
                step.meta.is_write = false;
                encode(&outcome, &mut step);
                if matches!(origin, Origin::Mock | Origin::Fake) {
                    step.response["stubbed"] = true.into();
                }
                self.tracer.record_step(step);
            }
            return (outcome, origin);
        }

        // A server's list comes with the connection to it, which a resumed run needs anew.
        let resumption = self.resumption.filter(|_| step.kind != StepKind::ToolList);
        let redactor = self.tracer.redactor();
        match resumption.map(|journal| (journal, journal.take(&step, redactor))) {
            Some((journal, Some(open))) if open.is_open_write() => {
                self.reopen(journal, &mut step, open);
                if !step.is_reentrant() {
                    journal.hold_back(&step).await;
                }
                let mut verdict = Ok(());
                if !step.meta.is_idempotent {
                    verdict = self.approver.approve_resend(step.clone()).await;
                }
                // The decision holds for one try. Should its outcome be unknown too, a person is asked anew.
                step.meta.extra.clear();
                if let Err(refusal) = verdict {
                    step.response = failure(refusal);
                    self.tracer.record_step(step.clone());
                    return (
                        decode(Answered::new(step.response, Origin::Live)),
                        Origin::Live,
                    );
                }
            }
            Some((journal, Some(mut recorded))) => {
                let is_read = step.kind.is_request() && !step.meta.is_write;
                let mut has_lost_value = is_redacted(&recorded.response);
                if is_read && !recorded.meta.is_write && has_lost_value {
                    let _under_way = journal.live_call();
                    let mut repeat = step.clone();
                    encode(&Box::pin(live(step.meta.id)).await, &mut repeat);
                    repeat.inline_parts();
                    fill_marks(&mut recorded.response, &repeat.response, redactor);
                    has_lost_value = has_own_mark(&recorded.response, &repeat.response);
                }
                journal.wait_for_turn(Some(recorded.meta.id)).await;
                if has_lost_value {
                    journal.note_lost_value();
                }
                let answered = self.replay_step(journal, step, recorded);
                return (decode(answered), Origin::Journal);
            }
            Some((journal, None)) => journal.hold_back(&step).await,
            None => {}
        }

        let (is_write, is_leaf) = (step.meta.is_write, !step.is_reentrant());
        let _busy = is_leaf.then(|| self.activity.begin(Work::Call));
        if is_write {
            self.tracer.record_step(step.clone());
            if let Err(error) = self.write_ahead.before_write().await {
                step.response = failure(error);
                self.tracer.record_step(step.clone());
                return (
                    decode(Answered::new(step.response, Origin::Live)),
                    Origin::Live,
                );
            }
        } else {
            self.write_ahead.before_read().await;
        }
        let under_way = self
            .resumption
            .filter(|_| is_leaf)
            .map(Resumption::live_call);
        let outcome = live(step.meta.id).await;
        drop(under_way);
        if !is_leaf {
            self.stop_for_secrets().await;
        }
        encode(&outcome, &mut step);
        if !step.response.is_null() {
            self.tracer.record_step(step);
        }
        if is_write {
            self.write_ahead.after_write().await;
        }
        (outcome, Origin::Live)
    }

    /// Makes the journal's `open` step, which has no response, a step of the resumed run.
    pub(crate) fn reopen(self, journal: &Resumption, step: &mut Step, open: Step) {
        step.meta.extra.clone_from(&open.meta.extra);
        self.tracer.record_step(step.clone());
        journal.note_replayed(&open);
    }

    /// Never ends if the run has found that it lacks a secret of its user. What follows from that is not
    /// what the run would do.
    pub(crate) async fn stop_for_secrets(self) {
        if self.resumption.is_some_and(Resumption::needs_secrets) {
            let _waiting = self.activity.begin(Work::Wait);
            std::future::pending().await
        }
    }

    /// Makes `recorded` a step of the resumed run, and gives its whole response.
    pub(crate) fn replay_step(
        self,
        journal: &Resumption,
        mut step: Step,
        mut recorded: Step,
    ) -> Answered {
        let id = step.meta.id;
        (step.response, step.meta) = (recorded.response.clone(), recorded.meta.clone());
        (step.meta.id, step.meta.parent) = (id, self.parent_step);
        step.parts.clone_from(&recorded.parts);
        self.tracer.record_step(step);
        journal.note_replayed(&recorded);
        let mut response = recorded.response;
        for (name, field) in recorded.meta.extra {
            response[name] = field;
        }
        Answered {
            body: recorded.parts.remove(&Part::Body),
            ..Answered::new(response, Origin::Journal)
        }
    }

    /// Stops a resumed run if a script would compute with a mark in the place of a value. What the
    /// script made of it could not be told from the right result.
    pub async fn check_script_input(self, input: &(impl Serialize + Sync)) {
        if let Some(journal) = self.resumption.filter(|journal| journal.has_lost_value())
            && serde_json::to_string(input).is_ok_and(|json| has_mark(&json))
        {
            journal.halt_for_lost_value().await;
        }
    }

    /// The response that takes the place of the real one, if any does.
    async fn substitute(self, effect: &mut Effect<'_>) -> Option<(Result<Value, String>, Origin)> {
        let fill = |response: Value| {
            if self.has(Behavior::FillMockPlaceholders) {
                fill_arguments(&response, effect.args)
            } else {
                Ok(response)
            }
        };
        if let Some(mock) = self.doubles.and_then(|doubles| doubles.mock(effect)) {
            return Some((fill(mock), Origin::Mock));
        }
        if let Some(FakedRequest { fake, request }) = &effect.faked {
            let log = |line| {
                if let Some(call) = effect.call {
                    self.tracer.emit(Event::Log { call, line });
                }
            };
            let Step { kind, by, .. } = &effect.step;
            let response = Box::pin(fake.answer(*kind, request, by, &log)).await;
            if let (Err(fault), Some(doubles)) = (&response, self.doubles) {
                doubles.note_fault(fault);
            }
            return Some((response, Origin::Fake));
        }
        if let Some(stub) = effect.stub.take() {
            return Some((fill(stub), Origin::Stub));
        }
        if let Some(recorded) = self.doubles?.reuse(effect) {
            return Some((Ok(recorded), Origin::Recording));
        }
        if let Some(doubles) = self.doubles.filter(|_| effect.step.meta.is_write)
            && let Some(Err(refusal)) = doubles
                .refresh
                .as_ref()
                .map(|it| it.admit_write(&effect.step))
        {
            doubles.note_fault(&refusal);
            return Some((Err(refusal), Origin::Stub));
        }
        let doubles = self.replay()?;
        let args = effect.call.map(|call| self.tracer.args_of(call));
        let recorded = doubles.play(&effect.step, &args.unwrap_or_default());
        Some((recorded, Origin::Recording))
    }

    /// In a replay, a refresh or a resumed run, the earlier response to something that it may lack: a
    /// variable, an agent's notes, or a hook's clock.
    pub fn recall(self, kind: StepKind, request: &Value) -> Option<Value> {
        if let Some(journal) = self.resumption {
            let asked = Step::new(kind, request.clone(), Value::Null);
            let recorded = journal.take(&asked, self.tracer.redactor())?;
            journal.note_replayed(&recorded);
            if is_redacted(&recorded.response) {
                journal.note_lost_value();
            }
            return Some(recorded.response);
        }
        let doubles = self.doubles?;
        let recalled = doubles.recall(kind, [request, &Value::Null], &Value::Null)?;
        if let Some(refresh) = doubles
            .refresh
            .as_ref()
            .filter(|_| kind == StepKind::ClockAndRandom)
        {
            refresh.note_draws(request);
        }
        Some(recalled)
    }

    /// In a replay, a quick way to the reply that [`Self::answer`] would give for a turn of the case's own
    /// conversation. `None` says nothing.
    pub fn next_turn(
        self,
        messages: &[Message],
        encode: impl FnOnce(usize) -> Option<Value>,
    ) -> Option<Value> {
        self.replay()?.next_turn(messages, encode)
    }

    fn replay(self) -> Option<&'a TestDoubles> {
        self.doubles.filter(|doubles| doubles.is_replay())
    }

    pub fn is_replay(self) -> bool {
        self.replay().is_some()
    }

    /// Whether the run is live, and reuses what its recording has.
    pub fn is_refresh(self) -> bool {
        self.doubles.is_some_and(TestDoubles::is_refresh)
    }

    pub fn fakes(self) -> Option<&'a Fakes> {
        Some(&self.doubles?.fakes)
    }

    /// The fake that answers steps of `kind` for the service or the MCP server `name`.
    pub fn fake(self, kind: StepKind, name: &str) -> Option<&'a RunningFake> {
        self.fakes()?.find(kind, name)
    }

    /// Whether a mock answers the request of `tool`.
    pub fn is_mocked(self, tool: &str) -> bool {
        self.doubles.is_some_and(|doubles| doubles.is_mocked(tool))
    }

    /// Whether the recording, or the journal of a resumed run, has a call to this model.
    pub fn has_recorded_model(self, provider: &str, model: &str) -> bool {
        let recording = self.doubles.and_then(|doubles| doubles.steps.as_ref());
        let journal = self.resumption.map(|resumption| &resumption.steps);
        let mut steps = recording
            .into_iter()
            .chain(journal)
            .flat_map(|steps| steps.iter());
        steps.any(|Step { kind, request, .. }| {
            *kind == StepKind::Model && request["provider"] == provider && request["model"] == model
        })
    }

    /// Whether this run has `behavior`. Only the replay of an older recording lacks one.
    pub fn has(self, behavior: Behavior) -> bool {
        self.doubles
            .is_none_or(|doubles| doubles.edition() >= behavior.since())
    }

    /// The redactor for the results of tools that a model is shown.
    pub fn redactor_for_models(self) -> Redactor {
        let redactor = self.tracer.redactor();
        if self.has(Behavior::HideCredentialsFromModels) {
            redactor.clone()
        } else {
            redactor.configured()
        }
    }
}

//! Records a run as it goes.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use toolmill_payload::{Payload, Spool};
use toolmill_secrets::Redactor;
use toolmill_text::elapsed_ms;

use crate::journal::{apply, call_of};
use crate::{
    Attachment, Compaction, Entry, Event, Exchange, KnownFiles, Message, Part, Remark, Role, Run,
    Status, Step, StepId, ToolCall, ToolNames, TraceRedactor, Usage,
};

/// A live reader of a run's events.
pub type Observer = Arc<dyn Fn(&Event) + Send + Sync>;

/// The one place where a run's events are redacted, shown and recorded.
pub struct Tracer {
    state: Mutex<State>,
    started: Instant,
    redactor: Arc<TraceRedactor>,
    observer: Option<Observer>,
    /// The tracer of the run that started this one.
    outer: Option<Arc<Self>>,
    last_step: AtomicU64,
    omitted_messages: usize,
    has_ended: AtomicBool,
}

struct State {
    run: Run,
    /// What was added since the last checkpoint. `None` if the next one must have the whole run.
    unsaved: Option<Vec<Entry>>,
    /// The redactor's generation when the oldest part of the run was redacted.
    generation: Option<usize>,
    /// Until when a checkpoint does not redact the run again, which would else take most of its time.
    rests_until: Option<Instant>,
    has_hidden_more: bool,
}

/// What the store lacks of a run that is under way. All of it is redacted.
pub enum Checkpoint {
    Whole(Box<Run>),
    Entries(NewEntries),
}

/// What a run has added since its last checkpoint, with its totals.
pub struct NewEntries {
    pub entries: Vec<Entry>,
    pub tools: ToolNames,
    pub usage: Usage,
    pub cost: Option<f64>,
    pub duration_ms: f64,
}

impl State {
    fn note_generation(&mut self, redactor: &Redactor) {
        self.generation.get_or_insert_with(|| redactor.generation());
    }

    /// Hides the secrets that came to be known after the run met them, as when an API echoed one.
    fn redact_again(&mut self, redactor: &TraceRedactor) {
        let generation = redactor.generation();
        let earlier = self.generation.replace(generation);
        if earlier.is_none_or(|earlier| earlier == generation) {
            let names = self.run.files.iter_mut().map(Attachment::name_mut);
            return redactor.texts(names.chain(&mut self.run.input));
        }
        let replacements = redactor.replacements();
        self.run.redact(redactor);
        self.has_hidden_more |= redactor.replacements() != replacements;
        self.unsaved = None;
    }
}

impl Tracer {
    pub fn new(run: Run, observer: Option<Observer>, redactor: Redactor) -> Self {
        Self::sharing(run, observer, Arc::new(TraceRedactor::new(redactor)))
    }

    fn sharing(run: Run, observer: Option<Observer>, redactor: Arc<TraceRedactor>) -> Self {
        // The results of one turn are encoded together, so the cut is not among them.
        let last_said = run.history.iter().rposition(|said| said.role != Role::Tool);
        let earlier = run.history.iter().flat_map(|said| &said.files);
        redactor.files.add(earlier.chain(&run.files));
        let state = State {
            run,
            unsaved: None,
            generation: None,
            rests_until: None,
            has_hidden_more: false,
        };
        Self {
            state: Mutex::new(state),
            started: Instant::now(),
            redactor,
            observer,
            outer: None,
            last_step: AtomicU64::default(),
            omitted_messages: last_said.unwrap_or(0),
            has_ended: AtomicBool::new(false),
        }
    }

    /// Gives `step` its id and its start.
    pub fn start_step(&self, step: &mut Step) {
        step.meta.id = self.next_step_id();
        step.meta.started_at = Some(Timestamp::now());
    }

    fn next_step_id(&self) -> StepId {
        match &self.outer {
            Some(outer) => outer.next_step_id(),
            None => self.last_step.fetch_add(1, Ordering::Relaxed) + 1,
        }
    }

    /// Adds `step` to the run and those around it, in the place of an earlier state of it.
    pub fn record_step(&self, mut step: Step) {
        if step.meta.id == 0 {
            self.start_step(&mut step);
        }
        if !step.is_open() {
            step.meta.ended_at.get_or_insert_with(Timestamp::now);
        }
        step.set_apart(&[
            Part::System,
            Part::Tools,
            Part::ToolList,
            Part::Body,
            Part::Result,
        ]);
        let generation = self.redactor.generation();
        step.redact(&self.redactor);
        self.add_step(step, generation);
    }

    /// Adds a step that was redacted at `generation`.
    fn add_step(&self, step: Step, generation: usize) {
        if let Some(outer) = &self.outer {
            outer.add_step(step.clone(), generation);
        }
        let state = &mut *self.state.lock();
        state.generation = Some(state.generation.unwrap_or(generation).min(generation));
        if let Some(index) = state.run.steps.record(step)
            && let Some(unsaved) = &mut state.unsaved
        {
            let step = state.run.steps[index].clone();
            unsaved.push(Entry::Step { index, step });
        }
    }

    /// How many messages at the start of the conversation its steps leave to earlier runs, and how
    /// many a model is sent in their place. Those runs know nothing of a later compaction.
    pub fn omitted_messages(&self) -> (usize, usize) {
        let (history, omitted) = (&self.state.lock().run.history, self.omitted_messages);
        match Compaction::latest(history) {
            None => (omitted, omitted),
            Some((at, it)) if at < omitted => {
                (omitted, omitted.saturating_sub(it.dropped(history)))
            }
            Some(_) => (0, 0),
        }
    }

    /// How the conversation so far is shortened, if it is.
    pub fn compaction(&self) -> Option<Compaction> {
        Compaction::latest(&self.state.lock().run.history).map(|(_, it)| it.clone())
    }

    /// Where the run keeps large values.
    pub fn spool(&self) -> &Spool {
        &self.redactor.spool
    }

    /// The files that references stand for, in this run and in those around and within it.
    pub fn files(&self) -> &KnownFiles {
        &self.redactor.files
    }

    /// `result` with the notices of the model's latest call `call_id`.
    pub fn with_notices(&self, call_id: &str, result: Payload) -> Payload {
        let run = &self.state.lock().run;
        let mut calls = run.tool_calls.iter();
        match calls.rfind(|call| call.call_id.as_deref() == Some(call_id)) {
            Some(call) => call.with_notices(result),
            None => result,
        }
    }

    /// The name of the tool or the task, or the agent's key.
    pub fn name(&self) -> String {
        self.state.lock().run.name.clone()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }

    /// The run as it stands, without its conversation and its steps. `None` once it has ended.
    pub fn so_far(&self) -> Option<Run> {
        let run = &mut self.state.lock().run;
        if self.has_ended() {
            return None;
        }
        let large = (take(&mut run.history), take(&mut run.steps));
        let mut copy = run.clone();
        (run.history, run.steps) = large;
        copy.duration_ms += elapsed_ms(self.started);
        copy.mark_unfinished(Status::Running);
        Some(copy)
    }

    /// The conversation so far.
    pub fn history(&self) -> Vec<Message> {
        self.state.lock().run.history.clone()
    }

    /// The arguments of the tool call `call`, as the trace has them.
    pub fn args_of(&self, call: usize) -> Value {
        call_of(&mut self.state.lock().run, call).args.clone()
    }

    /// Reads the tool call `call`, as the trace has it so far.
    pub fn with_call<T>(&self, call: usize, read: impl FnOnce(&ToolCall) -> T) -> T {
        read(call_of(&mut self.state.lock().run, call))
    }

    /// A tracer for a run inside this one. They share their secrets and their observer, which is
    /// not shown the inner conversation. Its steps are this one's too.
    pub fn nested(self: &Arc<Self>, mut run: Run, is_observed: bool) -> Self {
        run.parent_id = Some(self.state.lock().run.debug_id.clone());
        let observer = self.observer.clone().filter(|_| is_observed);
        let observer = observer.map(|outer| -> Observer {
            Arc::new(move |event| {
                if !matches!(event, Event::Text(_) | Event::Message(_)) {
                    outer(event);
                }
            })
        });
        Self {
            outer: Some(self.clone()),
            ..Self::sharing(run, observer, self.redactor.clone())
        }
    }

    pub fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    pub fn emit(&self, event: Event) {
        self.emit_with(|_| event);
    }

    pub fn remark(&self, call: usize, kind: Remark, text: String) {
        self.emit(Event::Remarked { call, kind, text });
    }

    /// The writes of all its calls so far.
    pub fn writes(&self) -> Vec<String> {
        self.state.lock().run.writes().cloned().collect()
    }

    /// Whether a write may have gone out.
    pub fn has_written(&self) -> bool {
        self.state.lock().run.has_written()
    }

    /// Opens a tool call and returns its index.
    pub fn start_tool(
        &self,
        tool: &str,
        args: Value,
        call_id: Option<&str>,
        parent: Option<usize>,
    ) -> usize {
        let mut call = 0;
        self.emit_with(|run| {
            call = run.tool_calls.len();
            Event::ToolStarted {
                call,
                tool: tool.to_owned(),
                call_id: call_id.map(str::to_owned),
                parent,
                args,
                started_ms: None,
            }
        });
        call
    }

    /// Opens an exchange of the tool call `call` and returns its index.
    pub fn start_request(&self, call: usize, exchange: Exchange) -> usize {
        let mut index = 0;
        self.emit_with(|run| {
            index = call_of(run, call).exchanges.len();
            Event::RequestStarted { call, exchange }
        });
        index
    }

    /// Records what an agent was told and what answers for it.
    pub fn set_agent(&self, system_prompt: &str, mut preset_config: Value) {
        let mut state = self.state.lock();
        state.note_generation(&self.redactor);
        self.redactor.json(&mut preset_config);
        state.run.system_prompt = Some(self.redactor.redacted(system_prompt));
        state.run.preset_config = Some(preset_config);
        // No entry carries these.
        state.unsaved = None;
    }

    /// Records the message of a run that learns it only as it goes.
    pub fn set_input(&self, input: &str) {
        let mut state = self.state.lock();
        state.run.input = Some(self.redactor.redacted(input));
        state.unsaved = None;
    }

    /// What has changed since the last checkpoint, or the whole run if `is_whole`. `None` once it has
    /// ended.
    pub fn checkpoint(&self, is_whole: bool) -> Option<Checkpoint> {
        const REST_FACTOR: u32 = 10;
        let state = &mut *self.state.lock();
        if self.has_ended() {
            return None;
        }
        let began = Instant::now();
        let is_whole = is_whole || state.unsaved.is_none();
        if is_whole || state.rests_until.is_none_or(|until| until <= began) {
            state.redact_again(&self.redactor);
        }
        let duration_ms = state.run.duration_ms + elapsed_ms(self.started);
        if let Some(mut entries) = state.unsaved.replace(Vec::new()).filter(|_| !is_whole) {
            // While the run rests from being redacted again, at least nothing new holds a known secret.
            if state.generation != Some(self.redactor.generation()) {
                entries.iter_mut().for_each(|it| it.redact(&self.redactor));
            }
            let Run { usage, cost, .. } = state.run;
            return Some(Checkpoint::Entries(NewEntries {
                entries,
                tools: state.run.tool_names(),
                usage,
                cost,
                duration_ms,
            }));
        }
        let mut run = Box::new(state.run.clone());
        (run.run_status, run.duration_ms) = (Status::Running, duration_ms);
        let took = began.elapsed();
        state.rests_until = (took.as_millis() > 5).then(|| began + took * REST_FACTOR);
        Some(Checkpoint::Whole(run))
    }

    /// Whether, since this was last asked, a secret was hidden that an earlier checkpoint may have held.
    pub fn has_hidden_more(&self) -> bool {
        take(&mut self.state.lock().has_hidden_more)
    }

    /// Ends the run, or sets it aside to wait. `text` is the answer, if any, of a success and the error otherwise.
    pub fn finish(&self, status: Status, mut text: Option<String>) -> Run {
        let state = &mut *self.state.lock();
        self.has_ended.store(true, Ordering::Relaxed);
        state.redact_again(&self.redactor);
        state.unsaved = None;
        let open = &mut state.run;
        let emptied = Run::new(open.debug_id.clone(), open.kind, &open.name);
        let mut run = std::mem::replace(open, emptied);
        run.duration_ms += elapsed_ms(self.started);
        if status == Status::Waiting {
            run.mark_unfinished(status);
            return run;
        }
        run.mark_unfinished(Status::Cancelled);
        run.run_status = status;
        self.redactor.texts(&mut text);
        if status == Status::Success {
            run.answer = text;
        } else {
            run.error = text;
        }
        crate::headers::drop_extras(&mut run);
        run
    }

    fn emit_with(&self, make: impl FnOnce(&mut Run) -> Event) {
        let state = &mut *self.state.lock();
        let mut event = make(&mut state.run);
        let now = state.run.duration_ms + elapsed_ms(self.started);
        match &mut event {
            Event::ToolStarted { started_ms, .. } => *started_ms = Some(now),
            Event::NestedRunStarted(nested) => nested.started_ms = Some(now),
            Event::TurnFinished(turn) => {
                turn.started_ms = Some((now - turn.duration_ms).max(0.0));
                let shown = state
                    .run
                    .turns
                    .iter()
                    .rev()
                    .find_map(|it| it.compaction.as_deref());
                let latest = Compaction::latest(&state.run.history).map(|(_, it)| it);
                let is_new = turn.question.is_none() && latest != shown;
                turn.compaction = latest.filter(|_| is_new).cloned().map(Box::new);
            }
            Event::Message(message) => self.files().add(&message.files),
            _ => {}
        }
        self.files().hide_in_event(&mut event);
        state.note_generation(&self.redactor);
        event.redact(&self.redactor);
        if let Some(observer) = &self.observer {
            observer(&event);
        }
        let is_passing = matches!(
            event,
            Event::Text(_) | Event::Progress { .. } | Event::Notice(_)
        );
        if is_passing || self.has_ended() {
            return;
        }
        if let Some(unsaved) = &mut state.unsaved {
            unsaved.push(Entry::Event(event.clone()));
        }
        apply(&mut state.run, event);
    }
}

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::Value;
use toolmill_secrets::Redactor;
use toolmill_text::elapsed_ms;

use crate::{Event, Exchange, Message, Remark, Run, Stage, Status, Step, ToolCall, add_costs};

/// A live reader of a run's events.
pub type Observer = Arc<dyn Fn(&Event) + Send + Sync>;

/// The one place where a run's events are redacted, shown and recorded.
pub struct Tracer {
    run: Mutex<Run>,
    started: Instant,
    redactor: Redactor,
    observer: Option<Observer>,
    /// The redactor's generation when it was first used.
    first_generation: OnceLock<usize>,
    has_ended: AtomicBool,
}

impl Tracer {
    pub fn new(run: Run, observer: Option<Observer>, redactor: Redactor) -> Self {
        Self {
            run: Mutex::new(run),
            started: Instant::now(),
            redactor,
            observer,
            first_generation: OnceLock::new(),
            has_ended: AtomicBool::new(false),
        }
    }

    /// Adds `steps` to the run. They are redacted when the run ends, by which time all its secrets are known.
    pub fn record_steps(&self, steps: impl IntoIterator<Item = Step>) {
        self.run.lock().steps.extend(steps);
    }

    /// Adds `step` unless the run has it already, for what is large and read again and again.
    pub fn record_step_once(&self, step: Step) {
        let steps = &mut self.run.lock().steps;
        if !steps.contains(&step) {
            steps.push(step);
        }
    }

    /// `result` with the notices of the model's latest call `call_id`.
    pub fn with_notices(&self, call_id: &str, result: Value) -> Value {
        let run = self.run.lock();
        let mut calls = run.tool_calls.iter();
        match calls.rfind(|call| call.call_id.as_deref() == Some(call_id)) {
            Some(call) => call.with_notices(result),
            None => result,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }

    /// The conversation so far.
    pub fn history(&self) -> Vec<Message> {
        self.run.lock().history.clone()
    }

    /// The arguments of the tool call `call`, as the trace has them.
    pub fn args_of(&self, call: usize) -> Value {
        call_of(&mut self.run.lock(), call).args.clone()
    }

    /// Reads the tool call `call`, as the trace has it so far.
    pub fn with_call<T>(&self, call: usize, read: impl FnOnce(&ToolCall) -> T) -> T {
        read(call_of(&mut self.run.lock(), call))
    }

    /// A tracer for a run inside this one. They share their secrets and their observer, which is
    /// not shown the inner conversation.
    pub fn nested(&self, mut run: Run, is_observed: bool) -> Self {
        run.parent_id = Some(self.run.lock().debug_id.clone());
        let observer = self.observer.clone().filter(|_| is_observed);
        let observer = observer.map(|outer| -> Observer {
            Arc::new(move |event| {
                if !matches!(event, Event::Text(_) | Event::Message(_)) {
                    outer(event);
                }
            })
        });
        Self::new(run, observer, self.redactor.clone())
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
        self.run.lock().writes().cloned().collect()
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
        self.note_generation();
        self.redactor.json(&mut preset_config);
        let mut run = self.run.lock();
        run.system_prompt = Some(self.redactor.redacted(system_prompt));
        run.preset_config = Some(preset_config);
    }

    /// Ends the run. `text` is the answer, if any, of a success and the error otherwise.
    pub fn finish(&self, status: Status, text: Option<String>) -> Run {
        let mut open = self.run.lock();
        self.has_ended.store(true, Ordering::Relaxed);
        let emptied = Run::new(open.debug_id.clone(), open.kind, &open.name);
        let mut run = std::mem::replace(&mut *open, emptied);
        run.run_status = status;
        run.duration_ms = elapsed_ms(self.started);
        match status {
            Status::Success => run.answer = text,
            Status::Error | Status::Cancelled => run.error = text,
        }
        if self
            .first_generation
            .get()
            .is_some_and(|first| *first != self.redactor.generation())
        {
            // An API may have echoed a secret before the run came to know it as one.
            run.redact(&self.redactor);
        } else {
            let unseen = [&mut run.input, &mut run.answer, &mut run.error];
            self.redactor.texts(unseen.into_iter().flatten());
        }
        crate::step::record_used_headers(&mut run);
        for step in &mut run.steps {
            step.redact(&self.redactor);
        }
        run
    }

    fn note_generation(&self) {
        self.first_generation
            .get_or_init(|| self.redactor.generation());
    }

    fn emit_with(&self, make: impl FnOnce(&mut Run) -> Event) {
        let mut run = self.run.lock();
        let mut event = make(&mut run);
        self.note_generation();
        event.redact(&self.redactor);
        if let Some(observer) = &self.observer {
            observer(&event);
        }
        if !self.has_ended() {
            apply(&mut run, event);
        }
    }
}

fn apply(run: &mut Run, event: Event) {
    match event {
        Event::Message(message) => run.history.push(message),
        Event::TurnFinished(turn) => {
            run.usage += turn.usage;
            run.cost = add_costs(run.cost, turn.cost);
            run.turns.push(turn);
        }
        Event::ToolStarted {
            tool,
            call_id,
            parent,
            args,
            ..
        } => run.tool_calls.push(ToolCall {
            call_id,
            parent,
            ..ToolCall::new(tool, args)
        }),
        Event::Remarked { call, kind, text } => {
            let mut affected = Some(call);
            while let Some(index) = affected {
                let call = call_of(run, index);
                call.add_remark(kind, &text);
                affected = call.parent.filter(|_| !matches!(kind, Remark::Text));
            }
        }
        Event::StageFinished { call, record } => {
            let call = call_of(run, call);
            if record.stage == Stage::Arguments && record.status == Status::Success {
                call.args = record.output.clone();
            }
            call.stages.push(record);
        }
        Event::RequestStarted { call, exchange } => call_of(run, call).exchanges.push(exchange),
        Event::RequestFinished {
            call,
            exchange,
            response,
            notes,
            duration_ms,
        } => {
            let exchange = &mut call_of(run, call).exchanges[exchange];
            exchange.response = response;
            exchange.notes = notes;
            exchange.duration_ms = duration_ms;
        }
        Event::Log { call, line } => call_of(run, call).logs.push(line),
        Event::ToolFinished {
            call,
            outcome,
            duration_ms,
            ..
        } => {
            let call = call_of(run, call);
            call.duration_ms = duration_ms;
            match outcome {
                Ok(result) => {
                    call.status = Status::Success;
                    call.result = result;
                }
                Err(failure) => {
                    call.status = Status::Error;
                    call.stage = Some(failure.stage);
                    call.error = Some(failure.message);
                }
            }
        }
        Event::NestedRunFinished(nested) => {
            run.usage += nested.usage;
            run.cost = add_costs(run.cost, nested.cost);
            run.nested_runs.push(nested);
        }
        Event::Text(_) | Event::Progress { .. } | Event::Notice(_) => {}
    }
}

/// The tool call at an index, or the handler's for [`crate::HANDLER`].
fn call_of(run: &mut Run, call: usize) -> &mut ToolCall {
    // A call on another thread may outlive the run, whose calls are then gone. It gets a blank one.
    match run.tool_calls.get_mut(call) {
        Some(call) => call,
        None => run
            .handler
            .get_or_insert_with(|| ToolCall::new(run.name.clone(), Value::Null)),
    }
}

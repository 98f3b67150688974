//! A run is the sum of the entries of its journal.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolmill_payload::Payload;

use crate::{Attachment, Event, NestedRun, Remark, Run, Stage, Status, Step, ToolCall, add_costs};

/// One addition to a run. Its JSON is stored, so variants and fields may be added, but never changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    Event(Event),
    /// A new step, or a later state of the step at `index`.
    Step {
        index: usize,
        step: Step,
    },
}

impl Entry {
    pub fn payloads_mut(&mut self) -> Vec<&mut Payload> {
        match self {
            Self::Step { step, .. } => step.parts.values_mut().collect(),
            Self::Event(Event::StageFinished { record, .. }) => vec![&mut record.output],
            Self::Event(Event::RequestFinished { response, .. }) => {
                Vec::from_iter(response.as_mut().map(|response| &mut response.body))
            }
            Self::Event(Event::ToolFinished { outcome, .. }) => Vec::from_iter(outcome),
            Self::Event(Event::Message(message)) => {
                Vec::from_iter(message.files.iter_mut().map(Attachment::content_mut))
            }
            Self::Event(_) => Vec::new(),
        }
    }

    pub fn add_to(self, run: &mut Run) {
        match self {
            Self::Event(event) => apply(run, event),
            Self::Step { index, step } => run.steps.put(index, step),
        }
    }
}

pub(crate) fn apply(run: &mut Run, event: Event) {
    match event {
        Event::Message(message) => run.history.push(message),
        Event::Compacted(compaction) => {
            if let Some(last) = run.history.last_mut() {
                last.compaction = Some(compaction.into());
            }
        }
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
            started_ms,
            ..
        } => run.tool_calls.push(ToolCall {
            call_id,
            parent,
            started_ms,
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
                call.args = record.output.value().into_owned();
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
            if let Some(exchange) = call_of(run, call).exchanges.get_mut(exchange) {
                exchange.response = response;
                exchange.notes = notes;
                exchange.duration_ms = duration_ms;
            }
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
        Event::NestedRunStarted(nested) => run.nested_runs.push(nested),
        Event::NestedRunFinished(nested) => {
            run.usage += nested.usage;
            run.cost = add_costs(run.cost, nested.cost);
            let mut started = run.nested_runs.iter_mut();
            match started.rfind(|started| started.debug_id == nested.debug_id) {
                Some(started) => {
                    *started = NestedRun {
                        started_ms: started.started_ms,
                        ..nested
                    }
                }
                None => run.nested_runs.push(nested),
            }
        }
        Event::Text(_) | Event::Progress { .. } | Event::Notice(_) => {}
    }
}

/// The tool call at an index, or the handler's for [`crate::HANDLER`].
pub(crate) fn call_of(run: &mut Run, call: usize) -> &mut ToolCall {
    // A call on another thread may outlive the run, whose calls are then gone. It gets a blank one.
    match run.tool_calls.get_mut(call) {
        Some(call) => call,
        None => run
            .handler
            .get_or_insert_with(|| ToolCall::new(run.name.clone(), Value::Null)),
    }
}

//! Which fields of an event or a trace may hold a secret. Each is listed once, with its type.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::Value;
use toolmill_payload::{Payload, Spool};
use toolmill_secrets::{REDACTED, Redactor};
use toolmill_text::plain_text;

use crate::{
    Attachment, CallRequest, Compaction, Entry, Event, Exchange, KnownFiles, Message, Role, Run,
    ShownResponse, StageRecord, Step, StepKind, ToolCall, Turn,
};

/// A redactor that also compresses the large values that it has redacted.
pub struct TraceRedactor {
    redactor: Redactor,
    pub(crate) spool: Spool,
    pub(crate) files: KnownFiles,
    /// What became of each blob, and at which generation. A body is often a result and a step too.
    done: Mutex<HashMap<String, (usize, Payload)>>,
}

impl TraceRedactor {
    pub fn new(redactor: Redactor) -> Self {
        Self {
            redactor,
            spool: Spool::default(),
            files: KnownFiles::default(),
            done: Mutex::default(),
        }
    }

    fn payload(&self, payload: &mut Payload) {
        let generation = self.generation();
        let hash = |payload: &Payload| Some(payload.as_blob()?.hash.clone());
        let before = hash(payload);
        if let Some(before) = &before
            && let Some((at, redacted)) = self.done.lock().get(before)
            && *at == generation
        {
            return *payload = redacted.clone();
        }
        self.redactor.payload(payload);
        payload.pack(&self.spool);
        for hash in before.into_iter().chain(hash(payload)) {
            self.done.lock().insert(hash, (generation, payload.clone()));
        }
    }
}

impl std::ops::Deref for TraceRedactor {
    type Target = Redactor;

    fn deref(&self) -> &Redactor {
        &self.redactor
    }
}

impl CallRequest {
    fn redact(&mut self, redactor: &Redactor) {
        redactor.text(&mut self.name);
        redactor.json_text(&mut self.arguments);
    }
}

impl Compaction {
    fn redact(&mut self, redactor: &Redactor) {
        redactor.texts([&mut self.summary, &mut self.writes]);
    }
}

impl Message {
    pub fn redact(&mut self, redactor: &Redactor) {
        match self.role {
            Role::Tool if self.content.starts_with(['{', '[']) => {
                redactor.json_text(&mut self.content)
            }
            _ => redactor.text(&mut self.content),
        }
        redactor.texts(&mut self.tool);
        self.compaction
            .iter_mut()
            .for_each(|it| it.redact(redactor));
        redactor.texts(self.files.iter_mut().map(Attachment::name_mut));
        self.tool_calls
            .iter_mut()
            .for_each(|call| call.redact(redactor));
        if let Some(native) = &mut self.native {
            redactor.json(&mut native.value);
        }
    }
}

impl Turn {
    fn redact(&mut self, redactor: &Redactor) {
        redactor.texts([&mut self.text, &mut self.reasoning]);
        redactor.texts(self.question.iter_mut().chain(&mut self.error));
        redactor.texts(&mut self.notes);
        self.compaction
            .iter_mut()
            .for_each(|it| it.redact(redactor));
        self.tool_calls
            .iter_mut()
            .for_each(|call| call.redact(redactor));
    }
}

impl StageRecord {
    fn redact(&mut self, redactor: &TraceRedactor) {
        redactor.payload(&mut self.output);
        redactor.texts(&mut self.note);
    }
}

impl ShownResponse {
    fn redact(&mut self, redactor: &TraceRedactor) {
        redactor.object(&mut self.headers);
        redactor.payload(&mut self.body);
    }
}

impl Exchange {
    fn redact(&mut self, redactor: &TraceRedactor) {
        redactor.texts([&mut self.request.url, &mut self.curl]);
        redactor.object(&mut self.request.headers);
        redactor.json(&mut self.request.body);
        redactor.texts(&mut self.notes);
        self.response
            .iter_mut()
            .for_each(|response| response.redact(redactor));
    }
}

impl ToolCall {
    pub fn redact(&mut self, redactor: &TraceRedactor) {
        redactor.text(&mut self.tool);
        redactor.json(&mut self.args);
        redactor.payload(&mut self.result);
        redactor.texts(self.incomplete.iter_mut().chain(&mut self.error));
        redactor.texts(self.warning.iter_mut().chain(&mut self.text));
        redactor.texts(self.logs.iter_mut().chain(&mut self.writes));
        self.stages
            .iter_mut()
            .for_each(|stage| stage.redact(redactor));
        self.exchanges
            .iter_mut()
            .for_each(|exchange| exchange.redact(redactor));
    }
}

impl Step {
    pub fn redact(&mut self, redactor: &TraceRedactor) {
        // A variable stands in no field, beside which a short secret would be found.
        if self.kind == StepKind::Variable && redactor.has_learned(&plain_text(&self.response)) {
            self.response = REDACTED.into();
        }
        self.redact_parts(redactor);
        if let Some(Value::Array(events)) = self.response.pointer_mut("/wire/events") {
            crate::stream::redact_across(events, redactor);
        }
        let redactor = match self.kind {
            StepKind::ToolList => &redactor.configured(),
            _ => &**redactor,
        };
        self.values_mut().for_each(|value| redactor.json(value));
    }

    fn redact_parts(&mut self, redactor: &TraceRedactor) {
        for part in self.parts.values_mut() {
            if self.kind == StepKind::ToolList {
                // A replay compiles the schemas of a list, which a learned word would break.
                redactor.configured().payload(part);
                part.pack(&redactor.spool);
            } else {
                redactor.payload(part);
            }
        }
    }
}

impl Run {
    pub fn redact(&mut self, redactor: &TraceRedactor) {
        redactor.texts(self.input.iter_mut().chain(&mut self.system_prompt));
        redactor.texts(self.files.iter_mut().map(Attachment::name_mut));
        redactor.texts(self.answer.iter_mut().chain(&mut self.error));
        redactor.texts(&mut self.instructions);
        self.preset_config
            .iter_mut()
            .for_each(|config| redactor.json(config));
        self.history
            .iter_mut()
            .for_each(|message| message.redact(redactor));
        self.turns.iter_mut().for_each(|turn| turn.redact(redactor));
        let calls = self.tool_calls.iter_mut().chain(&mut self.handler);
        calls.for_each(|call| call.redact(redactor));
        self.steps.iter_mut().for_each(|step| step.redact(redactor));
    }
}

impl Entry {
    pub(crate) fn redact(&mut self, redactor: &TraceRedactor) {
        match self {
            Self::Event(event) => event.redact(redactor),
            Self::Step { step, .. } => step.redact(redactor),
        }
    }
}

impl Event {
    pub(crate) fn redact(&mut self, redactor: &TraceRedactor) {
        match self {
            Self::Message(message) => message.redact(redactor),
            Self::TurnFinished(turn) => turn.redact(redactor),
            Self::ToolStarted { tool, args, .. } => {
                redactor.text(tool);
                redactor.json(args);
            }
            Self::StageFinished { record, .. } => record.redact(redactor),
            Self::RequestStarted { exchange, .. } => exchange.redact(redactor),
            Self::RequestFinished {
                response, notes, ..
            } => {
                response
                    .iter_mut()
                    .for_each(|response| response.redact(redactor));
                redactor.texts(notes);
            }
            Self::ToolFinished { tool, outcome, .. } => {
                redactor.text(tool);
                match outcome {
                    Ok(result) => redactor.payload(result),
                    Err(failure) => redactor.text(&mut failure.message),
                }
            }
            Self::Compacted(compaction) => compaction.redact(redactor),
            Self::NestedRunStarted(_) | Self::NestedRunFinished(_) => {}
            Self::Text(line)
            | Self::Log { line, .. }
            | Self::Remarked { text: line, .. }
            | Self::Notice(line)
            | Self::Progress { task: line, .. } => redactor.text(line),
        }
    }
}

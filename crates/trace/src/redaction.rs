//! Which fields of an event or a trace may hold a secret. Each is listed once, with its type.

use toolmill_secrets::{REDACTED, Redactor};
use toolmill_text::plain_text;

use crate::{
    CallRequest, Event, Exchange, Message, Role, Run, ShownResponse, StageRecord, Step, StepKind,
    ToolCall, Turn,
};

impl CallRequest {
    fn redact(&mut self, redactor: &Redactor) {
        redactor.text(&mut self.name);
        redactor.json_text(&mut self.arguments);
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
        self.tool_calls
            .iter_mut()
            .for_each(|call| call.redact(redactor));
    }
}

impl StageRecord {
    fn redact(&mut self, redactor: &Redactor) {
        redactor.json(&mut self.output);
        redactor.texts(&mut self.note);
    }
}

impl ShownResponse {
    fn redact(&mut self, redactor: &Redactor) {
        redactor.object(&mut self.headers);
        redactor.json(&mut self.body);
    }
}

impl Exchange {
    fn redact(&mut self, redactor: &Redactor) {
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
    pub fn redact(&mut self, redactor: &Redactor) {
        redactor.text(&mut self.tool);
        redactor.json(&mut self.args);
        redactor.json(&mut self.result);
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
    pub fn redact(&mut self, redactor: &Redactor) {
        // A variable stands in no field, beside which a short secret would be found.
        if self.kind == StepKind::Variable && redactor.has_learned(&plain_text(&self.response)) {
            self.response = REDACTED.into();
        }
        // A replay compiles the schemas of a list, which a learned word would break.
        let redactor = match self.kind {
            StepKind::ToolList => &redactor.configured(),
            _ => redactor,
        };
        self.values_mut().for_each(|part| redactor.json(part));
    }
}

impl Run {
    /// Redacts all of it but its steps.
    pub fn redact(&mut self, redactor: &Redactor) {
        redactor.texts(self.input.iter_mut().chain(&mut self.system_prompt));
        redactor.texts(self.answer.iter_mut().chain(&mut self.error));
        self.preset_config
            .iter_mut()
            .for_each(|config| redactor.json(config));
        self.history
            .iter_mut()
            .for_each(|message| message.redact(redactor));
        self.turns.iter_mut().for_each(|turn| turn.redact(redactor));
        let calls = self.tool_calls.iter_mut().chain(&mut self.handler);
        calls.for_each(|call| call.redact(redactor));
    }
}

impl Event {
    pub(crate) fn redact(&mut self, redactor: &Redactor) {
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
                    Ok(result) => redactor.json(result),
                    Err(failure) => redactor.text(&mut failure.message),
                }
            }
            Self::NestedRunFinished(_) => {}
            Self::Text(line)
            | Self::Log { line, .. }
            | Self::Remarked { text: line, .. }
            | Self::Notice(line)
            | Self::Progress { task: line, .. } => redactor.text(line),
        }
    }
}

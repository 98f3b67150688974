//! Turns the events of a run into those of its stream.

use std::mem::take;

use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;
use toolmill_api::app_runs::RunEvent;
use toolmill_secrets::Redactor;
use toolmill_text::excerpt;
use toolmill_trace::{Event, HANDLER, Status};

use super::Update;

const LONGEST_DETAIL: usize = 400;

/// A run's stream, as it is made.
#[derive(Default)]
pub(super) struct Feed {
    /// Who gets the events as they come.
    pub reader: Option<UnboundedSender<Update>>,
    /// Whether its reader may see arguments, results and notices.
    pub is_detailed: bool,
    /// The events that the store lacks. `None` if the stream is not kept.
    pub unsaved: Option<Vec<RunEvent>>,
    /// All the text so far.
    pub said: String,
    /// Line breaks that are sent only if more text follows.
    held: String,
    details: String,
    count: u32,
    /// The index and the tool of each call under way, with the number of its event.
    open_calls: Vec<(usize, String, u32)>,
}

impl Feed {
    pub fn add(&mut self, event: RunEvent) {
        self.count += 1;
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.push(event.clone());
        }
        if let Some(reader) = &self.reader {
            // The run finds out by itself that its reader has left.
            let _ = reader.send(Update::Event(self.count, event));
        }
    }

    pub fn note(&mut self, event: &Event) {
        match event {
            Event::Text(text) => {
                let words = text.trim_end_matches('\n');
                if !words.is_empty() {
                    let text = take(&mut self.held) + words;
                    self.say(text);
                }
                self.held += &text[words.len()..];
            }
            Event::ToolStarted {
                call, tool, args, ..
            } => {
                // What a model says after its calls is a new paragraph.
                self.held = if self.said.is_empty() { "" } else { "\n\n" }.to_owned();
                let number = self.count + 1;
                self.open_calls.push((*call, tool.clone(), number));
                let args = self.detail(|| args.to_string());
                self.add(RunEvent::ToolCall {
                    call: number,
                    tool: excerpt(tool, 200),
                    args,
                });
            }
            Event::ToolFinished {
                call,
                tool,
                outcome,
                duration_ms,
            } if *call != HANDLER => {
                // The calls of a nested run have indexes of their own.
                let mut open = self.open_calls.iter();
                let Some(at) = open.rposition(|it| (it.0, &it.1) == (*call, tool)) else {
                    return;
                };
                let (.., call) = self.open_calls.remove(at);
                let result = self.detail(|| match outcome {
                    Ok(result) => result.plain_text().into_owned(),
                    Err(failure) => failure.message.clone(),
                });
                self.add(RunEvent::ToolResult {
                    call,
                    tool: excerpt(tool, 200),
                    status: outcome.as_ref().map_or(Status::Error, |_| Status::Success),
                    duration_ms: *duration_ms as u64,
                    result,
                });
            }
            Event::RequestFinished {
                response: Some(response),
                ..
            } if response.stubbed => self.notice("dry run: a write was not sent"),
            Event::Notice(text) => self.notice(text),
            _ => {}
        }
    }

    fn say(&mut self, text: String) {
        self.said += &text;
        self.add(RunEvent::Text { text });
    }

    fn notice(&mut self, text: &str) {
        if let Some(text) = self.detail(|| text.to_owned()) {
            self.add(RunEvent::Notice { text });
        }
    }

    fn detail(&mut self, text: impl FnOnce() -> String) -> Option<String> {
        let text = self.is_detailed.then(|| excerpt(&text(), LONGEST_DETAIL))?;
        self.details.extend([&text, "\n"]);
        Some(text)
    }

    /// Sends what the text so far lacks of `answer`.
    pub fn finish(&mut self, answer: &str) {
        let rest = if self.said.is_empty() {
            answer
        } else {
            &answer[answer.trim_end_matches('\n').len()..]
        };
        if !rest.is_empty() {
            self.say(rest.to_owned());
        }
    }

    /// The events that the store lacks as a JSON list, with the number of the last.
    pub fn take_unsaved(&mut self) -> Option<(u32, String)> {
        let events = take(self.unsaved.as_mut().filter(|it| !it.is_empty())?);
        Some((self.count, json!(events).to_string()))
    }

    /// Whether it holds something that the run has since learned to be a secret.
    pub fn holds_secret(&self, redactor: &Redactor) -> bool {
        let mut texts = [&self.said, &self.details].into_iter();
        self.unsaved.is_some() && texts.any(|text| redactor.redacted(text) != *text)
    }
}

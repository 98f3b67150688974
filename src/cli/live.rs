//! Shows a run while it happens: the answer on stdout, all else on stderr.

use std::io::IsTerminal;
use std::sync::Arc;

use parking_lot::Mutex;
use toolmill_api::app_runs::RunEvent;
use toolmill_payload::Payload;
use toolmill_runtime::RequestContext;
use toolmill_text::{excerpt, human_duration};
use toolmill_trace::{Event, HANDLER, Status};

use super::output::{print, print_raw};
use super::progress::{ProgressView, TaskProgress};
use super::style::{DIM, WARN, mark, paint, safe, when};
use super::{CommandContext, interruption};

const HELD_BACK: &str = "  dry run: a write was not sent";

/// Starts a request whose runs show only their notices and the progress of downloads.
pub fn quiet(cmd: &CommandContext) -> toolmill_api::Result<RequestContext> {
    Ok(watch(cmd.request()?, false))
}

/// Has the runs of `cx` shown, and cancelled by Ctrl-C. A chat shows its answer and its calls too.
pub fn watch(cx: RequestContext, is_chat: bool) -> RequestContext {
    let screen = Mutex::new(Screen::default());
    let observer = Arc::new(move |event: &Event| screen.lock().show(event, is_chat));
    cx.observed_by(observer).cancelled_by(interruption())
}

#[derive(Default)]
pub struct Screen {
    is_mid_line: bool,
    progress: ProgressView,
}

impl Screen {
    fn show(&mut self, event: &Event, is_chat: bool) {
        match event {
            Event::Notice(text) => self.tell(&paint(WARN, text)),
            Event::Progress {
                task,
                done,
                total,
                bytes,
            } => self.progress.advance(TaskProgress {
                task,
                done: *done,
                total: *total,
                bytes: *bytes,
            }),
            _ if !is_chat => {}
            Event::Text(text) => self.write(text),
            Event::TurnFinished(_) | Event::Message(_) => self.end_line(),
            Event::ToolStarted {
                tool, args, parent, ..
            } => self.call_started(tool, &args.to_string(), parent.is_some()),
            Event::RequestFinished {
                response: Some(response),
                ..
            } if response.stubbed => self.tell(&paint(WARN, HELD_BACK)),
            Event::ToolFinished {
                call,
                tool,
                outcome,
                duration_ms,
            } if *call != HANDLER => {
                let text = outcome
                    .as_ref()
                    .map_or_else(|it| it.message.as_str().into(), Payload::plain_text);
                self.call_finished(tool, outcome.is_ok(), &text, *duration_ms);
            }
            _ => {}
        }
    }

    /// Shows an event of a run on a server.
    pub fn show_remote(&mut self, event: &RunEvent) {
        match event {
            RunEvent::Start { .. } => {}
            RunEvent::Notice { text } => self.tell(&paint(WARN, text)),
            // The line before a paragraph was ended at its calls.
            RunEvent::Text { text } => {
                let rest = text.strip_prefix("\n\n").filter(|_| !self.is_mid_line);
                self.write(rest.unwrap_or(text));
            }
            RunEvent::ToolCall { tool, args, .. } => {
                self.call_started(tool, args.as_deref().unwrap_or_default(), false);
            }
            RunEvent::ToolResult {
                tool,
                status,
                duration_ms,
                result,
                ..
            } => {
                let result = result.as_deref().unwrap_or(status.as_str());
                self.call_finished(
                    tool,
                    *status == Status::Success,
                    result,
                    *duration_ms as f64,
                );
            }
        }
    }

    fn call_started(&mut self, tool: &str, args: &str, is_by_hook: bool) {
        let by_hook = when(is_by_hook, "ctx.call ");
        let args = paint(DIM, &excerpt(args, 160));
        self.tell(&format!("→ {by_hook}{} {args}", safe(tool)));
    }

    fn call_finished(&mut self, tool: &str, is_success: bool, text: &str, duration_ms: f64) {
        let mark = mark(is_success);
        let text = excerpt(text, if is_success { 160 } else { 400 });
        let facts = format!("{text} · {}", human_duration(duration_ms));
        self.tell(&format!("{mark} {} {}", safe(tool), paint(DIM, &facts)));
    }

    /// Writes a part of the answer. A program that reads it gets it unchanged.
    fn write(&mut self, text: &str) {
        if std::io::stdout().is_terminal() {
            print(&safe(text));
        } else {
            print_raw(text);
        }
        if !text.is_empty() {
            self.is_mid_line = !text.ends_with('\n');
        }
    }

    pub fn end_line(&mut self) {
        if std::mem::take(&mut self.is_mid_line) {
            print("\n");
        }
    }

    fn tell(&mut self, line: &str) {
        self.end_line();
        self.progress.tell(line);
    }
}

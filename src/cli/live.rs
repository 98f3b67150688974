//! Shows a run while it happens: the answer on stdout, all else on stderr.

use std::io::IsTerminal;
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use serde_json::Value;
use toolmill_payload::Payload;
use toolmill_runtime::RequestContext;
use toolmill_text::{excerpt, human_duration};
use toolmill_trace::{Event, HANDLER, Run};

use super::output::{print, print_raw, tell};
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

/// Shows a run that has ended elsewhere: its tool calls, then its answer.
pub fn show_finished(run: &Run) {
    let mut screen = Screen::default();
    for call in &run.tool_calls {
        screen.call_started(&call.tool, &call.args, call.parent.is_some());
        let mut responses = call.exchanges.iter().flat_map(|sent| &sent.response);
        if responses.any(|response| response.stubbed) {
            screen.tell(&paint(WARN, HELD_BACK));
        }
        let outcome = call.error.as_deref().map_or(Ok(&call.result), Err);
        screen.call_finished(&call.tool, outcome, call.duration_ms);
    }
    screen.write(run.answer.as_deref().unwrap_or_default());
    screen.end_line();
}

#[derive(Default)]
struct Screen {
    is_mid_line: bool,
    progress: Option<ProgressBar>,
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
            } => self.advance(task, *done, *total, *bytes),
            _ if !is_chat => {}
            Event::Text(text) => self.write(text),
            Event::TurnFinished(_) | Event::Message(_) => self.end_line(),
            Event::ToolStarted {
                tool, args, parent, ..
            } => self.call_started(tool, args, parent.is_some()),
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
                let outcome = outcome.as_ref().map_err(|error| error.message.as_str());
                self.call_finished(tool, outcome, *duration_ms);
            }
            _ => {}
        }
    }

    fn call_started(&mut self, tool: &str, args: &Value, is_by_hook: bool) {
        let by_hook = when(is_by_hook, "ctx.call ");
        let args = paint(DIM, &excerpt(&args.to_string(), 160));
        self.tell(&format!("→ {by_hook}{} {args}", safe(tool)));
    }

    fn call_finished(&mut self, tool: &str, outcome: Result<&Payload, &str>, duration_ms: f64) {
        let mark = mark(outcome.is_ok());
        let text = match outcome {
            Ok(result) => excerpt(&result.plain_text(), 160),
            Err(error) => excerpt(error, 400),
        };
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

    fn end_line(&mut self) {
        if std::mem::take(&mut self.is_mid_line) {
            print("\n");
        }
    }

    fn tell(&mut self, line: &str) {
        self.end_line();
        match &self.progress {
            Some(bar) => bar.suspend(|| tell(line)),
            None => tell(line),
        }
    }

    fn advance(&mut self, task: &str, done: u64, total: u64, bytes: bool) {
        let bar = self.progress.get_or_insert_with(|| {
            let counts = if bytes {
                "{bytes}/{total_bytes} {eta}"
            } else {
                "{percent}%"
            };
            let style = ProgressStyle::with_template(&format!("{{msg}} {{bar:30}} {counts}"));
            let bar = ProgressBar::new(total)
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
            bar.with_message(safe(task)).with_position(done)
        });
        // A log has no bar, so it gets a line for each tenth of a download.
        let tenth = |count: u64| count.saturating_mul(10) / total.max(1);
        if bar.is_hidden() && bytes && tenth(done) > tenth(bar.position()) {
            tell(&format!("{} {}%", safe(task), tenth(done) * 10));
        }
        bar.set_position(done);
        if let Some(bar) = self.progress.take_if(|_| done >= total) {
            bar.finish_and_clear();
        }
    }
}

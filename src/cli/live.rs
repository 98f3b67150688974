//! Shows a run while it happens: the answer on stdout, all else on stderr.

use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;
use toolmill_text::{excerpt, human_duration, plain_text};
use toolmill_trace::{Event, HANDLER, Run};
use toolmill_workbench::Session;

use super::interruption;
use super::output::{print, tell};
use super::style::{BAD, DIM, GOOD, WARN, paint, safe};

const HELD_BACK: &str = "  dry run: a write was not sent";

#[derive(Clone, Copy, PartialEq)]
pub enum View {
    /// Only notices and the progress of downloads.
    Quiet,
    /// Also the answer as it comes, and each tool call.
    Chat,
}

/// `session` with its runs shown, and cancelled by Ctrl-C.
pub fn watch(session: Session, view: View) -> Session {
    let screen = Mutex::new(Screen::new(view));
    let observer = move |event: &Event| {
        screen
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .show(event)
    };
    session
        .observed_by(Arc::new(observer))
        .cancelled_by(interruption())
}

/// Shows a run that has ended elsewhere: its tool calls, then its answer.
pub fn retell(run: &Run, view: View) {
    let mut screen = Screen::new(view);
    if view == View::Quiet {
        return;
    }
    for call in &run.tool_calls {
        screen.call_started(&call.tool, &call.args, call.parent.is_some());
        let mut responses = call.exchanges.iter().flat_map(|it| &it.response);
        if responses.any(|it| it.stubbed) {
            screen.tell(&paint(WARN, HELD_BACK));
        }
        let outcome = call.error.as_deref().map_or(Ok(&call.result), Err);
        screen.call_finished(&call.tool, outcome, call.duration_ms);
    }
    screen.write(run.answer.as_deref().unwrap_or_default());
    screen.end_line();
}

struct Screen {
    view: View,
    is_mid_line: bool,
    progress: Option<ProgressBar>,
}

impl Screen {
    fn new(view: View) -> Self {
        Self {
            view,
            is_mid_line: false,
            progress: None,
        }
    }

    fn show(&mut self, event: &Event) {
        match event {
            Event::Notice(text) => self.tell(&paint(WARN, text)),
            Event::Progress {
                task,
                done,
                total,
                bytes,
            } => self.advance(task, *done, *total, *bytes),
            _ if self.view == View::Quiet => {}
            Event::Text(text) => self.write(text),
            Event::TurnFinished(_) | Event::Message(_) => self.end_line(),
            Event::ToolStarted {
                tool, args, parent, ..
            } => self.call_started(tool, args, parent.is_some()),
            Event::RequestFinished {
                response: Some(response),
                ..
            } if response.stubbed => {
                self.tell(&paint(WARN, HELD_BACK));
            }
            Event::ToolFinished {
                call,
                tool,
                outcome,
                duration_ms,
            } if *call != HANDLER => {
                let outcome = outcome.as_ref().map_err(|it| it.message.as_str());
                self.call_finished(tool, outcome, *duration_ms);
            }
            _ => {}
        }
    }

    fn call_started(&mut self, tool: &str, args: &Value, is_by_hook: bool) {
        let by_hook = if is_by_hook { "ctx.call " } else { "" };
        let args = paint(DIM, &excerpt(&args.to_string(), 160));
        self.tell(&format!("→ {by_hook}{} {args}", safe(tool)));
    }

    fn call_finished(&mut self, tool: &str, outcome: Result<&Value, &str>, duration_ms: f64) {
        let (mark, text) = match outcome {
            Ok(result) => (paint(GOOD, "✓"), excerpt(&plain_text(result), 160)),
            Err(error) => (paint(BAD, "✗"), excerpt(error, 400)),
        };
        let facts = format!("{text} · {}", human_duration(duration_ms));
        self.tell(&format!("{mark} {} {}", safe(tool), paint(DIM, &facts)));
    }

    /// A program that reads the answer gets it unchanged.
    fn write(&mut self, text: &str) {
        let mut stdout = std::io::stdout();
        if stdout.is_terminal() {
            print(&safe(text));
        } else {
            let _ = stdout
                .write_all(text.as_bytes())
                .and_then(|()| stdout.flush());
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

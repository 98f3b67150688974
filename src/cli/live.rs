//! Shows a run while it happens: the answer on stdout, all else on stderr.

use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError};

use indicatif::{ProgressBar, ProgressStyle};
use toolmill_trace::{Event, HANDLER, excerpt, plain_text};
use toolmill_workbench::Session;

use super::interruption;
use super::output::{print, tell};
use super::style::{BAD, DIM, GOOD, WARN, duration, paint, safe};

#[derive(Clone, Copy, PartialEq)]
pub enum View {
    /// Only notices and the progress of downloads.
    Quiet,
    /// Also the answer as it comes, and each tool call.
    Chat,
}

/// `session` with its runs shown, and cancelled by Ctrl-C.
pub fn watch(session: Session, view: View) -> Session {
    let screen = Mutex::new(Screen {
        view,
        is_mid_line: false,
        progress: None,
    });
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

struct Screen {
    view: View,
    is_mid_line: bool,
    progress: Option<ProgressBar>,
}

impl Screen {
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
            } => {
                let by_hook = if parent.is_some() { "ctx.call " } else { "" };
                self.tell(&format!(
                    "→ {by_hook}{} {}",
                    safe(tool),
                    paint(DIM, &excerpt(&args.to_string(), 160))
                ));
            }
            Event::RequestFinished {
                response: Some(response),
                ..
            } if response.stubbed => {
                self.tell(&paint(WARN, "  dry run: a write was not sent"));
            }
            Event::ToolFinished {
                call,
                tool,
                outcome,
                duration_ms,
            } if *call != HANDLER => {
                let (mark, text) = match outcome {
                    Ok(result) => (paint(GOOD, "✓"), excerpt(&plain_text(result), 160)),
                    Err(failure) => (paint(BAD, "✗"), excerpt(&failure.message, 400)),
                };
                let facts = format!("{text} · {}", duration(*duration_ms));
                self.tell(&format!("{mark} {} {}", safe(tool), paint(DIM, &facts)));
            }
            _ => {}
        }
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

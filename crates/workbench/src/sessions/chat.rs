//! The session of an agent on a model API: our own chat, drawn on the session's terminal.

use std::collections::VecDeque;
use std::sync::Arc;

use toolmill_store::SessionInput;
use toolmill_text::{excerpt, reorders_text};
use toolmill_trace::{Event, HANDLER};

use super::{ChatLine, Terminal};
use crate::{RunOptions, Session};

const INTERRUPT: char = '\x03';
const END_OF_INPUT: char = '\x04';

/// A model's words stay words.
fn write(terminal: &Terminal, text: &str) {
    let is_control = |c: char| reorders_text(c) || (c.is_control() && !"\n\t".contains(c));
    let plain = text.replace(is_control, "");
    terminal.show(plain.replace('\n', "\r\n").as_bytes());
}

fn write_line(terminal: &Terminal, style: u8, text: &str) {
    let start = if terminal.is_at_line_start() {
        ""
    } else {
        "\r\n"
    };
    terminal.show(format!("{start}\x1b[{style}m").as_bytes());
    write(terminal, text);
    terminal.show(b"\x1b[0m\r\n");
}

fn show_event(terminal: &Terminal, event: &Event) {
    match event {
        Event::Text(text) => write(terminal, text),
        Event::Notice(text) => write_line(terminal, 33, text),
        Event::ToolStarted { tool, args, .. } => {
            write_line(
                terminal,
                2,
                &format!("→ {tool} {}", excerpt(&args.to_string(), 160)),
            );
        }
        Event::ToolFinished {
            call,
            tool,
            outcome: Err(failure),
            ..
        } if *call != HANDLER => {
            write_line(
                terminal,
                31,
                &format!("✗ {tool} {}", excerpt(&failure.message, 400)),
            );
        }
        _ => {}
    }
}

/// Turns what is typed into messages.
struct Keyboard<'a> {
    terminal: &'a Terminal,
    /// Typed ahead of the prompt.
    waiting: VecDeque<SessionInput>,
}

impl Keyboard<'_> {
    /// `None` to leave.
    async fn message(&mut self) -> Option<String> {
        let mut line = String::new();
        self.terminal.show(b"\x1b[1m> \x1b[0m");
        loop {
            let input = match self.waiting.pop_front() {
                Some(input) => input,
                None => self.terminal.next_input().await?,
            };
            let keys = match input {
                SessionInput::Line(text) => {
                    write(self.terminal, &format!("{text}\n"));
                    return Some(line + &text);
                }
                // Arrows and the like edit nothing here.
                SessionInput::Keys(keys) if !keys.starts_with('\x1b') => keys,
                _ => continue,
            };
            for (at, key) in keys.char_indices() {
                match key {
                    '\r' | '\n' | INTERRUPT => {
                        self.waiting
                            .push_front(SessionInput::Keys(keys[at + 1..].to_owned()));
                        write(self.terminal, "\n");
                        return Some(if key == INTERRUPT {
                            String::new()
                        } else {
                            line
                        });
                    }
                    END_OF_INPUT if line.is_empty() => return None,
                    '\x7f' | '\x08' if line.pop().is_some() => {
                        drop(self.terminal.show(b"\x08 \x08"))
                    }
                    key if key.is_control() => {}
                    key => {
                        line.push(key);
                        write(self.terminal, &key.to_string());
                    }
                }
            }
        }
    }

    /// Ends at a Ctrl-C, and keeps all else for the next prompt.
    async fn interruption(&mut self) {
        while let Some(input) = self.terminal.next_input().await {
            if matches!(&input, SessionInput::Keys(keys) if keys.contains(INTERRUPT)) {
                return;
            }
            self.waiting.push_back(input);
        }
    }
}

impl Session {
    /// Each message is a run. Gives the debugId of the last.
    pub(super) async fn chat(
        &self,
        key: &str,
        first: Option<String>,
        mut options: RunOptions,
        terminal: &Arc<Terminal>,
    ) -> Option<String> {
        let shown = terminal.clone();
        let session = self
            .clone()
            .observed_by(Arc::new(move |event| show_event(&shown, event)));
        let waiting = first.into_iter().map(SessionInput::Line).collect();
        let mut keyboard = Keyboard { terminal, waiting };
        let (mut history, mut last) = (Vec::new(), None);
        write_line(terminal, 2, ChatLine::HELP);
        while let Some(Some(message)) = self.cancel.run_until_cancelled(keyboard.message()).await {
            match ChatLine::of(&message) {
                ChatLine::Blank => continue,
                ChatLine::Exit => break,
                ChatLine::Help => {
                    write_line(terminal, 2, ChatLine::HELP);
                    continue;
                }
                ChatLine::New => {
                    (history, options.previous) = (Vec::new(), None);
                    continue;
                }
                ChatLine::Message => {}
            }
            let cancel = self.cancel.child_token();
            let session = session.clone().cancelled_by(cancel.clone());
            let mut running =
                std::pin::pin!(session.run_agent(key, &message, history.clone(), options.clone()));
            let run = tokio::select! {
                run = &mut running => run,
                () = keyboard.interruption() => {
                    cancel.cancel();
                    running.await
                }
            };
            let run = match run {
                Ok(run) => run.finished.run,
                // The store may be back, or the agent mended, by the next message.
                Err(error) => {
                    write_line(terminal, 31, &error.to_string());
                    continue;
                }
            };
            if let Some(error) = &run.error {
                write_line(terminal, 31, error);
            }
            write_line(
                terminal,
                2,
                &format!(
                    "{} tokens · debugId {}",
                    run.usage.total_tokens, run.debug_id
                ),
            );
            last = Some(run.debug_id.clone());
            if run.stays_in_conversation() {
                (history, options.previous) = (run.history, Some(run.debug_id));
            }
        }
        last
    }
}

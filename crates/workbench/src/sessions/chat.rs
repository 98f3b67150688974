//! The session of an agent on a model API: our own chat, drawn on the session's terminal.

use std::collections::VecDeque;
use std::sync::Arc;

use toolmill_runtime::{RequestContext, RunSpec, Terminal, run_agent};
use toolmill_store::SessionInput;
use toolmill_text::{excerpt, reorders_text};
use toolmill_trace::{Event, HANDLER};

use super::chat_line::ChatLine;

const INTERRUPT: char = '\x03';
const END_OF_INPUT: char = '\x04';

/// The code that asks a terminal to mark what is pasted, and those marks.
const MARK_PASTES: &[u8] = b"\x1b[?2004h";
const PASTE_START: &str = "\x1b[200~";
const PASTE_END: &str = "\x1b[201~";

/// The terminal's codes for styles of text.
const DIM: u8 = 2;
const RED: u8 = 31;
const YELLOW: u8 = 33;

/// Shows text without its control characters, so that a model cannot drive the terminal.
fn write(terminal: &Terminal, text: &str) {
    let is_control = |c: char| reorders_text(c) || (c.is_control() && !"\n\t".contains(c));
    let plain = text.replace(is_control, "");
    terminal.show(plain.replace('\n', "\r\n").as_bytes());
}

fn write_line(terminal: &Terminal, style: u8, text: &str) {
    if !terminal.is_at_line_start() {
        terminal.show(b"\r\n");
    }
    terminal.show(format!("\x1b[{style}m").as_bytes());
    write(terminal, text);
    terminal.show(b"\x1b[0m\r\n");
}

fn show_event(terminal: &Terminal, event: &Event) {
    match event {
        Event::Text(text) => write(terminal, text),
        Event::Notice(text) => write_line(terminal, YELLOW, text),
        Event::ToolStarted { tool, args, .. } => {
            let args = excerpt(&args.to_string(), 160);
            write_line(terminal, DIM, &format!("→ {tool} {args}"));
        }
        Event::ToolFinished {
            call,
            tool,
            outcome: Err(failure),
            ..
        } if *call != HANDLER => {
            let message = excerpt(&failure.message, 400);
            write_line(terminal, RED, &format!("✗ {tool} {message}"));
        }
        _ => {}
    }
}

/// Turns what is typed into messages.
struct Keyboard<'a> {
    terminal: &'a Terminal,
    /// What was typed ahead of the prompt.
    waiting: VecDeque<SessionInput>,
}

impl Keyboard<'_> {
    /// Reads the next message, or `None` if the person leaves.
    async fn message(&mut self) -> Option<String> {
        let mut line = String::new();
        let mut is_pasting = false;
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
                SessionInput::Keys(keys) => keys.replace("\r\n", "\r"),
                _ => continue,
            };
            let mut rest = keys.as_str();
            while let Some(key) = rest.chars().next() {
                if let Some(mark) = [PASTE_START, PASTE_END]
                    .into_iter()
                    .find(|it| rest.starts_with(it))
                {
                    is_pasting = mark == PASTE_START;
                    rest = &rest[mark.len()..];
                    continue;
                }
                rest = &rest[key.len_utf8()..];
                match key {
                    '\r' | '\n' | '\t' if is_pasting => {
                        let key = if key == '\t' { "\t" } else { "\n" };
                        line += key;
                        write(self.terminal, key);
                    }
                    // Arrows and the like edit nothing here.
                    '\x1b' if !is_pasting => rest = after_sequence(rest),
                    '\r' | '\n' | INTERRUPT => {
                        self.waiting.push_front(SessionInput::Keys(rest.to_owned()));
                        write(self.terminal, "\n");
                        if key == INTERRUPT {
                            line.clear();
                        }
                        return Some(line);
                    }
                    END_OF_INPUT if line.is_empty() => return None,
                    '\x7f' | '\x08' => match line.pop() {
                        // The cursor goes to the end of the line above.
                        Some('\n') => {
                            let above = line.rsplit_once('\n').map(|(_, above)| above);
                            let width =
                                above.map_or(2 + line.chars().count(), |it| it.chars().count());
                            self.terminal
                                .show(format!("\x1b[A\x1b[{}G", width + 1).as_bytes());
                        }
                        Some(_) => drop(self.terminal.show(b"\x08 \x08")),
                        None => {}
                    },
                    key if key.is_control() => {}
                    key => {
                        line.push(key);
                        write(self.terminal, &key.to_string());
                    }
                }
            }
        }
    }

    /// Waits for a Ctrl-C, and keeps all other input for the next prompt.
    async fn interruption(&mut self) {
        while let Some(input) = self.terminal.next_input().await {
            if matches!(&input, SessionInput::Keys(keys) if keys.contains(INTERRUPT)) {
                return;
            }
            self.waiting.push_back(input);
        }
    }
}

/// The keys that follow an escape sequence, of which `keys` has all but the escape itself.
fn after_sequence(keys: &str) -> &str {
    let from_last = match keys.strip_prefix('[') {
        Some(parameters) => parameters.trim_start_matches(|key| (' '..='?').contains(&key)),
        None => keys.strip_prefix('O').unwrap_or(keys),
    };
    // No sequence ends in a control key, so Enter still counts after a lone escape.
    let rest = from_last.strip_prefix(|key: char| !key.is_control());
    rest.unwrap_or(from_last)
}

/// Chats until the person leaves, with a run for each message. Gives the debugId of the last.
pub(super) async fn chat(
    cx: &RequestContext,
    key: &str,
    first: Option<String>,
    mut spec: RunSpec,
    terminal: &Arc<Terminal>,
) -> Option<String> {
    let shown = terminal.clone();
    let observer = Arc::new(move |event: &Event| show_event(&shown, event));
    let watched = cx.clone().observed_by(observer);
    let waiting = first.into_iter().map(SessionInput::Line).collect();
    let mut keyboard = Keyboard { terminal, waiting };

    let mut last = None;
    terminal.show(MARK_PASTES);
    write_line(terminal, DIM, ChatLine::HELP);
    while let Some(Some(message)) = cx.cancel.run_until_cancelled(keyboard.message()).await {
        match ChatLine::of(&message) {
            ChatLine::Blank => continue,
            ChatLine::Exit => break,
            ChatLine::Help => {
                write_line(terminal, DIM, ChatLine::HELP);
                continue;
            }
            ChatLine::New => {
                (spec.history, spec.previous) = (Vec::new(), None);
                continue;
            }
            ChatLine::Message => {}
        }
        let cancel = cx.cancel.child_token();
        let watched = watched.clone().cancelled_by(cancel.clone());
        let running = run_agent(&watched, key, &message, spec.clone());
        tokio::pin!(running);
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
                write_line(terminal, RED, &error.to_string());
                continue;
            }
        };
        if let Some(error) = &run.error {
            write_line(terminal, RED, error);
        }
        let tokens = run.usage.total_tokens;
        let footer = format!("{tokens} tokens · debugId {}", run.debug_id);
        write_line(terminal, DIM, &footer);
        spec.follow(&run);
        last = Some(run.debug_id);
    }
    last
}

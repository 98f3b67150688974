//! A session's terminal in its host: what it shows, and what is typed into it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use toolmill_secrets::Redactor;
use toolmill_store::{SessionInput, StoredScreen};
use toolmill_terminal::{Pty, Screen, Size};
use toolmill_trace::Tracer;

const TEXT_KEPT: usize = 128 << 10;

/// The pause before Enter. Programs take an Enter that comes along with text for part of a paste.
const BEFORE_ENTER: Duration = Duration::from_millis(200);

const INPUTS_HELD: usize = 4096;

/// A session's screen and keyboard, in the process that hosts it.
pub struct Terminal {
    screen: Mutex<Screen>,
    has_changed: AtomicBool,
    /// The workspace's secrets, which must not show, whoever typed them.
    secrets: Redactor,
    /// The run whose secrets must not show either.
    run: OnceLock<Arc<Tracer>>,
    keyboard: mpsc::Sender<SessionInput>,
    typed: tokio::sync::Mutex<mpsc::Receiver<SessionInput>>,
}

impl Terminal {
    pub fn new(secrets: Redactor) -> Self {
        let (keyboard, typed) = mpsc::channel(INPUTS_HELD);
        Self {
            screen: Mutex::new(Screen::new(Size::default())),
            has_changed: AtomicBool::new(true),
            secrets,
            run: OnceLock::new(),
            keyboard,
            typed: typed.into(),
        }
    }

    fn redactors(&self) -> impl Iterator<Item = &Redactor> {
        let of_run = self.run.get().map(|run| run.redactor());
        of_run.into_iter().chain([&self.secrets])
    }

    pub fn size(&self) -> Size {
        self.screen.lock().size()
    }

    pub fn is_at_line_start(&self) -> bool {
        self.screen.lock().cells().cursor_position().1 == 0
    }

    pub fn keep_secrets_of(&self, run: Arc<Tracer>) {
        self.run.get_or_init(|| run);
    }

    /// Draws a program's output, and returns the terminal's answers to the queries in it.
    pub fn show(&self, bytes: &[u8]) -> String {
        let answers = self.screen.lock().show(bytes);
        self.mark_changed();
        answers
    }

    /// Queues input for the program. Like a real terminal, it drops what is not read.
    pub fn type_in(&self, input: SessionInput) {
        if let SessionInput::Size(rows, columns) = input {
            let redact = |text: &str| {
                self.redactors()
                    .fold(text.to_owned(), |text, secrets| secrets.redacted(&text))
            };
            let mut screen = self.screen.lock();
            let size = Size::new(rows, columns);
            if size != screen.size() {
                screen.resize(size, redact);
            }
            self.mark_changed();
        }
        let _ = self.keyboard.try_send(input);
    }

    pub async fn next_input(&self) -> Option<SessionInput> {
        self.typed.lock().await.recv().await
    }

    /// Carries bytes both ways, until the program's end of `pty` is closed.
    pub async fn connect(&self, pty: &Pty) {
        let output = async {
            let mut buffer = vec![0; 16 << 10];
            while let count @ 1.. = pty.read(&mut buffer).await {
                let answers = self.show(&buffer[..count]);
                if !answers.is_empty() {
                    self.type_in(SessionInput::Keys(answers));
                }
            }
        };
        let input = async {
            while let Some(input) = self.next_input().await {
                match input {
                    SessionInput::Keys(keys) => pty.write(keys.as_bytes()).await,
                    SessionInput::Line(text) => self.send_line(pty, &text).await,
                    SessionInput::Size(..) => pty.resize(self.size()),
                    SessionInput::Stop(_) => {}
                }
            }
        };
        tokio::select! {
            () = output => {}
            () = input => {}
        }
    }

    /// Types a line. It is pasted if the program allows, so that a line break does not send half.
    async fn send_line(&self, pty: &Pty, text: &str) {
        let text = text.replace(|c: char| c.is_control() && !"\n\t".contains(c), "");
        let knows_pastes = self.screen.lock().cells().bracketed_paste();
        if !text.is_empty() {
            let pasted = if knows_pastes {
                format!("\x1b[200~{text}\x1b[201~")
            } else {
                text
            };
            pty.write(pasted.as_bytes()).await;
            tokio::time::sleep(BEFORE_ENTER).await;
        }
        pty.write(b"\r").await;
    }

    /// The redacted screen, unless it is as it was the last time.
    pub fn changed_screen(&self) -> Option<StoredScreen> {
        if !self.has_changed.swap(false, Ordering::Relaxed) {
            return None;
        }
        let mut screen = self.screen.lock();
        let size = screen.size();
        let mut picture = screen.picture();
        let mut text = screen.text();
        let mut visible = screen.cells().contents();
        for secrets in self.redactors() {
            secrets.text(&mut text);
            // In the picture, a change of colour may split a secret.
            if secrets.finds(&visible) {
                secrets.text(&mut visible);
                picture = screen.cells().input_mode_formatted() + &visible.replace('\n', "\r\n");
            }
        }
        text.drain(..text.ceil_char_boundary(text.len().saturating_sub(TEXT_KEPT)));
        Some(StoredScreen {
            rows: size.rows(),
            columns: size.columns(),
            picture,
            text,
        })
    }

    /// Makes [`Self::changed_screen`] give the screen again, as when storing it failed.
    pub fn mark_changed(&self) {
        self.has_changed.store(true, Ordering::Relaxed);
    }
}

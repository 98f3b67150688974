//! A session's terminal in its host: what it shows, and what is typed into it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use tokio::sync::mpsc;
use toolmill_secrets::Redactor;
use toolmill_store::{SessionInput, StoredScreen};
use toolmill_terminal::{Pty, Screen, Size};
use toolmill_trace::Tracer;

const TEXT_KEPT: usize = 128 << 10;

/// Programs take an Enter that comes along with text for part of a paste.
const BEFORE_ENTER: Duration = Duration::from_millis(200);

const INPUTS_HELD: usize = 4096;

pub(crate) struct Terminal {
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

    fn screen(&self) -> MutexGuard<'_, Screen> {
        self.screen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn redactors(&self) -> impl Iterator<Item = &Redactor> {
        (self.run.get().map(|run| run.redactor()).into_iter()).chain([&self.secrets])
    }

    pub fn size(&self) -> Size {
        self.screen().size()
    }

    pub fn is_at_line_start(&self) -> bool {
        self.screen().cells().cursor_position().1 == 0
    }

    pub fn keep_secrets_of(&self, run: Arc<Tracer>) {
        self.run.get_or_init(|| run);
    }

    pub fn show(&self, bytes: &[u8]) -> String {
        let answers = self.screen().show(bytes);
        self.has_changed.store(true, Ordering::Relaxed);
        answers
    }

    /// As a real one, it drops what a program does not read.
    pub fn type_in(&self, input: SessionInput) {
        if let SessionInput::Size(rows, columns) = input {
            let redact = |text: &str| {
                (self.redactors()).fold(text.to_owned(), |text, it| it.redacted(&text))
            };
            let (mut screen, size) = (self.screen(), Size::new(rows, columns));
            if size != screen.size() {
                screen.resize(size, redact);
            }
            self.has_changed.store(true, Ordering::Relaxed);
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

    /// Pasted where the program knows pastes, so that a line break in it does not send half.
    async fn send_line(&self, pty: &Pty, text: &str) {
        let text = text.replace(|c: char| c.is_control() && !"\n\t".contains(c), "");
        let knows_pastes = self.screen().cells().bracketed_paste();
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

    /// What it shows, unless that is as it was the last time.
    pub fn news(&self) -> Option<StoredScreen> {
        if !self.has_changed.swap(false, Ordering::Relaxed) {
            return None;
        }
        let mut screen = self.screen();
        let (size, mut picture, mut text) = (screen.size(), screen.picture(), screen.text());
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

    /// For what [`Self::news`] gave and could not be stored.
    pub fn mark_changed(&self) {
        self.has_changed.store(true, Ordering::Relaxed);
    }
}

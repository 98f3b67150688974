//! `tm attach`: a session's screen in this terminal, and this keyboard in the session.

use std::io::{IsTerminal, Read, stdin, stdout};

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use toolmill_api::sessions::{ReadSession, SendSessionInput};
use toolmill_api::{Error, Result};
use toolmill_store::SessionState;
use toolmill_terminal::{Screen, Size};

use super::{ending, last_lines};
use crate::cli::output::{Output, hint, print_raw};
use crate::cli::{CommandContext, interruption};

/// The key that detaches: Ctrl-], as in telnet.
const DETACH: char = '\x1d';

/// The terminal in raw mode. Dropping this puts it back as it was.
struct RawTerminal(Termios);

impl RawTerminal {
    fn enter() -> std::io::Result<Self> {
        let usual = tcgetattr(stdin())?;
        let mut raw = usual.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        print_raw("\x1b[?1049h\x1b[H\x1b[2J");
        Ok(Self(usual))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        // The modes that a program may have set: keypad, cursor keys, the mouse and pastes.
        print_raw(
            "\x1b>\x1b[?1;9;1000;1002;1003;1005;1006;2004l\x1b[0m\x1b[0 q\x1b[?25h\x1b[?1049l",
        );
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}

pub async fn attach(cmd: &CommandContext, id: &str) -> Result<Output> {
    let mut state = cmd.ask(last_lines(id, None)).await?.session.state;
    if cmd.json || !stdin().is_terminal() || !stdout().is_terminal() {
        return Err(Error::refused(
            "`tm attach` needs a terminal. Use `tm sessions read` and `tm sessions send` without one.",
        ));
    }
    if state == SessionState::Pending {
        hint("Waiting for the session to start.");
    }
    while state == SessionState::Pending {
        state = cmd.ask(next_change(id, None)).await?.session.state;
    }
    if state == SessionState::Running {
        hint("Ctrl-] detaches, and leaves the session running.");
        let stop = interruption();
        let _terminal = RawTerminal::enter().map_err(unusable)?;
        tokio::select! {
            drawn = draw_screen(cmd, id) => drawn?,
            typed = forward_keys(cmd, id) => typed?,
            () = stop.cancelled() => {}
        }
    }
    let (reply, report) = cmd.perform(last_lines(id, Some(40))).await?;
    if report.session.state != SessionState::Running {
        return Ok(ending(cmd, reply, &report));
    }
    let text =
        format!("Detached. `tm attach {id}` goes back, and `tm sessions stop {id}` ends it.\n");
    Ok(Output::text(reply, text))
}

fn unusable(error: std::io::Error) -> Error {
    Error::Failed(format!(
        "The terminal cannot be used: {error}. Use `tm sessions read`."
    ))
}

/// Asks for the session once it changes, and with `after` for its screen past that version.
fn next_change(id: &str, after: Option<i64>) -> ReadSession {
    ReadSession {
        wait_seconds: Some(20),
        after,
        screen: after.is_some(),
        ..last_lines(id, Some(0))
    }
}

/// Draws the session until it ends. It goes through a screen of our own, so only drawing gets out.
async fn draw_screen(cmd: &CommandContext, id: &str) -> Result<()> {
    let mut version = 0;
    let mut drawn: Option<Screen> = None;
    loop {
        let report = cmd.ask(next_change(id, Some(version))).await?;
        if report.session.state != SessionState::Running {
            return Ok(());
        }
        version = report.version;
        let Some(sent) = report.screen else { continue };
        let size = Size::new(sent.rows.into(), sent.columns.into());
        let screen = Screen::of_picture(size, &sent.picture);
        print_raw(&match drawn.filter(|drawn| drawn.size() == size) {
            Some(drawn) => screen.cells().state_diff(drawn.cells()),
            None => screen.picture(),
        });
        drawn = Some(screen);
    }
}

/// Sends keys and the terminal's size to the session, until the person detaches.
async fn forward_keys(cmd: &CommandContext, id: &str) -> Result<()> {
    let mut resized = signal(SignalKind::window_change()).map_err(unusable)?;
    let mut keyboard = read_keys();
    let blank = || SendSessionInput {
        session_id: id.to_owned(),
        ..SendSessionInput::default()
    };
    let resize = || {
        let size = tcgetwinsize(stdout()).ok()?;
        (size.ws_row > 0 && size.ws_col > 0).then(|| SendSessionInput {
            rows: Some(size.ws_row.into()),
            columns: Some(size.ws_col.into()),
            ..blank()
        })
    };
    let mut input = resize();
    let mut is_leaving = false;
    loop {
        // A session that has just ended refuses it, and `draw_screen` is about to see that.
        if let Some(input) = input
            && let Err(error @ Error::Denied(_)) = cmd.ask(input).await
        {
            return Err(error);
        }
        if is_leaving {
            return Ok(());
        }
        input = tokio::select! {
            _ = resized.recv() => resize(),
            keys = keyboard.recv() => {
                let mut keys = keys.unwrap_or(DETACH.into());
                keys.extend(std::iter::from_fn(|| keyboard.try_recv().ok()));
                let before = keys.split(DETACH).next().unwrap_or_default();
                is_leaving = before.len() < keys.len();
                let keys = Some(before.to_owned());
                // Whoever types has the screen at their own size, whatever another viewer made it.
                let sized = || resize().unwrap_or_else(blank);
                (!before.is_empty()).then(|| SendSessionInput { keys, ..sized() })
            }
        };
    }
}

/// Reads the keyboard on a thread of its own, since a read cannot be interrupted.
fn read_keys() -> mpsc::UnboundedReceiver<String> {
    let (sender, keys) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        let mut pending = Vec::new();
        while let Ok(count @ 1..) = stdin().read(&mut buffer) {
            pending.extend_from_slice(&buffer[..count]);
            // A read may end within a character.
            let whole = match std::str::from_utf8(&pending) {
                Err(error) if error.error_len().is_none() => error.valid_up_to(),
                _ => pending.len(),
            };
            let text = String::from_utf8_lossy(pending.drain(..whole).as_slice()).into_owned();
            if sender.send(text).is_err() {
                return;
            }
        }
    });
    keys
}

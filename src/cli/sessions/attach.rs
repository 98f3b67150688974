//! `tm attach`: a session's screen in this terminal, and this keyboard in the session.

use std::io::{IsTerminal, Read, Write, stdin, stdout};

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use toolmill_terminal::{Screen, Size};
use toolmill_workbench::{Error, Reply, Result};

use super::{judged, with_output};
use crate::cli::Desk;
use crate::cli::output::{Shown, tell};
use crate::cli::signals::interruption;
use crate::cli::style::{DIM, paint};

/// Ctrl-], as in telnet.
const DETACH: char = '\x1d';

/// Puts the terminal back as it was when dropped.
struct RawTerminal(Termios);

fn draw(sequences: &str) {
    let mut out = stdout();
    let _ = out
        .write_all(sequences.as_bytes())
        .and_then(|()| out.flush());
}

impl RawTerminal {
    fn enter() -> std::io::Result<Self> {
        let usual = tcgetattr(stdin())?;
        let mut raw = usual.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        draw("\x1b[?1049h\x1b[H\x1b[2J");
        Ok(Self(usual))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        // The modes that a program may have set: keypad, cursor keys, the mouse and pastes.
        draw("\x1b>\x1b[?1;9;1000;1002;1003;1005;1006;2004l\x1b[0m\x1b[0 q\x1b[?25h\x1b[?1049l");
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}

pub async fn attach(desk: &Desk, id: &str) -> Result<Shown> {
    let read = |more: Value| {
        let mut args = json!({"sessionId": id});
        args.as_object_mut()
            .into_iter()
            .zip(more.as_object().cloned())
            .for_each(|(args, more)| args.extend(more));
        desk.call("read_session", args)
    };
    let mut session = read(json!({})).await?.body;
    if desk.json || !stdin().is_terminal() || !stdout().is_terminal() {
        return Err(Error::Refused(
            "`tm attach` needs a terminal. Use `tm sessions read` and `tm sessions send` without one.".to_owned(),
        ));
    }
    if session["state"] == "pending" {
        tell(&paint(DIM, "Waiting for the session to start."));
    }
    while session["state"] == "pending" {
        session = read(json!({"waitSeconds": 20})).await?.body;
    }
    if session["state"] == "running" {
        tell(&paint(
            DIM,
            "Ctrl-] detaches, and leaves the session running.",
        ));
        let failed = |error| {
            Error::Failed(format!(
                "The terminal cannot be used: {error}. Use `tm sessions read`."
            ))
        };
        let stop = interruption();
        let _terminal = RawTerminal::enter().map_err(failed)?;
        tokio::select! {
            shown = show(desk, id) => shown?,
            typed = type_in(desk, id) => typed?,
            () = stop.cancelled() => {}
        }
    }
    match read(json!({"lines": 40})).await?.body {
        session if session["state"] == "running" => {
            let text = format!(
                "Detached. `tm attach {id}` goes back, and `tm sessions stop {id}` ends it.\n"
            );
            Ok(Shown::text(Reply::success(session), text))
        }
        session => Ok(with_output(desk, judged(session))),
    }
}

/// Ends with the session. The picture passes through a screen of our own, so only drawing gets out.
async fn show(desk: &Desk, id: &str) -> Result<()> {
    let (mut version, mut drawn) = (json!(0), None::<Screen>);
    loop {
        let args = json!({"sessionId": id, "after": version, "waitSeconds": 20, "lines": 0, "screen": true});
        let mut session = desk.call("read_session", args).await?.body;
        if session["state"] != "running" {
            return Ok(());
        }
        version = session["version"].take();
        let count = |name: &str| session["screen"][name].as_u64().unwrap_or_default() as u32;
        let size = Size::new(count("rows"), count("columns"));
        let screen = Screen::of_picture(
            size,
            session["screen"]["picture"].as_str().unwrap_or_default(),
        );
        draw(&match drawn.filter(|it| it.size() == size) {
            Some(drawn) => screen.cells().state_diff(drawn.cells()),
            None => screen.picture(),
        });
        drawn = Some(screen);
    }
}

/// Ends when the person detaches.
async fn type_in(desk: &Desk, id: &str) -> Result<()> {
    let mut resized =
        signal(SignalKind::window_change()).map_err(|it| Error::Failed(it.to_string()))?;
    let mut keyboard = read_keys();
    let size = || {
        let size = tcgetwinsize(stdout())
            .ok()
            .filter(|it| it.ws_row > 0 && it.ws_col > 0);
        size.map(|it| json!({"sessionId": id, "rows": it.ws_row, "columns": it.ws_col}))
    };
    let (mut input, mut is_leaving) = (size(), false);
    loop {
        // A session that has just ended refuses it, and `show` is about to see that.
        if let Some(input) = input
            && let Err(error @ Error::Denied(_)) = desk.call("send_session_input", input).await
        {
            return Err(error);
        }
        if is_leaving {
            return Ok(());
        }
        input = tokio::select! {
            _ = resized.recv() => size(),
            keys = keyboard.recv() => {
                let mut keys = keys.unwrap_or(DETACH.into());
                keys.extend(std::iter::from_fn(|| keyboard.try_recv().ok()));
                let before = keys.split(DETACH).next().unwrap_or_default();
                is_leaving = before.len() < keys.len();
                (!before.is_empty()).then(|| json!({"sessionId": id, "keys": before}))
            }
        };
    }
}

/// On a thread of its own, since a read cannot be interrupted.
fn read_keys() -> mpsc::UnboundedReceiver<String> {
    let (sender, keys) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let (mut buffer, mut pending) = ([0; 4096], Vec::new());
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

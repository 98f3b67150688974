//! A session's terminal over a WebSocket. The browser gets cells, never the program's own bytes.

use std::time::Duration;

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::HeaderMap;
use axum::http::header::ORIGIN;
use axum::response::Response;
use futures_util::{SinkExt, Stream, StreamExt};
use serde_json::{Value, json};
use toolmill_terminal::{Screen, Size};
use toolmill_workbench::{Error, Operation, Result};
use vt100::{Cell, Color};

use super::fields::Fields;
use super::visit::Visit;
use crate::http::Refusal;

const LARGEST_INPUT: usize = 1 << 20;
/// A frame goes at least this often, so that no proxy takes the socket for idle.
const LONGEST_WAIT_SECONDS: u32 = 20;
const TIME_TO_CLOSE: Duration = Duration::from_secs(1);

pub(super) async fn open(
    visit: Visit,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Refusal> {
    // Browsers let any page open a WebSocket, and send cookies with it.
    if visit.visitor.has_cookie || headers.contains_key(ORIGIN) {
        visit.app.check_same_origin(&headers)?;
    }
    visit.visitor.caller.allow(Operation::SendSessionInput)?;
    let session = json!({"sessionId": visit.subject, "lines": 0});
    visit.ask("read_session", session).await?;
    let upgrade = upgrade.max_message_size(LARGEST_INPUT);
    Ok(upgrade.on_upgrade(|socket| relay(visit, socket)))
}

async fn relay(visit: Visit, socket: WebSocket) {
    let (mut out, input) = socket.split();
    let show = async {
        let (mut version, mut shown) = (json!(0), Vec::new());
        for wait in std::iter::once(0).chain(std::iter::repeat(LONGEST_WAIT_SECONDS)) {
            let wanted = json!({"sessionId": visit.subject, "screen": true, "lines": 0, "after": version, "waitSeconds": wait});
            let mut session = visit.ask("read_session", wanted).await?;
            visit.app.identify(&visit.visitor)?;
            let frame = frame(&session, &mut shown).to_string();
            if out.send(Message::text(frame)).await.is_err() || session.has("endedAt") {
                break;
            }
            version = session["version"].take();
        }
        Ok(())
    };
    let ending = tokio::select! {
        ending = show => ending,
        ending = take_input(&visit, input) => ending,
        () = visit.app.until_unwelcome(&visit.visitor) => Ok(()),
    };
    let last_words = async {
        if let Err(error) = ending {
            let text = json!({"error": error.to_string()}).to_string();
            out.send(Message::text(text)).await?;
        }
        out.close().await
    };
    let _ = tokio::time::timeout(TIME_TO_CLOSE, last_words).await;
}

/// Each message holds arguments of `send_session_input`.
async fn take_input(
    visit: &Visit,
    mut input: impl Stream<Item = Result<Message, axum::Error>> + Unpin,
) -> Result<()> {
    while let Some(Ok(message)) = input.next().await {
        let Message::Text(text) = message else {
            continue;
        };
        let Ok(Value::Object(mut args)) = serde_json::from_str(&text) else {
            let advice = "Send the arguments of send_session_input as one JSON object.";
            return Err(Error::Refused(advice.to_owned()));
        };
        args.insert("sessionId".to_owned(), json!(visit.subject));
        // Not one key gets through after a revocation.
        visit.app.identify(&visit.visitor)?;
        visit.ask("send_session_input", args.into()).await?;
    }
    Ok(())
}

/// The rows that differ from those `shown`, which it brings up to date.
fn frame(session: &Value, shown: &mut Vec<Value>) -> Value {
    let count = |name| session.number(name) as u32;
    let size = Size::new(count("screen.rows"), count("screen.columns"));
    let screen = Screen::of_picture(size, session.text("screen.picture"));
    let cells = screen.cells();
    let is_running = session["state"] == "running";
    let cursor = (is_running && !cells.hide_cursor()).then(|| cells.cursor_position());
    shown.resize(size.rows().into(), Value::Null);
    let mut changed = Vec::new();
    for (row, shown) in (0..).zip(shown) {
        let line = (0..size.columns())
            .filter_map(|column| Some((cells.cell(row, column)?, cursor == Some((row, column)))));
        let spans = spans(line);
        if *shown != spans {
            changed.push(json!([row, spans]));
            *shown = spans;
        }
    }
    json!({
        "state": session["state"],
        "rows": size.rows(),
        "changed": changed,
        "applicationCursor": cells.application_cursor(),
        "bracketedPaste": cells.bracketed_paste(),
    })
}

/// Neighbours that look alike, as `[text, foreground, background, classes]`.
fn spans<'a>(line: impl Iterator<Item = (&'a Cell, bool)>) -> Value {
    let looks = |(cell, has_cursor): &(&Cell, bool)| {
        let flags = [
            cell.bold(),
            cell.dim(),
            cell.italic(),
            cell.underline(),
            cell.inverse(),
            cell.is_wide(),
            *has_cursor,
        ];
        (cell.fgcolor(), cell.bgcolor(), flags)
    };
    let names = [
        "bold",
        "dim",
        "italic",
        "underline",
        "inverse",
        "wide",
        "cursor",
    ];
    let cells = Vec::from_iter(line.filter(|(cell, _)| !cell.is_wide_continuation()));
    let alike = cells.chunk_by(|a, b| looks(a) == looks(b) && !a.0.is_wide());
    let span = |cells: &[(&Cell, bool)]| {
        let (foreground, background, flags) = looks(&cells[0]);
        let text = (cells.iter()).map(|(it, _)| {
            if it.has_contents() {
                it.contents()
            } else {
                " "
            }
        });
        let classes = names.iter().zip(flags).filter(|it| it.1).map(|it| *it.0);
        json!([
            String::from_iter(text),
            css(foreground),
            css(background),
            Vec::from_iter(classes)
        ])
    };
    alike.map(span).collect()
}

fn css(color: Color) -> Option<String> {
    let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
    let [red, green, blue] = match color {
        Color::Default => return None,
        Color::Idx(index @ ..16) => return Some(format!("var(--ansi-{index})")),
        Color::Idx(index @ 232..) => [8 + 10 * (index - 232); 3],
        Color::Idx(index) => [36, 6, 1].map(|unit| level((index - 16) / unit % 6)),
        Color::Rgb(red, green, blue) => [red, green, blue],
    };
    Some(format!("#{red:02x}{green:02x}{blue:02x}"))
}

//! A session's terminal over a WebSocket. The browser gets cells, never the program's own bytes.

use std::time::Duration;

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::HeaderMap;
use axum::http::header::ORIGIN;
use axum::response::Response;
use futures_util::{SinkExt, Stream, StreamExt};
use serde_json::{Value, json};
use toolmill_api::sessions::{ReadSession, SendSessionInput, SessionReport};
use toolmill_api::{Error, Operation, Result};
use toolmill_store::SessionState;
use toolmill_terminal::{Screen, Size};
use vt100::{Cell, Color};

use super::request::ConsoleRequest;
use crate::http::HttpError;
use crate::value_limit::check_values;

const LARGEST_INPUT: usize = 1 << 20;
/// The longest time between two frames, so that no proxy takes the socket for idle.
const LONGEST_WAIT_SECONDS: u32 = 20;
const TIME_TO_CLOSE: Duration = Duration::from_secs(1);

pub(super) async fn open(
    request: ConsoleRequest,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Result<Response, HttpError> {
    let principal = &request.principal;
    // Browsers let any page open a WebSocket, and send cookies with it.
    if principal.has_cookie || headers.contains_key(ORIGIN) {
        principal.app.options.hosts.check_same_origin(&headers)?;
    }
    request.check_user()?;
    principal.caller.allow::<SendSessionInput>()?;
    read_screen(&request, 0, 0).await?;
    let upgrade = upgrade.max_message_size(LARGEST_INPUT);
    Ok(upgrade.on_upgrade(|socket| relay(request, socket)))
}

/// The session with its screen, once that is newer than `version` or `seconds` have passed.
async fn read_screen(
    request: &ConsoleRequest,
    version: i64,
    seconds: u32,
) -> Result<SessionReport> {
    let read = ReadSession {
        session_id: request.id.clone(),
        lines: Some(0),
        wait_seconds: Some(seconds),
        after: Some(version),
        screen: true,
    };
    request.perform(read).await
}

async fn relay(request: ConsoleRequest, socket: WebSocket) {
    let (mut out, input) = socket.split();
    let show = async {
        let (mut version, mut wait, mut shown) = (0, 0, Vec::new());
        loop {
            let report = read_screen(&request, version, wait).await?;
            request.principal.recheck()?;
            let frame = Message::text(frame(&report, &mut shown).to_string());
            if out.send(frame).await.is_err() || report.session.ended_at.is_some() {
                return Ok(());
            }
            (version, wait) = (report.version, LONGEST_WAIT_SECONDS);
        }
    };
    let mut resized = None;
    let ending = tokio::select! {
        ending = show => ending,
        ending = take_input(&request, input, &mut resized) => ending,
        () = request.principal.clone().until_revoked_or_draining() => Ok(()),
    };
    if let Some(resized) = resized {
        // The session may have ended, and then has no size to give back.
        let _ = restore_size(&request, resized).await;
    }
    if let Err(Error::Store(error)) = &ending {
        tracing::warn!("A terminal was closed early. {error}");
    }
    let closing = async {
        if let Err(error) = ending {
            let text = json!({"error": error.to_string()}).to_string();
            out.send(Message::text(text)).await?;
        }
        out.close().await
    };
    let _ = tokio::time::timeout(TIME_TO_CLOSE, closing).await;
}

/// Rows and columns.
type ScreenSize = (u32, u32);

/// A viewer's change to the size of a screen.
struct Resized {
    before: ScreenSize,
    after: ScreenSize,
}

async fn screen_size(request: &ConsoleRequest) -> Result<ScreenSize> {
    let screen = read_screen(request, 0, 0).await?.screen;
    Ok(screen.map_or((0, 0), |screen| (screen.rows.into(), screen.columns.into())))
}

/// Undoes the shrinking by a viewer who has left, unless another has set the size since.
async fn restore_size(request: &ConsoleRequest, Resized { before, after }: Resized) -> Result<()> {
    let larger = (before.0.max(after.0), before.1.max(after.1));
    if larger == after || screen_size(request).await? != after {
        return Ok(());
    }
    request.principal.recheck()?;
    let resize = SendSessionInput {
        session_id: request.id.clone(),
        rows: Some(larger.0),
        columns: Some(larger.1),
        ..SendSessionInput::default()
    };
    request.perform(resize).await.map(drop)
}

/// Types what the browser sends. Each message holds arguments of `send_session_input`.
async fn take_input(
    request: &ConsoleRequest,
    mut input: impl Stream<Item = Result<Message, axum::Error>> + Unpin,
    resized: &mut Option<Resized>,
) -> Result<()> {
    while let Some(Ok(message)) = input.next().await {
        let Message::Text(text) = message else {
            continue;
        };
        if let Err(reason) = check_values(text.as_bytes(), LARGEST_INPUT as u64) {
            return Err(Error::Refused(format!(
                "The input {reason}. Send less at once."
            )));
        }
        let Ok(Value::Object(mut args)) = serde_json::from_str(&text) else {
            let advice = "Send the arguments of send_session_input as one JSON object.";
            return Err(Error::refused(advice));
        };
        args.insert("sessionId".to_owned(), json!(request.id));
        // Not one key gets through after a revocation.
        request.principal.recheck()?;
        let input = SendSessionInput::decode(args)?;
        if let Some(after) = input.rows.zip(input.columns) {
            let before = match (resized.take(), screen_size(request).await?) {
                (Some(earlier), now) if [earlier.after, after].contains(&now) => earlier.before,
                (_, now) => now,
            };
            *resized = Some(Resized { before, after });
        }
        request.perform(input).await?;
    }
    Ok(())
}

/// The rows that differ from those `shown`, which it brings up to date.
fn frame(report: &SessionReport, shown: &mut Vec<Value>) -> Value {
    let (rows, columns, picture) = match &report.screen {
        Some(screen) => (screen.rows, screen.columns, screen.picture.as_str()),
        None => (0, 0, ""),
    };
    let size = Size::new(rows.into(), columns.into());
    let screen = Screen::of_picture(size, picture);
    let cells = screen.cells();
    let is_running = report.session.state == SessionState::Running;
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
        "state": report.session.state,
        "rows": size.rows(),
        "columns": size.columns(),
        "changed": changed,
        "applicationCursor": cells.application_cursor(),
        "bracketedPaste": cells.bracketed_paste(),
    })
}

/// Neighbours that look alike, as `[text, foreground, background, classes]`.
fn spans<'a>(line: impl Iterator<Item = (&'a Cell, bool)>) -> Value {
    let style = |(cell, has_cursor): &(&Cell, bool)| {
        let classes = [
            cell.bold().then_some("bold"),
            cell.dim().then_some("dim"),
            cell.italic().then_some("italic"),
            cell.underline().then_some("underline"),
            cell.inverse().then_some("inverse"),
            cell.is_wide().then_some("wide"),
            has_cursor.then_some("cursor"),
        ];
        (cell.fgcolor(), cell.bgcolor(), classes)
    };
    let cells = Vec::from_iter(line.filter(|(cell, _)| !cell.is_wide_continuation()));
    let alike = cells.chunk_by(|left, right| style(left) == style(right) && !left.0.is_wide());
    let span = |cells: &[(&Cell, bool)]| {
        let (foreground, background, classes) = style(&cells[0]);
        let text = String::from_iter(cells.iter().map(|(cell, _)| match cell.contents() {
            "" => " ",
            contents => contents,
        }));
        let classes = Vec::from_iter(classes.into_iter().flatten());
        json!([text, css(foreground), css(background), classes])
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

//! Reads a request's body within the limits on its size, on its values and on all that is held.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::Uri;
use futures_util::StreamExt;
use toolmill_api::ErrorCode;
use toolmill_runtime::RequestContext;
use toolmill_text::human_bytes;
use toolmill_transport::{count_values, count_values_with_strings};
use url::form_urlencoded;

use super::App;
use super::auth::Principal;
use super::held::BodyPermit;
use super::response::HttpError;
use crate::value_limit::{BYTES_FOR_A_VALUE, TooDense, check_count, check_values};

/// A body that comes within this time spares the store a second look at the token.
const PROMPT_BODY: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How much of a refused body is still read. A client that is cut off while it sends would not get
/// to read why.
const MOST_DISCARDED: u64 = 64 << 20;
/// About what a value takes once it is parsed: from 90 bytes for a number to 400 for an object.
const MEMORY_FOR_A_VALUE: u64 = 256;

/// A body that may be parsed, and the permit to keep for as long as what is made of it.
type Admitted = (Vec<u8>, BodyPermit);

/// Reads a body within `limits.server_request_size`.
pub(crate) async fn read_body(
    body: Body,
    principal: &Principal,
    cx: &RequestContext,
) -> Result<Admitted, HttpError> {
    let most = cx.settings().limits.server_request_size;
    let count = |json: &[u8]| check_values(json, most);
    admit(body, principal, cx, most, "server_request_size", count).await
}

/// Reads a message to an agent within `limits.upload_size`. Pass it to [`check_text_size`] next.
pub(crate) async fn read_upload(
    body: Body,
    principal: &Principal,
    cx: &RequestContext,
) -> Result<Admitted, HttpError> {
    let limits = &cx.settings().limits;
    let count = |json: &[u8]| check_values(json, limits.server_request_size);
    let (most, setting) = if limits.upload_size > limits.server_request_size {
        (limits.upload_size, "upload_size")
    } else {
        (limits.server_request_size, "server_request_size")
    };
    admit(body, principal, cx, most, setting, count).await
}

/// Fails if `body` without the base64 of its `files` is past `limits.server_request_size`.
pub(crate) fn check_text_size<'a>(
    cx: &RequestContext,
    body: &[u8],
    files: impl IntoIterator<Item = &'a str>,
) -> Result<(), HttpError> {
    let most = cx.settings().limits.server_request_size;
    let in_files: usize = files.into_iter().map(str::len).sum();
    if body.len().saturating_sub(in_files) as u64 > most {
        return Err(too_large(most, Some("server_request_size")));
    }
    Ok(())
}

/// Reads a revision's files within `limits.sync_size`. JSON among them is only text to the request.
pub(super) async fn read_files(
    body: Body,
    principal: &Principal,
    cx: &RequestContext,
) -> Result<Admitted, HttpError> {
    let most = cx.settings().limits.sync_size;
    let count = |json: &[u8]| check_count(count_values(json), most);
    admit(body, principal, cx, most, "sync_size", count).await
}

/// Reads a body from someone who has not signed in. `most` must be too small to need a permit.
pub(crate) async fn read_small_body(body: Body, most: u64) -> Result<Vec<u8>, HttpError> {
    let bytes = receive(body, most, None, None).await?;
    check_values(&bytes, most).map_err(|reason| too_dense(&reason, None))?;
    Ok(bytes)
}

/// Reads a webhook's body, whose sender is not known yet. Pass it to [`hold_values`] before it is parsed.
pub(super) async fn read_unverified(
    body: Body,
    app: &App,
    cx: &RequestContext,
) -> Result<Admitted, HttpError> {
    let limits = &cx.settings().limits;
    let mut permit = app
        .held_requests
        .permit("webhooks".to_owned(), limits.concurrent_request_size);
    let bytes = receive(
        body,
        limits.server_request_size,
        Some("server_request_size"),
        Some(&mut permit),
    )
    .await?;
    Ok((bytes, permit))
}

/// Adds to `permit` the values in `body`, if they are within the limit.
pub(super) fn hold_values(
    body: &[u8],
    cx: &RequestContext,
    permit: &mut BodyPermit,
) -> Result<(), HttpError> {
    let values = check_values(body, cx.settings().limits.server_request_size);
    permit.grow(
        values.map_err(|reason| too_dense(&reason, Some("server_request_size")))?
            * MEMORY_FOR_A_VALUE,
    )
}

/// Adds to `permit` the values in a URL's query, where an argument may be JSON too.
pub(super) fn hold_query(uri: &Uri, permit: &mut BodyPermit) -> Result<(), HttpError> {
    let arguments = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let counts = arguments.filter_map(|(_, text)| count_values_with_strings(text.as_bytes()));
    permit.grow(counts.sum::<u64>() * MEMORY_FOR_A_VALUE)
}

/// `setting` is the entry of `limits` that `most` comes from.
async fn admit(
    body: Body,
    principal: &Principal,
    cx: &RequestContext,
    most: u64,
    setting: &str,
    count: impl FnOnce(&[u8]) -> Result<u64, TooDense>,
) -> Result<Admitted, HttpError> {
    let (held, started) = (&principal.app.held_requests, Instant::now());
    let most_held = cx.settings().limits.concurrent_request_size;
    let mut permit = held.permit(principal.caller.name(), most_held);
    let bytes = receive(body, most, Some(setting), Some(&mut permit)).await?;
    // A request that is kept open would otherwise outlast its token's revocation.
    if started.elapsed() > PROMPT_BODY {
        principal.recheck().map_err(HttpError::for_strangers)?;
    }
    let values = count(&bytes).map_err(|reason| {
        // Files hold no values, so an upload may have as many as any other request.
        let is_upload = setting == "upload_size";
        too_dense(
            &reason,
            Some(if is_upload {
                "server_request_size"
            } else {
                setting
            }),
        )
    })?;
    permit.grow(values * MEMORY_FOR_A_VALUE)?;
    Ok((bytes, permit))
}

async fn receive(
    body: Body,
    most: u64,
    setting: Option<&str>,
    mut permit: Option<&mut BodyPermit>,
) -> Result<Vec<u8>, HttpError> {
    let (mut chunks, mut size) = (body.into_data_stream(), 0);
    // Once this is a refusal, the rest of the body is dropped as it comes.
    let mut kept = Ok(Vec::new());
    while size <= most.saturating_add(MOST_DISCARDED) {
        let chunk = match tokio::time::timeout(LONGEST_PAUSE, chunks.next()).await {
            Ok(Some(Ok(chunk))) => chunk,
            Ok(None) => break,
            Ok(Some(Err(_))) | Err(_) => return kept.and(Err(broke_off())),
        };
        size += chunk.len() as u64;
        if size > most {
            kept = Err(too_large(most, setting));
        } else if let Ok(bytes) = &mut kept {
            match permit
                .as_mut()
                .map_or(Ok(()), |permit| permit.grow(chunk.len() as u64))
            {
                Ok(()) => bytes.extend_from_slice(&chunk),
                Err(busy) => kept = Err(busy),
            }
        }
        if let (Err(_), Some(permit)) = (&kept, &mut permit) {
            permit.release();
        }
    }
    kept
}

fn or_raise(setting: Option<&str>) -> String {
    setting.map_or(String::new(), |name| {
        format!(", or raise `limits.{name}` in tm.yaml and sync that change first")
    })
}

fn too_large(most: u64, setting: Option<&str>) -> HttpError {
    let (most, or_else) = (human_bytes(most), or_raise(setting));
    let text = format!("The request is larger than {most}. Send less{or_else}.");
    HttpError::new(ErrorCode::RequestTooLarge, text)
}

fn too_dense(reason: &TooDense, setting: Option<&str>) -> HttpError {
    let advice = match reason {
        TooDense::Values { .. } => format!(
            "Send fewer{}. It allows one value for every {BYTES_FOR_A_VALUE} bytes.",
            or_raise(setting)
        ),
        TooDense::Layers => "Send the inner JSON as values, not as text.".to_owned(),
    };
    let text = format!("The request's body {reason}. {advice}");
    HttpError::new(ErrorCode::RequestTooLarge, text)
}

fn broke_off() -> HttpError {
    let text = "The request's body stalled or broke off. Send it again.";
    HttpError::new(ErrorCode::RequestTimeout, text)
}

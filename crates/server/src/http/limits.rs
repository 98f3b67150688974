//! The bounds on a request's body, and on the runs that are under way.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::body::{Body, Bytes};
use futures_util::StreamExt;
use toolmill_api::{Error, ErrorCode};
use toolmill_runtime::RequestContext;
use toolmill_text::human_bytes;

use super::App;
use super::response::HttpError;

const LONGEST_PAUSE_IN_A_BODY: Duration = Duration::from_secs(30);

/// One of the runs that `limits.concurrent_runs` allows, held until it is dropped.
pub(crate) struct RunPermit(Arc<App>);

impl RunPermit {
    pub fn acquire(app: &Arc<App>, cx: &RequestContext) -> Result<Self, HttpError> {
        let most = cx.settings().limits.concurrent_runs;
        let before = app.runs_under_way.fetch_add(1, Ordering::Relaxed);
        let permit = Self(app.clone());
        if before < most {
            return Ok(permit);
        }
        let text = format!(
            "The server has {most} runs under way, which is its limit. Try again shortly, or raise `limits.concurrent_runs` in tm.yaml."
        );
        Err(HttpError::new(ErrorCode::TooManyRuns, text))
    }
}

impl Drop for RunPermit {
    fn drop(&mut self) {
        self.0.runs_under_way.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Reads a body within `limits.server_request_size`.
pub(crate) async fn read_body(body: Body, cx: &RequestContext) -> Result<Bytes, HttpError> {
    let most = cx.settings().limits.server_request_size;
    read_at_most(body, most, Some("server_request_size")).await
}

/// Reads a body of at most `most` bytes. `setting` is the entry of `limits` that says so, if any.
pub(crate) async fn read_at_most(
    body: Body,
    most: u64,
    setting: Option<&str>,
) -> Result<Bytes, HttpError> {
    let (mut chunks, mut bytes, mut size) = (body.into_data_stream(), Vec::new(), 0);
    loop {
        match tokio::time::timeout(LONGEST_PAUSE_IN_A_BODY, chunks.next()).await {
            Ok(None) if size <= most => return Ok(bytes.into()),
            // A client that is cut off while it still sends would not get to read why.
            Ok(Some(Ok(chunk))) if size <= most.saturating_add(64 << 20) => {
                size += chunk.len() as u64;
                if size <= most {
                    bytes.extend_from_slice(&chunk);
                }
            }
            _ if size > most => {
                let or_else = setting.map_or(String::new(), |name| {
                    format!(", or raise `limits.{name}` in tm.yaml and sync that change first")
                });
                let most = human_bytes(most);
                let text = format!("The request is larger than {most}. Send less{or_else}.");
                return Err(HttpError::new(ErrorCode::RequestTooLarge, text));
            }
            Ok(Some(Err(error))) if let Some(error) = failed_recheck(&error) => return Err(error),
            _ => {
                let text = "The request's body stalled or broke off. Send it again.";
                return Err(HttpError::new(ErrorCode::RequestTimeout, text));
            }
        }
    }
}

/// The error with which `Principal::run` ended a body, if that is what `error` is.
fn failed_recheck(error: &(dyn std::error::Error + 'static)) -> Option<HttpError> {
    let mut causes = std::iter::successors(Some(error), |cause| cause.source());
    Some(match causes.find_map(|cause| cause.downcast_ref())? {
        Error::Unauthenticated(text) => Error::Unauthenticated(text).into(),
        other => HttpError::no_store(other),
    })
}

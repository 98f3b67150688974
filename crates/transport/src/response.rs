//! Responses, read under their limits of size and time.

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, StatusCode};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use toolmill_text::{excerpt, is_charset, is_listed};
use url::Url;

use crate::error::HostVisibility;
use crate::large_bodies::{IncomingBody, Room};
use crate::{Error, Timeout};

/// A response that has been read to its end.
#[derive(Debug)]
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Whether it answers a GET that a 302 made of a POST, which the server may not have carried out.
    pub is_in_doubt: bool,
    /// The room that a large body takes, for which others wait. Do not keep a response for long.
    _room: Option<OwnedSemaphorePermit>,
}

/// A response whose body is still arriving, under the request's limits.
pub struct StreamingResponse {
    pub(crate) response: reqwest::Response,
    pub(crate) timer: Timer,
    pub(crate) max_bytes: u64,
    pub(crate) received: u64,
    pub(crate) is_in_doubt: bool,
    pub(crate) room: Room,
}

impl StreamingResponse {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    pub fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    /// Reads the next piece of the body, decompressed. Returns `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        let url = self.response.url().clone();
        let chunk = self.timer.wait_for(&url, self.response.chunk()).await?;
        if chunk.is_some()
            && self.received == 0
            && let Some(encoding) = undecoded(self.headers())
        {
            // The status of a failure says more than its encoding, and may call for a retry.
            if !self.status().is_success() {
                return Ok(None);
            }
            return Err(Error::Encoding(encoding));
        }
        self.received += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
        if self.received > self.max_bytes {
            return Err(Error::TooLarge {
                limit: self.max_bytes,
            });
        }
        Ok(chunk)
    }

    pub async fn read_to_end(mut self) -> Result<Response, Error> {
        let mut body = IncomingBody::default();
        while let Some(chunk) = self.chunk().await? {
            body.push(&chunk);
        }
        let loaded = body.load(&self.room).await;
        let (body, room) = loaded.map_err(|error| Error::Spool(error.to_string()))?;
        Ok(Response {
            status: self.status(),
            headers: std::mem::take(self.response.headers_mut()),
            body,
            is_in_doubt: self.is_in_doubt,
            _room: room,
        })
    }
}

/// Names the compression that the body still has. The client removes the header of one that it undoes.
fn undecoded(headers: &HeaderMap) -> Option<String> {
    let stated = String::from_utf8_lossy(headers.get(CONTENT_ENCODING)?.as_bytes());
    let name = stated.trim();
    // Some servers put a charset here, or a word for no compression.
    let is_plain = name.is_empty()
        || is_listed("identity none binary text 8bit 7bit awschunked", name)
        || is_charset(name);
    (!is_plain).then(|| excerpt(name, 40))
}

/// Enforces a request's timeout on each of its waits.
#[derive(Clone, Copy)]
pub(crate) struct Timer {
    timeout: Timeout,
    visibility: HostVisibility,
    started: Instant,
}

impl Timer {
    pub(crate) fn start(timeout: Timeout, visibility: HostVisibility) -> Self {
        Self {
            timeout,
            visibility,
            started: Instant::now(),
        }
    }

    pub(crate) async fn wait_for<T>(
        self,
        url: &Url,
        step: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Error> {
        let left = match self.timeout {
            Timeout::Total(limit) => limit.saturating_sub(self.started.elapsed()),
            Timeout::Idle(limit) => limit,
        };
        // A body that is always ready would never let the timer fire, hence the check for zero.
        if !left.is_zero()
            && let Ok(outcome) = tokio::time::timeout(left, step).await
        {
            return outcome.map_err(|error| Error::from_client(url, self.visibility, error));
        }
        Err(Error::Timeout {
            origin: self.visibility.origin(url),
            limit: self.timeout.duration(),
        })
    }
}

//! Streams of server-sent events, such as the server's log.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use http::Method;
use http::header::CONTENT_TYPE;
use sse_core::{MessageEvent, SseDecoder, SseEvent};
use toolmill_api::{Error, Result};
use toolmill_transport::StreamingResponse;

use crate::{LONGEST_SILENCE, Remote, no_answer};

/// A stream of server-sent events.
pub struct Events {
    response: StreamingResponse,
    decoder: SseDecoder,
    decoded: VecDeque<MessageEvent>,
}

impl Events {
    /// Reads `response` as events, or gives it back if it is no such stream.
    pub fn of(response: StreamingResponse) -> Result<Self, Box<StreamingResponse>> {
        let kind = response.headers().get(CONTENT_TYPE);
        if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            return Err(Box::new(response));
        }
        Ok(Self {
            response,
            decoder: SseDecoder::with_limit(NonZeroUsize::MAX),
            decoded: VecDeque::new(),
        })
    }

    /// The next event, or `None` once the server has ended the stream.
    pub async fn next(&mut self) -> Result<Option<MessageEvent>> {
        while self.decoded.is_empty() {
            let Some(chunk) = self.response.chunk().await.map_err(no_answer)? else {
                break;
            };
            let mut bytes = &chunk[..];
            while let Some(parsed) = self.decoder.next(&mut bytes) {
                if let Ok(SseEvent::Message(message)) = parsed {
                    self.decoded.push_back(message);
                }
            }
        }
        Ok(self.decoded.pop_front())
    }
}

impl Remote {
    /// Follows the log from just past the cursor `after`, as it grows.
    pub async fn follow_log(&self, after: i64, kinds: &str) -> Result<Events> {
        let mut request = self.request(Method::GET, ["api", "v1", "events", "stream"]);
        let query = [("after", &*after.to_string()), ("kinds", kinds)];
        request.url.query_pairs_mut().extend_pairs(query);
        match Events::of(self.open(&request, LONGEST_SILENCE).await?) {
            Ok(events) => Ok(events),
            Err(response) => {
                self.reply(*response).await?;
                let advice = "sent no stream of events. Check any proxy before it.";
                Err(Error::Failed(format!("{} {advice}", self.origin())))
            }
        }
    }
}

//! Streams of server-sent events: the server's log, and its runs.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use http::header::CONTENT_TYPE;
use http::{HeaderName, Method};
use sse_core::{MessageEvent, SseDecoder, SseEvent};
use toolmill_api::runs::RunAgentTest;
use toolmill_api::{Error, Operation, Result};
use toolmill_transport::{Request, StreamingResponse};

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
    /// Starts a run, and gives its stream.
    pub async fn stream_run(&self, mut operation: RunAgentTest) -> Result<Events> {
        operation.stream = true;
        let request = self.api_request(RunAgentTest::endpoint(), operation.arguments())?;
        self.events(&request).await
    }

    /// Picks up the stream of a run from past the event `after`.
    pub async fn follow_run(&self, debug_id: &str, after: &str) -> Result<Events> {
        let mut request = self.request(Method::GET, ["api", "v1", "runs", debug_id, "events"]);
        let after = after
            .parse()
            .map(|id| (HeaderName::from_static("last-event-id"), id));
        request.headers.extend(after);
        self.events(&request).await
    }

    /// Follows the log from just past the cursor `after`, as it grows.
    pub async fn follow_log(&self, after: i64, kinds: &str) -> Result<Events> {
        let mut request = self.request(Method::GET, ["api", "v1", "events", "stream"]);
        let query = [("after", &*after.to_string()), ("kinds", kinds)];
        request.url.query_pairs_mut().extend_pairs(query);
        self.events(&request).await
    }

    async fn events(&self, request: &Request) -> Result<Events> {
        match Events::of(self.open(request, LONGEST_SILENCE).await?) {
            Ok(events) => Ok(events),
            Err(response) => {
                self.reply(*response).await?;
                let advice = "sent no stream of events. Check any proxy before it.";
                Err(Error::Failed(format!("{} {advice}", self.origin())))
            }
        }
    }
}

//! A response that is a stream of events.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use http::Method;
use http::header::CONTENT_TYPE;
use sse_core::{SseDecoder, SseEvent};
use toolmill_transport::StreamingResponse;
use toolmill_workbench::{Error, Result};

use crate::{LONGEST_SILENCE, Remote, unreachable};

pub struct Message {
    pub name: String,
    pub data: String,
}

pub struct Events {
    incoming: StreamingResponse,
    decoder: SseDecoder,
    decoded: VecDeque<Message>,
}

impl Events {
    /// Gives `incoming` back if it is not a stream.
    pub fn of(incoming: StreamingResponse) -> Result<Self, Box<StreamingResponse>> {
        let kind = incoming.headers().get(CONTENT_TYPE);
        if !kind.is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream")) {
            return Err(Box::new(incoming));
        }
        Ok(Self {
            incoming,
            decoder: SseDecoder::with_limit(NonZeroUsize::MAX),
            decoded: VecDeque::new(),
        })
    }

    /// `None` when the server has ended the stream.
    pub async fn next(&mut self) -> Result<Option<Message>> {
        while self.decoded.is_empty() {
            let Some(chunk) = self.incoming.chunk().await.map_err(unreachable)? else {
                break;
            };
            let mut bytes = &chunk[..];
            while let Some(parsed) = self.decoder.next(&mut bytes) {
                if let Ok(SseEvent::Message(message)) = parsed {
                    let (name, data) = (message.event.to_string(), message.data.to_string());
                    self.decoded.push_back(Message { name, data });
                }
            }
        }
        Ok(self.decoded.pop_front())
    }
}

impl Remote {
    /// The log from just past the cursor `after`, as it grows.
    pub async fn follow_log(&self, after: i64, kinds: &str) -> Result<Events> {
        let mut request = self.request(Method::GET, ["api", "v1", "events", "stream"]);
        let query = [("after", &*after.to_string()), ("kinds", kinds)];
        request.url.query_pairs_mut().extend_pairs(query);
        match Events::of(self.open(&request, LONGEST_SILENCE).await?) {
            Ok(events) => Ok(events),
            Err(incoming) => Err(self.reply(*incoming).await.err().unwrap_or_else(|| {
                Error::Failed(format!(
                    "{} sent no stream of events. Check any proxy before it.",
                    self.origin()
                ))
            })),
        }
    }
}

//! A successful response's bytes, fed to a codec as they arrive.

use std::num::NonZeroUsize;
use std::time::Duration;

use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};
use toolmill_trace::Usage;
use toolmill_transport::Incoming;

use crate::codec::{self, Decoder, Draft};
use crate::failure::Failure;
use crate::{Format, Listener};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const DONE: &str = "[DONE]";

/// How long a server gets to end a finished stream, so that its connection can serve the next call.
const CLOSING_TIME: Duration = Duration::from_millis(200);

/// One attempt's reply.
pub(crate) struct Reading<'a> {
    decoder: Box<dyn Decoder>,
    draft: Draft,
    listener: &'a dyn Listener,
    /// What earlier attempts used.
    spent: Usage,
    has_spoken: bool,
    has_events: bool,
}

impl<'a> Reading<'a> {
    pub fn new(format: Format, listener: &'a dyn Listener, spent: Usage) -> Self {
        Self {
            decoder: codec::decoder(format),
            draft: Draft::default(),
            listener,
            spent,
            has_spoken: false,
            has_events: false,
        }
    }

    /// The tokens of this attempt and of those before it.
    pub fn usage(&self) -> Usage {
        let mut usage = self.spent;
        usage += self.draft.usage;
        usage
    }

    /// Whether the listener has been given text.
    pub fn has_spoken(&self) -> bool {
        self.has_spoken
    }

    pub fn into_draft(self) -> Draft {
        self.draft
    }

    /// Servers ignore `stream` and mislabel what they send, so the first byte decides the framing.
    pub async fn read(&mut self, mut incoming: Incoming) -> Result<(), Failure> {
        let mut start = Vec::new();
        let is_json = loop {
            let Some(chunk) = incoming.chunk().await? else {
                return Err(Failure::unfinished());
            };
            start.extend_from_slice(&chunk);
            let filler = |byte: &u8| byte.is_ascii_whitespace() || BYTE_ORDER_MARK.contains(byte);
            if let Some(first) = chunk.iter().find(|byte| !filler(byte)) {
                break matches!(first, b'{' | b'[');
            }
        };
        if is_json {
            start.extend(incoming.read_to_end().await?.body);
            self.read_json(&start)?;
        } else {
            self.read_stream(start, incoming).await?;
        }
        self.decoder.finish(&mut self.draft)?;
        self.speak();
        Ok(())
    }

    fn read_json(&mut self, body: &[u8]) -> Result<(), Failure> {
        let body = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body);
        match serde_json::from_slice(body) {
            // Gemini streams a list where a proxy drops `alt=sse`.
            Ok(Value::Array(events)) => {
                (events.iter()).try_for_each(|event| self.decode(event, false))?;
            }
            Ok(reply) => self.decode(&reply, true)?,
            Err(error) if error.is_eof() => return Err(Failure::unfinished()),
            Err(_) => return Err(Failure::unreadable(body)),
        }
        match self.draft.stop {
            Some(_) => Ok(()),
            None => Err(Failure::unreadable(body)),
        }
    }

    async fn read_stream(
        &mut self,
        mut start: Vec<u8>,
        mut incoming: Incoming,
    ) -> Result<(), Failure> {
        // The transport bounds the whole body.
        let mut parser = SseDecoder::with_limit(NonZeroUsize::MAX);
        self.feed(&mut parser, &start)?;
        while !self.draft.is_closed {
            let Some(chunk) = incoming.chunk().await? else {
                return self.end_stream(&mut parser, &start);
            };
            if !self.has_events {
                start.extend_from_slice(&chunk);
            }
            self.feed(&mut parser, &chunk)?;
        }
        let _ = tokio::time::timeout(CLOSING_TIME, incoming.read_to_end()).await;
        Ok(())
    }

    fn end_stream(&mut self, parser: &mut SseDecoder, start: &[u8]) -> Result<(), Failure> {
        // Some servers leave out the blank line after their last event.
        self.feed(parser, b"\n\n")?;
        let began_as_stream = [":", "event:", "data:"].iter().any(|field| {
            (field.bytes().zip(start.trim_ascii_start())).all(|(expected, &byte)| expected == byte)
        });
        match self.draft.stop {
            Some(_) => Ok(()),
            None if self.has_events || began_as_stream => Err(Failure::unfinished()),
            None => Err(Failure::unreadable(start)),
        }
    }

    fn feed(&mut self, parser: &mut SseDecoder, mut bytes: &[u8]) -> Result<(), Failure> {
        while !self.draft.is_closed
            && let Some(parsed) = parser.next(&mut bytes)
        {
            if let Ok(SseEvent::Message(message)) = parsed {
                self.event(&message.event, message.data.trim())?;
            }
        }
        Ok(())
    }

    fn event(&mut self, name: &str, data: &str) -> Result<(), Failure> {
        if data.is_empty() || name == "ping" {
            return Ok(());
        }
        if data == DONE {
            self.decoder.done(&mut self.draft);
            self.draft.is_closed = true;
            return self.draft.stop.map(drop).ok_or_else(Failure::unfinished);
        }
        self.has_events = true;
        let event = serde_json::from_str::<Value>(data);
        if name == "error" {
            return Err(Failure::reported(&event.unwrap_or_else(|_| data.into())));
        }
        match event {
            Ok(event) => self.decode(&event, false)?,
            Err(error) if error.is_eof() || DONE.starts_with(data) => {
                return Err(Failure::unfinished());
            }
            Err(_) => return Err(Failure::unreadable(data.as_bytes())),
        }
        self.speak();
        Ok(())
    }

    fn decode(&mut self, value: &Value, is_whole: bool) -> Result<(), Failure> {
        let before = self.draft.usage;
        // An error may come with token counts, so the codec sees it too.
        let outcome = if is_whole {
            self.decoder.whole(value, &mut self.draft)
        } else {
            self.decoder.event(value, &mut self.draft)
        };
        if self.draft.usage != before {
            self.listener.usage(self.usage());
        }
        let has_error = match &value["error"] {
            Value::Object(fields) => !fields.is_empty(),
            Value::String(words) => !words.is_empty(),
            _ => false,
        };
        if has_error || value["type"] == "error" {
            return Err(Failure::reported(value));
        }
        outcome
    }

    fn speak(&mut self) {
        let text = self.draft.take_unspoken();
        if !text.is_empty() {
            self.has_spoken = true;
            self.listener.text(&text);
        }
    }
}

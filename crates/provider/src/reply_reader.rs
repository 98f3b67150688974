//! A successful response's bytes, fed to a codec as they arrive.

use std::num::NonZeroUsize;
use std::time::Duration;

use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};
use toolmill_trace::{Usage, estimate_tokens};
use toolmill_transport::{StreamingResponse, check_density};

use crate::codec::{self, Decoder, PartialTurn};
use crate::failure::Failure;
use crate::{Format, Listener};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const DONE: &str = "[DONE]";

/// How long a server gets to end a finished stream, so that its connection can serve the next call.
const CLOSING_TIME: Duration = Duration::from_millis(200);

/// Reads the reply to one attempt, whether it is streamed or whole.
pub(crate) struct ReplyReader<'a> {
    framing: Framing,
    /// The bytes up to the first event, which is all of them if there is none.
    start: Vec<u8>,
    parser: SseDecoder,
    decoder: Box<dyn Decoder>,
    pub turn: PartialTurn,
    listener: &'a dyn Listener,
    /// What earlier attempts used.
    spent: Usage,
    /// Whether the listener has been given text.
    pub has_sent_text: bool,
    has_events: bool,
    /// The limit on the reply's size, which bounds its JSON values too.
    pub max_bytes: u64,
}

enum Framing {
    Unknown,
    Json,
    Events,
}

impl<'a> ReplyReader<'a> {
    pub fn new(format: Format, listener: &'a dyn Listener, spent: Usage) -> Self {
        Self {
            framing: Framing::Unknown,
            start: Vec::new(),
            // The transport bounds the whole body.
            parser: SseDecoder::with_limit(NonZeroUsize::MAX),
            decoder: codec::decoder(format),
            turn: PartialTurn::default(),
            listener,
            spent,
            has_sent_text: false,
            has_events: false,
            max_bytes: u64::MAX,
        }
    }

    /// The tokens of this attempt and of those before it.
    pub fn usage(&self) -> Usage {
        let mut usage = self.spent;
        usage += self.turn.usage;
        usage
    }

    pub async fn read(&mut self, mut incoming: StreamingResponse) -> Result<(), Failure> {
        self.max_bytes = incoming.max_bytes();
        self.listener.progress(0);
        while let Some(chunk) = incoming.chunk().await? {
            self.take(&chunk)?;
            if self.turn.is_closed {
                let _ = tokio::time::timeout(CLOSING_TIME, incoming.read_to_end()).await;
                break;
            }
        }
        self.end()
    }

    /// As [`Self::read`], for bytes that have arrived already.
    pub fn read_chunks(&mut self, chunks: &[&[u8]]) -> Result<(), Failure> {
        chunks.iter().try_for_each(|chunk| self.take(chunk))?;
        self.end()
    }

    pub fn take(&mut self, chunk: &[u8]) -> Result<(), Failure> {
        if !self.has_events {
            self.start.extend_from_slice(chunk);
        }
        match self.framing {
            Framing::Events => return self.feed(chunk),
            Framing::Json => return Ok(()),
            Framing::Unknown => {}
        }
        // Servers ignore `stream` and mislabel what they send, so the first byte decides.
        let filler = |byte: &u8| byte.is_ascii_whitespace() || BYTE_ORDER_MARK.contains(byte);
        match chunk.iter().find(|byte| !filler(byte)) {
            None => {}
            Some(b'{' | b'[') => self.framing = Framing::Json,
            Some(_) => {
                self.framing = Framing::Events;
                self.feed(&self.start.clone())?;
            }
        }
        Ok(())
    }

    pub fn end(&mut self) -> Result<(), Failure> {
        let start = std::mem::take(&mut self.start);
        match self.framing {
            Framing::Unknown => return Err(Failure::unfinished()),
            Framing::Json => self.read_json(&start)?,
            Framing::Events if self.turn.is_closed => {}
            Framing::Events => self.end_stream(&start)?,
        }
        self.decoder.finish(&mut self.turn);
        self.send_text();
        Ok(())
    }

    fn read_json(&mut self, body: &[u8]) -> Result<(), Failure> {
        let body = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body);
        check_density(body, self.max_bytes)?;
        match serde_json::from_slice(body) {
            // Gemini streams a list where a proxy drops `alt=sse`.
            Ok(Value::Array(events)) => {
                for event in &events {
                    self.decode(event, false)?;
                }
            }
            Ok(reply) => self.decode(&reply, true)?,
            Err(error) if error.is_eof() => return Err(Failure::unfinished()),
            Err(_) => return Err(Failure::unreadable(body)),
        }
        match self.turn.stop {
            Some(_) => Ok(()),
            None => Err(Failure::unreadable(body)),
        }
    }

    fn end_stream(&mut self, start: &[u8]) -> Result<(), Failure> {
        // Some servers leave out the blank line after their last event.
        self.feed(b"\n\n")?;
        let began_as_stream = [":", "event:", "data:"].iter().any(|field| {
            let mut pairs = field.bytes().zip(start.trim_ascii_start());
            pairs.all(|(expected, &byte)| expected == byte)
        });
        match self.turn.stop {
            Some(_) => Ok(()),
            None if self.has_events || began_as_stream => Err(Failure::unfinished()),
            None => Err(Failure::unreadable(start)),
        }
    }

    fn feed(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        while !self.turn.is_closed
            && let Some(parsed) = self.parser.next(&mut bytes)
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
            self.decoder.done(&mut self.turn);
            self.turn.is_closed = true;
            return self.turn.stop.map(drop).ok_or_else(Failure::unfinished);
        }
        self.has_events = true;
        check_density(data.as_bytes(), self.max_bytes)?;
        let event = serde_json::from_str::<Value>(data);
        if name == "error" {
            return Err(Failure::reported(&event.unwrap_or_else(|_| data.into())));
        }
        match event {
            Ok(event) => {
                self.listener.progress(streamed_tokens(&event));
                self.decode(&event, false)?;
            }
            Err(error) if error.is_eof() || DONE.starts_with(data) => {
                return Err(Failure::unfinished());
            }
            Err(_) => return Err(Failure::unreadable(data.as_bytes())),
        }
        self.send_text();
        Ok(())
    }

    fn decode(&mut self, value: &Value, is_whole: bool) -> Result<(), Failure> {
        let before = self.turn.usage;
        // An error may come with token counts, so the codec sees it too.
        let outcome = if is_whole {
            self.decoder.whole(value, &mut self.turn)
        } else {
            self.decoder.event(value, &mut self.turn)
        };
        if self.turn.usage != before {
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

    fn send_text(&mut self) {
        let text = std::mem::take(&mut self.turn.unsent);
        if !text.is_empty() {
            self.has_sent_text = true;
            self.listener.text(&text);
        }
    }
}

/// Roughly how much a model wrote for one event of any format, be it text, reasoning or a call.
fn streamed_tokens(event: &Value) -> u64 {
    const WRITTEN: [&str; 8] = [
        "content",
        "reasoning",
        "reasoning_content",
        "arguments",
        "delta",
        "text",
        "thinking",
        "partial_json",
    ];
    fn inside(value: &Value, is_written: bool) -> u64 {
        match value {
            Value::String(text) if is_written => estimate_tokens(text),
            Value::Array(items) => items.iter().map(|item| inside(item, false)).sum(),
            Value::Object(fields) => fields
                .iter()
                .map(|(key, item)| match key.as_str() {
                    "args" => estimate_tokens(&item.to_string()),
                    key => inside(item, WRITTEN.contains(&key)),
                })
                .sum(),
            _ => 0,
        }
    }
    // The other events of the Responses API repeat what its deltas said.
    match event["type"].as_str() {
        Some(kind) if kind.starts_with("response.") && !kind.ends_with(".delta") => 0,
        _ => inside(event, false),
    }
}

//! The mock's model for the agent, which also streams.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::body::{Body, Bytes, Frame};
use serde_json::{Value, json};
use tokio::time::{Interval, interval};

use crate::data::words;
use crate::mock::{amount, first_number};

/// checks/bench/gateway/tm.yaml has it too.
pub const BASE_PATH: &str = "/agent/v1";
/// The agent's system prompt, in bytes.
pub const PROMPT_SIZE: usize = 2048;

pub fn usage(calls: usize) -> Value {
    json!({"prompt_tokens": 900 * calls, "completion_tokens": 25 * calls, "total_tokens": 925 * calls})
}

// This and the answer have 17 words, so a stream has 20 chunks with its start, its end and the usage.
pub fn arguments(number: usize) -> String {
    format!(r#"{{"id":"INV-{number}","note":"{}"}}"#, words(number, 17))
}

pub fn answer(number: usize) -> String {
    let (cents, lines) = (amount(number), words(number, 11));
    format!("INV-{number} is paid: {cents} cents for {lines}.")
}

pub fn tool_call(number: usize, arguments: &str) -> Value {
    let function = json!({"name": "getInvoice", "arguments": arguments});
    json!({"id": format!("call_{number}"), "type": "function", "function": function})
}

pub enum Reply {
    Whole(String),
    Streamed(Events),
}

/// Calls the tool, and answers once its result is in the conversation.
pub fn reply(request: &str) -> Option<Reply> {
    let (earlier, latest) = request.split_once("Is INV-")?;
    let number = first_number(latest).filter(|_| earlier.len() > PROMPT_SIZE)?;
    let has_result = latest.contains(&amount(number).to_string());
    Some(match request.contains("include_usage") {
        true => Reply::Streamed(streamed(number, has_result)),
        false => Reply::Whole(whole(number, has_result)),
    })
}

fn envelope(number: usize, has_result: bool, object: &str) -> String {
    let turn = usize::from(has_result);
    format!(r#""id":"chatcmpl-{number}-{turn}","object":"{object}","created":1,"model":"instant""#)
}

fn finish_reason(has_result: bool) -> &'static str {
    if has_result { "stop" } else { "tool_calls" }
}

fn whole(number: usize, has_result: bool) -> String {
    let message = if has_result {
        json!({"role": "assistant", "content": answer(number)})
    } else {
        let call = tool_call(number, &arguments(number));
        json!({"role": "assistant", "content": null, "tool_calls": [call]})
    };
    let envelope = envelope(number, has_result, "chat.completion");
    let (reason, usage) = (finish_reason(has_result), usage(1));
    format!(
        r#"{{{envelope},"choices":[{{"index":0,"message":{message},"finish_reason":"{reason}"}}],"usage":{usage}}}"#
    )
}

pub fn streamed(number: usize, has_result: bool) -> Events {
    let (start, text) = if has_result {
        (json!({"role": "assistant", "content": ""}), answer(number))
    } else {
        let mut call = tool_call(number, "");
        call["index"] = 0.into();
        let start = json!({"role": "assistant", "content": null, "tool_calls": [call]});
        (start, arguments(number))
    };
    let envelope = envelope(number, has_result, "chat.completion.chunk");
    let event = |delta: Value, reason: Value| {
        format!(
            r#"{{{envelope},"choices":[{{"index":0,"delta":{delta},"finish_reason":{reason}}}]}}"#
        )
    };
    let mut events = vec![event(start, Value::Null)];
    events.extend(text.split_inclusive(' ').map(|word| {
        let delta = match has_result {
            true => json!({"content": word}),
            false => json!({"tool_calls": [{"index": 0, "function": {"arguments": word}}]}),
        };
        event(delta, Value::Null)
    }));
    events.extend([
        event(json!({}), finish_reason(has_result).into()),
        format!(r#"{{{envelope},"choices":[],"usage":{}}}"#, usage(1)),
        "[DONE]".to_owned(),
    ]);
    Events {
        rest: events.into_iter(),
        must_flush: false,
        pace: None,
    }
}

/// Server-sent events, each in a write of its own, as a model sends them.
pub struct Events {
    rest: std::vec::IntoIter<String>,
    must_flush: bool,
    pace: Option<Interval>,
}

impl Events {
    pub fn paced(self, between: Duration) -> Self {
        let pace = Some(interval(between));
        Self { pace, ..self }
    }
}

impl Body for Events {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        // hyper gathers frames until the body has to wait.
        if std::mem::take(&mut self.must_flush) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        if let Some(pace) = &mut self.pace {
            ready!(pace.poll_tick(context));
        }
        self.must_flush = true;
        let event = self.rest.next().map(|data| format!("data: {data}\n\n"));
        Poll::Ready(event.map(|event| Ok(Frame::data(event.into()))))
    }
}

//! A hook, and the host through which it reaches everything outside itself.

use std::collections::VecDeque;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Map, Value};
use toolmill_payload::Payload;

use crate::limits::{MAX_HOST_CALLS, MAX_HOST_CALLS_IN_FLIGHT};
use crate::queues::Queue;
use crate::worker::ParentMessage;
use crate::{Limits, ScriptError, json};

/// A piece of JavaScript to run, with its inputs.
#[derive(Clone, Copy)]
pub struct Hook<'a> {
    /// The body of an async function.
    pub body: &'a str,
    /// The function's parameters, in order. `ctx` is appended.
    pub inputs: &'a [(&'a str, &'a Payload)],
    /// The data put on `ctx`.
    pub context: &'a Map<String, Value>,
    /// How deeply it is nested, from 0. It must be greater than the level of every hook that waits
    /// for this one, or they can deadlock when workers are scarce.
    pub level: u32,
}

/// What a hook can reach outside itself, through `ctx`.
pub trait Host: Send + Sync {
    /// Answers one call. `Err` rejects the hook's promise with an `Error` of that message.
    fn call<'a>(&'a self, request: HostCall) -> BoxFuture<'a, Result<Payload, String>>;
    fn log(&self, line: String);
    /// The hook read `value` from `source`: `clock`, `random` or `uuid`. Given back as lists under
    /// `draws` in [`Hook::context`], such values are read again in place of new ones.
    fn draw(&self, _source: String, _value: Value) {}
    /// Whether the hook now does nothing but wait for the answers to its calls.
    fn set_waiting(&self, _is_waiting: bool) {}
}

/// A hook's call of a function of `ctx`. `options` and `args` are always objects:
/// empty ones when the hook gave none.
#[derive(Clone, Debug, PartialEq)]
pub enum HostCall {
    Fetch { target: String, options: Value },
    Tool { name: String, args: Value },
    Ask { text: String, options: Value },
    Agent { key: String, text: String },
    Approve { text: String },
}

impl Hook<'_> {
    /// The queue that it waits in, judged by the words of its body. A wrong guess only delays other
    /// hooks, since both queues belong to its level.
    pub(crate) fn queue(&self) -> Queue {
        let mut words = self.body.split(|letter: char| !letter.is_alphanumeric());
        let names_a_call =
            words.any(|word| matches!(word, "fetch" | "call" | "ask" | "agent" | "approve"));
        if names_a_call && self.body.contains("ctx") {
            Queue::WaitingHooks { level: self.level }
        } else {
            Queue::ComputingHooks { level: self.level }
        }
    }

    pub(crate) fn encode(&self, has_state: bool, limits: Limits) -> (ParentMessage, String) {
        let names = self.inputs.iter().map(|(name, _)| *name);
        let names = names.chain(has_state.then_some("state")).chain(["ctx"]);
        let mut payload = format!("[{}", Value::Object(self.context.clone()));
        for (_, value) in self.inputs {
            payload.extend([",", &value.json()]);
        }
        let order = ParentMessage::Hook {
            body: self.body.to_owned(),
            parameters: names.map(str::to_owned).collect(),
            has_state,
            limits,
        };
        (order, payload + "]")
    }
}

impl HostCall {
    fn decode(kind: &str, arguments: &str) -> Result<Self, String> {
        let mut arguments = json::parse(arguments).map_err(|error| error.to_string())?;
        let mut take = |index| arguments.get_mut(index).map_or(Value::Null, Value::take);
        let second = match take(1) {
            Value::Null => Value::Object(Map::new()),
            given => given,
        };
        match (kind, take(0), second) {
            ("fetch", Value::String(target), options @ Value::Object(_)) => {
                Ok(Self::Fetch { target, options })
            }
            ("call", Value::String(name), args @ Value::Object(_)) => Ok(Self::Tool { name, args }),
            ("ask", Value::String(text), options @ Value::Object(_)) => {
                Ok(Self::Ask { text, options })
            }
            ("agent", Value::String(key), Value::String(text)) => Ok(Self::Agent { key, text }),
            ("approve", Value::String(text), _) if !text.trim().is_empty() => {
                Ok(Self::Approve { text })
            }
            ("approve", ..) => Err("ctx.approve takes the question as a string".to_owned()),
            ("fetch", ..) => {
                Err("ctx.fetch takes a URL or path as a string, then an optional object".to_owned())
            }
            ("call", ..) => {
                Err("ctx.call takes a tool's name as a string, then an optional object".to_owned())
            }
            ("ask", ..) => {
                Err("ctx.ask takes its text as a string, then an optional object".to_owned())
            }
            _ => Err("ctx.agent takes two strings: an agent's key and the text".to_owned()),
        }
    }
}

/// The host calls of one hook: a few at a time, the rest in a queue.
pub(crate) struct HostCalls<'a> {
    host: &'a dyn Host,
    limits: Limits,
    running: FuturesUnordered<BoxFuture<'a, (u32, Result<Payload, String>)>>,
    /// The id, the name of the `ctx` function, and its arguments as JSON.
    queued: VecDeque<(u32, String, String)>,
    total: usize,
}

impl<'a> HostCalls<'a> {
    pub fn new(host: &'a dyn Host, limits: Limits) -> Self {
        Self {
            host,
            limits,
            running: FuturesUnordered::new(),
            queued: VecDeque::new(),
            total: 0,
        }
    }

    /// Queues a call. An error here ends the hook, so that no `catch` can keep a runaway loop
    /// alive.
    pub fn add(&mut self, id: u32, kind: String, arguments: String) -> Result<(), ScriptError> {
        self.total += 1;
        if self.total > MAX_HOST_CALLS {
            return Err(ScriptError::failed(format!(
                "the hook made more than {MAX_HOST_CALLS} calls of ctx.fetch, call, ask and agent: \
                 look for an endless loop, or ask for larger pages"
            )));
        }
        self.queued.push_back((id, kind, arguments));
        let sizes = self.queued.iter().map(|(.., arguments)| arguments.len());
        if sizes.sum::<usize>() as u64 > self.limits.memory {
            return Err(ScriptError::MemoryLimit(self.limits.memory));
        }
        Ok(())
    }

    /// The next answer, as a message for the worker; `None` when no call is open. Safe to cancel.
    pub async fn next_answer(&mut self) -> Option<(ParentMessage, String)> {
        while self.running.len() < MAX_HOST_CALLS_IN_FLIGHT
            && let Some((id, kind, arguments)) = self.queued.pop_front()
        {
            let host = self.host;
            let answer = async move { host.call(HostCall::decode(&kind, &arguments)?).await };
            self.running
                .push(answer.map(move |answer| (id, answer)).boxed());
        }
        Some(match self.running.next().await? {
            (id, Ok(value)) => (ParentMessage::Resolve { id }, format!("[{}]", value.json())),
            (id, Err(message)) => (ParentMessage::Reject { id, message }, String::new()),
        })
    }
}

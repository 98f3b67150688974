//! Finds out whether Ollama cut a conversation to fit its context.
//!
//! In the formats of other providers it drops the oldest messages, then the start of the rest, and
//! answers as if nothing were missing. Only its own API can be asked for an error instead.

use http::Method;
use serde_json::{Value, json};
use toolmill_trace::{Message, Usage};

use crate::call::ModelCall;
use crate::codec::Prompt;

pub(crate) const PORT: u16 = 11434;

/// The smallest context in use, so a shorter conversation needs no question.
const SMALLEST_CONTEXT: u64 = 512;
/// The tokens that a chat template may put around one message.
const FRAMING: u64 = 64;

impl ModelCall<'_> {
    /// The error, if the call that took `usage` did not fit the model's context.
    pub async fn overflow(&self, prompt: &Prompt<'_>, usage: Usage) -> Option<String> {
        // Ollama cuts no more than it must, and a token has at least one byte. So nothing was cut
        // if the largest message would have fitted once more.
        let sizes = || prompt.request.messages.iter().map(bytes_of);
        let with_largest = usage.total_tokens.saturating_add(sizes().max()? + FRAMING);
        if usage.prompt_tokens == 0 || with_largest <= SMALLEST_CONTEXT {
            return None;
        }
        let model = prompt.request.model;
        // Ollama only passes these on, to a service that would charge for the question.
        if model.ends_with("-cloud") || model.ends_with(":cloud") {
            return None;
        }
        let context = self.context_length(model).await;
        let was_cut = match context {
            Some(context) if with_largest <= context => false,
            Some(context) if usage.total_tokens > context => true,
            _ => match self.is_refused_whole(prompt).await {
                Some(is_refused) => is_refused,
                // Behind a proxy that hides its own API, only the count can tell.
                None => {
                    let count = usage.prompt_tokens;
                    (count >= 2048 && count.is_power_of_two()) || count < sizes().sum::<u64>() / 10
                }
            },
        };
        let size = context.map_or(String::new(), |tokens| format!(" of {tokens} tokens"));
        was_cut.then(|| format!(
            "The conversation does not fit the context window{size} that Ollama gives '{model}', so Ollama dropped a part of it and the answer cannot be trusted. Start Ollama with a larger OLLAMA_CONTEXT_LENGTH, such as 32768, or shorten the tools' results with `mapping`."
        ))
    }

    async fn context_length(&self, model: &str) -> Option<u64> {
        let loaded = self.ask("ps", None).await?;
        let is_it = |entry: &&Value| {
            let name = entry["name"].as_str().unwrap_or_default();
            name.eq_ignore_ascii_case(model)
                || name.eq_ignore_ascii_case(&format!("{model}:latest"))
        };
        let entry = loaded["models"].as_array()?.iter().find(is_it)?;
        let length = entry["context_length"].as_u64();
        length.filter(|tokens| *tokens > 0)
    }

    /// Whether the conversation is refused as too long when it may not be cut. If it fits, it is in
    /// Ollama's cache already, so this takes the time of one token.
    async fn is_refused_whole(&self, prompt: &Prompt<'_>) -> Option<bool> {
        let request = prompt.request;
        let system = (!request.system.is_empty())
            .then(|| json!({"role": "system", "content": request.system}));
        let conversation = request.messages.iter().map(|message| {
            let calls = message.tool_calls.iter().map(|call| {
                let sent = prompt.toolbox.send(call);
                json!({"function": {"name": sent.name, "arguments": sent.arguments}})
            });
            json!({
                "role": message.role,
                "content": message.content,
                "tool_calls": calls.collect::<Value>(),
                "tool_name": message.tool,
            })
        });
        let tools = prompt.toolbox.tools.iter().map(|tool| {
            let function = json!({"name": tool.name, "description": tool.spec.description, "parameters": tool.schema});
            json!({"type": "function", "function": function})
        });
        let body = json!({
            "model": request.model,
            "messages": system.into_iter().chain(conversation).collect::<Value>(),
            "tools": tools.collect::<Value>(),
            "stream": false,
            "truncate": false,
            "shift": false,
            "options": {"num_predict": 1},
        });
        let reply = self.ask("chat", Some(body)).await?;
        let error = reply["error"].as_str().unwrap_or_default();
        if error.contains("context length") || error.contains("context size") {
            return Some(true);
        }
        reply["done"].is_boolean().then_some(false)
    }

    /// The reply of `/api/<route>`, which lies beside `/v1`.
    async fn ask(&self, route: &str, body: Option<Value>) -> Option<Value> {
        let mut request = self.endpoint.request("").ok()?;
        request.url = self.endpoint.base_url.clone();
        let mut path = request.url.path_segments_mut().ok()?;
        path.pop_if_empty().pop().extend(["api", route]);
        drop(path);
        match body {
            Some(body) => request.body = body.to_string().into(),
            None => request.method = Method::GET,
        }
        let rules = self.endpoint.rules();
        let mut notes = Vec::new();
        let sending = self
            .transport
            .send(&request, &rules, self.secrets, &mut notes);
        serde_json::from_slice(&sending.await.ok()?.body).ok()
    }
}

fn bytes_of(message: &Message) -> u64 {
    let calls = message.tool_calls.iter();
    let of_calls = calls.map(|call| call.name.len() + call.arguments.len());
    (message.content.len() + of_calls.sum::<usize>()) as u64
}

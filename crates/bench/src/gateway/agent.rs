//! The program behind the gateway. For each invoice it asks the model, gets a tool call, and sends
//! that call's result. It prints the latencies of its calls, in milliseconds.

use std::env;
use std::time::Instant;

use clap::Parser;
use hyper::{Request, Uri};
use serde_json::{Value, json};

use super::model::{PROMPT_SIZE, answer, arguments, tool_call, usage};
use crate::client::{Client, Endpoint};
use crate::data::words;
use crate::mock::{invoice, runtime};
use crate::program::{Timings, milliseconds_since};
use crate::report::line;
use crate::{Result, require};

/// The first argument that makes this executable the agent.
pub const COMMAND: &str = "agent";
/// The calls before those that are timed.
pub const WARM_UP: usize = 20;

#[derive(Parser)]
struct Options {
    #[arg(long)]
    calls: usize,
    #[arg(long)]
    stream: bool,
}

fn tool(name: &str) -> Value {
    let text = |seed| json!({"type": "string", "description": words(seed, 8)});
    json!({"type": "function", "function": {
        "name": name,
        "description": words(name.len(), 20),
        "parameters": {
            "type": "object",
            "properties": {"id": text(1), "note": text(2)},
            "required": ["id"],
        },
    }})
}

/// What every request begins with.
fn opening(is_streamed: bool) -> Value {
    let mut prompt = words(0, PROMPT_SIZE);
    prompt.truncate(PROMPT_SIZE);
    let mut request = json!({
        "model": "instant",
        "tools": (["getInvoice", "listPayments", "sendReminder", "refund"].map(tool)),
        "messages": [
            {"role": "system", "content": prompt},
            {"role": "user", "content": words(3, 20)},
            {"role": "assistant", "content": words(4, 40)},
        ],
    });
    if is_streamed {
        request["stream"] = true.into();
        request["stream_options"] = json!({"include_usage": true});
    }
    request
}

fn request(opening: &Value, number: usize, has_result: bool) -> String {
    let mut added = vec![json!({"role": "user", "content": format!("Is INV-{number} paid?")})];
    if has_result {
        let call = tool_call(number, &arguments(number));
        added.extend([
            json!({"role": "assistant", "content": null, "tool_calls": [call]}),
            json!({"role": "tool", "tool_call_id": call["id"], "content": invoice(number)}),
        ]);
    }
    let mut request = opening.clone();
    if let Some(messages) = request["messages"].as_array_mut() {
        messages.extend(added);
    }
    request.to_string()
}

/// Fails unless the reply has the usage, and its text or its tool call's arguments are `expected`.
fn require_reply(reply: &str, is_streamed: bool, expected: &str) -> Result {
    let (parts, field) = if is_streamed {
        let events = reply.trim_end().strip_suffix("data: [DONE]");
        let events = events.ok_or_else(|| format!("an unfinished stream: {reply:.2000}"))?;
        let parts = events.lines().filter_map(|it| it.strip_prefix("data: "));
        (Vec::from_iter(parts), "delta")
    } else {
        (vec![reply], "message")
    };
    let (mut said, mut tokens) = (String::new(), 0);
    for part in parts {
        let part: Value = serde_json::from_str(part)?;
        let message = &part["choices"][0][field];
        said.extend(message["content"].as_str());
        said.extend(message["tool_calls"][0]["function"]["arguments"].as_str());
        tokens += part["usage"]["total_tokens"].as_u64().unwrap_or(0);
    }
    let is_right = said == expected && usage(1)["total_tokens"] == tokens;
    require(is_right, || {
        format!("not `{expected}` with its usage: {reply:.2000}")
    })
}

async fn converse(options: Options) -> Result<Timings> {
    let variable = |name| env::var(name).map_err(|error| format!("{name}: {error}"));
    let url: Uri = (variable("OPENAI_BASE_URL")? + "/chat/completions").parse()?;
    let address = url.authority().ok_or("OPENAI_BASE_URL has no host.")?;
    let endpoint = Endpoint::new(address.as_str().parse()?, "")?;
    let mut client = Client::connect(endpoint.with_token(&variable("OPENAI_API_KEY")?)?).await?;
    let (opening, mut timings) = (opening(options.stream), Timings::of(COMMAND));
    for call in 0..WARM_UP + options.calls {
        let (number, has_result) = (1 + call / 2, call % 2 == 1);
        let body = request(&opening, number, has_result);
        let started = Instant::now();
        let reply = client.send(Request::post(url.path()), body.into()).await?;
        if call >= WARM_UP {
            timings.samples.push(milliseconds_since(started));
        }
        let expected = if has_result { answer } else { arguments }(number);
        require_reply(str::from_utf8(&reply)?, options.stream, &expected)?;
    }
    Ok(timings)
}

pub fn run() -> Result {
    let options = Options::parse_from(env::args_os().skip(1));
    let timings = runtime()?.block_on(converse(options))?;
    line(&json!({"median": timings.median(), "p99": timings.percentile(99)}).to_string())
}

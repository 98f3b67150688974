//! A finished run as the object that `--json` prints and MCP returns.

use serde_json::{Map, Value, json};
use toolmill_suite::{MASK, mask};
use toolmill_text::{excerpt, plain_text};
use toolmill_trace::{Exchange, ToolCall};

use crate::{Finished, Reply};

impl Finished {
    fn reply(&self, mut fields: Value) -> Reply {
        if !self.is_stored {
            fields["stored"] = false.into();
        }
        Reply::new(self.outcome, fields)
    }
}

#[derive(Debug)]
pub struct ToolRun {
    pub finished: Finished,
    pub(super) volatile: Vec<String>,
    pub(super) declares_read: bool,
}

impl ToolRun {
    /// Absent only if the run was cancelled before it began.
    pub fn call(&self) -> Option<&ToolCall> {
        self.finished.run.tool_calls.first()
    }

    /// Replaces the fields that the tool calls `volatile`.
    pub fn mask(&mut self) {
        let run = &mut self.finished.run;
        let before = quotable(&run.tool_calls);
        for call in &mut run.tool_calls {
            mask_call(call, &self.volatile);
        }
        let after = quotable(&run.tool_calls);
        let of_calls = run.tool_calls.iter_mut().flat_map(|call| &mut call.error);
        for error in of_calls.chain(&mut run.error) {
            for (whole, masked) in before.iter().zip(&after).filter(|(a, b)| a != b) {
                *error = error.replace(whole, masked);
            }
        }
    }

    /// `verbose` adds what differs from run to run: times, ids and response headers.
    pub fn reply(&self, verbose: bool) -> Reply {
        let run = &self.finished.run;
        let call = self.call();
        let exchange = call.and_then(ToolCall::main_exchange);
        let response = exchange.and_then(|it| it.response.as_ref()).map(|response| {
            let mut shown = json!({"status": response.status, "body": response.body, "stubbed": response.stubbed});
            if verbose {
                shown["headers"] = json!(response.headers);
            }
            shown
        });
        let mut fields = json!({
            "tool": run.name,
            "dryRun": run.dry_run,
            "args": call.map(|call| &call.args),
            "request": exchange.map(|exchange| &exchange.request),
            "response": response,
            "result": call.map(|call| &call.result),
        });
        if run.dry_run && exchanges(&run.tool_calls).any(is_sent_post) {
            let who = if self.declares_read {
                "The tool"
            } else {
                "A tool that it calls"
            };
            fields["note"] =
                format!("{who} says `effect: read`, so a dry run sends its POST.").into();
        }
        for (key, notice) in call.iter().flat_map(|call| call.notices()) {
            fields[key] = notice;
        }
        if let Some(error) = &run.error {
            fields["error"] = json!(error);
            fields["stage"] = json!(call.and_then(|call| call.stage));
        }
        let reply = self.finished.reply(fields);
        if !verbose {
            return reply;
        }
        reply.with(json!({
            "debugId": run.debug_id,
            "createdAt": run.created_at,
            "durationMs": run.duration_ms,
            "curl": exchange.map(|exchange| &exchange.curl),
            "stages": call.map(|call| &call.stages),
            "exchanges": call.map(|call| &call.exchanges),
            "logs": call.map(|call| &call.logs),
            "usage": run.usage,
            "cost": run.cost,
        }))
    }
}

fn exchanges(calls: &[ToolCall]) -> impl Iterator<Item = &Exchange> {
    calls.iter().flat_map(|call| &call.exchanges)
}

fn is_sent_post(exchange: &Exchange) -> bool {
    exchange.request.method == "POST" && exchange.response.as_ref().is_none_or(|it| !it.stubbed)
}

/// Each URL and response body, as the error for a refused request quotes them.
fn quotable(calls: &[ToolCall]) -> Vec<String> {
    let quotes = exchanges(calls).flat_map(|exchange| {
        let body = exchange
            .response
            .as_ref()
            .map(|it| excerpt(&plain_text(&it.body), 2000));
        [
            excerpt(&exchange.request.url, 300),
            body.unwrap_or_default(),
        ]
    });
    quotes.collect()
}

fn mask_call(call: &mut ToolCall, volatile: &[String]) {
    call.values_mut().for_each(|value| mask(value, volatile));
    for exchange in &mut call.exchanges {
        mask_headers(&mut exchange.request.headers, volatile);
        exchange.request.url = mask_query(&exchange.request.url, volatile);
        if let Some(response) = &mut exchange.response {
            mask_headers(&mut response.headers, volatile);
        }
    }
}

fn mask_headers(headers: &mut Map<String, Value>, volatile: &[String]) {
    for (name, value) in headers {
        if volatile.iter().any(|it| it.eq_ignore_ascii_case(name)) {
            *value = MASK.into();
        }
    }
}

fn mask_query(url: &str, volatile: &[String]) -> String {
    let Some((address, query)) = url.split_once('?') else {
        return url.to_owned();
    };
    let pairs = query.split('&').map(|pair| match pair.split_once('=') {
        Some((name, _)) if volatile.iter().any(|field| field == name) => format!("{name}={MASK}"),
        _ => pair.to_owned(),
    });
    format!("{address}?{}", pairs.collect::<Vec<_>>().join("&"))
}

#[derive(Debug)]
pub struct AgentRun {
    pub finished: Finished,
    pub(super) name: String,
    pub(super) source: &'static str,
    pub(super) is_structured: bool,
    /// The entries of its tool list that go beyond the list of the agent that ran it.
    pub(super) withheld: Vec<String>,
}

impl AgentRun {
    /// The model that answered last, which may be a fallback.
    pub fn model(&self) -> Option<&str> {
        let run = &self.finished.run;
        match run.turns.iter().rfind(|turn| turn.asked_by.is_none()) {
            Some(turn) => Some(&turn.model),
            None => run.preset_config.as_ref()?["model"].as_str(),
        }
    }

    pub fn reply(&self) -> Reply {
        let run = &self.finished.run;
        let own_calls = run.tool_calls.iter().filter(|call| call.parent.is_none());
        let calls = own_calls.map(|call| {
            let mut shown = json!({"tool": call.tool, "args": call.args, "status": call.status});
            if call
                .main_exchange()
                .and_then(|it| it.response.as_ref())
                .is_some_and(|it| it.stubbed)
            {
                shown["stubbed"] = true.into();
            }
            for (key, notice) in call.notices() {
                shown[key] = notice;
            }
            if let Some(error) = &call.error {
                shown["error"] = json!(error);
            }
            shown
        });
        let mut fields = json!({
            "agentKey": run.name,
            "agentName": self.name,
            "source": self.source,
            "input": run.input,
            "answer": run.answer,
            "model": self.model(),
            "dryRun": run.dry_run,
            "debugId": run.debug_id,
            "usage": run.usage,
            "cost": run.cost,
            "toolCalls": calls.collect::<Value>(),
        });
        if !self.withheld.is_empty() {
            fields["warnings"] = json!([format!(
                "It ran without those of its tools that the calling agent lacks, from: {}.",
                excerpt(&self.withheld.join(", "), 1000)
            )]);
        }
        if let Some(answer) = run.answer.as_ref().filter(|_| self.is_structured) {
            fields["output"] = serde_json::from_str(answer).unwrap_or_default();
        }
        if let Some(error) = &run.error {
            fields["error"] = json!(error);
            fields["stop"] = json!(run.turns.last().and_then(|turn| turn.stop));
        }
        self.finished.reply(fields)
    }
}

//! A finished run as the reply that `--json` prints and MCP returns.

use serde_json::{Map, Value, json};
use toolmill_api::agents::AgentSource;
use toolmill_api::runs::{AgentRunReply, CallSummary, ResponseSummary, ToolRunReply};
use toolmill_api::tasks::TaskRunReply;
use toolmill_secrets::blank_references;
use toolmill_text::excerpt;
use toolmill_trace::{Exchange, ToolCall};

use crate::lifecycle::FinishedRun;

const MASK: &str = "[volatile]";

/// A finished run of one tool.
#[derive(Debug)]
pub struct ToolRun {
    pub finished: FinishedRun,
    pub(crate) volatile: Vec<String>,
    pub(crate) declares_read: bool,
}

impl ToolRun {
    /// A run whose tool is no longer at hand.
    pub fn of(finished: FinishedRun) -> Self {
        Self {
            finished,
            volatile: Vec::new(),
            declares_read: false,
        }
    }

    /// The tool call. It is absent only if the run was cancelled before it began.
    pub fn call(&self) -> Option<&ToolCall> {
        self.finished.run.tool_calls.first()
    }

    /// Replaces the fields that the tool calls `volatile`, and the references to credentials, which
    /// differ from run to run too.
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
        let mut trace = json!(run);
        blank_references(&mut trace);
        if let Ok(blanked) = serde_json::from_value(trace) {
            *run = blanked;
        }
    }

    /// The reply of `test_tool`. `verbose` adds what differs from run to run: times and response
    /// headers.
    pub fn reply(&self, verbose: bool) -> ToolRunReply {
        let run = &self.finished.run;
        let call = self.call();
        let exchange = call.and_then(ToolCall::main_exchange);
        let response = exchange.and_then(|exchange| exchange.response.as_ref());
        let who = if self.declares_read {
            "The tool"
        } else {
            "A tool that it calls"
        };
        let reply = ToolRunReply {
            outcome: self.finished.outcome,
            tool: run.name.clone(),
            dry_run: run.dry_run,
            args: call.map(|call| call.args.clone()).unwrap_or_default(),
            request: exchange.map(|exchange| exchange.request.clone()),
            response: response.map(|response| ResponseSummary {
                status: response.status,
                body: response.body.clone(),
                stubbed: response.stubbed,
                headers: verbose.then(|| response.headers.clone()),
            }),
            approvals: run.approvals.clone(),
            missing_secrets: run.missing_secrets.clone(),
            result: call.map(|call| call.result.clone()).unwrap_or_default(),
            note: (run.dry_run && exchanges(&run.tool_calls).any(is_sent_post))
                .then(|| format!("{who} says `effect: read`, so a dry run sends its POST.")),
            incomplete: call.and_then(|call| call.incomplete.clone()),
            warning: call.and_then(|call| call.warning.clone()),
            text: call.and_then(|call| call.text.clone()),
            error: run.error.clone(),
            stage: run.error.is_some().then(|| call?.stage),
            stored: (!self.finished.is_stored).then_some(false),
            debug_id: run.debug_id.clone(),
            ..ToolRunReply::default()
        };
        if !verbose {
            return reply;
        }
        ToolRunReply {
            created_at: Some(run.created_at),
            duration_ms: Some(run.duration_ms),
            curl: Some(exchange.map(|exchange| exchange.curl.clone())),
            stages: call.map(|call| call.stages.clone()),
            exchanges: call.map(|call| call.exchanges.clone()),
            logs: call.map(|call| call.logs.clone()),
            usage: Some(run.usage),
            cost: Some(run.cost),
            ..reply
        }
    }
}

fn exchanges(calls: &[ToolCall]) -> impl Iterator<Item = &Exchange> {
    calls.iter().flat_map(|call| &call.exchanges)
}

fn is_sent_post(exchange: &Exchange) -> bool {
    let response = exchange.response.as_ref();
    exchange.request.method == "POST" && response.is_none_or(|response| !response.stubbed)
}

/// Each URL and response body, as the error for a refused request quotes them.
fn quotable(calls: &[ToolCall]) -> Vec<String> {
    let quotes = exchanges(calls).flat_map(|exchange| {
        let response = exchange.response.as_ref();
        let body = response.map(|response| excerpt(&response.body.plain_text(), 2000));
        let url = excerpt(&exchange.request.url, 300);
        [url, body.unwrap_or_default()]
    });
    quotes.collect()
}

/// Hides the fields named in `volatile`, which change from run to run, at any depth.
pub fn mask(value: &mut Value, volatile: &[String]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, volatile)),
        Value::Object(fields) => {
            for (name, field) in fields {
                if volatile.contains(name) {
                    *field = MASK.into();
                } else {
                    mask(field, volatile);
                }
            }
        }
        _ => {}
    }
}

fn mask_call(call: &mut ToolCall, volatile: &[String]) {
    call.change_values(|payload| payload.edit(|_, value| mask(value, volatile)));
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
        if volatile
            .iter()
            .any(|field| field.eq_ignore_ascii_case(name))
        {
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

/// A finished run of an agent.
#[derive(Debug)]
pub struct AgentRun {
    pub finished: FinishedRun,
    pub(crate) name: String,
    pub(crate) source: AgentSource,
    pub(crate) is_structured: bool,
    /// The entries of its tool list that go beyond the list of the agent that ran it.
    pub(crate) withheld: Vec<String>,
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

    pub fn reply(&self) -> AgentRunReply {
        let run = &self.finished.run;
        let own_calls = run.tool_calls.iter().filter(|call| call.parent.is_none());
        let warning = (!self.withheld.is_empty()).then(|| {
            let withheld = excerpt(&self.withheld.join(", "), 1000);
            format!(
                "It ran without those of its tools that the calling agent lacks, from: {withheld}."
            )
        });
        let structured = run.answer.as_ref().filter(|_| self.is_structured);
        AgentRunReply {
            outcome: self.finished.outcome,
            agent_key: run.name.clone(),
            agent_name: self.name.clone(),
            source: self.source,
            input: run.input.clone(),
            answer: run.answer.clone(),
            model: self.model().map(str::to_owned),
            dry_run: run.dry_run,
            debug_id: run.debug_id.clone(),
            usage: run.usage,
            cost: run.cost,
            tool_calls: own_calls.map(summarize).collect(),
            warnings: Vec::from_iter(warning),
            approvals: run.approvals.clone(),
            missing_secrets: run.missing_secrets.clone(),
            output: structured.map(|answer| serde_json::from_str(answer).unwrap_or_default()),
            error: run.error.clone(),
            has_written: run.error.is_some() && run.has_written(),
            stop: run.error.is_some().then(|| run.turns.last()?.stop),
            stored: (!self.finished.is_stored).then_some(false),
            trace: None,
        }
    }
}

/// The reply of `run_task`.
pub fn task_reply(finished: &FinishedRun) -> TaskRunReply {
    let run = &finished.run;
    let own_calls = run.tool_calls.iter().filter(|call| call.parent.is_none());
    TaskRunReply {
        outcome: finished.outcome,
        task: run.name.clone(),
        answer: run.answer.clone(),
        dry_run: run.dry_run,
        debug_id: run.debug_id.clone(),
        usage: run.usage,
        cost: run.cost,
        tool_calls: own_calls.map(summarize).collect(),
        approvals: run.approvals.clone(),
        error: run.error.clone(),
        stored: (!finished.is_stored).then_some(false),
        trace: None,
    }
}

fn summarize(call: &ToolCall) -> CallSummary {
    let exchange = call.main_exchange();
    let response = exchange.and_then(|exchange| exchange.response.as_ref());
    CallSummary {
        tool: call.tool.clone(),
        args: call.args.clone(),
        status: call.status,
        stubbed: response.is_some_and(|response| response.stubbed),
        incomplete: call.incomplete.clone(),
        warning: call.warning.clone(),
        text: call.text.clone(),
        error: call.error.clone(),
    }
}

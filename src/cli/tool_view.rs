//! A tool call for people: each stage with its time, what it sent and what it gave.

use serde_json::{Map, Value};
use toolmill_text::{human_bytes, human_duration, plain_text};
use toolmill_trace::{
    Exchange, MCP_CALL, Run, Stage, StageRecord, Status, ToolCall, estimate_tokens, take_media,
};

use super::style::{BAD, BOLD, DIM, GOOD, WARN, cell, indent, paint, pretty, safe, shortened};

const LINES_OF_A_STAGE: usize = 40;
const LINES_OF_A_RESULT: usize = 200;

fn without_media(value: &Value) -> Value {
    let mut value = value.clone();
    take_media(&mut value);
    value
}

fn block(value: &Value, verbose: bool, depth: usize) -> String {
    indent(
        &shortened(
            &pretty(&without_media(value)),
            (!verbose).then_some(LINES_OF_A_STAGE),
        ),
        depth,
    )
}

/// The tool call at `index` of `run`, with the calls and questions of its hooks.
pub fn stages(run: &Run, index: usize, verbose: bool) -> String {
    let mut text = own_stages(&run.tool_calls[index], verbose);
    for turn in run.turns.iter().filter(|turn| turn.asked_by == Some(index)) {
        text += &super::inspect::question(turn, verbose);
    }
    let calls = run.tool_calls.iter().enumerate();
    for (inner, _) in calls.filter(|(_, call)| call.parent == Some(index)) {
        text += &whole_call("ctx.call", run, inner, verbose);
    }
    text
}

/// A call within a larger trace, under a heading that starts with `label`.
pub fn whole_call(label: &str, run: &Run, index: usize, verbose: bool) -> String {
    let call = &run.tool_calls[index];
    let ending = match (&call.error, call.status) {
        (Some(error), _) => paint(BAD, error),
        (None, Status::Success) => result(call, verbose, None),
        (None, _) => paint(WARN, "cancelled"),
    };
    let heading = paint(BOLD, &format!("{label} {}", call.tool));
    let body = stages(run, index, verbose) + &ending;
    format!(
        "{heading}  {}\n{}",
        paint(DIM, &human_duration(call.duration_ms)),
        indent(&body, 2)
    )
}

pub fn own_stages(call: &ToolCall, verbose: bool) -> String {
    let mut text = String::new();
    for (position, record) in call.stages.iter().enumerate() {
        let is_result = call.status == Status::Success && position + 1 == call.stages.len();
        text += &heading(record);
        for exchange in call.exchanges.iter().filter(|it| it.stage == record.stage) {
            text += &render_exchange(exchange, verbose);
        }
        text += &match record.stage {
            Stage::Arguments => block(&call.args, verbose, 4),
            _ if record.status != Status::Success => String::new(),
            Stage::Placeholders => indent(&safe(&cell(&record.output)), 4),
            Stage::ApiCall => String::new(),
            _ if is_result => String::new(),
            _ => block(&record.output, verbose, 4),
        };
        text.extend(record.note.iter().map(|note| indent(&paint(WARN, note), 4)));
    }
    if call.stages.is_empty() && !call.args.is_null() {
        text += &block(&call.args, verbose, 4);
    }
    // A stage that was cancelled has no record, and may still have sent something.
    let is_recorded = |stage| call.stages.iter().any(|record| record.stage == stage);
    for exchange in call.exchanges.iter().filter(|it| !is_recorded(it.stage)) {
        text += &render_exchange(exchange, verbose);
    }
    if !call.logs.is_empty() {
        let log = shortened(
            &call.logs.join("\n"),
            (!verbose).then_some(LINES_OF_A_STAGE),
        );
        text += &format!("{}\n{}", paint(BOLD, "  log"), indent(&log, 4));
    }
    text
}

fn heading(record: &StageRecord) -> String {
    let mark = match record.status {
        Status::Success => paint(GOOD, "✓"),
        Status::Error | Status::Cancelled => paint(BAD, "✗"),
    };
    let name = paint(BOLD, &format!("{:<13}", record.stage.as_str()));
    format!(
        "{mark} {name} {}\n",
        paint(DIM, &human_duration(record.duration_ms))
    )
}

fn headers(headers: &Map<String, Value>) -> String {
    let lines = headers
        .iter()
        .map(|(name, value)| indent(&paint(DIM, &format!("{name}: {}", cell(value))), 6));
    lines.collect()
}

fn body(body: &Value, verbose: bool) -> String {
    if body.is_null() {
        String::new()
    } else {
        block(body, verbose, 6)
    }
}

fn render_exchange(exchange: &Exchange, verbose: bool) -> String {
    let request = &exchange.request;
    let by_hook = if exchange.from_hook {
        "  (ctx.fetch)"
    } else {
        ""
    };
    let mut text = format!(
        "    → {} {}{}\n",
        request.method,
        safe(&request.url),
        paint(DIM, by_hook)
    );
    text += &headers(&request.headers);
    text += &body(&request.body, verbose);
    text.extend(
        exchange
            .notes
            .iter()
            .map(|note| indent(&paint(WARN, note), 4)),
    );
    let Some(response) = &exchange.response else {
        return text;
    };
    let status = axum::http::StatusCode::from_u16(response.status);
    let reason = status.ok().and_then(|it| it.canonical_reason());
    let status = match request.method == MCP_CALL {
        true if response.status < 400 => "result".to_owned(),
        true => "error".to_owned(),
        false => format!("{} {}", response.status, reason.unwrap_or_default()),
    };
    let style = if response.status < 400 { GOOD } else { BAD };
    let stub = if response.stubbed {
        "  stubbed: the request was not sent"
    } else {
        ""
    };
    text += &format!("    ← {}{}\n", paint(style, &status), paint(WARN, stub));
    if verbose {
        text += &headers(&response.headers);
    }
    text + &body(&response.body, verbose)
}

/// `most_shown` is how much of it a model gets, where that is known.
pub fn result(call: &ToolCall, verbose: bool, most_shown: Option<u64>) -> String {
    let result = without_media(&call.result);
    let seen = plain_text(&result);
    let size = paint(DIM, &format!("about {} tokens", estimate_tokens(&seen)));
    let shown = shortened(&pretty(&result), (!verbose).then_some(LINES_OF_A_RESULT));
    let mut text = format!(
        "{} {size}\n{}",
        paint(BOLD, "= result       "),
        indent(&shown, 4)
    );
    if let Some(most) = most_shown.filter(|most| seen.len() as u64 > *most) {
        let (most, all) = (human_bytes(most), human_bytes(seen.len() as u64));
        let note =
            format!("A model sees only the first {most} of its {all}. Narrow it with `mapping`.");
        text += &indent(&paint(WARN, &note), 4);
    }
    let is_told = |notice: &String| {
        call.stages
            .iter()
            .any(|stage| stage.note.as_ref() == Some(notice))
    };
    for notice in call
        .incomplete
        .iter()
        .chain(&call.warning)
        .filter(|notice| !is_told(notice))
    {
        text += &indent(&paint(WARN, notice), 4);
    }
    if let Some(said) = &call.text {
        text += &indent(
            &format!(
                "The server also says: {}",
                toolmill_text::excerpt(said, 2000)
            ),
            4,
        );
    }
    text
}

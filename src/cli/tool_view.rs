//! A tool call for people: each stage with its time, what it sent and what it gave.

use std::io;

use serde_json::Value;
use toolmill_payload::Payload;
use toolmill_text::{excerpt, human_bytes, human_duration};
use toolmill_trace::{
    Attachment, Exchange, Run, Stage, StageRecord, Status, ToolCall, estimate_tokens,
    take_payload_media,
};

use super::style::{
    BAD, BOLD, DIM, GOOD, WARN, cell, indent, mark, paint, pretty, safe, shortened,
    shortened_start, when,
};

const LINES_OF_A_STAGE: usize = 40;
const LINES_OF_A_RESULT: usize = 200;

fn without_media(value: &Payload) -> Payload {
    let mut value = value.clone();
    take_payload_media(&mut value);
    value
}

/// Keeps the start of what is written to it, and counts all of it.
struct Start {
    kept: Vec<u8>,
    most: usize,
    length: usize,
}

impl io::Write for Start {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = self.most - self.kept.len();
        self.kept.extend(&bytes[..bytes.len().min(room)]);
        self.length += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The first `lines` of `value`, or with `verbose` all. A large one is not laid out whole for that.
fn first_lines(value: &Payload, lines: usize, verbose: bool) -> String {
    const KEPT: usize = 64 << 10;
    if value.size() <= KEPT || value.json().starts_with('"') {
        return shortened(&pretty(&value.value()), lines, verbose);
    }
    let mut start = Start {
        kept: Vec::new(),
        most: if verbose { usize::MAX } else { KEPT },
        length: 0,
    };
    // This writer cannot fail.
    let _ = serde_json::to_writer_pretty(&mut start, value);
    let text = String::from_utf8_lossy(&start.kept);
    shortened_start(&text, start.length, lines, verbose)
}

fn block(value: &Payload, verbose: bool, depth: usize) -> String {
    let text = first_lines(&without_media(value), LINES_OF_A_STAGE, verbose);
    indent(&text, depth)
}

fn note(text: &str) -> String {
    indent(&paint(WARN, text), 4)
}

/// A line for each file.
pub fn files(files: &[Attachment]) -> String {
    let line = |file: &Attachment| {
        let facts = file.describe() + when(file.withheld, " · not shown to the model");
        format!("file {}  {}\n", safe(&file.name), paint(DIM, &facts))
    };
    files.iter().map(line).collect()
}

/// The call of a tool's run, with its result. `most_shown` is how many bytes of that a model gets.
pub fn only_call(run: &Run, verbose: bool, most_shown: Option<u64>) -> Option<String> {
    let call = run.tool_calls.first()?;
    let mut text = stages(run, 0, verbose);
    if run.run_status == Status::Success {
        text += &result(call, verbose, most_shown);
    }
    Some(text)
}

/// The tool call at `index` of `run`, with the calls and questions of its hooks.
fn stages(run: &Run, index: usize, verbose: bool) -> String {
    let mut text = own_stages(&run.tool_calls[index], verbose);
    for turn in run.turns.iter().filter(|turn| turn.asked_by == Some(index)) {
        text += &super::turn_view::question(turn, verbose);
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
        (None, Status::Success) => {
            result(call, verbose, None) + &indent(&files(run.files_of_call(index)), 4)
        }
        (None, status) => paint(WARN, status.as_str()),
    };
    let heading = paint(BOLD, &format!("{label} {}", call.tool));
    let body = stages(run, index, verbose) + &ending;
    let duration = paint(DIM, &human_duration(call.duration_ms));
    format!("{heading}  {duration}\n{}", indent(&body, 2))
}

/// The stages of one call, without what its hooks started.
pub fn own_stages(call: &ToolCall, verbose: bool) -> String {
    let exchanges = |is_wanted: &dyn Fn(Stage) -> bool| -> String {
        let wanted = call.exchanges.iter().filter(|sent| is_wanted(sent.stage));
        wanted.map(|sent| render_exchange(sent, verbose)).collect()
    };
    let mut text = String::new();
    for (position, record) in call.stages.iter().enumerate() {
        let is_result = call.status == Status::Success && position + 1 == call.stages.len();
        text += &heading(record);
        text += &exchanges(&|stage| stage == record.stage);
        text += &match record.stage {
            Stage::Arguments => block(&call.args.clone().into(), verbose, 4),
            _ if record.status != Status::Success => String::new(),
            Stage::Placeholders => indent(&safe(&cell(record.output.value())), 4),
            Stage::ApiCall => String::new(),
            _ if is_result => String::new(),
            _ => block(&record.output, verbose, 4),
        };
        text.extend(record.note.as_deref().map(note));
    }
    if call.stages.is_empty() && !call.args.is_null() {
        text += &block(&call.args.clone().into(), verbose, 4);
    }
    // A stage that was cancelled has no record, and may still have sent something.
    text += &exchanges(&|stage| call.stages.iter().all(|record| record.stage != stage));
    if !call.logs.is_empty() {
        let log = shortened(&call.logs.join("\n"), LINES_OF_A_STAGE, verbose);
        text += &format!("{}\n{}", paint(BOLD, "  log"), indent(&log, 4));
    }
    text
}

fn heading(record: &StageRecord) -> String {
    let mark = mark(record.status == Status::Success);
    let name = paint(BOLD, &format!("{:<13}", record.stage.as_str()));
    let duration = paint(DIM, &human_duration(record.duration_ms));
    format!("{mark} {name} {duration}\n")
}

/// The headers and the body of a request or a response.
fn message<'a>(
    headers: impl IntoIterator<Item = (&'a String, &'a Value)>,
    body: &Payload,
    verbose: bool,
) -> String {
    let line = |(name, value)| indent(&paint(DIM, &format!("{name}: {}", cell(value))), 6);
    let headers = headers.into_iter().map(line);
    let body = (!body.is_null()).then(|| block(body, verbose, 6));
    headers.chain(body).collect()
}

fn render_exchange(exchange: &Exchange, verbose: bool) -> String {
    let request = &exchange.request;
    let by_hook = paint(DIM, when(exchange.from_hook, "  (ctx.fetch)"));
    let mut text = format!("    → {} {}{by_hook}\n", request.method, safe(&request.url));
    let mut body = &request.body;
    if let Some((statement, values)) = request.statement() {
        text += &indent(&safe(statement), 6);
        body = values;
    }
    text += &message(&request.headers, &body.clone().into(), verbose);
    text.extend(exchange.notes.iter().map(|text| note(text)));
    let Some(response) = &exchange.response else {
        return text;
    };
    let is_good = response.status < 400;
    let status = if !request.is_http() {
        String::from(if is_good { "result" } else { "error" })
    } else {
        let code = axum::http::StatusCode::from_u16(response.status).ok();
        let reason = code.and_then(|code| code.canonical_reason());
        format!("{} {}", response.status, reason.unwrap_or_default())
    };
    let status = paint(if is_good { GOOD } else { BAD }, &status);
    let stub = when(response.stubbed, "  stubbed: the request was not sent");
    text += &format!("    ← {status}{}\n", paint(WARN, stub));
    let headers = response.headers.iter().filter(|_| verbose);
    text + &message(headers, &response.body, verbose)
}

/// A call's result, with its size and its warnings.
fn result(call: &ToolCall, verbose: bool, most_shown: Option<u64>) -> String {
    let result = without_media(&call.result);
    let shown = indent(&first_lines(&result, LINES_OF_A_RESULT, verbose), 4);
    let seen = result.plain_text();
    let size = paint(DIM, &format!("about {} tokens", estimate_tokens(&seen)));
    let mut text = format!("{} {size}\n{shown}", paint(BOLD, "= result       "));
    if let Some(most) = most_shown.filter(|most| seen.len() as u64 > *most) {
        let [most, all] = [most, seen.len() as u64].map(human_bytes);
        text += &note(&format!(
            "A model sees only the first {most} of its {all}. Narrow it with `mapping`."
        ));
    }
    for notice in call.incomplete.iter().chain(&call.warning) {
        let mut told = call.stages.iter().flat_map(|stage| &stage.note);
        if !told.any(|note| note == notice) {
            text += &note(notice);
        }
    }
    if let Some(said) = &call.text {
        let said = safe(&excerpt(said, 2000));
        text += &indent(&format!("The server also says: {said}"), 4);
    }
    text
}

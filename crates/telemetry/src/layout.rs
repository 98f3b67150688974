//! Places a run's spans in a tree and in time.
//!
//! A run knows when it began, and only how long its parts took. They are laid out in the order in
//! which they ran: a turn, then its tool calls side by side, then the next turn.

use opentelemetry_proto::tonic::trace::v1::Span;
use sha2::{Digest, Sha256};
use toolmill_trace::{Run, RunKind, Status};

use crate::conventions::SpanBuilder;

/// Nanoseconds since 1970.
type Time = u64;

/// A span that others lie within.
struct ParentSpan {
    id: Vec<u8>,
    start: Time,
    end: Time,
}

struct Layout<'a> {
    run: &'a Run,
    builder: SpanBuilder<'a>,
    trace_id: Vec<u8>,
    spans: Vec<Span>,
}

/// Derives an id from a run's, so that a nested run can name a parent that has not ended yet.
fn id_of(name: &str, length: usize) -> Vec<u8> {
    Sha256::digest(name).into_iter().take(length).collect()
}

/// Whether a trace is sent. The answer is the same for all its runs.
pub(crate) fn is_sampled(root_id: &str, share: f64) -> bool {
    let bytes = id_of(root_id, 4).into_iter();
    let draw = bytes.fold(0.0, |draw, byte| (draw + f64::from(byte)) / 256.0);
    draw < share
}

fn after(start: Time, duration_ms: f64) -> Time {
    start.saturating_add((duration_ms * 1e6) as Time)
}

pub(crate) fn spans_of(run: &Run, root_id: &str, captures_content: bool) -> Vec<Span> {
    let start = run.created_at.as_nanosecond().try_into().unwrap_or(0);
    let own = ParentSpan {
        id: id_of(&run.debug_id, 8),
        start,
        end: after(start, run.duration_ms),
    };
    let builder = SpanBuilder {
        run,
        captures_content,
    };
    let trace_id = id_of(root_id, 16);
    let parent_id = run.parent_id.as_ref().map(|id| id_of(id, 8));
    let first = Span {
        trace_id: trace_id.clone(),
        span_id: own.id.clone(),
        parent_span_id: parent_id.unwrap_or_default(),
        start_time_unix_nano: start,
        end_time_unix_nano: own.end,
        ..builder.run()
    };
    let mut layout = Layout {
        run,
        builder,
        trace_id,
        spans: vec![first],
    };
    match run.kind {
        RunKind::Agent | RunKind::Task => layout.conversation(&own),
        // The run's span is that of its first call.
        RunKind::Tool => layout.hooks_of(0, &own),
    }
    layout.spans
}

impl Layout<'_> {
    fn conversation(&mut self, parent: &ParentSpan) {
        let run = self.run;
        let mut now = parent.start;
        let is_own = |maker: Option<usize>| maker.is_none_or(|call| call >= run.tool_calls.len());
        let own = (0..run.tool_calls.len()).filter(|&call| is_own(run.tool_calls[call].parent));
        let (by_model, by_handler): (Vec<_>, Vec<_>) =
            own.partition(|&call| run.tool_calls[call].call_id.is_some());
        let mut by_model = by_model.into_iter();
        let turns = run.turns.iter().enumerate();
        for (index, turn) in turns.filter(|(_, turn)| is_own(turn.asked_by)) {
            let start = self.turn(index, parent, now);
            let calls = by_model.by_ref().take(turn.tool_calls.len());
            now = calls
                .map(|call| self.call(call, parent, start))
                .fold(start, Time::max);
        }
        for call in by_model.chain(by_handler) {
            now = self.call(call, parent, now);
        }
    }

    /// Places the model calls and tool calls that the hooks of a tool call made.
    fn hooks_of(&mut self, call: usize, parent: &ParentSpan) {
        let run = self.run;
        let mut now = parent.start;
        for inner in call + 1..run.tool_calls.len() {
            if run.tool_calls[inner].parent == Some(call) {
                now = self.call(inner, parent, now);
            }
        }
        for (index, turn) in run.turns.iter().enumerate() {
            if turn.asked_by == Some(call) {
                now = self.turn(index, parent, now);
            }
        }
    }

    /// Places a model call, and returns when it ended.
    fn turn(&mut self, index: usize, parent: &ParentSpan, start: Time) -> Time {
        let duration_ms = self.run.turns[index].duration_ms;
        self.place(self.builder.turn(index), parent, start, duration_ms)
            .end
    }

    /// Places a tool call, and returns when it ended.
    fn call(&mut self, index: usize, parent: &ParentSpan, start: Time) -> Time {
        let call = &self.run.tool_calls[index];
        let duration_ms = match call.status {
            // It has no duration, and lasted until the end.
            Status::Cancelled => parent.end.saturating_sub(start) as f64 / 1e6,
            _ => call.duration_ms,
        };
        let own = self.place(self.builder.call(call), parent, start, duration_ms);
        self.hooks_of(index, &own);
        own.end
    }

    /// Adds a span. One that would end after its parent ran beside something else, so it moves earlier.
    fn place(
        &mut self,
        span: Span,
        parent: &ParentSpan,
        start: Time,
        duration_ms: f64,
    ) -> ParentSpan {
        let length = after(0, duration_ms);
        let end = start.saturating_add(length).min(parent.end);
        let start = end.saturating_sub(length).max(parent.start);
        let id = id_of(&format!("{}/{}", self.run.debug_id, self.spans.len()), 8);
        self.spans.push(Span {
            trace_id: self.trace_id.clone(),
            span_id: id.clone(),
            parent_span_id: parent.id.clone(),
            start_time_unix_nano: start,
            end_time_unix_nano: end,
            ..span
        });
        ParentSpan { id, start, end }
    }
}

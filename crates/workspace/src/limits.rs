use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::reader::Reader;

/// The `limits` of tm.yaml, with the defaults filled in.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub request_timeout: Duration,
    pub model_timeout: Duration,
    pub response_size: u64,
    pub tool_result_size: u64,
    pub script: toolmill_script::Limits,
    pub max_turns: u32,
    pub max_depth: u32,
    pub max_nested_runs: u32,
    pub max_nested_calls: u32,
    pub file_size: u64,
    pub attachment_size: u64,
    pub openapi_size: u64,
    pub server_request_size: u64,
    pub upload_size: u64,
    pub sync_size: u64,
    pub concurrent_request_size: u64,
    pub concurrent_runs: u32,
    pub token_requests_per_minute: u32,
    pub user_runs_per_minute: u32,
    pub live_sessions: u32,
    pub session_depth: u32,
    /// How long a request to start a program waits for a person.
    pub approval_time: Duration,
    /// How long a run does.
    pub waiting_time: Duration,
    /// How long runs are kept. `None` keeps them for ever.
    pub run_retention: Option<Duration>,
}

/// The default of `limits.file_size`, which also holds where tm.yaml has not been read.
pub(crate) const DEFAULT_FILE_SIZE: u64 = 4 << 20;

/// An amount with a unit, or a bare number of seconds or bytes.
#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(description = "", extend("type" = ["string", "number"]))]
pub(crate) struct Amount(serde_json::Value);

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct LimitsFile {
    /// The time limit for one request of a tool. Default: 30s.
    request_timeout: Option<Amount>,
    /// The time limit for one model call. Default: 10m.
    model_timeout: Option<Amount>,
    /// The largest response, after decompression. Default: 32MiB.
    response_size: Option<Amount>,
    /// How much of one tool result a model is shown. Default: 64KiB.
    tool_result_size: Option<Amount>,
    /// The processor time that one hook or jq filter may use. Default: 5s.
    script_time: Option<Amount>,
    /// The memory that one hook or jq filter may use. Default: 256MiB.
    script_memory: Option<Amount>,
    /// The most model calls in one run, for agents that set no `max_turns`. Default: 10.
    #[schemars(range(min = 1))]
    max_turns: Option<u32>,
    /// How deep tools and agents may call one another. Default: 4.
    #[schemars(range(min = 1, max = 16))]
    max_depth: Option<u32>,
    /// How many runs one run may start, at any depth. Default: 100.
    max_nested_runs: Option<u32>,
    /// How many tool calls the hooks of one run may make, at any depth. Default: 10000.
    max_nested_calls: Option<u32>,
    /// The largest definition file. It does not apply to tm.yaml. Default: 4MiB.
    file_size: Option<Amount>,
    /// The largest image or PDF in a conversation. Default: 20MiB.
    attachment_size: Option<Amount>,
    /// The largest OpenAPI document. Default: 64MiB.
    openapi_size: Option<Amount>,
    /// The largest request to `tm serve`. A request may also hold at most one JSON value for every 16 bytes of this limit. Default: 4MiB.
    server_request_size: Option<Amount>,
    /// The largest request that runs an agent, including its files as base64. Default: 32MiB.
    upload_size: Option<Amount>,
    /// The largest request that publishes a revision. Default: 64MiB.
    sync_size: Option<Amount>,
    /// The total size of the large requests that one `tm serve` handles at once. Beyond it, the server answers 429. Default: 128MiB.
    concurrent_request_size: Option<Amount>,
    /// How many runs one `tm serve` executes at once. Beyond that, it answers 429. Default: 256.
    #[schemars(range(min = 1))]
    concurrent_runs: Option<u32>,
    /// How many requests a minute one `tm serve` accepts from each token with the role `app`. Default: 6000.
    #[schemars(range(min = 1))]
    token_requests_per_minute: Option<u32>,
    /// How many runs a minute one `tm serve` starts for each end user of a token with the role `app`. Default: 120.
    #[schemars(range(min = 1))]
    user_runs_per_minute: Option<u32>,
    /// How many coding CLI sessions may be pending or running. Default: 8.
    live_sessions: Option<u32>,
    /// How deep sessions may nest, when the agent of one session starts another. Default: 2.
    session_depth: Option<u32>,
    /// How long a request for approval waits before it expires. Default: 7d for a run, and 15m for the start of a coding CLI.
    approval_time: Option<Amount>,
    /// How long runs are kept, such as 30d. Default: for ever.
    run_retention: Option<Amount>,
}

impl LimitsFile {
    pub(crate) fn check(self, reader: &mut Reader) -> Limits {
        let script = toolmill_script::Limits::default();
        let mut time = |key: &str, amount, default| {
            duration(reader, &format!("/limits/{key}"), amount).unwrap_or(default)
        };
        let seconds = Duration::from_secs;
        let request_timeout = time("request_timeout", self.request_timeout, seconds(30));
        let model_timeout = time("model_timeout", self.model_timeout, seconds(600));
        let compute = time("script_time", self.script_time, script.compute);
        let approval_time = self
            .approval_time
            .and_then(|it| long_duration(reader, "/limits/approval_time", &it));
        let mut bytes = |key: &str, amount, default| {
            size(reader, &format!("/limits/{key}"), amount).unwrap_or(default)
        };
        let memory = bytes("script_memory", self.script_memory, script.memory);
        Limits {
            request_timeout,
            model_timeout,
            response_size: bytes("response_size", self.response_size, 32 << 20),
            tool_result_size: bytes("tool_result_size", self.tool_result_size, 64 << 10),
            script: toolmill_script::Limits { compute, memory },
            max_turns: self.max_turns.unwrap_or(10),
            max_depth: self.max_depth.unwrap_or(4),
            max_nested_runs: self.max_nested_runs.unwrap_or(100),
            max_nested_calls: self.max_nested_calls.unwrap_or(10_000),
            file_size: bytes("file_size", self.file_size, DEFAULT_FILE_SIZE),
            attachment_size: bytes("attachment_size", self.attachment_size, 20 << 20),
            openapi_size: bytes("openapi_size", self.openapi_size, 64 << 20),
            server_request_size: bytes("server_request_size", self.server_request_size, 4 << 20),
            upload_size: bytes("upload_size", self.upload_size, 32 << 20),
            sync_size: bytes("sync_size", self.sync_size, 64 << 20),
            concurrent_request_size: bytes(
                "concurrent_request_size",
                self.concurrent_request_size,
                128 << 20,
            ),
            concurrent_runs: self.concurrent_runs.unwrap_or(256),
            token_requests_per_minute: self.token_requests_per_minute.unwrap_or(6000),
            user_runs_per_minute: self.user_runs_per_minute.unwrap_or(120),
            live_sessions: self.live_sessions.unwrap_or(8),
            session_depth: self.session_depth.unwrap_or(2),
            approval_time: approval_time.unwrap_or(seconds(900)),
            waiting_time: approval_time.unwrap_or(seconds(7 * 86_400)),
            run_retention: age(reader, "/limits/run_retention", self.run_retention),
        }
    }
}

impl Amount {
    /// The amount in the first of `units`, if it is above zero and at most `most`.
    fn in_units(&self, units: &[(&str, f64)], most: f64) -> Option<f64> {
        let text = toolmill_text::plain_text(&self.0).to_ascii_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let (_, scale) = units.iter().find(|(name, _)| *name == unit.trim())?;
        let amount = number.trim().parse::<f64>().ok()? * scale;
        (amount > 0.0 && amount <= most).then_some(amount)
    }
}

const TIME_UNITS: [(&str, f64); 7] = [
    ("", 1.0),
    ("s", 1.0),
    ("ms", 0.001),
    ("m", 60.0),
    ("min", 60.0),
    ("h", 3600.0),
    ("d", 86_400.0),
];

fn long_duration(reader: &mut Reader, pointer: &str, amount: &Amount) -> Option<Duration> {
    let seconds = amount.in_units(&TIME_UNITS, 365.0 * 86_400.0);
    let time = seconds.map(Duration::from_secs_f64);
    let message = "this is not a time above 0 and up to 365d";
    reader.or_error(pointer, time, message, "Write one like 15m, 12h or 7d.")
}

pub(crate) fn duration(
    reader: &mut Reader,
    pointer: &str,
    amount: Option<Amount>,
) -> Option<Duration> {
    let seconds = amount?.in_units(&TIME_UNITS, 86_400.0);
    let time = seconds.map(Duration::from_secs_f64);
    let message = "this is not a time above 0 and up to 24h";
    reader.or_error(pointer, time, message, "Write one like 500ms, 30s or 2m.")
}

/// Parses an age such as `30d`, `1.5d` or `1h 30m`. The unit is required: a bare 30, meant as days,
/// would delete nearly every run.
pub fn parse_age(text: &str) -> Option<Duration> {
    let as_span = || {
        let span: Span = text.parse().ok()?;
        let age = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        age.is_positive().then(|| age.unsigned_abs())
    };
    let units = [("s", 1.0), ("h", 3600.0), ("d", 86_400.0)];
    as_span().or_else(|| {
        Amount(text.into())
            .in_units(&units, 1e10)
            .map(Duration::from_secs_f64)
    })
}

/// Parses the age past which runs are deleted. `6m` is refused: meant as months, it would delete
/// nearly all.
pub fn parse_retention(text: &str) -> Option<Duration> {
    let in_minutes = Amount(text.into()).in_units(&[("m", 1.0)], f64::MAX);
    parse_age(text).filter(|_| in_minutes.is_none())
}

fn age(reader: &mut Reader, pointer: &str, amount: Option<Amount>) -> Option<Duration> {
    let age = parse_retention(&toolmill_text::plain_text(&amount?.0));
    let help = "Write one like 90min, 12h or 30d: a bare `m` could mean minutes or months.";
    reader.or_error(pointer, age, "this is not an age", help)
}

fn size(reader: &mut Reader, pointer: &str, amount: Option<Amount>) -> Option<u64> {
    const KIB: f64 = 1024.0;
    let units = [
        ("", 1.0),
        ("b", 1.0),
        ("kb", 1e3),
        ("mb", 1e6),
        ("gb", 1e9),
        ("kib", KIB),
        ("mib", KIB * KIB),
        ("gib", KIB * KIB * KIB),
    ];
    let bytes = amount?.in_units(&units, 1e12);
    let size = bytes.map(|bytes| bytes.ceil() as u64);
    let help = "Write one like 64KiB or 32MiB.";
    reader.or_error(pointer, size, "this is not a size above 0", help)
}

//! What a server takes when many costly requests come at once.

use std::sync::Arc;
use std::time::Duration;

use hyper::body::Bytes;
use hyper::{Request, StatusCode};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::client::{Client, Endpoint, start_server, tm_server};
use crate::data::{RECORDS_PER_MIB, result_has_records, sum_of_amounts};
use crate::growth::{FLAT, LINEAR, MIB, Row, Trial};
use crate::memory::{Sampler, Usage, sample};
use crate::mock::{amount, runtime};
use crate::program::Running;
use crate::report::at_most;
use crate::{Result, require, require_text};

pub const ROWS: &[Row] = &[
    ("refusal", refusal),
    ("refusals", refusals),
    ("large-mcp", large_mcp),
    ("large-rest", large_rest),
    ("compute", compute),
    ("fan-out", fan_out),
];

const TOOLS: &str = "/mcp/tools";
const MANY_RUNS: &str = "concurrent_runs: 2560";
/// A server that is stuck must fail its row, and not hold up the others for ever.
const TIMEOUT: Duration = Duration::from_secs(900);

struct Server {
    endpoint: Endpoint,
    process: Running,
}

impl Server {
    fn start(
        trial: &Trial,
        limits: &str,
        role: &str,
        path: &'static str,
        open_files: Option<usize>,
    ) -> Result<Self> {
        let (endpoint, mut serve) = tm_server(trial.stage, &trial.workspace(limits)?, role, path)?;
        if let Some(count) = open_files {
            serve = serve.under("prlimit", [format!("--nofile={count}")]);
        }
        let mut command = serve.command();
        // Each failure is in its reply too.
        command.stderr(std::process::Stdio::null());
        let process = start_server(command, endpoint.address)?;
        Ok(Self { endpoint, process })
    }

    /// Sends all requests at once, each on its own connection. `check` gets a request's place and its
    /// reply. Gives the server's peak, and whether all replies were right.
    fn burst(
        &self,
        requests: Vec<Bytes>,
        check: impl Fn(usize, StatusCode, &str) -> Result + Send + Sync + 'static,
    ) -> Result<(Usage, Result)> {
        let (count, check, path) = (requests.len(), Arc::new(check), self.endpoint.path);
        let sampler = Sampler::start(self.process.0.id())?;
        let outcomes = runtime()?.block_on(async {
            let mut clients = Vec::new();
            for _ in 0..count {
                let mut client = Client::connect(self.endpoint.clone()).await?;
                if path.starts_with("/mcp") {
                    client.shake_hands().await?;
                }
                clients.push(client);
            }
            let mut calls = JoinSet::<Result>::new();
            for (place, (mut client, body)) in clients.into_iter().zip(requests).enumerate() {
                let check = check.clone();
                calls.spawn(async move {
                    let reply = client.exchange(Request::post(path), body);
                    let (status, reply) = tokio::time::timeout(TIMEOUT, reply).await??;
                    check(place, status, str::from_utf8(&reply)?)
                });
            }
            Result::Ok(calls.join_all().await)
        })?;
        let mut peak = sampler.peak()?;
        peak.memory = peak.memory.max(self.process.peak_memory().unwrap_or(0.0));
        let errors = Vec::from_iter(outcomes.into_iter().filter_map(Result::err));
        at_most(
            &format!("Wrong replies or failures among {count}"),
            errors.len() as f64,
            0.0,
        )?;
        Ok((peak, errors.into_iter().next().map_or(Ok(()), Err)))
    }
}

fn tool_call(name: &str, arguments: Value) -> Bytes {
    let params = json!({"name": name, "arguments": arguments});
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        .to_string()
        .into()
}

/// Requires a tool call over MCP to have succeeded, with this in its text.
fn require_success(reply: &str, expected: impl ToString) -> Result {
    let result = serde_json::from_str::<Value>(reply).unwrap_or_default()["result"].take();
    let text = result["content"][0]["text"]
        .as_str()
        .filter(|_| result["isError"] != true);
    require_text(text.ok_or_else(|| format!("{reply:.500}"))?, expected)
}

/// A viewer sends lists of zeros where a text belongs. Each would be many times larger once parsed.
fn refuse(trial: &mut Trial, limits: &str, count: usize, size: usize) -> Result {
    let server = Server::start(trial, limits, "viewer", "/mcp", None)?;
    // It stays just under the size that is refused unread.
    let zeros = format!("[{}0]", "0,".repeat(size / 2 - 100));
    let request = tool_call("list_tools", json!({"search": null}));
    let request = Bytes::from(str::from_utf8(&request)?.replace("null", &zeros));
    let idle = sample(server.process.0.id()).memory;
    let (peak, outcome) = server.burst(vec![request; count], |_, status, reply| {
        let is_refused = match status.as_u16() {
            200 => reply.contains(r#""isError":true"#) || reply.contains(r#""error":{"#),
            status => [400, 413, 429].contains(&status),
        };
        require(is_refused, || format!("not refused: {status} {reply:.500}"))
    })?;
    // Starting on its first request costs a server some memory, whatever the request.
    let target = idle + 10.0 + 2.0 * (count * size) as f64 / MIB;
    trial.figure("MiB of memory", peak.memory, Some(target), LINEAR)?;
    outcome?;
    let reply = runtime()?.block_on(async {
        let mut client = Client::connect(server.endpoint.clone()).await?;
        client.shake_hands().await?;
        client
            .post(tool_call("list_tools", json!({"search": "invoice"})))
            .await
    })?;
    require_success(str::from_utf8(&reply)?, "getInvoice")
}

fn refusal(trial: &mut Trial) -> Result {
    refuse(
        trial,
        "server_request_size: 40MiB",
        1,
        trial.scaled(4 << 20),
    )
}

fn refusals(trial: &mut Trial) -> Result {
    refuse(
        trial,
        MANY_RUNS,
        trial.scaled(64),
        trial.stage.scaled(4 << 20),
    )
}

/// Each call gets other records, so that none can share another's work.
fn large(trial: &mut Trial, path: &'static str) -> Result {
    let server = Server::start(trial, MANY_RUNS, "member", path, None)?;
    let (calls, count) = (trial.scaled(16), trial.stage.scaled(10 * RECORDS_PER_MIB));
    let requests = (0..calls).map(|first| {
        let args = json!({"first": first, "count": count});
        match path {
            TOOLS => tool_call("listRecords", args),
            _ => json!({"args": args}).to_string().into(),
        }
    });
    let (peak, outcome) =
        server.burst(requests.collect(), move |first, status, reply| match path {
            // A model is shown only the start of a long result.
            TOOLS => require_success(reply, format!(r#"[{{"id":{first},"#))
                .and(require_text(reply, amount(first))),
            _ => require(
                status.is_success() && result_has_records(reply, first, count),
                || format!("not {count} records: {status} {reply:.500}"),
            ),
        })?;
    trial.figure("MiB of memory", peak.memory, None, FLAT)?;
    outcome?;
    trial.stage.mock.require_requests("tm", calls, 0)
}

fn large_mcp(trial: &mut Trial) -> Result {
    large(trial, TOOLS)
}

fn large_rest(trial: &mut Trial) -> Result {
    large(trial, "/api/v1/tools/listRecords/runs")
}

fn compute(trial: &mut Trial) -> Result {
    let server = Server::start(trial, MANY_RUNS, "member", TOOLS, None)?;
    // These steps take about 0.3 s.
    let (calls, steps) = (trial.scaled(64), trial.stage.scaled(5_000_000));
    let requests =
        (0..calls).map(|invoice| tool_call("compute", json!({"invoice": invoice, "steps": steps})));
    let state = (0..steps).fold(0, |state, step| (state * 31 + step) % 1_000_003);
    let check = move |invoice, _, reply: &str| require_success(reply, amount(invoice) + state);
    let (peak, outcome) = server.burst(requests.collect(), check)?;
    trial.figure("MiB of memory", peak.memory, None, LINEAR)?;
    outcome?;
    trial.stage.mock.require_requests("tm", calls, 0)
}

fn fan_out(trial: &mut Trial) -> Result {
    const WIDTH: usize = 16;
    let server = Server::start(trial, MANY_RUNS, "member", TOOLS, Some(1024))?;
    let runs = trial.scaled(40);
    let requests =
        (0..runs).map(|run| tool_call("fanOut", json!({"first": run * WIDTH, "count": WIDTH})));
    let (peak, outcome) = server.burst(requests.collect(), |run, _, reply| {
        require_success(reply, sum_of_amounts(run * WIDTH, WIDTH))
    })?;
    // The usual size may not reach the bound, so ten times it may take somewhat more.
    trial.figure("Processes", peak.processes as f64, Some(128.0), 2.0)?;
    trial.figure("MiB of memory", peak.memory, None, LINEAR)?;
    outcome?;
    trial.stage.mock.require_requests("tm", runs * WIDTH, 0)
}

//! Tool calls over streamable HTTP, by clients that each wait for one reply before the next call.

use std::path::Path;
use std::time::Instant;

use hyper::Request;
use hyper::body::Bytes;
use rusqlite::Connection;
use tokio::task::JoinSet;

use crate::client::{Client, Endpoint, free_address, start_server, tm_server};
use crate::program::{Program, Running, Timings, milliseconds_since};
use crate::report::{at_least, at_most, line, time};
use crate::stage::Stage;
use crate::stdio::{call, require_result};
use crate::{Result, mock, require};

pub const CLIENTS: usize = 64;

/// The time of each of one client's calls.
async fn mcp_calls(endpoint: Endpoint, calls: usize) -> Result<Vec<f64>> {
    let mut client = Client::connect(endpoint).await?;
    client.shake_hands().await?;
    let mut times = Vec::new();
    for invoice in 1..=calls {
        let started = Instant::now();
        let reply = client.post(call(invoice)).await?;
        times.push(milliseconds_since(started));
        require_result(&reply, invoice)?;
    }
    Ok(times)
}

/// The same calls with no server between, which shows what the clients and the mock can do.
async fn direct_calls(endpoint: Endpoint, calls: usize) -> Result<Vec<f64>> {
    let mut client = Client::connect(endpoint).await?;
    let mut times = Vec::new();
    for invoice in 1..=calls {
        let (started, path) = (Instant::now(), format!("/invoices/INV-{invoice}"));
        client.send(Request::get(path), Bytes::new()).await?;
        times.push(milliseconds_since(started));
    }
    Ok(times)
}

/// A server, and the times of the calls that it has answered.
pub struct Side {
    endpoint: Endpoint,
    server: Option<Running>,
    pub latencies: Timings,
    seconds: f64,
}

impl Side {
    fn new(name: &str, endpoint: Endpoint, server: Option<Program>) -> Result<Self> {
        let server = server.map(|it| start_server(it.command(), endpoint.address));
        let server = server.transpose()?;
        Ok(Self {
            endpoint,
            server,
            latencies: Timings::of(name),
            seconds: 0.0,
        })
    }

    async fn burst(&mut self, count: usize, calls: usize) -> Result {
        let (started, mut clients) = (Instant::now(), JoinSet::new());
        for _ in 0..count {
            match self.server {
                Some(_) => clients.spawn(mcp_calls(self.endpoint.clone(), calls)),
                None => clients.spawn(direct_calls(self.endpoint.clone(), calls)),
            };
        }
        for times in clients.join_all().await {
            self.latencies.samples.extend(times?);
        }
        self.seconds += started.elapsed().as_secs_f64();
        Ok(())
    }

    pub fn throughput(&self) -> f64 {
        self.latencies.samples.len() as f64 / self.seconds
    }
}

pub fn tm_side(stage: &Stage, folder: &Path) -> Result<Side> {
    let (endpoint, serve) = tm_server(stage, folder, "member", "/mcp/tools")?;
    Side::new("tm", endpoint, Some(serve))
}

pub fn toolbox_side(stage: &Stage, folder: &Path) -> Result<Side> {
    let endpoint = Endpoint::new(free_address()?, "/mcp")?;
    let port = endpoint.address.port();
    let args =
        format!("--config toolbox.yaml --disable-version-check --log-level error --port {port}");
    let serve = stage.program("toolbox", folder, &args);
    Side::new("Toolbox", endpoint, Some(serve))
}

/// Gives the sides bursts of `calls` by each of `clients` in turns, after one to warm up, and prints their figures.
pub fn compare(
    title: &str,
    sides: &mut [Side],
    (clients, calls, bursts): (usize, usize, usize),
    check: impl Fn(&str) -> Result,
) -> Result {
    let runtime = mock::runtime()?;
    for burst in 0..=bursts {
        for side in &mut *sides {
            runtime.block_on(side.burst(clients, calls))?;
            check(&side.latencies.name)?;
            if burst == 0 {
                side.latencies.samples.clear();
                side.seconds = 0.0;
            }
        }
    }
    line(&format!(
        "\n| {title} | Calls a second | Median | p99 | Peak memory |\n|---|---|---|---|---|"
    ))?;
    for side in sides {
        let [median, p99] = [50, 99].map(|percent| time(side.latencies.percentile(percent)));
        let memory = side.server.as_ref().map(Running::peak_memory).transpose()?;
        let memory = memory.map_or(String::new(), |it| format!("{it:.1} MiB"));
        let (name, rate) = (&side.latencies.name, side.throughput());
        line(&format!(
            "| {name} | {rate:.0} | {median} | {p99} | {memory} |"
        ))?;
    }
    line("")
}

pub fn measure(stage: &Stage) -> Result {
    let folder = stage.workspace("load")?;
    let direct = Side::new(
        "The mock alone",
        Endpoint::new(stage.mock.address, "")?,
        None,
    )?;
    let toolbox = toolbox_side(stage, &stage.peers("load-peers")?)?;
    let mut sides = [tm_side(stage, &folder)?, toolbox, direct];
    let (calls, bursts) = (stage.scaled(200), stage.scaled(5));
    let title = format!("Tool calls over HTTP MCP, {CLIENTS} clients");
    compare(&title, &mut sides, (CLIENTS, calls, bursts), |name| {
        stage.mock.require_requests(name, CLIENTS * calls, 0)
    })?;
    let store = Connection::open(folder.join(".tm/store.db"))?;
    let stored: i64 = store.query_row("SELECT count(*) FROM runs", [], |row| row.get(0))?;
    let made = CLIENTS * calls * (bursts + 1);
    require(stored == made as i64, || {
        format!("tm stored {stored} of {made} runs")
    })?;

    let [tm, toolbox, _] = &sides;
    let rate = tm.throughput() / toolbox.throughput();
    at_least("Times Toolbox's throughput", rate, 2.0)?;
    let p99 = tm.latencies.percentile(99) / toolbox.latencies.percentile(99);
    at_most("p99 over Toolbox's", p99, 1.0)
}

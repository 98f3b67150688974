//! Tool calls over streamable HTTP, by clients that each wait for one reply before the next call.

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

const CLIENTS: usize = 64;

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

struct Side {
    endpoint: Endpoint,
    server: Option<Running>,
    latencies: Timings,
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

    async fn burst(&mut self, calls: usize) -> Result {
        let (started, mut clients) = (Instant::now(), JoinSet::new());
        for _ in 0..CLIENTS {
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

    fn throughput(&self) -> f64 {
        self.latencies.samples.len() as f64 / self.seconds
    }
}

fn tm_side(stage: &Stage, folder: &std::path::Path) -> Result<Side> {
    let (endpoint, serve) = tm_server(stage, folder, "member", "/mcp/tools")?;
    Side::new("tm", endpoint, Some(serve))
}

fn toolbox_side(stage: &Stage) -> Result<Side> {
    let endpoint = Endpoint::new(free_address()?, "/mcp")?;
    let port = endpoint.address.port();
    let args =
        format!("--config toolbox.yaml --disable-version-check --log-level error --port {port}");
    let serve = stage.program("toolbox", &stage.peers("load-peers")?, &args);
    Side::new("Toolbox", endpoint, Some(serve))
}

pub fn measure(stage: &Stage) -> Result {
    let folder = stage.workspace("load")?;
    let direct = Side::new(
        "The mock alone",
        Endpoint::new(stage.mock.address, "")?,
        None,
    )?;
    let mut sides = [tm_side(stage, &folder)?, toolbox_side(stage)?, direct];
    let (calls, bursts, runtime) = (stage.scaled(200), stage.scaled(5), mock::runtime()?);
    for burst in 0..=bursts {
        for side in &mut sides {
            runtime.block_on(side.burst(calls))?;
            (stage.mock).require_requests(&side.latencies.name, CLIENTS * calls, 0)?;
            if burst == 0 {
                side.latencies.samples.clear();
                side.seconds = 0.0;
            }
        }
    }
    let store = Connection::open(folder.join(".tm/store.db"))?;
    let stored: i64 = store.query_row("SELECT count(*) FROM runs", [], |row| row.get(0))?;
    let made = CLIENTS * calls * (bursts + 1);
    require(stored == made as i64, || {
        format!("tm stored {stored} of {made} runs")
    })?;

    line(&format!(
        "\n| Tool calls over HTTP MCP, {CLIENTS} clients | Calls a second | Median | p99 | Peak memory |\n|---|---|---|---|---|"
    ))?;
    for side in &sides {
        let [median, p99] = [50, 99].map(|percent| time(side.latencies.percentile(percent)));
        let memory = side.server.as_ref().map(Running::peak_memory).transpose()?;
        let memory = memory.map_or(String::new(), |it| format!("{it:.1} MiB"));
        let (name, rate) = (&side.latencies.name, side.throughput());
        line(&format!(
            "| {name} | {rate:.0} | {median} | {p99} | {memory} |"
        ))?;
    }
    line("")?;
    let [tm, toolbox, _] = &sides;
    let rate = tm.throughput() / toolbox.throughput();
    at_least("Times Toolbox's throughput", rate, 2.0)?;
    let p99 = tm.latencies.percentile(99) / toolbox.latencies.percentile(99);
    at_most("p99 over Toolbox's", p99, 1.0)
}

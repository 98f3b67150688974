//! An MCP server on stdio, from its start to the first tool result.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Instant;

use serde_json::{Value, json};

use crate::mock::amount;
use crate::program::{Program, Running, Timings, milliseconds_since};
use crate::report::{at_least, table};
use crate::stage::Stage;
use crate::{Result, require};

/// The newest revision that both servers speak.
pub const REVISION: &str = "2025-11-25";
pub const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

pub fn initialize() -> String {
    let client = json!({"name": "bench", "version": "1"});
    let params = json!({"protocolVersion": REVISION, "capabilities": {}, "clientInfo": client});
    json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}).to_string()
}

/// The invoice's number is also the request's id.
pub fn call(invoice: usize) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":{invoice},"method":"tools/call","params":{{"name":"getInvoice","arguments":{{"id":"INV-{invoice}"}}}}}}"#
    )
}

pub fn require_result(reply: &[u8], invoice: usize) -> Result {
    let reply: Value = serde_json::from_slice(reply)?;
    let text = reply["result"]["content"][0]["text"].as_str();
    let is_right = reply["id"] == invoice
        && reply["result"]["isError"] != true
        && text.is_some_and(|it| it.contains(&amount(invoice).to_string()));
    require(is_right, || format!("not invoice {invoice}: {reply}"))
}

fn first_result(program: &Program, timings: &mut Timings) -> Result {
    let mut command = program.command();
    (command.stdin(Stdio::piped()).stdout(Stdio::piped())).stderr(Stdio::null());
    let started = Instant::now();
    let mut server = Running(command.spawn()?);
    let mut input = server.0.stdin.take().ok_or("no stdin")?;
    let mut replies = BufReader::new(server.0.stdout.take().ok_or("no stdout")?).lines();
    input.write_all(format!("{}\n", initialize()).as_bytes())?;
    replies.next().ok_or("no greeting")??;
    input.write_all(format!("{INITIALIZED}\n{}\n", call(7)).as_bytes())?;
    let reply = replies.next().ok_or("no result")??;
    timings.samples.push(milliseconds_since(started));
    timings.memory = timings.memory.max(server.peak_memory()?);
    drop(input);
    server.0.wait()?;
    require_result(reply.as_bytes(), 7)
}

pub fn measure(stage: &Stage) -> Result {
    let peers = stage.peers("stdio-peers")?;
    let programs = [
        stage.tm(&stage.workspace("stdio")?, "mcp --tools"),
        stage.program(
            "toolbox",
            &peers,
            "--config toolbox.yaml --disable-version-check --stdio",
        ),
    ];
    let mut timings = ["tm", "Toolbox"].map(Timings::of);
    for round in 0..=stage.scaled(100) {
        for (program, timings) in programs.iter().zip(&mut timings) {
            first_result(program, timings)?;
            stage.mock.require_requests(&timings.name, 1, 0)?;
            if round == 0 {
                timings.samples.clear();
            }
        }
    }
    table("MCP on stdio, start to first result", &timings)?;
    let [tm, toolbox] = &timings;
    at_least("Times Toolbox's speed", toolbox.median() / tm.median(), 5.0)
}

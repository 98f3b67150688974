//! What runs that wait for a person cost a server, and how quickly it continues them.

use std::ops::Range;
use std::time::{Duration, Instant};

use hyper::Request;
use hyper::body::Bytes;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::client::{Client, Endpoint, start_server, tm_server};
use crate::memory::sample;
use crate::mock::runtime;
use crate::program::Running;
use crate::report::{at_most, line};
use crate::stage::Stage;
use crate::{Result, require};

const CLIENTS: usize = 16;
/// The server looks for due runs several times in this span.
const IDLE: Duration = Duration::from_secs(3);

fn idle_memory(server: &Running) -> f64 {
    std::thread::sleep(IDLE);
    sample(server.0.id()).memory
}

/// Posts each body to its path, and gives the replies.
async fn post_all(endpoint: &Endpoint, requests: Vec<(String, Value)>) -> Result<Vec<Value>> {
    let mut clients = JoinSet::new();
    for share in requests.chunks(requests.len().div_ceil(CLIENTS)) {
        let (mut client, share) = (Client::connect(endpoint.clone()).await?, share.to_vec());
        clients.spawn(async move {
            let mut replies = Vec::new();
            for (path, body) in share {
                let reply = client
                    .send(Request::post(path), body.to_string().into())
                    .await?;
                replies.push(serde_json::from_slice(&reply)?);
            }
            Result::<Vec<Value>>::Ok(replies)
        });
    }
    Ok(clients
        .join_all()
        .await
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .concat())
}

/// Starts a run for each of `numbers`, and gives the ids of the approvals that they wait for.
async fn start_runs(endpoint: &Endpoint, numbers: Range<usize>) -> Result<Vec<String>> {
    let request = |number| {
        (
            endpoint.path.to_owned(),
            json!({"input": format!("Is INV-{number} paid?")}),
        )
    };
    let approval = |reply: Value| match reply["approvals"][0].as_str() {
        Some(id) => Ok(id.to_owned()),
        None => Err(format!("it does not wait: {reply}").into()),
    };
    post_all(endpoint, numbers.map(request).collect())
        .await?
        .into_iter()
        .map(approval)
        .collect()
}

async fn has_run(client: &mut Client, status: &str) -> Result<bool> {
    let request = Request::get(format!("/api/v1/runs?limit=1&status={status}"));
    let listed: Value = serde_json::from_slice(&client.send(request, Bytes::new()).await?)?;
    Ok(listed["count"] != 0)
}

async fn approve_all(endpoint: &Endpoint, ids: &[String]) -> Result {
    let request = |id| {
        (
            format!("/api/v1/approvals/{id}/decision"),
            json!({"approve": true}),
        )
    };
    post_all(endpoint, ids.iter().map(request).collect()).await?;
    let (mut client, started) = (Client::connect(endpoint.clone()).await?, Instant::now());
    while has_run(&mut client, "waiting").await? || has_run(&mut client, "running").await? {
        require(started.elapsed().as_secs() < 900, || {
            "the runs did not end".to_owned()
        })?;
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    require(!has_run(&mut client, "error").await?, || {
        "a run failed".to_owned()
    })
}

pub fn measure(stage: &Stage) -> Result {
    let folder = stage.workspace("waiting")?;
    let settings = std::fs::read_to_string(folder.join("tm.yaml"))?;
    std::fs::write(
        folder.join("tm.yaml"),
        settings + "approvals: {getInvoice: true}\n",
    )?;
    let (endpoint, serve) = tm_server(stage, &folder, "admin", "/api/v1/agents/clerk/runs")?;
    let restart = || start_server(serve.command(), endpoint.address);
    let (runtime, few, all) = (runtime()?, stage.scaled(1000), stage.scaled(10_000));

    // The first start also publishes the workspace.
    drop(restart()?);
    let server = restart()?;
    let new_and_empty = idle_memory(&server);
    stage.mock.take_counts();
    let mut ids = runtime.block_on(start_runs(&endpoint, 0..few))?;
    let after_few = idle_memory(&server);
    ids.extend(runtime.block_on(start_runs(&endpoint, few..all))?);
    let after_all = idle_memory(&server);
    stage.mock.require_requests("tm", 0, all)?;
    drop(server);
    let server = restart()?;
    let new_and_full = idle_memory(&server);

    line("\n| An idle server | Memory |\n|---|---|")?;
    for (name, memory) in [
        ("Just started, with no run".to_owned(), new_and_empty),
        (
            format!("Just started, with {all} waiting runs"),
            new_and_full,
        ),
        (format!("After it has set {few} runs aside"), after_few),
        (format!("After it has set {all} runs aside"), after_all),
    ] {
        line(&format!("| {name} | {memory:.1} MiB |"))?;
    }
    line("")?;
    at_most(
        "MiB that waiting runs add",
        new_and_full - new_and_empty,
        1.0,
    )?;

    let started = Instant::now();
    runtime.block_on(approve_all(&endpoint, &ids))?;
    // Each run has made its call once, and has asked the model only for its answer.
    stage.mock.require_requests("tm", all, all)?;
    let seconds = started.elapsed().as_secs_f64();
    line(&format!(
        "- {all} runs were approved and finished in {seconds:.1} s"
    ))
}

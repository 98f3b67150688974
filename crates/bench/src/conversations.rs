//! Streamed conversations of an application, at /v1/chat/completions.

use std::time::{Duration, Instant};

use hyper::body::Bytes;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::client::{Client, Endpoint, start_server, tm_server};
use crate::gateway::model::{self, Events};
use crate::memory::Sampler;
use crate::mock::{amount, first_number, runtime};
use crate::program::{Timings, milliseconds_since};
use crate::report::{at_most, line, table};
use crate::stage::Stage;
use crate::{Result, require};

pub const MODEL_PATH: &str = "/app/v1/chat/completions";
const PATH: &str = "/v1/chat/completions";
const TURNS: usize = 5;
/// A turn then takes two seconds, so that all conversations stream at once.
const BETWEEN_CHUNKS: Duration = Duration::from_millis(50);

const SETTINGS: &str = r#"services:
  billing: {base_url: "{{ env.MOCK_URL }}"}
providers:
  mock: {kind: openai-chat, base_url: "{{ env.MOCK_URL }}/app/v1", retries: 0}
presets:
  default: {provider: mock, model: instant}
limits: {concurrent_runs: 2560, token_requests_per_minute: 100000, user_runs_per_minute: 100000}
"#;

const TOOL: &str = r#"description: Get an invoice.
parameters: {properties: {id: {type: string}, note: {type: string}}}
request: {service: billing, path: "/invoices/{{ args.id }}"}
"#;

/// Answers `Say INV-N` at once. For `Is INV-N paid?` it takes its time, calls the tool first, and insists on
/// the result of the turn before.
pub fn reply(request: &str) -> Option<Events> {
    if let Some((_, rest)) = request.rsplit_once("Say INV-") {
        return Some(model::streamed(first_number(rest)?, true));
    }
    let (earlier, latest) = request.rsplit_once("Is INV-")?;
    let number = first_number(latest)?;
    let has_result_of =
        |text: &str, number| text.contains(&format!(r#"amount\":{}"#, amount(number)));
    let has_earlier = number % TURNS == 0 || has_result_of(earlier, number - 1);
    has_earlier
        .then(|| model::streamed(number, has_result_of(latest, number)).paced(BETWEEN_CHUNKS))
}

fn request(user: usize, messages: &[Value]) -> Bytes {
    let user = format!("user-{user}");
    let body = json!({"model": "clerk", "user": user, "stream": true, "messages": messages});
    body.to_string().into()
}

/// Fails unless the text of `stream` is the answer about the invoice `number`.
fn require_answer(stream: &str, number: usize) -> Result<String> {
    let chunks = stream
        .lines()
        .filter_map(|line| line.strip_prefix("data: "));
    let chunks = chunks.filter_map(|data| serde_json::from_str::<Value>(data).ok());
    let piece = |chunk: Value| Some(chunk["choices"][0]["delta"]["content"].as_str()?.to_owned());
    let text = String::from_iter(chunks.filter_map(piece));
    require(text == model::answer(number), || {
        format!("not the answer: {stream:.1000}")
    })?;
    Ok(text)
}

async fn first_token(client: &mut Client, number: usize) -> Result<f64> {
    let body = request(
        0,
        &[json!({"role": "user", "content": format!("Say INV-{number}")})],
    );
    let (started, mut first) = (Instant::now(), None);
    let stream = client.stream(body, |so_far| {
        if first.is_none() && so_far.contains(r#""content":"INV"#) {
            first = Some(milliseconds_since(started));
        }
    });
    require_answer(&stream.await?, number)?;
    Ok(first.ok_or("no first token")?)
}

async fn converse(endpoint: Endpoint, user: usize) -> Result {
    let (mut client, mut messages) = (Client::connect(endpoint).await?, Vec::new());
    for number in user * TURNS..(user + 1) * TURNS {
        messages.push(json!({"role": "user", "content": format!("Is INV-{number} paid?")}));
        let stream = client.stream(request(user, &messages), |_| {}).await?;
        messages.push(json!({"role": "assistant", "content": require_answer(&stream, number)?}));
    }
    Ok(())
}

pub fn measure(stage: &Stage, is_usual_size: bool) -> Result {
    let folder = stage.workspace("conversations")?;
    std::fs::write(folder.join("tm.yaml"), SETTINGS)?;
    std::fs::write(folder.join("tools/getInvoice.yaml"), TOOL)?;
    let (endpoint, serve) = tm_server(stage, &folder, "app --runs clerk", PATH)?;
    let server = start_server(serve.command(), endpoint.address)?;
    let runtime = runtime()?;

    let mut timings = ["The mock model itself", "Through tm"].map(Timings::of);
    runtime.block_on(async {
        let direct = Client::connect(Endpoint::new(stage.mock.address, MODEL_PATH)?).await?;
        let mut clients = [direct, Client::connect(endpoint.clone()).await?];
        for number in 0..stage.scaled(500) {
            for (client, timings) in clients.iter_mut().zip(&mut timings) {
                timings.samples.push(first_token(client, number).await?);
            }
        }
        Result::Ok(())
    })?;
    timings[1].memory = server.peak_memory()?;
    table("Time to the first token, one client", &timings)?;
    at_most(
        "ms that tm adds",
        timings[1].median() - timings[0].median(),
        5.0,
    )?;

    let mut first = 1;
    for count in [200, 2000]
        .into_iter()
        .take(if is_usual_size { 1 } else { 2 })
    {
        let users = first..first + stage.scaled(count);
        first = users.end;
        stage.mock.take_counts();
        let (sampler, started) = (Sampler::start(server.0.id())?, Instant::now());
        let outcomes = runtime.block_on(async {
            let all = users.clone().map(|user| converse(endpoint.clone(), user));
            JoinSet::from_iter(all).join_all().await
        });
        let memory = sampler.peak()?.memory.max(server.peak_memory()?);
        outcomes.into_iter().collect::<Result>()?;
        let runs = users.len() * TURNS;
        stage.mock.require_requests("tm", runs, 2 * runs)?;
        let (what, seconds) = (users.len(), started.elapsed().as_secs_f64());
        line(&format!(
            "- {what} conversations of {TURNS} turns took {seconds:.1} s"
        ))?;
        at_most("MiB of memory", memory, 150.0 * count as f64 / 200.0)?;
    }
    Ok(())
}

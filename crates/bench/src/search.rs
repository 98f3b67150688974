//! A search of many documents, once they are indexed.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use serde_json::json;

use crate::client::{Client, start_server, tm_server};
use crate::data::noise;
use crate::mock::runtime;
use crate::program::{Contender, Running, Timings, milliseconds_since, race};
use crate::report::{at_most, line, table, time};
use crate::stage::Stage;
use crate::stdio::{INITIALIZED, initialize};
use crate::{Result, require_text};

const VOCABULARY: f64 = 50_000.0;
const SECTIONS: usize = 4;
const SECTION_WORDS: usize = 120;

/// A made-up word. As in a real language, the word of rank n comes about 1/n as often as the first.
fn word(document: usize, place: usize) -> String {
    let share = (noise((document, place)) % 1_000_000) as f64 / 1e6;
    let rank = VOCABULARY.powf(share) as usize;
    let syllable = |at: usize| {
        let pick = noise((rank, at));
        [b"bdfgklmnprtvz"[pick % 13], b"aiou"[pick / 13 % 4]].map(char::from)
    };
    (0..2 + rank.ilog10() as usize / 2)
        .flat_map(syllable)
        .collect()
}

fn words(document: usize, places: std::ops::Range<usize>) -> String {
    Vec::from_iter(places.map(|place| word(document, place))).join(" ")
}

fn file(document: usize) -> String {
    format!("{}/page-{document}.md", document / 100)
}

fn write_document(folder: &Path, document: usize) -> Result {
    let section = |number: usize| {
        let start = number * SECTION_WORDS;
        let (heading, text) = (start..start + 3, start + 3..start + SECTION_WORDS);
        format!(
            "## {}\n\n{}.\n\n",
            words(document, heading),
            words(document, text)
        )
    };
    let path = folder.join("docs").join(file(document));
    fs::create_dir_all(path.parent().ok_or("no folder")?)?;
    Ok(fs::write(
        path,
        String::from_iter((0..SECTIONS).map(section)),
    )?)
}

/// Twelve words in a row of a document, common ones among them. The document must be found.
fn query(document: usize) -> String {
    words(document, 20..32)
}

/// Times `ask`, which sends an MCP message and gives the reply, for documents all over the folder.
fn time_searches(
    name: &str,
    (documents, searches): (usize, usize),
    mut ask: impl FnMut(String) -> Result<String>,
) -> Result<Timings> {
    let mut timings = Timings::of(name);
    for round in 0..=searches {
        let document = noise(round) % documents;
        let params = json!({"name": "searchDocs", "arguments": {"query": query(document)}});
        let call =
            json!({"jsonrpc": "2.0", "id": round + 1, "method": "tools/call", "params": params});
        let started = Instant::now();
        let reply = ask(call.to_string())?;
        // The first may build the index.
        timings
            .samples
            .extend((round > 0).then(|| milliseconds_since(started)));
        require_text(&reply, file(document))?;
    }
    Ok(timings)
}

fn published(stage: &Stage, folder: &Path, sizes: (usize, usize)) -> Result<Timings> {
    let (endpoint, serve) = tm_server(stage, folder, "member", "/mcp/tools")?;
    let (server, runtime) = (start_server(serve.command(), endpoint.address)?, runtime()?);
    let mut client = runtime.block_on(Client::connect(endpoint))?;
    runtime.block_on(client.shake_hands())?;
    let mut timings = time_searches("Published, over HTTP MCP", sizes, |call| {
        Ok(String::from_utf8(
            runtime.block_on(client.post(call))?.into(),
        )?)
    })?;
    timings.memory = server.peak_memory()?;
    Ok(timings)
}

fn local(stage: &Stage, folder: &Path, sizes: (usize, usize)) -> Result<Timings> {
    let mut command = stage.tm(folder, "mcp --tools").command();
    let mut server = Running(
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?,
    );
    let mut input = server.0.stdin.take().ok_or("no stdin")?;
    let mut replies = BufReader::new(server.0.stdout.take().ok_or("no stdout")?).lines();
    let mut ask = |message: String| -> Result<String> {
        input.write_all(format!("{message}\n").as_bytes())?;
        Ok(replies.next().ok_or("no reply")??)
    };
    ask(format!("{}\n{INITIALIZED}", initialize()))?;
    let mut timings = time_searches("Local files, over MCP on stdio", sizes, ask)?;
    timings.memory = server.peak_memory()?;
    Ok(timings)
}

pub fn measure(stage: &Stage) -> Result {
    let folder = stage.copy("search", "search")?;
    let sizes @ (documents, _) = (stage.scaled(10_000), stage.scaled(300));
    (0..documents).try_for_each(|document| write_document(&folder, document))?;
    let mut program = stage.tm(&folder, "test-tool searchDocs");
    program.args.push(format!("query={}", query(7)));
    let (first, memory) = program.run_weighed()?;
    let [cold] = race([Contender {
        name: "Local files, by a new process".to_owned(),
        program,
        rounds: stage.scaled(100),
        check: Box::new(|printed| require_text(printed, file(7))),
    }])?;
    let timings = [
        published(stage, &folder, sizes)?,
        local(stage, &folder, sizes)?,
        cold,
    ];
    table(&format!("A search of {documents} documents"), &timings)?;
    for timings in &timings[..2] {
        at_most(&format!("{}, in ms", timings.name), timings.median(), 20.0)?;
    }
    let indexing = time(first.milliseconds);
    line(&format!(
        "- The first search made the index in {indexing}, with {memory:.1} MiB"
    ))
}

//! Commands that read the store, when it holds few runs and when it holds a million.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rusqlite::Connection;
use serde_json::Value;

use crate::mock::amount;
use crate::program::{Contender, Program, race};
use crate::report::{at_most, line, table, time};
use crate::stage::Stage;
use crate::{Result, require};

const BUDGETS: &str = "
budgets:
  - {scope: workspace, period: month, tokens: 1000000000000}
  - {scope: user, period: month, tokens: 1000000000000}
  - {scope: agent, period: day, tokens: 1000000000000}
";

/// The id that fill.sql gives its 500th run.
const OLD_RUN: &str = "00000000000000000000000500";

/// Searches, each with the number of runs that it lists. fill.sql says where the words are.
const SEARCHES: [(&str, u64); 9] = [
    ("--search inv-7", 20),
    ("--search formerly", 20),
    ("--search ref-0000500", 1),
    ("--search 00000000000000000000000500", 1),
    ("--search zeppelin", 0),
    ("--search zq", 0),
    ("--search 9f8e7d6c5b4a3210", 0),
    ("--search inv-7 --user nobody", 0),
    ("--called nothing", 0),
];

/// The variable with the URL of an empty PostgreSQL database, on which the searches are timed too.
const POSTGRES_URL: &str = "BENCH_POSTGRES_URL";

/// A workspace whose store has `count` copies of three real runs, with their ledger and log.
fn filled(stage: &Stage, count: usize) -> Result<PathBuf> {
    let folder = stage.workspace(&format!("stored-{count}"))?;
    let settings = folder.join("tm.yaml");
    fs::write(&settings, fs::read_to_string(&settings)? + BUDGETS)?;
    stage.tm(&folder, "test-chat clerk INV-7").run()?;
    stage.tm(&folder, "test-tool getInvoice id=INV-7").run()?;
    let failure = stage.tm(&folder, "test-tool getInvoice id=none").run();
    require(failure.is_err(), || {
        "an unknown invoice was found".to_owned()
    })?;
    stage.mock.require_requests("tm", 3, 2)?;

    let file = folder.join(".tm/store.db");
    let fill = include_str!("fill.sql").replace(":count", &count.to_string());
    Connection::open(&file)?.execute_batch(&fill)?;
    let size = fs::metadata(file)?.len() >> 20;
    line(&format!("\nThe store of {count} runs has {size} MiB."))?;
    Ok(folder)
}

/// Times the searches on one store. `tm` gives the program for some arguments.
fn search(stage: &Stage, store: &str, tm: impl Fn(&str) -> Program) -> Result {
    let first = tm("runs --search zeppelin").run()?.milliseconds;
    line(&format!(
        "\nOn {store}, the first search builds the index in {}.",
        time(first)
    ))?;
    let mut timings = Vec::new();
    for (filters, count) in SEARCHES {
        timings.extend(race([Contender {
            name: format!("`tm runs {filters}`, {store}"),
            program: tm(&format!("runs {filters} --json")),
            rounds: stage.scaled(30),
            check: Box::new(move |printed| {
                let reply: Value = serde_json::from_str(printed)?;
                require(reply["count"] == count, || {
                    format!("the count is not {count} in {printed:.2000}")
                })
            }),
        }])?);
    }
    table(&format!("Searches of the large store on {store}"), &timings)?;
    let slowest = timings.iter().map(|it| it.median()).fold(0.0, f64::max);
    at_most(
        &format!("The slowest search on {store}, in ms"),
        slowest,
        100.0,
    )
}

/// Copies the store of `folder` to PostgreSQL, and times the searches there.
fn search_postgres(stage: &Stage, folder: &Path) -> Result {
    let Ok(url) = std::env::var(POSTGRES_URL) else {
        return line(&format!(
            "\nPostgreSQL is left out, since {POSTGRES_URL} is not set."
        ));
    };
    let tm = |args: &str| {
        stage
            .tm(folder, args)
            .under("env", [format!("TM_DATABASE_URL={url}")])
    };
    let mut export = stage.tm(folder, "store export").command();
    let mut export = export.stdout(Stdio::piped()).spawn()?;
    let rows = export.stdout.take().ok_or("the export has no output")?;
    let import = tm("store import -").command().stdin(rows).output()?;
    require(export.wait()?.success() && import.status.success(), || {
        format!(
            "the store was not copied: {}",
            String::from_utf8_lossy(&import.stderr)
        )
    })?;
    // After an import, autovacuum would take both cores for minutes.
    let vacuum = format!("--analyze --quiet --dbname {url}");
    stage.program("vacuumdb", folder, &vacuum).run()?;
    search(stage, "PostgreSQL", tm)
}

pub fn measure(stage: &Stage) -> Result {
    let counts = [1000, stage.scaled(1_000_000)];
    let folders = [filled(stage, counts[0])?, filled(stage, counts[1])?];
    let answer = format!("INV-7 is paid: {} cents.", amount(7));
    let commands: [(&str, &str, Value); 13] = [
        ("runs", "/count", 20.into()),
        ("runs --agent clerk", "/runs/19/name", "clerk".into()),
        ("runs --status error", "/runs/19/status", "error".into()),
        ("runs --user user-3", "/runs/19/userId", "user-3".into()),
        // Without an index, these would read every run.
        ("runs --agent nobody", "/count", 0.into()),
        ("runs --status cancelled", "/count", 0.into()),
        ("runs --user nobody", "/count", 0.into()),
        ("runs --agent clerk --status error", "/count", 0.into()),
        ("runs --user user-3 --status cancelled", "/count", 0.into()),
        ("runs --user user-3 --agent nobody", "/count", 0.into()),
        ("runs --user nobody --agent clerk", "/count", 0.into()),
        (&format!("inspect {OLD_RUN}"), "/debugId", OLD_RUN.into()),
        // Checks three budgets before each of its two model calls.
        (
            "test-chat clerk INV-7 --user user-3",
            "/answer",
            answer.into(),
        ),
    ];
    let mut pairs = Vec::new();
    for (command, pointer, expected) in &commands {
        let chats = usize::from(command.starts_with("test-chat"));
        pairs.push(race([0, 1].map(|size| Contender {
            name: format!("`tm {command}`, {} runs", counts[size]),
            program: stage.tm(&folders[size], &format!("{command} --json")),
            rounds: stage.scaled(30),
            check: Box::new(move |printed| {
                let reply: Value = serde_json::from_str(printed)?;
                require(reply.pointer(pointer) == Some(expected), || {
                    format!("{pointer} is not {expected} in {printed:.2000}")
                })?;
                stage.mock.require_requests("It", chats, 2 * chats)
            }),
        }))?);
    }
    table("By the size of the store", pairs.iter().flatten())?;
    for ((command, ..), [few, many]) in commands.iter().zip(&pairs) {
        let what = format!("`tm {command}`, the large store's time over the small one's");
        at_most(&what, many.median() / few.median(), 2.0)?;
    }
    search(stage, "SQLite", |args| stage.tm(&folders[1], args))?;
    search_postgres(stage, &folders[1])
}

//! `tm test`.

use std::time::{Duration, Instant};

use serde_json::json;
use toolmill_api::testing::Mode;
use toolmill_api::{Outcome, Reply, Result};
use toolmill_runtime::Gatherer;
use toolmill_suite::{
    TestOptions, check_drift, check_fakes, junit, markdown, prune_test_files, run_tests,
};

use super::output::{Output, finish, hint, print, warn_all};
use super::style::{or_else, safe, when};
use super::test_arguments::Test;
use super::test_view::{render, render_drift};
use super::{CommandContext, init, interruption, live};

pub async fn run(cmd: &CommandContext, test: &Test) -> Result<Output> {
    if test.prune {
        let pruned = prune_test_files(&cmd.request()?)?;
        let lines = pruned.iter().map(|file| format!("Deleted {file}\n"));
        let none = "Every recording and snapshot belongs to a case.\n";
        let text = or_else(lines.collect(), none);
        let reply = Reply::success(json!({"pruned": pruned}));
        return Ok(Output::text(reply, safe(&text)));
    }
    if test.drift || test.check_fakes {
        let (cx, options) = (live::quiet(cmd)?, options(test));
        let report = if test.drift {
            check_drift(&cx, &options).await?
        } else {
            check_fakes(&cx, &options).await?
        };
        let text = render_drift(&report);
        let outcome = Outcome::of(&report.error);
        return Ok(Output::text(Reply::new(outcome, report), text));
    }
    if !test.watch {
        return run_once(cmd, test).await;
    }
    let mut files = Gatherer::new(cmd.request()?.workspace.root());
    let stop = interruption();
    while !stop.is_cancelled() {
        files.look_again();
        let seen = files.test_stamp();
        finish(run_once(cmd, test).await, false);
        hint("Waiting for a change. Ctrl-C ends it.");
        stop.run_until_cancelled(next_change(&mut files, seen))
            .await;
    }
    Ok(Output::streamed())
}

/// Waits until the files' stamp is no longer the one `seen`.
async fn next_change(files: &mut Gatherer, seen: u64) {
    let mut next_look = Instant::now();
    while files.test_stamp() == seen {
        tokio::time::sleep(Duration::from_millis(300)).await;
        // A file that was missing may be there now. Finding out reads every definition, so it is rare.
        let now = Instant::now();
        if now >= next_look {
            files.look_again();
            next_look = now + now.elapsed() * 30;
        }
    }
}

fn options(test: &Test) -> TestOptions {
    TestOptions {
        filter: test.filter.clone(),
        mode: match test {
            Test { record: true, .. } => Mode::Record,
            Test { refresh: true, .. } => Mode::Refresh,
            Test { replay: true, .. } => Mode::Replay,
            Test { live: true, .. } => Mode::Live,
            _ => Mode::Auto,
        },
        update: test.update,
        allow_writes: test.allow_writes,
        fixtures: test.fixtures,
        jobs: test.jobs.map(|jobs| jobs.get().into()),
        shard: test.shard,
        baseline: test.baseline.clone(),
    }
}

async fn run_once(cmd: &CommandContext, test: &Test) -> Result<Output> {
    let started = Instant::now();
    let report = run_tests(&live::quiet(cmd)?, options(test)).await?;
    warn_all(&report.warnings);
    let text = render(&report, started);
    let as_xml = test.junit.as_ref().map(|path| (path, junit(&report.cases)));
    let as_markdown = test.markdown.as_ref().map(|path| (path, markdown(&report)));
    for (path, written) in as_xml.into_iter().chain(as_markdown) {
        // The results are shown even if their file cannot be written.
        init::write(path, written).inspect_err(|_| print(when(!cmd.json, &text)))?;
    }
    // As JSON, a large suite's report takes more memory than its cases did.
    let fields = cmd.json.then_some(&report);
    Ok(Output::report(Reply::new(report.outcome(), fields), text))
}

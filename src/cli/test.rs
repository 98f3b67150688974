//! `tm test`.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use toolmill_suite::{CaseReport, Source, junit};
use toolmill_text::{elapsed_ms, human_duration};
use toolmill_workbench::{Gatherer, Mode, Reply, Result, SuiteReport, TestOptions};

use super::live::{self, View};
use super::output::{Shown, finish, tell, warn};
use super::style::{BAD, BOLD, DIM, GOOD, WARN, cell, indent, items, paint, safe};
use super::test_arguments::Test;
use super::{Desk, init, interruption};

pub async fn run(desk: &Desk, test: &Test) -> Result<Shown> {
    if test.prune {
        let done = desk.session()?.prune_test_files()?;
        let mut text: String = items(&done["pruned"])
            .iter()
            .map(|it| format!("Deleted {}\n", cell(it)))
            .collect();
        if text.is_empty() {
            text += "Every recording and snapshot belongs to a case.\n";
        }
        return Ok(Shown::text(Reply::success(done), safe(&text)));
    }
    if test.drift {
        let reply = live::watch(desk.session()?, View::Quiet)
            .check_drift(&options(test))
            .await?;
        let text = render_drift(&reply.body);
        return Ok(Shown::text(reply, text));
    }
    if !test.watch {
        return once(desk, options(test), test.junit.as_deref()).await;
    }
    let mut files = Gatherer::new(desk.session()?.workspace().root());
    let stop = interruption();
    while !stop.is_cancelled() {
        files.look_again();
        let seen = files.test_stamp();
        finish(
            once(desk, options(test), test.junit.as_deref()).await,
            false,
        );
        tell(&paint(DIM, "Waiting for a change. Ctrl-C ends it."));
        stop.run_until_cancelled(change(&mut files, seen)).await;
    }
    Ok(Shown::text(Reply::success(json!({})), String::new()))
}

/// Ends when the files' stamp is no longer the one `seen`.
async fn change(files: &mut Gatherer, seen: u64) {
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
    let modes = [
        (test.record, Mode::Record),
        (test.replay, Mode::Replay),
        (test.live, Mode::Live),
    ];
    TestOptions {
        filter: test.filter.clone(),
        mode: modes
            .into_iter()
            .find(|(is_set, _)| *is_set)
            .map_or(Mode::Auto, |(_, mode)| mode),
        update: test.update,
        allow_writes: test.allow_writes,
        fixtures: test.fixtures,
        jobs: test.jobs.map(|jobs| jobs.get().into()),
        shard: test.shard,
    }
}

async fn once(desk: &Desk, options: TestOptions, junit_file: Option<&Path>) -> Result<Shown> {
    let started = Instant::now();
    let report = live::watch(desk.session()?, View::Quiet)
        .run_tests(options)
        .await?;
    report.warnings.iter().for_each(|warning| warn(warning));
    if let Some(Err(error)) = junit_file.map(|path| init::write(path, junit(&report.cases))) {
        if !desk.json {
            super::output::print(&render(&report, elapsed_ms(started)));
        }
        return Err(error);
    }
    Ok(match desk.json {
        true => Shown::json(report.reply()),
        false => Shown::text(
            Reply::new(report.outcome(), json!({})),
            render(&report, elapsed_ms(started)),
        ),
    })
}

pub fn render(report: &SuiteReport, milliseconds: f64) -> String {
    const MOST_LISTED: usize = 50;
    let cases = &report.cases;
    let is_listed = |case: &&CaseReport| {
        case.has_passed() && (cases.len() <= MOST_LISTED || !case.notes.is_empty())
    };
    let mut text: String = cases.iter().filter(is_listed).map(render_case).collect();
    text.extend(
        cases
            .iter()
            .filter(|case| !case.has_passed())
            .map(|case| format!("\n{}", render_case(case))),
    );
    text += "\n";
    if let Some(tools) = report
        .unexercised_tools
        .as_ref()
        .filter(|it| !it.is_empty())
    {
        let names = toolmill_text::excerpt(&tools.join(", "), 400);
        text += &(paint(WARN, &format!("No case calls: {names}")) + "\n");
    }
    let failed = report.failed();
    let verdict = format!("{} passed, {failed} failed", cases.len() - failed);
    let mut facts = Vec::new();
    for (source, word) in [
        (Source::Replayed, "replayed"),
        (Source::Recorded, "recorded"),
        (Source::Live, "live"),
    ] {
        let count = cases.iter().filter(|case| case.source == source).count();
        facts.extend((count > 0).then(|| format!("{count} {word}")));
    }
    facts.extend(report.is_cancelled.then(|| "cancelled".to_owned()));
    facts.push(human_duration(milliseconds));
    let style = if failed > 0 || report.is_cancelled {
        BAD
    } else {
        GOOD
    };
    format!(
        "{text}{}  {}\n",
        paint(style, &verdict),
        paint(DIM, &facts.join(" · "))
    )
}

fn render_case(case: &CaseReport) -> String {
    let mark = if case.has_passed() {
        paint(GOOD, "✓")
    } else {
        paint(BAD, "✗")
    };
    let repeats = if case.runs > 1 {
        format!(" · {} of {} runs", case.passes, case.runs)
    } else {
        String::new()
    };
    let place = paint(DIM, &format!("{}:{}{repeats}", case.file, case.line));
    let mut details: String = case.failures.iter().map(|it| safe(it) + "\n").collect();
    details.extend(
        case.calls
            .iter()
            .map(|call| paint(DIM, &format!("called {call}")) + "\n"),
    );
    details.extend(case.notes.iter().map(|note| paint(WARN, note) + "\n"));
    let trace = case.debug_id.iter().filter(|_| !case.has_passed());
    details.extend(trace.map(|id| paint(DIM, &format!("tm inspect {id}"))));
    format!(
        "{mark} {}  {place}\n{}",
        paint(BOLD, &case.name),
        indent(&details, 4)
    )
}

fn render_drift(report: &Value) -> String {
    let each = items(&report["reads"]).iter().map(|read| {
        let mark = match read["status"].as_str() {
            Some("same") => paint(GOOD, "✓"),
            Some("changed") => paint(BAD, "✗"),
            _ => paint(WARN, "?"),
        };
        let changes = items(&read["changes"])
            .iter()
            .map(|it| safe(&cell(it)) + "\n");
        let additions = items(&read["additions"])
            .iter()
            .map(|it| paint(DIM, &cell(it)) + "\n");
        let details: String = changes.chain(additions).collect();
        format!(
            "{mark} {}  {}\n{}",
            paint(BOLD, &cell(&read["tool"])),
            safe(&cell(&read["request"])),
            indent(&details, 4)
        )
    });
    let skipped = items(&report["skipped"]).iter().map(|route| {
        let line = format!("- {}  skipped: an agent's handler sends it", cell(route));
        paint(DIM, &line) + "\n"
    });
    let counts = format!(
        "{} the same, {} changed, {} not checked",
        report["same"], report["changed"], report["unchecked"]
    );
    format!("{}\n{counts}\n", each.chain(skipped).collect::<String>())
}

/// `tm inspect --save-test`.
pub async fn save(desk: &Desk, debug_id: &str, name: Option<&str>) -> Result<Shown> {
    let reply = desk.session()?.save_test(debug_id, name).await?;
    let file = cell(&reply.body["file"]);
    let mut text = format!("Wrote {file} and {}.\n", cell(&reply.body["recording"]));
    match items(&reply.body["failures"]) {
        [] => {
            text += &format!(
                "It replays, and has its snapshot: `tm test {file}`. Read the recording before you commit it, as it holds what the user and the APIs said.\n"
            )
        }
        failures => {
            text += "With the files as they are now, it does not replay:\n";
            text.extend(failures.iter().map(|it| indent(&cell(it), 4)));
        }
    }
    Ok(Shown::text(reply, safe(&text)))
}

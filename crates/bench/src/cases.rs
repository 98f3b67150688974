//! A suite of agent cases, live and replayed. In each, a model calls a tool and then answers.

use std::fs;
use std::path::Path;

use crate::mock::amount;
use crate::program::{Contender, race};
use crate::report::{at_least, at_most, table};
use crate::stage::Stage;
use crate::{Result, require};

pub fn write_cases(file: &Path, count: usize) -> Result {
    let rows = (1..=count).map(|number| format!("INV-{number},{}\n", amount(number)));
    Ok(fs::write(
        file,
        format!("id,cents\n{}", String::from_iter(rows)),
    )?)
}

pub fn measure(stage: &Stage) -> Result {
    let (few, many) = (stage.scaled(1000), stage.scaled(10_000));
    let [live, replayed, large] =
        [("live", few), ("replayed", few), ("many", many)].map(|(name, count)| -> Result<_> {
            let folder = stage.workspace(name)?;
            write_cases(&folder.join("tests/cases.csv"), count)?;
            stage.tm(&folder, "test --record").run()?;
            stage.mock.require_requests("tm", count, 2 * count)?;
            Ok(folder)
        });
    let peers = stage.peers("cases")?;
    write_cases(&peers.join("cases.csv"), few)?;

    let contender = |name: &str, rounds, program, cases: usize, live_cases: usize| Contender {
        name: format!("{name}, {cases} cases"),
        program,
        rounds: stage.scaled(rounds),
        // Each exits with an error if a case fails.
        check: Box::new(move |printed| {
            let has_all = printed
                .replace(',', "")
                .contains(&format!("{cases} passed"));
            require(has_all, || format!("not {cases} passed: {printed:.2000}"))?;
            (stage.mock).require_requests("It", live_cases, 2 * live_cases)
        }),
    };
    let (run, replay) = ("test --live --jobs 4", "test --replay --jobs 4");
    let eval = "eval --config cases.yaml -j 4 --no-cache --no-progress-bar --no-table";
    let promptfoo = stage.program("promptfoo", &peers, eval);
    let pydantic = stage.program("python3", &peers, "evals.py");
    let timings = race([
        contender("tm", 12, stage.tm(&live?, run), few, few),
        contender("promptfoo", 3, promptfoo, few, few),
        contender("pydantic-evals", 3, pydantic, few, few),
        contender("tm, replayed", 12, stage.tm(&replayed?, replay), few, 0),
        contender("tm, replayed", 3, stage.tm(&large?, replay), many, 0),
    ])?;

    table("Agent cases, 4 at a time", &timings)?;
    let [tm, promptfoo, _, replayed, large] = &timings;
    let peer = promptfoo.median();
    at_least("Live, times promptfoo's speed", peer / tm.median(), 15.0)?;
    at_most("Live, MiB", tm.memory, 50.0)?;
    let speed = peer / replayed.median();
    at_least("Replayed, times promptfoo's live speed", speed, 30.0)?;
    let growth = large.median() / replayed.median();
    at_most("Ten times the cases, times the time", growth, 11.0)?;
    let growth = large.memory / replayed.memory;
    at_most("Ten times the cases, times the memory", growth, 1.5)
}

//! What one call costs when its responses are large.

use std::fs;

use serde_json::{Value, json};

use crate::data::{RECORDS_PER_MIB, records, result_has_records, sum_of_amounts};
use crate::growth::{FLAT, LINEAR, MIB, Row, Trial, folder_size};
use crate::mock::amount;
use crate::{Result, require, require_text};

pub const ROWS: &[Row] = &[("plain", plain), ("mapped", mapped), ("pages", pages)];

const LIMITS: &str =
    "response_size: 320MiB, request_timeout: 300s, script_time: 50s, script_memory: 2560MiB";

fn require_result(printed: &str, expected: Value) -> Result {
    let result = serde_json::from_str::<Value>(printed)?["result"].take();
    require(result == expected, || format!("not {expected}: {result}"))
}

fn plain(trial: &mut Trial) -> Result {
    let (stage, folder) = (trial.stage, trial.workspace(LIMITS)?);
    let count = trial.scaled(30 * RECORDS_PER_MIB);
    let size = records(0, count).len() as f64 / MIB;
    trial.figure("The response, MiB", size, None, LINEAR)?;

    let call = format!("test-tool listRecords first=0 count={count}");
    let printed = trial.weigh(
        "As text",
        &stage.tm(&folder, &call),
        Some(6.0 * size),
        LINEAR,
    )?;
    // Text shows only the start of a long value.
    require_text(&printed, amount(0))?;
    let stored = folder_size(&folder.join(".tm"))?;
    trial.figure("The store after it, MiB", stored, Some(size), LINEAR)?;

    let inspect = stage.tm(&folder, &format!("inspect {}", stage.latest_run(&folder)?));
    require_text(
        &trial.weigh("`tm inspect`", &inspect, Some(100.0), LINEAR)?,
        amount(0),
    )?;

    let call = stage.tm(&folder, &format!("{call} --json"));
    let printed = trial.weigh("With `--json`", &call, Some(6.0 * size), LINEAR)?;
    require(result_has_records(&printed, 0, count), || {
        format!("not {count} records: {printed:.500}")
    })?;
    stage.mock.require_requests("tm", 2, 0)
}

fn mapped(trial: &mut Trial) -> Result {
    let (stage, folder) = (trial.stage, trial.workspace(LIMITS)?);
    let count = trial.scaled(30 * RECORDS_PER_MIB);
    let sum = sum_of_amounts(0, count);
    // Only the usual size is judged by jq, which would take gigabytes at ten times it.
    let mut target = None;
    if trial.times == 1 {
        fs::write(folder.join("response.json"), records(0, count))?;
        let (ended, memory) = stage
            .program("jq", &folder, "map(.amount)|add response.json")
            .run_weighed()?;
        require_text(&ended.stdout, sum)?;
        trial.figure("jq, MiB of memory", memory, None, LINEAR)?;
        target = Some(1.5 * memory);
    }
    let call = stage.tm(
        &folder,
        &format!("test-tool sumRecords first=0 count={count}"),
    );
    require_text(
        &trial.weigh("Mapped to one number", &call, target, LINEAR)?,
        sum,
    )?;
    stage.mock.require_requests("tm", 1, 0)
}

fn pages(trial: &mut Trial) -> Result {
    let (stage, folder) = (trial.stage, trial.workspace("script_time: 50s")?);
    let (pages, count) = (trial.scaled(100), stage.scaled(RECORDS_PER_MIB));
    let call = stage.tm(
        &folder,
        &format!("test-tool readPages pages={pages} count={count} --json"),
    );
    let printed = trial.weigh("A hook that reads page after page", &call, None, FLAT)?;
    let sum: usize = (0..pages).map(|page| amount(page * count)).sum();
    require_result(&printed, json!({"records": pages * count, "sum": sum}))?;
    stage.mock.require_requests("tm", pages, 0)
}

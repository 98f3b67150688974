//! One tool call by a new process, in a small workspace and in a large one.

use std::fs;

use crate::mock::amount;
use crate::program::{Contender, race};
use crate::report::{at_least, at_most, table};
use crate::stage::Stage;
use crate::{Result, require};

pub fn measure(stage: &Stage) -> Result {
    let (small, large) = (stage.workspace("small")?, stage.workspace("large")?);
    let tools = stage.scaled(2000);
    for number in 1..tools {
        let copy = large.join(format!("tools/getRecord{number}.yaml"));
        fs::copy(large.join("tools/getInvoice.yaml"), copy)?;
    }
    let peers = stage.peers("cold")?;
    let contender = |name: &str, rounds, program| Contender {
        name: name.to_owned(),
        program,
        rounds: stage.scaled(rounds),
        check: Box::new(|printed| {
            require(printed.contains(&amount(7).to_string()), || {
                format!("no invoice in {printed}")
            })?;
            stage.mock.require_requests("It", 1, 0)
        }),
    };
    let call = "test-tool getInvoice id=INV-7";
    let fetch = format!("--silent --fail {}/invoices/INV-7", stage.mock.url());
    let invoke =
        r#"--config toolbox.yaml --disable-version-check invoke getInvoice {"id":"INV-7"}"#;
    let eval =
        "eval --config one-call.yaml --no-cache --no-progress-bar --table-cell-max-length 200";
    let timings = race([
        contender("tm", 200, stage.tm(&small, call)),
        contender(&format!("tm, {tools} tools"), 200, stage.tm(&large, call)),
        contender("curl", 200, stage.program("curl", &peers, &fetch)),
        contender("Toolbox", 100, stage.program("toolbox", &peers, invoke)),
        contender("promptfoo", 5, stage.program("promptfoo", &peers, eval)),
    ])?;
    let logged = stage.tm(&small, "runs -n 1000 --json").json()?;
    require(logged["count"] == stage.scaled(200) + 2, || {
        format!("tm stored {} runs", logged["count"])
    })?;

    table("One cold tool call", &timings)?;
    let [tm, large, curl, toolbox, _] = &timings;
    at_least("Times curl's speed", curl.median() / tm.median(), 1.0)?;
    at_least("Times Toolbox's speed", toolbox.median() / tm.median(), 4.0)?;
    at_most("MiB", tm.memory, 32.0)?;
    let growth = large.median() / tm.median();
    at_most("Time in the large workspace, over the small", growth, 1.5)
}

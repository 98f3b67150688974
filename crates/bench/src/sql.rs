//! A SQL tool on PostgreSQL: cold, over HTTP MCP, and with far more rows than it may return.

use std::path::Path;

use crate::load::{CLIENTS, compare, tm_side, toolbox_side};
use crate::mock::amount;
use crate::program::{Contender, race};
use crate::report::{at_least, at_most, table};
use crate::stage::Stage;
use crate::{Result, require, require_text};

fn fill(stage: &Stage, folder: &Path, rows: usize) -> Result {
    let (first, step) = (amount(0), amount(1) - amount(0));
    let mut psql = stage.program("psql", folder, "--quiet --command");
    psql.args.push(format!(
        "CREATE SCHEMA billing;
         CREATE TABLE billing.invoices AS
             SELECT number, 'INV-' || number AS id, 'paid'::text AS status, {first} + number * {step} AS amount,
                    timestamptz '2025-01-01' + number * interval '1 minute' AS issued
             FROM generate_series(1, {rows}) AS number;
         ALTER TABLE billing.invoices ADD PRIMARY KEY (id);
         ANALYZE billing.invoices"
    ));
    psql.run()?;
    // Autovacuum would else take a core during the measurement.
    let vacuum = stage.program("vacuumdb", folder, "--quiet --table billing.invoices");
    vacuum.run().map(drop)
}

fn cold(stage: &Stage, folder: &Path) -> Result {
    let contender = |name: &str, program| Contender {
        name: name.to_owned(),
        program,
        rounds: stage.scaled(100),
        check: Box::new(|printed| require_text(printed, amount(7))),
    };
    let invoke =
        r#"--config toolbox.yaml --disable-version-check invoke getInvoice {"id":"INV-7"}"#;
    let timings = race([
        contender("tm", stage.tm(folder, "test-tool getInvoice id=INV-7")),
        contender("Toolbox", stage.program("toolbox", folder, invoke)),
    ])?;
    table("One cold query", &timings)?;
    let [tm, toolbox] = &timings;
    at_least("Times Toolbox's speed", toolbox.median() / tm.median(), 4.0)
}

fn served(stage: &Stage, folder: &Path) -> Result {
    let mut sides = [tm_side(stage, folder)?, toolbox_side(stage, folder)?];
    let (calls, bursts) = (stage.scaled(1000), stage.scaled(10));
    let title = "One query at a time over HTTP MCP";
    compare(title, &mut sides, (1, calls, bursts), |_| Ok(()))?;
    let [tm, toolbox] = sides.each_ref().map(|side| side.latencies.median());
    at_least("Times Toolbox's speed", toolbox / tm, 1.0)?;

    let (calls, bursts) = (stage.scaled(200), stage.scaled(5));
    let title = format!("Queries over HTTP MCP, {CLIENTS} clients");
    compare(&title, &mut sides, (CLIENTS, calls, bursts), |_| Ok(()))?;
    let [tm, toolbox] = sides.each_ref().map(|side| side.throughput());
    at_least("Times Toolbox's throughput", tm / toolbox, 1.0)
}

fn past_the_limit(stage: &Stage, folder: &Path, rows: usize) -> Result {
    let contender = |count: usize| Contender {
        name: format!("{count} rows"),
        program: stage.tm(
            folder,
            &format!("test-tool listInvoices count={count} --json"),
        ),
        rounds: stage.scaled(5),
        check: Box::new(|printed| {
            require_text(printed, amount(100))?;
            require_text(printed, "incomplete")?;
            require(!printed.contains(&amount(101).to_string()), || {
                "it passed the limit".to_owned()
            })
        }),
    };
    let timings = race([contender(1000), contender(rows)])?;
    table("A query with more rows than its limit of 100", &timings)?;
    let [few, many] = &timings;
    at_most("Its memory's growth", many.memory / few.memory, 1.5)
}

pub fn measure(stage: &Stage) -> Result {
    let (folder, rows) = (stage.copy("sql", "sql")?, stage.scaled(1_000_000));
    fill(stage, &folder, rows)?;
    cold(stage, &folder)?;
    served(stage, &folder)?;
    past_the_limit(stage, &folder, rows)
}

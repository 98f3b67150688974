//! `tm compare`.

use serde_json::Value;
use toolmill_text::{counted, human_duration};
use toolmill_workbench::{Outcome, Reply, Result, TestOptions};

use super::Desk;
use super::live::{self, View};
use super::output::Shown;
use super::style::{BOLD, WARN, cell, cost, items, paint, table};
use super::test_arguments::Compare;

pub async fn run(desk: &Desk, compare: Compare) -> Result<Shown> {
    let options = TestOptions {
        filter: compare.filter,
        jobs: compare.jobs.map(|jobs| jobs.get().into()),
        ..TestOptions::default()
    };
    let session = live::watch(desk.session()?, View::Quiet);
    let report = session
        .compare([&compare.a, &compare.b], options, compare.repeat)
        .await?;
    let text = render(&report, [&compare.a, &compare.b]);
    let outcome = if report["sides"][0]["runs"] == 0 {
        Outcome::Failed
    } else {
        Outcome::Success
    };
    Ok(Shown::text(Reply::new(outcome, report), text))
}

fn render(report: &Value, [a, b]: [&str; 2]) -> String {
    let number = |value: &Value| value.as_f64().unwrap_or_default();
    let percent = |value: &Value| format!("{:.0}%", number(value) * 100.0);
    let cases = table(["CASE", a, b, "A FAILURE"], &report["cases"], "", |case| {
        let [first, second] =
            [0, 1].map(|side| format!("{}/{}", case["passes"][side], case["runs"]));
        let failure = items(&case["failures"])
            .iter()
            .find_map(|side| items(side).first());
        [
            cell(&case["name"]),
            first,
            second,
            failure.map(cell).unwrap_or_default(),
        ]
    });
    let headings = [
        "SIDE",
        "PASSED",
        "95% INTERVAL",
        "TOKENS/RUN",
        "COST/RUN",
        "TIME/RUN",
    ];
    let sides = table(headings, &report["sides"], "", |side| {
        [
            cell(&side["name"]),
            format!(
                "{}/{} {}",
                side["passes"],
                side["runs"],
                percent(&side["passRate"])
            ),
            format!(
                "{} to {}",
                percent(&side["interval"][0]),
                percent(&side["interval"][1])
            ),
            format!("{:.0}", number(&side["meanTokens"])),
            cost(side["meanCost"].as_f64()),
            human_duration(number(&side["meanMs"])),
        ]
    });
    let chance = match number(&report["pValue"]) {
        p if p < 0.001 => "p < 0.001".to_owned(),
        p => format!("p = {p:.3}"),
    };
    let sides_with_outages = items(&report["sides"])
        .iter()
        .filter(|side| side["outages"] != 0);
    let outages: String = sides_with_outages
        .map(|side| {
            let count = counted(number(&side["outages"]) as usize, "outage");
            let (name, first) = (cell(&side["name"]), cell(&side["firstOutage"]));
            let line = format!("{name} had {count}. Such a run is left out, with its partner on the other side. The first: {first}");
            paint(WARN, &line) + "\n"
        })
        .collect();
    let verdict = match report["better"].as_str() {
        None if report["sides"][0]["runs"] == 0 => "Nothing could be compared.".to_owned(),
        Some(better) => format!("{better} passes these cases more often ({chance})."),
        None => format!(
            "Any difference in the pass rate could be chance ({chance}). More cases would tell more."
        ),
    };
    format!("{cases}\n{sides}\n{outages}{}\n", paint(BOLD, &verdict))
}

//! `tm compare`.

use toolmill_api::testing::{Compare, Comparison, SideSummary};
use toolmill_api::{Reply, Result};
use toolmill_text::{counted, human_duration};
use toolmill_workbench::{Handler, perform};

use super::output::Output;
use super::style::{BOLD, WARN, cell, cost, paint, table};
use super::{CommandContext, input, live, test_arguments};

pub async fn run(cmd: &CommandContext, flags: test_arguments::Compare) -> Result<Output> {
    let operation = Compare {
        a: flags.a.clone(),
        b: flags.b.clone(),
        prompt: flags.prompt.as_deref().map(input::read_text).transpose()?,
        filter: flags.filter,
        repeat: flags.repeat,
        jobs: flags.jobs.map(|jobs| jobs.get().into()),
    };
    let comparison = perform(&live::quiet(cmd)?, operation).await?;
    let reply = Reply::new(Compare::outcome(&comparison), &comparison);
    let text = render(&comparison);
    Ok(Output::report(reply, text))
}

fn render(comparison: &Comparison) -> String {
    let [a, b] = comparison.sides.each_ref().map(|side| side.name.as_str());
    let cases = table(&comparison.cases, "", |case| {
        [
            ("CASE", cell(&case.name)),
            (a, format!("{}/{}", case.passes[0], case.runs)),
            (b, format!("{}/{}", case.passes[1], case.runs)),
            ("A FAILURE", cell(case.failures.iter().flatten().next())),
        ]
    });
    let percent = |share: f64| format!("{:.0}%", share * 100.0);
    let sides = table(&comparison.sides, "", |side| {
        let rate = percent(side.pass_rate.unwrap_or_default());
        [
            ("SIDE", cell(&side.name)),
            ("PASSED", format!("{}/{} {rate}", side.passes, side.runs)),
            ("95% INTERVAL", side.interval.map(percent).join(" to ")),
            ("TOKENS/RUN", format!("{:.0}", side.mean_tokens)),
            ("COST/RUN", cost(side.mean_cost)),
            ("TIME/RUN", human_duration(side.mean_ms)),
        ]
    });
    let chance = match comparison.p_value {
        p if p < 0.001 => "p < 0.001".to_owned(),
        p => format!("p = {p:.3}"),
    };
    let outages: String = comparison.sides.iter().filter_map(outages).collect();
    let verdict = match &comparison.better {
        Some(better) => format!("{better} passes these cases more often ({chance})."),
        None if comparison.error.is_some() => "Nothing could be compared.".to_owned(),
        None => format!(
            "Any difference in the pass rate could be chance ({chance}). More cases would tell more."
        ),
    };
    format!("{cases}\n{sides}\n{outages}{}\n", paint(BOLD, &verdict))
}

fn outages(side: &SideSummary) -> Option<String> {
    let first = side.first_outage.as_ref()?;
    let count = counted(side.outages, "outage");
    let line = format!(
        "{} had {count}. Such a run is left out, with its partner on the other side. The first: {first}",
        side.name
    );
    Some(paint(WARN, &line) + "\n")
}

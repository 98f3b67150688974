//! `tm test-tool` and `tm call`.

use toolmill_workbench::{Error, Reply, Result, ToolRun, workbench_tools};
use toolmill_workspace::{Parameters, did_you_mean};

use super::arguments::{TestTool, ToolArguments};
use super::live::{self, View};
use super::output::Shown;
use super::style::{BOLD, DIM, WARN, paint, safe, totals};
use super::{Desk, tool_view};

const LONGEST_CURL: usize = 8000;

pub async fn test(desk: &Desk, test: TestTool) -> Result<Shown> {
    let session = desk.session()?;
    // The arguments may come from stdin, where Ctrl-C must still end the wait.
    let args = session
        .with_parameters(&test.name, test.run.user.as_deref(), |it| {
            test.args.parse(it)
        })
        .await?;
    let session = live::watch(session, View::Quiet);
    let mut run = session.test_tool(&test.name, args, test.run.into()).await?;
    if test.mask {
        run.mask();
    }
    let reply = run.reply(test.verbose);
    if desk.json {
        return Ok(Shown::json(reply));
    }
    let most = session.workspace().settings().limits.tool_result_size;
    Ok(Shown::text(reply, render(&run, test.verbose, most)))
}

/// `most_shown` is how much of a result a model gets.
pub fn render(tool_run: &ToolRun, verbose: bool, most_shown: u64) -> String {
    let run = &tool_run.finished.run;
    let mut text = paint(BOLD, &run.name);
    if run.dry_run {
        text += &paint(WARN, "  dry run: writes are not sent");
    }
    text += "\n\n";
    if let Some(call) = tool_run.call() {
        text += &tool_view::stages(run, 0, verbose);
        if run.error.is_none() {
            text += &tool_view::result(call, verbose, Some(most_shown));
        }
        if let Some(exchange) = call.main_exchange().filter(|it| !it.curl.is_empty()) {
            // Half a command could be pasted and run, so a long one is left out whole.
            let curl = match verbose || exchange.curl.len() <= LONGEST_CURL {
                true => safe(&exchange.curl),
                false => paint(DIM, "The curl command is long; --verbose shows it."),
            };
            text += &format!("\n{}\n{curl}\n", paint(BOLD, "repeat the request"));
        }
    }
    format!("{text}\n{}\n", paint(DIM, &totals(run)))
}

pub async fn call_workbench(desk: &Desk, name: &str, args: &ToolArguments) -> Result<Shown> {
    let names: Vec<_> = workbench_tools()
        .iter()
        .map(|it| it.name.as_str())
        .collect();
    let Some(tool) = workbench_tools().iter().find(|it| it.name == name) else {
        let hint = did_you_mean(name, names.clone())
            .unwrap_or_else(|| format!("It has: {}.", names.join(", ")));
        return Err(Error::Refused(format!(
            "The workbench has no tool '{name}'. {hint}"
        )));
    };
    let parameters = Parameters::new(tool.parameters.clone()).map_err(Error::Failed)?;
    let args = args.parse(&parameters)?.unwrap_or_default();
    let reply = live::watch(desk.session()?, View::Quiet)
        .call(name, args)
        .await;
    Ok(Shown::json(reply.unwrap_or_else(Reply::from).stamped()))
}

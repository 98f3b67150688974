//! `tm test-tool` and `tm call`.

use serde_json::json;
use toolmill_secrets::{blank_references, without_references};
use toolmill_trace::Run;
use toolmill_workbench::{Error, Reply, Result, workbench_tools};
use toolmill_workspace::{Parameters, did_you_mean};

use super::arguments::{TestTool, ToolArguments};
use super::live::{self, View};
use super::output::Shown;
use super::style::{BOLD, DIM, WARN, paint, safe, totals};
use super::{Desk, remote_runs, tool_view};

const LONGEST_CURL: usize = 8000;

pub async fn test(desk: &Desk, test: TestTool) -> Result<Shown> {
    if desk.remote.is_some() {
        return test_remotely(desk, test).await;
    }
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
    let most = session.workspace().settings().limits.tool_result_size;
    let text = || render(&run.finished.run, test.verbose, Some(most));
    Ok(shown(desk, run.reply(test.verbose), text))
}

/// Without references, which would make the output differ from run to run.
fn shown(desk: &Desk, mut reply: Reply, text: impl FnOnce() -> String) -> Shown {
    blank_references(&mut reply.body);
    if desk.json {
        return Shown::json(reply);
    }
    Shown::text(reply, without_references(text()))
}

async fn test_remotely(desk: &Desk, test: TestTool) -> Result<Shown> {
    let parameters = remote_runs::parameters(desk, &test.name).await?;
    let args = json!({
        "tool": test.name,
        "args": test.args.parse(&parameters)?,
        "dryRun": test.run.dry_run,
        "userId": test.run.user,
        "mask": test.mask,
        "verbose": test.verbose,
    });
    let (mut reply, run) = remote_runs::run(desk, "test_tool", args).await?;
    if let Some(fields) = reply.body.as_object_mut().filter(|_| !test.verbose) {
        fields.shift_remove("debugId");
    }
    Ok(shown(desk, reply, || render(&run, test.verbose, None)))
}

/// `most_shown` is how much of a result a model gets.
pub fn render(run: &Run, verbose: bool, most_shown: Option<u64>) -> String {
    let mut text = paint(BOLD, &run.name);
    if run.dry_run {
        text += &paint(WARN, "  dry run: writes are not sent");
    }
    text += "\n\n";
    if let Some(call) = run.tool_calls.first() {
        text += &tool_view::stages(run, 0, verbose);
        if run.error.is_none() {
            text += &tool_view::result(call, verbose, most_shown);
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
    let reply = match desk.remote {
        Some(_) => desk.call(name, args.into()).await,
        None => {
            live::watch(desk.session()?, View::Quiet)
                .call(name, args)
                .await
        }
    };
    Ok(Shown::json(reply.unwrap_or_else(Reply::from).stamped()))
}

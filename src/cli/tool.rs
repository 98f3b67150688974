//! `tm test-tool` and `tm call`.

use toolmill_api::{Error, Outcome, Reply, Result, UserId, runs};
use toolmill_runtime::test_tool;
use toolmill_secrets::{blank_references, text_has_reference, without_references};
use toolmill_trace::{Run, ToolCall};
use toolmill_workbench::tools::with_parameters;
use toolmill_workbench::{call_tool, endpoints};
use toolmill_workspace::did_you_mean;

use super::arguments::{TestTool, ToolArguments};
use super::attend::attend;
use super::output::Output;
use super::style::{BOLD, DIM, WARN, paint, safe, totals};
use super::{CommandContext, input, live, remote, tool_view};

const LONGEST_CURL: usize = 8000;

pub async fn test(cmd: &CommandContext, test: TestTool) -> Result<Output> {
    let verbose = test.verbose;
    let (mut reply, run, most_shown) = match cmd.remote {
        Some(_) => test_remotely(cmd, test).await?,
        None => test_here(cmd, test).await?,
    };
    // Ids and references would make the output differ from run to run.
    if !verbose && reply.outcome != Outcome::Waiting {
        reply.remove("debugId");
    }
    blank_references(&mut reply.body);
    if cmd.json {
        for payload in reply.large.payloads_mut() {
            if text_has_reference(&payload.json()) {
                payload.edit(|_, value| blank_references(value));
            }
        }
        return Ok(Output::json(reply));
    }
    let text = without_references(render(&run, verbose, most_shown));
    Ok(Output::text(reply, text))
}

/// A reply and its trace, with how many bytes of a result a model gets, where that is known.
type Tested = (Reply, Run, Option<u64>);

async fn test_here(cmd: &CommandContext, test: TestTool) -> Result<Tested> {
    let cx = cmd.request()?;
    let mut spec = cmd.spec_of_flags(&test.run)?;
    let parse = |schema: &_| test.args.parse(schema);
    // The arguments may come from stdin, where Ctrl-C must still end the wait.
    let args = with_parameters(&cx, &test.name, spec.clone(), parse).await?;
    // Whoever types the call has decided on it. An agent with a shell has not.
    spec.is_preapproved = cx.caller.agents().is_empty();
    let cx = attend(cmd, live::watch(cx, false));
    let mut run = test_tool(&cx, &test.name, args, spec).await?;
    if test.mask {
        run.mask();
    }
    let reply = Reply::for_writing(
        run.finished.outcome,
        run.reply(test.verbose),
        runs::ToolRunReply::payloads_mut,
    );
    let most_shown = cx.workspace.settings().limits.tool_result_size;
    Ok((reply, run.finished.run, Some(most_shown)))
}

async fn test_remotely(cmd: &CommandContext, test: TestTool) -> Result<Tested> {
    let parameters = remote::parameters(cmd, &test.name).await?;
    let operation = runs::TestTool {
        args: test.args.parse(&parameters)?,
        user_secrets: input::user_secrets(cmd, &test.run.user_secret)?,
        tool: test.name,
        dry_run: test.run.dry_run,
        user_id: test.run.user.map(UserId),
        mask: test.mask,
        verbose: test.verbose,
        trace: true,
    };
    let (reply, decoded) = remote::run(cmd, operation).await?;
    Ok((reply, decoded.trace.ok_or_else(remote::no_trace)?, None))
}

/// A tool's run for people. `most_shown` is how many bytes of a result a model gets.
pub fn render(run: &Run, verbose: bool, most_shown: Option<u64>) -> String {
    let mut text = paint(BOLD, &run.name);
    if run.dry_run {
        text += &paint(WARN, "  dry run: writes are not sent");
    }
    text += "\n\n";
    text.extend(tool_view::only_call(run, verbose, most_shown));
    let exchange = run.tool_calls.first().and_then(ToolCall::main_exchange);
    if let Some(exchange) = exchange.filter(|sent| !sent.curl.is_empty()) {
        // Half a command could be pasted and run, so a long one is left out whole.
        let curl = if verbose || exchange.curl.len() <= LONGEST_CURL {
            safe(&exchange.curl)
        } else {
            paint(DIM, "The curl command is long; --verbose shows it.")
        };
        text += &format!("\n{}\n{curl}\n", paint(BOLD, "repeat the request"));
    }
    format!("{text}\n{}\n", paint(DIM, &totals(run)))
}

pub async fn call_workbench(
    cmd: &CommandContext,
    name: &str,
    args: &ToolArguments,
) -> Result<Output> {
    let tools = || endpoints().filter(|endpoint| endpoint.effect.is_some());
    let Some(tool) = tools().find(|tool| tool.name == name) else {
        let names: Vec<_> = tools().map(|tool| tool.name).collect();
        let hint = did_you_mean(name, names.clone())
            .unwrap_or_else(|| format!("It has: {}.", names.join(", ")));
        return Err(Error::Refused(format!(
            "The workbench has no tool '{name}'. {hint}"
        )));
    };
    let args = args.parse(tool.tool_parameters())?.unwrap_or_default();
    let reply = match cmd.remote {
        Some(_) => cmd.call(tool, args).await,
        None => call_tool(&live::quiet(cmd)?, name, args).await,
    };
    Ok(Output::json(reply.unwrap_or_else(Reply::from).stamped()))
}

//! `tm exec`.

use std::io::Read;
use std::path::Path;

use clap::Args;
use tokio::sync::mpsc;
use toolmill_api::{Reply, Result};
use toolmill_runtime::exec_program;
use toolmill_workspace::{AllowedAddress, Program, RoutePattern, Templated, is_variable_name};

use super::output::Output;
use super::{CommandContext, live};

#[derive(Args)]
#[command(after_help = "Example: tm exec --dry-run -- python agent.py \"Refund invoice 7\"")]
pub struct Exec {
    /// Send reads only; stub every write, and block the program's other network access
    #[arg(long)]
    dry_run: bool,
    /// Send the program's model calls to this provider. Default: the built-in provider for each call's format
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// Set VARIABLE to a URL that forwards to the service NAME and adds its credentials; repeatable
    #[arg(long, value_name = "VARIABLE=NAME", value_parser = service)]
    service: Vec<(String, String)>,
    /// Let the program reach HOST:PORT or a Unix socket directly, even in a dry run; repeatable
    #[arg(long, value_name = "ADDRESS", value_parser = |it: &str| AllowedAddress::parse(it).ok_or(AllowedAddress::HELP))]
    allow: Vec<AllowedAddress>,
    /// Count a request such as "POST api.example.com/search" as a read, so that a dry run sends it; repeatable
    #[arg(long, value_name = "REQUEST", value_parser = |it: &str| RoutePattern::parse_read(it).ok_or(RoutePattern::HELP_FOR_READ))]
    read: Vec<RoutePattern>,
    /// Use fakes/NAME.yaml in place of its service; repeatable
    #[arg(long, value_name = "NAME")]
    fake: Vec<String>,
    /// Leave the network open in a dry run. A request that bypasses tm's gateway is then really sent
    #[arg(long)]
    no_isolate: bool,
    /// The end user that the run is for
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    user: Option<String>,
    /// The program and its arguments
    #[arg(required = true, last = true)]
    command: Vec<String>,
}

fn service(text: &str) -> Result<(String, String), &'static str> {
    let pair = text
        .split_once('=')
        .filter(|(name, _)| is_variable_name(name));
    let (variable, service) = pair.ok_or("Write VARIABLE=NAME, such as BILLING_URL=billing.")?;
    Ok((variable.to_owned(), service.to_owned()))
}

/// This process's stdin, as it comes. It may never end, so nothing waits for its thread.
fn stdin() -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(count @ 1..) = std::io::stdin().read(&mut buffer)
            && sender.blocking_send(buffer[..count].to_vec()).is_ok()
        {}
    });
    receiver
}

/// Runs the command in the folder `start`.
pub async fn run(cmd: &CommandContext, exec: Exec, start: &Path) -> Result<Output> {
    let spec = cmd.run_spec(exec.user, exec.dry_run, &exec.fake)?;
    let here = Path::new(".")
        .join(start)
        .canonicalize()
        .unwrap_or_default();
    let words = exec.command.into_iter();
    let program = Program {
        command: words.map(|word| Templated::Literal(word.into())).collect(),
        folder: here.strip_prefix(cmd.root()?).unwrap_or(&here).to_owned(),
        provider: exec.provider,
        services: exec.service.into_iter().collect(),
        allow: exec.allow,
        reads: exec.read,
        isolate: !exec.no_isolate,
        ..Program::default()
    };
    let cx = live::watch(cmd.request()?, !cmd.json);
    let stdin = stdin();
    let run = exec_program(&cx, toolmill_runtime::Exec { program, stdin }, spec).await?;
    cmd.tell_totals(run.model(), &run.finished.run);
    let reply = Reply::new(run.finished.outcome, run.reply());
    Ok(Output::text(reply.stamped(), String::new()))
}

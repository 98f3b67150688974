//! The command line, with a module for each command or group of commands.

/// The names and texts of files in a folder, built into the program.
macro_rules! embedded_files {
    ($folder:literal: $($name:literal,)+) => {
        &[$(($name, include_str!(concat!($folder, $name)))),+]
    };
}

mod agent_files;
mod agents;
mod approvals;
mod arguments;
mod attend;
mod chat;
mod check;
mod client_config;
mod compare;
mod context;
mod demo;
mod exec;
mod groups;
mod import;
mod init;
mod input;
mod inspect;
mod lists;
mod live;
mod login;
mod manual;
mod mcp;
pub mod memory;
mod output;
mod progress;
#[cfg(test)]
mod reference;
mod remote;
mod run_arguments;
mod save_tests;
mod score;
mod sessions;
mod signals;
mod style;
mod tasks;
mod team;
mod test;
mod test_arguments;
mod test_view;
mod tool;
mod tool_view;
mod tools;
mod turn_view;
mod usage;

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, ValueEnum};
use serde_json::json;
use toolmill_api::{Error, Outcome, Reply, Result};
use toolmill_workspace::FileKind;

use arguments::{Cli, Command, InWorkspace, SchemaKind};
use context::{CommandContext, caller};
use output::Output;
use signals::interruption;
use team::Team;

/// Nested runs and deep JSON both recurse.
const STACK_SIZE: usize = 16 << 20;

pub fn main() -> ExitCode {
    let cli = match parse_arguments() {
        Ok(cli) => cli,
        Err(error) => return output::usage_error(&error),
    };
    let command = match &cli.command {
        Command::InWorkspace(command) => Some(command),
        _ => None,
    };
    let is_mcp = matches!(command, Some(InWorkspace::Mcp(mcp)) if mcp.print_config.is_none());
    let is_server = is_mcp || matches!(command, Some(InWorkspace::Team(Team::Serve(_))));
    let is_parallel = matches!(
        command,
        Some(InWorkspace::Test(_) | InWorkspace::Compare(_))
    );
    // An MCP server's stdout carries JSON-RPC only.
    let json = cli.json && !is_mcp;
    if is_server {
        toolmill_server::init_logging();
    }
    let mut builder = if is_server || is_parallel {
        tokio::runtime::Builder::new_multi_thread()
    } else {
        tokio::runtime::Builder::new_current_thread()
    };
    memory::keep_threads_lean(&mut builder);
    let result = match builder.enable_all().thread_stack_size(STACK_SIZE).build() {
        Ok(runtime) => {
            let result = runtime.block_on(run(cli));
            // A thread that reads stdin may never end.
            runtime.shutdown_background();
            result
        }
        Err(error) => Err(Error::Failed(format!(
            "tm cannot start its threads: {error}. Check the process limits."
        ))),
    };
    output::finish(result, json)
}

/// Clap gives help as an error, so only then is the list of commands laid out.
fn parse_arguments() -> Result<Cli, clap::Error> {
    Cli::try_parse().map_err(|error| {
        let again = groups::with_grouped_help(Cli::command()).try_get_matches();
        again.err().unwrap_or(error)
    })
}

async fn run(cli: Cli) -> Result<Output> {
    let start = cli.folder.unwrap_or_default();
    let command = match cli.command {
        Command::Demo(demo) => return demo::run(demo, cli.json).await,
        Command::Init { dir } => return init::run(&start.join(dir.unwrap_or_default())),
        Command::Schema { kind } => return Ok(schema(kind)),
        Command::Completions { shell } => return Ok(manual::completions(shell)),
        Command::Man { dir } => return manual::man(dir.map(|dir| start.join(dir)).as_deref()),
        Command::InWorkspace(command) => command,
    };
    let environment = cli.env.filter(|name| !name.is_empty());
    let cmd = &CommandContext::for_command(&command, &start, environment, cli.json)?;
    let result = run_in_workspace(cmd, command, &start).await;
    if let Err(loss) = cmd.runtime.close().await {
        output::warn(&loss);
    }
    result
}

async fn run_in_workspace(
    cmd: &CommandContext,
    command: InWorkspace,
    start: &Path,
) -> Result<Output> {
    match command {
        InWorkspace::Import(command) => import::run(cmd, command).await,
        InWorkspace::Check => check::run(cmd),
        InWorkspace::Login(options) => login::log_in(cmd, options).await,
        InWorkspace::Logout { name } => login::log_out(cmd, &name).await,
        InWorkspace::TestTool(test) => tool::test(cmd, test).await,
        InWorkspace::Call { name, args } => tool::call_workbench(cmd, &name, &args).await,
        InWorkspace::TestChat(chat) => chat::run(cmd, chat).await,
        InWorkspace::Exec(exec) => exec::run(cmd, exec, start).await,
        InWorkspace::Test(options) => test::run(cmd, &options).await,
        InWorkspace::Compare(sides) => compare::run(cmd, sides).await,
        InWorkspace::Inspect(options) => inspect::run(cmd, options).await,
        InWorkspace::Resume(options) => inspect::resume(cmd, options).await,
        InWorkspace::Runs(filter) => lists::runs(cmd, filter).await,
        InWorkspace::Score(options) => score::run(cmd, options).await,
        InWorkspace::Tools { command } => tools::run(cmd, command).await,
        InWorkspace::Tasks { command } => tasks::run(cmd, command).await,
        InWorkspace::Roles(search) => lists::roles(cmd, search).await,
        InWorkspace::Models(search) => lists::models(cmd, search).await,
        InWorkspace::Agents { command } => agents::run(cmd, command).await,
        InWorkspace::Approvals { command } => approvals::run(cmd, command).await,
        InWorkspace::Spawn(spawn) => sessions::spawn(cmd, spawn).await,
        InWorkspace::Attach { id } => sessions::attach(cmd, &id).await,
        InWorkspace::Sessions { command } => sessions::run(cmd, command).await,
        InWorkspace::Usage(options) => usage::report(cmd, &options).await,
        InWorkspace::Team(command) => team::run(cmd, command).await,
        InWorkspace::Prices(command) => usage::prices(cmd, command).await,
        InWorkspace::Mcp(options) => mcp::run(cmd, &options).await,
    }
}

fn schema(kind: Option<SchemaKind>) -> Output {
    let all = json!({
        "settings": FileKind::Settings.schema(),
        "tool": FileKind::Tool.schema(),
        "agent": FileKind::Agent.schema(),
        "test": FileKind::Test.schema(),
        "fake": FileKind::Fake.schema(),
        "task": FileKind::Task.schema(),
    });
    let chosen = kind.and_then(|kind| kind.to_possible_value());
    let body = chosen.map_or(&all, |kind| &all[kind.get_name()]).clone();
    Output::json(Reply::of_body(Outcome::Success, body))
}

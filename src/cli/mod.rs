mod agent_files;
mod agents;
mod approvals;
mod arguments;
mod chat;
mod check;
mod client_config;
mod compare;
mod demo;
mod desk;
mod import;
mod init;
mod input;
mod inspect;
mod lists;
mod live;
mod manual;
pub mod memory;
mod output;
#[cfg(test)]
mod reference;
mod remote_runs;
mod sessions;
mod signals;
mod style;
mod team;
mod test;
mod test_arguments;
mod tool;
mod tool_view;
mod tools;
mod usage;

use std::process::ExitCode;

use clap::Parser;
use serde_json::json;
use toolmill_server::Offer;
use toolmill_workbench::{Caller, Error, Reply, Result, Role, RunOptions};
use toolmill_workspace::FileKind;

use arguments::{Cli, Command, InWorkspace, Mcp, RunFlags, SchemaKind};
use desk::Desk;
use output::Shown;
use signals::interruption;

/// Nested runs and deep JSON both recurse.
const STACK_SIZE: usize = 16 << 20;

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return output::usage_error(&error),
    };
    let is_server = matches!(&cli.command, Command::InWorkspace(InWorkspace::Mcp(it)) if it.print_config.is_none());
    let json = cli.json && !is_server;
    let is_parallel = matches!(
        cli.command,
        Command::InWorkspace(
            InWorkspace::Test(_)
                | InWorkspace::Compare(_)
                | InWorkspace::Team(team::Team::Serve(_))
        )
    );
    let mut builder = match is_server || is_parallel {
        true => tokio::runtime::Builder::new_multi_thread(),
        false => tokio::runtime::Builder::new_current_thread(),
    };
    memory::keep_threads_lean(&mut builder);
    let shown = match builder.enable_all().thread_stack_size(STACK_SIZE).build() {
        Ok(runtime) => {
            let shown = runtime.block_on(run(cli));
            // A thread that reads stdin may never end.
            runtime.shutdown_background();
            shown
        }
        Err(error) => Err(Error::Failed(format!(
            "tm cannot start its threads: {error}. Check the process limits."
        ))),
    };
    output::finish(shown, json)
}

impl From<arguments::Role> for Role {
    fn from(role: arguments::Role) -> Self {
        match role {
            arguments::Role::Viewer => Self::Viewer,
            arguments::Role::Member => Self::Member,
            arguments::Role::Admin => Self::Admin,
        }
    }
}

impl From<RunFlags> for RunOptions {
    fn from(RunFlags { dry_run, user, .. }: RunFlags) -> Self {
        Self {
            user,
            dry_run,
            previous: None,
        }
    }
}

async fn run(cli: Cli) -> Result<Shown> {
    let start = cli.folder.unwrap_or_default();
    let command = match cli.command {
        Command::Demo(demo) => return demo::run(demo, cli.json).await,
        Command::Init { dir } => return init::run(&start.join(dir.unwrap_or_default())),
        Command::Schema { kind } => return Ok(schema(kind)),
        Command::Completions { shell } => return Ok(manual::completions(shell)),
        Command::Man { dir } => return manual::man(dir.map(|it| start.join(it)).as_deref()),
        Command::InWorkspace(command) => command,
    };
    let environment = cli.env.filter(|it| !it.is_empty());
    let desk = &Desk::for_command(&command, &start, environment, cli.json)?;
    let shown = run_in_workspace(desk, command).await;
    if let Err(loss) = desk.bench.close().await {
        output::warn(&loss);
    }
    shown
}

async fn run_in_workspace(desk: &Desk, command: InWorkspace) -> Result<Shown> {
    match command {
        InWorkspace::Import(command) => import::run(desk, command).await,
        InWorkspace::Check => check::run(desk),
        InWorkspace::TestTool(test) => tool::test(desk, test).await,
        InWorkspace::Call { name, args } => tool::call_workbench(desk, &name, &args).await,
        InWorkspace::TestChat(chat) => chat::run(desk, chat).await,
        InWorkspace::Test(options) => test::run(desk, &options).await,
        InWorkspace::Compare(sides) => compare::run(desk, sides).await,
        InWorkspace::Inspect {
            debug_id,
            save_test: Some(name),
            ..
        } => test::save(desk, &debug_id, name.as_deref()).await,
        InWorkspace::Inspect {
            debug_id, verbose, ..
        } => inspect::run(desk, &debug_id, verbose).await,
        InWorkspace::Runs(filter) => lists::runs(desk, filter).await,
        InWorkspace::Tools { command } => tools::run(desk, command).await,
        InWorkspace::Roles(search) => lists::roles(desk, search).await,
        InWorkspace::Models(search) => lists::models(desk, search).await,
        InWorkspace::Agents { command } => agents::run(desk, command).await,
        InWorkspace::Approvals { command } => approvals::run(desk, command).await,
        InWorkspace::Spawn(spawn) => sessions::spawn(desk, spawn).await,
        InWorkspace::Attach { id } => sessions::attach(desk, &id).await,
        InWorkspace::Sessions { command } => sessions::run(desk, command).await,
        InWorkspace::Usage(options) => usage::report(desk, &options).await,
        InWorkspace::Team(command) => team::run(desk, command).await,
        InWorkspace::Prices(command) => usage::prices(desk, command).await,
        InWorkspace::Mcp(options) => serve(desk, &options).await,
    }
}

fn schema(kind: Option<SchemaKind>) -> Shown {
    let [settings, tool, agent, test] = [
        FileKind::Settings,
        FileKind::Tool,
        FileKind::Agent,
        FileKind::Test,
    ]
    .map(FileKind::schema);
    Shown::json(Reply {
        outcome: toolmill_workbench::Outcome::Success,
        body: match kind {
            Some(SchemaKind::Settings) => settings.clone(),
            Some(SchemaKind::Tool) => tool.clone(),
            Some(SchemaKind::Agent) => agent.clone(),
            Some(SchemaKind::Test) => test.clone(),
            None => json!({"settings": settings, "tool": tool, "agent": agent, "test": test}),
        },
    })
}

async fn serve(desk: &Desk, options: &Mcp) -> Result<Shown> {
    let caller = Caller::local(options.role.into());
    let offer = match options.tools {
        true => Offer::WorkspaceTools {
            dry_run: options.dry_run,
        },
        false => Offer::Workbench,
    };
    if let Some(remote) = desk.remote.clone() {
        if Role::from(options.role) != Role::Admin {
            return Err(Error::Refused(
                "On a server the token alone decides the role. Leave --role out, and put a token with that role in TM_TOKEN.".to_owned(),
            ));
        }
        if let Some(client) = options.print_config {
            return client_config::print(desk, options, client);
        }
        let relayed = toolmill_server::relay_stdio(remote, offer, interruption());
        return relayed
            .await
            .map(|()| Shown::already())
            .map_err(Error::Failed);
    }
    let session = desk.bench.session(caller.clone())?;
    // Only here, so that what would stop the server stops this too.
    if let Some(client) = options.print_config {
        return client_config::print(desk, options, client);
    }
    // Beside the server, so that the first call waits for no other tool's file.
    let warned = (options.tools).then(|| {
        tokio::task::spawn_blocking(move || check::warn_of_broken_tools(session.workspace()))
    });
    let served = toolmill_server::serve_stdio(desk.bench.clone(), caller, offer, interruption());
    let served = served.await;
    if let Some(warned) = warned {
        let _ = warned.await;
    }
    served.map_err(Error::Failed)?;
    Ok(Shown::already())
}

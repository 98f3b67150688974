mod agent_files;
mod agents;
mod approvals;
mod arguments;
mod chat;
mod check;
mod compare;
mod demo;
mod import;
mod init;
mod input;
mod inspect;
mod lists;
mod live;
mod output;
mod signals;
mod style;
mod test;
mod test_arguments;
mod tool;
mod tool_view;
mod tools;
mod usage;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use serde_json::{Value, json};
use toolmill_server::Offer;
use toolmill_workbench::{Caller, Error, Reply, Result, Role, RunOptions, Session, Workbench};
use toolmill_workspace::{FileKind, Workspace};

use arguments::{Cli, Command, InWorkspace, Mcp, RunFlags, SchemaKind};
use output::Shown;
use signals::interruption;

/// Nested runs and deep JSON both recurse.
const STACK_SIZE: usize = 16 << 20;

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return output::usage_error(&error),
    };
    let is_server = matches!(cli.command, Command::InWorkspace(InWorkspace::Mcp(_)));
    let json = cli.json && !is_server;
    let is_suite = matches!(
        cli.command,
        Command::InWorkspace(InWorkspace::Test(_) | InWorkspace::Compare(_))
    );
    let mut builder = match is_server || is_suite {
        true => tokio::runtime::Builder::new_multi_thread(),
        false => tokio::runtime::Builder::new_current_thread(),
    };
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

/// What a command in a workspace works with.
struct Desk {
    bench: Workbench,
    json: bool,
}

impl Desk {
    fn new(root: &Path, environment: Option<String>, json: bool) -> Self {
        let worker = std::env::current_exe().unwrap_or_else(|_| "tm".into());
        let bench = Workbench::new(root, environment, worker);
        Self { bench, json }
    }

    fn session(&self) -> Result<Session> {
        self.bench.session(Caller::local(Role::Admin))
    }

    /// Calls a workbench tool with the object `args`.
    async fn call(&self, name: &str, args: Value) -> Result<Reply> {
        let args = args.as_object().cloned().unwrap_or_default();
        self.session()?.call(name, args).await
    }
}

impl From<RunFlags> for RunOptions {
    fn from(RunFlags { dry_run, user }: RunFlags) -> Self {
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
        Command::InWorkspace(command) => command,
    };
    for name in ["TM_SERVER", "TM_DATABASE_URL"]
        .into_iter()
        .filter(|it| std::env::var_os(it).is_some_and(|it| !it.is_empty()))
    {
        output::warn(&format!(
            "{name} is set, and this version of tm uses only the workspace's own store."
        ));
    }
    let desk = &Desk::new(
        &find_root(&start)?,
        cli.env.filter(|it| !it.is_empty()),
        cli.json,
    );
    let shown = run_in_workspace(desk, command).await;
    desk.bench.close().await;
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
        } => inspect::run(desk, &debug_id, verbose),
        InWorkspace::Runs(filter) => lists::runs(desk, filter).await,
        InWorkspace::Tools { command } => tools::run(desk, command).await,
        InWorkspace::Roles(search) => lists::roles(desk, search).await,
        InWorkspace::Models(search) => lists::models(desk, search).await,
        InWorkspace::Agents { command } => agents::run(desk, command).await,
        InWorkspace::Approvals { command } => approvals::run(desk, command),
        InWorkspace::Usage(options) => usage::report(desk, &options),
        InWorkspace::Prices(command) => usage::prices(desk, command).await,
        InWorkspace::Mcp(options) => serve(desk, &options).await,
    }
}

fn find_root(start: &Path) -> Result<PathBuf> {
    let folder = Path::new(".").join(start).canonicalize().ok();
    let Some(folder) = folder.filter(|it| it.is_dir()) else {
        return Err(Error::Refused(format!(
            "{} is not a folder. Check the path after -C.",
            start.display()
        )));
    };
    Workspace::find_root(&folder).ok_or_else(|| {
        Error::Refused(format!(
            "There is no tm.yaml in {} or above it. Run `tm init` to make a workspace, or name one with -C DIR.",
            folder.display()
        ))
    })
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
    let caller = Caller::local(match options.role {
        arguments::Role::Viewer => Role::Viewer,
        arguments::Role::Member => Role::Member,
        arguments::Role::Admin => Role::Admin,
    });
    let offer = match options.tools {
        true => Offer::WorkspaceTools {
            dry_run: options.dry_run,
        },
        false => Offer::Workbench,
    };
    let session = desk.bench.session(caller.clone())?;
    if options.tools {
        check::warn_of_errors(&session)?;
    }
    let served = toolmill_server::serve_stdio(desk.bench.clone(), caller, offer, interruption());
    served.await.map_err(Error::Failed)?;
    Ok(Shown::text(Reply::success(json!({})), String::new()))
}

//! Toolmill as a library: open a workspace, add tools and agents written in Rust, and run them or
//! serve them over MCP. They get the same argument checks, dry-run, redaction, budgets and traces
//! as those in files.
//!
//! ```no_run
//! use serde_json::json;
//! use toolmill::{Agent, Options, Tool, Workbench};
//!
//! # async fn run() -> Result<(), toolmill::Error> {
//! let mut bench = Workbench::open(".")?;
//! let schema = json!({"properties": {"text": {"type": "string"}}, "required": ["text"]});
//! let shout = Tool::new("shout", "Upper-case a text", schema, |args, _| async move {
//!     Ok(json!(args["text"].as_str().unwrap_or_default().to_uppercase()))
//! });
//! bench.register_tool(shout.read_only())?;
//! bench.register_agent(Agent::new("crier").prompt("Shout the news.").tools(["shout"]))?;
//! let reply = bench.run_agent("crier", "Rain today", Options::default()).await?;
//! assert!(reply.is_success());
//! # Ok(())
//! # }
//! ```
//!
//! The futures need a Tokio runtime with I/O and time enabled.

#![warn(missing_docs)]

mod definitions;

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, exit};
use std::sync::OnceLock;

use serde_json::{Value, json};
use toolmill_server::Offer;
use toolmill_terminal::{SUPERVISOR_ARGUMENT, supervisor_main};
use toolmill_workbench::{Caller, Outcome, Role, RunOptions, Session, WORKER_ARGUMENT};
use toolmill_workspace::Workspace;

pub use definitions::{Agent, BoxError, Context, Tool};

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct Manual;

static THIS_PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// Call this first in `main`.
///
/// JavaScript hooks and costly jq filters run in a child process, so that a runaway one can be
/// stopped. After this call that child is your own program, in which the call never returns.
/// Without it, the child is the `tm` on the `PATH`. The same goes for the helpers of a coding CLI.
pub fn init() {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    match arguments.first().and_then(|it| it.to_str()) {
        Some(WORKER_ARGUMENT) => exit(i32::from(
            toolmill_script::worker_main() != ExitCode::SUCCESS,
        )),
        Some(SUPERVISOR_ARGUMENT) => exit(supervisor_main(&arguments[1..])),
        Some("mcp") => {
            if let Some(socket) = toolmill_server::agent_socket() {
                exit(i32::from(
                    toolmill_server::serve_agent_tools(socket).is_err(),
                ));
            }
        }
        _ => {}
    }
    if let Ok(program) = std::env::current_exe() {
        THIS_PROGRAM.get_or_init(|| program);
    }
}

/// A workspace, with what this program adds to it. Each call reads the files as they are then.
#[derive(Clone)]
pub struct Workbench(toolmill_workbench::Workbench);

impl Workbench {
    /// Opens the workspace that `folder` is in, or else `folder` itself as an empty one.
    ///
    /// As for `tm`, TM_DATABASE_URL selects PostgreSQL and the OTEL variables ask for traces.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = folder.as_ref();
        let start = (folder.canonicalize().ok().filter(|it| it.is_dir())).ok_or_else(|| {
            Error(format!(
                "{} is not a folder. Pass a workspace's folder.",
                folder.display()
            ))
        })?;
        let root = Workspace::find_root(&start).unwrap_or(start);
        let worker = THIS_PROGRAM.get().cloned().unwrap_or_else(|| "tm".into());
        let bench = toolmill_workbench::Workbench::new(&root, None, worker);
        bench.configured(None, &|_| {}).map(Self).map_err(Error::of)
    }

    /// Fails if the name is taken or the schema is not valid.
    pub fn register_tool(&mut self, tool: Tool) -> Result<(), Error> {
        let (name, tool) = tool.into_native()?;
        self.0.register_tool(&name, tool).map_err(Error::of)
    }

    /// Fails if another code agent has the key.
    pub fn register_agent(&mut self, agent: Agent) -> Result<(), Error> {
        (self.0.register_agent(&agent.key, agent.native)).map_err(Error::of)
    }

    /// Runs a tool with the object `args`; null stands for its `args_fixture`.
    ///
    /// A run that fails is a [`Reply`] too. An [`Error`] means that there was none.
    pub async fn test_tool(
        &self,
        name: &str,
        args: Value,
        options: Options,
    ) -> Result<Reply, Error> {
        let args = match args {
            Value::Object(args) => Some(args),
            Value::Null => None,
            _ => {
                return Err(Error(format!(
                    "The arguments for '{name}' are not an object. Pass a JSON object, or null for the tool's `args_fixture`."
                )));
            }
        };
        let session = self.session()?;
        let run = (session.test_tool(name, args, options.0).await).map_err(Error::of)?;
        let id = json!({"debugId": run.finished.run.debug_id});
        Ok(Reply(run.reply(false).with(id)))
    }

    /// Runs an agent of any source on one message. Dropping the future cancels the run.
    ///
    /// A run that fails is a [`Reply`] too. An [`Error`] means that there was none.
    pub async fn run_agent(
        &self,
        key: &str,
        input: &str,
        options: Options,
    ) -> Result<Reply, Error> {
        let session = self.session()?;
        let run = session.run_agent(key, input, Vec::new(), options.0).await;
        Ok(Reply(run.map_err(Error::of)?.reply()))
    }

    /// Does what `tm mcp` does, until the client closes stdin. Print nothing to stdout meanwhile.
    pub async fn serve_mcp(&self) -> Result<(), Error> {
        self.serve(Offer::Workbench).await
    }

    /// Does what `tm mcp --tools` does, until the client closes stdin.
    pub async fn serve_mcp_tools(&self) -> Result<(), Error> {
        self.serve(Offer::WorkspaceTools { dry_run: false }).await
    }

    async fn serve(&self, offer: Offer) -> Result<(), Error> {
        let caller = Caller::local(Role::Admin);
        let served =
            toolmill_server::serve_stdio(self.0.clone(), caller, offer, Default::default());
        let served = served.await;
        self.close().await;
        served.map_err(Error)
    }

    /// Stops the MCP servers of tm.yaml that were started, and waits until they have gone.
    ///
    /// It also sends the traces that wait. Without this the servers are stopped just after the last clone is dropped, or the program ends.
    pub async fn close(&self) {
        let _ = self.0.close().await;
    }

    fn session(&self) -> Result<Session, Error> {
        self.0
            .session(Caller::local(Role::Admin))
            .map_err(Error::of)
    }
}

/// How to run. By default there is no user, and writes are sent.
#[derive(Clone, Debug, Default)]
pub struct Options(RunOptions);

impl Options {
    /// Books the run to this end user.
    pub fn user(mut self, id: impl Into<String>) -> Self {
        self.0.user = Some(id.into());
        self
    }

    /// Holds back writes.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.0.dry_run = dry_run;
        self
    }
}

/// A finished run.
#[derive(Debug)]
pub struct Reply(toolmill_workbench::Reply);

impl Reply {
    /// If not, `error` in [`Self::json`] says why.
    pub fn is_success(&self) -> bool {
        self.0.outcome == Outcome::Success
    }

    /// The reply of the MCP tool `test_tool` or `run_agent_test`, with `result` or `answer`.
    pub fn json(&self) -> &Value {
        &self.0.body
    }
}

/// What went wrong, and what to do about it.
#[derive(Debug)]
pub struct Error(String);

impl Error {
    fn of(error: toolmill_workbench::Error) -> Self {
        Self(error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

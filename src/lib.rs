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

mod context;
mod definitions;
mod error;
mod reply;
mod testing;

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, exit};
use std::sync::OnceLock;

use serde_json::Value;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio_util::task::AbortOnDropHandle;
use toolmill_api::{Caller, Role};
use toolmill_gateway::{ISOLATE_ARGUMENT, isolate_main};
use toolmill_runtime::{RequestContext, RunSpec, Runtime, WORKER_ARGUMENT, run_agent, test_tool};
use toolmill_search::{PDF_ARGUMENT, pdf_main};
use toolmill_server::{Offer, agent_socket, serve_agent_tools, serve_stdio};
use toolmill_terminal::{SUPERVISOR_ARGUMENT, supervisor_main};
use toolmill_trace::Attachment;
use toolmill_workspace::Workspace;

pub use context::Context;
pub use definitions::{Agent, BoxError, Tool};
pub use error::{Error, ErrorKind};
pub use reply::{Reply, ToolCall, Usage};
pub use testing::{TestCase, TestMode, TestOptions, TestReport};

#[cfg(doctest)]
#[doc = include_str!("../docs/reference/library.md")]
struct Manual;

static THIS_PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// Lets this program serve as its own child process. Call it first in `main`.
///
/// JavaScript hooks and costly jq filters run in a child process, so that a runaway one can be
/// stopped. After this call that child is your own program, in which the call never returns.
/// Without it, the child is the `tm` on the `PATH`. The same goes for the helpers of a coding CLI or a program.
pub fn init() {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    match arguments.first().and_then(|argument| argument.to_str()) {
        Some(WORKER_ARGUMENT) => exit((toolmill_script::worker_main() != ExitCode::SUCCESS).into()),
        Some(SUPERVISOR_ARGUMENT) => exit(supervisor_main(&arguments[1..])),
        Some(PDF_ARGUMENT) => exit(pdf_main()),
        Some(ISOLATE_ARGUMENT) => exit(isolate_main(&arguments[1..])),
        Some("mcp") if let Some(socket) = agent_socket() => {
            exit(serve_agent_tools(socket).is_err().into())
        }
        _ => {}
    }
    if let Ok(program) = std::env::current_exe() {
        THIS_PROGRAM.get_or_init(|| program);
    }
}

/// A workspace, with what this program adds to it. Each call reads the files as they are then.
#[derive(Clone)]
pub struct Workbench(Runtime);

impl Workbench {
    /// Opens the workspace that `folder` is in, or else `folder` itself as an empty one.
    ///
    /// As for `tm`, TM_DATABASE_URL selects PostgreSQL and the OTEL variables ask for traces.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = folder.as_ref();
        let Some(start) = folder.canonicalize().ok().filter(|path| path.is_dir()) else {
            return Err(ErrorKind::NotFound.because(format!(
                "{} is not a folder. Pass a workspace's folder.",
                folder.display()
            )));
        };
        let root = Workspace::find_root(&start).unwrap_or(start);
        let worker = THIS_PROGRAM.get().cloned().unwrap_or_else(|| "tm".into());
        let runtime = toolmill_workbench::open(&root, None, worker);
        let runtime = runtime.configured(None, &|text| tracing::warn!("{text}"));
        runtime.map(Self).map_err(Error::of)
    }

    /// Adds a tool. It fails if the name is taken or the schema is not valid.
    pub fn register_tool(&mut self, tool: Tool) -> Result<(), Error> {
        let Tool { name, native } = tool;
        let native = native.map_err(|reason| {
            ErrorKind::InvalidInput.because(format!(
"The parameters of the tool '{name}' are not a valid JSON Schema: {reason}. Correct them."
))
        })?;
        self.0.register_tool(&name, native).map_err(Error::of)
    }

    /// Adds an agent. It fails if another code agent has the key.
    pub fn register_agent(&mut self, agent: Agent) -> Result<(), Error> {
        let Agent { key, native } = agent;
        self.0.register_agent(&key, native).map_err(Error::of)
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
                return Err(ErrorKind::InvalidInput.because(format!(
                    "The arguments for '{name}' are not an object. Pass a JSON object, or null for the tool's `args_fixture`."
                )));
            }
        };
        let (name, spec) = (name.to_owned(), options.spec());
        let work = |cx| async move { test_tool(&cx, &name, args, spec).await };
        let run = self.request(work).await?;
        let result = run.call().map(|call| call.result.value().into_owned());
        Ok(Reply::new(run.reply(false), result, run.finished))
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
        self.conversation(key, options).send(input).await
    }

    /// Starts a conversation with an agent. Nothing runs until its first message.
    pub fn conversation(&self, key: impl Into<String>, options: Options) -> Conversation {
        Conversation {
            bench: self.clone(),
            key: key.into(),
            spec: options.spec(),
        }
    }

    /// Runs the workspace's test cases as `tm test` does, with the registered tools and agents.
    ///
    /// Cases that fail are in the report. An [`Error`] means that a test file is broken, or that
    /// no case was found.
    pub async fn run_tests(&self, options: TestOptions) -> Result<TestReport, Error> {
        let work = |cx| async move { toolmill_suite::run_tests(&cx, options.0).await };
        self.request(work).await.map(TestReport::new)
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
        let serving = serve_stdio(self.0.clone(), caller, offer, Default::default());
        let served = on_worker(serving).await;
        self.close().await;
        served.map_err(|reason| ErrorKind::Failed.because(reason))
    }

    /// Stops the MCP servers of tm.yaml that were started, and sends the traces that wait.
    ///
    /// Without this, the servers stop just after the last clone is dropped, or the program ends.
    pub async fn close(&self) {
        if let Err(loss) = self.0.close().await {
            tracing::warn!("{loss}");
        }
    }

    /// Runs `work` as a request, on the files as they are now.
    async fn request<T: Send + 'static, Work>(
        &self,
        work: impl FnOnce(RequestContext) -> Work + Send + 'static,
    ) -> Result<T, Error>
    where
        Work: Future<Output = toolmill_api::Result<T>> + Send + 'static,
    {
        let runtime = self.0.clone();
        let request = async move { work(runtime.request(Caller::local(Role::Admin))?).await };
        on_worker(request).await.map_err(Error::of)
    }
}

/// Runs `work` where it may wait for the store, and stops it if the future is dropped.
///
/// On a multi-threaded runtime that wait uses `block_in_place`, which panics in a `LocalSet`.
async fn on_worker<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
        return work.await;
    }
    let outcome = AbortOnDropHandle::new(tokio::spawn(work)).await;
    match outcome.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this future too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Messages between one user and one agent, which sees all that was said before.
pub struct Conversation {
    bench: Workbench,
    key: String,
    spec: RunSpec,
}

impl Conversation {
    /// Attaches an image or a PDF to the next message. It fails for bytes of any other kind.
    pub fn attach(&mut self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        let file = Attachment::from_bytes(name, "", bytes);
        let file = file.map_err(|reason| ErrorKind::InvalidInput.because(reason))?;
        self.spec.files.push(file);
        Ok(())
    }

    /// Runs the agent on the next message. Dropping the future cancels the run, and forgets it.
    ///
    /// A run that fails is left out of the history, unless it called a tool.
    pub async fn send(&mut self, input: &str) -> Result<Reply, Error> {
        let (key, input, spec) = (self.key.clone(), input.to_owned(), self.spec.clone());
        self.spec.files.clear();
        let work = |cx| async move { run_agent(&cx, &key, &input, spec).await };
        let run = self.bench.request(work).await?;
        let reply = run.reply();
        self.spec.follow(&run.finished.run);
        Ok(Reply::new(&reply, reply.output.clone(), run.finished))
    }
}

/// How to run. By default there is no user, and writes are sent.
#[derive(Clone, Debug, Default)]
pub struct Options {
    user: Option<String>,
    dry_run: bool,
}

impl Options {
    /// Books the run to this end user.
    pub fn user(mut self, id: impl Into<String>) -> Self {
        self.user = Some(id.into());
        self
    }

    /// Holds back writes.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }

    fn spec(self) -> RunSpec {
        RunSpec {
            user: self.user,
            dry_run: self.dry_run,
            ..RunSpec::default()
        }
    }
}

//! The description of a run, and the state of one that is under way.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::task::TaskTracker;
use toolmill_agent::closing_messages;
use toolmill_api::{Error, Result};
use toolmill_gateway::Process;
use toolmill_replay::{Activity, Resumption, Seam, TestDoubles};
use toolmill_secrets::{FieldRules, Redactor};
use toolmill_store::{SpawnRequest, Spender};
use toolmill_terminal::ScratchDir;
use toolmill_tool::{Context, UserSecrets};
use toolmill_trace::{Attachment, Event, Message, Run, StepId, Tracer};
use toolmill_transport::Transport;

use super::agent::{ResolvedAgent, Variant};
use super::request::RequestContext;
use super::tool::Toolset;
use super::waits::{Guard, Setup, Waits};
use crate::storage::{JournalWriter, Resumed, Storage, WriteErrors};
use crate::terminal::Terminal;

/// The description of a run of a tool or an agent. The default is a live root run with no user.
#[derive(Clone, Default)]
pub struct RunSpec {
    /// The run's id, if its caller has to know that beforehand.
    pub id: Option<String>,
    /// Whether it is stored as it starts, so that every process finds it at once.
    pub is_announced: bool,
    /// Whether an application asks for it. Its agents then have no workbench tools.
    pub for_app: bool,
    /// The end user that the run is booked to.
    pub user: Option<String>,
    pub user_secrets: Arc<UserSecrets>,
    /// What the caller adds after the agent's prompt.
    pub instructions: Option<String>,
    pub dry_run: bool,
    /// The id of the run whose conversation this one continues.
    pub previous: Option<String>,
    /// The messages of that conversation.
    pub history: Vec<Message>,
    /// How many messages at the end of `history` come from the caller, and not from a stored run.
    pub given_messages: usize,
    /// The images and documents that come with the message.
    pub files: Vec<Attachment>,
    /// The run that this one is part of. It gives its user, dry-run, limits and doubles to this one,
    /// and gets this one's tokens and steps.
    pub parent: Option<Arc<RunContext>>,
    /// What a test puts in the place of the outside.
    pub doubles: Option<Arc<TestDoubles>>,
    /// What a comparison changes about the agent. Nested agents stay as they are.
    pub variant: Option<Arc<Variant>>,
    /// How this run starts a coding CLI. Nested runs are always headless.
    pub cli_mode: CliMode,
    /// Whether its events are kept from the parent's observer.
    pub is_unobserved: bool,
    /// Present if this is a stored run that goes on.
    pub resumed: Option<Resumed>,
    /// Present if the store has it as a durable run.
    pub setup: Option<Setup>,
    /// Whether another process is to take it over if this one dies.
    pub is_durable: bool,
    /// Whether a person or a file has chosen its call, so that only a model's calls in it wait for approval.
    pub is_preapproved: bool,
    /// Whether it tells a team that another run waits.
    pub is_notification: bool,
    /// Shared by the runs of a conversation.
    pub service: KeptService,
}

/// A program that is a web service, between two messages. It may hold the conversation in its memory.
pub type KeptService = Arc<Mutex<Option<Process>>>;

impl RunSpec {
    /// Lets the fakes `names` answer for their services, in this run and in those that follow it.
    pub fn use_fakes(&mut self, cx: &RequestContext, names: &[String]) -> Result<()> {
        let setups = names
            .iter()
            .map(|name| cx.workspace.fake(name).map(Into::into));
        let mut doubles = TestDoubles::default();
        doubles.fakes = cx.start_fakes(&setups.collect::<Result<Vec<_>, _>>()?);
        self.doubles = Some(Arc::new(doubles));
        Ok(())
    }

    /// Adds an earlier message that only the caller has.
    pub fn add_earlier(&mut self, message: Message) {
        let closing = closing_messages(&self.history);
        self.given_messages += closing.len() + 1;
        self.history.extend(closing.into_iter().chain([message]));
    }

    /// Continues the conversation from `run`, unless that left nothing to remember. Its files are not sent again.
    pub fn follow(&mut self, run: &Run) {
        self.files.clear();
        if run.stays_in_conversation() {
            self.given_messages = 0;
            (self.previous, self.history) = (Some(run.debug_id.clone()), run.history.clone());
        }
    }
}

/// Where a coding CLI runs.
#[derive(Clone, Default)]
pub enum CliMode {
    #[default]
    Headless,
    /// In the terminal of this process.
    Here,
    Session(Arc<HostedSession>),
}

impl CliMode {
    pub(crate) fn session(&self) -> Option<&HostedSession> {
        match self {
            Self::Session(hosted) => Some(hosted),
            Self::Headless | Self::Here => None,
        }
    }
}

/// A session that a person approved.
pub struct HostedSession {
    pub id: String,
    pub approved: SpawnRequest,
    pub terminal: Arc<Terminal>,
    pub _scratch: ScratchDir,
    /// Empty once the program, and all that it started, has gone.
    pub programs: TaskTracker,
    pub exit_code: OnceLock<i32>,
}

/// The state that a root run shares with all the runs within it.
#[derive(Default)]
pub(crate) struct RootRun {
    pub id: String,
    /// How many runs it has started, at any depth.
    pub nested_runs: AtomicU32,
    /// How many tools have been called by tools.
    pub nested_calls: AtomicU32,
    pub write_errors: Arc<WriteErrors>,
    /// Present if it is being resumed.
    pub resumption: Option<Arc<Resumption>>,
    pub activity: Activity,
    pub waits: Waits,
}

/// A run under way. Each tool call has a clone, with its own `depth` and `fields`.
#[derive(Clone)]
pub struct RunContext {
    /// The request that started the run.
    pub(crate) cx: Arc<RequestContext>,
    pub tracer: Arc<Tracer>,
    pub(crate) journal: Arc<JournalWriter>,
    /// The step within which this part of the run works, if any.
    pub(crate) parent_step: Option<StepId>,
    pub(crate) transport: Transport,
    pub(crate) run_id: String,
    pub(crate) root: Arc<RootRun>,
    pub(crate) user: Option<String>,
    pub(crate) user_secrets: Arc<UserSecrets>,
    pub(crate) for_app: bool,
    pub(crate) instructions: Option<Arc<str>>,
    pub(crate) parent: Option<Arc<Self>>,
    pub(crate) doubles: Option<Arc<TestDoubles>>,
    pub(crate) cli_mode: CliMode,
    /// How many tools and agents have called one another to get here.
    pub(crate) depth: u32,
    /// The level of its hooks. Unlike `depth`, it also grows when an agent's handler calls a tool.
    pub(crate) hook_level: u32,
    pub(crate) agent: Option<Arc<ResolvedAgent>>,
    /// The fields to hide or to show: those of the running tools, then those of tm.yaml.
    pub(crate) fields: Arc<FieldRules>,
    /// Whether an agent, as opposed to a person or their code alone, chose to get here.
    pub(crate) is_led_by_agent: bool,
    /// The innermost of the calls around this place that need an approval.
    pub(crate) guard: Option<Arc<Guard>>,
    /// Whether a coding CLI answers for the agent.
    pub(crate) is_on_cli: bool,
}

impl RunContext {
    pub(crate) fn redactor(&self) -> &Redactor {
        self.tracer.redactor()
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.cx.runtime.storage
    }

    pub(crate) fn seam(&self) -> Seam<'_> {
        Seam {
            tracer: &self.tracer,
            doubles: self.doubles.as_deref(),
            resumption: self.root.resumption.as_deref(),
            write_ahead: &*self.journal,
            approver: self,
            activity: &self.root.activity,
            parent_step: self.parent_step,
        }
    }

    /// The part of the run that the tool crate works with.
    pub(crate) fn context(&self) -> Context<'_> {
        Context {
            workspace: &self.cx.workspace,
            transport: &self.transport,
            engine: &self.cx.runtime.engine,
            executable: &self.cx.runtime.worker,
            hook_level: self.hook_level,
            tokens: &self.cx.runtime.tokens,
            tracer: &self.tracer,
            seam: self.seam(),
            user: self.user.as_deref(),
            user_secrets: &self.user_secrets,
            is_anonymous: self.is_anonymous(),
            fields: &self.fields,
        }
    }

    /// Whether it may be any of an application's users.
    pub(crate) fn is_anonymous(&self) -> bool {
        self.for_app && self.user.is_none()
    }

    /// The depth of a run or a tool that this one starts, if that is within the limit.
    pub(crate) fn next_depth(&self) -> Result<u32> {
        let most = self.cx.settings().limits.max_depth;
        if self.depth >= most {
            return Err(Error::Refused(format!(
                "Tools and agents are nested deeper than the limit of {most}. Look for one that calls itself, or raise `limits.max_depth` in tm.yaml."
            )));
        }
        Ok(self.depth + 1)
    }

    /// Counts a run within this one. A limit on depth alone lets runs multiply at each level.
    pub(crate) fn count_nested_run(&self) -> Result<()> {
        let most = self.cx.settings().limits.max_nested_runs;
        if self.root.nested_runs.fetch_add(1, Ordering::Relaxed) < most {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "One run has started more than the limit of {most} others. Start fewer, or raise `limits.max_nested_runs` in tm.yaml."
        )))
    }

    /// The context of a tool that another tool calls. Such calls can multiply as runs do.
    pub(crate) fn for_nested_call(&self) -> Result<Self> {
        let mut run = self.clone();
        run.depth = self.next_depth()?;
        let most = self.cx.settings().limits.max_nested_calls;
        if self.root.nested_calls.fetch_add(1, Ordering::Relaxed) < most {
            return Ok(run);
        }
        Err(Error::Refused(format!(
            "The hooks of one run have called more than the limit of {most} tools. Call fewer, or raise `limits.max_nested_calls` in tm.yaml."
        )))
    }

    /// The request of something that the run's own logic starts.
    pub(crate) fn inner_request(&self) -> RequestContext {
        let mut cx = self.cx.quiet();
        if let Some(agent) = &self.agent {
            cx.caller = cx.caller.through(&agent.key);
        }
        cx.calling_run = Some(Arc::new(self.clone()));
        cx
    }

    /// The request of the run's agent, which its own tool list bounds.
    pub fn request_as_agent(&self) -> Result<RequestContext, String> {
        let patterns = self.calling_agent()?.tool_patterns();
        let mut cx = self.inner_request();
        // A coding CLI has all of the operations, whatever its agent lists.
        cx.caller = if self.is_on_cli {
            cx.caller.bounded_by(patterns)
        } else {
            cx.caller.confined_to(patterns)
        };
        Ok(cx)
    }

    pub(crate) fn calling_agent(&self) -> Result<&ResolvedAgent, String> {
        let agent = self.agent.as_deref();
        agent.ok_or_else(|| "Only an agent can call this tool.".to_owned())
    }

    /// The spenders whose budgets a model call counts against. An agent pays for the agents that it
    /// runs, or it could spend through them without limit.
    pub(crate) fn spenders(&self) -> Vec<Spender<'_>> {
        // The test cases that an agent runs have users of their own, and its user still pays.
        let runs = std::iter::successors(Some(self), |run| run.cx.calling_run.as_deref());
        let users = runs.map(|run| Spender::User(run.user.as_deref()));
        let own = self.agent.as_ref().map(|agent| &agent.key);
        let agents = self.cx.caller.agents().iter().chain(own);
        let mut spenders = vec![Spender::Workspace];
        for spender in users.chain(agents.map(|key| Spender::Agent(key))) {
            if !spenders.contains(&spender) {
                spenders.push(spender);
            }
        }
        spenders
    }

    /// Whether the run is answered from a recording.
    pub(crate) fn is_replay(&self) -> bool {
        self.seam().is_replay()
    }

    /// Whether it stores and logs itself. A suite stores its replays and its held-out runs, where no list
    /// and no search finds them.
    pub(crate) fn is_listed(&self) -> bool {
        !self.is_replay() && !self.doubles.as_ref().is_some_and(|it| it.is_holdout)
    }

    /// In a replay, the definition that the recorded model was given of the tool `name`.
    pub(crate) fn recorded_tool(&self, name: &str) -> Option<Value> {
        self.doubles.as_ref()?.recorded_tool(name)
    }

    /// The journal of a resumed run, until the run has gone past its end.
    pub(crate) fn journal_ahead(&self) -> Option<&Resumption> {
        let resumption = self.root.resumption.as_deref();
        resumption.filter(|journal| !journal.has_moved_on())
    }

    /// Prepares for a process whose deeds no journal has. A resumed run might repeat those, so it
    /// stops for `reason`.
    pub(crate) async fn act_alone(&self, reason: &str) {
        if let Some(journal) = self.journal_ahead() {
            journal.halt(reason).await;
        }
        self.root.waits.must_stay.store(true, Ordering::Relaxed);
    }

    /// Keeps the input of a root run for [`Self::has_secret_input`].
    pub(crate) fn note_input(&self, input: impl Into<String>) {
        if self.parent.is_none() {
            self.root.waits.input.get_or_init(|| input.into());
        }
    }

    /// Whether the root run's input has a secret, so that it cannot be executed again from the store.
    pub(crate) fn has_secret_input(&self) -> bool {
        let input = self.root.waits.input.get();
        input.is_some_and(|input| self.redactor().finds(input))
    }

    /// The run that all others here are within.
    pub(crate) fn outermost(&self) -> &Self {
        self.parent.as_deref().map_or(self, Self::outermost)
    }

    pub(crate) fn notice(&self, text: String) {
        self.tracer.emit(Event::Notice(text));
    }
}

/// An agent's system prompt and tools in one run.
pub(crate) struct AgentSetup {
    pub system: String,
    pub tools: Toolset,
}

/// The context behind a hook's `ctx`, which a registered Rust function gets too.
#[derive(Clone)]
pub struct HookContext {
    pub run: RunContext,
    /// The index of the tool call that holds it, or `HANDLER`.
    pub(crate) index: usize,
    /// Present for an agent's handler.
    pub(crate) setup: Option<Arc<AgentSetup>>,
}

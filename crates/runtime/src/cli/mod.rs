//! A coding CLI in the place of a model.
//!
//! Each call that it makes to our MCP server is one turn of the usual loop, and its exit is the last.
//! So its calls run in this process, through the one pipeline, and are traced, mocked, recorded and
//! replayed like any model's.

mod consent;
mod model;
mod plan;
mod program;
mod socket;
mod watch;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::mpsc;
use toolmill_agent::{AgentHost, ToolOutput};
use toolmill_api::{Result, TOOL_PREFIX};
use toolmill_tool::StageError;
use toolmill_trace::{CallRequest, Message, OWN_TOOL, Role};

use crate::context::{CliMode, RunContext, Toolset};
use crate::lifecycle::stage_error;
use crate::model::{OpenTurn, ask_model, prepare_call};
use crate::model_loop::ModelLoop;
use crate::tools::answer_call;
use crate::toolset::listed_tool;
use model::CliModel;
use program::start_cli;

pub use consent::{approval_expiry, missing_consent, new_approval};
pub use plan::{LaunchParams, persona, plan};
pub use program::command_changed;
pub use socket::{AGENT_SOCKET, ask_host};

/// A CLI's default limit on turns. It takes many small steps, so the usual one would end most runs.
const USUAL_STEPS: u32 = 200;

/// Starts the agent's CLI, unless the run is a replay, and serves its calls until it exits.
pub(crate) async fn converse_with_cli(model_loop: ModelLoop<'_>) -> Result<String, StageError> {
    let ModelLoop { run, model, .. } = model_loop;
    let definition = &model_loop.agent.definition;
    let is_headless = matches!(run.cli_mode, CliMode::Headless);
    let (sender, events) = mpsc::unbounded_channel();
    let variables = definition.env_vars.iter().flatten().map(|(name, _)| name);
    let settings = json!({
        "options": definition.cli_options,
        "variables": Vec::from_iter(variables),
        "account": model.account,
    });
    let cli = CliModel {
        provider: model.provider.name.clone(),
        settings: is_headless.then_some(settings),
        events: events.into(),
        caller: Mutex::default(),
        own_result: Mutex::default(),
    };
    let run = &RunContext {
        is_on_cli: true,
        ..run.clone()
    };
    prepare_call(run, model).map_err(stage_error)?;
    let tools = &tools_for_cli(run, model_loop.tools).map_err(stage_error)?;
    let mut model_loop = ModelLoop {
        run,
        tools,
        output_schema: None,
        ..model_loop
    };
    // The operations are left out, so that a newer tm does not outdate a recording.
    let specs = &mut model_loop.specs;
    specs.retain(|spec| !spec.name.starts_with(TOOL_PREFIX));
    let prompt = with_transcript(&run.tracer.history(), model_loop.input);
    let prompt = run.redactor().configured().redacted(&prompt);
    if let Some(doubles) = &run.doubles {
        doubles.discard_model_steps();
    }
    let started = (!run.is_replay()).then(|| start_cli(&model_loop, &prompt, sender));
    let _stop_on_drop = started.transpose().map_err(stage_error)?;
    let host = CliHost {
        inner: &model_loop,
        cli: &cli,
        unreported: Mutex::default(),
    };
    let max_turns = if is_headless {
        definition.max_turns.unwrap_or(USUAL_STEPS)
    } else {
        u32::MAX
    };
    model_loop.answer(&host, max_turns).await
}

/// The agent's own tools, and the operations that `tm mcp` would give it.
fn tools_for_cli(run: &RunContext, own: &Toolset) -> Result<Toolset> {
    let mut tools = own.all.clone();
    // A CLI has a tool search of its own, so it is given the tools themselves.
    if let Some(search) = own.searched {
        tools.remove(search);
    }
    for name in run.cx.runtime.operations.names() {
        if own.find(name).is_err() && run.cx.caller.may_pass_on(name) {
            tools.push((name.to_owned(), listed_tool(run, name)?));
        }
    }
    Ok(Toolset {
        all: tools,
        searched: None,
    })
}

/// Puts the chat so far before `input`, since each message starts the CLI anew.
fn with_transcript(history: &[Message], input: &str) -> String {
    let said = history.iter().filter(|message| !message.content.is_empty());
    let lines: Vec<_> = said
        .filter_map(|message| match message.role {
            Role::User => Some(format!("User: {}", message.content)),
            Role::Assistant => Some(format!("You: {}", message.content)),
            Role::Tool => None,
        })
        .collect();
    if lines.is_empty() {
        return input.to_owned();
    }
    let transcript = lines.join("\n\n");
    format!("The conversation so far:\n\n{transcript}\n\nThe user now says:\n\n{input}")
}

/// The host of a model loop whose turns come from a CLI.
struct CliHost<'a> {
    inner: &'a ModelLoop<'a>,
    cli: &'a CliModel,
    /// The conversation, while the CLI waits for a tool. It reports its tokens only with its answer.
    unreported: Mutex<Option<Vec<Message>>>,
}

impl Drop for CliHost<'_> {
    /// Books a run that ends during a tool call as a call that was cut short.
    fn drop(&mut self) {
        let Some(history) = self.unreported.lock().take() else {
            return;
        };
        let ModelLoop { run, model, .. } = self.inner;
        let price = run.cx.price(Some(&model.provider.name), &model.name);
        let price = price.ok().flatten().map(|price| price.at(0));
        let question = self.inner.question(&history);
        drop(OpenTurn::new(run, model, price, &question));
    }
}

impl CliHost<'_> {
    /// Fails once the agent is gone. A session may last for days, and deleting or deactivating its
    /// agent must hold within it.
    fn still_active(&self) -> Result<(), String> {
        let ModelLoop { run, agent, .. } = self.inner;
        let Some(was) = agent.stored().filter(|_| !run.is_replay()) else {
            return Ok(());
        };
        match run.cx.lookup(|store| Ok(store.agent(&was.key)?)) {
            Ok(Some(now)) if now.created_at == was.created_at && now.definition.is_active => Ok(()),
            Ok(_) => Err(format!(
                "The agent '{}' was deleted or made inactive, so it has no tools any more. Tell the user.",
                was.key
            )),
            Err(error) => Err(error.to_string()),
        }
    }
}

impl AgentHost for CliHost<'_> {
    fn model<'a>(&'a self, history: &'a [Message]) -> BoxFuture<'a, Result<Message, String>> {
        Box::pin(async move {
            let ModelLoop { run, model, .. } = self.inner;
            *self.unreported.lock() = None;
            let question = self.inner.question(history);
            let reply = ask_model(run, model, &question, Some(self.cli)).await?;
            *self.unreported.lock() = (!reply.tool_calls.is_empty()).then(|| history.to_vec());
            Ok(reply)
        })
    }

    fn tool<'a>(&'a self, call: &'a CallRequest) -> BoxFuture<'a, Result<ToolOutput, String>> {
        let tool = if call.name.contains(OWN_TOOL) {
            self.cli.own_tool()
        } else {
            self.still_active().and(self.inner.tools.find(&call.name))
        };
        answer_call(self.inner.run, call, tool)
    }
}

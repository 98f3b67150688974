//! One run of an agent: the model loop, or its handler.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use serde_json::Value;
use toolmill_api::runs::RunAgentTest;
use toolmill_api::{Error, Result};
use toolmill_provider::ToolSpec;
use toolmill_text::{human_bytes, plain_text};
use toolmill_tool::StageError;
use toolmill_trace::{Attachment, Event, HANDLER, Message, Run, RunKind};
use toolmill_workspace::{OutputSchema, ProviderKind};

use crate::cli::converse_with_cli;
use crate::context::{
    AgentOrigin, AgentSetup, CliMode, HookContext, KeptService, RequestContext, ResolvedAgent,
    RunContext, RunSpec,
};
use crate::lifecycle::{end_handler, new_run, record, stage_error};
use crate::model::{Audience, Question, ask_model, check_files, note_outage, prepare_call};
use crate::model_loop::ModelLoop;
use crate::program::ProgramRun;
use crate::prompt::system_prompt;
use crate::report::AgentRun;
use crate::toolset::toolset;

/// Why no run with a coding CLI is resumed.
pub(crate) const CLI_ACTS_ALONE: &str = "it uses a coding CLI, whose own work is in no journal";

/// Runs an agent on one message.
pub async fn run_agent(
    cx: &RequestContext,
    key: &str,
    input: &str,
    spec: RunSpec,
) -> Result<AgentRun> {
    cx.caller.allow::<RunAgentTest>()?;
    start_agent(cx, key, input, spec).await
}

/// Runs an agent without checking the caller's role, as a hook may.
pub(crate) async fn start_agent(
    cx: &RequestContext,
    key: &str,
    input: &str,
    mut spec: RunSpec,
) -> Result<AgentRun> {
    let mut agent = agent_for(cx, key, &spec)?;
    if let Some(variant) = &spec.variant {
        variant.apply(&mut agent)?;
    }
    let agent = Arc::new(agent);
    agent.require_active()?;
    let mut trace = new_run(RunKind::Agent, key);
    trace.input = Some(input.to_owned());
    trace.files = files_of_message(cx, input, &mut spec)?;

    let said = &Message::user(input).with_files(trace.files.clone());
    let (running, service) = (&*agent, &spec.service.clone());
    let finished = record(cx, trace, spec, Some(agent.clone()), |run| async move {
        answer(&run, running, said, service).await.map(Some)
    });
    let mut withheld = agent.tool_patterns();
    withheld.retain(|pattern| !cx.caller.may_grant(pattern));
    Ok(AgentRun {
        finished: finished.await?,
        name: agent.definition.name.clone(),
        source: agent.source(),
        withheld,
        is_structured: agent.is_structured(),
    })
}

/// The agent `key`. A run that is catching up with its journal gets the definition that it had.
fn agent_for(cx: &RequestContext, key: &str, spec: &RunSpec) -> Result<ResolvedAgent> {
    let earlier = match spec
        .parent
        .as_ref()
        .filter(|it| it.journal.is_catching_up())
    {
        Some(parent) => parent.root.waits.setup.lock().agents.get(key).cloned(),
        None => spec
            .setup
            .as_ref()
            .and_then(|it| it.agents.get(key).cloned()),
    };
    let Some(Some(definition)) = earlier else {
        return earlier.map_or_else(|| cx.load_agent(key), |_| cx.code_agent(key));
    };
    // Deleting or deactivating an agent stops its runs too.
    let stored = cx.lookup(|store| Ok(store.agent(key)?))?;
    let mut stored = stored.ok_or_else(|| Error::agent_not_found(key))?;
    if stored.definition.is_active {
        stored.definition = definition;
    }
    Ok(stored.into())
}

/// Fails if a user's `file` is past the limit.
pub fn check_file_size(cx: &RequestContext, file: &Attachment) -> Result<()> {
    let largest = cx.settings().limits.attachment_size;
    if file.size as u64 <= largest {
        return Ok(());
    }
    Err(Error::TooLarge(format!(
        "The file '{}' is larger than {}. Send a smaller one, or raise `limits.attachment_size` in tm.yaml.",
        file.name,
        human_bytes(largest)
    )))
}

/// Takes the files of a message out of `spec`. A nested run also gets those whose references are in `input`.
fn files_of_message(
    cx: &RequestContext,
    input: &str,
    spec: &mut RunSpec,
) -> Result<Vec<Attachment>> {
    let mut files = std::mem::take(&mut spec.files);
    files
        .iter()
        .try_for_each(|file| check_file_size(cx, file))?;
    if let Some(parent) = &spec.parent {
        files.extend(parent.tracer.files().mentioned_in(input));
    }
    Ok(files)
}

/// A question to a preset's model, outside any agent.
pub struct PresetQuestion<'a> {
    /// The name of the run.
    pub name: &'a str,
    pub preset: &'a str,
    pub system: &'a str,
    pub messages: Vec<Message>,
    /// They are offered, and never run.
    pub tools: &'a [ToolSpec],
}

/// Puts one question to a preset's model, as a run of its own.
pub async fn ask_preset(
    cx: &RequestContext,
    mut asked: PresetQuestion<'_>,
    spec: RunSpec,
) -> Result<Run> {
    let model = cx.lookup(|store| cx.model_of_preset(store, asked.preset))?;
    let mut trace = new_run(RunKind::Agent, asked.name);
    trace.input = asked.messages.last().map(|last| last.content.clone());
    let finished = record(cx, trace, spec, None, |run| async move {
        run.tracer.set_agent(asked.system, model.describe());
        for message in &mut asked.messages {
            run.redactor().text(&mut message.content);
        }
        let question = Question {
            system: asked.system,
            messages: &asked.messages,
            tools: asked.tools,
            output_schema: None,
            audience: Audience::User,
        };
        let reply = ask_model(&run, &model, &question, None).await;
        reply.map(|it| Some(it.content)).map_err(StageError::Failed)
    });
    Ok(finished.await?.run)
}

/// The answer that a test gives in the place of the nested agent `key`.
fn mocked_answer<'a>(run: &'a RunContext, key: &str) -> Option<&'a String> {
    let doubles = run.doubles.as_ref().filter(|_| run.parent.is_some())?;
    let mut mocks = doubles.agent_mocks.iter();
    mocks.find_map(|(mocked, answer)| (mocked == key).then_some(answer))
}

fn output_schema(agent: &ResolvedAgent) -> Option<&OutputSchema> {
    agent.file()?.output_schema.as_deref()
}

/// Does the work of an agent's run, and checks its answer.
async fn answer(
    run: &RunContext,
    agent: &ResolvedAgent,
    said: &Message,
    service: &KeptService,
) -> Result<String, StageError> {
    if let Some(answer) = mocked_answer(run, &agent.key) {
        let work = Box::pin(async { Ok(answer.clone()) });
        let traced = trace_handler(run, agent, said, work).await;
        return traced.map_err(StageError::Failed);
    }
    let answer = match agent.program() {
        Some(program) => {
            let started =
                Box::pin(ProgramRun::of_agent(run, agent, program, said, service)).await?;
            let traced = trace_handler(run, agent, said, Box::pin(started.answer())).await;
            traced.map_err(StageError::Failed)?
        }
        None => answer_with_tools(run, agent, said).await?,
    };
    let answer = match output_schema(agent) {
        Some(schema) => schema.checked(&answer).map(str::to_owned).map_err(|objection| {
            StageError::Failed(format!(
                "The answer does not fit the agent's `output_schema`: {objection}. The trace has the answer; say in the prompt what is wanted, or use a model that enforces schemas."
            ))
        })?,
        None => answer,
    };
    // Any other answer was shown as it came.
    if agent.has_handler() || output_schema(agent).is_some() {
        let line = answer.strip_suffix('\n').unwrap_or(&answer);
        run.tracer.emit(Event::Text(format!("{line}\n")));
    }
    Ok(answer)
}

/// Gathers the agent's prompt and tools, and lets its handler or its model answer.
async fn answer_with_tools(
    run: &RunContext,
    agent: &ResolvedAgent,
    said: &Message,
) -> Result<String, StageError> {
    let (cx, input) = (&run.cx, said.content.as_str());
    let model = cx.lookup(|store| cx.model_of(store, &agent.definition));
    let model = model.map(|model| model.keeping_recorded(run.seam()));
    if let Some(model) = model.as_ref().ok().filter(|_| !run.is_replay()) {
        // This makes its key a known secret before anything is traced. A call reports any error.
        let _ = model.endpoint(&cx.workspace, run.user.as_deref(), run.redactor());
    }
    run.redactor().learn(&input.into(), &run.fields);
    let setup = Arc::new(AgentSetup {
        tools: toolset(run, agent).await.map_err(stage_error)?,
        system: system_prompt(run, agent).map_err(stage_error)?,
    });
    let described = model.as_ref().map_or(Value::Null, |model| model.describe());
    run.tracer.set_agent(&setup.system, described);
    let hook_cx = HookContext {
        run: run.clone(),
        index: HANDLER,
        setup: Some(setup.clone()),
    };
    match handler(agent, &hook_cx, said) {
        Some(work) => {
            run.note_input(input);
            trace_handler(run, agent, said, work)
                .await
                .map_err(StageError::Failed)
        }
        None => {
            let model = model.map_err(stage_error)?;
            let model_loop = ModelLoop {
                run,
                agent,
                model: &model,
                input,
                files: &said.files,
                system: &setup.system,
                tools: &setup.tools,
                specs: crate::tool_search::specs(&setup.tools),
                output_schema: output_schema(agent),
            };
            converse(model_loop).await
        }
    }
}

/// Lets the agent's model, or its coding CLI, answer.
async fn converse(model_loop: ModelLoop<'_>) -> Result<String, StageError> {
    let ModelLoop { run, model, .. } = model_loop;
    let is_cli = model.provider.kind == ProviderKind::Cli;
    let is_interactive = is_cli && !matches!(run.cli_mode, CliMode::Headless);
    if model_loop.input.trim().is_empty() && model_loop.files.is_empty() && !is_interactive {
        return Err(StageError::Input(
            "The message is empty. Pass some text for the agent to answer.".to_owned(),
        ));
    }
    check_files(model, model_loop.files).map_err(StageError::Input)?;
    if is_cli {
        run.act_alone(CLI_ACTS_ALONE).await;
        return Box::pin(converse_with_cli(model_loop)).await;
    }
    // What would keep every call from starting is found first, so that it is told as that.
    prepare_call(run, model)
        .inspect_err(|error| note_outage(run, &error.to_string()))
        .map_err(stage_error)?;
    let own_limit = model_loop.agent.definition.max_turns;
    let max_turns = own_limit.unwrap_or(run.cx.settings().limits.max_turns);
    model_loop.answer(&model_loop, max_turns).await
}

/// Awaits an agent's handler, and traces it as a conversation of one turn.
async fn trace_handler(
    run: &RunContext,
    agent: &ResolvedAgent,
    said: &Message,
    work: BoxFuture<'_, Result<String, String>>,
) -> Result<String, String> {
    run.tracer.emit(Event::Message(said.clone()));
    let started = Instant::now();
    end_handler(run, &agent.key, started, work.await)
}

/// The message as a handler gets it, with a line for each file, so that passing it on passes them on.
/// Recordings have these lines.
fn handler_input(said: &Message) -> String {
    let line = |file: &Attachment| format!("\n[{}: {}]", file.name, file.reference());
    said.content.clone() + &String::from_iter(said.files.iter().map(line))
}

/// The agent's own logic, if it has any.
fn handler<'a>(
    agent: &'a ResolvedAgent,
    hook_cx: &'a HookContext,
    said: &'a Message,
) -> Option<BoxFuture<'a, Result<String, String>>> {
    let hook = match &agent.origin {
        AgentOrigin::Stored(_) => return None,
        AgentOrigin::Native(native) => {
            let handler = native.handler.as_ref()?;
            return Some(handler(handler_input(said), hook_cx.clone()));
        }
        AgentOrigin::File(file) => file.handler.as_ref()?,
    };

    Some(Box::pin(async move {
        let input = handler_input(said);
        match hook_cx.pipeline().handler(hook, input.into()).await? {
            Some(answer) => Ok(plain_text(&answer).into_owned()),
            None => Err(format!(
                "`handler` at {} returned nothing. Return the answer.",
                hook.place(None)
            )),
        }
    }))
}

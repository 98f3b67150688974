//! `tm test-chat`.

use std::io::IsTerminal;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use toolmill_api::agents::GetAgent;
use toolmill_api::runs::{AgentRunReply, FileUpload, RunAgentTest};
use toolmill_api::{Error, Outcome, Reply, Result, UserId};
use toolmill_runtime::{RunSpec, run_agent};
use toolmill_text::elapsed_ms;
use toolmill_trace::{Attachment, Run, RunKind, Status, ToolCall};
use toolmill_workbench::sessions::ChatLine;

use super::arguments::TestChat;
use super::attend::attend;
use super::output::{Output, hint, tell_error, tell_failure, tell_of_waiting};
use super::signals::{interruption, termination};
use super::{CommandContext, input, live, remote};

pub async fn run(cmd: &CommandContext, chat: TestChat) -> Result<Output> {
    let mut spec = cmd.spec_of_flags(&chat.run)?;
    spec.files = chat
        .file
        .iter()
        .map(|it| input::attachment(it))
        .collect::<Result<_>>()?;
    let message = match chat.message {
        Some(message) if message == "-" => input::read_text(Path::new("-"))?,
        Some(message) => message,
        None if cmd.json => {
            return Err(Error::refused(
                "--json prints one reply, so it needs a message. Pass one, or - to read it from stdin.",
            ));
        }
        None => return converse(cmd, &chat.key, None, spec).await,
    };
    let (reply, _) = exchange(cmd, &chat.key, &message, spec).await?;
    Ok(Output::text(reply.stamped(), String::new()))
}

/// Sends one message, and shows the answer as it comes unless the output is JSON.
pub async fn exchange(
    cmd: &CommandContext,
    key: &str,
    message: &str,
    spec: RunSpec,
) -> Result<(Reply, Run)> {
    let (reply, model, run) = if let Some(server) = &cmd.remote {
        let upload = |file: &Attachment| {
            Ok(FileUpload {
                name: file.name.clone(),
                content_type: file.content_type.clone(),
                base64: file.base64().map_err(Error::Failed)?,
            })
        };
        let operation = RunAgentTest {
            agent_key: key.to_owned(),
            input: message.to_owned(),
            files: spec.files.iter().map(upload).collect::<Result<_>>()?,
            user_id: spec.user.map(UserId),
            user_secrets: Arc::unwrap_or_clone(spec.user_secrets),
            dry_run: spec.dry_run,
            previous_id: spec.previous,
            ..RunAgentTest::default()
        };
        let started = Instant::now();
        let reply = remote::chat(cmd, server, operation).await?;
        let ran: AgentRunReply = reply.decode()?;
        (reply, ran.model.clone(), outline(ran, elapsed_ms(started)))
    } else {
        let cx = attend(cmd, live::watch(cmd.request()?, !cmd.json));
        let run = run_agent(&cx, key, message, spec).await?;
        let reply = Reply::new(run.finished.outcome, run.reply());
        (reply, run.model().map(str::to_owned), run.finished.run)
    };
    cmd.tell_totals(model.as_deref(), &run);
    Ok((reply, run))
}

/// What a chat needs of a run's trace, from its reply. An application is given no more.
fn outline(reply: AgentRunReply, duration_ms: f64) -> Run {
    Run {
        run_status: match reply.error {
            Some(_) => Status::Error,
            None if reply.approvals.is_empty() => Status::Success,
            None => Status::Waiting,
        },
        tool_calls: vec![ToolCall::default(); reply.tool_calls.len()],
        usage: reply.usage,
        cost: reply.cost,
        error: reply.error,
        duration_ms,
        ..Run::new(reply.debug_id, RunKind::Agent, &reply.agent_key)
    }
}

/// Chats until the input ends. Each message is a run of its own, on the files as they are then.
pub async fn converse(
    cmd: &CommandContext,
    key: &str,
    mut first: Option<String>,
    mut spec: RunSpec,
) -> Result<Output> {
    let agent_key = key.to_owned();
    match cmd.ask(GetAgent { agent_key }).await {
        // An application may run an agent that it may not read.
        Err(Error::Denied(_)) if cmd.remote.is_some() => {}
        found => drop(found?),
    }
    let has_person = std::io::stdin().is_terminal();
    // A person's Ctrl-C stops one answer. A script's stops the script.
    let stopped = if has_person {
        termination()
    } else {
        interruption()
    };
    let mut editor = editor(has_person).map_err(unreadable)?;

    let mut outcome = Outcome::Success;
    loop {
        if stopped.is_cancelled() {
            return Err(interrupted());
        }
        // The line is read on another thread, since signals are only heard while this one is free.
        let given = first.take();
        let reading = tokio::task::spawn_blocking(move || match given {
            Some(line) => (Ok(Some(line)), editor),
            None => (read_line(&mut editor, has_person), editor),
        });
        let read = stopped.run_until_cancelled(reading).await;
        let line;
        (line, editor) = read.ok_or_else(interrupted)?.map_err(unreadable)?;
        let Some(line) = line.map_err(unreadable)? else {
            break;
        };
        match ChatLine::of(&line) {
            ChatLine::Blank => {}
            ChatLine::Exit => break,
            ChatLine::Help => hint(ChatLine::HELP),
            ChatLine::New => (spec.history, spec.previous) = (Vec::new(), None),
            ChatLine::Message => match exchange(cmd, key, line.trim(), spec.clone()).await {
                Ok((reply, run)) => {
                    if let Some(error) = &run.error {
                        tell_failure(error);
                        outcome = reply.outcome;
                    }
                    if reply.outcome == Outcome::Waiting {
                        tell_of_waiting(&reply);
                        outcome = reply.outcome;
                        // A further message would leave out what this one is yet to do.
                        break;
                    }
                    spec.follow(&run);
                }
                Err(error) => {
                    tell_error(&error);
                    outcome = error.outcome();
                }
            },
        }
    }
    // A person has seen each failure and gone on; a script has only the exit code.
    if has_person {
        return Ok(Output::streamed());
    }
    Ok(Output::text(Reply::new(outcome, ()), String::new()))
}

fn editor(has_person: bool) -> rustyline::Result<DefaultEditor> {
    if !has_person {
        return DefaultEditor::new();
    }
    hint(ChatLine::HELP);
    // The prompt belongs on the terminal even if the answers go to a file.
    let config = Config::builder().behavior(Behavior::PreferTerm);
    DefaultEditor::with_config(config.auto_add_history(true).build())
}

/// The next line, or `None` to leave. One Ctrl-C only drops the line, as it may be for an answer.
fn read_line(editor: &mut DefaultEditor, has_person: bool) -> rustyline::Result<Option<String>> {
    let prompt = if has_person { "> " } else { "" };
    let mut line = editor.readline(prompt);
    if matches!(line, Err(ReadlineError::Interrupted)) {
        hint("Ctrl-C again leaves.");
        line = editor.readline(prompt);
    }
    match line {
        Err(ReadlineError::Eof | ReadlineError::Interrupted) => Ok(None),
        line => line.map(Some),
    }
}

fn interrupted() -> Error {
    Error::Failed("A signal ended the chat. `tm runs` lists its runs so far.".to_owned())
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::Failed(format!(
        "The input cannot be read: {error}. Pass the message as an argument."
    ))
}

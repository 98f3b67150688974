//! `tm test-chat`.

use std::io::IsTerminal;
use std::path::Path;

use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use serde_json::json;
use toolmill_trace::{Message, Run};
use toolmill_workbench::{ChatLine, Error, Outcome, Reply, Result, RunOptions};

use super::arguments::TestChat;
use super::live::{self, View};
use super::output::{Shown, tell, tell_error, tell_failure};
use super::signals::{interruption, termination};
use super::style::{DIM, paint, totals};
use super::{Desk, input, remote_runs};

pub async fn run(desk: &Desk, chat: TestChat) -> Result<Shown> {
    let options = chat.run.into();
    let message = match chat.message {
        Some(message) if message == "-" => input::read_text(Path::new("-"))?,
        Some(message) => message,
        None if desk.json => {
            return Err(Error::Refused("--json prints one reply, so it needs a message. Pass one, or - to read it from stdin.".to_owned()));
        }
        None => return converse(desk, &chat.key, None, &options).await,
    };
    let (reply, _) = exchange(desk, &chat.key, &message, Vec::new(), options).await?;
    Ok(Shown::text(reply.stamped(), String::new()))
}

/// One message and its answer, shown as it happens unless the output is JSON.
pub async fn exchange(
    desk: &Desk,
    key: &str,
    message: &str,
    history: Vec<Message>,
    options: RunOptions,
) -> Result<(Reply, Run)> {
    let view = if desk.json { View::Quiet } else { View::Chat };
    let (reply, run) = if desk.remote.is_some() {
        let args = json!({
            "agentKey": key,
            "input": message,
            "userId": options.user,
            "dryRun": options.dry_run,
            "previousId": options.previous,
        });
        let (reply, run) = remote_runs::run(desk, "run_agent_test", args).await?;
        live::retell(&run, view);
        (reply, run)
    } else {
        let session = live::watch(desk.session()?, view);
        let run = session.run_agent(key, message, history, options).await?;
        (run.reply(), run.finished.run)
    };
    if !desk.json {
        let model = reply.body["model"]
            .as_str()
            .map(|name| format!("{name} · "));
        tell(&paint(DIM, &(model.unwrap_or_default() + &totals(&run))));
    }
    Ok((reply, run))
}

/// Each message is a run of its own, on the files as they are then.
pub async fn converse(
    desk: &Desk,
    key: &str,
    mut first: Option<String>,
    options: &RunOptions,
) -> Result<Shown> {
    desk.call("get_agent", json!({"agentKey": key})).await?;
    let has_person = std::io::stdin().is_terminal();
    // A person's Ctrl-C stops one answer. A script's stops the script.
    let stopped = if has_person {
        termination()
    } else {
        interruption()
    };
    let mut editor = editor(has_person).map_err(unreadable)?;
    let (mut history, mut outcome) = (Vec::new(), Outcome::Success);
    let mut options = options.clone();
    loop {
        if stopped.is_cancelled() {
            return Err(interrupted());
        }
        // On another thread, since signals are only heard while this one is free.
        let given = first.take();
        let reading = tokio::task::spawn_blocking(move || match given {
            Some(line) => (Ok(Some(line)), editor),
            None => (read_line(&mut editor, has_person), editor),
        });
        let line;
        (line, editor) = (stopped.run_until_cancelled(reading).await)
            .ok_or_else(interrupted)?
            .map_err(unreadable)?;
        let Some(line) = line.map_err(unreadable)? else {
            break;
        };
        match ChatLine::of(&line) {
            ChatLine::Blank => {}
            ChatLine::Exit => break,
            ChatLine::Help => tell(&paint(DIM, ChatLine::HELP)),
            ChatLine::New => (history, options.previous) = (Vec::new(), None),
            ChatLine::Message => {
                match exchange(desk, key, line.trim(), history.clone(), options.clone()).await {
                    Ok((reply, run)) => {
                        if let Some(error) = &run.error {
                            tell_failure(error);
                            outcome = reply.outcome;
                        }
                        if run.stays_in_conversation() {
                            (history, options.previous) = (run.history, Some(run.debug_id));
                        }
                    }
                    Err(error) => {
                        tell_error(&error);
                        outcome = error.outcome();
                    }
                }
            }
        }
    }
    // A person has seen each failure and gone on; a script has only the exit code.
    let outcome = if has_person {
        Outcome::Success
    } else {
        outcome
    };
    Ok(Shown::text(Reply::new(outcome, json!({})), String::new()))
}

fn editor(has_person: bool) -> rustyline::Result<DefaultEditor> {
    if !has_person {
        return DefaultEditor::new();
    }
    tell(&paint(DIM, ChatLine::HELP));
    // The prompt belongs on the terminal even if the answers go to a file.
    let config = Config::builder().behavior(Behavior::PreferTerm);
    DefaultEditor::with_config(config.auto_add_history(true).build())
}

/// `None` to leave. One Ctrl-C only drops the line, as it may have been meant for an answer.
fn read_line(editor: &mut DefaultEditor, has_person: bool) -> rustyline::Result<Option<String>> {
    let prompt = if has_person { "> " } else { "" };
    let mut line = editor.readline(prompt);
    if matches!(line, Err(ReadlineError::Interrupted)) {
        tell(&paint(DIM, "Ctrl-C again leaves."));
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

//! `tm test-chat`.

use std::io::IsTerminal;
use std::path::Path;

use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use serde_json::json;
use toolmill_trace::Message;
use toolmill_workbench::{AgentRun, Error, Outcome, Reply, Result, RunOptions};

use super::arguments::TestChat;
use super::live::{self, View};
use super::output::{Shown, tell, tell_error, tell_failure};
use super::style::{DIM, paint, totals};
use super::{Desk, input};

pub async fn run(desk: &Desk, chat: TestChat) -> Result<Shown> {
    let options = chat.run.into();
    let message = match chat.message {
        Some(message) if message == "-" => input::read_text(Path::new("-"))?,
        Some(message) => message,
        None if desk.json => {
            return Err(Error::Refused("--json prints one reply, so it needs a message. Pass one, or - to read it from stdin.".to_owned()));
        }
        None => return converse(desk, &chat.key, &options).await,
    };
    let run = exchange(desk, &chat.key, &message, Vec::new(), options).await?;
    Ok(Shown::text(run.reply().stamped(), String::new()))
}

/// One message and its answer, shown as it happens unless the output is JSON.
pub async fn exchange(
    desk: &Desk,
    key: &str,
    message: &str,
    history: Vec<Message>,
    options: RunOptions,
) -> Result<AgentRun> {
    let session = live::watch(
        desk.session()?,
        if desk.json { View::Quiet } else { View::Chat },
    );
    let run = session.run_agent(key, message, history, options).await?;
    if !desk.json {
        let model = run
            .model()
            .map(|name| format!("{name} · "))
            .unwrap_or_default();
        tell(&paint(DIM, &(model + &totals(&run.finished.run))));
    }
    Ok(run)
}

/// Each message is a run of its own, on the files as they are then.
async fn converse(desk: &Desk, key: &str, options: &RunOptions) -> Result<Shown> {
    desk.call("get_agent", json!({"agentKey": key})).await?;
    let unreadable = |error| {
        Error::Failed(format!(
            "The input cannot be read: {error}. Pass the message as an argument."
        ))
    };
    let mut editor = DefaultEditor::new().map_err(unreadable)?;
    let has_person = std::io::stdin().is_terminal();
    if has_person {
        tell(&paint(
            DIM,
            "Ctrl-C stops an answer, /new forgets the conversation, and Ctrl-D or /exit leaves.",
        ));
    }
    let (mut history, mut outcome) = (Vec::new(), Outcome::Success);
    loop {
        let line = match editor.readline(if has_person { "> " } else { "" }) {
            Ok(line) => line,
            Err(ReadlineError::Eof | ReadlineError::Interrupted) => break,
            Err(error) => return Err(unreadable(error)),
        };
        editor.add_history_entry(&line).map_err(unreadable)?;
        match line.trim() {
            "" => {}
            "/exit" | "/quit" => break,
            "/new" => history.clear(),
            message => match exchange(desk, key, message, history.clone(), options.clone()).await {
                Ok(AgentRun { finished, .. }) => match finished.run.error {
                    None => history = finished.run.history,
                    Some(error) => {
                        tell_failure(&error);
                        outcome = finished.outcome;
                    }
                },
                Err(error) => {
                    tell_error(&error);
                    outcome = error.outcome();
                }
            },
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

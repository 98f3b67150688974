//! `tm sessions`, and the commands that open a session in this terminal.

mod attach;
mod spawn;

use clap::Subcommand;
use serde_json::{Value, json};
use toolmill_workbench::{Outcome, Reply, Result};

pub use attach::attach;
pub use spawn::{Spawn, spawn};

use super::Desk;
use super::lists::time;
use super::output::{Shown, tell};
use super::style::{DIM, cell, paint, safe, table};

#[derive(Subcommand)]
pub enum Sessions {
    /// List those that are pending or running
    List {
        /// Include those that have ended
        #[arg(long)]
        all: bool,
    },
    /// Show the end of one's output
    Read {
        id: String,
        /// How many lines
        #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 100)]
        lines: u32,
    },
    /// Type a message into one, then Enter
    Send {
        id: String,
        #[arg(allow_hyphen_values = true)]
        text: String,
        /// Send the text as raw keys, with no Enter; in bash, $'\x03' is Ctrl-C
        #[arg(long)]
        keys: bool,
    },
    /// Wait until one ends; exits 0 only if it ended well by itself
    Wait {
        id: String,
        /// Give up after this long
        #[arg(long, value_name = "SECONDS")]
        timeout: Option<u32>,
    },
    /// Stop one, with all that it started, or withdraw its request
    Stop { id: String },
}

pub async fn run(desk: &Desk, command: Option<Sessions>) -> Result<Shown> {
    match command.unwrap_or(Sessions::List { all: false }) {
        Sessions::List { all } => {
            let reply = desk.call("list_sessions", json!({"all": all})).await?;
            let headings = [
                "SESSION",
                "AGENT",
                "STATE",
                "ASKED (UTC)",
                "BY",
                "WHY IT ENDED",
            ];
            let text = table(headings, &reply.body["sessions"], "No sessions.", |it| {
                let [id, agent, state, author, reason] =
                    ["sessionId", "agentId", "state", "author", "reason"]
                        .map(|field| cell(&it[field]));
                [id, agent, state, time(&it["createdAt"]), author, reason]
            });
            Ok(Shown::text(reply, text))
        }
        Sessions::Read { id, lines } => {
            let args = json!({"sessionId": id, "lines": lines});
            Ok(with_output(desk, desk.call("read_session", args).await?))
        }
        Sessions::Send { id, text, keys } => {
            let args = json!({"sessionId": id, if keys { "keys" } else { "text" }: text});
            Ok(Shown::text(
                desk.call("send_session_input", args).await?,
                String::new(),
            ))
        }
        Sessions::Wait { id, timeout } => wait(desk, &id, timeout).await,
        Sessions::Stop { id } => {
            let reply = desk.call("stop_session", json!({"sessionId": id})).await?;
            let text = safe(&standing(&reply.body)) + "\n";
            Ok(Shown::text(reply, text))
        }
    }
}

/// In pieces, so that no request is long enough for a proxy to end it.
async fn wait(desk: &Desk, id: &str, timeout: Option<u32>) -> Result<Shown> {
    const PIECE: u32 = 20;
    let mut left = timeout;
    let session = loop {
        let args = json!({"sessionId": id, "timeoutSeconds": left.unwrap_or(PIECE).min(PIECE)});
        let session = desk.call("wait_session", args).await?.body;
        left = left.map(|it| it.saturating_sub(PIECE));
        if session["timedOut"] != true || left == Some(0) {
            break session;
        }
    };
    Ok(with_output(desk, judged(session)))
}

/// A success only if the session ended well by itself.
fn judged(mut session: Value) -> Reply {
    if session["state"] == "exited" && session["reason"].is_null() {
        return Reply::success(session);
    }
    let late = if session["timedOut"] == true {
        "The wait timed out. "
    } else {
        ""
    };
    let error = json!({"error": format!("{late}{}", standing(&session))});
    if let Some(fields) = session.as_object_mut() {
        fields.shift_remove("status");
    }
    Reply::new(Outcome::Failed, session).with(error)
}

fn with_output(desk: &Desk, reply: Reply) -> Shown {
    if !desk.json && reply.outcome == Outcome::Success {
        tell(&paint(DIM, &standing(&reply.body)));
    }
    let output = cell(&reply.body["output"]);
    let text = if output.is_empty() {
        output
    } else {
        safe(&output) + "\n"
    };
    Shown::text(reply, text)
}

fn standing(session: &Value) -> String {
    let state = match cell(&session["state"]).as_str() {
        "pending" => "waits for its approval, or for a process to host it",
        "running" => "is running",
        "rejected" => "was rejected",
        _ => "has exited",
    };
    let agent = cell(&session["agentId"]);
    format!(
        "The session of {agent} {state}. {}",
        cell(&session["reason"])
    )
    .trim_end()
    .to_owned()
}

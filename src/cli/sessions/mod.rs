//! `tm sessions`, and the commands that open a session in this terminal.

mod attach;
mod spawn;

use clap::Subcommand;
use toolmill_api::sessions::{
    ListSessions, ReadSession, SendSessionInput, SessionList, SessionReport, StopSession,
    WaitSession,
};
use toolmill_api::{Outcome, Reply, Result};
use toolmill_store::{SessionState, StoredSession};

pub use attach::attach;
pub use spawn::{Spawn, spawn};

use super::CommandContext;
use super::output::{Output, hint};
use super::style::{cell, safe, table, time, when};

#[derive(Subcommand)]
pub enum Sessions {
    /// List the sessions that are pending or running
    List {
        /// Include sessions that have ended
        #[arg(long)]
        all: bool,
    },
    /// Show the end of a session's output
    Read {
        id: String,
        /// How many lines to show
        #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 100)]
        lines: u32,
    },
    /// Type a message into a session, and press Enter
    Send {
        id: String,
        #[arg(allow_hyphen_values = true)]
        text: String,
        /// Send the text as raw keys, with no Enter; in bash, $'\x03' is Ctrl-C
        #[arg(long)]
        keys: bool,
    },
    /// Wait for a session to end. The exit code is 0 only if it finished successfully without being stopped
    Wait {
        id: String,
        /// Give up after this long
        #[arg(long, value_name = "SECONDS")]
        timeout: Option<u32>,
    },
    /// Stop a session and every process that it started, or withdraw a pending one
    Stop { id: String },
}

pub async fn run(cmd: &CommandContext, command: Option<Sessions>) -> Result<Output> {
    match command.unwrap_or(Sessions::List { all: false }) {
        Sessions::List { all } => cmd.show(ListSessions { all }, list).await,
        Sessions::Read { id, lines } => {
            let (reply, report) = cmd.perform(last_lines(&id, Some(lines))).await?;
            Ok(with_output(cmd, reply, &report))
        }
        Sessions::Send { id, text, keys } => {
            let input = SendSessionInput {
                session_id: id,
                keys: keys.then(|| text.clone()),
                text: (!keys).then_some(text),
                ..SendSessionInput::default()
            };
            cmd.show(input, |_| String::new()).await
        }
        Sessions::Wait { id, timeout } => wait(cmd, &id, timeout).await,
        Sessions::Stop { id } => {
            let render = |report: SessionReport| safe(&state_line(&report.session)) + "\n";
            cmd.show(StopSession { session_id: id }, render).await
        }
    }
}

fn list(list: SessionList) -> String {
    table(&list.sessions, "No sessions.", |session| {
        [
            ("SESSION", cell(&session.session_id)),
            ("AGENT", cell(&session.agent_id)),
            ("STATE", cell(session.state)),
            ("ASKED (UTC)", time(session.created_at)),
            ("BY", cell(&session.author)),
            ("WHY IT ENDED", cell(&session.reason)),
        ]
    })
}

fn last_lines(id: &str, lines: Option<u32>) -> ReadSession {
    ReadSession {
        session_id: id.to_owned(),
        lines,
        ..ReadSession::default()
    }
}

/// Waits in pieces, so that no request is long enough for a proxy to end it.
async fn wait(cmd: &CommandContext, id: &str, mut seconds_left: Option<u32>) -> Result<Output> {
    const PIECE: u32 = 20;
    loop {
        let operation = WaitSession {
            session_id: id.to_owned(),
            timeout_seconds: Some(seconds_left.unwrap_or(PIECE).min(PIECE)),
        };
        let (reply, report) = cmd.perform(operation).await?;
        seconds_left = seconds_left.map(|seconds| seconds.saturating_sub(PIECE));
        if report.timed_out != Some(true) || seconds_left == Some(0) {
            return Ok(ending(cmd, reply, &report));
        }
    }
}

/// A session's last output, as a success only if it ended well by itself.
fn ending(cmd: &CommandContext, mut reply: Reply, report: &SessionReport) -> Output {
    let session = &report.session;
    if session.state != SessionState::Exited || session.reason.is_some() {
        let late = when(report.timed_out == Some(true), "The wait timed out. ");
        reply.fail(Outcome::Failed, format!("{late}{}", state_line(session)));
    }
    with_output(cmd, reply, report)
}

fn with_output(cmd: &CommandContext, reply: Reply, report: &SessionReport) -> Output {
    if !cmd.json && reply.outcome == Outcome::Success {
        hint(&state_line(&report.session));
    }
    let text = safe(&report.output) + when(!report.output.is_empty(), "\n");
    Output::text(reply, text)
}

fn state_line(session: &StoredSession) -> String {
    let state = match session.state {
        SessionState::Pending => "waits for its approval, or for a process to host it",
        SessionState::Running => "is running",
        SessionState::Rejected => "was rejected",
        SessionState::Exited => "has exited",
    };
    let reason = cell(&session.reason);
    let line = format!("The session of {} {state}. {reason}", session.agent_id);
    line.trim_end().to_owned()
}

//! The sessions, and one of them as a terminal.

use toolmill_api::approvals::GetApproval;
use toolmill_api::sessions::{ListSessions, ReadSession};
use toolmill_store::{ApprovalState, SessionState, StoredSession};

use super::approvals::card;
use crate::console::prelude::*;
use crate::console::shell::unsynced_files;

const LINES_SHOWN: u32 = 2000;

#[derive(Template)]
#[template(path = "sessions.html")]
struct List {
    sessions: Vec<StoredSession>,
    request: ConsoleRequest,
}

pub async fn list(request: ConsoleRequest) -> Result<View> {
    let sessions = request.perform(ListSessions { all: true }).await?.sessions;
    Ok(View::new("Sessions", &List { sessions, request }))
}

#[derive(Template)]
#[template(path = "session.html")]
struct Session {
    session: StoredSession,
    /// The card of its request, while that waits.
    approval: Option<Markup>,
    /// Its output, if that is shown in place of the terminal.
    transcript: Option<String>,
    unsynced: Vec<String>,
}

pub async fn one(request: ConsoleRequest) -> Result<View> {
    let shows_transcript = request.param_text("view") == "transcript";
    let read = ReadSession {
        session_id: request.id.clone(),
        lines: Some(if shows_transcript { LINES_SHOWN } else { 0 }),
        ..ReadSession::default()
    };
    let report = request.perform(read).await?;
    let (mut pending, mut unsynced) = (Vec::new(), Vec::new());
    if report.session.state == SessionState::Pending {
        let approval_id = report.session.session_id.clone();
        pending.push(request.perform(GetApproval { approval_id }).await?);
        pending.retain(|approval| approval.state == ApprovalState::Pending);
        unsynced = unsynced_files(&request).await;
    }
    let title = format!("Session of {}", report.session.agent_id);
    let page = Session {
        session: report.session,
        approval: pending.first().map(|approval| card(approval, &request)),
        transcript: shows_transcript.then_some(report.output),
        unsynced,
    };
    Ok(View::new(&title, &page))
}

//! The sessions, and one of them as a terminal.

use askama::Template;
use serde_json::{Value, json};
use toolmill_workbench::{Operation, Result};

use super::approvals::card;
use crate::console::fields::Fields;
use crate::console::markup::Markup;
use crate::console::shell::View;
use crate::console::visit::Visit;

const LINES_SHOWN: u32 = 2000;

#[derive(Template)]
#[template(path = "sessions.html")]
struct List<'a> {
    sessions: &'a [Value],
}

pub async fn list(visit: Visit) -> Result<View> {
    let found = visit.ask("list_sessions", json!({"all": true})).await?;
    let sessions = found.list("sessions");
    Ok(View::new("Sessions", &List { sessions }))
}

#[derive(Template)]
#[template(path = "session.html")]
struct One<'a> {
    session: &'a Value,
    request: Option<Markup>,
    shows_transcript: bool,
}

pub async fn one(visit: Visit) -> Result<View> {
    let shows_transcript = visit.word("view") == "transcript";
    let lines = if shows_transcript { LINES_SHOWN } else { 0 };
    let wanted = json!({"sessionId": visit.subject, "lines": lines});
    let session = &visit.ask("read_session", wanted).await?;
    let mut request = None;
    if session["state"] == "pending" {
        let waiting = visit.ask("list_approvals", json!({})).await?;
        let own = (waiting.list("approvals").iter()).find(|it| it["id"] == session["sessionId"]);
        request = own.map(|it| card(it, &visit.may(Operation::DecideApproval)));
    }
    let page = One {
        session,
        request,
        shows_transcript,
    };
    Ok(View::new(
        &format!("Session of {}", session.text("agentId")),
        &page,
    ))
}

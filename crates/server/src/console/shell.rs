//! What surrounds every page: the sidebar, and what is shown in a page's place when it is refused.

use std::sync::Arc;

use askama::Template;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use serde_json::{Value, json};
use toolmill_workbench::{Operation, Result};

use super::assets;
use super::fields::Fields;
use super::markup::Markup;
use super::visit::Visit;
use crate::http::{App, Refusal};

/// Sent by the script of a page that has its sidebar already.
const ONLY_MAIN: &str = "x-tm-only-main";

pub(super) struct View {
    title: String,
    body: Markup,
}

impl View {
    pub fn new(title: &str, body: &impl Template) -> Self {
        let (title, body) = (title.to_owned(), Markup::of(body));
        Self { title, body }
    }

    fn refused(refusal: &Refusal) -> Self {
        let (title, icon) = match refusal.status() {
            StatusCode::FORBIDDEN => ("Your role cannot see this", "lock"),
            StatusCode::NOT_FOUND => ("Not found", "search"),
            _ => ("This cannot be shown", "alert"),
        };
        let text = refusal.text();
        Self::new(title, &Refused { title, icon, text })
    }
}

#[derive(Template)]
#[template(path = "refused.html")]
struct Refused<'a> {
    title: &'a str,
    icon: &'a str,
    text: &'a str,
}

#[derive(Template)]
#[template(path = "main.html")]
struct Main {
    view: View,
    /// From before the page was read, so that no later change is missed.
    stamps: Value,
}

#[derive(Template)]
#[template(path = "shell.html")]
struct Shell<'a> {
    title: &'a str,
    sidebar: Markup,
    main: Markup,
}

#[derive(Template)]
#[template(path = "outage.html")]
struct Outage<'a> {
    title: &'a str,
    text: &'a str,
}

#[derive(Template)]
#[template(path = "sidebar.html")]
struct Sidebar<'a> {
    stamps: &'a Value,
    me: Value,
    kept: Vec<&'a Value>,
    disposable: Vec<&'a Value>,
    approvals: usize,
    sessions: usize,
    may_save: bool,
    has_signed_in: bool,
}

pub(super) fn html(template: &impl Template) -> Response {
    Html(Markup::of(template).into_string()).into_response()
}

/// For when not even the sidebar can be read.
pub(super) fn outage(refusal: &Refusal) -> Response {
    let (title, text) = ("The console cannot be shown", refusal.text());
    (refusal.status(), html(&Outage { title, text })).into_response()
}

pub(super) fn page<F>(render: fn(Visit) -> F) -> MethodRouter<Arc<App>>
where
    F: Future<Output = Result<View>> + Send + 'static,
{
    get(
        move |visit: Result<Visit, Refusal>, headers: HeaderMap| async move {
            let response = async {
                let visit = visit?;
                let stamps = stamps(&visit).await?;
                let (status, view) = match render(visit.clone()).await.map_err(Refusal::from) {
                    Ok(view) => (StatusCode::OK, view),
                    Err(refusal) => (refusal.status(), View::refused(&refusal)),
                };
                let main = Main { view, stamps };
                if headers.contains_key(ONLY_MAIN) {
                    return Ok((status, html(&main)).into_response());
                }
                let shell = Shell {
                    title: &main.view.title,
                    sidebar: side(&visit, &main.stamps).await?,
                    main: Markup::of(&main),
                };
                Ok((status, html(&shell)).into_response())
            };
            response.await.unwrap_or_else(|refusal| outage(&refusal))
        },
    )
}

async fn stamps(visit: &Visit) -> Result<Value> {
    Ok(visit.ask("list_changes", json!({})).await?["stamps"].take())
}

async fn side(visit: &Visit, stamps: &Value) -> Result<Markup> {
    let listed = visit
        .ask("list_agents", json!({"includeSandbox": true}))
        .await?;
    let mut agents = Vec::from_iter(listed.list("agents"));
    agents.sort_by_cached_key(|agent| agent.text("name").to_lowercase());
    let (disposable, kept) = agents.into_iter().partition(|it| it.has("isSandbox"));
    let approvals = match visit.may(Operation::ListApprovals) {
        true => visit.ask("list_approvals", json!({})).await?,
        false => Value::Null,
    };
    let sessions = visit.ask("list_sessions", json!({})).await?;
    let running = (sessions.list("sessions").iter()).filter(|it| it["state"] == "running");
    let sessions = running.count();
    Ok(Markup::of(&Sidebar {
        stamps,
        me: visit.ask("who_am_i", json!({})).await?,
        kept,
        disposable,
        approvals: approvals.list("approvals").len(),
        sessions,
        may_save: visit.may(Operation::AgentsSave),
        has_signed_in: visit.visitor.has_cookie,
    }))
}

pub(super) async fn sidebar(visit: Visit) -> Result<Html<String>, Refusal> {
    let stamps = stamps(&visit).await?;
    Ok(Html(side(&visit, &stamps).await?.into_string()))
}

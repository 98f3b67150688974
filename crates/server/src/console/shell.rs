//! What surrounds every page: the sidebar, and what is shown in a page's place when it is refused.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use serde_json::json;
use toolmill_api::admin::{GetUsage, Identity, ListChanges, ListUnsyncedFiles, WhoAmI};
use toolmill_api::agents::{AgentSummary, AgentsSave, ListAgents};
use toolmill_api::approvals::ListApprovals;
use toolmill_api::sessions::ListSessions;
use toolmill_api::testing::GetTestResults;
use toolmill_store::SessionState;

use super::prelude::*;
use super::request::{mark, user_mark};
use crate::http::App;

/// The header that the script of a page sends when it has its sidebar already.
const ONLY_MAIN: &str = "x-tm-only-main";

/// A page's title and its own content.
pub(super) struct View {
    title: String,
    /// A mark of its template. A page whose template has changed is replaced whole.
    kind: String,
    body: Markup,
}

impl View {
    pub fn new<T: Template>(title: &str, body: &T) -> Self {
        Self {
            title: title.to_owned(),
            kind: mark(&std::any::type_name::<T>()),
            body: Markup::of(body),
        }
    }

    async fn refused(request: &ConsoleRequest, error: &HttpError) -> Self {
        let (title, icon) = match error.status() {
            StatusCode::FORBIDDEN => ("Your role cannot see this", "lock"),
            StatusCode::NOT_FOUND => ("Not found", "search"),
            _ => ("This cannot be shown", "alert"),
        };
        let unsynced = match error.status() {
            StatusCode::NOT_FOUND => unsynced_files(request).await,
            _ => Vec::new(),
        };
        let text = &error.text().advice();
        Self::new(
            title,
            &Refused {
                title,
                icon,
                text,
                unsynced,
            },
        )
    }
}

#[derive(Template)]
#[template(path = "refused.html")]
struct Refused<'a> {
    title: &'a str,
    icon: &'a str,
    text: &'a str,
    unsynced: Vec<String>,
}

#[derive(Template)]
#[template(path = "shell.html", blocks = ["main"])]
struct Shell {
    view: View,
    title: String,
    user: String,
    /// The stamps from before the page was read, so that no later change is missed.
    stamps: String,
    sidebar: Option<Markup>,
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
    request: &'a ConsoleRequest,
    stamps: &'a str,
    me: Identity,
    kept: Vec<AgentSummary>,
    disposable: Vec<AgentSummary>,
    approvals: usize,
    sessions: usize,
}

/// The page for when not even the sidebar can be read.
pub(super) fn outage(error: &HttpError) -> Response {
    let (title, text) = ("The console cannot be shown", error.text());
    (error.status(), Markup::of(&Outage { title, text })).into_response()
}

/// The route of a page, which puts what `render` gives into the shell.
pub(super) fn page<F>(render: fn(ConsoleRequest) -> F) -> MethodRouter<Arc<App>>
where
    F: Future<Output = Result<View>> + Send + 'static,
{
    let respond = async move |request: Result<ConsoleRequest, HttpError>, headers: HeaderMap| {
        let request = request?;
        let stamps = stamps(&request).await?;
        let (status, view) = match render(request.clone()).await.map_err(HttpError::from) {
            Ok(view) => (StatusCode::OK, view),
            Err(error) => (error.status(), View::refused(&request, &error).await),
        };
        let mut shell = Shell {
            title: view.title.clone(),
            view,
            user: user_mark(&request.principal.caller),
            stamps,
            sidebar: None,
        };
        if headers.contains_key(ONLY_MAIN) {
            return Ok((status, Markup::of(&shell.as_main())));
        }
        shell.sidebar = Some(render_sidebar(&request, &shell.stamps).await?);
        Ok((status, Markup::of(&shell)))
    };
    get(async move |request, headers| {
        respond(request, headers)
            .await
            .map_err(|error| outage(&error))
    })
}

/// The files that the server's folder has otherwise than it serves them, if the caller may know.
pub(super) async fn unsynced_files(request: &ConsoleRequest) -> Vec<String> {
    let files = request
        .perform(ListUnsyncedFiles {})
        .await
        .unwrap_or_default();
    [files.added, files.changed, files.removed].concat()
}

async fn stamps(request: &ConsoleRequest) -> Result<String> {
    Ok(json!(request.perform(ListChanges {}).await?.stamps).to_string())
}

async fn render_sidebar(request: &ConsoleRequest, stamps: &str) -> Result<Markup> {
    let all = ListAgents {
        include_sandbox: true,
        ..ListAgents::default()
    };
    let mut agents = request.perform(all).await?.agents;
    agents.sort_by_cached_key(|agent| agent.name.to_lowercase());
    let (disposable, kept) = agents.into_iter().partition(|agent| agent.is_sandbox);
    let mut approvals = 0;
    if request.may::<ListApprovals>() {
        approvals = request
            .perform(ListApprovals {
                all: false,
                limit: Some(0),
            })
            .await?
            .count;
    }
    let mut sessions = request.perform(ListSessions::default()).await?.sessions;
    sessions.retain(|session| session.state == SessionState::Running);
    Ok(Markup::of(&Sidebar {
        request,
        stamps,
        me: request.perform(WhoAmI {}).await?,
        kept,
        disposable,
        approvals,
        sessions: sessions.len(),
    }))
}

pub(super) async fn sidebar(request: ConsoleRequest) -> Result<Markup, HttpError> {
    let stamps = stamps(&request).await?;
    Ok(render_sidebar(&request, &stamps).await?)
}

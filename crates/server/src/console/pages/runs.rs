//! The runs, one run's timeline, and a run as a test case.

use askama::Template;
use axum::response::Response;
use serde_json::{Value, json};
use toolmill_workbench::{Operation, Result};

use crate::console::fields::Fields;
use crate::console::shell::{View, html};
use crate::console::timeline::{self, Pass, Step};
use crate::console::visit::{PAGE, Pager, Visit};
use crate::http::Refusal;

#[derive(Template)]
#[template(path = "runs.html")]
struct List<'a> {
    visit: &'a Visit,
    found: &'a Value,
    pager: Pager,
    may_inspect: bool,
}

pub async fn list(visit: Visit) -> Result<View> {
    let mut args = json!({
        "status": visit.given("status"),
        "userId": visit.given("user"),
        "limit": PAGE,
        "offset": visit.offset(),
    });
    let by_tool = visit.word("kind") == "tool";
    args[if by_tool { "tool" } else { "agentKey" }] = json!(visit.given("name"));
    let found = visit.ask("list_runs", args).await?;
    let page = List {
        pager: Pager::new(&visit, &found),
        may_inspect: visit.may(Operation::InspectAgentDebug),
        visit: &visit,
        found: &found,
    };
    Ok(View::new("Runs", &page))
}

#[derive(Template)]
#[template(path = "run.html")]
struct One<'a> {
    run: &'a Value,
    steps: Vec<Step<'a>>,
}

async fn trace(visit: &Visit) -> Result<Value> {
    visit
        .ask("inspect_agent_debug", json!({"debugId": visit.subject}))
        .await
}

pub async fn one(visit: Visit) -> Result<View> {
    let run = &trace(&visit).await?;
    let steps = timeline::steps(run);
    Ok(View::new(
        &format!("Run of {}", run.text("name")),
        &One { run, steps },
    ))
}

#[derive(Template)]
#[template(path = "nested_run.html")]
struct Nested<'a> {
    run: &'a Value,
    steps: Vec<Step<'a>>,
}

/// Of a nested run, when its step is opened.
pub async fn steps(visit: Visit) -> Result<Response, Refusal> {
    let run = &trace(&visit).await?;
    let steps = timeline::steps(run);
    Ok(html(&Nested { run, steps }))
}

#[derive(Template)]
#[template(path = "run_as_test.html")]
struct AsTest<'a> {
    test: &'a Value,
}

pub async fn as_test(visit: Visit) -> Result<View> {
    let test = &visit
        .ask("export_test", json!({"debugId": visit.subject}))
        .await?;
    Ok(View::new("Test case", &AsTest { test }))
}

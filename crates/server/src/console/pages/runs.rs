//! The runs, one run's timeline, and a run as a test case.

use serde_json::Map;
use toolmill_api::UserId;
use toolmill_api::lists::ListRuns;
use toolmill_api::runs::InspectAgentDebug;
use toolmill_api::testing::{ExportTest, ExportedTest};
use toolmill_store::RunSummary;
use toolmill_trace::{Run, RunKind, Status};

use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "runs.html")]
struct List {
    runs: Vec<RunSummary>,
    pager: Pager,
    request: ConsoleRequest,
}

pub async fn list(request: ConsoleRequest) -> Result<View> {
    // Decoding refuses an unknown status in the words of the REST API.
    let status = ("status".to_owned(), request.param("status").into());
    let by_tool = request.param_text("kind") == "tool";
    let filter = ListRuns {
        agent_key: request.param("name").filter(|_| !by_tool),
        tool: request.param("name").filter(|_| by_tool),
        user_id: request.param("user").map(UserId),
        limit: Some(PAGE_SIZE),
        offset: Some(request.offset()),
        ..ListRuns::decode(Map::from_iter([status]))?
    };
    let found = request.perform(filter).await?;
    let next_offset = found.next_offset.map(|offset| offset as usize);
    let page = List {
        pager: request.pager_without_total(found.count, next_offset),
        runs: found.runs,
        request,
    };
    Ok(View::new("Runs", &page))
}

pub async fn trace(request: &ConsoleRequest, id: &str) -> Result<Run> {
    let debug_id = id.to_owned();
    request.perform(InspectAgentDebug { debug_id }).await
}

#[derive(Template)]
#[template(path = "run.html")]
struct Trace {
    run: Run,
}

pub async fn one(request: ConsoleRequest) -> Result<View> {
    let run = trace(&request, &request.id).await?;
    let title = format!("Run of {}", run.name);
    Ok(View::new(&title, &Trace { run }))
}

#[derive(Template)]
#[template(path = "nested_run.html")]
struct Nested {
    run: Run,
}

/// The steps of a nested run, which are loaded when its own step is opened.
pub async fn steps(request: ConsoleRequest) -> Result<Markup, HttpError> {
    let run = trace(&request, &request.id).await?;
    Ok(Markup::of(&Nested { run }))
}

#[derive(Template)]
#[template(path = "run_as_test.html")]
struct AsTest {
    test: ExportedTest,
}

pub async fn as_test(request: ConsoleRequest) -> Result<View> {
    let export = ExportTest {
        debug_id: request.id.clone(),
        name: None,
    };
    let test = request.perform(export).await?;
    Ok(View::new("Test case", &AsTest { test }))
}

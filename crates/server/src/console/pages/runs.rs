//! The runs, one run's timeline, and a run as a test case.

use serde_json::Map;
use toolmill_api::UserId;
use toolmill_api::lists::{ListRuns, RunList};
use toolmill_api::reviews::GetReviews;
use toolmill_api::runs::InspectAgentDebug;
use toolmill_api::testing::{ExportTest, ExportedTest};
use toolmill_store::{Rating, Reviews, RunSummary};
use toolmill_trace::{Run, RunKind, Status};

use super::approvals::cards_of_run;
use crate::console::prelude::*;

/// The filters that links set, each with the words that show it.
const EXACT_FILTERS: [(&str, &str); 4] = [
    ("agent", "Agent"),
    ("task", "Task"),
    ("called", "Called"),
    ("user", "User"),
];

#[derive(Template)]
#[template(path = "runs.html")]
struct List {
    /// The runs with their pager, or why the filters were refused.
    found: Result<(Vec<RunSummary>, Pager), String>,
    request: ConsoleRequest,
}

async fn matching_runs(request: &ConsoleRequest) -> Result<RunList> {
    let any_failure = request.param_text("status") == "failed";
    // Decoding refuses an unknown status or rating in the words of the REST API.
    let status = request.param("status").filter(|_| !any_failure);
    let chosen = [("status", status), ("feedback", request.param("feedback"))];
    let chosen = chosen.map(|(name, value)| (name.to_owned(), value.into()));
    let filter = ListRuns {
        agent_key: request.param("agent"),
        task: request.param("task"),
        called: request.param("called"),
        user_id: request.param("user").map(UserId),
        search: request.param("search"),
        since: request.param("since"),
        until: request.param("until"),
        any_failure,
        limit: Some(PAGE_SIZE),
        offset: Some(request.offset()),
        ..ListRuns::decode(Map::from_iter(chosen))?
    };
    request.perform(filter).await
}

pub async fn list(request: ConsoleRequest) -> Result<View> {
    let found = match matching_runs(&request).await {
        Ok(found) => {
            let next_offset = found.next_offset.map(|offset| offset as usize);
            let pager = request.pager_without_total(found.count, next_offset);
            Ok((found.runs, pager))
        }
        // The filters stay on the page, to be mended.
        Err(Error::Refused(reason)) => Err(reason),
        Err(error) => return Err(error),
    };
    Ok(View::new("Runs", &List { found, request }))
}

pub async fn trace(request: &ConsoleRequest, id: &str) -> Result<Run> {
    let debug_id = id.to_owned();
    request.perform(InspectAgentDebug { debug_id }).await
}

#[derive(Template)]
#[template(path = "run.html")]
struct Trace {
    run: Run,
    reviews: Reviews,
    approvals: Vec<Markup>,
}

pub async fn one(request: ConsoleRequest) -> Result<View> {
    let run = trace(&request, &request.id).await?;
    let title = format!("Run of {}", run.name);
    let debug_id = run.debug_id.clone();
    let reviews = request.perform(GetReviews { debug_id }).await?;
    let approvals = cards_of_run(&request, &run).await?;
    Ok(View::new(
        &title,
        &Trace {
            run,
            reviews,
            approvals,
        },
    ))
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
        ..ExportTest::default()
    };
    let test = request.perform(export).await?;
    Ok(View::new("Test case", &AsTest { test }))
}

//! The plain listings: runs, roles and models.

use serde_json::{Value, json};
use toolmill_text::human_duration;
use toolmill_workbench::{Reply, Result};

use super::Desk;
use super::arguments::{Runs, Search};
use super::output::Shown;
use super::style::{DIM, cell, cost, paint, table};

async fn all(desk: &Desk, tool: &str, search: Search) -> Result<Reply> {
    desk.call(tool, json!({"search": search.search, "limit": u32::MAX}))
        .await
}

/// A timestamp to the second.
pub fn time(value: &Value) -> String {
    toolmill_text::head(&cell(value), 19).replace('T', " ")
}

/// An item's description, or why it is broken.
pub fn description(item: &Value) -> String {
    match item["error"].as_str() {
        Some(_) => "broken: `tm check` says why".to_owned(),
        None => cell(&item["description"]),
    }
}

pub async fn runs(desk: &Desk, filter: Runs) -> Result<Shown> {
    let args = json!({
        "agentKey": filter.agent,
        "tool": filter.tool,
        "userId": filter.user,
        "status": filter.status,
        "limit": filter.limit,
    });
    let reply = desk.call("list_runs", args).await?;
    let headings = [
        "DEBUG ID",
        "STARTED (UTC)",
        "KIND",
        "NAME",
        "STATUS",
        "USER",
        "TOKENS",
        "COST",
        "TIME",
    ];
    let mut text = table(headings, &reply.body["runs"], "No runs.", |run| {
        let dry = if run["dryRun"] == true { " (dry)" } else { "" };
        [
            cell(&run["debugId"]),
            time(&run["createdAt"]),
            cell(&run["kind"]),
            cell(&run["name"]),
            cell(&run["status"]) + dry,
            cell(&run["userId"]),
            cell(&run["totalTokens"]),
            cost(run["cost"].as_f64()),
            human_duration(run["durationMs"].as_f64().unwrap_or_default()),
        ]
    });
    if !reply.body["nextOffset"].is_null() {
        text += &paint(DIM, "There are older runs; -n COUNT shows more.\n");
    }
    Ok(Shown::text(reply, text))
}

pub async fn roles(desk: &Desk, search: Search) -> Result<Shown> {
    let reply = all(desk, "list_roles", search).await?;
    let text = table(
        ["ID", "KIND", "DESCRIPTION"],
        &reply.body["roles"],
        "No roles.",
        |role| [cell(&role["id"]), cell(&role["kind"]), description(role)],
    );
    Ok(Shown::text(reply, text))
}

pub async fn models(desk: &Desk, search: Search) -> Result<Shown> {
    let reply = all(desk, "list_models", search).await?;
    let headings = ["PROVIDER", "MODEL", "$/M IN", "$/M OUT", "PRESETS"];
    let text = table(headings, &reply.body["models"], "No models.", |model| {
        let price = &model["price"];
        [
            &model["provider"],
            &model["model"],
            &price["input"],
            &price["output"],
            &model["presets"],
        ]
        .map(cell)
    });
    Ok(Shown::text(reply, text))
}

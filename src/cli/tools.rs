//! `tm tools`.

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use toolmill_workbench::{Reply, Result};

use super::Desk;
use super::lists::description;
use super::output::{Shown, warn};
use super::style::{BOLD, DIM, cell, indent, paint, pretty, safe, table};

#[derive(Subcommand)]
pub enum Tools {
    /// List them, with their effect and what their definitions cost a model
    List(Filter),
    /// Show what a model sees of one, and what it sends
    Show { name: String },
}

#[derive(Args, Default)]
pub struct Filter {
    /// Only those that mention this
    search: Option<String>,
    /// Only those that a dry run sends, or only those that it holds back
    #[arg(long, value_parser = ["read", "write"])]
    effect: Option<String>,
    /// Leave out the tools of MCP servers, and start none
    #[arg(long)]
    no_servers: bool,
}

pub async fn run(desk: &Desk, command: Option<Tools>) -> Result<Shown> {
    match command.unwrap_or(Tools::List(Filter::default())) {
        Tools::List(filter) => list(desk, filter).await,
        Tools::Show { name } => show(desk, &name).await,
    }
}

async fn list(desk: &Desk, filter: Filter) -> Result<Shown> {
    let args = json!({
        "search": filter.search,
        "effect": filter.effect,
        "servers": !filter.no_servers,
        "limit": u32::MAX,
    });
    let reply = desk.call("list_tools", args).await?;
    let body = &reply.body;
    let warnings = body["warnings"].as_array().into_iter().flatten();
    warnings.filter_map(Value::as_str).for_each(warn);
    let headings = ["NAME", "EFFECT", "TOKENS", "DESCRIPTION"];
    let mut text = table(headings, &body["tools"], "No tools.", |tool| {
        [
            cell(&tool["name"]),
            cell(&tool["effect"]),
            cell(&tool["tokens"]),
            description(tool),
        ]
    });
    if let Some(count) = body["total"].as_u64().filter(|count| *count > 0) {
        let (tools, tokens) = (if count == 1 { "tool" } else { "tools" }, &body["tokens"]);
        let total = format!("{count} {tools}, about {tokens} tokens in each call to a model\n");
        text += &paint(DIM, &total);
    }
    Ok(Shown::text(reply, text))
}

async fn show(desk: &Desk, name: &str) -> Result<Shown> {
    let mut reply = desk.call("list_tools", json!({"name": name})).await?;
    let Some(tool) = reply.body.pointer_mut("/tools/0").map(Value::take) else {
        return Ok(Shown::text(reply, String::new()));
    };
    let origin = match (tool["file"].as_str(), tool["server"].as_str()) {
        (Some(file), _) => format!(", {file}"),
        (None, Some(server)) => format!(", MCP server {server}"),
        (None, None) => String::new(),
    };
    let facts = format!(
        "{}, about {} tokens{origin}",
        cell(&tool["effect"]),
        tool["tokens"]
    );
    let mut text = format!("{}  {}\n", paint(BOLD, name), paint(DIM, &safe(&facts)));
    for (heading, field) in [
        ("warning", "warning"),
        ("description", "description"),
        ("parameters", "parameters"),
        ("example arguments", "argsFixture"),
        ("sends", "sends"),
        ("paginate", "paginate"),
        ("stages", "stages"),
    ] {
        let shown = match &tool[field] {
            Value::Null => continue,
            list @ Value::Array(_) => cell(list),
            Value::String(text) => safe(text),
            other => pretty(other),
        };
        text += &format!("\n{}\n{}", paint(BOLD, heading), indent(&shown, 2));
    }
    Ok(Shown::text(Reply::success(json!({"tool": tool})), text))
}

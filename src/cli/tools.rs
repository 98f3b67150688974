//! `tm tools`.

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use toolmill_api::lists::ListTools;
use toolmill_api::{Reply, Result};
use toolmill_text::counted;

use super::CommandContext;
use super::lists::{description, unpaged};
use super::output::{Output, warn_all};
use super::style::{BOLD, DIM, cell, indent, paint, pretty, safe, table};

#[derive(Subcommand)]
pub enum Tools {
    /// List the tools, each with its effect and the tokens that its definition takes
    List(Filter),
    /// Show the definition that a model gets for a tool, and what the tool sends
    Show { name: String },
}

#[derive(Args, Default)]
pub struct Filter {
    /// Only the tools with all of these words in their name, description, method or path, the best match first
    search: Vec<String>,
    /// Only the tools that read, or only the tools that write
    #[arg(long, value_parser = ["read", "write"])]
    effect: Option<String>,
    /// Leave out the tools of MCP servers, so that no server is started
    #[arg(long)]
    no_servers: bool,
}

pub async fn run(cmd: &CommandContext, command: Option<Tools>) -> Result<Output> {
    match command.unwrap_or(Tools::List(Filter::default())) {
        Tools::List(filter) => list(cmd, filter).await,
        Tools::Show { name } => show(cmd, &name).await,
    }
}

async fn list(cmd: &CommandContext, filter: Filter) -> Result<Output> {
    let operation = ListTools {
        name: None,
        effect: filter.effect,
        servers: Some(!filter.no_servers),
        paging: unpaged(Some(filter.search.join(" "))),
    };
    let (reply, list) = cmd.perform(operation).await?;
    warn_all(&list.warnings);
    let mut text = table(&list.tools, "No tools.", |tool| {
        let facts = tool.facts.as_ref();
        [
            ("NAME", cell(&tool.name)),
            ("EFFECT", cell(facts.map(|facts| &facts.effect))),
            ("TOKENS", cell(facts.map(|facts| facts.tokens))),
            ("DESCRIPTION", description(&tool.description, &tool.error)),
        ]
    });
    if list.page.total > 0 {
        let tools = counted(list.page.total, "tool");
        let total = format!(
            "{tools}, about {} tokens in each call to a model\n",
            list.tokens
        );
        text += &paint(DIM, &total);
    }
    Ok(Output::text(reply, text))
}

async fn show(cmd: &CommandContext, name: &str) -> Result<Output> {
    let operation = ListTools {
        name: Some(name.to_owned()),
        ..ListTools::default()
    };
    let (reply, mut list) = cmd.perform(operation).await?;
    let Some(tool) = list.tools.pop() else {
        return Ok(Output::text(reply, String::new()));
    };
    let facts = tool.facts.map(|facts| {
        let server = tool.server.map(|server| format!("MCP server {server}"));
        let origin = facts.file.or(server).map(|origin| format!(", {origin}"));
        format!(
            "{}, about {} tokens{}",
            facts.effect,
            facts.tokens,
            cell(origin)
        )
    });
    let mut text = format!("{}  {}\n", paint(BOLD, name), paint(DIM, &cell(facts)));
    for (heading, value) in [
        ("warning", json!(tool.warning)),
        ("description", json!(tool.description)),
        ("parameters", json!(tool.parameters)),
        ("example arguments", json!(tool.args_fixture)),
        ("sends", json!(tool.sends)),
        ("paginate", json!(tool.paginate)),
        ("stages", json!(tool.stages)),
    ] {
        let shown = match value {
            Value::Null => continue,
            Value::Array(items) => cell(items),
            Value::String(text) => text,
            other => pretty(&other),
        };
        text += &format!("\n{}\n{}", paint(BOLD, heading), indent(&safe(&shown), 2));
    }
    let as_sent = json!({"tool": reply.body.pointer("/tools/0")});
    Ok(Output::text(Reply::success(as_sent), text))
}

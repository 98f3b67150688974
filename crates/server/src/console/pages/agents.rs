//! The agents and templates, and one agent's chat and history.

use askama::Template;
use serde_json::{Value, json};
use toolmill_workbench::{Error, Operation, Result};

use crate::console::chat::{exchange, stays_in_conversation};
use crate::console::diff::diff;
use crate::console::fields::Fields;
use crate::console::markup::Markup;
use crate::console::shell::View;
use crate::console::visit::{PAGE, Pager, Visit};

const EXCHANGES_SHOWN: usize = 30;

#[derive(Template)]
#[template(path = "agents.html")]
struct List<'a> {
    visit: &'a Visit,
    found: &'a Value,
    pager: Pager,
    shows_templates: bool,
    may_save: bool,
}

pub async fn list(visit: Visit) -> Result<View> {
    let shows_templates = visit.word("show") == "templates";
    let mut args =
        json!({"search": visit.given("search"), "limit": PAGE, "offset": visit.offset()});
    let found = match shows_templates {
        true => visit.ask("list_roles", args).await?,
        false => {
            args["includeSandbox"] = json!(visit.word("show") == "all");
            visit.ask("list_agents", args).await?
        }
    };
    let page = List {
        pager: Pager::new(&visit, &found),
        may_save: visit.may(Operation::AgentsSave),
        visit: &visit,
        found: &found,
        shows_templates,
    };
    Ok(View::new("Agents", &page))
}

#[derive(Template)]
#[template(path = "template.html")]
struct Persona<'a> {
    role: &'a Value,
    may_save: bool,
}

pub async fn template(visit: Visit) -> Result<View> {
    let found = visit
        .ask("get_role", json!({"roleId": visit.subject}))
        .await?;
    let (role, may_save) = (&found["role"], visit.may(Operation::AgentsSave));
    Ok(View::new(role.text("name"), &Persona { role, may_save }))
}

pub(super) async fn agent(visit: &Visit, key: &str) -> Result<Value> {
    Ok(visit.ask("get_agent", json!({"agentKey": key})).await?["agent"].take())
}

#[derive(Template)]
#[template(path = "chat.html")]
struct Chat<'a> {
    agent: &'a Value,
    exchanges: Vec<Markup>,
    /// The run that the next message continues.
    previous: &'a str,
    user: &'a str,
    has_earlier: bool,
    recent: Value,
}

pub async fn chat(visit: Visit) -> Result<View> {
    let agent = agent(&visit, &visit.subject).await?;
    let (mut runs, mut next) = (Vec::new(), visit.given("run").map(str::to_owned));
    while let Some(id) = next.clone().filter(|_| runs.len() < EXCHANGES_SHOWN) {
        let run = match visit
            .ask("inspect_agent_debug", json!({"debugId": id}))
            .await
        {
            // The start of a conversation is pruned first.
            Err(Error::NotFound(_)) if !runs.is_empty() => break,
            found => found?,
        };
        if run["kind"] != "agent" || run["name"] != agent["key"] {
            let text = "That run is not one of this agent. Open it under Runs.";
            return Err(Error::NotFound(text.to_owned()));
        }
        next = run["previousId"].as_str().map(str::to_owned);
        runs.push(run);
    }
    let recent = json!({"agentKey": visit.subject, "limit": 8});
    let page = Chat {
        agent: &agent,
        recent: visit.ask("list_runs", recent).await?,
        exchanges: runs.iter().rev().map(exchange).collect(),
        previous: (runs.iter().find(|it| stays_in_conversation(it)))
            .map_or("", |it| it.text("debugId")),
        user: runs.first().map_or("", |it| it.text("userId")),
        has_earlier: next.is_some(),
    };
    Ok(View::new(agent.text("name"), &page))
}

#[derive(Template)]
#[template(path = "history.html")]
struct History<'a> {
    agent: &'a Value,
    versions: &'a [Value],
    chosen: &'a Value,
    changes: Vec<(&'a str, Markup)>,
}

/// With a line for each item.
fn lines(value: &Value) -> String {
    let pairs = value.pairs("").into_iter();
    match value {
        Value::Array(items) => items.iter().map(|it| it.plain("") + "\n").collect(),
        Value::Object(_) => pairs.map(|(name, it)| format!("{name}={it}\n")).collect(),
        other => other.plain(""),
    }
}

pub async fn history(visit: Visit) -> Result<View> {
    let (key, agent) = (&visit.subject, agent(&visit, &visit.subject).await?);
    let (mut history, mut compared) = (Value::Null, Value::Null);
    if agent["source"] == "db" {
        history = visit.ask("agent_history", json!({"agentKey": key})).await?;
        let wanted = json!({"agentKey": key, "to": visit.word("version").parse::<u32>().ok()});
        compared = visit.ask("compare_agent_versions", wanted).await?;
    }
    let versions = history.list("versions");
    let chosen = versions.iter().find(|it| it["version"] == compared["to"]);
    let changes = (compared.list("changes").iter()).map(|it| {
        (
            it.text("field"),
            diff(&lines(&it["before"]), &lines(&it["after"])),
        )
    });
    let page = History {
        agent: &agent,
        versions,
        chosen: chosen.unwrap_or(&Value::Null),
        changes: changes.collect(),
    };
    Ok(View::new(
        &format!("{} · History", agent.text("name")),
        &page,
    ))
}

//! The form that makes, copies and edits an agent. What it sends is `agents_save`.

use askama::Template;
use serde_json::{Value, json};
use toolmill_workbench::{Operation, Result};

use super::agents::agent;
use crate::console::fields::Fields;
use crate::console::markup::Markup;
use crate::console::shell::View;
use crate::console::visit::Visit;

#[derive(Template)]
#[template(path = "agent_form.html")]
struct Form<'a> {
    agent: &'a Value,
    is_new: bool,
    is_editable: bool,
    roles: Value,
    models: Value,
    skills: Value,
    presets: Vec<String>,
    providers: Vec<String>,
}

/// Those listed, and the one that the agent has, which may no longer be.
fn choices(listed: &[Value], field: &str, current: &str) -> Vec<String> {
    let mut names = Vec::from_iter(listed.iter().map(|it| it.text(field).to_owned()));
    if !current.is_empty() && !names.iter().any(|name| name == current) {
        names.push(current.to_owned());
    }
    names
}

/// As a JSON string, if a line of a text box would not give it back. The form's script undoes that.
fn on_one_line(text: &str) -> String {
    match text.trim().is_empty() || text.starts_with('"') || text.contains(char::is_control) {
        true => Value::from(text).to_string(),
        false => text.to_owned(),
    }
}

async fn form(visit: &Visit, agent: &Value, is_new: bool) -> Result<Markup> {
    let presets = visit.ask("list_presets", json!({})).await?;
    let models = visit.ask("list_models", json!({})).await?;
    let form = Form {
        agent,
        is_new,
        is_editable: is_new || agent["kind"] == "saved",
        roles: visit.ask("list_roles", json!({})).await?,
        skills: visit.ask("list_skills", json!({"limit": 12})).await?,
        presets: choices(presets.list("presets"), "key", agent.text("modelPresetKey")),
        providers: choices(models.list("providers"), "name", agent.text("provider")),
        models,
    };
    Ok(Markup::of(&form))
}

#[derive(Template)]
#[template(path = "settings.html")]
struct Settings<'a> {
    agent: &'a Value,
    form: Markup,
}

pub async fn settings(visit: Visit) -> Result<View> {
    let agent = &agent(&visit, &visit.subject).await?;
    let form = form(&visit, agent, false).await?;
    let title = format!("{} · Settings", agent.text("name"));
    Ok(View::new(&title, &Settings { agent, form }))
}

#[derive(Template)]
#[template(path = "new_agent.html")]
struct New<'a> {
    /// What a copy starts from.
    original: &'a Value,
    form: Markup,
}

pub async fn new(visit: Visit) -> Result<View> {
    visit.visitor.caller.allow(Operation::AgentsSave)?;
    let mut original = json!({});
    if let Some(key) = visit.given("copy") {
        original = agent(&visit, key).await?;
        original["name"] = format!("{} copy", original.text("name")).into();
    } else if let Some(id) = visit.given("role") {
        let role = &visit.ask("get_role", json!({"roleId": id})).await?["role"];
        original = json!({"name": role["name"], "description": role["description"], "role": id});
    }
    let (form, original) = (form(&visit, &original, true).await?, &original);
    Ok(View::new("New agent", &New { original, form }))
}

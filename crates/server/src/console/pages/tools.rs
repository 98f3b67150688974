//! The tools, and a form that runs one.

use axum::body::Body;
use axum::response::Response;
use serde_json::{Value, json};
use toolmill_api::lists::{ListTools, ToolList, ToolSummary};
use toolmill_api::runs::{InspectAgentDebug, TestTool, ToolRunReply};
use toolmill_secrets::{is_credential_variable, is_redacted};

use super::runs::trace;
use crate::console::arguments::Form;
use crate::console::prelude::*;
use crate::console::submit::submit_once;

/// A value with which to ask whether a trace would hide a field, going by its name.
const LIKE_A_KEY: &str = "q7Zk2mVx9Lw4Rb8Tn3Hc";

#[derive(Template)]
#[template(path = "tools.html")]
struct List {
    found: ToolList,
    request: ConsoleRequest,
}

pub async fn list(request: ConsoleRequest) -> Result<View> {
    let filter = ListTools {
        name: None,
        effect: request.param("effect"),
        // Listing a server's tools starts it, so that waits to be asked for.
        servers: Some(request.param("servers").is_some()),
        paging: request.paging(),
    };
    let found = request.perform(filter).await?;
    Ok(View::new("Tools", &List { found, request }))
}

#[derive(Template)]
#[template(path = "tool.html")]
struct Page<'a> {
    tool: &'a ToolSummary,
    effect: &'a str,
    form: Form,
    /// The run whose arguments the form has, in the place of the fixture's.
    origin: Option<Origin>,
    seen: String,
}

/// A call in a stored run.
struct Origin {
    debug_id: String,
    user_id: Option<String>,
    args: Value,
    /// Whether values were left out, since the trace has them only redacted.
    lacks_secrets: bool,
}

/// Removes the values that were redacted, whose marks would else be sent as if they were the values.
fn remove_redacted(value: &mut Value) {
    let is_kept = |inner: &mut Value| {
        remove_redacted(inner);
        !is_redacted(inner)
    };
    match value {
        Value::Object(fields) => fields.retain(|_, inner| is_kept(inner)),
        Value::Array(items) => items.retain_mut(is_kept),
        _ => {}
    }
}

async fn origin(request: &ConsoleRequest, debug_id: &str) -> Result<Origin> {
    let run = trace(request, debug_id).await?;
    let index = request.param_text("call").parse().unwrap_or(0);
    let call = run
        .tool_calls
        .get(index)
        .filter(|call| call.tool == request.id);
    let text = "That run has no such call of this tool. Open it under Runs.";
    let mut args = call
        .ok_or_else(|| Error::NotFound(text.to_owned()))?
        .args
        .clone();
    let lacks_secrets = is_redacted(&args);
    remove_redacted(&mut args);
    Ok(Origin {
        debug_id: run.debug_id,
        user_id: run.user_id,
        args,
        lacks_secrets,
    })
}

async fn summary(request: &ConsoleRequest) -> Result<ToolSummary> {
    // With no name, the operation lists every tool.
    if request.id.trim().is_empty() {
        let text = "The address names no tool. Choose one under Tools.";
        return Err(Error::NotFound(text.to_owned()));
    }
    let wanted = ListTools {
        name: Some(request.id.clone()),
        ..ListTools::default()
    };
    Ok(request
        .perform(wanted)
        .await?
        .tools
        .pop()
        .unwrap_or_default())
}

pub async fn one(request: ConsoleRequest) -> Result<View> {
    let tool = &summary(&request).await?;
    let origin = match request.param("run") {
        Some(id) => Some(origin(&request, &id).await?),
        None => None,
    };
    let example = origin.as_ref().map(|origin| &origin.args);
    let example = example.or(tool.args_fixture.as_ref());
    let file = request.cx.workspace.tool(&tool.name);
    let usual_rules = &request.cx.settings().fields;
    let rules = file.map_or_else(
        |_| usual_rules.clone(),
        |file| file.fields.clone().over(usual_rules),
    );
    let is_secret = |name: &str| is_credential_variable(name, LIKE_A_KEY, &rules);
    let page = Page {
        tool,
        effect: tool.facts.as_ref().map_or("", |facts| &facts.effect),
        form: Form::new(
            tool.parameters.as_ref().unwrap_or(&Value::Null),
            example,
            &is_secret,
        ),
        origin,
        seen: request.definition_mark(tool)?,
    };
    Ok(View::new(&tool.name, &page))
}

#[derive(Template)]
#[template(path = "tool_run.html")]
struct Outcome {
    reply: ToolRunReply,
    request: ConsoleRequest,
}

/// Performs `test_tool`, and gives its reply as HTML. A member may not read the stored run afterwards.
pub async fn run(request: ConsoleRequest, body: Body) -> Result<Response, HttpError> {
    let (args, held) = request.arguments::<TestTool>(body).await?;
    let work = async move |request: ConsoleRequest| {
        let current = summary(&request).await?;
        let (operation, permit) = request.admit_run::<TestTool>(args, "tool", &current)?;
        let reply = request.perform(operation).await?;
        drop((held, permit));
        Ok(json!({"html": Markup::of(&Outcome { reply, request }).to_string()}))
    };
    submit_once(request, "", work).await
}

//! The tools, and a form that runs one.

use axum::body::Body;
use serde_json::{Value, json};
use toolmill_api::lists::{ListTools, ToolList, ToolSummary};
use toolmill_api::runs::{InspectAgentDebug, TestTool, ToolRunReply};
use toolmill_text::plain_text;

use crate::console::prelude::*;

/// The keywords by which a schema may take arguments that its own `properties` do not name.
const OPEN_KEYWORDS: &str =
    "additionalProperties patternProperties unevaluatedProperties $ref allOf anyOf oneOf then else";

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

/// A parameter as a part of the form.
struct Field<'a> {
    name: &'a str,
    schema: &'a Value,
    /// `string`, `number`, `choice` or `json`. All but the first hold JSON text.
    control: &'static str,
    type_name: String,
    is_required: bool,
    /// The fixture's value. With one, the field is sent even if nobody touches it.
    value: Option<String>,
    choices: Vec<Value>,
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl<'a> Field<'a> {
    fn new(parameters: &'a Value, name: &'a str, example: Option<Value>) -> Self {
        let schema = &parameters["properties"][name];
        let types = items(&schema["type"]).iter().chain([&schema["type"]]);
        let mut types = Vec::from_iter(types.filter_map(Value::as_str));
        types.retain(|name| *name != "null");
        let mut choices = match types[..] {
            ["boolean"] => vec![json!(true), json!(false)],
            _ => items(&schema["enum"]).to_vec(),
        };
        // A text box would change a carriage return.
        let fits_text_box = |value: &Value| value.as_str().is_some_and(|text| !text.contains('\r'));
        let control = match types[..] {
            _ if !choices.is_empty() => "choice",
            ["string"] if example.iter().all(fits_text_box) => "string",
            ["integer" | "number"] => "number",
            _ => "json",
        };
        let value = example.as_ref().map(|example| match control {
            "string" => example.plain(),
            "json" => format!("{example:#}"),
            _ => example.to_string(),
        });
        choices.extend(example.filter(|example| control == "choice" && !choices.contains(example)));
        Self {
            name,
            schema,
            control,
            type_name: types.join(" or "),
            is_required: items(&parameters["required"]).contains(&json!(name)),
            value,
            choices,
        }
    }
}

#[derive(Template)]
#[template(path = "tool.html")]
struct Form<'a> {
    tool: &'a ToolSummary,
    effect: &'a str,
    fields: Vec<Field<'a>>,
    /// The fixture's arguments that have no field, if the tool takes such.
    others: Option<String>,
}

pub async fn one(request: ConsoleRequest) -> Result<View> {
    // With no name, the operation lists every tool.
    if request.id.trim().is_empty() {
        let text = "The address names no tool. Choose one under Tools.";
        return Err(Error::NotFound(text.to_owned()));
    }
    let wanted = ListTools {
        name: Some(request.id.clone()),
        ..ListTools::default()
    };
    let mut found = request.perform(wanted).await?;
    let tool = &found.tools.pop().unwrap_or_default();
    let parameters = tool.parameters.as_ref().unwrap_or(&Value::Null);
    let fixture = tool.args_fixture.as_ref().and_then(Value::as_object);
    let mut fixture = fixture.cloned().unwrap_or_default();
    let mut fields = Vec::new();
    for (name, _) in parameters["properties"].as_object().into_iter().flatten() {
        fields.push(Field::new(parameters, name, fixture.shift_remove(name)));
    }
    let is_open = |keyword| parameters.get(keyword).is_some_and(|rule| rule != false);
    let others = if fixture.is_empty() {
        OPEN_KEYWORDS.split(' ').any(is_open).then(String::new)
    } else {
        Some(format!("{:#}", Value::from(fixture)))
    };
    let page = Form {
        tool,
        effect: tool.facts.as_ref().map_or("", |facts| &facts.effect),
        fields,
        others,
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
pub async fn run(request: ConsoleRequest, body: Body) -> Result<Markup, HttpError> {
    let (args, _permits) = request.admit_run::<TestTool>(body, "tool").await?;
    let reply = request.perform(TestTool::decode(args)?).await?;
    Ok(Markup::of(&Outcome { reply, request }))
}

//! The tools, and a form that runs one.

use askama::Template;
use axum::body::Body;
use axum::response::Response;
use serde_json::{Value, json};
use toolmill_text::plain_text;
use toolmill_workbench::{Error, Operation, Result};

use crate::console::fields::Fields;
use crate::console::shell::{View, html};
use crate::console::timeline::Pass;
use crate::console::visit::{PAGE, Pager, Visit};
use crate::http::Refusal;

#[derive(Template)]
#[template(path = "tools.html")]
struct List<'a> {
    visit: &'a Visit,
    found: &'a Value,
    pager: Pager,
    has_servers: bool,
}

pub async fn list(visit: Visit) -> Result<View> {
    let args = json!({
        "search": visit.given("search"),
        "effect": visit.given("effect"),
        // Listing a server's tools starts it, so that waits to be asked for.
        "servers": visit.given("servers").is_some(),
        "limit": PAGE,
        "offset": visit.offset(),
    });
    let found = visit.ask("list_tools", args).await?;
    let page = List {
        pager: Pager::new(&visit, &found),
        has_servers: !visit
            .session
            .workspace()
            .settings()
            .mcp_server_names()
            .is_empty(),
        visit: &visit,
        found: &found,
    };
    Ok(View::new("Tools", &page))
}

/// A parameter as a part of the form.
struct Field<'a> {
    name: &'a str,
    schema: &'a Value,
    /// `string`, `number`, `choice` or `json`. All but the first hold JSON text.
    control: &'static str,
    type_name: String,
    is_required: bool,
    /// From the fixture. With one, the field is sent even if nobody touches it.
    value: Option<String>,
    /// Each as JSON, and as it is shown.
    choices: Vec<(String, String)>,
}

impl<'a> Field<'a> {
    fn new(tool: &'a Value, name: &'a str, schema: &'a Value) -> Self {
        let types = match &schema["type"] {
            Value::Array(types) => types.iter().filter_map(Value::as_str).collect(),
            one => Vec::from_iter(one.as_str()),
        };
        let types = Vec::from_iter(types.into_iter().filter(|it| *it != "null"));
        let example = tool["argsFixture"].get(name);
        let mut choices = match types[..] {
            ["boolean"] => vec![json!(true), json!(false)],
            _ => schema.list("enum").to_vec(),
        };
        let control = match types[..] {
            _ if !choices.is_empty() => "choice",
            // A text box would change a carriage return.
            ["string"]
                if example.is_none_or(|it| it.as_str().is_some_and(|it| !it.contains('\r'))) =>
            {
                "string"
            }
            ["integer" | "number"] => "number",
            _ => "json",
        };
        if let Some(example) = example.filter(|it| control == "choice" && !choices.contains(it)) {
            choices.push(example.clone());
        }
        Self {
            name,
            schema,
            control,
            type_name: types.join(" or "),
            is_required: tool.list("parameters.required").iter().any(|it| it == name),
            value: example.map(|it| match control {
                "string" => plain_text(it).into_owned(),
                "json" => format!("{it:#}"),
                _ => it.to_string(),
            }),
            choices: (choices
                .iter()
                .map(|it| (it.to_string(), plain_text(it).into())))
            .collect(),
        }
    }

    fn text(&self) -> &str {
        self.value.as_deref().unwrap_or_default()
    }
}

#[derive(Template)]
#[template(path = "tool.html")]
struct One<'a> {
    tool: &'a Value,
    fields: Vec<Field<'a>>,
    /// The fixture's arguments that have no field, if the tool takes such.
    others: Option<String>,
}

/// Whether the schema may take arguments that its own `properties` do not name.
fn takes_others(schema: &Value) -> bool {
    let keywords = [
        "additionalProperties",
        "patternProperties",
        "unevaluatedProperties",
        "$ref",
        "allOf",
        "anyOf",
        "oneOf",
        "then",
        "else",
    ];
    (keywords.iter()).any(|keyword| schema.get(keyword).is_some_and(|rule| rule != false))
}

pub async fn one(visit: Visit) -> Result<View> {
    // With no name, the operation lists every tool.
    if visit.subject.trim().is_empty() {
        let text = "The address names no tool. Choose one under Tools.";
        return Err(Error::NotFound(text.to_owned()));
    }
    let found = visit
        .ask("list_tools", json!({"name": visit.subject}))
        .await?;
    let tool = &found["tools"][0];
    let properties = tool.at("parameters.properties");
    let fields = properties.as_object().into_iter().flatten();
    let mut others = tool["argsFixture"].as_object().cloned().unwrap_or_default();
    others.retain(|name, _| properties.get(name).is_none());
    let page = One {
        tool,
        fields: (fields.map(|(name, schema)| Field::new(tool, name, schema))).collect(),
        others: match others.is_empty() {
            true => takes_others(&tool["parameters"]).then(String::new),
            false => Some(format!("{:#}", Value::from(others))),
        },
    };
    Ok(View::new(tool.text("name"), &page))
}

#[derive(Template)]
#[template(path = "tool_run.html")]
struct Outcome<'a> {
    reply: &'a Value,
    may_inspect: bool,
}

/// `test_tool`, with its reply as HTML. A member may not read the stored run afterwards.
pub async fn run(visit: Visit, body: Body) -> Result<Response, Refusal> {
    visit.visitor.caller.allow(Operation::TestTool)?;
    let mut args = Value::from(visit.arguments(body).await?);
    (args["tool"], args["trace"]) = (json!(visit.subject), json!(true));
    let _place = visit.app.take_place(&visit.session)?;
    let reply = &visit.ask("test_tool", args).await?;
    let may_inspect = visit.may(Operation::InspectAgentDebug);
    Ok(html(&Outcome { reply, may_inspect }))
}

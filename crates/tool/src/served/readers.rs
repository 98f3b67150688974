//! A server's resources and prompts, offered as tools that only read.
//!
//! As tools they get mocks, recordings and approvals. They are entries of the server's tool list,
//! so a replay has those that its recording had.

use serde_json::{Value, json};
use toolmill_transport::mcp::METHOD_KEY;
use toolmill_workspace::READER_PREFIX;

use super::content::part;
use super::only;

/// The tools for what a server's `capabilities` declare, in the form in which servers list theirs.
pub(super) fn offered(capabilities: &Value) -> impl Iterator<Item = Value> {
    let text = |description: &str| json!({"type": "string", "description": description});
    let page = json!({"properties": {"cursor": text("The `nextCursor` of the page before.")}});
    let resource = json!({"properties": {"uri": text("The resource's URI.")}, "required": ["uri"]});
    let prompt = json!({
        "properties": {
            "name": text("The prompt's name."),
            "arguments": {"type": "object", "additionalProperties": {"type": "string"}},
        },
        "required": ["name"],
    });
    let all = [
        (
            "list_resources",
            "resources/list",
            "List the server's resources.",
            page.clone(),
        ),
        (
            "list_resource_templates",
            "resources/templates/list",
            "List the URI templates of the server's other resources.",
            page.clone(),
        ),
        (
            "read_resource",
            "resources/read",
            "Read one of the server's resources.",
            resource,
        ),
        (
            "list_prompts",
            "prompts/list",
            "List the server's prompts, with their arguments.",
            page,
        ),
        (
            "get_prompt",
            "prompts/get",
            "Get the messages of one of the server's prompts.",
            prompt,
        ),
    ];
    all.into_iter()
        .filter_map(|(name, method, description, schema)| {
            capabilities[method.split('/').next()?].as_object()?;
            Some(json!({
                "name": format!("{READER_PREFIX}{name}"),
                "description": description,
                "inputSchema": schema,
                "annotations": {"readOnlyHint": true},
                METHOD_KEY: method,
            }))
        })
}

/// The protocol's `answer` to `method` as a tool's result, or `None` if it lacks its list.
pub(super) fn result_of(method: &str, answer: &Value) -> Option<Value> {
    let list = match method {
        "resources/read" => return Some(contents(answer["contents"].as_array()?)),
        "prompts/get" => {
            let messages = answer["messages"].as_array()?.iter();
            let mut result = only(answer, &["description"]);
            let message = |it: &Value| json!({"role": it["role"], "content": part(&it["content"])});
            result["messages"] = messages.map(message).collect();
            return Some(result);
        }
        "resources/list" => "resources",
        "resources/templates/list" => "resourceTemplates",
        _ => "prompts",
    };
    // Icons and `_meta` would only cost tokens.
    let fields = [
        "uri",
        "uriTemplate",
        "name",
        "title",
        "description",
        "mimeType",
        "size",
        "arguments",
    ];
    let items = answer[list]
        .as_array()?
        .iter()
        .map(|item| only(item, &fields));
    let mut result = json!({list: Value::from_iter(items)});
    if answer["nextCursor"].is_string() {
        result["nextCursor"] = answer["nextCursor"].clone();
    }
    Some(result)
}

/// The text of a resource that is one text, and otherwise the list of its parts.
fn contents(parts: &[Value]) -> Value {
    match parts {
        [sole] if sole["text"].is_string() => sole["text"].clone(),
        _ => parts
            .iter()
            .map(|it| part(&json!({"type": "resource", "resource": it})))
            .collect(),
    }
}

//! `tool_search`: the model is offered a search for its tools, and one tool through which it calls them.
//!
//! Definitions come as results, so the start of the prompt never changes and providers keep it cached.
//! Recordings match on the two definitions here.

use std::sync::Arc;

use serde_json::{Value, json};
use toolmill_api::{Error, Result};
use toolmill_provider::ToolSpec;
use toolmill_search::{ToolSearch, ToolText};
use toolmill_text::{excerpt, plain_text};
use toolmill_trace::CallRequest;
use toolmill_workspace::{Parameters, RequestTemplate};

use crate::context::{CALL_TOOL, SEARCH_TOOLS, Tool, Toolset};
use crate::tools::{NativeOrigin, NativeTool};

const MOST_MATCHES: usize = 5;
/// How many bytes of schemas a search gives unasked. Some have tens of thousands.
const SCHEMA_BYTES: usize = 12 << 10;

type Named = (String, Arc<dyn Tool>);

/// The tool that searches `tools`.
pub(crate) fn search_tool(tools: Vec<Named>) -> Result<Arc<dyn Tool>> {
    let query = json!({"type": "string", "description": "A few words for the action and its object, such as 'list invoices'. Or a tool's exact name."});
    let parameters =
        Parameters::new(json!({"properties": {"query": query}, "required": ["query"]}));
    Ok(Arc::new(NativeTool {
        description: format!(
            "Find the tools that you have for a job. You have many that are not listed here, so search before you say that something cannot be done. Call what you find with {CALL_TOOL}."
        ),
        parameters: parameters.map_err(Error::Failed)?.into(),
        read_only: true,
        origin: NativeOrigin::BuiltIn { open_world: false },
        run: Box::new(move |args, _| {
            let found = search(&tools, plain_text(&args["query"]).trim());
            Box::pin(async { Ok(found) })
        }),
    }))
}

fn text_of((name, tool): &Named) -> ToolText<'_> {
    let request = tool.file().and_then(|file| file.request.as_ref());
    ToolText {
        name,
        description: tool.description(),
        method: request.map_or("", |request| request.method.as_str()),
        path: request.map_or("", RequestTemplate::written_path),
    }
}

fn search(tools: &[Named], query: &str) -> Value {
    let whole = |(name, tool): &Named| json!({"name": name, "description": tool.description(), "parameters": tool.parameters().schema()});
    if let Some(named) = tools.iter().find(|(name, _)| name == query) {
        return json!({"tools": [whole(named)]});
    }
    let ranked =
        ToolSearch::new(&excerpt(query, 1000)).rank(&Vec::from_iter(tools.iter().map(text_of)));
    let (mut found, mut room, mut note) = (Vec::new(), SCHEMA_BYTES, None);
    for named in ranked
        .into_iter()
        .take(MOST_MATCHES)
        .map(|index| &tools[index])
    {
        let definition = whole(named);
        if let Some(left) = room.checked_sub(definition.to_string().len()) {
            room = left;
            found.push(definition);
        } else {
            found
                .push(json!({"name": named.0, "description": excerpt(named.1.description(), 300)}));
            note = Some(
                "To get the parameters of a tool that lacks them here, search for its exact name.",
            );
        }
    }
    match note.or(found
        .is_empty()
        .then_some("No tool has any of these words. Try others."))
    {
        Some(note) => json!({"tools": found, "note": note}),
        None => json!({"tools": found}),
    }
}

/// The definitions that the model is offered.
pub(crate) fn specs(tools: &Toolset) -> Vec<ToolSpec> {
    let offered = tools.all.iter().skip(tools.searched.unwrap_or_default());
    let properties = json!({
        "name": {"type": "string"},
        "arguments": {"type": "object", "additionalProperties": true, "description": "They must fit the tool's parameters."},
    });
    let caller = tools.searched.map(|_| ToolSpec {
        name: CALL_TOOL.to_owned(),
        description: format!("Call a tool that {SEARCH_TOOLS} has given you."),
        parameters: json!({"type": "object", "properties": properties, "required": ["name", "arguments"]}),
        example: None,
    });
    offered
        .map(|(name, tool)| tool.spec(name))
        .chain(caller)
        .collect()
}

/// The call that `call` stands for, if it is one of `call_tool`. Traces, tests and approvals see only that.
pub(crate) fn inner_call(tools: &Toolset, call: &CallRequest) -> Option<CallRequest> {
    let given = (tools.searched.is_some() && call.name == CALL_TOOL)
        .then(|| call.parsed_arguments().ok())??;
    // Some models write the arguments as a string of JSON.
    let arguments = given.get("arguments").filter(|it| !it.is_null());
    Some(CallRequest {
        name: given.get("name")?.as_str()?.to_owned(),
        arguments: arguments.map_or("{}".into(), plain_text).into_owned(),
        ..call.clone()
    })
}

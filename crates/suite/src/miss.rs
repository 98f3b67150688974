//! Why a replay found no answer to a request.

use serde_json::Value;
use toolmill_secrets::blank_references;
use toolmill_text::plain_text;
use toolmill_trace::{Step, StepKind};

use crate::diff::{Difference, Rule, brief, describe, differences};
use crate::mask_advice::masks_for;

/// Says how `missed` differs from the `recorded` steps, each of which comes with whether it was used.
pub fn explain_miss(missed: &Step, recorded: &[(Step, bool)]) -> String {
    let request = &missed.request;
    let word = |field: &str| plain_text(&request[field]);
    let what = match missed.kind {
        StepKind::Http => format!("the request {} {}", word("method"), word("path")),
        StepKind::Action => missed.describe(),
        StepKind::Mcp => {
            let server = word("service");
            format!("this call to {} of the MCP server {server}", word("path"))
        }
        StepKind::ToolList => {
            return format!("The recording lacks the tools of the MCP server {request}.");
        }
        StepKind::Model => format!("this call to the model {}", word("model")),
        StepKind::Tool => format!("this call to {}", word("tool")),
        StepKind::Variable | StepKind::Notes | StepKind::ClockAndRandom | StepKind::Approval => {
            brief(request)
        }
    };
    let alike = recorded.iter().filter(|(step, _)| step.kind == missed.kind);
    let pair = |(step, is_used): &(Step, bool)| {
        // An old recording has no headers, so they are not compared.
        let headers = if step.headers.is_null() {
            &Value::Null
        } else {
            &missed.headers
        };
        let recorded = whole(&step.request, &step.headers);
        (*is_used, recorded, whole(request, headers))
    };
    let pairs: Vec<_> = alike.map(pair).collect();
    let compared = pairs
        .iter()
        .map(|(is_used, recorded, asked)| (*is_used, differences(recorded, asked, Rule::Equal)));
    match compared.min_by_key(|(is_used, found)| (*is_used, found.len())) {
        None => format!("The recording lacks {what}, and has none of its kind."),
        Some((true, found)) if found.is_empty() => {
            format!("The run made {what} more often than the recording has it.")
        }
        Some((false, found)) if found.is_empty() => {
            format!("The recording lacks {what}. It has one that differs only in a hidden value.")
        }
        Some((_, found)) => {
            let cause = found.first().and_then(|first| cause(missed, first));
            let cause = cause.unwrap_or_default();
            let lines = describe(&found, ["recorded", "now"]);
            let advice = mask_advice(&found).unwrap_or_default();
            format!(
                "The recording lacks {what}.{cause} It differs from the nearest one:{lines}{advice}"
            )
        }
    }
}

/// Says that a program has not asked for the `recorded` step.
pub fn explain_untaken(recorded: &Step) -> String {
    let what = match recorded.kind {
        StepKind::Model => "a call to",
        _ => "the request",
    };
    format!(
        "The recording has {what} {}, which the program no longer makes. Its code changed.",
        recorded.describe()
    )
}

/// The line that suggests a mask, if that would hide all the differences.
fn mask_advice(differences: &[Difference<'_>]) -> Option<String> {
    let mut masks = Vec::new();
    for difference in differences {
        for mask in masks_for([difference.expected?, difference.seen?])? {
            let quoted = format!("'{mask}'");
            masks.extend((!masks.contains(&quoted)).then_some(quoted));
        }
    }
    let list = masks.join(", ");
    (!masks.is_empty())
        .then(|| format!("\nIf that changes on every run, add to the case: mask: [{list}]"))
}

/// A request with its headers, and without the ids of references, which differ in every run.
fn whole(request: &Value, headers: &Value) -> Value {
    let mut whole = request.clone();
    if whole.is_object() && !headers.is_null() {
        whole["headers"] = headers.clone();
    }
    blank_references(&mut whole);
    whole
}

/// What a person is likely to have edited.
fn cause(missed: &Step, first: &Difference<'_>) -> Option<String> {
    let steps = first.path.split(['.', '[', ']']);
    let mut steps = steps.filter(|step| !step.is_empty());
    let field = steps.next()?;
    let item = steps.next().and_then(|index| index.parse().ok());
    let item = item.map_or(&Value::Null, |index: usize| &missed.request[field][index]);
    let cause = match (missed.kind, field, item["role"].as_str()) {
        (_, _, role) if missed.is_of_program() => {
            let is_result = role == Some("tool")
                || ["function_call_output", "tool_result", "functionResponse"]
                    .iter()
                    .any(|mark| item.to_string().contains(&format!("\"{mark}\"")));
            match (missed.kind, field, role) {
                (StepKind::Http, ..) => "The program's request changed: look at the code of its tool",
                (_, "system" | "systemParts", _) | (_, _, Some("system" | "developer")) => "The program's prompt changed",
                (_, "tools", _) => "The program's tools, or the definition of one, changed",
                (_, "messages", _) if is_result => "A tool's result changed: look at its code, and at its mocks or its fake",
                (_, "messages", _) => "The input, or what the program makes of it, changed",
                _ => "The program's model or its settings changed",
            }
            .to_owned()
        }
        (StepKind::Http, "headers", _) => {
            "The request's headers changed: look at `headers`, `cookies` and `sign`, and at its service's `auth`".to_owned()
        }
        (StepKind::Http, ..) => {
            "The tool's request changed: look at its `request`, its hooks and its arguments"
                .to_owned()
        }
        (StepKind::Action, ..) => "The tool's action changed: look at its file and its arguments".to_owned(),
        (StepKind::Mcp, "body", _) => "The call's arguments changed".to_owned(),
        (StepKind::Model, "system", _) => "The agent's prompt changed".to_owned(),
        (StepKind::Model, "tools", _) => match item["name"].as_str() {
            Some(name) => format!("The agent's tool list, or the definition of {name}, changed"),
            None => "The agent's tool list changed".to_owned(),
        },
        (StepKind::Model, "messages", Some("tool")) => {
            format!(
                "The result of {} changed: look at its mapping, its hooks, and its mocks or its fake",
                plain_text(&item["tool"])
            )
        }
        (StepKind::Model, "messages", _) => "The input changed".to_owned(),
        (StepKind::Model, ..) => "The agent's model or its settings changed".to_owned(),
        _ => return None,
    };
    Some(format!(" {cause}."))
}

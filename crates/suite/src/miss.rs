//! Why a replay found no answer to a request.

use serde_json::Value;
use toolmill_trace::{Clip, Track, plain_text};

use crate::diff::{Difference, Rule, brief, describe, differences};

/// `recorded` are the recording's clips, each with whether the run had used it.
pub fn explain_miss(missed: &Clip, recorded: &[(Clip, bool)]) -> String {
    let request = &missed.request;
    let word = |field: &str| plain_text(&request[field]);
    let what = match missed.track {
        Track::Http => format!("the request {} {}", word("method"), word("path")),
        Track::Mcp => format!(
            "this call to {} of the MCP server {}",
            word("path"),
            word("service")
        ),
        Track::ToolList => {
            return format!("The recording lacks the tools of the MCP server {request}.");
        }
        Track::Model => format!("this call to the model {}", word("model")),
        Track::Tool => format!("this call to {}", word("tool")),
        Track::Variable | Track::Notes | Track::Chance => brief(request),
    };
    let alike = recorded
        .iter()
        .filter(|(clip, _)| clip.track == missed.track);
    let compared =
        alike.map(|(clip, is_used)| (*is_used, differences(&clip.request, request, Rule::Equal)));
    match compared.min_by_key(|(is_used, found)| (*is_used, found.len())) {
        None => format!("The recording lacks {what}, and has none of its kind."),
        Some((true, found)) if found.is_empty() => {
            format!("The run made {what} more often than the recording has it.")
        }
        Some((_, found)) => {
            let cause = found
                .first()
                .and_then(|first| cause(missed, first))
                .unwrap_or_default();
            format!(
                "The recording lacks {what}.{cause} It differs from the nearest one:{}",
                describe(&found, ["recorded", "now"])
            )
        }
    }
}

/// What a person is likely to have edited.
fn cause(missed: &Clip, first: &Difference<'_>) -> Option<String> {
    let mut steps = first
        .path
        .split(['.', '[', ']'])
        .filter(|step| !step.is_empty());
    let field = steps.next()?;
    let item = steps.next().and_then(|index| index.parse().ok());
    let item = item.map_or(&Value::Null, |index: usize| &missed.request[field][index]);
    let cause = match (missed.track, field, item["role"].as_str()) {
        (Track::Http, ..) => {
            "The tool's request changed: look at its `request`, its hooks and its arguments"
                .to_owned()
        }
        (Track::Mcp, "body", _) => "The call's arguments changed".to_owned(),
        (Track::Model, "system", _) => "The agent's prompt changed".to_owned(),
        (Track::Model, "tools", _) => match item["name"].as_str() {
            Some(name) => format!("The agent's tool list, or the definition of {name}, changed"),
            None => "The agent's tool list changed".to_owned(),
        },
        (Track::Model, "messages", Some("tool")) => {
            format!(
                "The result of {} changed: look at its mapping, its hooks and its mocks",
                plain_text(&item["tool"])
            )
        }
        (Track::Model, "messages", _) => "The input changed".to_owned(),
        (Track::Model, ..) => "The agent's model or its settings changed".to_owned(),
        _ => return None,
    };
    Some(format!(" {cause}."))
}

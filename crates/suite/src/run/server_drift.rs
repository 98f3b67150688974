//! The part of `tm test --drift` that compares MCP servers' tools with the recorded lists.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use toolmill_api::Result;
use toolmill_runtime::{RequestContext, RunSpec, server_tool_list};
use toolmill_text::{excerpt, plain_text};
use toolmill_trace::StepKind;
use toolmill_workspace::READER_PREFIX;

use super::cases::PlannedCase;
use super::conversation::user_secrets;
use super::drift::{DriftedRead, steps_of_recording};

/// One entry for each server, and user, whose tools the recordings of `cases` list.
pub(super) async fn server_drift(
    cx: &RequestContext,
    cases: &[PlannedCase],
) -> Result<Vec<DriftedRead>> {
    let mut servers = BTreeMap::new();
    for PlannedCase { case, key } in cases {
        for mut step in steps_of_recording(cx, key, |step| step.kind == StepKind::ToolList)? {
            step.inline_parts();
            let server = (plain_text(&step.request).into_owned(), case.user.clone());
            let (_, lists) = servers.entry(server).or_insert((case, Vec::new()));
            if step.response.is_array() && !lists.contains(&step.response) {
                lists.push(step.response);
            }
        }
    }
    let mut reads = Vec::new();
    for ((server, user), (case, lists)) in servers {
        let spec = RunSpec {
            user,
            user_secrets: user_secrets(cx, case, true).unwrap_or_default(),
            dry_run: true,
            ..RunSpec::default()
        };
        let (mut changes, mut additions) = (BTreeSet::new(), BTreeSet::new());
        let status = match server_tool_list(cx, &server, spec).await {
            Ok(live) => {
                for recorded in &lists {
                    compare(recorded, &live, &mut changes, &mut additions);
                }
                if changes.is_empty() {
                    "same"
                } else {
                    "changed"
                }
            }
            Err(error) => {
                changes.insert(error.to_string());
                "unchecked"
            }
        };
        reads.push(DriftedRead {
            tool: format!("{server}__*"),
            args: json!({}),
            request: "tools/list".to_owned(),
            debug_id: None,
            status,
            changes: changes.into_iter().collect(),
            additions: additions.into_iter().collect(),
        });
    }
    Ok(reads)
}

fn compare(
    recorded: &Value,
    live: &[Value],
    changes: &mut BTreeSet<String>,
    additions: &mut BTreeSet<String>,
) {
    let recorded = by_name(recorded.as_array().into_iter().flatten());
    let live = by_name(live);
    // The tools for resources and prompts are described by tm, and older recordings have none.
    let is_servers_own = |name: &str| !name.starts_with(READER_PREFIX);
    for (name, was) in &recorded {
        match live.get(name) {
            None => changes.extend([format!("{name} is gone")]),
            Some(is) if is_servers_own(name) => {
                changes.extend(
                    differences(was, is)
                        .iter()
                        .map(|it| format!("{name}: {it}")),
                );
            }
            Some(_) => {}
        }
    }
    let added = live
        .keys()
        .filter(|name| is_servers_own(name) && !recorded.contains_key(*name));
    additions.extend(added.map(|name| format!("{} is new", excerpt(name, 100))));
}

fn by_name<'a>(tools: impl IntoIterator<Item = &'a Value>) -> BTreeMap<&'a str, &'a Value> {
    tools
        .into_iter()
        .filter_map(|tool| Some((tool["name"].as_str()?, tool)))
        .collect()
}

/// How a tool differs in what a model is told of it, and in whether a dry run calls it.
fn differences(was: &Value, is: &Value) -> Vec<String> {
    let mut found = Vec::new();
    let description = |tool: &Value| {
        let text = tool["description"].as_str().or(tool["title"].as_str());
        text.unwrap_or_default().trim().to_owned()
    };
    if description(was) != description(is) {
        found.push(format!(
            "its description is now \"{}\"",
            excerpt(&description(is), 300)
        ));
    }
    match [was, is].map(|tool| tool["annotations"]["readOnlyHint"] == true) {
        [true, false] => found.push("it no longer says that it only reads".to_owned()),
        [false, true] => found.push("it now says that it only reads".to_owned()),
        _ => {}
    }
    let (was, is) = (&was["inputSchema"], &is["inputSchema"]);
    let before = found.len();
    let names = [was, is]
        .into_iter()
        .filter_map(|it| it["properties"].as_object());
    for name in BTreeSet::from_iter(names.flat_map(|properties| properties.keys())) {
        let is_required = |schema: &Value| {
            schema["required"]
                .as_array()
                .is_some_and(|all| all.iter().any(|it| it == name))
        };
        let change = match (was["properties"].get(name), is["properties"].get(name)) {
            (_, None) => "is gone".to_owned(),
            (None, _) if is_required(is) => "is new, and required".to_owned(),
            (None, _) => "is new".to_owned(),
            (Some(old), Some(new)) if old != new => {
                format!("is now {}", excerpt(&new.to_string(), 300))
            }
            _ if is_required(was) == is_required(is) => continue,
            _ if is_required(is) => "is now required".to_owned(),
            _ => "is no longer required".to_owned(),
        };
        found.push(format!("the argument `{name}` {change}"));
    }
    if found.len() == before && was != is {
        found.push("its schema has changed".to_owned());
    }
    found
}

//! The tool list and every tool's replies, against the files in golden/.
//!
//! Clients and recordings rely on these. After a deliberate change, or to add a step to the
//! scenario, run the tests with UPDATE_GOLDEN=1 and read the diff.

use std::path::Path;

use serde_json::{Value, json};
use toolmill_testkit::{Project, Request, Response, Server, model};

use crate::support::*;

fn golden(name: &str) -> Value {
    serde_json::from_str(&std::fs::read_to_string(path(name)).unwrap()).unwrap()
}

fn path(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/mcp/golden")
        .join(name)
}

/// Compares a list with its file, item by item and in order.
fn assert_golden(name: &str, actual: &[Value]) {
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(path(name), format!("{:#}\n", json!(actual))).unwrap();
    }
    let expected = golden(name);
    let expected = expected.as_array().unwrap();
    let pairs = actual.iter().zip(expected);
    let differences = pairs.filter(|(actual, expected)| actual != expected);
    let report: String = differences
        .map(|(actual, expected)| format!("\nexpected {expected}\n     got {actual}\n"))
        .collect();
    assert!(report.is_empty(), "{name} differs:{report}");
    assert_eq!(actual.len(), expected.len(), "the length of {name}");
}

/// The API, and a model that looks an invoice up or sends it before it answers.
fn answer(request: &Request) -> Response {
    match request.target.as_str() {
        "/v1/chat/completions" => {}
        "/invoices/INV-404" => return Response::json(404, json!({"message": "No such invoice"})),
        _ => return paid(),
    }
    let body = request.json();
    let last = body["messages"].as_array().unwrap().last().unwrap();
    match last["content"].as_str().unwrap() {
        "Paid?" => model::calls(&[("getInvoice", json!({"id": "INV-7"}))]),
        "Send it" => model::calls(&[("sendInvoice", json!({"data": 1}))]),
        "Fail" => Response::json(400, json!({"error": {"message": "No such model"}})),
        _ => model::says("It is paid."),
    }
}

const CASES: &str = "cases:
  - {name: finds it, agent: clerk, input: 'Paid?', expect: {contains: [paid]}}
  - {name: wrong shape, tool: getInvoice, expect: {result: {paid: false}}}
";

fn scene(server: &Server) -> Project {
    let project = workspace(server);
    let more = "  careful: {provider: mock, model: large-2, stream: false, temperature: 0.2}\nprices:\n  small-1: {input: 100000, output: 200000}\n";
    project.write("tm.yaml", project.read("tm.yaml") + more);
    let skill = "---\nname: Refunds\ndescription: How to refund\n---\nAsk first.";
    project
        .with("tests/billing.yaml", CASES)
        .with("skills/refunds/SKILL.md", skill)
        .with(
            "tasks/remind.yaml",
            "handler: return ctx.approve(event.text)",
        )
        .with("tools/broken.yaml", "description: [")
}

/// Replaces what differs from run to run. An id becomes `<id N>`, which later arguments can use.
struct Normaliser {
    address: String,
    ids: Vec<String>,
}

impl Normaliser {
    fn normalised(&mut self, mut reply: Value) -> Value {
        // The version of a session's screen counts the writes of its program.
        if reply.get("sessionId").is_some() && reply.get("version").is_some() {
            reply["version"] = json!("<version>");
        }
        hide_times(&mut reply);
        let text = reply.to_string().replace(&self.address, "<address>");
        for word in text.split(|c: char| !c.is_ascii_alphanumeric()) {
            if word.len() == 26 && word.starts_with("01") && !self.ids.iter().any(|id| id == word) {
                self.ids.push(word.to_owned());
            }
        }
        self.replaced(text, |text, id, name| text.replace(id, name))
    }

    fn with_real_ids(&self, args: &Value) -> Value {
        self.replaced(args.to_string(), |text, id, name| text.replace(name, id))
    }

    fn replaced(&self, mut text: String, replace: fn(&str, &str, &str) -> String) -> Value {
        for (index, id) in self.ids.iter().enumerate() {
            text = replace(&text, id, &format!("<id {index}>"));
        }
        serde_json::from_str(&text).unwrap()
    }
}

fn hide_times(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(hide_times),
        Value::Object(fields) => {
            for (name, field) in fields {
                if field.is_string() && (name == "timestamp" || name.ends_with("At")) {
                    *field = json!("<time>");
                } else if field.is_number() && name.ends_with("Ms") {
                    *field = json!("<duration>");
                }
                hide_times(field);
            }
        }
        _ => {}
    }
}

#[test]
fn the_tool_list_is_as_recorded() {
    let (project, _api) = setup();
    let listed = result(&mut serve(&project, &[]), "tools/list", json!({}));
    assert_golden("tools.json", listed["tools"].as_array().unwrap());
}

/// Each step has a `tool`, its `args` and its `reply`. With `approve`, a person then approves the session.
#[test]
fn every_tool_replies_as_recorded() {
    let server = Server::start(answer);
    let project = scene(&server);
    let mut mcp = serve(&project, &[]);
    let mut normaliser = Normaliser {
        address: server.url.trim_start_matches("http://").to_owned(),
        ids: Vec::new(),
    };
    let mut steps = golden("replies.json").as_array().unwrap().clone();
    for step in &mut steps {
        let args = normaliser.with_real_ids(&step["args"]);
        let reply = mcp.call(step["tool"].as_str().unwrap(), args);
        if step["approve"] == true {
            project.json(
                0,
                &["approvals", "approve", reply["sessionId"].as_str().unwrap()],
            );
        }
        step["reply"] = normaliser.normalised(reply);
    }
    assert_golden("replies.json", &steps);
    for name in tool_names(&mut mcp).as_array().unwrap() {
        let succeeds = |step: &Value| step["tool"] == *name && step["reply"]["status"] == "success";
        assert!(steps.iter().any(succeeds), "no step of {name} succeeds");
    }
}

//! Resources and prompts, and the drift of a server's tools.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Project, Response, Server, assert_has, column, model};

use crate::support::{fails, result};

/// A server with resources and prompts. While `tools` is null, it has none and refuses to list them.
fn library(tools: Arc<Mutex<Value>>) -> Server {
    Server::start(move |request| {
        let (message, tools) = (request.json(), tools.lock().unwrap().clone());
        let params = &message["params"];
        let result = match (message["method"].as_str().unwrap(), params["uri"].as_str()) {
            ("server/discover", _) => {
                json!({"supportedVersions": ["2026-07-28"], "capabilities": {"resources": {}, "prompts": {}}})
            }
            ("tools/list", _) if tools.is_array() => json!({"tools": tools}),
            ("resources/list", _) if params["cursor"] == "2" => json!({"resources": []}),
            ("resources/list", _) => {
                json!({"resources": [{"uri": "note://a", "name": "a", "icons": []}], "nextCursor": "2"})
            }
            ("resources/templates/list", _) => {
                json!({"resourceTemplates": [{"uriTemplate": "note://{id}"}]})
            }
            ("resources/read", Some("note://a")) => {
                json!({"contents": [{"uri": "note://a", "text": "Hello"}]})
            }
            ("resources/read", Some("note://dot")) => {
                json!({"contents": [{"uri": "note://dot", "mimeType": "image/png", "blob": "UElYRUxT"}]})
            }
            ("resources/read", Some("note://broken")) => json!({}),
            ("prompts/list", _) => json!({"prompts": [{"name": "greet"}]}),
            ("prompts/get", _) => {
                let content = json!({"type": "text", "text": params["arguments"]["who"]});
                json!({"messages": [{"role": "user", "content": content}]})
            }
            _ => {
                let error = json!({"code": -32601, "message": "Not found"});
                return Response::json(
                    200,
                    json!({"jsonrpc": "2.0", "id": message["id"], "error": error}),
                );
            }
        };
        Response::json(
            200,
            json!({"jsonrpc": "2.0", "id": message["id"], "result": result}),
        )
    })
}

fn project(server: &Server, more: &str) -> Project {
    Project::new(&format!(
        "mcp_servers: {{s: {{url: '{}'}}}}\n{more}",
        server.url
    ))
}

#[test]
fn a_server_without_tools_has_its_resources_and_prompts_read() {
    let server = library(Arc::default());
    let project = project(&server, "");
    let first_page = json!({"resources": [{"uri": "note://a", "name": "a"}], "nextCursor": "2"});
    let greeting = json!({"messages": [{"role": "user", "content": "Ada"}]});
    for (args, expected) in [
        (&["s__tm__list_resources"][..], first_page),
        (
            &["s__tm__list_resources", "cursor=2"],
            json!({"resources": []}),
        ),
        (
            &["s__tm__list_resource_templates"],
            json!({"resourceTemplates": [{"uriTemplate": "note://{id}"}]}),
        ),
        (
            &["s__tm__list_prompts"],
            json!({"prompts": [{"name": "greet"}]}),
        ),
        (
            &[
                "s__tm__get_prompt",
                "name=greet",
                r#"arguments={"who": "Ada"}"#,
            ],
            greeting,
        ),
        (
            &["s__tm__read_resource", "uri=note://a", "--dry-run"],
            json!("Hello"),
        ),
    ] {
        assert_eq!(result(&project, args), expected);
    }
    assert_eq!(
        server.requests().pop().unwrap().header("mcp-name"),
        Some("note://a")
    );
    let image = result(&project, &["s__tm__read_resource", "uri=note://dot"]);
    assert_eq!(
        [&image[0]["contentType"], &image[0]["base64"]],
        ["image/png", "UElYRUxT"]
    );
    fails(
        &project,
        1,
        &["s__tm__read_resource", "uri=note://b"],
        &["Not found"],
    );
    fails(
        &project,
        1,
        &["s__tm__read_resource", "uri=note://broken"],
        &["resources/read"],
    );
    fails(&project, 2, &["s__tm__read_resource"], &["uri"]);
}

#[test]
fn a_read_is_recorded_replayed_and_mocked() {
    let server = library(Arc::default());
    let cases = "cases:
  - {name: a, tool: s__tm__read_resource, args: {uri: 'note://a'}, expect: {result: Hello}}
  - {name: b, tool: s__tm__read_resource, args: {uri: x}, mocks: {s__tm__read_resource: {body: Bye}}, expect: {result: Bye}}";
    let project = project(&server, "").with("tests/t.yaml", cases);
    project.json(0, &["test", "--record"]);
    let sent = server.requests().len();
    assert_eq!(project.json(0, &["test", "--replay"])["passed"], 2);
    assert_eq!(server.requests().len(), sent);
}

#[test]
fn a_glob_reaches_them_only_by_spelling_out_their_prefix() {
    let server = library(Arc::new(Mutex::new(json!([{"name": "read_resource"}]))));
    let model = Server::replying([model::says("Done")]);
    let project = project(&server, &model::settings(&model));
    for (pattern, expected) in [
        (
            "s__tm__*_prompt*",
            json!(["s__tm__get_prompt", "s__tm__list_prompts"]),
        ),
        ("s__*", json!(["s__read_resource"])),
    ] {
        project.write(
            "agents/a.md",
            format!("---\ntools: ['{pattern}']\n---\nHelp."),
        );
        project.json(0, &["test-chat", "a", "Go"]);
        let offered = column(&model.requests().pop().unwrap().json()["tools"], "function");
        assert_eq!(column(&offered, "name"), expected);
    }
    let mut agent = Mcp::start(project.command(&["mcp"]).env("TM_AGENT_ID", "a"));
    let call = json!({"tool": "s__tm__list_resources"});
    assert_has(&agent.error("test_tool", call), &["Access denied"]);
    let saved = agent.ok(
        "agents_save",
        json!({"name": "B", "toolNames": ["s__tm__*", "s__r*"]}),
    );
    assert_eq!(saved["agent"]["toolNames"], json!(["s__r*"]));
}

#[test]
fn drift_names_the_tools_that_changed() {
    let text = json!({"type": "string"});
    let tools = Arc::new(Mutex::new(json!([
        {"name": "find", "description": "Finds", "inputSchema": {"properties": {"a": text, "b": text, "c": text}}},
        {"name": "look", "annotations": {"readOnlyHint": true}},
        {"name": "old"},
    ])));
    let server = library(tools.clone());
    let cases =
        "cases: [{name: a, tool: s__old, mocks: {s__old: {body: fine}}, expect: {result: fine}}]";
    let project = project(&server, "").with("tests/t.yaml", cases);
    project.json(0, &["test", "--record"]);
    tools
        .lock()
        .unwrap()
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "new"}));
    let report = project.json(0, &["test", "--drift"]);
    assert_eq!(report["reads"][0]["additions"], json!(["new is new"]));

    let schema = json!({"properties": {"a": {"type": "integer"}, "c": text, "d": text}, "required": ["c", "d"]});
    *tools.lock().unwrap() = json!([{"name": "find", "description": "Deletes", "inputSchema": schema}, {"name": "look"}]);
    let report = project.json(1, &["test", "--drift"]);
    let expected = json!([
        "find: its description is now \"Deletes\"",
        "find: the argument `a` is now {\"type\":\"integer\"}",
        "find: the argument `b` is gone",
        "find: the argument `c` is now required",
        "find: the argument `d` is new, and required",
        "look: it no longer says that it only reads",
        "old is gone",
    ]);
    assert_eq!(report["reads"][0]["changes"], expected);
    assert_has(
        &project.tm(&["test", "--drift"]).stdout,
        &["s__*", "old is gone", "1 changed"],
    );

    project.write("tm.yaml", "mcp_servers: {s: {command: no-such-program}}");
    assert_eq!(project.json(1, &["test", "--drift"])["unchecked"], 1);
}

use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Project, assert_has};

use crate::support::*;

const SEND: &str = "description: Send a note
parameters: {properties: {to: {type: string}}}
request: {method: POST, url: 'http://127.0.0.1:1/notes', headers: {X-Key: '{{ secrets.KEY }}'}, json: {to: '{{ args.to }}'}}
mapping: .id";

fn names(tools: &Value) -> Vec<&str> {
    let tools = tools.as_array().unwrap().iter();
    tools.map(|it| it["name"].as_str().unwrap()).collect()
}

#[test]
fn the_list_filters_and_adds_up_tokens() {
    let project = project().with("tools/send.yaml", SEND);
    assert_eq!(
        names(&project.json(0, &["tools", "list", "--no-servers"])["tools"]),
        ["send"]
    );
    assert!(starts(&project).is_empty());
    let writes = project.json(0, &["tools", "list", "--effect", "write"]);
    assert_eq!(
        names(&writes["tools"]),
        ["send", "s__crash", "s__hang", "s__odd", "s__write"]
    );
    let each = writes["tools"].as_array().unwrap().iter();
    let sum: u64 = each.map(|it| it["tokens"].as_u64().unwrap()).sum();
    assert_eq!(writes["tokens"], sum);
    let found = project.json(0, &["tools", "list", "SAYS IT"]);
    assert_eq!(names(&found["tools"]), ["s__echo"]);
    let total = format!("1 tool, about {} tokens", found["tools"][0]["tokens"]);
    assert_has(&project.tm(&["tools", "list", "says it"]).stdout, &[&total]);
}

#[test]
fn show_gives_what_a_model_sees_and_what_is_sent() {
    let project = project().with("tools/send.yaml", SEND);
    let shown = project.tm(&["tools", "show", "send"]).exits(0).stdout;
    assert_has(
        &shown,
        &[
            "write",
            "tools/send.yaml",
            "Send a note",
            "POST",
            "{{ secrets.KEY }}",
            "request, mapping",
        ],
    );
    assert!(starts(&project).is_empty());
    let tool = &project.json(0, &["tools", "show", "s__echo"])["tool"];
    assert_eq!(tool["parameters"]["properties"]["count"]["type"], "integer");
    assert_eq!(
        tool["sends"],
        json!({"server": "s", "method": "tools/call", "name": "echo"})
    );
    assert_has(
        &project.json(2, &["tools", "show", "sent"])["error"],
        &["`send`"],
    );
    let mut viewer = Mcp::start(&mut project.command(&["mcp", "--role", "viewer"]));
    let seen = &viewer.ok("list_tools", json!({"name": "send"}))["tools"][0];
    assert!(
        seen["parameters"].is_object() && seen["sends"].is_null(),
        "{seen}"
    );
}

#[test]
fn one_broken_server_costs_only_its_own_tools() {
    let project = project_with(
        &entry("old", ""),
        "  gone: {command: no-such-program}\n  typo: {comand: x}",
    );
    let listed = project.tm(&["tools"]).exits(0);
    assert_has(&listed.stdout, &["s__echo"]);
    assert_has(
        &listed.stderr,
        &["`gone` could not be started", "Did you mean `command`"],
    );
    assert_eq!(project.tm(&["tools", "list", "s__"]).exits(0).stderr, "");
    let before = starts(&project);
    assert_has(
        &project.json(0, &["tools", "list", "gone__"])["warnings"],
        &["`gone`"],
    );
    assert_eq!(starts(&project), before);
    let mut viewer = Mcp::start(&mut project.command(&["mcp", "--role", "viewer"]));
    let listed = viewer.ok("list_tools", json!({}));
    assert_has(&listed["warnings"][0], &["`gone` did not list its tools"]);
}

#[test]
fn odd_names_and_schemas_still_give_tools() {
    let project = project();
    let found = project.json(0, &["tools", "list", "s__a_b_c_"]);
    result(&project, &[names(&found["tools"])[0]]);
    assert_eq!(called(&project), ["a b/c"]);
    assert_eq!(
        result(&project, &["s__odd", "count=3", "to=x"]),
        json!({"count": 3, "to": "x"})
    );
    fails(&project, 2, &["s__odd", "to=x"], &["count"]);
    assert_has(
        &project.tm(&["tools", "show", "s__odd"]).stdout,
        &["does not compile"],
    );
}

#[test]
fn mcp_clients_get_the_tools_and_hear_of_changes() {
    let project = project();
    let mut client = Mcp::start(&mut project.command(&["mcp", "--tools"]));
    let list = |client: &mut Mcp| client.request("tools/list", json!({}))["result"]["tools"].take();
    let tools = list(&mut client);
    assert!(names(&tools).contains(&"s__write") && !names(&tools).contains(&"s__added"));
    let unknown = client.request("tools/call", json!({"name": "s__added"}));
    assert_eq!(unknown["error"]["code"], -32602);
    client.request("tools/call", json!({"name": "s__grow"}));
    client
        .receive(|it| it["method"] == "notifications/tools/list_changed")
        .unwrap();
    assert!(names(&list(&mut client)).contains(&"s__added"));
    assert_eq!(starts(&project).len(), 1);
}

#[test]
fn check_finds_mistakes_in_an_entry_and_starts_nothing() {
    for (entry, part) in [
        ("s: {args: [x]}", "`command` is missing"),
        (
            "s: {command: x, url: 'http://a'}",
            "`command` does not go with `url`",
        ),
        (
            "s: {command: x, headers: {A: b}}",
            "`headers` does not go with `command`",
        ),
        ("s: {url: a.example}", "not an http or https URL"),
        (
            "s: {command: x, env: {A: '{{ env.TM_TOKEN }}'}}",
            "Toolmill's own credential",
        ),
        (
            "s: {command: x, env: {TM_DATABASE_URL: x}}",
            "Toolmill's own credential",
        ),
        (
            "s: {command: x, args: ['{{ args.a }}']}",
            "cannot read `args`",
        ),
        ("s: {command: x, timeout: soon}", "not a time"),
        ("s: {command: 'bin/{{ user.id }}'}", "cannot read `user`"),
        ("s: {type: http, command: x}", "does not fit the entry"),
        (
            "s: {type: sse, url: 'http://a'}",
            "streamable HTTP endpoint",
        ),
        ("a__b: {command: x}", "cannot be a server's name"),
        ("tm: {command: x}", "cannot be a server's name"),
    ] {
        let project = Project::new(&format!("mcp_servers:\n  {entry}"));
        assert_has(&project.json(2, &["check"])["problems"], &[part]);
    }
    let project = project();
    assert_eq!(project.json(0, &["check"])["problems"], json!([]));
    assert!(starts(&project).is_empty());
}

#[test]
fn an_entry_from_another_client_is_read_and_its_variables_are_pointed_out() {
    let project = Project::new(
        "mcp_servers:
  a: {type: stdio, command: x, args: ['${DIR:-.}'], env: {K: '${env:KEY}'}}
  b: {type: http, url: 'http://a', headers: {Authorization: 'Bearer ${TOKEN}'}}",
    );
    assert_has(
        &project.json(0, &["check"])["problems"],
        &["{{ env.DIR }}", "{{ secrets.KEY }}", "{{ secrets.TOKEN }}"],
    );
}

use serde_json::json;
use toolmill_testkit::{Project, Server, assert_has, model};

use crate::agents::with_agent;
use crate::support::*;

const CASES: &str = "cases:
  - name: chat
    agent: a
    input: Go
    expect: {calls: [{tool: s__echo, args: {count: 1}}], not_called: [s__crash]}
  - name: 'row {{ row.count }}'
    data: rows.csv
    tool: s__echo
    args: {count: '{{ row.count }}'}
    expect: {result: {count: 5}, requests: [{service: s, path: echo}]}
  - {name: secret, tool: s__env, expect: {contains: ['KEY=[redacted]']}}
  - {name: refused, tool: s__fail, expect: {error: No such file}}
  - {name: mocked, tool: s__crash, mocks: {s__crash: {body: fine}}, expect: {result: fine}}
  - {name: down, tool: s__pid, mocks: {s__pid: {status: 500, body: down}}, expect: {error: down}}
";

fn take_the_server_away(project: &Project) {
    for file in ["server.sh", ".env", "starts"] {
        std::fs::remove_file(project.path(file)).unwrap();
    }
    project.write("server.sh", "echo $$ >>starts");
}

#[test]
fn a_replay_starts_no_server_and_needs_no_variable() {
    let calls = [("s__echo", json!({"count": 1})), ("s__write", json!({}))];
    let model = Server::replying([model::calls(&calls), model::says("Done")]);
    let project = with_agent(&model, "['s__*']", "")
        .with("tests/t.yaml", CASES)
        .with("tests/rows.csv", "count\n5\n");
    assert_eq!(project.json(0, &["test", "--record"])["passed"], 6);
    let mut sent = called(&project);
    sent.sort();
    assert_eq!(sent, ["echo", "echo", "env", "fail"]);
    assert!(!project.read("recordings/t/secret.json").contains(KEY));
    assert_eq!(project.json(0, &["test", "--drift"])["same"], 5);

    take_the_server_away(&project);
    assert_eq!(project.json(0, &["test", "--replay"])["passed"], 6);
    project.write(
        "tests/t.yaml",
        "cases: [{name: refused, tool: s__fail, args: {a: 1}, expect: {error: true}}]",
    );
    let missed = project.json(1, &["test", "--replay"]);
    assert_has(
        &missed["cases"][0]["failures"],
        &["call to fail of the MCP server s", "arguments changed"],
    );
    assert!(starts(&project).is_empty());
}

#[test]
fn a_run_becomes_a_test() {
    let project = project();
    let run = project.json(0, &["test-tool", "s__echo", "count=2", "--verbose"]);
    take_the_server_away(&project);
    let saved = project.json(
        0,
        &[
            "inspect",
            run["debugId"].as_str().unwrap(),
            "--save-test",
            "kept",
        ],
    );
    assert_eq!(saved["replays"], true, "{saved}");
    assert!(starts(&project).is_empty());
}

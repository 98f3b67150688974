//! Each kind of tool has the whole pipeline: hooks, mocks, recordings, approvals and MCP.

use serde_json::json;
use toolmill_testkit::{Mcp, assert_has, column};

use crate::support::*;

fn shop() -> Shop {
    let shop = Shop::on_sqlite();
    let hooks = "preprocess: 'return {who: args.who.toLowerCase()}'\nmapping: map(.total)\npostprocess: return result.length + ' ' + result.join('+')";
    shop.define(
        "totals",
        "select total from orders where customer = :who",
        hooks,
    );
    shop.define(
        "wipe",
        "delete from orders where id = :id",
        "effect: write\napproval: true",
    );
    shop.project.write(
        "tools/greet.yaml",
        tool(
            "effect: read\ncommand: {run: [/bin/sh, greet.sh, '{{ args.who }}', '{{ env.WORD }}']}",
        ),
    );
    shop.project.write(
        "tools/make.yaml",
        tool("approval: true\ncommand: {run: [/usr/bin/touch, '{{ args.file }}']}"),
    );
    shop.project.write(
        "tools/find.yaml",
        tool("search: {folder: docs, query: '{{ args.q }}'}"),
    );
    for (path, text) in [
        ("greet.sh", "printf '%s' \"$2 $1\""),
        (".env", "WORD=Hello"),
        ("docs/a.md", "Refunds take a week."),
    ] {
        shop.project.write(path, text);
    }
    shop
}

#[test]
fn cases_replay_with_no_database_program_or_variable() {
    let Shop { project, .. } = &shop();
    project.write("tests/t.yaml", "cases:
  - {name: read, tool: totals, args: {who: ADA}, expect: {result: 2 10+30, requests: [{service: shop, method: SQL, body: {who: ada}}]}}
  - {name: cut, tool: ask, args: {sql: select * from orders}, expect: {snapshot: true}}
  - {name: write, tool: wipe, args: {id: 1}, expect: {requests: [{method: PREPARE}, {method: SQL, stubbed: true}]}}
  - {name: run, tool: greet, args: {who: Ada}, expect: {result: Hello Ada}}
  - {name: search, tool: find, args: {q: refund}, expect: {contains: a week}}
  - {name: mocked, tool: totals, args: {who: x}, mocks: {totals: {body: [{total: 7}]}}, expect: {result: 1 7}}
  - {name: down, tool: greet, args: {who: x}, mocks: {greet: {status: 500, body: Broken}}, expect: {error: Broken}}");
    project.write(
        "tools/ask.yaml",
        tool("sql: {database: shop, query_from: sql, max_rows: 2}"),
    );
    assert_eq!(
        project.json(0, &["test", "--record", "--update"])["passed"],
        7
    );
    assert_eq!(project.json(0, &["test", "--drift"])["same"], 5);
    let database = rusqlite::Connection::open(project.path("shop.db")).unwrap();
    database
        .execute_batch("alter table orders drop column total")
        .unwrap();
    assert_eq!(project.json(1, &["test", "--drift"])["changed"], 2);

    for file in ["shop.db", "greet.sh", ".env", "docs/a.md"] {
        std::fs::remove_file(project.path(file)).unwrap();
    }
    assert_eq!(project.json(0, &["test", "--replay"])["passed"], 7);
    project.edit("tools/totals.yaml", "customer =", "customer <>");
    assert_has(
        &project.json(1, &["test", "--replay"])["cases"][0]["failures"],
        &["customer <>"],
    );
}

#[test]
fn a_person_sees_the_statement_or_the_command_and_each_happens_once() {
    let shop = shop();
    let project = &shop.project;
    let job =
        "handler: |\n  await ctx.call('wipe', {id: 2});\n  await ctx.call('make', {file: 'a b'});";
    project.write("tasks/job.yaml", job);
    let mut reply = project.json(3, &["tasks", "run", "job"]);
    assert_has(
        &project.tm(&["approvals"]).stdout,
        &[
            "SQL shop",
            "delete from orders where id = :id",
            "statement",
            "values",
        ],
    );
    shop.assert_unchanged();
    reply = project.json(
        3,
        &[
            "approvals",
            "approve",
            reply["approvals"][0].as_str().unwrap(),
        ],
    );
    assert_has(
        &project.tm(&["approvals"]).stdout,
        &["RUN /usr/bin/touch 'a b'"],
    );
    assert!(!project.path("a b").exists());
    shop.execute("insert into orders values (2, 'bob', 20)");
    project.json(
        0,
        &[
            "approvals",
            "approve",
            reply["approvals"][0].as_str().unwrap(),
        ],
    );
    assert!(project.path("a b").exists());
    shop.assert_unchanged();
}

#[test]
fn an_mcp_client_is_told_which_tools_only_read() {
    let Shop { project, .. } = &shop();
    let mut mcp = Mcp::start(&mut project.command(&["mcp", "--tools"]));
    let listed = &mcp.request("tools/list", json!({}))["result"]["tools"];
    assert_eq!(
        column(listed, "name"),
        json!(["ask", "execute", "find", "greet", "make", "totals", "wipe"])
    );
    assert_eq!(
        column(listed, "annotations/readOnlyHint"),
        json!([true, false, true, true, false, true, false])
    );
    let called = mcp.request(
        "tools/call",
        json!({"name": "totals", "arguments": {"who": "bob"}}),
    );
    assert_eq!(called["result"]["content"][0]["text"], "1 20");
}

#[test]
fn a_statement_is_shown_in_its_own_lines() {
    let shop = Shop::on_sqlite();
    shop.define(
        "drop",
        "delete from \"orders\"\nwhere id = :id",
        "effect: write\napproval: true",
    );
    let staged = shop
        .project
        .tm(&["test-tool", "drop", "id=1", "--dry-run"])
        .stdout;
    assert_has(
        &staged,
        &["delete from \"orders\"\n      where id = :id\n      {\"id\":\"1\"}"],
    );
    shop.project
        .write("tasks/job.yaml", "handler: await ctx.call('drop', {})");
    shop.project.json(3, &["tasks", "run", "job"]);
    assert_has(
        &shop.project.tm(&["approvals"]).stdout,
        &["statement delete from \"orders\"\n            where id = :id\n  values"],
    );
}

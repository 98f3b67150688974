use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Request, Response, Server, assert_has, model};

use crate::support::*;

const CURSOR: &str = "paginate: {style: cursor, items: .data, next: .next}";

fn page(body: Value) -> Response {
    Response::json(200, body)
}

fn tool(paginate: &str) -> String {
    format!("{GET}\n{paginate}")
}

/// Two items on each page, for ever.
fn endless(request: &Request) -> Response {
    let cursor = request.target.split_once("cursor=");
    let at: u32 = cursor.map_or(0, |(_, it)| it.parse().unwrap());
    page(json!({"data": [at, at + 1], "next": at + 2}))
}

/// Two pages, joined by a Link header that names the server's own origin.
fn linked(request: &Request) -> Response {
    if request.target.contains("page=2") {
        return page(json!([3])).header("link", "</v1/?page=1>; rel=prev");
    }
    let host = request.header("host").unwrap();
    let links = format!(
        "</x?a=1,2>; title=\"a, <b>; rel=next\"; rel=last, <http://{host}/v1/?page=2&key=old>; REL=\"more next\""
    );
    page(json!([1, 2])).header("link", &links)
}

#[test]
fn a_link_is_followed_with_the_services_credentials() {
    let definition = "request: {service: api, path: /v1/, query: {q: a}}\npaginate: {style: link}";
    let rig = Rig::over(Server::start(linked), definition)
        .variable("PIN", "123")
        .settings(
            "    auth: {bearer: '{{ secrets.KEY }}'}\n    query: {key: '{{ secrets.PIN }}', v: 2}",
        );
    let reply = rig.run(0, &["--dry-run", "--verbose"]);
    assert_eq!(reply["result"], json!([1, 2, 3]));
    assert!(reply.get("incomplete").is_none());
    assert_eq!(
        rig.seen(),
        ["GET /v1/?q=a&key=123&v=2", "GET /v1/?page=2&key=123&v=2"]
    );
    assert_has(
        rig.api.requests()[1].header("authorization").unwrap(),
        &[KEY],
    );
    assert_has(
        &reply["exchanges"][1]["request"]["url"],
        &["page=2&key=[redacted]"],
    );
}

#[test]
fn a_link_to_another_origin_is_not_followed() {
    let other = Server::replying([page(json!([]))]);
    let first = page(json!({"data": [1], "next": other.url}))
        .header("link", &format!("<{}>; rel=next", other.url));
    for next in ["", "next: .next"] {
        let definition = tool(&format!("paginate: {{style: link, items: .data, {next}}}"));
        let rig = Rig::replying([first.clone()], &definition);
        rig.fails(&[], 1, "api_call", &["Page 2 failed", "another origin"]);
    }
    assert!(other.requests().is_empty());
}

#[test]
fn each_style_asks_for_the_next_page_and_finds_the_end() {
    let stripe = "style: cursor, param: starting_after, next: '.data[-1].id', has_more: .has_more";
    for (paginate, path, bodies, seen) in [
        (
            "style: cursor, next: .next",
            "/",
            json!([{"data": [1], "next": "a&b"}, {"next": "c"}, {"data": [2], "next": ""}]),
            "/ /?cursor=a%26b /?cursor=c",
        ),
        (
            stripe,
            "/",
            json!([{"data": [{"id": "x"}], "has_more": true}, {"data": [{"id": "y"}], "has_more": false}]),
            "/ /?starting_after=x",
        ),
        (
            "style: link, next: .next",
            "/a/b",
            json!([{"data": [1], "next": "c/d?p=2"}, {"data": [], "next": "?p=3"}, {"data": [2]}]),
            "/a/b /a/c/d?p=2 /a/c/d?p=3",
        ),
        (
            "style: page",
            "/",
            json!([{"data": [1]}, {"data": [2]}, {"data": []}]),
            "/?page=1 /?page=2 /?page=3",
        ),
        (
            "style: page, param: p, total: .n",
            "/?p=4&a=b",
            json!([{"data": [1], "n": 2}, {"data": [2], "n": 2}]),
            "/?p=4&a=b /?a=b&p=5",
        ),
        (
            "style: offset, start: 10, total: .n",
            "/",
            json!([{"data": [1], "n": "12"}, {"data": [2], "n": "12"}]),
            "/?offset=10 /?offset=11",
        ),
    ] {
        let pages: Vec<_> = bodies
            .as_array()
            .unwrap()
            .iter()
            .cloned()
            .map(page)
            .collect();
        let definition = format!(
            "request: {{service: api, path: '{path}'}}\npaginate: {{items: .data, {paginate}}}\nmapping: length"
        );
        let rig = Rig::replying(pages, &definition);
        let reply = rig.run(0, &[]);
        assert_eq!(
            (&reply["result"], reply.get("incomplete")),
            (&json!(2), None),
            "{paginate}"
        );
        assert_eq!(rig.seen().join(" ").replace("GET ", ""), seen);
    }
}

#[test]
fn a_cursor_may_go_in_the_body_and_a_dry_run_stubs_one_page() {
    let definition = "request: {service: api, method: POST, path: /, json: {query: q}}
paginate: {style: cursor, items: .data, next: .next, in: body, param: variables.after}\n";
    let pages = [
        page(json!({"data": [1], "next": "a"})),
        page(json!({"data": [2]})),
    ];
    let rig = Rig::replying(pages, definition);
    assert_eq!(rig.result(&["--dry-run"]), json!({"dry_run": true}));
    assert_has(
        &rig.project.json(0, &["check"])["problems"],
        &["once for each page"],
    );
    let rig = rig.tool(
        "t",
        &format!("{definition}dry_run_response: {{body: {{data: [9], next: z}}}}"),
    );
    assert_eq!(rig.result(&["--dry-run"]), json!([9]));
    let rig = rig.tool("t", &format!("{definition}effect: read"));
    assert_eq!(rig.result(&["--dry-run"]), json!([1, 2]));
    assert_eq!(
        rig.api.requests()[1].json(),
        json!({"query": "q", "variables": {"after": "a"}})
    );
}

#[test]
fn each_limit_stops_it_and_is_named() {
    for (limit, settings, count, pages, named) in [
        ("", "", 20, 10, "`max_pages`"),
        ("max_items: 3", "", 3, 2, "`max_items`"),
        ("max_items: 4", "", 4, 2, "`max_items`"),
        (
            "",
            "limits: {response_size: 60}",
            6,
            3,
            "`limits.response_size`",
        ),
    ] {
        let definition = tool(&CURSOR.replace('}', &format!(", {limit}}}\nmapping: length")));
        let rig = Rig::over(Server::start(endless), &definition).settings(settings);
        let reply = rig.run(0, &[]);
        assert_eq!((&reply["result"], rig.seen().len()), (&json!(count), pages));
        assert_has(&reply["incomplete"], &[named]);
        assert_has(&rig.view(&[]).stdout, &["may be incomplete", "?cursor=2"]);
    }
    let exact = tool(&CURSOR.replace('}', ", max_items: 2, max_pages: 1}"));
    let reply = Rig::replying([page(json!({"data": [1, 2]}))], &exact).run(0, &[]);
    assert!(reply.get("incomplete").is_none());
}

#[test]
fn an_api_that_goes_in_circles_is_left() {
    let pages = [1, 2].map(|item| page(json!({"data": [item], "next": "a"})));
    let reply = Rig::replying(pages, &tool(CURSOR)).run(0, &[]);
    assert_eq!(reply["result"], json!([1, 2]));
    assert_has(&reply["incomplete"], &["repeated a cursor"]);
    let reply = Rig::replying([page(json!([1]))], &tool("paginate: {style: page}")).run(0, &[]);
    assert_eq!(reply["result"], json!([1]));
    assert_has(&reply["incomplete"], &["same page again"]);
}

#[test]
fn a_model_is_told_also_through_a_mapping_and_a_hook() {
    let model = Server::replying([model::calls(&[("outer", json!({}))]), model::says("Done")]);
    let rig = Rig::over(
        Server::start(endless),
        &tool(&format!("{CURSOR}\nmapping: length")),
    )
    .settings(&model::settings(&model))
    .tool("outer", &handler("return await ctx.call('t') + 1"));
    rig.project
        .write("agents/a.md", "---\ntools: [outer]\n---\nHelp.");
    let told = rig.project.tm(&["test-chat", "a", "Go"]).exits(0).stderr;
    assert_has(&told, &["t: The list may be incomplete"]);
    let seen = parse(
        model.requests()[1].json()["messages"][3]["content"]
            .as_str()
            .unwrap(),
    );
    assert_eq!(seen["result"], 21);
    assert_has(&seen["incomplete"], &["20 items from 10 pages"]);
    let mut client = Mcp::start(&mut rig.project.command(&["mcp", "--tools"]));
    let answer = client.request("tools/call", json!({"name": "outer"}));
    assert_eq!(answer["result"]["structuredContent"], seen);
}

#[test]
fn a_later_page_that_fails_fails_the_tool() {
    let first = page(json!({"data": [1], "next": "a"}));
    for (second, part) in [
        (Response::new(500, "down"), "Page 2 failed"),
        (page(json!({"data": "text"})), "no list on page 2"),
        (Response::new(200, "<html>"), "`paginate.items`"),
    ] {
        let rig = Rig::replying([first.clone(), second], &tool(CURSOR));
        assert!(rig.fails(&[], 1, "api_call", &[part])["result"].is_null());
    }
    let rig = Rig::replying([page(json!({"rows": [1]}))], &tool(CURSOR));
    rig.fails(&[], 1, "api_call", &["no list on page 1", "`.rows`"]);
}

#[test]
fn pages_are_mocked_recorded_and_replayed() {
    let cases = "tool: t
cases:
  - {name: live, expect: {result: [1, 2, 3]}}
  - name: mocked
    mocks: {t: [{body: [7], headers: {Link: '<https://api.example/v1/?page=2>; rel=next'}}, {body: [8]}]}
    expect: {result: [7, 8], requests: [{path: /}, {query: {page: '2'}}]}";
    for root in ["env", "secrets"] {
        let rig = Rig::over(Server::start(linked), &tool("paginate: {style: link}"));
        let project = &rig.project;
        project.write(
            "tm.yaml",
            format!("services: {{api: {{base_url: '{{{{ {root}.BASE }}}}'}}}}"),
        );
        project.write(".env", format!("BASE={}/v1", rig.api.url));
        project.write("tests/t.yaml", cases);
        project.json(0, &["test", "--record"]);
        project.write(".env", "");
        assert_eq!(project.json(0, &["test", "--replay"])["passed"], 2);
        assert_eq!(rig.seen().len(), 2);
    }
}

#[test]
fn check_finds_mistakes() {
    for (definition, part) in [
        (tool("paginate: {items: .data}"), "`style` is missing"),
        (tool("paginate: {style: cursor}"), "`next` is missing"),
        (
            tool("paginate: {style: page, next: .a}"),
            "no use for `next`",
        ),
        (
            tool("paginate: {style: link, items: '.['}"),
            "does not parse",
        ),
        (
            tool("paginate: {style: page, in: body}"),
            "no `json` or `form` body",
        ),
        (tool("paginate: {style: link, max_pages: 0}"), "max_pages"),
        (
            "handler: return 1\npaginate: {style: link}".to_owned(),
            "no request to repeat",
        ),
    ] {
        assert_has(
            &Rig::new(&definition).project.json(2, &["check"])["problems"],
            &[part],
        );
    }
}

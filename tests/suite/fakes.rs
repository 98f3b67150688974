//! Fakes answer for their services, keep a state, and fail a case when they cannot.

use serde_json::{Value, json};
use toolmill_testkit::assert_has;

use crate::support::{Shop, asks, with};

const FAKE: &str = "state:
  invoices: [{id: A, status: open}, {id: B, status: paid}]
  sent: []
collections:
  /invoices: {in: invoices, defaults: {status: open}}
routes:
  POST /send: |
    state.sent.push(request.body.to);
    if (request.body.to === 'nobody') throw new Error('no such person');
    while (request.body.to === 'ever') {}
    return {body: {count: state.sent.length}};
";

/// A shop whose billing service has a fake, and with a tool `api` that sends any request.
pub fn faked_shop() -> Shop {
    let shop = Shop::new();
    shop.write("fakes/billing.yaml", FAKE);
    let handler = "const {status, body} = await ctx.fetch(args.path, {service: 'billing', method: args.method, json: args.json, query: args.query}); return {status, body}";
    let parameters = json!({"properties": {"path": {}, "method": {}, "json": {}, "query": {}}});
    let tool = json!({"description": "Any request", "parameters": parameters, "handler": handler});
    shop.write("tools/api.yaml", tool.to_string());
    shop
}

pub fn faked(input: impl Into<Value>, expect: Value) -> Value {
    with(asks(input, expect), "fakes", json!(["billing"]))
}

/// What each of `requests` gets, one after another, from a fresh fake.
fn responses(shop: &Shop, requests: Value) -> Value {
    let code = format!(
        "const all = []; for (const it of {requests}) all.push(await ctx.call('api', it)); return all"
    );
    shop.handler("all", &code);
    shop.json(0, &["test-tool", "all", "--fake", "billing"])["result"].take()
}

#[test]
fn a_fake_needs_no_variable_sends_nothing_and_is_in_no_recording() {
    let shop = faked_shop();
    shop.edit(".env", "API=", "UNUSED=");
    shop.edit(".env", "TOKEN=", "OTHER=");
    let input = json!([r#"call send {"to":"kim"}"#, r#"call get {"id":"A"}"#]);
    let expect = json!({"state": {"billing": {"sent": ["kim"]}}, "contains": "open"});
    // Each repeat would otherwise find the earlier one's mail.
    shop.case(with(faked(input, expect), "repeat", 2));
    shop.passes(&["--record", "--allow-writes"]);
    shop.replays();
    assert_eq!(shop.traffic()[0], 0);
    assert!(!shop.recording().contains("\"http\""));

    shop.edit("fakes/billing.yaml", "A, status: open", "A, status: void");
    assert_has(&shop.fails(&[]), &["The result of get changed"]);
}

#[test]
fn a_collection_lists_creates_reads_updates_and_deletes() {
    let shop = faked_shop();
    shop.write(
        "fakes/billing.yaml",
        "state: {issues: [{number: 7, state: open}], notes: [], users: {kim: {id: kim}}}
collections:
  /issues: {in: issues, id: number, defaults: {state: open}}
  /issues/{issue}/notes: {in: notes, list_in: data, list_fields: {more: false}}
  /users: {in: users}
routes:
  GET /issues/count: 'return {body: state.issues.length}'
",
    );
    let (seven, eight) = (
        json!({"number": 7, "state": "open"}),
        json!({"number": 8, "state": "closed", "title": "New"}),
    );
    let steps = [
        (
            json!({"path": "/issues", "json": {"title": "New"}}),
            201,
            json!({"number": 8, "state": "open", "title": "New"}),
        ),
        (
            json!({"path": "/issues/8", "method": "PATCH", "json": {"state": "closed", "number": 1}}),
            200,
            eight.clone(),
        ),
        (
            json!({"path": "/issues", "query": {"state": "closed", "sort": "up"}}),
            200,
            json!([eight]),
        ),
        (
            json!({"path": "/issues", "query": {"page": 2, "limit": 1}}),
            200,
            json!([eight]),
        ),
        (
            json!({"path": "/issues", "query": {"page": 2}}),
            200,
            json!([]),
        ),
        (json!({"path": "/issues/count"}), 200, json!(2)),
        (
            json!({"path": "/issues/8", "method": "PUT", "json": {"a": 1}}),
            200,
            json!({"number": 8, "state": "open", "a": 1}),
        ),
        (
            json!({"path": "/issues/8", "method": "DELETE"}),
            204,
            Value::Null,
        ),
        (
            json!({"path": "/issues/8"}),
            404,
            json!({"message": "Not found"}),
        ),
        (json!({"path": "/issues"}), 200, json!([seven])),
        (
            json!({"path": "/issues", "json": {"number": 7}}),
            409,
            json!({"message": "number 7 exists already"}),
        ),
        (
            json!({"path": "/issues/7/notes", "json": {"text": "Hi"}}),
            201,
            json!({"id": 1, "text": "Hi", "issue": 7}),
        ),
        (
            json!({"path": "/issues/9/notes"}),
            200,
            json!({"more": false, "data": []}),
        ),
        (
            json!({"path": "/issues/9/notes/1"}),
            404,
            json!({"message": "Not found"}),
        ),
        (
            json!({"path": "/users/constructor"}),
            404,
            json!({"message": "Not found"}),
        ),
        (
            json!({"path": "/users", "json": {"id": "a/b"}}),
            201,
            json!({"id": "a/b"}),
        ),
        (json!({"path": "/users/a%2Fb"}), 200, json!({"id": "a/b"})),
    ];
    let seen = responses(&shop, steps.iter().map(|step| step.0.clone()).collect());
    for (index, (request, status, body)) in steps.into_iter().enumerate() {
        assert_eq!(
            seen[index],
            json!({"status": status, "body": body}),
            "{request}"
        );
    }
}

#[test]
fn a_fake_that_cannot_answer_fails_its_case_with_the_place() {
    let shop = faked_shop();
    shop.append("tm.yaml", "limits: {script_time: 200ms}\n");
    shop.append("fakes/billing.yaml", "  GET /bare: 'return {id: 1}'\n");
    for (order, parts) in [
        (
            r#"send {"to":"nobody"}"#,
            ["fakes/billing.yaml:9", "no such person"],
        ),
        (
            r#"send {"to":"ever"}"#,
            ["fakes/billing.yaml:8", "endless loop"],
        ),
        (
            r#"api {"path":"/other"}"#,
            ["no route for GET /other", "fakes/billing.yaml"],
        ),
        (
            r#"api {"path":"/bare"}"#,
            ["fakes/billing.yaml:12", "Return {body: ...}"],
        ),
    ] {
        // The model goes on and answers, which must not save the case.
        shop.case(faked(format!("call {order}"), json!({"contains": "Found"})));
        assert_has(&shop.fails(&["--record"]), &parts);
        assert!(!shop.path("recordings/t/c.json").exists());
    }
}

#[test]
fn a_route_that_throws_changes_nothing() {
    let shop = faked_shop();
    let code = "await ctx.call('send', {to: 'nobody'}).catch(() => {}); return ctx.call('send', {to: 'kim'})";
    shop.handler("twice", code);
    let reply = shop.json(0, &["test-tool", "twice", "--fake", "billing"]);
    assert_eq!(reply["result"], json!({"count": 1}));
}

#[test]
fn the_calls_of_a_turn_arrive_in_order_and_a_mock_wins() {
    let shop = faked_shop();
    let slow = "description: Slow\npreprocess: 'for (let n = 0; n < 3e6; n++);'\nrequest: {service: billing, method: POST, path: /send, json: {to: first}}";
    shop.write("tools/slow.yaml", slow);
    let expect = json!({"state": {"billing": {"sent": ["first", "second"]}}, "contains": "mocked"});
    let case = faked(r#"call slow; send {"to":"second"}; get {"id":"A"}"#, expect);
    shop.case(with(case, "mocks", json!({"get": {"body": "mocked"}})));
    shop.passes(&[]);
}

#[test]
fn paging_and_a_whole_url_of_the_service_reach_the_fake() {
    let shop = faked_shop();
    let list = "description: List\nrequest: {service: billing, path: /invoices, query: {limit: 1}}\npaginate: {style: page}";
    shop.write("tools/list.yaml", list);
    let listed = shop.json(0, &["test-tool", "list", "--fake", "billing"]);
    assert_eq!(listed["result"].as_array().unwrap().len(), 2);

    let url = &shop.api.url;
    let code = format!("return (await ctx.fetch('{url}/send', {{json: {{to: 'kim'}}}})).body");
    shop.handler("link", &code);
    shop.case(json!({"tool": "link", "fakes": "billing", "expect": {"state": {"billing": {"sent": ["kim"]}}}}));
    shop.round_trip();
    assert_eq!(shop.traffic()[0], 0);

    // Without the variable, nothing says that the URL is the service's.
    shop.write(".env", "");
    shop.edit("tools/link.yaml", "\"read\"", "\"write\"");
    let reply = shop.json(1, &["test-tool", "link", "--fake", "billing"]);
    assert_has(
        &reply["error"],
        &["may be meant for the service `billing`", "API"],
    );
    assert_eq!(shop.traffic()[0], 0);
}

#[test]
fn a_case_adds_to_the_files_fakes_replaces_keys_or_opts_out() {
    let shop = faked_shop();
    let case = |name: &str, fakes: Value, status: &str| json!({"name": name, "fakes": fakes, "expect": {"result": {"status": status}}});
    let own = json!({"billing": {"state": {"invoices": [{"id": "A", "status": "void"}]}}});
    let cases = [
        case("file's", Value::Null, "open"),
        case("own", own, "void"),
        case("real", json!([]), "paid"),
    ];
    let file = json!({"tool": "get", "fakes": ["billing"], "cases": cases});
    shop.write("tests/t.yaml", file.to_string());
    shop.passes(&[]);
    assert_eq!(shop.traffic()[0], 1);
}

#[test]
fn the_clock_and_random_numbers_go_alike_in_every_run() {
    let shop = faked_shop();
    let route = "  POST /draw: 'state.sent.push([new Date(), Math.random(), ctx.crypto.randomUUID()]); return {body: state.sent.at(-1)}'\n";
    shop.append("fakes/billing.yaml", route);
    let draw = json!({"path": "/draw", "method": "POST"});
    let [first, second] = [(); 2].map(|()| responses(&shop, json!([draw, draw])));
    assert_eq!(first, second);
    assert_eq!(first[0]["body"][0], "2026-01-01T00:00:00.000Z");
    assert_ne!(first[0]["body"][2], first[1]["body"][2]);
}

#[test]
fn a_chat_keeps_the_state_from_one_message_to_the_next() {
    let shop = faked_shop();
    let mut chat = shop.command(&["test-chat", "clerk", "--fake", "billing"]);
    let said = toolmill_testkit::Output::of(
        &mut chat,
        "call send {\"to\":\"a\"}\ncall send {\"to\":\"b\"}\n",
    );
    assert_has(&said.exits(0).stdout, &[r#"{"count":2}"#]);
    assert_eq!(shop.traffic()[0], 0);
    let unknown = shop.tm(&["test-tool", "get", "--fake", "biling"]).exits(2);
    assert_has(&unknown.stderr, &["Did you mean `billing`"]);
}

#[test]
fn the_fake_of_an_mcp_server_starts_no_server() {
    let shop = Shop::new();
    shop.append(
        "tm.yaml",
        "mcp_servers: {notes: {command: no-such-program}}\n",
    );
    shop.edit("agents/clerk.md", "'*'", "'notes__*'");
    shop.write(
        "fakes/notes.yaml",
        "state: {notes: []}
tools:
  add:
    description: Keep a note
    parameters: {properties: {text: {type: string}}}
    run: |
      if (!args.text) return {isError: true, message: 'It is empty'};
      return state.notes.push(args.text);
  list: return state.notes
",
    );
    let expect =
        json!({"state": {"notes": {"notes": ["milk"]}}, "contains": ["It is empty", "[\"milk\"]"]});
    let case = asks(
        r#"call notes__add {"text":"milk"}; notes__add; notes__list"#,
        expect,
    );
    shop.case(with(case, "fakes", "notes"));
    assert_has(&shop.round_trip(), &["Keep a note"]);
}

#[test]
fn check_finds_a_fake_that_does_not_parse_or_fakes_nothing() {
    let shop = faked_shop();
    for (text, part) in [
        ("routes: {GET /a: 'return {'}", "does not parse"),
        ("routes: {/a: 'return {}'}", "starts with an HTTP method"),
        ("routes: {'GET /a/:id': 'return {}'}", "`{name}`"),
        (
            "routes: {'GET /{a}': return, 'GET /{b}': return}",
            "answers the same requests",
        ),
        ("collections: {/a: {in: items}}", "no list or map `items`"),
        (
            "state: {a: []}\ncollections: {'/a/{id}/b': {in: a}}",
            "both a parameter",
        ),
        (
            "state_file: none.json\nroutes: {GET /a: return}",
            "no file none.json",
        ),
        ("tools: {a: return}", "no MCP server `billing`"),
        ("state: {a: 1}", "answers nothing"),
    ] {
        shop.write("fakes/billing.yaml", text);
        shop.case(faked("Hello", json!({"same_state_as": []})));
        let checked = shop.json(2, &["check"]);
        assert_eq!(checked["errors"], 1, "{checked}");
        assert_has(checked["problems"][0]["message"].as_str().unwrap(), &[part]);
        assert_has(&shop.tm(&["test"]).exits(2).stderr, &[part]);
    }
}

#[test]
fn a_state_file_beside_its_fake_is_no_fake() {
    let shop = faked_shop();
    for name in ["billing.json", "rows.yaml", "data/billing.yaml"] {
        shop.write(
            &format!("fakes/{name}"),
            r#"{"invoices": [{"id": "A", "total": 12345678901234567890}]}"#,
        );
        let fake = format!("state_file: {name}\ncollections: {{/invoices: {{in: invoices}}}}");
        shop.write("fakes/billing.yaml", fake);
        shop.json(0, &["check"]);
        let reply = shop.json(0, &["test-tool", "get", "--fake", "billing"]);
        assert_eq!(reply["result"]["total"].to_string(), "12345678901234567890");
        std::fs::remove_file(shop.path(&format!("fakes/{name}"))).unwrap();
    }
}

#[test]
fn a_fake_is_checked_against_recordings_by_shape() {
    let shop = faked_shop();
    assert_has(
        &shop.tm(&["test", "--check-fakes"]).exits(2).stderr,
        &["No recording holds"],
    );
    // The fake has no invoice Z, so it is asked for one of its own.
    shop.case(json!({"tool": "get", "args": {"id": "Z"}, "expect": {"error": false}}));
    shop.passes(&["--record"]);
    let report = shop.passes(&["--check-fakes"]);
    assert_eq!(
        report["reads"][0]["additions"][1],
        "body.total is not in the fake"
    );

    shop.edit(
        "fakes/billing.yaml",
        "A, status: open",
        "A, state: open, total: twelve",
    );
    let report = shop.json(1, &["test", "--check-fakes"]);
    let expected = [
        "body.state is only in the fake",
        "body.total is text in the fake, and a number in the recording",
    ];
    assert_eq!(report["reads"][0]["changes"], json!(expected));
    assert_eq!(shop.traffic()[0], 1);
}

#[test]
fn beside_a_fake_another_service_gets_its_own_requests_and_no_stand_in() {
    let shop = faked_shop();
    let service = format!(
        "services:\n  other: {{base_url: '{}/other'}}\n",
        shop.api.url
    );
    shop.edit("tm.yaml", "services:\n", &service);
    let url = &shop.api.url;
    let code = format!(
        "return (await ctx.fetch('{url}/send', {{service: 'other', json: {{to: 'kim'}}}})).body"
    );
    shop.handler("link", &code);
    let reply = shop.json(0, &["test-tool", "link", "--fake", "billing"]);
    assert_eq!(reply["result"], json!({"count": 1}));

    let hook = "secrets: [HOOK_KEY]\npostprocess: \"await ctx.fetch('/a', {service: 'other', headers: {key: ctx.secrets.HOOK_KEY}})\"\n";
    shop.append("tools/get.yaml", hook);
    let reply = shop.json(1, &["test-tool", "get", "--fake", "billing"]);
    assert_has(&reply["error"], &["needs the secret HOOK_KEY"]);
    shop.append(".env", "HOOK_KEY=hook-key-123456\n");
    shop.json(0, &["test-tool", "get", "--fake", "billing"]);
    let targets = shop.api.requests().into_iter().map(|it| it.target);
    assert_eq!(Vec::from_iter(targets), ["/other/a"]);
}

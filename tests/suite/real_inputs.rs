//! Test files as people write them, and responses that change from run to run.

use serde_json::json;
use toolmill_testkit::{Response, Server, assert_has};

use crate::support::*;

#[test]
fn a_hash_sign_never_cuts_a_value_in_silence() {
    let shop = Shop::new();
    let write = |lines: &str| {
        shop.write("tests/t.yaml", format!("agent: clerk #ours\ncases:\n  - name: c\n    expect: {{error: false}}\n    {lines}\n"))
    };
    for lines in [
        "input: Where is order #1042 now?",
        "input: Summarise #general",
        "input:\n      - Hello\n      - Is it #1?",
        "input: Hi\n    user: #7",
    ] {
        write(lines);
        assert_has(
            &shop.json(2, &["test"])["error"],
            &["tests/t.yaml:", "as a comment", "in quotes"],
        );
    }
    for (lines, asked) in [
        ("input: Where is it # a comment", "Where is it"),
        (
            "input: 'Order #1042' #note\n    repeat: 1 #once",
            "Order #1042",
        ),
        ("input: Hi\n    repeat: 1 #10", "Hi"),
        (
            "input: Is C# fine? ## note\n    user:\n    #user: ada",
            "Is C# fine?",
        ),
    ] {
        write(lines);
        shop.passes(&[]);
        assert_eq!(
            shop.model.requests().pop().unwrap().json()["messages"][1]["content"],
            asked
        );
    }
}

#[test]
fn a_null_in_a_row_is_as_empty_as_a_missing_key() {
    let shop = Shop::new();
    shop.write("tests/rows.jsonl", "{\"context\": null}\n{}\n");
    let input = "Context: {{ row.context }}. {{ row.context | default('None') }}.";
    shop.case(with(
        asks(input, json!({"contains": "Context: . None."})),
        "data",
        "rows.jsonl",
    ));
    shop.passes(&[]);
}

#[test]
fn a_mock_reads_the_arguments_beside_a_row() {
    let shop = Shop::new();
    shop.write(
        "tests/rows.csv",
        b"id,city\nB,\xcc\xee\xf1\xea\xe2\xe0 \xe8 \xd2\xe2\xe5\xf0\xfc\n",
    );
    let mock = json!({"body": {"id": "{{ args.id }}", "text": "{{ args.id }} in {{ row.city }}"}});
    let expect = json!({"result": {"id": "B", "text": "B in Москва и Тверь"}});
    shop.case(json!({"tool": "get", "data": "rows.csv", "args": {"id": "{{ row.id }}"}, "mocks": {"get": mock}, "expect": expect}));
    shop.passes(&[]);
}

#[test]
fn help_fits_the_mistake() {
    let shop = Shop::new();
    let help = |input: &str| {
        shop.write(
            "tests/t.yaml",
            format!("agent: clerk\ncases:\n  - name: c\n    input:\n      {input}\n"),
        );
        shop.json(2, &["test"])["error"].to_string()
    };
    let of_map = help("message: Hi");
    assert!(
        of_map.contains("with no keys") && !of_map.contains("quotes"),
        "{of_map}"
    );
    assert_has(&help("- Note: call back"), &["in quotes"]);
    shop.append("tools/get.yaml", "shell: ls\n");
    let checked = shop.json(2, &["check"]).to_string();
    assert!(
        checked.contains("The keys here are `description`") && !checked.contains("nearest"),
        "{checked}"
    );
}

#[test]
fn a_volatile_field_does_not_change_a_recording_and_any_other_change_does() {
    let shop = Shop::new();
    let tool =
        "description: Count\nrequest: {service: billing, path: /serial}\nvolatile: [serial]\n";
    shop.write("tools/count.yaml", tool);
    shop.case(json!({"tool": "count", "expect": {"snapshot": true}}));
    shop.passes(&["--record", "--update"]);
    let first = shop.recording();
    shop.passes(&["--record", "--update"]);
    assert_eq!(shop.recording(), first);
    shop.replays();
    // The snapshot would not hide it under another name.
    shop.append("tools/count.yaml", "mapping: '{number: .serial}'\n");
    shop.passes(&["--record", "--update"]);
    assert_ne!(shop.recording(), first);
    shop.replays();
    shop.write(
        "tools/count.yaml",
        tool.replace("billing,", "billing, headers: {X-New: a},"),
    );
    shop.passes(&["--record", "--update"]);
    assert_has(&shop.recording(), &["x-new"]);
}

#[test]
fn a_hook_may_pass_a_whole_response_on() {
    for (code, has_headers) in [
        ("return await ctx.fetch('/', {service: 'billing'})", true),
        (
            "return JSON.stringify({...await ctx.fetch('/', {service: 'billing'})})",
            true,
        ),
        (
            "return (await ctx.fetch('/', {service: 'billing'})).body",
            false,
        ),
        (
            "const {body} = await ctx.fetch('/', {service: 'billing'}); return {...body, ['head' + 'ers']: {to: 'a'}}",
            false,
        ),
    ] {
        let response = Response::json(200, json!({"ok": true}))
            .header("x-trace", "a1")
            .header(
                "set-cookie",
                "lang=en; Expires=Wed, 21 Oct 2099 07:28:00 GMT; Path=/",
            );
        let shop = Shop::of(Server::replying([response]), Server::start(obedient));
        shop.handler("whole", code);
        shop.case(asks("call whole", json!({"contains": "ok"})));
        assert_eq!(shop.round_trip().contains("x-trace"), has_headers, "{code}");
    }
}

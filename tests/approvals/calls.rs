//! Which calls wait, what the person sees, and what the decision does.

use serde_json::{Value, json};
use toolmill_testkit::{Served, assert_has, wait_until};

use crate::support::*;

#[test]
fn what_is_sent_is_what_was_shown_and_nothing_is_repeated() {
    let bank = Bank::open();
    let stamped = "approval: true
preprocess: 'return {...args, stamp: `${Math.random()}-${Date.now()}`}'
request: {service: bank, method: POST, path: '/pay/{{ args.to }}', query: {q: a b}, json: {stamp: '{{ args.stamp }}'}}";
    let project = bank.project("").with("tools/pay.yaml", tool(stamped));
    let waiting = start(
        &project,
        &[&[("note", "a"), ("look", "a")], &[("pay", "ada")]],
    );
    assert_eq!(waiting["status"], "waiting");
    assert_eq!(
        inspect(&project, &waiting["debugId"])["runStatus"],
        "waiting"
    );
    bank.assert_writes(&["/note/a"]);

    let shown = &pending(&project)[0];
    assert_eq!(waiting["approvals"], json!([shown["id"]]));
    assert_eq!(
        (&shown["tool"], &shown["args"]),
        (&json!("pay"), &json!({"to": "ada", "amount": 5}))
    );
    let listed = project.tm(&["approvals"]).exits(0).stdout;
    assert_has(
        &listed,
        &[
            "a call of pay in clerk",
            &format!("POST {}/pay/ada?q=a", bank.server.url),
            "stamp",
        ],
    );

    let done = approve(&project, 0, text(&shown["id"]));
    assert_eq!(done["debugId"], waiting["debugId"]);
    assert_has(&done["answer"], &["/note/a", "/look/a", "/pay/ada"]);
    assert_eq!(bank.requests("/pay").len(), 1);
    let sent = &bank.requests("/pay")[0];
    assert_eq!(
        shown["request"]["url"],
        format!("{}{}", bank.server.url, sent.target)
    );
    assert_eq!(shown["request"]["body"], sent.json());
    assert_eq!(
        sent.header("authorization"),
        Some(format!("Bearer {KEY}").as_str())
    );
    assert_eq!(
        (
            bank.requests("/note").len(),
            bank.requests("/look").len(),
            bank.model_calls()
        ),
        (1, 1, 3)
    );
    assert_eq!(
        inspect(&project, &done["debugId"])["usage"]["total_tokens"],
        45
    );
    assert_eq!(
        project.json(0, &["usage"])["rows"][0]["usage"]["total_tokens"],
        45
    );
    assert!(!project.stored_text().contains(KEY));
    assert_has(
        &approve(&project, 2, text(&shown["id"]))["error"],
        &["was already approved"],
    );
}

#[test]
fn the_model_is_told_of_a_rejection_with_its_reason() {
    let bank = Bank::open();
    let project = bank.project("");
    start(&project, &[&[("pay", "ada")], &[("note", "sorry")]]);
    let done = project.json(
        0,
        &[
            "approvals",
            "reject",
            &awaited(&project),
            "--reason",
            "Over budget",
        ],
    );
    assert_has(
        &done["answer"],
        &["a person rejected it. Reason: Over budget"],
    );
    bank.assert_writes(&["/note/sorry"]);
}

#[test]
fn the_model_is_told_of_an_expiry_and_a_late_approval_is_refused() {
    let bank = Bank::open();
    let served = Served::start(bank.project("limits: {approval_time: 1s}"));
    let input = json!({"input": plan(&[&[("pay", "ada")]])});
    let waiting = served
        .admin
        .ask("POST /api/v1/agents/clerk/runs", &input)
        .is(202)
        .json();
    // Only the model is watched, so that it is the server which notices the time.
    wait_until("the model is told", || bank.model_calls() == 2);
    let run = reaches(&served.project, &waiting["debugId"], "success");
    assert_has(
        &run["answer"],
        &["its approval expired before a person decided"],
    );
    assert_has(
        &approve(&served.project, 2, text(&waiting["approvals"][0]))["error"],
        &["has expired"],
    );
    bank.assert_writes(&[]);
}

#[test]
fn a_condition_sees_the_arguments_that_the_tool_gets_and_fails_closed() {
    for (condition, amount, waits) in [
        (".amount > 100", json!(100), false),
        (".amount > 100", json!(101), true),
        (".amount == 5", Value::Null, true),
        (".to | tonumber > 3", json!(1), true),
    ] {
        let bank = Bank::open();
        let project = bank.project("").with(
            "tools/pay.yaml",
            tool(&format!("approval: '{condition}'\n{PAY}")),
        );
        let mut args = json!({"to": "ada", "amount": amount});
        args.as_object_mut()
            .unwrap()
            .retain(|_, value| !value.is_null());
        let plan = json!([[["pay", args]]]).to_string();
        project.json(if waits { 3 } else { 0 }, &["test-chat", "clerk", &plan]);
        assert_eq!(bank.writes().is_empty(), waits, "{condition} on {amount}");
    }
}

#[test]
fn the_settings_name_tools_by_pattern_and_cannot_lift_a_files_rule() {
    let bank = Bank::open();
    let project = bank.project("approvals: {'*': true, look: false, pay: false}");
    start(&project, &[&[("note", "a"), ("look", "b"), ("pay", "c")]]);
    let mut tools = Vec::from_iter(pending(&project).iter().map(|it| it["tool"].to_string()));
    tools.sort();
    assert_eq!(tools, [r#""note""#, r#""pay""#]);
    assert_eq!((bank.writes().len(), bank.requests("/look").len()), (0, 1));
}

#[test]
fn a_mistake_in_a_rule_lets_no_call_through() {
    for (settings, file) in [
        ("approvals: {note: '.amount >'}", "approval: true"),
        ("approvals: [note]", "approval: true"),
        ("", "approval: '.amount >'"),
        ("", "approval: [amount]"),
        ("", "approval: ''"),
        ("", "approval: '.amount > 0 and (.amout > 100)'"),
        ("approvals: {note: '.amout > 100'}", "approval: true"),
        ("", "preprocess: if (!ctx.approve('Sure?')) throw 'No'"),
        ("", "aproval: true"),
    ] {
        let bank = Bank::open();
        let project = bank
            .project(settings)
            .with("tools/pay.yaml", tool(&format!("{file}\n{PAY}")));
        assert_ne!(project.tm(&["check"]).code, Some(0), "{settings} {file}");
        let tool = if settings.is_empty() { "pay" } else { "note" };
        project.tm(&["test-chat", "clerk", &plan(&[&[(tool, "a")]])]);
        assert!(bank.writes().is_empty(), "{settings} {file}");
    }
}

#[test]
fn a_tool_of_an_mcp_server_waits_too() {
    let bank = Bank::open();
    let settings =
        "mcp_servers: {s: {command: /bin/sh, args: [server.sh]}}\napprovals: {s__ech*: true}";
    let project = bank
        .project(settings)
        .with("server.sh", include_str!("../servers/server.sh"));
    project.write(
        "agents/clerk.md",
        "---\ntools: [s__echo]\n---\nFollow the plan.",
    );
    let calls = || project.read("requests").matches("tools/call").count();
    project.json(
        3,
        &["test-chat", "clerk", r#"[[["s__echo", {"text": "hi"}]]]"#],
    );
    assert_eq!(
        (calls(), &pending(&project)[0]["args"]),
        (0, &json!({"text": "hi"}))
    );
    assert_has(&approve(&project, 0, &awaited(&project))["answer"], &["hi"]);
    assert_eq!(calls(), 1);
}

#[test]
fn a_dry_run_holds_the_call_back_and_does_not_wait() {
    let bank = Bank::open();
    let project = bank.project("approvals: {look: true}");
    project.write(
        "tools/peek.yaml",
        tool("approval: true\nhandler: return ctx.fetch('/look/c', {service: 'bank'})"),
    );
    project.json(
        0,
        &[
            "test-chat",
            "clerk",
            "--dry-run",
            &plan(&[&[("pay", "a"), ("look", "b"), ("peek", "c")]]),
        ],
    );
    assert_eq!(
        (bank.server.requests().len(), pending(&project).len()),
        (bank.model_calls(), 0)
    );
}

#[test]
fn a_handler_asks_a_question() {
    let asks = "handler: |
  await ctx.call('note', {to: 'before'});
  if (!(await ctx.approve(`Close ${args.to}?\\nIt is final.`))) return 'kept';
  return ctx.call('note', args);";
    for (verb, result, writes) in [
        ("approve", json!({"at": "/note/x"}), 2),
        ("reject", json!("kept"), 1),
    ] {
        let bank = Bank::open();
        let project = bank.project("").with("tools/close.yaml", tool(asks));
        project.json(3, &["test-tool", "close", "to=x"]);
        assert_eq!(pending(&project)[0]["question"], "Close x?\nIt is final.");
        assert_eq!(
            project.json(0, &["approvals", verb, &awaited(&project)])["result"],
            result
        );
        assert_eq!(bank.writes().len(), writes);
    }
}

#[test]
fn nothing_is_written_before_the_approval_by_a_preprocess_or_a_handler() {
    let bank = Bank::open();
    let early = format!(
        "approval: true\npreprocess: |\n  await ctx.call('note', args);\n  return args;\n{PAY}"
    );
    let project = bank.project("").with("tools/early.yaml", tool(&early));
    let ran = project.json(0, &["test-chat", "clerk", &plan(&[&[("early", "a")]])]);
    assert_has(
        &ran["answer"],
        &["cannot write, since it runs before a person approves"],
    );
    project.write(
        "tools/code.yaml",
        tool("approval: true\nhandler: return ctx.call('note', args)"),
    );
    start(&project, &[&[("code", "b")]]);
    bank.assert_writes(&[]);
    approve(&project, 0, &awaited(&project));
    bank.assert_writes(&["/note/b"]);
}

#[test]
fn long_numbers_are_kept_and_unseen_characters_are_shown() {
    let bank = Bank::open();
    let project = bank.project("");
    let plan =
        r#"[[["pay", {"to": "a\u202eb\u001b[2K", "amount": 123456789012345678901234567890}]]]"#;
    project.json(3, &["test-chat", "clerk", plan]);
    let listed = project.tm(&["approvals"]).exits(0).stdout;
    assert_has(&listed, &["123456789012345678901234567890", "202e"]);
    assert!(!listed.contains(['\u{202e}', '\u{1b}']), "{listed}");
    approve(&project, 0, &awaited(&project));
    assert_eq!(
        bank.requests("/pay")[0].text(),
        r#"{"amount":123456789012345678901234567890}"#
    );
}

#[test]
fn the_team_is_told_once_of_each_approval() {
    let bank = Bank::open();
    let notify = "notify: {tool: tell, args: {to: '{{ approval.id }}: {{ approval.summary }}'}}\napprovals: {tell: true}";
    let tell = "request: {service: bank, method: POST, path: /tell, json: {text: '{{ args.to }}'}}";
    let project = bank.project(notify).with("tools/tell.yaml", tool(tell));
    start(&project, &[&[("pay", "a"), ("pay", "{{ secrets.KEY }}")]]);
    let first = approval_to(&project, "a");
    approve(&project, 3, &first);
    let told = Vec::from_iter(bank.requests("/tell").iter().map(|it| it.text()));
    assert_eq!(told.len(), 2);
    assert_has(
        &told.concat(),
        &[
            &format!("{first}: clerk waits for approval: pay"),
            "{{ secrets.KEY }}",
        ],
    );
}

#[test]
fn a_run_waits_even_if_nobody_could_be_told() {
    let bank = Bank::open();
    let project = bank.project("notify: {tool: tell}").with(
        "tools/tell.yaml",
        tool("handler: throw new Error('No chat')"),
    );
    let output = project
        .tm(&["test-chat", "clerk", &plan(&[&[("pay", "a")]])])
        .exits(3);
    assert_has(
        &output.stderr,
        &[
            "Nobody was told",
            "No chat",
            &format!("tm approvals approve {}", awaited(&project)),
        ],
    );
}

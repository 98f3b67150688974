//! The rule holds on every route, and only a person decides.

use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Running, Served, assert_has};

use crate::support::*;
use crate::tty::Tty;

#[test]
fn only_a_person_who_runs_the_tool_locally_is_not_asked() {
    let bank = Bank::open();
    let project = bank.project("").with(
        "tools/outer.yaml",
        tool("handler: return ctx.call('pay', args)"),
    );
    let via_model = "handler: return ctx.agent('clerk', JSON.stringify([[['pay', args]]]))";
    project.write("tools/via_model.yaml", tool(via_model));
    project.json(0, &["test-tool", "pay", "to=a"]);
    project.json(0, &["test-tool", "outer", "to=b"]);
    project.json(3, &["test-tool", "via_model", "to=c"]);
    start(&project, &[&[("outer", "d")]]);
    bank.assert_writes(&["/pay/a", "/pay/b"]);
}

#[test]
fn every_route_of_a_server_waits_and_the_server_continues() {
    let bank = Bank::open();
    let served = Served::start(bank.project(""));
    let (admin, member, project) = (&served.admin, served.client("member"), &served.project);
    let args = |to: &str| json!({"to": to});
    let input = |to: &str| plan(&[&[("pay", to)]]);
    let call = |path: &str, name: &str, arguments: Value| {
        let params = json!({"name": name, "arguments": arguments});
        member.mcp(path, "tools/call", params).answer().is(200).text
    };
    let chat = json!({"model": "clerk", "messages": [{"role": "user", "content": input("v1")}]});
    let replies = [
        admin
            .ask(
                "POST /api/v1/tools/pay/runs",
                &json!({"args": args("admin")}),
            )
            .is(202)
            .text,
        member
            .ask(
                "POST /api/v1/tools/pay/runs",
                &json!({"args": args("member")}),
            )
            .is(202)
            .text,
        admin
            .ask(
                "POST /api/v1/agents/clerk/runs",
                &json!({"input": input("agent")}),
            )
            .is(202)
            .text,
        admin
            .ask(
                "POST /api/v1/agents/clerk/runs",
                &json!({"input": input("stream"), "stream": true}),
            )
            .text,
        admin.ask("POST /v1/chat/completions", &chat).is(202).text,
        call(
            "/mcp",
            "test_tool",
            json!({"tool": "pay", "args": args("workbench")}),
        ),
        call("/mcp/tools", "pay", args("tools")),
        served
            .tm(
                project,
                &["test-tool", "pay", "to=remote", "--remote", "--json"],
            )
            .exits(3)
            .stdout,
    ];
    let waiting = pending(project);
    assert_eq!(waiting.len(), replies.len(), "{replies:#?}");
    for (reply, approval) in replies.iter().zip(&waiting) {
        assert_has(
            reply,
            &["waiting", text(&approval["id"]), text(&approval["debugId"])],
        );
    }
    bank.assert_writes(&[]);

    let decision = format!(
        "POST /api/v1/approvals/{}/decision",
        text(&waiting[0]["id"])
    );
    let agent = served.new_token(json!({"name": "bot", "role": "admin", "agent": "clerk"}));
    for client in [member.clone(), served.stranger().with_token(&agent)] {
        client.ask(&decision, &json!({"approve": true})).is(403);
    }
    for approval in &waiting {
        assert_eq!(
            approve(project, 0, text(&approval["id"]))["debugId"],
            approval["debugId"]
        );
        reaches(project, &approval["debugId"], "success");
    }
    assert_eq!(bank.writes().len(), replies.len());
}

#[test]
fn an_agent_cannot_approve_or_go_round_an_approval() {
    let bank = Bank::open();
    let project = bank.project("");
    let tools = "[pay, tm__test_tool, tm__run_agent_test]";
    project.write(
        "agents/boss.md",
        format!("---\ntools: {tools}\n---\nFollow the plan."),
    );
    let by_workbench = json!([[
        ["tm__test_tool", {"tool": "pay", "args": {"to": "a"}}],
        ["tm__run_agent_test", {"agentKey": "clerk", "input": plan(&[&[("pay", "b")]])}],
    ]]);
    project.json(3, &["test-chat", "boss", &by_workbench.to_string()]);
    assert_eq!(pending(&project).len(), 2);
    let mut as_agent = project.command(&["approvals", "list", "--json"]);
    assert_eq!(
        toolmill_testkit::Output::of(as_agent.env("TM_AGENT_ID", "clerk"), "").json()["approvals"],
        json!([])
    );
    let mut mcp = Mcp::start(&mut project.command(&["mcp"]));
    assert!(
        !mcp.request("tools/list", json!({}))
            .to_string()
            .contains("decide_approval")
    );
    bank.assert_writes(&[]);
    approve(&project, 3, &approval_to(&project, "b"));
    approve(&project, 0, &approval_to(&project, "a"));
    bank.assert_writes(&["/pay/a", "/pay/b"]);
}

/// Makes `call`, has `person` answer each question, and gives the result.
fn call_with_person(
    mcp: &mut Mcp,
    is_newest: bool,
    mut call: Value,
    person: impl Fn(&Value) -> Value,
) -> Value {
    let capabilities = json!({"elicitation": {"form": {}}});
    if is_newest {
        call["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": capabilities,
        });
        loop {
            let result = mcp.request("tools/call", call.clone())["result"].take();
            if result["resultType"] != "input_required" {
                return result;
            }
            call["inputResponses"] =
                json!({"approval": person(&result["inputRequests"]["approval"]["params"])});
            call["requestState"] = result["requestState"].clone();
        }
    }
    let client = json!({"name": "test", "version": "0"});
    mcp.request("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": client}));
    mcp.notify("notifications/initialized", json!({}));
    mcp.send("tools/call", call);
    loop {
        let mut message = mcp.receive(|it| it.get("id").is_some()).unwrap();
        if message["method"] != "elicitation/create" {
            return message["result"].take();
        }
        let answer =
            json!({"jsonrpc": "2.0", "id": message["id"], "result": person(&message["params"])});
        mcp.write_line(&answer.to_string());
    }
}

#[test]
fn a_client_that_can_ask_its_user_gets_each_question_and_then_the_result() {
    for is_newest in [false, true] {
        let bank = Bank::open();
        let project = bank.project("");
        let input = plan(&[&[("note", "n")], &[("pay", "ada"), ("pay", "bob")]]);
        let call =
            json!({"name": "run_agent_test", "arguments": {"agentKey": "clerk", "input": input}});
        let result = call_with_person(
            &mut Mcp::spawn(&mut project.command(&["mcp"])),
            is_newest,
            call,
            |question| {
                let approve = text(&question["message"]).contains("/pay/bob");
                json!({"action": "accept", "content": {"approve": approve, "reason": "Not her"}})
            },
        );
        assert_has(
            &result["structuredContent"]["answer"],
            &["Reason: Not her", "/pay/bob"],
        );
        bank.assert_writes(&["/note/n", "/pay/bob"]);

        for (answer, part) in [
            (
                json!({"action": "accept", "content": {"approve": true}}),
                "/pay/cy",
            ),
            (json!({"action": "decline"}), "rejected"),
            (json!({"action": "cancel"}), "waiting"),
        ] {
            let mut mcp = Mcp::spawn(&mut project.command(&["mcp", "--tools"]));
            let call = json!({"name": "pay", "arguments": {"to": "cy"}});
            assert_has(
                &call_with_person(&mut mcp, is_newest, call, |_| answer.clone()),
                &[part],
            );
        }
        assert_eq!(
            (bank.requests("/pay/cy").len(), pending(&project).len()),
            (1, 1)
        );
    }
}

#[test]
fn a_client_that_cannot_ask_is_told_that_the_call_waits() {
    let bank = Bank::open();
    let project = bank.project("");
    let mut mcp = Mcp::start(&mut project.command(&["mcp", "--tools"]));
    let reply = mcp.request(
        "tools/call",
        json!({"name": "pay", "arguments": {"to": "a"}}),
    );
    assert_has(&reply, &["waiting", &awaited(&project)]);
    bank.assert_writes(&[]);
}

#[test]
fn a_person_at_the_terminal_is_asked_there() {
    let bank = Bank::open();
    let project = bank.project("");
    let input = plan(&[&[("pay", "ada")], &[("pay", "bob")]]);
    let mut tty = Tty::open(
        |args| project.command(args),
        &["test-chat", "clerk", &input],
    );
    tty.sees("/pay/ada");
    tty.sees("Approve?");
    bank.assert_writes(&[]);
    tty.types("y\n");
    tty.sees("/pay/bob");
    tty.types("Not him\n");
    tty.exits(0);
    bank.assert_writes(&["/pay/ada"]);
    assert_has(
        &bank.requests("/v1").last().unwrap().text(),
        &["Reason: Not him"],
    );
}

#[test]
fn a_run_with_a_fake_waits_in_its_process() {
    let bank = Bank::open();
    let project = bank.project("  shop: {base_url: 'http://shop.invalid'}");
    project.write(
        "fakes/shop.yaml",
        "state: {orders: []}\ncollections: {/orders: {in: orders}}",
    );
    let input = plan(&[&[("pay", "a")]]);
    let mut running =
        Running::start(&mut project.command(&["test-chat", "clerk", &input, "--fake", "shop"]));
    running.tells("The run waits here");
    approve(&project, 0, &awaited(&project));
    running.output().exits(0);
    bank.assert_writes(&["/pay/a"]);
}

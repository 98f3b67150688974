//! The rules of the loop.

use serde_json::json;
use toolmill_testkit::model::{calls, reply, says};
use toolmill_testkit::{Response, Server, assert_has};

use crate::support::*;

#[test]
fn calls_of_one_turn_overlap_and_each_gets_its_own_result() {
    let meeting = Meeting::default();
    let api = Server::start(move |request| match meeting.wait_for(3) {
        true => Response::new(200, request.target.clone()),
        false => Response::new(500, "alone"),
    });
    let three = ["a", "b", "c"].map(|id| ("get", json!({"id": id})));
    let (project, model) = setup([calls(&three), says("Done.")]);
    project.write("tools/get.yaml", api_tool(&api, "GET"));
    ask(&project, 0);
    let results = json!(last_messages(&model).as_array().unwrap()[3..]);
    assert_eq!(column(&results, "tool_call_id"), json!(["c0", "c1", "c2"]));
    assert_eq!(column(&results, "content"), json!(["/a", "/b", "/c"]));
}

#[test]
fn calls_with_no_id_or_the_same_id_are_told_apart() {
    let call = |id: &str, word: &str| {
        let arguments = json!({"word": word}).to_string();
        json!({"id": id, "function": {"name": "echo", "arguments": arguments}})
    };
    let turn = json!({"tool_calls": [call("x", "a"), call("x", "b"), call("", "c")]});
    let (project, model) = setup([reply(turn, "tool_calls"), says("Done.")]);
    ask(&project, 0);
    let messages = last_messages(&model);
    let ids = column(&messages[2]["tool_calls"], "id");
    assert!(
        ids[0] != ids[1] && ids[1] != ids[2] && ids[2] != "",
        "{ids}"
    );
    for (index, word) in ["a", "b", "c"].into_iter().enumerate() {
        assert_eq!(messages[3 + index]["tool_call_id"], ids[index]);
        assert_eq!(
            messages[3 + index]["content"],
            json!({"echo": word}).to_string()
        );
    }
}

#[test]
fn a_failing_tool_goes_back_to_the_model() {
    let api = Server::replying([Response::json(404, json!({"error": "no such invoice"}))]);
    let (project, model) = setup([calls(&[("get", json!({"id": "a"}))]), says("Not found.")]);
    project.write("tools/get.yaml", api_tool(&api, "GET"));
    let reply = ask(&project, 0);
    assert_eq!(reply["answer"], "Not found.");
    assert_eq!(reply["toolCalls"][0]["status"], "error");
    assert_has(
        &last_messages(&model)[3]["content"],
        &["error", "404", "no such invoice"],
    );
}

#[test]
fn bad_arguments_run_nothing_and_leave_a_valid_history() {
    let api = ok_api();
    let cases = [
        (json!("{\"id\": \"a"), "not valid JSON"),
        (json!([1]), "not a JSON object"),
        (json!({"id": ["a"]}), "string"),
        (json!({"id": "a", "extra": 1}), "extra"),
        (json!(""), "id"),
    ];
    let turn = calls(&cases.clone().map(|(args, _)| ("send", args)));
    let (project, model) = setup([turn, says("Sorry.")]);
    project.write("tools/send.yaml", api_tool(&api, "POST"));
    let reply = ask(&project, 0);
    assert!(api.requests().is_empty());
    let messages = last_messages(&model);
    for (index, (_, said)) in cases.iter().enumerate() {
        assert_eq!(reply["toolCalls"][index]["status"], "error");
        let call = &messages[2]["tool_calls"][index];
        let resent = call["function"]["arguments"].as_str().unwrap();
        assert!(
            serde_json::from_str::<serde_json::Value>(resent)
                .unwrap()
                .is_object()
        );
        assert_eq!(messages[3 + index]["tool_call_id"], call["id"]);
        assert_has(&messages[3 + index]["content"], &["error", said]);
    }
}

#[test]
fn a_tool_off_the_list_is_neither_offered_nor_run() {
    let api = ok_api();
    let wanted = ["send", "tm__list_agents", "invented"].map(|name| (name, json!({"id": "a"})));
    for (list, offered) in [
        ("tools: ['ec*']", json!(["echo"])),
        ("name: None", json!([])),
    ] {
        let (project, model) = setup([calls(&wanted), says("Sorry.")]);
        project.write("tools/send.yaml", api_tool(&api, "POST"));
        project.write("agents/clerk.md", agent(list));
        ask(&project, 0);
        let tools = model.requests()[0]
            .json()
            .get("tools")
            .cloned()
            .unwrap_or(json!([]));
        assert_eq!(column(&tools, "function/name"), offered);
        for index in 3..6 {
            assert_has(&last_messages(&model)[index]["content"], &["not allowed"]);
        }
    }
    assert!(api.requests().is_empty());
}

#[test]
fn the_turn_limit_ends_a_run_without_running_its_last_calls() {
    for (limits, own, turns) in [
        ("", "", 10),
        ("limits: {max_turns: 3}", "", 3),
        ("limits: {max_turns: 3}", "max_turns: 2", 2),
    ] {
        let model = Server::replying([echo_call()]);
        let project = workspace(&model, limits);
        project.write("agents/clerk.md", agent(&format!("tools: [echo]\n{own}")));
        let reply = ask(&project, 1);
        assert_has(
            &reply["error"],
            &[&format!("turn limit of {turns}"), "max_turns"],
        );
        assert_eq!(model.requests().len(), turns);
        assert_eq!(reply["toolCalls"].as_array().unwrap().len(), turns - 1);
        assert_eq!(reply["usage"]["total_tokens"], turns * 15);
    }
}

#[test]
fn a_chat_goes_on_after_the_turn_limit_with_every_call_answered() {
    let (project, model) = setup([echo_call(), echo_call(), says("A2")]);
    project.write("agents/clerk.md", agent("tools: [echo]\nmax_turns: 2"));
    assert_eq!(chat(&project, "Q1\nQ2\n").exits(1).stdout, "A2\n");
    let roles = json!([
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
        "tool",
        "assistant",
        "user"
    ]);
    assert_eq!(column(&last_messages(&model), "role"), roles);
}

#[test]
fn a_model_sees_64_kib_of_a_result_and_the_trace_all() {
    let (project, model) = setup([calls(&[("big", json!({}))]), says("Done.")]);
    project.write(
        "tools/big.yaml",
        "description: Much\nhandler: 'return \"€\".repeat(40000)'",
    );
    let reply = ask(&project, 0);
    let messages = last_messages(&model);
    let (start, notice) = messages[3]["content"]
        .as_str()
        .unwrap()
        .split_once('\n')
        .unwrap();
    assert_eq!(start, "€".repeat((64 << 10) / 3));
    assert_has(notice, &["Cut", "117.2 KiB", "64 KiB"]);
    assert_eq!(
        trace(&project, &reply)["toolCalls"][0]["result"],
        "€".repeat(40000)
    );
}

#[test]
fn a_dry_run_sends_reads_and_model_calls_only() {
    let api = ok_api();
    let both = ["get", "send"].map(|name| (name, json!({"id": "a"})));
    let (project, model) = setup([calls(&both), says("Sent.")]);
    project.write("tools/get.yaml", api_tool(&api, "GET"));
    project.write("tools/send.yaml", api_tool(&api, "POST"));
    let shown = project
        .tm(&["test-chat", "clerk", "Hi", "--dry-run"])
        .exits(0);
    assert_has(&shown.stderr, &["dry run: a write was not sent"]);
    let methods: Vec<_> = api.requests().into_iter().map(|it| it.method).collect();
    assert_eq!(methods, ["GET"]);
    assert_eq!(last_messages(&model)[4]["content"], r#"{"dry_run":true}"#);
    assert_eq!(last_trace(&project, "clerk")["dryRun"], true);
}

#[test]
fn a_long_integer_keeps_its_digits_from_the_model_and_back() {
    let id = r#"{"id":18446744073709551617}"#;
    let (project, model) = setup([calls(&[("same", json!(id))]), says("Done.")]);
    project.write(
        "tools/same.yaml",
        "description: Same\nparameters: {properties: {id: {type: integer}}}\nhandler: return args",
    );
    assert_eq!(ask(&project, 0)["toolCalls"][0]["args"].to_string(), id);
    assert_eq!(last_messages(&model)[3]["content"], id);
}

#[test]
fn calls_and_those_of_hooks_are_shown_on_stderr() {
    let (project, _model) = setup([calls(&[("outer", json!({}))]), says("Done.")]);
    let code = r#"await ctx.call("echo", {word: "hi"}); throw new Error("boom")"#;
    project.write(
        "tools/outer.yaml",
        format!("description: Outer\nhandler: '{code}'"),
    );
    let shown = project.tm(&["test-chat", "clerk", "Hi"]).exits(0);
    assert_eq!(shown.stdout, "Done.\n");
    assert_has(
        &shown.stderr,
        &[
            "→ outer {}",
            r#"→ ctx.call echo {"word":"hi"}"#,
            r#"✓ echo {"echo":"hi"}"#,
            "✗ outer",
            "boom",
        ],
    );
}

//! An agent that searches for its tools.

use serde_json::{Value, json};
use toolmill_testkit::{Project, Response, Server, assert_has, column, model};

fn workspace(model: &Server) -> Project {
    let project = Project::new(&model::settings(model)).with(
        "agents/clerk.md",
        "---\ntools: ['shop_*']\ntool_search: true\n---\nHelp.",
    );
    let large = json!({"properties": {"note": {"description": "word ".repeat(4000)}}});
    let small = json!({"properties": {"id": {"type": "integer"}}, "required": ["id"]});
    for (name, description, parameters) in [
        ("shop_refund", "Refund a payment.", &small),
        (
            "shop_refund_report",
            "Report on the refunds of a month.",
            &large,
        ),
        ("shop_list_orders", "List orders.", &small),
        ("admin_refund", "Refund any payment.", &small),
    ] {
        let file = json!({"description": description, "parameters": parameters, "handler": "return {done: args}"});
        project.write(&format!("tools/{name}.json"), file.to_string());
    }
    project
}

fn search(words: &str) -> Response {
    model::calls(&[("search_tools", json!({"query": words}))])
}

/// The results that the model was given in its last request.
fn results(model: &Server) -> Vec<Value> {
    let asked = model.requests().last().unwrap().json();
    let results = asked["messages"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["role"] == "tool");
    results
        .map(|it| it["content"].as_str().unwrap().parse().unwrap())
        .collect()
}

#[test]
fn the_model_finds_and_calls_its_own_tools_and_the_start_of_its_prompt_never_changes() {
    let model = Server::replying([
        search("I need to refund the payment of a customer"),
        search("shop_refund_report"),
        model::calls(&[
            (
                "call_tool",
                json!({"name": "shop_refund", "arguments": {"id": 1}}),
            ),
            (
                "call_tool",
                json!({"name": "shop_refund", "arguments": "{\"id\": 2}"}),
            ),
            ("shop_refund", json!({"id": 3})),
            ("call_tool", json!({"name": "shop_refund"})),
            (
                "call_tool",
                json!({"name": "admin_refund", "arguments": {"id": 4}}),
            ),
            ("call_tool", json!({"arguments": {}})),
        ]),
        search("zebra"),
        model::says("Done"),
    ]);
    let reply = workspace(&model).json(0, &["test-chat", "clerk", "Refund"]);
    let results = results(&model);
    assert_eq!(
        column(&results[0]["tools"], "name"),
        json!(["shop_refund", "shop_refund_report"])
    );
    assert_eq!(
        column(&results[0]["tools"], "parameters/required"),
        json!([["id"], null])
    );
    assert!(results[1]["tools"][0]["parameters"]["properties"]["note"].is_object());
    assert_eq!(column(&json!(results[2..5]), "done/id"), json!([1, 2, 3]));
    for (result, said) in
        results[5..]
            .iter()
            .zip(["`id`", "not allowed", "the `name` of one", "Try others"])
    {
        assert_has(result, &[said]);
    }
    assert_eq!(
        reply["toolCalls"][2],
        json!({"tool": "shop_refund", "args": {"id": 1}, "status": "success"})
    );

    let requests = Vec::from_iter(model.requests().iter().map(|it| it.json()));
    assert_eq!(
        column(&requests[0]["tools"], "function/name"),
        json!(["search_tools", "call_tool"])
    );
    for pair in requests.windows(2) {
        assert_eq!(pair[0]["tools"], pair[1]["tools"]);
        assert!(
            pair[1]["messages"]
                .as_array()
                .unwrap()
                .starts_with(pair[0]["messages"].as_array().unwrap())
        );
    }
}

#[test]
fn a_found_tool_is_approved_and_expected_under_its_own_name() {
    let call = || {
        model::calls(&[(
            "call_tool",
            json!({"name": "shop_refund", "arguments": {"id": 1}}),
        )])
    };
    let turns = || [search("refund"), call(), model::says("Done")];
    let model = Server::replying([turns(), turns()].concat());
    let project = workspace(&model);
    project.write(
        "tm.yaml",
        project.read("tm.yaml") + "approvals: {shop_refund: true}",
    );
    let waiting = project.json(3, &["test-chat", "clerk", "Refund"]);
    let done = project.json(
        0,
        &[
            "approvals",
            "approve",
            waiting["approvals"][0].as_str().unwrap(),
        ],
    );
    assert_eq!(
        (&done["approval"]["tool"], &done["answer"]),
        (&json!("shop_refund"), &json!("Done"))
    );

    let expect = "{only_calls: [{tool: search_tools}, {tool: shop_refund, args: {id: 1}}]}";
    project.write(
        "tests/t.yaml",
        format!("cases: [{{name: refunds, agent: clerk, input: Refund, expect: {expect}}}]"),
    );
    project.json(0, &["test", "--record"]);
    project.json(0, &["test", "--replay"]);
    assert_eq!(model.requests().len(), 6);
}

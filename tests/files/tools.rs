//! Files from tools, and to tools and handlers by reference.

use serde_json::json;
use toolmill_testkit::{Response, Served, Server, assert_has, model};

use crate::support::*;

#[test]
fn a_tool_gets_the_bytes_and_the_trace_keeps_the_reference() {
    let (api, model) = (api(), Server::start(obedient));
    let served = Served::start(workspace(&api, &model));
    let reply = ask_with_image(&served, "call raw part form inline screen__echo");
    assert_eq!(reply["answer"], "Done.", "{reply}");

    let body = |path: &str| {
        api.requests()
            .into_iter()
            .rfind(|it| it.target == path)
            .unwrap()
    };
    assert!(body("/raw").body == png());
    assert!(
        body("/part")
            .body
            .windows(png().len())
            .any(|it| it == png())
    );
    let form = body("/form").body;
    assert!(url::form_urlencoded::parse(&form).next().unwrap().1 == base64(&png()));
    assert!(body("/inline").json()["f"] == format!("data:image/png;base64,{}", base64(&png())));
    assert!(body("/mcp").json()["params"]["arguments"]["data"] == base64(&png()));

    let trace = trace(&served.project, &reply);
    let reference = format!(
        "attachment:{}",
        &trace["files"][0]["hash"].as_str().unwrap()[..12]
    );
    for call in trace["toolCalls"].as_array().unwrap() {
        assert_eq!(call["args"]["data"], reference);
    }
    assert!(trace.to_string().len() < SIZE, "the trace has the bytes");
    let echoed = last_request(&model).json()["messages"]
        .as_array_mut()
        .unwrap()
        .pop();
    assert_eq!(echoed.unwrap()["content"], reference);
}

#[test]
fn a_file_of_one_tool_goes_to_another_even_if_no_model_takes_its_type() {
    let (api, model) = (api(), Server::start(obedient));
    let project = workspace(&api, &model);
    project.json(0, &["test-chat", "clerk", "call archive raw"]);
    assert!(last_request(&api).body == pdf()[9..]);
    let sent = last_request(&model);
    assert_has(&sent.text(), &["application/zip", "You cannot see it"]);
    assert!(sent.body.len() < SIZE);
}

#[test]
fn the_image_of_an_mcp_tool_reaches_the_model_and_shows_in_the_trace() {
    let (api, model) = (api(), Server::start(obedient));
    let project = workspace(&api, &model);
    let reply = project.json(0, &["test-chat", "clerk", "call screen__shot"]);
    let messages = last_request(&model).json()["messages"].take();
    assert_has(&messages[3]["content"], &["The screen", "screen__shot.png"]);
    assert!(has_bytes(&messages[4]["content"][1].to_string(), &chart()));
    let shown = project.tm(&["inspect", reply["debugId"].as_str().unwrap()]);
    assert_has(
        &shown.stdout,
        &["file screen__shot.png", "image/png", "attachment:"],
    );
    assert!(!has_bytes(&shown.stdout, &chart()));
}

#[test]
fn a_reference_means_nothing_in_another_conversation() {
    let (api, model) = (api(), Server::start(obedient));
    let served = Served::start(workspace(&api, &model));
    let reference = ask_with_image(&served, "call raw")["toolCalls"][0]["args"]["data"].take();
    let input = format!("call part\n{}", reference.as_str().unwrap());
    let reply = ask(&served, json!({"input": input})).json();
    assert_eq!(reply["toolCalls"][0]["args"]["data"], reference);
    assert_has(
        &reply["toolCalls"][0]["error"],
        &["is no file of this conversation"],
    );
    assert!(api.requests().iter().all(|it| it.target != "/part"));
}

#[test]
fn a_file_that_holds_a_secret_reaches_no_model_and_no_store() {
    const KEY: &str = "key-0123456789abcdef";
    let leaky = [&pdf(), KEY.as_bytes(), b" and more"].concat();
    let (api, model) = (
        Server::replying([Response::new(200, leaky)]),
        Server::start(obedient),
    );
    let project = workspace(&api, &model)
        .with(".env", format!("KEY={KEY}"))
        .with("agents/clerk.md", "---\ntools: [report]\n---\nHelp.")
        .with("tools/report.yaml", "description: Get it\nrequest: {service: api, path: /report, headers: {x-key: '{{ secrets.KEY }}'}}");
    let reply = project.json(0, &["test-chat", "clerk", "call report"]);
    assert!(!has_bytes(&last_request(&model).text(), &pdf()));
    assert!(trace(&project, &reply)["history"][2]["files"].is_null());
}

#[test]
fn a_handler_passes_files_on_with_its_input() {
    let (api, model) = (api(), Server::start(|_| model::says("Seen.")));
    let handler = r"await ctx.call('raw', {data: input.match(/attachment:\w+/)[0]}); return [await ctx.ask(input), await ctx.agent('inner', input), await ctx.ask('Hi')].join(' ')";
    let project = workspace(&api, &model)
        .with(
            "agents/clerk.md",
            format!("---\ntools: [raw]\nhandler: {}\n---\n", json!(handler)),
        )
        .with("agents/inner.md", "Look.");
    let reply = ask_with_image(&Served::start(project), "What is it?");
    assert_eq!(reply["answer"], "Seen. Seen. Seen.", "{reply}");
    assert!(last_request(&api).body == png());
    let seen = model
        .requests()
        .into_iter()
        .map(|it| has_bytes(&it.text(), &png()));
    assert_eq!(Vec::from_iter(seen), [true, true, false]);
}

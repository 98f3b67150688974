//! One answer, a chat, the prompt and structured output.

use serde_json::json;
use toolmill_testkit::model::says;
use toolmill_testkit::{Output, Server, assert_has};

use crate::support::*;

#[test]
fn stdout_holds_only_the_answer() {
    let (project, model) = setup([says("It is paid.")]);
    let shown = project.tm(&["test-chat", "clerk", "Paid?"]).exits(0);
    assert_eq!(shown.stdout, "It is paid.\n");
    assert_has(
        &shown.stderr,
        &["small-1", "15 tokens (10 in, 5 out)", "no price", "debugId"],
    );
    assert_eq!(
        last_messages(&model),
        json!([{"role": "system", "content": "You are the clerk."}, {"role": "user", "content": "Paid?"}])
    );
}

#[test]
fn json_is_the_reply_of_run_agent_test() {
    let (project, _model) = setup([echo_call(), says("Done."), echo_call(), says("Done.")]);
    let called = project.json(0, &["call", "run_agent_test", "agentKey=clerk", "input=Hi"]);
    for mut reply in [ask(&project, 0), called] {
        assert_eq!(reply["debugId"].take().as_str().unwrap().len(), 26);
        assert!(
            reply["timestamp"]
                .take()
                .as_str()
                .unwrap()
                .parse::<jiff::Timestamp>()
                .is_ok()
        );
        let expected = json!({
            "status": "success", "agentKey": "clerk", "agentName": "The Clerk", "source": "code",
            "input": "Hi", "answer": "Done.", "model": "small-1", "dryRun": false, "cost": null,
            "usage": {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30},
            "toolCalls": [{"tool": "echo", "args": {"word": "hi"}, "status": "success"}],
            "debugId": null, "timestamp": null,
        });
        assert_eq!(reply, expected);
    }
}

#[test]
fn a_dash_reads_all_of_stdin_as_one_message() {
    let (project, model) = setup([says("Read.")]);
    let mut command = project.command(&["test-chat", "clerk", "-", "--json"]);
    assert_eq!(
        Output::of(&mut command, "one\ntwo").exits(0).json()["answer"],
        "Read."
    );
    assert_eq!(last_messages(&model)[1]["content"], "one\ntwo");
}

#[test]
fn what_cannot_start_exits_2_and_calls_no_model() {
    let (project, model) = setup([says("Hello.")]);
    project.write("agents/lost.md", agent("tools: [nothing]"));
    project.write("agents/odd.md", agent("preset: defualt"));
    for (args, said) in [
        (
            &["nope", "Hi"][..],
            "Agent not found: 'nope'. Use list_agents to get available keys.",
        ),
        (&["clerk", " "], "The message is empty"),
        (&["clerk"], "needs a message"),
        (&["lost", "Hi"], "nothing"),
        (&["odd", "Hi"], "defualt"),
    ] {
        assert_has(
            &project.json(2, &[&["test-chat"], args].concat())["error"],
            &[said],
        );
    }
    assert_has(
        &project.tm(&["test-chat", "nope"]).exits(2).stderr,
        &["Agent not found"],
    );
    assert!(model.requests().is_empty());
}

#[test]
fn a_piped_chat_remembers_until_new_and_ends_at_exit() {
    let (project, model) = setup([says("A1"), says("A2"), says("A3")]);
    let shown = chat(&project, "Q1\n\nQ2\r\n/new\nQ3\n/exit\nQ4\n").exits(0);
    assert_eq!(shown.stdout, "A1\nA2\nA3\n");
    let requests = model.requests();
    let sent = |index: usize| column(&requests[index].json()["messages"], "content");
    assert_eq!(sent(1), json!(["You are the clerk.", "Q1", "A1", "Q2"]));
    assert_eq!(sent(2), json!(["You are the clerk.", "Q3"]));
    assert_eq!(project.json(0, &["runs"])["count"], 3);
}

#[test]
fn a_chat_forgets_a_failed_message_and_exits_1() {
    let (project, model) = setup([outage(), says("A2")]);
    assert_eq!(chat(&project, "Q1\nQ2").exits(1).stdout, "A2\n");
    assert_eq!(
        column(&last_messages(&model), "content"),
        json!(["You are the clerk.", "Q2"])
    );
}

#[test]
fn a_chat_remembers_what_tools_did_before_a_failure() {
    let (project, model) = setup([echo_call(), outage(), says("A2")]);
    chat(&project, "Q1\nQ2\n").exits(1);
    let messages = last_messages(&model);
    let roles = json!(["system", "user", "assistant", "tool", "assistant", "user"]);
    assert_eq!(column(&messages, "role"), roles);
    assert_eq!(messages[3]["content"], r#"{"echo":"hi"}"#);
}

#[test]
fn the_prompt_expands_vars_and_user_and_the_message_nothing() {
    let model = Server::replying([says("Hello.")]);
    let project = workspace(&model, "vars: {region: eu}\n");
    project.write(
        "agents/clerk.md",
        "Serve {{ user.id }} in {{ vars.region }}.",
    );
    let message = "{{ vars.region }} {{ env.HOME }} {% if";
    project.json(
        0,
        &["test-chat", "clerk", message, "--user", "{{ vars.region }}"],
    );
    let expected = json!(["Serve {{ vars.region }} in eu.", message]);
    assert_eq!(column(&last_messages(&model), "content"), expected);
    assert_has(&ask(&project, 2)["error"], &["user.id", "--user"]);
}

#[test]
fn the_prompt_cannot_read_variables() {
    let (project, model) = setup([says("Hello.")]);
    for root in ["env", "secrets", "args"] {
        project.write("agents/clerk.md", format!("Use {{{{ {root}.HOME }}}}."));
        assert_has(&ask(&project, 2)["error"], &["agents/clerk.md", root]);
    }
    assert!(model.requests().is_empty());
}

const CITY: &str =
    "output_schema: {type: object, properties: {city: {type: string}}, required: [city]}";

#[test]
fn a_structured_answer_is_bare_json() {
    let (project, model) = setup([says("```json\n{\"city\": \"Oslo\"}\n```")]);
    project.write("agents/clerk.md", agent(CITY));
    assert_eq!(ask(&project, 0)["output"], json!({"city": "Oslo"}));
    let format = &model.requests()[0].json()["response_format"];
    assert_eq!(format["json_schema"]["schema"]["required"], json!(["city"]));
    let shown = project.tm(&["test-chat", "clerk", "Hi"]).exits(0);
    assert_eq!(shown.stdout, "{\"city\": \"Oslo\"}\n");
}

#[test]
fn an_answer_that_breaks_its_schema_fails_and_is_only_in_the_trace() {
    for (answer, said) in [("Oslo", "not JSON"), (r#"{"city": 5}"#, "city")] {
        let (project, model) = setup([says(answer)]);
        project.write("agents/clerk.md", agent(CITY));
        let shown = project.tm(&["test-chat", "clerk", "Hi"]).exits(1);
        assert_eq!(shown.stdout, "");
        assert_has(&shown.stderr, &["output_schema", said]);
        assert_eq!(last_trace(&project, "clerk")["turns"][0]["text"], answer);
        assert_eq!(model.requests().len(), 2);
    }
}

#[test]
fn an_answer_that_breaks_its_schema_goes_back_once_with_the_reason() {
    let (project, model) = setup([says(r#"{"city": 5}"#), says(r#"{"city": "Oslo"}"#)]);
    project.write("agents/clerk.md", agent(&format!("{CITY}\nmax_turns: 1")));
    let case = "cases: [{name: a, agent: clerk, input: Hi, expect: {contains: Oslo}}]";
    project.write("tests/a.yaml", case);
    project.tm(&["test", "--record"]).exits(0);
    let messages = last_messages(&model);
    assert_eq!(
        column(&messages, "role"),
        json!(["system", "user", "assistant", "user"])
    );
    assert_has(&messages[3]["content"], &["does not fit", "city", "string"]);
    project.tm(&["test", "--replay"]).exits(0);

    // A recording from before there was a second attempt replays without one.
    let recording = project.read("recordings/a/a.json");
    project.write(
        "recordings/a/a.json",
        recording.replace(r#""edition": 3,"#, ""),
    );
    assert_has(
        &project.tm(&["test", "--replay"]).exits(1).stdout,
        &["output_schema"],
    );
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn a_handler_is_held_to_the_schema_too() {
    let (project, _model) = setup([says("unused")]);
    project.write(
        "agents/clerk.md",
        agent(&format!("{CITY}\nhandler: 'return {{[input]: \"Oslo\"}}'")),
    );
    assert_eq!(
        project.tm(&["test-chat", "clerk", "city"]).exits(0).json(),
        json!({"city": "Oslo"})
    );
    assert_eq!(
        project.tm(&["test-chat", "clerk", "town"]).exits(1).stdout,
        ""
    );
}

//! The stream of changes, agents' states, and the chat.

use serde_json::{Value, json};
use toolmill_testkit::{Client, Running, assert_has, wait_until};

use crate::support::{NOTHING, browser, publish, serve, token};

fn state(client: &Client) -> Value {
    client.ok("GET /api/v1/agents", NOTHING)["agents"][0]["state"].take()
}

#[test]
fn a_viewer_hears_which_kinds_changed_and_nothing_else() {
    let (served, _model) = serve("");
    let viewer = browser(&served, &token(&served, "viewer"));
    let mut stream = viewer.send("GET /console/changes", NOTHING).events();
    let before = stream.next().unwrap().data;
    served
        .project
        .json(0, &["test-tool", "echo", "text=private"]);
    let after = stream.next().unwrap().data;
    let stamps = after.as_object().unwrap();
    assert!(stamps.values().all(Value::is_number), "{after}");
    assert_eq!(
        Vec::from_iter(stamps.keys().filter(|kind| before[kind] != after[kind])),
        ["tool"]
    );
    served.admin.ok("DELETE /api/v1/tokens/viewer", NOTHING);
    assert!(stream.count() <= 1);
}

#[test]
fn an_agent_is_running_while_another_process_runs_it_and_idle_after_that_is_killed() {
    let (served, _model) = serve("");
    assert_eq!(state(&served.admin), "idle");
    let mut other = Running::start(&mut served.project.command(&["test-chat", "clerk", "hang"]));
    wait_until("it runs", || state(&served.admin) == "running");
    other.kill();
    wait_until("it is idle", || state(&served.admin) == "idle");
    served
        .admin
        .ok("POST /api/v1/sessions", &json!({"agentId": "clerk"}));
    assert_eq!(state(&served.admin), "waiting");
}

#[test]
fn a_chat_tells_of_its_tool_calls_and_continues_a_conversation() {
    let (served, model) = serve("");
    let say = |args: Value| {
        let events = served
            .admin
            .send("POST /console/agents/clerk/chat", &args)
            .events();
        Vec::from_iter(events.map(|event| event.data))
    };
    let first = say(json!({"input": "look"}));
    let mut kinds = Vec::from_iter(first.iter().map(|it| it["kind"].as_str().unwrap()));
    kinds.dedup();
    assert_eq!(
        kinds,
        ["started", "toolStarted", "toolFinished", "text", "done"]
    );
    let second = say(json!({"input": "<b>", "previousId": first.last().unwrap()["debugId"]}));
    assert_has(&second.last().unwrap()["html"], &["You said &#60;b&#62;"]);
    assert_has(&model.requests().last().unwrap().text(), &["looked", "<b>"]);
    assert_has(&say(json!({}))[0], &["refused", "input"]);
}

#[test]
fn a_chat_counts_as_a_run_under_way_until_its_reader_leaves() {
    let (served, model) = serve("limits: {concurrent_runs: 1}");
    let (chat, admin) = ("POST /console/agents/clerk/chat", &served.admin);
    let hanging = admin.send(chat, &json!({"input": "hang"})).events();
    wait_until("the model is asked", || !model.requests().is_empty());
    for route in [
        chat,
        "POST /console/tools/echo/runs",
        "POST /api/v1/tools/echo/runs",
    ] {
        admin.ask(route, NOTHING).is(429);
    }
    drop(hanging);
    wait_until("there is room", || {
        admin.ask("POST /console/tools/echo/runs", NOTHING).status == 200
    });
    assert_eq!(
        admin.ok("GET /api/v1/runs?agentKey=clerk", NOTHING)["runs"][0]["status"],
        "cancelled"
    );
}

#[test]
fn a_chat_ends_with_its_token() {
    let (served, model) = serve("");
    let chat = (served.client("admin"))
        .send("POST /console/agents/clerk/chat", &json!({"input": "hang"}))
        .events();
    wait_until("the model is asked", || !model.requests().is_empty());
    served.admin.ok("DELETE /api/v1/tokens/admin", NOTHING);
    assert_eq!(
        Vec::from_iter(chat.map(|mut it| it.data["kind"].take())),
        ["started"]
    );
    wait_until("the run is cancelled", || {
        served.admin.ok("GET /api/v1/runs", NOTHING)["runs"][0]["status"] == "cancelled"
    });
}

#[test]
fn what_a_handler_asks_a_model_is_a_step_and_not_an_answer() {
    let (served, _model) = serve("");
    let agent = "---\nhandler: await ctx.ask('aside'); return 'the answer'\n---\n";
    publish(&served, "agents/sorter.md", agent);
    let run = (served.admin).ok("POST /api/v1/agents/sorter/runs", &json!({"input": "Hi"}));
    let id = run["debugId"].as_str().unwrap();
    let page = served.admin.get(&format!("/agents/sorter?run={id}")).text;
    assert_has(&page, &["You said aside", r#"answer prose">the answer"#]);
    assert_eq!(page.matches("answer prose").count(), 1);
}

#[test]
fn a_stopped_message_stays_in_the_conversation_only_if_it_called_tools() {
    let (served, model) = serve("");
    for (input, requests, stays) in [("hang", 1, false), ("look and hang", 3, true)] {
        let chat = "POST /console/agents/clerk/chat";
        let mut events = served.admin.send(chat, &json!({"input": input})).events();
        let started = events.next().unwrap().data;
        let id = started["debugId"].as_str().unwrap();
        wait_until("the model hangs", || model.requests().len() == requests);
        let asking = served
            .admin
            .begin(&format!("GET /console/runs/{id}/aftermath"));
        drop(events);
        let ending = asking.answer().is(200).json();
        assert_eq!(ending["stays"], stays);
        assert_has(&ending["html"], &[input, "cancelled", id]);
        let page = served.admin.get(&format!("/agents/clerk?run={id}")).text;
        assert_eq!(page.contains(&format!(r#"data-previous="{id}""#)), stays);
    }
}

#[test]
fn a_chat_that_is_continued_starts_as_a_dry_run_and_names_its_user() {
    let (served, _model) = serve("");
    let message = json!({"input": "Hi", "userId": "kim"});
    let run = served.admin.ok("POST /api/v1/agents/clerk/runs", &message);
    let id = run["debugId"].as_str().unwrap();
    let page = served.admin.get(&format!("/agents/clerk?run={id}")).text;
    assert_has(&page, &[r#"name="dryRun" checked"#, "the user kim"]);
}

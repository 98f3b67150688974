//! The stream of changes, agents' states, and the chat.

use serde_json::{Value, json};
use toolmill_testkit::{Client, Running, assert_has, wait_until};

use crate::support::{NOTHING, browser, publish, serve, submitting, token};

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

const CHAT: &str = "POST /console/agents/clerk/chat";

fn newest_run(client: &Client) -> Value {
    client.ok("GET /api/v1/runs?agentKey=clerk", NOTHING)["runs"][0].take()
}

#[test]
fn a_chat_tells_of_its_tool_calls_and_continues_a_conversation() {
    let (served, model) = serve("");
    let say = |args: Value| {
        let events = submitting(&served.admin).send(CHAT, &args).events();
        events.last().unwrap().data
    };
    let first = say(json!({"input": "look"}));
    assert_has(&first["html"], &["echo", "looked", "data-stays"]);
    let second = say(json!({"input": "<b>", "previousId": first["debugId"]}));
    assert_has(&second["html"], &["You said &lt;b&gt;"]);
    assert_has(&model.requests().last().unwrap().text(), &["looked", "<b>"]);
    assert_has(&say(json!({}))["error"], &["input"]);
}

#[test]
fn a_chat_goes_on_without_its_reader_and_counts_as_under_way_until_it_is_stopped() {
    let (served, model) = serve("limits: {concurrent_runs: 1}");
    let (admin, first) = (&served.admin, submitting(&served.admin));
    let hanging = first.send(CHAT, &json!({"input": "hang"})).events();
    wait_until("the model is asked", || !model.requests().is_empty());
    drop(hanging);
    admin.ask("POST /api/v1/tools/echo/runs", NOTHING).is(429);
    let run_tool = || {
        submitting(admin)
            .ask("POST /console/tools/echo/runs", NOTHING)
            .json()
    };
    assert_has(&run_tool()["error"], &["runs under way"]);
    let id = first.ask(CHAT, &json!({"input": "hang"})).json()["debugId"].take();
    let id = id.as_str().unwrap();
    assert_has(
        &admin.get(&format!("/agents/clerk?run={id}")).text,
        &[r#"aria-busy="true""#],
    );
    let stop = format!("POST /console/stop/{id}");
    assert_has(
        &served.client("member").ask(&stop, NOTHING).text,
        &["Access denied"],
    );
    assert_eq!(admin.ask(&stop, NOTHING).json(), json!({}));
    wait_until("there is room", || run_tool()["error"].is_null());
    assert_eq!(newest_run(admin)["status"], "cancelled");
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_chat_ends_with_its_token() {
    let (served, model) = serve("");
    let chat = submitting(&served.client("admin"))
        .send(CHAT, &json!({"input": "hang"}))
        .events();
    wait_until("the model is asked", || !model.requests().is_empty());
    served.admin.ok("DELETE /api/v1/tokens/admin", NOTHING);
    chat.for_each(drop);
    wait_until("the run is cancelled", || {
        newest_run(&served.admin)["status"] == "cancelled"
    });
}

#[test]
fn requests_with_one_key_are_carried_out_once_and_only_their_sender_gets_the_reply() {
    let (served, _model) = serve("");
    let (route, body) = ("POST /console/agents", json!({"name": "Once"}));
    let client = submitting(&served.admin);
    let racing = Vec::from_iter((0..8).map(|_| client.send(route, &body)));
    let replies = Vec::from_iter(racing.into_iter().map(|it| it.answer().is(200).json()));
    assert!(replies.iter().all(|reply| reply["agent"]["key"] == "once"));
    assert_eq!(
        replies.iter().filter(|it| it["isRepeat"] == true).count(),
        7
    );
    let other = client.clone().with_token(&token(&served, "admin"));
    assert_has(&other.ask(route, &body).json()["error"], &["Someone else"]);
    assert_has(
        &served.admin.ask(route, &body).is(400).text,
        &["Idempotency-Key"],
    );
    assert_eq!(
        served.admin.ok("GET /api/v1/agents?search=once", NOTHING)["total"],
        1
    );
}

#[test]
fn what_a_handler_asks_a_model_is_a_step_and_not_an_answer() {
    let (served, _model) = serve("");
    let agent = "---\nhandler: await ctx.ask('aside'); return 'the answer'\n---\n";
    publish(&served, "agents/sorter.md", agent);
    let run = (served.admin).ok("POST /api/v1/agents/sorter/runs", &json!({"input": "Hi"}));
    let id = run["debugId"].as_str().unwrap();
    let page = served.admin.get(&format!("/agents/sorter?run={id}")).text;
    assert_has(
        &page,
        &["You said aside", r#"answer markdown"><p>the answer"#],
    );
    assert_eq!(page.matches("answer markdown").count(), 1);
}

#[test]
fn a_stopped_message_stays_in_the_conversation_only_if_it_called_tools() {
    let (served, model) = serve("");
    for (input, requests, stays) in [("hang", 1, false), ("look and hang", 3, true)] {
        let client = submitting(&served.admin);
        let events = client.send(CHAT, &json!({"input": input})).events();
        wait_until("the model hangs", || model.requests().len() == requests);
        let started = client.ask(CHAT, NOTHING).json();
        let id = started["debugId"].as_str().unwrap();
        client.ask(&format!("POST /console/stop/{id}"), NOTHING);
        assert_has(
            &events.last().unwrap().data["html"],
            &[input, "cancelled", id],
        );
        let page = served.admin.get(&format!("/agents/clerk?run={id}")).text;
        assert_eq!(page.contains("data-stays"), stays);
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

#[test]
fn only_a_chats_files_may_pass_the_limit_on_text() {
    let (served, model) = serve("limits: {server_request_size: 10KiB}");
    let send = |args: Value| submitting(&served.admin).send(CHAT, &args);
    let refused = send(json!({"input": "x".repeat(11_000)})).answer().is(413);
    assert_has(&refused.text, &["`limits.server_request_size`"]);
    assert!(model.requests().is_empty());

    let file = json!({"name": "zeros", "base64": "AAAA".repeat(5000)});
    assert_eq!(
        send(json!({"input": "Look", "files": [file]}))
            .head()
            .status,
        200
    );
}

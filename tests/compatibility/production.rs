//! What applications, tasks and waiting runs left in the store, from format 11 on.

use serde_json::{Value, json};
use toolmill_testkit::{Client, Output, Project, Served, Server, assert_has, column, wait_until};

use crate::contents::{assert_holds, tm};
use crate::{STORE_11, desk_and_model, known, read, variables, workspace};

/// Runs `test` on the fixture's store, and then on its imported export.
fn on_store_and_export(test: impl Fn(Project, &Server)) {
    for is_imported in [false, true] {
        let mock = Server::start(desk_and_model);
        let project = workspace(STORE_11).with(".env", variables(&mock));
        if is_imported {
            project.write("store.jsonl", read(STORE_11, "store.jsonl"));
            tm(&project, "store import store.jsonl");
        } else {
            project.write(".tm/store.db", read(STORE_11, "store.db"));
        }
        test(project, &mock);
    }
}

fn id(name: &str) -> String {
    known(STORE_11)[name].as_str().unwrap().to_owned()
}

fn inspect(project: &Project, name: &str) -> Value {
    project.json(0, &["inspect", &id(name)])
}

fn app(served: &Served) -> Client {
    served.stranger().with_token(&id("appToken"))
}

#[test]
fn an_app_token_keeps_its_limits_and_its_key_starts_no_second_run() {
    on_store_and_export(|project, mock| {
        let served = Served::start(project);
        let asked = json!({"input": r#"findOrders {"customer": "ada"}"#, "userId": "ada"});
        app(&served)
            .ask("POST /api/v1/agents/clerk/runs", &asked)
            .is(403);
        let retrying = app(&served).with("idempotency-key", "order-1");
        let route = "POST /api/v1/agents/cashier/runs";
        let again = retrying.ask(route, &asked).is(200);
        assert_eq!(again.header("idempotent-replayed"), Some("true"));
        assert_holds(
            &again.json(),
            json!({"debugId": id("appRun"), "answer": r#"Noted: [{"id":1,"total":120}]"#}),
        );
        retrying.ask(route, &json!({"input": "Another"})).is(400);
        assert!(mock.requests().is_empty());
    });
}

#[test]
fn a_stream_is_picked_up() {
    on_store_and_export(|project, _| {
        let served = Served::start(project);
        let route = format!("GET /api/v1/runs/{}/events", id("appRun"));
        let events = app(&served)
            .with("last-event-id", "1")
            .begin(&route)
            .events();
        assert_holds(
            &events.map(|event| event.data).collect(),
            json!([
                {"type": "tool_call", "tool": "findOrders"},
                {"type": "tool_result", "status": "success"},
                {"type": "text", "text": r#"Noted: [{"id":1,"total":120}]"#},
                {"type": "done", "debugId": id("appRun")},
            ]),
        );
    });
}

#[test]
fn a_conversation_in_openais_format_is_found_by_its_text() {
    on_store_and_export(|project, mock| {
        let messages = json!([
            {"role": "user", "content": r#"searchHandbook {"query": "refund"}"#},
            {"role": "assistant", "content": inspect(&project, "completion")["answer"]},
            {"role": "user", "content": "Bye"},
        ]);
        let served = Served::start(project);
        let chat = json!({"model": "cashier", "user": "ada", "messages": messages});
        app(&served).ok("POST /v1/chat/completions", &chat);
        let sent = mock.requests().pop().unwrap().json();
        assert_eq!(
            column(&sent["messages"], "role"),
            json!(["system", "user", "assistant", "tool", "assistant", "user"])
        );
    });
}

#[test]
fn feedback_and_scores_stay_with_their_runs() {
    on_store_and_export(|project, _| {
        assert_holds(
            &tm(&project, "runs --feedback down")["runs"],
            json!([{
                "debugId": id("appRun"),
                "feedback": [{"rating": "down", "comment": "Too terse, é.", "author": "token:web"}],
                "scores": [{"name": "grounded", "passed": true, "author": "user"}],
            }]),
        );
        let scores = &inspect(&project, "fileRun")["scores"];
        assert_holds(scores, json!([{"name": "grounded", "passed": false}]));
        assert_has(&scores[0]["failures"][0], &["findOrders"]);
    });
}

#[test]
fn an_attached_file_keeps_its_bytes() {
    on_store_and_export(|project, _| {
        assert_holds(
            &inspect(&project, "fileRun")["files"],
            json!([{"name": "scan.pdf", "contentType": "application/pdf", "size": 1275}]),
        );
        // Saving the run as a test writes the file again, from the store.
        let path = "tests/files/8d7881e434d6.pdf.base64";
        let content = project.read(path);
        for it in [path, "tests/saved.yaml"] {
            std::fs::remove_file(project.path(it)).unwrap();
        }
        let saved = project.json(0, &["inspect", &id("fileRun"), "--save-test", "again"]);
        assert_eq!(saved["replays"], true, "{saved}");
        assert_eq!(project.read(path), content);
    });
}

#[test]
fn a_waiting_run_is_approved_and_sends_each_write_once() {
    on_store_and_export(|project, mock| {
        let refunds = || {
            let shop = rusqlite::Connection::open(project.path("shop.db")).unwrap();
            let mut query = shop.prepare("SELECT amount, till FROM refunds").unwrap();
            let rows = query.query_map([], |row| Ok((row.get(0)?, row.get(1)?)));
            let rows = rows.unwrap().map(Result::unwrap);
            rows.collect::<Vec<(i64, String)>>()
        };
        let approve = || {
            let mut command = project.command(&["approvals", "approve", &id("approval"), "--json"]);
            Output::of(command.env("TM_ENCRYPTION_KEY", id("encryptionKey")), "")
        };
        assert_eq!(inspect(&project, "waitingRun")["runStatus"], "waiting");
        assert!(refunds().is_empty());

        assert_holds(
            &approve().exits(0).json(),
            json!({"debugId": id("waitingRun"), "answer": "Any time"}),
        );
        assert_eq!(inspect(&project, "waitingRun")["runStatus"], "success");
        assert_ne!(approve().code, Some(0));
        // The store had the till's token only in encrypted form.
        assert_eq!(refunds(), [(120, "made-up-till-token".to_owned())]);
        // The run had opened the till, and asked its model once, before it waited.
        let targets = mock.requests().into_iter().map(|request| request.target);
        assert_eq!(
            Vec::from_iter(targets.filter(|it| it != "/mcp")),
            ["/v1/chat/completions"]
        );
    });
}

#[test]
fn a_delivery_starts_no_second_run() {
    on_store_and_export(|project, _| {
        assert_holds(
            &inspect(&project, "deliveredRun"),
            json!({"kind": "task", "name": "triage", "answer": "Noted: New issue: No invoice came"}),
        );
        let served = Served::start(project);
        let sender = (served.stranger().with("x-github-delivery", "delivery-1"))
            .with("x-hub-signature-256", &id("signature"));
        let event = r#"{"issue": {"title": "No invoice came"}}"#;
        let reply = sender.send_bytes("POST /hooks/triage", event).answer();
        assert_holds(
            &reply.is(202).json(),
            json!({"debugId": id("deliveredRun"), "isRepeat": true}),
        );
    });
}

#[test]
fn a_schedule_goes_on_once_its_waiting_run_is_approved() {
    on_store_and_export(|project, _| {
        let task = |project: &Project| tm(project, "tasks list")["tasks"][0].take();
        let skipped = |project: &Project| task(project)["skipped"].as_u64().unwrap();
        let before = skipped(&project);
        assert_ne!(before, 0);
        let served = Served::start(project);
        let project = &served.project;
        wait_until("another time is skipped", || skipped(project) > before);
        let first = id("scheduledRun");
        assert_holds(
            &task(project),
            json!({"name": "close", "lastRun": {"debugId": first, "status": "waiting"}}),
        );

        let pending = tm(project, "approvals list");
        let mut pending = pending["approvals"].as_array().unwrap().iter();
        let question = pending.find(|it| it["debugId"] == first).unwrap();
        assert_eq!(question["question"], "Close the books?");
        let question = question["id"].as_str().unwrap();
        let route = format!("POST /api/v1/approvals/{question}/decision");
        served.admin.ok(&route, &json!({"approve": true}));
        wait_until("the next run starts", || {
            task(project)["lastRun"]["debugId"] != first
        });
        assert_eq!(inspect(project, "scheduledRun")["answer"], "Closed");
    });
}

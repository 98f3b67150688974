//! `tm runs --save-tests`, and saving from a server.

use serde_json::json;
use toolmill_testkit::{Output, Project, Response, Served, Server, assert_has, column};

use crate::support::*;

#[test]
fn many_runs_become_one_file_of_cases_that_replay() {
    let mock = start_mock();
    let project = &workspace(&mock).with("agents/gone.md", "You greet.");
    project.json(0, &["test-chat", "gone", "Hi"]);
    std::fs::remove_file(project.path("agents/gone.md")).unwrap();
    let [paid, crashed] = ["See paid-1", "Crash"].map(|it| chat(project, it));
    project.json(0, &["test-tool", "getInvoice", "id=draft-2"]);
    let sent = mock.requests().len();

    let saved = project.json(0, &["runs", "--save-tests", "From prod"]);
    assert_eq!(saved["file"], "tests/from-prod.yaml");
    assert_eq!(
        column(&saved["cases"], "replays"),
        json!([true, true, true])
    );
    assert_has(&saved["skipped"][0]["reason"], &["gone"]);
    let text = project.read("tests/from-prod.yaml");
    assert_has(
        &text,
        &[&paid.to_lowercase(), &crashed.to_lowercase(), "draft-2"],
    );
    assert_eq!(project.json(0, &["test", "--replay"])["passed"], 3);
    assert_eq!(project.json(0, &["test", "--prune"])["pruned"], json!([]));
    assert_eq!(mock.requests().len(), sent);

    for (args, words) in [
        (&["from prod"][..], "has that name already"),
        (&["!"], "1 to 100 letters"),
        (&["other", "--user", "nobody"], "No run matches"),
        (&["other", "--agent", "gone"], "nothing was written"),
    ] {
        let refusal = project.json(2, &[&["runs", "--save-tests"], args].concat());
        assert_has(&refusal["error"], &[words]);
    }
    assert_eq!(project.read("tests/from-prod.yaml"), text);
    assert!(!project.path("tests/other.yaml").exists());
}

#[test]
fn a_servers_runs_become_cases_in_the_local_workspace() {
    let mock = start_mock();
    let served = Served::start_with(workspace(&mock), |serve| {
        serve.args(["--env", "prod"]);
    });
    let ask = |body| {
        let reply = served.admin.ok("POST /api/v1/agents/clerk/runs", &body);
        reply["debugId"].as_str().unwrap().to_owned()
    };
    let greeting = ask(json!({"input": "Hi"}));
    let second = ask(json!({"input": "See overdue-1", "previousId": greeting}));
    for id in [second, ask(json!({"input": "See overdue-2"}))] {
        served
            .admin
            .ok(&feedback_route(&id), &json!({"rating": "down"}));
    }
    let (laptop, sent) = (workspace(&mock).with(".env", ""), mock.requests().len());

    let many = ["runs", "--feedback", "down", "--save-tests", "complaints"];
    let shown = served.tm(&laptop, &many).exits(0);
    assert_has(&shown.stdout, &["Wrote tests/complaints.yaml with 2 cases"]);
    let one = ["inspect", &greeting, "--save-test", "greeting", "--json"];
    let saved = served.tm(&laptop, &one).exits(0).json();
    assert_eq!(saved["recording"], "recordings/greeting/replays.json");
    assert_eq!(saved["replays"], true);
    assert_eq!(laptop.json(0, &["test", "--replay"])["passed"], 3);
    assert_eq!(mock.requests().len(), sent);
    assert!(!served.project.path("tests").exists());

    for args in [&many[..], &one[..4]] {
        let refusal = served.tm(&Project::empty(), args).exits(2);
        assert_has(&refusal.stderr, &["There is no tm.yaml"]);
    }
}

#[test]
fn a_server_cannot_have_other_files_written() {
    let mock = start_mock();
    for path in [
        "tm.yaml",
        "recordings/../tm.yaml",
        "agents/../tm.yaml",
        "recordings/other/case.json",
        "recordings/_shared/prompt-0123456789ab.json",
        "tests/files/0123456789ab.png.base64",
    ] {
        let file = |path| json!({"path": path, "text": "cases:\n"});
        let files = [
            file("tests/a.yaml"),
            file("recordings/a/b.json"),
            file(path),
        ];
        let reply = json!({"status": "success", "debugId": "x", "case": "b", "command": "", "files": files});
        let server = Server::replying([Response::json(200, reply)]);
        let laptop = workspace(&mock);
        let settings = laptop.read("tm.yaml");
        let mut command = laptop.command(&["inspect", "x", "--save-test"]);
        command
            .env("TM_SERVER", &server.url)
            .env("TM_TOKEN", "made-up");
        assert_has(&Output::of(&mut command, "").exits(1).stderr, &[path]);
        assert_eq!(laptop.read("tm.yaml"), settings);
        assert!(!laptop.path("tests").exists() && !laptop.path("recordings").exists());
    }
}

#[test]
fn a_command_from_a_server_does_not_run_unread() {
    let mock = start_mock();
    let served = Served::start(workspace(&mock));
    let exec = ["exec", "--", "/bin/sh", "-c", "echo ran > marker; echo Hi"];
    served.project.tm(&exec).exits(0);
    let id = listed(&served.project, &[])[0]["debugId"].take();
    let laptop = workspace(&mock);
    let save = ["inspect", id.as_str().unwrap(), "--save-test", "job"];
    assert_has(
        &served.tm(&laptop, &save).exits(0).stdout,
        &["came from the server"],
    );
    assert!(!laptop.path("marker").exists());
    laptop
        .tm(&["test", "tests/job.yaml", "--replay", "--update"])
        .exits(0);
    assert!(laptop.path("marker").exists());
}

//! However a CLI or its host ends, no process stays.

use serde_json::json;
use toolmill_testkit::{Mcp, Project, Running, Served, assert_has, terminate, wait_until};

use crate::support::*;

fn hosted() -> (Project, Mcp, String, Brood) {
    let project = workspace("", "brood; obey");
    let mut mcp = host(&project);
    let id = ask_for(&mut mcp, json!({"provider": "shell"}));
    approve(&project, &id);
    let brood = Brood::of(&project);
    assert_eq!(brood.alive(), 4);
    (project, mcp, id, brood)
}

#[track_caller]
fn assert_all_is_gone(project: &Project, id: &str, brood: &Brood, reason: &str) {
    assert_eq!(brood.alive(), 0);
    let session = read(project, id);
    assert_eq!(session["state"], "exited");
    assert_has(&session["reason"], &[reason]);
    project.json(2, &["agents", "show", "quick"]);
    let folder = project.path(&format!("tm-scratch-{id}"));
    wait_until("its folder has gone", || !folder.exists());
}

#[test]
fn after_a_stop() {
    let (project, _mcp, id, brood) = hosted();
    project.json(0, &["sessions", "stop", &id]);
    assert_all_is_gone(&project, &id, &brood, "stopped by user");
}

#[test]
fn after_the_cli_exits() {
    let (project, mut mcp, id, brood) = hosted();
    mcp.ok(
        "send_session_input",
        json!({"sessionId": id, "text": "exit 4"}),
    );
    ended(&mut mcp, &id);
    assert_all_is_gone(&project, &id, &brood, "code 4");
}

#[test]
fn after_the_hosts_client_leaves() {
    let (project, mut mcp, id, brood) = hosted();
    assert_eq!(mcp.close(), Some(0));
    assert_all_is_gone(&project, &id, &brood, "hosted it ended");
}

#[test]
fn after_the_host_is_terminated() {
    let (project, mut mcp, id, brood) = hosted();
    terminate(&mcp.child);
    mcp.child.wait().unwrap();
    assert_all_is_gone(&project, &id, &brood, "hosted it ended");
}

#[test]
fn after_the_host_is_killed() {
    let (project, mcp, id, brood) = hosted();
    drop(mcp);
    wait_until("they have gone", || brood.alive() == 0);
    assert_all_is_gone(&project, &id, &brood, "hosted it died");
}

#[test]
fn after_a_server_is_terminated_or_killed() {
    for is_killed in [false, true] {
        let mut served = Served::start(workspace("", "brood; obey"));
        let asked = served
            .admin
            .ok("POST /api/v1/sessions", &json!({"provider": "shell"}));
        let id = text(&asked["sessionId"]);
        approve(&served.project, &id);
        let brood = Brood::of(&served.project);
        if is_killed {
            served.process.kill();
            wait_until("they have gone", || brood.alive() == 0);
        } else {
            served.process.terminate();
            served.process.output().exits(0);
        }
        assert_all_is_gone(&served.project, &id, &brood, "hosted it");
    }
}

#[test]
fn after_a_headless_run_answers() {
    let project = workspace("", "brood; echo done");
    assert_eq!(
        project.json(0, &["test-chat", "plain", "Go"])["answer"],
        "done"
    );
    assert_eq!(Brood::of(&project).alive(), 0);
}

#[test]
fn after_a_headless_run_is_terminated_or_killed() {
    for is_killed in [false, true] {
        let project = workspace("", "brood; wait");
        let mut run = Running::start(&mut project.command(&["test-chat", "plain", "Go"]));
        let brood = Brood::of(&project);
        if is_killed {
            run.kill();
            wait_until("they have gone", || brood.alive() == 0);
        } else {
            run.terminate();
            run.output().exits(1);
            assert_eq!(brood.alive(), 0);
        }
    }
}

#[test]
fn a_run_ends_although_a_process_that_escaped_holds_its_output() {
    // It goes by itself once the test's folder does.
    let act = r#"(trap '' HUP; while [ -e act.sh ]; do sleep 0.2; done) & kill -9 $PPID"#;
    let project = workspace("", act);
    assert_has(
        &project.json(1, &["test-chat", "plain", "Go"])["error"],
        &["signal"],
    );
}

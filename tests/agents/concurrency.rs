use std::sync::Barrier;
use std::thread::scope;

use serde_json::{Value, json};
use toolmill_testkit::Mcp;

use crate::support::*;

const PROCESSES: usize = 16;

/// Runs `work` in sixteen servers that all begin at the same moment.
fn at_once<T: Send>(
    project: &toolmill_testkit::Project,
    work: impl Fn(usize, &mut Mcp) -> T + Sync,
) -> Vec<T> {
    let servers: Vec<_> = (0..PROCESSES).map(|_| person(project)).collect();
    let (start, work) = (&Barrier::new(PROCESSES), &work);
    scope(|scope| {
        let run = |(index, mut mcp): (usize, Mcp)| {
            scope.spawn(move || {
                start.wait();
                work(index, &mut mcp)
            })
        };
        let threads: Vec<_> = servers.into_iter().enumerate().map(run).collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

#[test]
fn sixteen_processes_saving_into_a_store_that_does_not_exist_lose_nothing() {
    let (project, _model) = setup();
    assert!(!project.path(".tm").exists());
    let keys = at_once(&project, |index, mcp| {
        let key = mcp.ok("agents_save", json!({"name": "Same"}))["agent"]["agentId"].take();
        mcp.ok(
            "agents_save",
            json!({"agentId": key, "description": index.to_string()}),
        );
        key
    });
    let mut mcp = person(&project);
    for (index, key) in keys.iter().enumerate() {
        assert_eq!(
            mcp.ok("get_agent", json!({"agentKey": key}))["agent"]["description"],
            index.to_string()
        );
    }
}

#[test]
fn sixteen_processes_patching_one_agent_lose_nothing() {
    let (project, _model) = setup();
    person(&project).ok("agents_save", json!({"name": "A"}));
    at_once(&project, |index, mcp| {
        // Half of them append under `expectedVersion`, while the others write another field.
        if index % 2 == 1 {
            mcp.ok(
                "agents_save",
                json!({"agentId": "a", "customColor": format!("#{index:06}")}),
            );
            return;
        }
        loop {
            let agent = mcp.ok("get_agent", json!({"agentKey": "a"}))["agent"].take();
            let text = format!(
                "{}<{index}>",
                agent["description"].as_str().unwrap_or_default()
            );
            let patch =
                json!({"agentId": "a", "description": text, "expectedVersion": agent["version"]});
            match mcp.call("agents_save", patch)["error"].as_str() {
                Some(error) => assert!(error.contains("stale"), "{error}"),
                None => return,
            }
        }
    });
    let agent = shown(&project, "a");
    assert_eq!(agent["version"], 1 + PROCESSES);
    for index in (0..PROCESSES).step_by(2) {
        assert!(
            agent["description"]
                .as_str()
                .unwrap()
                .contains(&format!("<{index}>")),
            "{agent}"
        );
    }
}

#[test]
fn every_acknowledged_save_survives_a_kill() {
    let (project, _model) = setup();
    let acknowledged = at_once(&project, |index, mcp| {
        for number in 0..20 {
            let args = json!({"name": format!("a {index} {number}"), "description": "whole"});
            mcp.send(
                "tools/call",
                json!({"name": "agents_save", "arguments": args}),
            );
        }
        let mut keys: Vec<Value> = Vec::new();
        while let Some(mut response) = mcp.receive(|_| true) {
            keys.push(response["result"]["structuredContent"]["agent"]["agentId"].take());
            if keys.len() == 1 + index % 4 {
                mcp.child.kill().unwrap();
            }
        }
        keys
    });
    let listed = project.json(0, &["agents", "list"])["agents"].take();
    let stored = column(&listed, "key");
    for key in acknowledged.concat() {
        assert!(stored.as_array().unwrap().contains(&key), "{key} was lost");
    }
    // `clerk` is the one agent that is not stored.
    assert_eq!(
        version_count(&project) as usize + 1,
        stored.as_array().unwrap().len()
    );
    let health: String = database(&project)
        .query_row("PRAGMA integrity_check", [], |row| row.get(0))
        .unwrap();
    assert_eq!(health, "ok");
}

#[test]
fn a_server_follows_a_store_that_was_removed_and_made_anew() {
    let (project, _model) = setup();
    let mut mcp = person(&project);
    mcp.ok("agents_save", json!({"name": "Old"}));
    std::fs::remove_dir_all(project.path(".tm")).unwrap();
    project.json(0, &["agents", "save", "--name", "Other"]);
    mcp.ok("agents_save", json!({"name": "New"}));
    assert_eq!(
        column(&project.json(0, &["agents", "list"])["agents"], "key"),
        json!(["clerk", "new", "other"])
    );
}

#[test]
fn saves_that_wait_for_another_process_hold_up_no_other_call() {
    let (project, _model) = setup();
    let mut mcp = person(&project);
    mcp.ok("agents_save", json!({"name": "A"}));
    let other = database(&project);
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let save = json!({"name": "agents_save", "arguments": {"name": "B"}});
    let waiting: Vec<_> = (0..PROCESSES)
        .map(|_| mcp.send("tools/call", save.clone()))
        .collect();
    assert_eq!(mcp.ok("list_agents", json!({}))["count"], 2);
    other.execute_batch("COMMIT").unwrap();
    for id in waiting {
        assert_eq!(
            mcp.receive(|it| it["id"] == id).unwrap()["result"]["structuredContent"]["created"],
            true
        );
    }
}

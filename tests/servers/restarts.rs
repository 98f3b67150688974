//! A server keeps its state where it can, and its callers are told when it has lost it.

use serde_json::{Value, json};
use toolmill_testkit::assert_has;

use crate::support::*;

#[test]
fn a_list_that_fails_does_not_restart_the_server() {
    let project = project();
    let mut client = workbench(&project);
    let first = server_id(&mut client);
    project.write("refuse-list", "");
    client.ok("test_tool", json!({"tool": "s__grow"}));
    assert_eq!(server_id(&mut client), first);
    assert!(!project.path("refuse-list").exists());
    client.ok("test_tool", json!({"tool": "s__added"}));
    assert_eq!(starts(&project).len(), 1);
}

#[test]
fn the_first_call_after_a_restart_is_warned() {
    let project = project();
    let mut client = workbench(&project);
    let pid = json!({"tool": "s__pid"});
    assert_eq!(client.ok("test_tool", pid.clone())["warning"], Value::Null);
    client.error("test_tool", json!({"tool": "s__crash"}));
    assert_has(
        &client.ok("test_tool", pid.clone())["warning"],
        &["`s` was restarted"],
    );
    assert_eq!(client.ok("test_tool", pid)["warning"], Value::Null);
}

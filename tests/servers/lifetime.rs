use std::process::Stdio;

use serde_json::json;
use toolmill_testkit::{assert_has, wait_until};

use crate::support::*;

#[test]
fn a_server_and_its_children_end_with_the_command() {
    let project = project();
    result(&project, &["s__spawn"]);
    let ids = starts(&project);
    assert!(!is_running(&ids[0]));
    wait_until_gone(&ids[1..]);
}

#[test]
fn servers_that_ignore_signals_end_however_tm_does() {
    for name in ["INT", "TERM", "KILL"] {
        let project = project();
        let mut command = project.command(&["test-tool", "s__hang"]);
        let mut tm = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        wait_until("the call hangs", || starts(&project).len() == 2);
        assert!(signal(name, &tm.id().to_string()));
        assert!(!tm.wait().unwrap().success());
        wait_until_gone(&starts(&project));
    }
}

#[test]
fn concurrent_callers_share_one_start() {
    let project = project_with(&entry("silent", ""), "");
    let mut client = workbench(&project);
    let call = json!({"name": "test_tool", "arguments": {"tool": "s__pid"}});
    let ids: Vec<_> = (0..8)
        .map(|_| client.send("tools/call", call.clone()))
        .collect();
    for id in ids {
        let answer = client.receive(|it| it["id"] == id).unwrap();
        assert_eq!(answer["result"]["structuredContent"]["status"], "success");
    }
    assert_eq!(starts(&project).len(), 1);
    assert_eq!(client.close(), Some(0));
    assert!(!is_running(&starts(&project)[0]));
}

#[test]
fn a_crash_is_told_and_the_next_call_starts_the_server_again() {
    let project = project();
    let mut client = workbench(&project);
    let first = server_id(&mut client);
    let error = client.error("test_tool", json!({"tool": "s__crash"}));
    assert_has(
        &error,
        &[
            "`s` ended (exit status: 3)",
            "may have taken effect",
            "bad key [redacted]",
        ],
    );
    assert_ne!(server_id(&mut client), first);
    assert_eq!(called(&project), ["pid", "crash", "pid"]);
}

#[test]
fn a_server_that_hangs_is_replaced() {
    let project = project_with(&entry("old", "timeout: 2s, start_timeout: 60s"), "");
    let mut client = workbench(&project);
    let error = client.error("test_tool", json!({"tool": "s__hang"}));
    assert_has(
        &error,
        &[
            "did not answer within 2s",
            "`timeout`",
            "waiting for a lock",
        ],
    );
    let hung = starts(&project);
    assert!(!hung.contains(&server_id(&mut client)));
    wait_until_gone(&hung);
    assert_eq!(called(&project), ["hang", "pid"]);
}

#[test]
fn a_start_that_fails_says_why() {
    let script = |text: &str| format!("{{command: /bin/sh, args: [-c, '{text}']");
    for (entry, parts) in [
        (
            "{command: no-such-program".to_owned(),
            &["could not be started", "`command`"][..],
        ),
        (
            "{command: /bin/sh, cwd: gone".to_owned(),
            &["`cwd` is not a folder. Create it"],
        ),
        (
            script("echo no {{ secrets.KEY }} >&2; exit 9"),
            &["status: 9", "no [redacted]"],
        ),
        (
            script("echo Usage; sleep 600") + ", start_timeout: 2s",
            &["`start_timeout`", "Usage"],
        ),
        (
            script("while :; do echo spam; done"),
            &["floods its stdout", "spam"],
        ),
        (
            script("while :; do printf 0123456789; done"),
            &["larger than 64 KiB"],
        ),
    ] {
        let project = project_with(&format!("{entry}}}"), "limits: {response_size: 64KiB}");
        let reply = fails(&project, 1, &["s__echo"], parts);
        assert_eq!(reply["stage"], "api_call");
    }
}

#[test]
fn a_workspace_that_serves_itself_does_not_multiply() {
    let entry = format!(
        "{{command: '{}', args: [mcp, --tools]}}",
        env!("CARGO_BIN_EXE_tm")
    );
    let project =
        project_with(&entry, "").with("tools/one.yaml", "description: One\nhandler: return 1");
    assert_eq!(project.json(0, &["tools"])["total"], 4);
    assert_eq!(result(&project, &["s__s__one"]), "1");
}

#[test]
fn an_edited_entry_takes_effect_and_an_idle_server_goes() {
    let project = project();
    let mut client = workbench(&project);
    let first = server_id(&mut client);
    assert_eq!(server_id(&mut client), first);
    project.write(".env", "KEY=another-key-0123\n");
    let second = server_id(&mut client);
    assert!(second != first && !is_running(&first));
    project.write(
        "tm.yaml",
        format!(
            "mcp_servers: {{s: {}}}",
            entry("old", "idle_timeout: 100ms")
        ),
    );
    wait_until_gone(&[second, server_id(&mut client)]);
    server_id(&mut client);
}

#[test]
fn an_entry_that_reads_the_user_has_a_server_for_each() {
    let entry = "{command: /bin/sh, args: [server.sh], env: {WHO: 'u{{ user.id }}'}}";
    let project = project_with(entry, "");
    assert_has(&result(&project, &["s__env", "--user", "7"]), &["WHO=u7"]);
    assert_eq!(starts(&project).len(), 1);
}

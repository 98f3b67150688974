use serde_json::json;
use toolmill_testkit::{Mcp, Output, assert_has};

use crate::support::*;

#[test]
fn every_revision_is_reached_and_arguments_take_their_types() {
    for era in ["new", "old", "silent", "brittle"] {
        let project = project_with(&entry(era, ""), "");
        let reply = project.json(0, &["test-tool", "s__echo", "count=7", "text=007"]);
        assert_eq!(reply["result"], json!({"count": 7, "text": "007"}), "{era}");
        assert_eq!(reply["request"]["url"], "mcp://s/echo");
        let call = requests(&project).pop().unwrap();
        let version = &call["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"];
        assert_eq!(version == "2026-07-28", era == "new", "{call}");
        assert_eq!(starts(&project).len(), 1 + usize::from(era == "brittle"));
    }
    let project = project_with(&entry("future", ""), "");
    fails(&project, 1, &["s__echo"], &["2099-01-01", "2024-11-05"]);
}

#[test]
fn bad_names_and_arguments_never_reach_the_server() {
    let project = project();
    fails(&project, 2, &["s__ech"], &["Did you mean `s__echo`"]);
    let reply = fails(&project, 2, &["s__echo", "count=many"], &["count"]);
    assert_eq!(reply["stage"], "arguments");
    assert_eq!(called(&project), [""; 0]);
}

#[test]
fn a_dry_run_calls_only_what_says_that_it_reads() {
    let project = project();
    let reply = project.json(0, &["test-tool", "s__write", "--dry-run"]);
    assert_eq!(reply["response"]["stubbed"], true);
    assert_eq!(reply["result"], json!({"dry_run": true}));
    result(&project, &["s__pid", "--dry-run"]);
    result(&project, &["s__write"]);
    assert_eq!(called(&project), ["pid", "write"]);
}

#[test]
fn an_error_result_fails_the_call() {
    let reply = fails(
        &project(),
        1,
        &["s__fail"],
        &["s__fail reported an error: No such file"],
    );
    assert_eq!(reply["stage"], "api_call");
}

#[test]
fn a_server_gets_its_own_variables_and_the_basics() {
    let project = project().with(".env", format!("KEY={KEY}\nIN_FILE=1\n"));
    let mut command = project.command(&["test-tool", "s__env", "--json"]);
    command.envs([
        ("TM_TOKEN", "t"),
        ("TM_DATABASE_URL", ""),
        ("OTHER", "o"),
        ("LANG", "C"),
    ]);
    let seen = Output::of(&mut command, "").exits(0).json()["result"].to_string();
    assert_has(&seen, &["KEY=[redacted]", "LANG=C", "HOME="]);
    for name in ["TM_TOKEN", "TM_DATABASE_URL", "OTHER", "IN_FILE"] {
        assert!(!seen.contains(name), "{seen}");
    }
    assert!(!project.stored_text().contains(KEY));
}

#[test]
fn a_missing_variable_is_named_and_starts_nothing() {
    let project = project().with(".env", "");
    let reply = fails(
        &project,
        2,
        &["s__echo", "count=1"],
        &["`s`", "KEY is not set"],
    );
    assert_eq!(reply["stage"], "placeholders");
    assert!(starts(&project).is_empty());
    assert_eq!(project.json(0, &["runs"])["count"], 1);
}

#[test]
fn a_server_runs_in_its_folder_wherever_tm_does() {
    let project = project_with("{command: /bin/sh, args: [../server.sh], cwd: inner}", "");
    project.write("inner/.keep", "");
    project.write("elsewhere/.keep", "");
    let mut command = project.command(&["test-tool", "s__pid"]);
    Output::of(command.current_dir(project.path("elsewhere")), "").exits(0);
    assert!(project.path("inner/starts").exists());
}

#[test]
fn noise_is_noted_and_a_ping_is_answered() {
    let project = project();
    let shown = project.tm(&["test-tool", "s__noisy"]).exits(0).stdout;
    assert_has(
        &shown,
        &["heard", "printed this on stdout", "Ready!", "50%"],
    );
    let pong = json!({"jsonrpc": "2.0", "id": "p", "result": {}});
    assert_eq!(result(&project, &["s__ping"]), pong);
}

#[test]
fn hooks_call_a_server_and_a_file_may_take_a_tools_place() {
    let hook =
        "description: Mine\nhandler: \"return (await ctx.call('s__echo', {count: 2})).count + 1\"";
    let project = project().with("tools/s__write.yaml", hook);
    assert_eq!(result(&project, &["s__write"]), 3);
    assert_eq!(called(&project), ["echo"]);
}

#[test]
fn an_image_is_bytes_for_scripts_and_never_text_for_a_model() {
    let project = project();
    let image =
        json!({"type": "image", "contentType": "image/png", "size": 6, "base64": "UElYRUxT"});
    assert_eq!(result(&project, &["s__image"]), json!(["A dot", image]));
    let mut client = workbench(&project);
    let reply = client.ok("test_tool", json!({"tool": "s__image"}));
    let trace = client.ok("inspect_agent_debug", json!({"debugId": reply["debugId"]}));
    let shown = format!("{reply}{trace}");
    assert!(
        shown.contains("image/png") && !shown.contains("UElYRUxT"),
        "{shown}"
    );
    let mut client = Mcp::start(&mut project.command(&["mcp", "--tools"]));
    let answer = client.request("tools/call", json!({"name": "s__image"}));
    let content = &answer["result"]["content"];
    assert!(!content[0].to_string().contains("UElYRUxT"), "{content}");
    assert_eq!(
        content[1],
        json!({"type": "image", "data": "UElYRUxT", "mimeType": "image/png"})
    );
}

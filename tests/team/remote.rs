//! Commands with TM_SERVER.

use serde_json::{Value, json};
use toolmill_testkit::{Output, Project, Response, Server, assert_has};

use crate::support::{column, returning, serve, statuses};

/// Without what differs between two runs of one command.
fn steady(mut value: Value) -> Value {
    const CHANGING: [&str; 12] = [
        "timestamp",
        "createdAt",
        "updatedAt",
        "debugId",
        "durationMs",
        "author",
        "owner",
        "note",
        "createdBy",
        "versionId",
        "id",
        "token",
    ];
    match &mut value {
        Value::Array(items) => items.iter_mut().for_each(|it| *it = steady(it.take())),
        Value::Object(fields) => fields.iter_mut().for_each(|(name, it)| {
            let field = it.take();
            if !CHANGING.contains(&name.as_str()) {
                *it = steady(field);
            }
        }),
        // A proposal's advice names its id.
        Value::String(text) if text.contains("`tm compare ") => value = Value::Null,
        _ => {}
    }
    value
}

/// Each with its exit code.
const COMMANDS: &str = "\
0 tools list
0 tools list 007 --effect read
0 tools show echo
2 tools show nope
0 roles sql
0 models
0 test-tool echo text=007 n=90071992547409931 --remote
0 test-tool echo n=1 --mask --user 007 --remote
0 test-tool send --dry-run --remote
0 test-tool send --remote
0 test-tool version --remote
2 test-tool version text=1 --remote
1 test-tool missing --remote
2 test-tool echo n=x --remote
2 test-tool echo nope=1 --remote
2 test-tool nope --remote
0 test-chat clerk look --user 42 --remote
0 test-chat clerk mail --dry-run --remote
2 test-chat nope Hi --remote
2 test-chat a/b?c Hi --remote
0 runs
0 runs --user 007
0 runs --tool missing --status error -n 1
2 inspect nope
0 usage --by user --since 2020-01-01
0 agents save --name Pal --tools echo,nope --prompt {{secrets.API_KEY}}
0 agents save pal --description a&b=c --reason why
2 agents save pal --name Late --expected-version 1
2 agents save clerk --name Code
0 agents list --all
0 agents show pal
2 agents show nope
0 agents history pal
0 agents diff pal 1 2
0 agents export pal -o -
0 agents import agents/clerk.md
2 agents import nope.md
0 agents notes pal --user 007
0 agents forget pal --all
2 agents forget pal 1
0 call update_agent_system_prompt agentId=pal systemPrompt=New
2 call get_agent
2 call run_agent_test agentKey=nope input=Hi
0 call test_tool tool=echo
2 call run_tests
0 call cleanup_sandbox all=true
0 approvals list
2 approvals approve nope
0 agents delete pal --reason a&b
0 agents rollback pal
0 token create ci --role member --agent pal
0 token revoke ci
2 token revoke nope
0 sync --dry-run
0 revisions list -n 1
2 revisions rollback
2 store prune
0 store prune --older-than 30d
0 logs --kind preset";

#[test]
fn every_command_gives_the_same_json_and_exit_code_as_locally() {
    let (served, outside) = serve("");
    let (alone, laptop) = (outside.workspace(""), outside.workspace(""));
    alone.tm(&["sync", "-m", "tm serve started"]).exits(0);
    let mut differences = String::new();
    for line in COMMANDS.lines() {
        let (code, command) = line.split_once(' ').unwrap();
        let mut args: Vec<_> = command.split(' ').chain(["--json"]).collect();
        let remote = served.tm(&laptop, &args);
        args.retain(|it| *it != "--remote");
        let [local, remote] = [alone.tm(&args), remote].map(|it| (it.code, steady(it.json())));
        if local != remote || local.0 != code.parse().ok() {
            differences += &format!(
                "{line}\n  {:?} {}\n  {:?} {}\n",
                local.0, local.1, remote.0, remote.1
            );
        }
    }
    assert!(differences.is_empty(), "{differences}");
    assert!(!laptop.path(".tm").exists());
}

#[test]
fn one_store_reads_the_same_from_near_and_far() {
    let (served, _outside) = serve("");
    let (project, nowhere) = (&served.project, Project::empty());
    let run = project.json(0, &["test-chat", "clerk", "look"]);
    project.tm(&["agents", "save", "--name", "Pal"]).exits(0);
    let proposal = [
        "call",
        "update_agent_system_prompt",
        "agentId=pal",
        "systemPrompt=New",
    ];
    let id = project.json(0, &proposal)["versionId"].take();
    served
        .tm(&nowhere, &["approvals", "approve", id.as_str().unwrap()])
        .exits(0);
    for args in [
        &["inspect", run["debugId"].as_str().unwrap()][..],
        &["runs"],
        &["usage"],
        &["logs"],
        &["token", "list"],
        &["revisions"],
        &["approvals", "list", "--all"],
        &["agents", "show", "pal"],
    ] {
        for args in [args, &[args, &["--json"]].concat()] {
            assert_eq!(
                served.tm(&nowhere, args).exits(0).stdout,
                project.tm(args).stdout
            );
        }
    }
}

#[test]
fn commands_that_try_the_files_stay_local() {
    let (served, outside) = serve("");
    let laptop = (outside.workspace(""))
        .with("tools/version.yaml", returning("2"))
        .with(
            "tests/a.yaml",
            "cases: [{name: a, tool: version, expect: {result: 2}}]",
        );
    for args in [
        &["check"][..],
        &["test"],
        &["test-chat", "clerk", "Hi"],
        &["init", "new"],
    ] {
        served.tm(&laptop, args).exits(0);
    }
    assert_eq!(
        served
            .tm(&laptop, &["test-tool", "version", "--json"])
            .json()["result"],
        2
    );
    assert_eq!(statuses(&served.project), json!([]));
    let there = served.tm(&laptop, &["test-tool", "version", "--json", "--remote"]);
    assert_eq!(there.json()["result"], 1);
    for args in [&["store", "export"][..], &["store", "import", "-"]] {
        assert_has(
            &served.tm(&laptop, args).exits(2).stderr,
            &["TM_SERVER is set"],
        );
    }
    let unset = laptop.json(2, &["test-tool", "version", "--remote"]);
    assert_has(&unset["error"], &["--remote needs a server"]);
}

#[test]
fn a_remote_chat_remembers_its_messages() {
    let (served, outside) = serve("");
    let nowhere = Project::empty();
    let mut chat = served.command(&nowhere, &["test-chat", "clerk", "--remote", "--user", "7"]);
    let said = Output::of(&mut chat, "one\ntwo\n/new\nthree\n")
        .exits(0)
        .stdout;
    assert_has(&said, &["You said one", "You said two", "You said three"]);
    let heard = |at: usize| column(&outside.server.requests()[at].json()["messages"], "content");
    assert_eq!(
        heard(1),
        json!(["You are the clerk.", "one", "You said one", "two"])
    );
    assert_eq!(heard(2), json!(["You are the clerk.", "three"]));
    let id = served.project.json(0, &["runs"])["runs"][0]["debugId"].take();
    let of_another = json!({"input": "Hi", "userId": 8, "previousId": id});
    served
        .admin
        .ask("POST /api/v1/agents/clerk/runs", &of_another)
        .is(400);
}

#[test]
fn a_wrong_address_or_token_is_explained() {
    let (mut served, _outside) = serve("");
    let proxy = Server::replying([Response::new(502, "<h1>Bad Gateway</h1>")]);
    for (name, value, code, part) in [
        ("TM_SERVER", "localhost:7420", 2, "not an http or https URL"),
        ("TM_SERVER", &proxy.url, 1, "Bad Gateway"),
        ("TM_TOKEN", "", 2, "TM_TOKEN is not"),
        ("TM_TOKEN", "tm_wrong", 2, "unknown, expired or revoked"),
    ] {
        let mut command = served.command(&served.project, &["agents", "list", "--json"]);
        let failed = Output::of(command.env(name, value), "").exits(code);
        assert_has(&failed.json()["error"], &[part]);
    }
    served.process.kill();
    let failed = served.tm(&served.project, &["agents", "list"]).exits(1);
    assert_has(&failed.stderr, &["did not answer"]);
}

#[test]
fn a_server_that_is_named_only_in_dotenv_is_pointed_out() {
    let project = Project::new("").with(".env", "TM_SERVER=http://127.0.0.1:1\nTM_TOKEN=tm_x\n");
    let said = project.tm(&["sync"]).exits(0).stderr;
    let parts = [
        "TM_SERVER is in .env",
        "TM_TOKEN is in .env",
        "this folder's own store",
    ];
    assert_has(&said, &parts);
}

#[test]
fn a_tool_that_was_never_published_says_to_sync() {
    let (served, _outside) = serve("");
    let laptop = Project::new("").with("tools/fresh.yaml", returning("1"));
    let output = served.tm(&laptop, &["test-tool", "fresh", "--remote"]);
    assert_has(&output.exits(2).stderr, &["tm sync"]);
}

#[test]
fn a_stranger_that_echoes_the_token_is_quoted_without_it() {
    let stranger =
        Server::start(|it| Response::json(200, json!({"saw": it.header("authorization")})));
    let folder = Project::empty();
    let mut command = folder.command(&["runs"]);
    command.envs([("TM_SERVER", &*stranger.url), ("TM_TOKEN", "tm_0123456789")]);
    assert_has(
        &Output::of(&mut command, "").exits(1).stderr,
        &["Bearer [redacted]"],
    );
}

#[test]
fn a_start_that_replaces_a_synced_revision_says_so() {
    let project = Project::new("").with("tools/a.yaml", returning("1"));
    project.tm(&["sync"]).exits(0);
    project.write("tools/a.yaml", returning("2"));
    let mut command = project.command(&["serve", "--json", "--listen", "127.0.0.1:0"]);
    let piped = std::process::Stdio::piped;
    let mut server = command.stdout(piped()).stderr(piped()).spawn().unwrap();
    std::io::Read::read_exact(server.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    server.kill().unwrap();
    let said = Output::from(server.wait_with_output().unwrap()).stderr;
    assert_has(&said, &["replaced revision 1", "tm revisions rollback"]);
}

//! Who hosts a session, and how others list, read, type into and stop it.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Project, Served, assert_has};

use crate::support::*;

#[test]
fn tm_mcp_hosts_a_session_that_its_tools_drive() {
    let project = workspace("", "obey");
    let mut mcp = host(&project);
    let id = ask_for(&mut mcp, json!({"agentId": "plain"}));
    let early = mcp.error(
        "send_session_input",
        json!({"sessionId": id, "text": "exit"}),
    );
    assert_has(&early, &["is pending"]);
    approve(&project, &id);
    shows(&project, &id, "ready");
    assert_eq!(
        column(&mcp.ok("list_sessions", json!({}))["sessions"], "state"),
        json!(["running"])
    );

    let line = "[ -t 0 ] && echo on a $TERM </dev/tty";
    let sent = mcp.ok("send_session_input", json!({"sessionId": id, "text": line}));
    let news = mcp.ok(
        "read_session",
        json!({"sessionId": id, "after": sent["version"], "waitSeconds": 100}),
    );
    assert!(news["version"].as_i64() > sent["version"].as_i64());
    shows(&project, &id, "on a xterm-256color");
    mcp.ok(
        "send_session_input",
        json!({"sessionId": id, "keys": "exit 3\r"}),
    );
    let session = ended(&mut mcp, &id);
    assert_eq!(
        (&session["state"], &session["exitCode"]),
        (&json!("exited"), &json!(3))
    );
    assert_has(&session["reason"], &["code 3"]);
    let row = &project.json(0, &["usage", "--by", "agent"])["rows"][0];
    assert_eq!(
        (&row["runs"], &row["usage"]["total_tokens"]),
        (&json!(1), &json!(0))
    );
    assert_eq!(mcp.ok("list_sessions", json!({}))["count"], 0);
    assert_eq!(mcp.ok("list_sessions", json!({"all": true}))["count"], 1);
    assert_has(
        &mcp.error("read_session", json!({"sessionId": "nope"})),
        &["Session not found"],
    );
}

#[test]
fn a_server_hosts_a_session_that_the_commands_drive_from_elsewhere() {
    let (served, elsewhere) = (Served::start(workspace("", "obey")), Project::empty());
    let tm = |code, args: &[&str]| served.tm(&elsewhere, args).exits(code);
    let id = text(&tm(0, &["call", "agents_spawn", "agentId=plain"]).json()["sessionId"]);
    tm(0, &["approvals", "approve", &id]);
    shows(&served.project, &id, "ready");
    assert_has(
        &tm(0, &["sessions"]).stdout,
        &[&id, "running", "token:root"],
    );
    assert_has(
        &tm(1, &["sessions", "wait", &id, "--timeout", "0"]).stderr,
        &["is running"],
    );
    tm(0, &["sessions", "send", &id, "seq 300; exit"]);
    tm(0, &["sessions", "wait", &id]);
    let lines: String = (51..=300).map(|it| format!("{it}\n")).collect();
    assert_eq!(tm(0, &["sessions", "read", &id, "-n", "250"]).stdout, lines);
}

#[test]
fn a_server_adopts_an_approved_session_whose_asker_has_gone() {
    let project = workspace("", "obey");
    let [left, killed] = [true, false].map(|leaves| {
        let mut mcp = host(&project);
        let id = ask_for(&mut mcp, json!({"agentId": "plain"}));
        toolmill_testkit::wait_until("it is the host", || scratch_folders(&project) == 1);
        if leaves {
            mcp.close();
        }
        id
    });
    assert_has(&approve(&project, &left)["warnings"], &["tm serve"]);
    assert_nothing_started(&project);
    let served = Served::start(project);
    shows(&served.project, &left, "ready");
    assert_eq!(read(&served.project, &killed)["state"], "pending");
    approve(&served.project, &killed);
    shows(&served.project, &killed, "ready");
    assert_eq!(starts(&served.project).len(), 2);
}

#[test]
fn a_host_that_only_slept_keeps_its_session() {
    let project = workspace("", "obey");
    let mut mcp = host(&project);
    let id = open(&project, &mut mcp, "plain");
    let files = project
        .path(".tm")
        .read_dir()
        .unwrap()
        .map(|it| it.unwrap().path());
    let file = files
        .into_iter()
        .find(|it| it.extension().is_some_and(|it| it == "db"))
        .unwrap();
    let store = rusqlite::Connection::open(file).unwrap();
    // Under the write lock, so that the host is not stopped while it holds that.
    store
        .execute_batch("BEGIN IMMEDIATE; UPDATE sessions SET seen_at = 0")
        .unwrap();
    let signal = |signal| kill_process(Pid::from_child(&mcp.child), signal).unwrap();
    signal(Signal::STOP);
    store.execute_batch("COMMIT").unwrap();
    let state = read(&project, &id)["state"].take();
    signal(Signal::CONT);
    assert_eq!(state, "running");
}

#[test]
fn a_throwaway_goes_with_its_session_and_its_trace_stays() {
    let project = workspace("", "call list_roles '{}' >/dev/null; obey");
    let mut mcp = host(&project);
    for kind in ["quick", "backlog", "team", "qa"] {
        let id = ask_for(&mut mcp, json!({"provider": "full", "kind": kind}));
        approve(&project, &id);
        shows(&project, &id, "ready");
        assert_eq!(
            mcp.ok("cleanup_sandbox", json!({"all": true}))["agentsDeleted"],
            0
        );
        assert_eq!(
            mcp.ok("get_agent", json!({"agentKey": kind}))["agent"]["kind"],
            kind
        );
        let stopped = mcp.ok("stop_session", json!({"sessionId": id}));
        assert_eq!(stopped["reason"], "It was stopped by user.");
        mcp.error("get_agent", json!({"agentKey": kind}));
        let trace = mcp.ok(
            "inspect_agent_debug",
            json!({"debugId": stopped["debugId"]}),
        );
        assert_eq!(
            column(&trace["toolCalls"], "tool"),
            json!(["tm__list_roles"])
        );
    }
}

#[test]
fn a_session_that_never_asked_for_our_tools_did_not_end_well() {
    let project = workspace("", "echo done");
    let mut mcp = host(&project);
    let id = ask_for(&mut mcp, json!({"agentId": "coder"}));
    approve(&project, &id);
    assert_has(
        &project.json(1, &["sessions", "wait", &id])["error"],
        &["never asked"],
    );
}

#[test]
fn only_so_many_sessions_are_live_however_many_ask_at_once() {
    let project = workspace("limits: {live_sessions: 2}\n", "obey");
    let mut hosts: Vec<_> = (0..5).map(|_| host(&project)).collect();
    let replies: Vec<Value> = std::thread::scope(|scope| {
        let ask = |mcp: &mut Mcp| mcp.call("agents_spawn", json!({"provider": "shell"}));
        let asking: Vec<_> = hosts
            .iter_mut()
            .map(|mcp| scope.spawn(move || ask(mcp)))
            .collect();
        asking.into_iter().map(|it| it.join().unwrap()).collect()
    });
    let (taken, refused): (Vec<_>, Vec<_>) =
        replies.iter().partition(|it| it["status"] == "success");
    assert_eq!(taken.len(), 2);
    refused
        .iter()
        .for_each(|it| assert_has(&it["error"], &["limits.live_sessions"]));
    assert_eq!(
        hosts[0].ok("list_agents", json!({"includeSandbox": true}))["count"],
        4
    );
    project.json(0, &["sessions", "stop", &text(&taken[0]["sessionId"])]);
    ask_for(&mut hosts[0], json!({"agentId": "plain"}));
}

#[test]
fn sessions_nest_only_so_deep() {
    let project = workspace("", r#"call agents_spawn '{"provider":"full"}'; obey"#);
    let mut mcp = host(&project);
    open(&project, &mut mcp, "coder");
    let inner = text(&waiting(&project)[0]["id"]);
    approve(&project, &inner);
    assert_has(&shows(&project, &inner, "ready"), &["limits.session_depth"]);
    let session = read(&project, &inner);
    assert_eq!(
        (&session["depth"], &session["author"]),
        (&json!(2), &json!("agent:coder"))
    );
    assert_eq!(waiting(&project).len(), 0);
}

#[test]
fn an_agent_reaches_only_its_own_sessions_and_never_types_for_itself() {
    let project = workspace("", "obey");
    let mut person = host(&project);
    let persons = open(&project, &mut person, "plain");
    let mut agent = Mcp::start(project.command(&["mcp"]).env("TM_AGENT_ID", "plain"));
    for tool in ["read_session", "wait_session", "stop_session"] {
        assert_has(
            &agent.error(tool, json!({"sessionId": persons})),
            &["only the sessions that it asked for"],
        );
    }
    let own = open(&project, &mut agent, "plain");
    assert_eq!(
        column(
            &agent.ok("list_sessions", json!({}))["sessions"],
            "sessionId"
        ),
        json!([own])
    );
    for id in [&persons, &own] {
        assert_has(
            &agent.error("send_session_input", json!({"sessionId": id, "text": "y"})),
            &["Ask the user"],
        );
    }
    let mut member = Mcp::start(&mut project.command(&["mcp", "--role", "member"]));
    assert_eq!(member.ok("list_sessions", json!({}))["count"], 2);
    assert_has(
        &member.error("read_session", json!({"sessionId": own})),
        &["Admin role required"],
    );
    assert_has(
        &member.error("agents_spawn", json!({"agentId": "plain"})),
        &["Admin role required"],
    );
}

#[test]
fn a_new_width_wraps_the_output_anew_and_uncovers_no_secret() {
    let secret = "sk-abcdefghijklmnopqrstuvwxyz0123456789";
    let settings =
        "services: {api: {base_url: 'http://127.0.0.1:1', auth: {bearer: '{{ secrets.KEY }}'}}}\n";
    let act = "printf '%0110d' 0; cat key; echo; printf '%0115dEND\\n' 0; obey";
    let project = workspace(settings, act)
        .with(".env", format!("KEY={secret}"))
        .with("key", secret);
    let served = Served::start(project);
    let (project, mut mcp) = (&served.project, host(&served.project));
    let id = open(project, &mut mcp, "plain");
    let before = text(&read(project, &id)["output"]);
    assert_has(&before, &["0[redacted]\n", "0END\n"]);
    for columns in [150, 100] {
        let route = format!("POST /api/v1/sessions/{id}/input");
        served.admin.ok(
            &route,
            &json!({"rows": 30, "columns": columns, "text": "stty size"}),
        );
        let output = shows(project, &id, &format!("30 {columns}"));
        assert!(
            output.starts_with(&format!("{before}\nstty size\n")),
            "{output}"
        );
        let whole = served
            .admin
            .get(&format!("/api/v1/sessions/{id}?screen=true"))
            .is(200)
            .json();
        assert!(!whole.to_string().contains("klmnop"), "{whole}");
    }
}

#[test]
fn an_agent_that_is_deactivated_or_deleted_loses_its_tools_within_its_session() {
    for (tool, args) in [
        (
            "update_agent",
            json!({"agentKey": "worker", "isActive": false}),
        ),
        ("delete_agent", json!({"agentKey": "worker"})),
    ] {
        let project = workspace("", "obey");
        save(&project, json!({"provider": "full"}));
        let mut mcp = host(&project);
        let id = open(&project, &mut mcp, "worker");
        mcp.ok(tool, args);
        let line = r#"call agents_save '{"name":"Ghost"}'"#;
        mcp.ok("send_session_input", json!({"sessionId": id, "text": line}));
        shows(&project, &id, "no tools any more");
        project.json(2, &["agents", "show", "ghost"]);
    }
}

//! `tm monitor`, `tm logs` and the stream of events.

use std::process::{Command, Stdio};

use serde_json::{Value, json};
use toolmill_testkit::{Output, Running, Served, assert_has};

use crate::support::{NOTHING, Outside, SECRET, column, echo, serve};

/// The command on the store itself, and through the server.
fn near_and_far(served: &Served, args: &[&str]) -> [Command; 2] {
    [
        served.project.command(args),
        served.command(&served.project, args),
    ]
}

fn monitor(mut command: Command) -> Running {
    let mut running = Running::start(&mut command);
    running.tells("Watching");
    running
}

#[test]
fn a_monitor_needs_no_server() {
    let outside = Outside::start();
    let project = outside.workspace("");
    let mut running = monitor(project.command(&["monitor"]));
    project.tm(&["test-tool", "send", "--dry-run"]).exits(0);
    assert_has(&running.line(), &["send", "user", "success (dry)"]);
    project.tm(&["test-chat", "clerk", "look"]).exits(0);
    assert_has(
        &running.line(),
        &["echo", "agent:clerk", r#"{"text":"looked"}"#],
    );
    assert_eq!(running.stop().exits(0).stdout, "");
}

#[test]
fn filters_choose_among_the_runs_of_every_process() {
    let (served, _outside) = serve("");
    echo(&served.admin, "first");
    served
        .project
        .tm(&["test-tool", "missing", "--user", "7"])
        .exits(1);
    (served.admin).ok("POST /api/v1/agents/clerk/runs", &json!({"input": "look"}));
    for (flags, tools) in [
        (&["--after", "0"][..], &["echo", "missing", "echo"][..]),
        (&["-n", "2"], &["missing", "echo"]),
        (&[], &[]),
        (&["-n", "9", "--tool", "e*"], &["echo", "echo"]),
        (&["-n", "9", "--agent", "clerk"], &["echo"]),
        (&["-n", "9", "--user", "7"], &["missing"]),
        (&["-n", "9", "--status", "error"], &["missing"]),
    ] {
        for command in near_and_far(&served, &[&["monitor", "--json"], flags].concat()) {
            let printed = monitor(command).stop().exits(0).stdout;
            let calls: Value = (printed.lines().map(|it| it.parse::<Value>().unwrap())).collect();
            assert_eq!(column(&calls, "tool"), json!(tools), "{flags:?}");
            for id in column(&calls, "debugId").as_array().unwrap() {
                served
                    .admin
                    .get(&format!("/api/v1/runs/{}", id.as_str().unwrap()))
                    .is(200);
            }
        }
    }
}

#[test]
fn followers_miss_and_repeat_nothing_across_restarts() {
    let (mut served, _outside) = serve("");
    let logs = ["logs", "-f", "--json", "--kind", "tool"];
    let mut followers = Vec::from(near_and_far(&served, &["monitor", "--json"]).map(monitor));
    followers.extend(near_and_far(&served, &logs).map(|mut it| Running::start(&mut it)));
    let mut hear = |texts: &[&str]| {
        for follower in &mut followers {
            texts
                .iter()
                .for_each(|it| assert_eq!(follower.json_line()["args"]["text"], *it));
        }
    };
    echo(&served.admin, "before");
    hear(&["before"]);
    for is_killed in [true, false] {
        match is_killed {
            true => served.process.kill(),
            false => drop(served.process.stop()),
        }
        served
            .project
            .tm(&["test-tool", "echo", "text=between"])
            .exits(0);
        served.start_again();
        echo(&served.admin, "after");
        hear(&["between", "after"]);
    }
    for mut follower in followers {
        assert_eq!(follower.stop().exits(0).stdout, "");
    }
}

#[test]
fn a_stream_resumes_from_its_last_event_however_far_back() {
    let (served, _outside) = serve("");
    let mut first = served
        .admin
        .begin("GET /api/v1/events/stream?kinds=tool")
        .events();
    let ready = first.next().unwrap().id.unwrap();
    drop(first);
    (0..510).for_each(|n| echo(&served.admin, &n.to_string()));
    let resuming = served.admin.with("last-event-id", &ready);
    let events = resuming
        .begin("GET /api/v1/events/stream?kinds=tool&after=0")
        .events();
    for (n, event) in events.filter(|it| it.name.is_none()).take(510).enumerate() {
        assert_eq!(event.data["args"]["text"], n.to_string());
        assert_eq!(event.id.unwrap(), event.data["cursor"].to_string());
    }
    for mut command in near_and_far(
        &served,
        &["logs", "--kind", "tool", "--after", "0", "--json"],
    ) {
        assert_eq!(Output::of(&mut command, "").json()["count"], 510);
    }
}

#[test]
fn a_revoked_follower_ends() {
    let (served, _outside) = serve("");
    let mut running = monitor(served.command(&served.project, &["monitor"]));
    served.project.tm(&["token", "revoke", "root"]).exits(0);
    assert_has(&running.output().exits(2).stderr, &["revoked"]);
}

#[test]
fn a_closed_pipe_ends_quietly_and_a_full_disk_does_not() {
    let (served, _outside) = serve("");
    echo(&served.admin, "one");
    for args in [&["logs"][..], &["logs", "-f"], &["monitor", "-n", "1"]] {
        for mut command in near_and_far(&served, args) {
            let (reader, writer) = std::io::pipe().unwrap();
            drop(reader);
            let mut run = |stdout: Stdio| Output::from(command.stdout(stdout).output().unwrap());
            assert!(!run(writer.into()).exits(0).stderr.contains("error"));
            if cfg!(target_os = "linux") {
                let full = std::fs::File::create("/dev/full").unwrap();
                assert_has(&run(full.into()).exits(1).stderr, &["cannot be written"]);
            }
        }
    }
}

#[test]
fn secrets_are_redacted_and_control_characters_are_inert() {
    let (served, _outside) = serve("");
    let text = format!("!{SECRET}\u{1b}[2J\u{9b}\u{202e}\r\nforged line");
    let body = json!({"args": {"text": text}, "userId": "a\u{1b}]0;b\nc"});
    served
        .admin
        .ask("POST /api/v1/tools/echo/runs", &body)
        .is(422);
    let logs = near_and_far(&served, &["logs", "--kind", "tool"])
        .map(|mut it| (Output::of(&mut it, ""), 1));
    let monitors = near_and_far(&served, &["monitor", "-n", "1"]).map(|it| (monitor(it).stop(), 2));
    for (Output { stdout, .. }, lines) in logs.into_iter().chain(monitors) {
        assert_has(&stdout, &["[redacted]", "[2J"]);
        assert_eq!(stdout.lines().count(), lines, "{stdout}");
        assert!(
            !stdout.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']),
            "{stdout:?}"
        );
    }
    assert!(!served.project.stored_text().contains(SECRET));
}

#[test]
fn who_changed_what_is_on_record() {
    let (served, _outside) = serve("");
    let holder = |fields| served.stranger().with_token(&served.new_token(fields));
    let ada = holder(json!({"name": "ada", "role": "admin"}));
    let bot = holder(json!({"name": "bot", "role": "admin", "agent": "clerk"}));
    ada.ok(
        "POST /api/v1/agents",
        &json!({"name": "Pal", "customSystemPrompt": "Private words"}),
    );
    let proposal = bot.ok(
        "POST /api/v1/agents/pal/prompt",
        &json!({"systemPrompt": "Private too"}),
    );
    let id = proposal["versionId"].as_str().unwrap();
    ada.ok(
        &format!("POST /api/v1/approvals/{id}/decision"),
        &json!({"approve": false}),
    );
    echo(&ada, "no change");
    ada.ok("DELETE /api/v1/tokens/bot", NOTHING);
    let log = served.project.json(0, &["logs", "--changes"]);
    let line = |it: &Value| {
        ["actor", "kind", "action"]
            .map(|name| it[name].as_str().unwrap())
            .join(" ")
    };
    assert_eq!(
        Vec::from_iter(log["events"].as_array().unwrap().iter().map(line)),
        [
            "user token created",
            "user revision published",
            "token:root token created",
            "token:root token created",
            "token:ada agent created",
            "agent:clerk approval pending",
            "token:ada approval rejected",
            "token:ada token revoked",
        ]
    );
    assert!(!log.to_string().contains("Private"));
}

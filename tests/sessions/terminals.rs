//! `tm spawn` and `tm attach` on a real terminal.

use std::process::Command;

use serde_json::json;
use toolmill_terminal::{Screen, Size};
use toolmill_testkit::{Output, Project, Served, assert_has, wait_until};

use crate::support::*;
use crate::tty::Tty;

const DETACH: &str = "\x1d";

fn tty(project: &Project, args: &[&str]) -> Tty {
    Tty::open(|args| project.command(args), args)
}

#[test]
fn spawn_gives_this_terminal_and_its_ctrl_c_to_the_cli() {
    let act = "trap 'echo caught' INT; tools; echo ready; until read -r line; do :; done; stty size; echo \"got $line\"";
    let project = workspace("", act);
    let mut tty = tty(&project, &["spawn", "coder", "Fix it"]);
    tty.sees("ready");
    tty.types("\x03");
    tty.sees("caught");
    tty.types("bye\r");
    tty.exits(0);
    assert_has(&tty.screen.text(), &["30 160", "got bye", "debugId"]);
    assert_eq!(starts(&project)[0].args.last().unwrap(), "Fix it");
}

#[test]
fn spawn_asks_before_it_uses_unapproved_values_and_takes_only_a_yes() {
    let project = workspace("", "echo done");
    save(
        &project,
        json!({"cliOptions": ["--first"], "envVars": {"MODE": "a b"}}),
    );
    Output::of(&mut project.command(&["spawn", "worker"]), "y\n").exits(2);
    for (answer, code) in [("\r", 2), ("no\r", 2), ("\x04", 2), ("y\r", 0)] {
        let mut tty = tty(&project, &["spawn", "worker"]);
        tty.sees("[y/N]");
        assert_has(&tty.screen.text(), &["--first", "MODE='a b'"]);
        assert_nothing_started(&project);
        tty.types(answer);
        tty.exits(code);
    }
    tty(&project, &["spawn", "worker"]).exits(0);
    assert_eq!(starts(&project).len(), 2);
}

#[test]
fn a_yes_that_was_typed_before_the_question_is_no_answer() {
    let project = workspace("", "echo done");
    save(&project, json!({"cliOptions": ["--first"]}));
    let mut tty = Tty::open_after("y\r", |args| project.command(args), &["spawn", "worker"]);
    tty.sees("[y/N]");
    tty.types("n\r");
    tty.exits(2);
    assert_nothing_started(&project);
}

#[test]
fn a_yes_does_not_cover_what_changed_while_the_question_stood() {
    let project = workspace("", "echo done");
    save(&project, json!({"cliOptions": ["--first"]}));
    let mut tty = tty(&project, &["spawn", "worker"]);
    tty.sees("[y/N]");
    patch(&project, json!({"cliOptions": ["--second"]}));
    tty.types("y\r");
    tty.exits(2);
    assert_nothing_started(&project);
}

#[test]
fn the_printed_command_starts_nothing_and_a_shell_runs_it_the_same() {
    let project = workspace(
        "",
        r#"call agents_save '{"agentId":"worker","name":"Free"}'"#,
    );
    let options = ["it's", "$(id) *", ""];
    save(
        &project,
        json!({"provider": "full", "cliOptions": options, "envVars": {"MODE": "a \"b\""}}),
    );
    let printed = project.json(0, &["spawn", "worker", "Fix it", "--print"]);
    assert_nothing_started(&project);
    assert_eq!(waiting(&project).len(), 0);

    let mut shell = Command::new("/bin/sh");
    let ran = Output::of(
        shell
            .env_clear()
            .args(["-c", &text(&printed["commandLine"])]),
        "",
    );
    assert_has(&ran.exits(0).stdout, &["its own record"]);
    let start = &starts(&project)[0];
    assert_eq!(
        json!(start.args),
        json!(printed["command"].as_array().unwrap()[1..])
    );
    assert_eq!(start.args[..3], options);
    assert_eq!(start.variables["MODE"], "a \"b\"");
}

#[test]
fn spawn_against_a_server_asks_then_attaches_to_a_session_there() {
    let (served, elsewhere) = (Served::start(workspace("", "obey")), Project::empty());
    let printed = served
        .tm(&elsewhere, &["spawn", "plain", "--print"])
        .exits(0);
    assert_has(&printed.stdout, &["bin/standin"]);
    served.tm(&elsewhere, &["spawn", "plain"]).exits(2);
    let asked = || {
        let mut tty = Tty::open(|args| served.command(&elsewhere, args), &["spawn", "plain"]);
        tty.sees("[y/N]");
        tty
    };
    let mut tty = asked();
    tty.types("n\r");
    tty.exits(2);
    assert_eq!(served.project.json(0, &["sessions"])["count"], 0);
    assert_nothing_started(&served.project);

    let mut tty = asked();
    tty.types("y\r");
    tty.sees("ready");
    tty.types("echo $((6 * 7)); exit\r");
    tty.exits(0);
    assert_has(&tty.screen.text(), &["\n42", "has exited"]);
}

#[test]
fn attach_types_resizes_and_detaches() {
    let project = workspace(
        "",
        r"printf '\033[?25l\033[?2004h'; trap 'stty size' WINCH; echo ready; while :; do read -r line && eval $line; done",
    );
    let mut mcp = host(&project);
    let id = open(&project, &mut mcp, "plain");
    assert_has(
        &project.tm(&["attach", &id]).exits(2).stderr,
        &["needs a terminal"],
    );
    let mut first = tty(&project, &["attach", &id]);
    first.sees("30 160");
    first.types("echo é$((6 + 7))\r");
    first.sees("é13");
    first.resize(Size::new(20, 90));
    first.sees("20 90");
    first.types(DETACH);
    first.exits(0);
    assert_has(&first.screen.text(), &["Detached"]);

    let mut second = tty(&project, &["attach", &id]);
    second.sees("é13");
    project.json(0, &["sessions", "stop", &id]);
    second.exits(1);
    assert_has(&second.screen.text(), &["stopped by user"]);
}

#[test]
fn attach_waits_for_approval_and_ends_when_the_host_dies() {
    let project = workspace("", "obey");
    let mut mcp = host(&project);
    let id = ask_for(&mut mcp, json!({"agentId": "plain"}));
    let mut tty = tty(&project, &["attach", &id]);
    tty.sees("Waiting");
    approve(&project, &id);
    tty.sees("ready");
    drop(mcp);
    tty.exits(1);
    assert_has(&tty.screen.text(), &["hosted it died"]);
}

#[test]
fn a_program_gets_answers_from_its_terminal_and_can_be_stopped_while_it_floods() {
    let act = r"stty -icanon -echo; printf '\033[6n'; dd bs=1 count=6 2>/dev/null >answer; touch asked; yes";
    let project = workspace("", act);
    let mut mcp = host(&project);
    let id = ask_for(&mut mcp, json!({"agentId": "plain"}));
    approve(&project, &id);
    wait_until("it has its answer", || project.path("asked").exists());
    assert_eq!(project.read("answer"), "\x1b[1;1R");
    shows(&project, &id, "y\ny\n");
    assert_eq!(
        mcp.ok("stop_session", json!({"sessionId": id}))["state"],
        "exited"
    );
}

#[test]
fn no_output_and_no_resize_breaks_a_screen() {
    let pieces = [
        "漢字",
        "é",
        "e\u{301}",
        "x",
        "\r\n",
        "\t",
        "\x08",
        "\x1b[K",
        "\x1b[1K",
        "\x1b[3@",
        "\x1b[2P",
        "\x1b[2X",
        "\x1b[99C",
        "\x1b[99B",
        "\x1b[H",
        "\x1b7",
        "\x1b8",
        "\x1b[2;9r",
        "\x1bM",
        "\x1b[?1049h",
        "\x1b[?1049l",
    ];
    let (mut screen, mut state) = (Screen::new(Size::default()), 1_u64);
    let mut next = |below: usize| {
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (state >> 33) as usize % below
    };
    for _ in 0..3000 {
        for _ in 0..next(20) {
            screen.show(pieces[next(pieces.len())].as_bytes());
        }
        screen.resize(Size::new(next(12) as u32, next(12) as u32), str::to_owned);
        Screen::of_picture(screen.size(), &screen.picture());
    }
    screen.show(b"\x1bcstill here");
    assert_has(&screen.text(), &["still here"]);
}

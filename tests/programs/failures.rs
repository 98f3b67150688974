//! Programs that go wrong, and files that describe one wrongly.

use toolmill_testkit::{Output, Running, assert_has, is_running, wait_until};

use crate::support::{BY_SERVICE, Setup};

const START: &str = "import subprocess, time\nopen(f'{os.getpid()}.pid', 'w')\nprint('last words', file=sys.stderr)\n";
const CHILD: &str = "child = subprocess.Popen(['sleep', '100'], start_new_session=True)\nopen(f'{child.pid}.pid', 'w')\n";

#[test]
#[ignore = "checks/programs runs it"]
fn a_program_that_goes_wrong_fails_its_case_and_leaves_nothing() {
    for (code, limit, words) in [
        ("sys.exit(3)", "", "exited with 3"),
        ("os.abort()", "", "the signal 6"),
        ("time.sleep(100)", "model_timeout: 5s", "no answer within 5"),
        (
            "while True: print('x' * 1000)",
            "response_size: 1MiB",
            "more than 1 MiB of output",
        ),
        ("print('done')", "", "left processes running"),
    ] {
        let setup = Setup::new(BY_SERVICE).script(&format!("{START}{CHILD}{code}"));
        setup.settings(&format!("limits: {{{limit}}}\n"));
        setup.case("input: hi, expect: {error: false}");
        assert_has(&setup.tm(&["test"]).exits(1).stdout, &[words, "last words"]);
        let ids = setup.process_ids();
        assert!(
            ids.len() == 2 && !ids.iter().any(|id| is_running(id)),
            "{code}"
        );
    }
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_program_goes_when_tm_is_killed() {
    let setup = Setup::new(BY_SERVICE).script(&format!("{START}{CHILD}time.sleep(100)"));
    let mut running =
        Running::start(&mut setup.command(&["test-chat", "support", "hi", "--dry-run"]));
    wait_until("both have started", || setup.process_ids().len() == 2);
    wait_until("the run is stored", || {
        setup.json(0, &["runs"])["runs"][0].is_object()
    });
    running.kill();
    wait_until("both have gone", || {
        !setup.process_ids().iter().any(|id| is_running(id))
    });
    let run = &setup.json(0, &["runs"])["runs"][0];
    assert_has(
        &setup.json(2, &["resume", run["debugId"].as_str().unwrap()])["error"],
        &["it runs a program"],
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_message_stays_text() {
    let setup = Setup::new(BY_SERVICE).script("print(sys.argv[1:])");
    let text = "- $(touch x) {{ env.HOME }}; 'a'";
    assert_has(
        &setup
            .tm(&["test-chat", "support", "--", text])
            .exits(0)
            .stdout,
        &[text],
    );
    assert_has(
        &setup
            .tm(&["test-chat", "support", "--", "--delete-all"])
            .exits(2)
            .stderr,
        &["for an option"],
    );
    let long = Output::of(
        &mut setup.command(&["test-chat", "support", "-"]),
        &"a".repeat(200_000),
    );
    assert_has(&long.exits(2).stderr, &["on stdin"]);
    setup.case("input: \"a\\0b\", expect: {error: false}");
    assert_has(&setup.json(1, &["test"]).to_string(), &["NUL"]);
    setup.program("command: [wc, -c]");
    let output = Output::of(
        &mut setup.command(&["test-chat", "support", "-"]),
        &"a".repeat(200_000),
    );
    assert_eq!(output.exits(0).stdout, "200000\n");
}

#[test]
#[ignore = "checks/programs runs it"]
fn mistakes_in_the_file_are_named() {
    let setup = Setup::new("command: [no-such-program]");
    assert_has(
        &setup.tm(&["test-chat", "support", "hi"]).exits(2).stderr,
        &["'no-such-program' is not on the PATH"],
    );
    for (program, words) in [
        ("env: {A: b}", "`command` is missing"),
        (
            "command: ['{{ input }}']",
            "a caller would choose the program",
        ),
        ("command: [a], services: {URL: biling}", "billing"),
        ("command: [a], provider: local", "is no API"),
        ("command: [a], allow: [localhost]", "HOST:PORT"),
        ("command: [a], reads: [POST /search]", "POST billing/search"),
        ("command: [a, '{{ port }}']", "cannot read `port`"),
        ("start: [a], request: {path: /}", "not told its port"),
        (
            "start: [a, '{{ port }}'], request: {url: 'https://example.com/'}",
            "not the address of the service",
        ),
    ] {
        setup.program(program);
        let output = setup.tm(&["check"]).exits(2);
        assert_has(
            &(output.stdout + &output.stderr),
            &["agents/support.md", words],
        );
    }
}

#[test]
fn a_callers_text_never_runs_as_code() {
    let setup = Setup::new(BY_SERVICE);
    for (program, words) in [
        (
            "command: [sh, -c, 'echo {{ input }}']",
            r#"sh, "{{ input }}"]"#,
        ),
        (
            "command: [env, bash, -lc, '{{ messages }}']",
            "would run as code",
        ),
        ("command: [node, '--eval={{ input }}']", "would run as code"),
        ("command: [a, '--{{ input }}']", "would choose the option"),
        (
            "start: [sh, -c, 'a {{ port }} {{ user.id }}'], request: {path: /}",
            r#"sh, "{{ user.id }}"]"#,
        ),
    ] {
        setup.program(program);
        let output = setup.tm(&["check"]).exits(2);
        assert_has(&(output.stdout + &output.stderr), &[words]);
        setup.tm(&["test-chat", "support", "hi"]).exits(2);
    }
    setup.program("start: [sh, -c, 'a {{ port }}'], request: {path: /}");
    setup.tm(&["check"]).exits(0);
    setup.program(r#"command: [sh, -c, 'echo "$1"', sh, '{{ input }}']"#);
    let output = setup.tm(&["test-chat", "support", "it's $HOME"]).exits(0);
    assert_eq!(output.stdout, "it's $HOME\n");
}

#[test]
fn only_dashes_right_before_a_message_let_it_look_like_an_option() {
    let setup = Setup::new("command: [env, '--', sh, show.sh, '{{ input }}']");
    setup.project.write("show.sh", r#"echo "$@""#);
    let chat = || setup.tm(&["test-chat", "support", "--", "--all"]);
    assert_has(&chat().exits(2).stderr, &["for an option"]);
    setup.program("command: [env, '--', sh, show.sh, '--', '{{ input }}']");
    assert_eq!(chat().exits(0).stdout, "-- --all\n");
}

#[test]
fn a_program_is_given_no_variable_of_tms_own() {
    for keys in ["env: {TM_TOKEN: x}", "services: {TM_TOKEN: billing}"] {
        let output = Setup::new(&format!("command: [a], {keys}"))
            .tm(&["check"])
            .exits(2);
        assert_has(
            &(output.stdout + &output.stderr),
            &["TM_TOKEN is Toolmill's own credential"],
        );
    }
}

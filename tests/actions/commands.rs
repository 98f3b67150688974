//! Tools that run a program.

use serde_json::{Value, json};
use toolmill_testkit::{Output, Project, Running, assert_has, is_running, wait_until};

use crate::support::*;

/// A workspace whose tool `t` has `command`.
fn with_command(command: &str) -> Project {
    Project::new("").with("tools/t.yaml", tool(&format!("command: {command}")))
}

/// A workspace whose tool `t` prints each of its arguments in brackets.
fn with_arguments(arguments: &str) -> Project {
    with_command(&format!("{{run: [/bin/sh, show.sh, {arguments}]}}"))
        .with("show.sh", "printf '<%s>' \"$@\"")
}

#[test]
fn each_value_is_one_argument_and_no_shell_reads_it() {
    let project = with_arguments(
        "'{{ args.a }}', '--n={{ args.n }}', [--tag, '{{ args.tag }}'], '{{ args.list }}'",
    );
    let text = "x y; $(touch made) 'q' *\n{{ env.HOME }}";
    let all = call(
        &project,
        0,
        "t",
        json!({"a": text, "n": -1, "tag": "", "list": ["p q", 2]}),
    );
    assert_eq!(all["result"], format!("<{text}><--n=-1><--tag><><p q><2>"));
    assert!(!project.path("made").exists());
    assert_eq!(
        call(&project, 0, "t", json!({"a": "a", "n": 1, "list": "z"}))["result"],
        "<a><--n=1><z>"
    );
    assert_has(
        &call(&project, 2, "t", json!({"n": 1}))["error"],
        &["{{ args.a }}", "has no value"],
    );
}

#[test]
fn a_value_cannot_become_an_option() {
    for arguments in [
        "'{{ args.a }}'",
        "'{{ args.none | default(\"\") }}{{ args.a }}'",
        "[-x, '{{ args.a }}']",
        "'{{ [\"b\", args.a] }}'",
        "['--', '{{ args.none }}'], '{{ args.a }}'",
        "'--', ls, '{{ args.a }}'",
    ] {
        for value in [json!("--force"), json!("-"), json!(-9), json!("@options")] {
            let refused = call(&with_arguments(arguments), 2, "t", json!({"a": value}));
            assert_has(&refused["error"], &["could take it for an option"]);
        }
    }
    let project = with_arguments("['{{ \"--all\" if args.all else none }}'], '--', '{{ args.a }}'");
    assert_eq!(
        call(&project, 0, "t", json!({"all": true, "a": "-f"}))["result"],
        "<--all><--><-f>"
    );
    assert_eq!(
        call(&project, 0, "t", json!({"all": false}))["result"],
        "<-->"
    );
}

#[test]
fn a_file_that_lets_a_caller_choose_the_program_an_option_or_code_is_refused() {
    for (run, said) in [
        ("['{{ args.a }}']", "choose the program"),
        ("[ls, '--{{ args.a }}']", "choose the option"),
        ("[/bin/bash, -ec, 'echo {{ args.a }}']", "run as code"),
        (
            "[env, python3.11, -c, 'print({{ args.a }})']",
            "run as code",
        ),
        (
            "[bash, -euo, pipefail, -c, 'echo {{ args.a }}']",
            "run as code",
        ),
        ("[bash, -cx, 'echo {{ args.a }}']", "run as code"),
        ("[bash, -c, -x, 'echo {{ args.a }}']", "run as code"),
        (
            "[python3, -W, ignore, -I, -c, '{{ args.a }}']",
            "run as code",
        ),
        ("[node, -r, dotenv, -e, '{{ args.a }}']", "run as code"),
        ("[node, '--eval=f({{ args.a }})']", "run as code"),
        ("[php, -r, '{{ args.a }}']", "run as code"),
        ("ls -l", "list"),
        ("[]", "`run` is missing"),
    ] {
        let project = with_command(&format!("{{run: {run}}}"));
        assert_has(
            &call(&project, 2, "t", json!({"a": "x"}))["error"],
            &["tools/t.yaml", said],
        );
    }
}

#[test]
fn it_gets_its_input_and_only_the_variables_that_are_named() {
    let project = with_command(
        "{run: [/bin/sh, -c, '/bin/cat; /usr/bin/env >&2; echo \"$KEY\" >seen'], stdin: '{{ args }}', env: {KEY: '{{ secrets.KEY }}'}}",
    );
    project.write(".env", "KEY=k3y-0123456789\nOTHER=in-the-file");
    let args: Value = r#"{"id": 123456789012345678901234567890}"#.parse().unwrap();
    let mut command = project.command(&[
        "test-tool",
        "t",
        "--args",
        &args.to_string(),
        "--verbose",
        "--json",
    ]);
    let output = Output::of(command.env("AMBIENT", "in-the-process"), "").exits(0);
    assert_eq!(
        (&output.json()["result"], project.read("seen").trim()),
        (&args, "k3y-0123456789")
    );
    assert_has(&output.stdout, &["HOME=", "KEY=[redacted]"]);
    for hidden in ["k3y-", "in-the-file", "in-the-process"] {
        assert!(
            !(output.stdout.clone() + &project.stored_text()).contains(hidden),
            "{hidden}"
        );
    }
}

#[test]
fn a_failure_has_its_code_and_the_end_of_stderr() {
    let script = "{run: [/bin/sh, -c, 'echo partial; echo No such order >&2; exit 3']";
    assert_has(
        &call(&with_command(&format!("{script}}}")), 1, "t", json!({}))["error"],
        &["code 3: No such order"],
    );
    assert_eq!(
        call(
            &with_command(&format!("{script}, ok_codes: [3]}}")),
            0,
            "t",
            json!({})
        )["result"],
        "partial\n"
    );
    assert_has(
        &call(&with_command("{run: [no-such-program]}"), 1, "t", json!({}))["error"],
        &["no-such-program", "PATH"],
    );
    assert_has(
        &call(
            &with_arguments("'{{ args.a }}'"),
            1,
            "t",
            json!({"a": "a\0b"}),
        )["error"],
        &["NUL"],
    );
}

#[test]
fn no_child_is_left_however_it_ends() {
    let child = "(trap '' TERM; exec /usr/bin/setsid /bin/sleep 600) & echo $! >child";
    for (rest, code, said) in [
        ("echo done", 0, "done"),
        ("wait", 1, "took more than 1s"),
        ("/usr/bin/yes", 1, "wrote more than"),
    ] {
        let project = with_command("{run: [/bin/sh, job.sh], timeout: 1s}")
            .with("job.sh", format!("{child}\n{rest}"));
        project.write("tm.yaml", "limits: {response_size: 1MiB}");
        if said != "took more than 1s" {
            project.write("tools/t.yaml", tool("command: {run: [/bin/sh, job.sh]}"));
        }
        assert_has(&call(&project, code, "t", json!({})), &[said]);
        assert!(!is_running(project.read("child").trim()), "{rest}");
    }
    let project =
        with_command("{run: [/bin/sh, job.sh]}").with("job.sh", format!("{child}\n: >ready; wait"));
    let mut running = Running::start(&mut project.command(&["test-tool", "t"]));
    wait_until("it has a child", || project.path("ready").exists());
    running.kill();
    wait_until("the child has gone", || {
        !is_running(project.read("child").trim())
    });
}

#[test]
fn a_dry_run_starts_only_a_command_that_says_that_it_reads() {
    let project = with_command("{run: [/usr/bin/touch, made]}");
    assert_eq!(
        project.json(0, &["test-tool", "t", "--dry-run"])["result"],
        json!({"dry_run": true})
    );
    assert!(!project.path("made").exists());
    project.write(
        "tools/t.yaml",
        tool("effect: read\ncommand: {run: [/bin/echo, '42']}"),
    );
    assert_eq!(
        project.json(0, &["test-tool", "t", "--dry-run"])["result"],
        42
    );
}

#[test]
fn a_value_after_the_code_or_the_script_is_an_ordinary_argument() {
    for start in [
        "bash, -euo, pipefail, -c, 'printf \"<%s>\" \"$1\"', bash",
        "sh, -e, show.sh",
    ] {
        let project = with_command(&format!("{{run: [{start}, '{{{{ args.a }}}}']}}"))
            .with("show.sh", "printf '<%s>' \"$@\"");
        assert_eq!(
            call(&project, 0, "t", json!({"a": "a; b"}))["result"],
            "<a; b>"
        );
    }
}

#[test]
fn a_hash_stays_text_and_a_program_that_is_stopped_is_quoted() {
    let result = |text: &str| {
        call(
            &with_command("{run: [printf, '{{ args.a }}']}"),
            0,
            "t",
            json!({"a": text}),
        )["result"]
            .take()
    };
    assert_eq!(
        [result("12345e67"), result("42")],
        [json!("12345e67"), json!(42)]
    );
    let project = with_command("{run: [sh, -c, 'echo locked >&2; sleep 600'], timeout: 3s}");
    assert_has(
        &call(&project, 1, "t", json!({}))["error"],
        &["took more than 3s", "It had said: locked"],
    );
}

#[test]
fn output_in_another_encoding_is_text_and_other_bytes_are_kept() {
    let project = with_command("{run: [cat, printed]}");
    let result = |bytes: &[u8]| {
        std::fs::write(project.path("printed"), bytes).unwrap();
        call(&project, 0, "t", json!({}))["result"].take()
    };
    assert_eq!(result(b"Le caf\xe9 est ferm\xe9."), "Le café est fermé.");
    assert_eq!(result(b"\xff\x00\x01")["base64"], "/wAB");
}

#[test]
fn a_hook_sees_the_headers_of_a_stub_in_lower_case() {
    let project = with_command("{run: [/bin/false]}");
    project.append(
        "tools/t.yaml",
        "\ndry_run_response: {headers: {X-Id: '7'}}\npostprocess: return response.headers\n",
    );
    let reply = project.json(0, &["test-tool", "t", "--dry-run"]);
    assert_eq!(reply["result"], json!({"x-id": "7"}));
}

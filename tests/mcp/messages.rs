//! What may be on the wire, in either direction.

use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Output, assert_has};

use crate::support::*;

/// A call of `sendInvoice` with its id last, where the TypeScript clients put it.
fn sending(data: &str, id: u64) -> String {
    format!(
        r#"{{"method":"tools/call","params":{{"name":"sendInvoice","arguments":{{"id":0,"data":{data}}}}},"jsonrpc":"2.0","id":{id}}}"#
    )
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

#[test]
fn numbers_keep_every_digit() {
    let (project, api) = setup();
    let numbers = "[18446744073709551616,-9223372036854775809,1234567890123456789012345678901234567890123,19.90,0.1234567890123456789012345]";
    let args = json!({"data": numbers.parse::<Value>().unwrap()});

    let run = serve(&project, &[]).ok("test_tool", json!({"tool": "sendInvoice", "args": args}));
    assert_eq!(run["args"]["data"].to_string(), numbers);
    result(
        &mut serve(&project, &["--tools"]),
        "tools/call",
        tool_call("sendInvoice", args),
    );
    let bodies: Vec<_> = api.requests().iter().map(|it| it.text()).collect();
    assert_eq!(bodies, vec![format!(r#"{{"data":{numbers}}}"#); 2]);
}

#[test]
fn garbage_is_refused_and_the_server_goes_on() {
    let (project, _api) = setup();
    let mut mcp = Mcp::spawn(&mut project.command(&["mcp"]));
    let garbage = [
        ("hello", -32700),
        (r#"{"jsonrpc":"2.0","#, -32700),
        ("]]}\"\\", -32700),
        ("\0\u{1b}[0m", -32700),
        ("42", -32600),
        ("{}", -32600),
        (r#"[{"jsonrpc":"2.0","id":1,"method":"ping"}]"#, -32600),
        (r#"{"jsonrpc":"2.0","id":1.5,"method":"ping"}"#, -32600),
    ];
    // Both before the handshake and after it.
    for (method, params) in [("initialize", hello("2025-11-25")), ("ping", json!({}))] {
        for (text, code) in garbage {
            mcp.write_line(text);
            let refusal = mcp.receive(|_| true).unwrap();
            assert_eq!(
                (refusal.get("id"), &refusal["error"]["code"]),
                (None, &json!(code)),
                "{text}"
            );
        }
        result(&mut mcp, method, params);
    }
}

#[test]
fn what_is_no_request_gets_no_answer() {
    let (project, _api) = setup();
    let mut mcp = Mcp::spawn(&mut project.command(&["mcp"]));
    for text in [
        "",
        " \r",
        r#"{"jsonrpc":"2.0","id":1,"result":{}}"#,
        r#"{"jsonrpc":"2.0","error":{"code":-32700,"message":"An echo"}}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/unheard_of"}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":7}"#,
    ] {
        mcp.write_line(text);
    }
    // As PowerShell would send it.
    mcp.write_line(&format!(
        "\u{feff}{}\r",
        line(9, "initialize", hello("2025-11-25"))
    ));
    assert!(answer_to(&mut mcp, 9)["result"].is_object());
    assert_eq!(mcp.close(), Some(0));
    assert_eq!(mcp.receive(|_| true), None);
}

#[test]
fn a_request_that_cannot_be_read_is_refused_under_its_id() {
    let (project, api) = setup();
    let mut mcp = serve(&project, &["--tools"]);
    let huge = format!(r#""\"}}\\{}""#, "x".repeat(17 << 20));
    let dense = format!("[{}0]", "0,".repeat(1 << 20));
    for (text, code, hint) in [
        (sending(&huge, 50), -32600, "16 MiB"),
        (sending(&dense, 50), -32600, "1048576 JSON values"),
        (sending(&nested(200), 50), -32700, "128 deep"),
        (sending(&nested(1_000_000), 50), -32700, "128 deep"),
        (sending(r#""half an emoji: \ud83d""#, 50), -32700, "Unicode"),
        (sending("NaN", 50), -32700, "column"),
        (line(50, "tools/call", json!([])), -32600, "`params`"),
        (
            r#"{"id":50,"method":"ping"}"#.to_owned(),
            -32600,
            "`jsonrpc`",
        ),
        (line(50, "tools/call", json!({})), -32602, "tools/call"),
        (
            line(50, "resources/list", json!({})),
            -32601,
            "resources/list",
        ),
    ] {
        mcp.write_line(&text);
        let refusal = answer_to(&mut mcp, 50);
        assert_eq!(refusal["error"]["code"], code, "{refusal}");
        assert_has(&refusal["error"]["message"], &[hint]);
    }
    assert_eq!(api.requests().len(), 0);
}

#[test]
fn large_and_deep_arguments_within_the_limits_arrive_whole() {
    let (project, api) = setup();
    let mut mcp = serve(&project, &["--tools"]);
    for data in [format!("\"{}\"", "é".repeat(1 << 20)), nested(120)] {
        mcp.write_line(&sending(&data, 50));
        assert_eq!(answer_to(&mut mcp, 50)["result"]["isError"], false);
        assert!(api.requests().last().unwrap().text() == format!(r#"{{"data":{data}}}"#));
        let runs = project.json(0, &["call", "list_runs"]);
        let trace = project.tm(&["inspect", runs["runs"][0]["debugId"].as_str().unwrap()]);
        assert_has(&trace.exits(0).stdout, &["sendInvoice"]);
    }
}

#[test]
fn stdout_carries_only_json_rpc_whatever_there_is_to_warn_of() {
    let (project, _api) = setup();
    project.write("tools/broken.yaml", "description: [");
    project.write("agents/broken.md", "---\ntool: []\n---\n");
    project.write(
        "tools/noisy.yaml",
        "description: Logs\nhandler: console.log('one'); ctx.log('two'); return {}",
    );
    // A file in the store's place makes every run end with a warning.
    project.write(".tm", "");
    for (flag, call, warning) in [
        (
            "--json",
            tool_call("test_tool", json!({"tool": "noisy"})),
            "not stored",
        ),
        (
            "--tools",
            tool_call("noisy", json!({})),
            "tools/broken.yaml",
        ),
    ] {
        let request = line(1, "tools/call", newest(call));
        let output = Output::of(&mut project.command(&["mcp", flag]), &request).exits(0);
        assert_eq!(output.json()["result"]["isError"], false, "{output:?}");
        assert_has(&output.stderr, &[warning]);
    }
}

#[test]
fn a_server_that_cannot_start_says_why_on_stderr() {
    let project = toolmill_testkit::Project::empty();
    let output = project.tm(&["mcp", "--json"]).exits(2);
    assert_eq!(output.stdout, "");
    assert_has(&output.stderr, &["tm.yaml", "tm init"]);
}

#[cfg(target_os = "linux")]
#[test]
fn an_answer_that_cannot_be_written_is_an_error() {
    use std::fs::File;

    let (project, _api) = setup();
    project.write("request", line(1, "tools/list", newest(json!({}))));
    let mut command = project.command(&["mcp"]);
    command.stdin(File::open(project.path("request")).unwrap());
    command.stdout(File::create("/dev/full").unwrap());
    let output = Output::from(command.output().unwrap()).exits(1);
    assert_has(&output.stderr, &["stdout", "No space left"]);
}

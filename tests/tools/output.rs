use serde_json::json;
use toolmill_testkit::{Project, Response, assert_has};

use crate::support::*;

#[test]
fn json_is_the_same_byte_for_byte() {
    let tool = "request: {service: api, method: POST, multipart: {a: b}, sign: 'return {X: ctx.crypto.randomUUID()}'}";
    for status in [200, 500] {
        let answer =
            |id| Response::json(status, json!({"z": 1, "a": 2})).header("x-request-id", id);
        let rig = Rig::replying([answer("1"), answer("2"), answer("3")], tool)
            .service("auth: {bearer: abc}");
        assert_eq!(rig.view(&["--json"]).stdout, rig.view(&["--json"]).stdout);
        let verbose = rig.view(&["--json", "--verbose"]).json();
        assert_eq!(verbose["response"]["headers"]["x-request-id"], "3");
        assert_eq!(verbose["response"]["body"].to_string(), r#"{"z":1,"a":2}"#);
        assert!(verbose["durationMs"].is_number());
    }
}

#[test]
fn mask_replaces_volatile_fields_at_any_depth() {
    let tool = r#"
preprocess: "return {at: Math.random()}"
request: {service: api, method: POST, query: {at: "{{ args.at }}"}, headers: {At: "{{ args.at }}"}, json: "{{ args }}"}
volatile: [at]"#;
    for (status, code) in [(200, 0), (404, 1)] {
        let answer = |at| Response::json(status, json!({"items": [{"at": at, "n": 1}]}));
        let rig = Rig::replying([answer(1), answer(2), answer(3)], tool);
        let reply = rig.run(code, &["--mask"]);
        assert_eq!(
            reply["response"]["body"],
            json!({"items": [{"at": "[volatile]", "n": 1}]})
        );
        assert_eq!(reply, rig.run(code, &["--mask"]));
        assert_eq!(rig.run(code, &[])["response"]["body"]["items"][0]["at"], 3);
    }
}

#[test]
fn exit_codes_are_the_same_with_and_without_json() {
    let rig = Rig::replying([Response::new(404, "")], GET)
        .tool("fine", "handler: return 1")
        .tool("throws", "handler: throw 'boom'")
        .tool("broken", "handlr: return 1")
        .tool("unset", "request: {url: '{{ env.UNSET }}'}");
    for (command, code, said) in [
        ("test-tool t", 1, "404"),
        ("test-tool throws", 1, "boom"),
        ("test-tool", 2, "<NAME>"),
        ("test-tool t --nonsense", 2, "--nonsense"),
        ("test-tool fin", 2, "Did you mean `fine`?"),
        ("test-tool broken", 2, "tools/broken.yaml:2"),
        ("test-tool fine x=1", 2, "`x`"),
        ("test-tool unset", 2, "UNSET"),
        ("test-tool fine --env nope", 2, "nope"),
        ("test-tool fine -C nowhere", 2, "nowhere"),
        ("inspect 123", 2, "Run not found"),
        ("init", 2, "exists"),
        ("schema nothing", 2, "settings"),
    ] {
        let args: Vec<_> = command.split(' ').collect();
        assert_has(&rig.project.tm(&args).exits(code).stderr, &[said]);
        let reply = rig.project.json(code, &args);
        assert_eq!(reply["status"], "error");
        assert_has(&reply["error"], &[said]);
    }
    assert_eq!(rig.project.tm(&["test-tool", "fine"]).exits(0).stderr, "");
    assert_has(&Project::empty().json(2, &["check"])["error"], &["tm init"]);
}

#[test]
fn people_see_each_stage_in_order() {
    let rig = Rig::replying(
        [Response::json(200, json!({"total": 5, "noise": 1}))],
        r#"
parameters: {properties: {id: {type: string}}}
preprocess: "ctx.log('was', args.id); return {id: args.id.toUpperCase()}"
request: {service: api, path: "/invoices/{{ args.id }}"}
mapping: "{total}"
postprocess: return result.total * 2"#,
    )
    .service("auth: {bearer: '{{ secrets.KEY }}'}");
    let view = rig.view(&["id=a"]).exits(0).stdout;
    let url = format!("{}/invoices/A", rig.api.url);
    let mut rest = view.as_str();
    for part in [
        "✓ arguments",
        r#"{"id":"a"}"#,
        "✓ placeholders",
        "env.URL, secrets.KEY",
        "✓ preprocess",
        r#"{"id":"A"}"#,
        "✓ api_call",
        &format!("→ GET {url}"),
        "Authorization: Bearer [redacted]",
        "← 200 OK",
        r#"{"total":5,"noise":1}"#,
        "✓ mapping",
        r#"{"total":5}"#,
        "✓ postprocess",
        "was a",
        "= result",
        "token",
        "10",
        &format!("curl '{url}' -H \"Authorization: Bearer $KEY\"\n"),
        "debugId",
    ] {
        assert_has(rest, &[part]);
        rest = rest.split_once(part).unwrap().1;
    }
    assert!(!view.contains('\x1b'), "a pipe gets no colours");
}

#[test]
fn a_failure_shows_how_far_the_run_came() {
    let output = Rig::new(&format!("{GET}\nmapping: .ok[]"))
        .view(&[])
        .exits(1);
    assert_has(&output.stdout, &["← 200 OK", "✗ mapping", "curl "]);
    assert!(!output.stdout.contains("= result"));
    assert_has(&output.stderr, &["error: `mapping`"]);
}

#[test]
fn long_values_are_cut_unless_verbose() {
    let long = "x".repeat(100_000) + "END";
    let tool = format!("{OPEN}request: {{service: api, method: POST, text: '{{{{ args.v }}}}'}}");
    let rig = Rig::replying([Response::new(200, long.clone())], &tool);
    rig.project.write("long.txt", long);
    let view = rig.view(&["v@long.txt"]).exits(0).stdout;
    assert_has(
        &view,
        &["--verbose shows it", "A model sees only the first 64 KiB"],
    );
    assert!(!view.contains("END"));
    assert_has(&rig.view(&["v@long.txt", "--verbose"]).stdout, &["xEND'"]);
}

#[test]
fn an_apis_text_cannot_steer_the_terminal() {
    const TEXT: &str = "a\x1b]0;title\x07\x1b[2J\r\u{9b}1m\u{202e}\x7fz\n";
    let tool = format!(
        "{OPEN}request: {{service: api, method: POST, text: '{{{{ args.v }}}}'}}\npostprocess: ctx.log(result)"
    );
    for response in [
        Response::new(200, TEXT).header("x-note", "\u{9b}"),
        Response::new(500, TEXT),
        Response::json(200, json!({TEXT: TEXT})),
    ] {
        let rig = Rig::replying([response], &tool);
        let mut command =
            rig.project
                .command(&["test-tool", "t", &format!("v={TEXT}"), "--verbose"]);
        // With colours on, nothing but `tm` itself stands between the text and the terminal.
        let output = toolmill_testkit::Output::of(command.env("CLICOLOR_FORCE", "1"), "");
        let shown = output.stdout + &output.stderr;
        assert_has(&shown, &["\x1b[1m", "title"]);
        for raw in [
            "\x1b]", "\x1b[2J", "\x07", "\r", "\u{9b}", "\u{202e}", "\x7f",
        ] {
            assert!(!shown.contains(raw), "{raw:?} is in {shown:?}");
        }
    }
    assert_eq!(
        Rig::replying([Response::new(200, TEXT)], GET).result(&[]),
        TEXT
    );
}

//! Ways in which a case could pass for nothing, or a good recording or snapshot could be lost.

use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::json;
use toolmill_testkit::{Project, Response, Server, assert_has};

/// The tool `get`, on an API at the variable URL.
fn project(api: &Server, tool_lines: &str, cases: &str) -> Project {
    let tool = "parameters: {properties: {id: {type: string, default: a}}}\nrequest: {service: api, path: '/x/{{ args.id }}'}\n";
    Project::new("services: {api: {base_url: '{{ env.URL }}'}}\nenvironments: {staging: {}}")
        .with(".env", format!("URL={}", api.url))
        .with("tools/get.yaml", format!("{tool}{tool_lines}"))
        .with("tests/t.yaml", format!("tool: get\ncases: [{cases}]"))
}

fn echo() -> Server {
    Server::start(|request| {
        Response::json(200, json!({"at": request.target, "text": "say \"hi\""}))
    })
}

#[test]
fn a_missing_variable_or_an_outage_is_not_the_expected_error_and_replaces_nothing() {
    let api = Server::replying([Response::new(404, "")]);
    let project = project(&api, "", "{name: gone, expect: {error: true}}");
    project.json(0, &["test", "--record"]);
    let good = project.read("recordings/t/gone.json");
    // Its status line is no HTTP, so this request gets no response.
    let broken = format!("URL={}", Server::replying([Response::new(1, "")]).url);
    for (variables, expected) in [("", "could not start"), (&broken, "got no response")] {
        project.write(".env", variables);
        assert_has(
            &project.json(1, &["test", "--record"])["cases"],
            &[expected],
        );
        assert_eq!(project.read("recordings/t/gone.json"), good);
    }
}

#[test]
fn names_that_look_alike_keep_their_own_files_when_cases_come_and_go() {
    let api = echo();
    let case = |name: &str, id: &str| {
        format!("{{name: '{name}', args: {{id: {id}}}, expect: {{snapshot: true}}}}")
    };
    let project = project(
        &api,
        "",
        &[
            case("amount -5", "b"),
            case("amount 5", "c"),
            case("Amount 5", "d"),
        ]
        .join(","),
    );
    project.json(0, &["test", "--record", "--update"]);
    project.write(
        "tests/t.yaml",
        format!(
            "tool: get\ncases: [{}, {}]",
            case("Amount 5", "d"),
            case("amount 5", "c")
        ),
    );
    project.write("snapshots/ui/home.json", "{}");
    assert_eq!(
        project.json(0, &["test", "--prune"])["pruned"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(project.json(0, &["test", "--replay"])["passed"], 2);
    assert!(project.path("snapshots/ui/home.json").exists());

    std::fs::rename(project.path("tests"), project.path("moved")).unwrap();
    assert_has(
        &project.json(2, &["test", "--prune"])["error"],
        &["no tests/ folder"],
    );
}

#[test]
fn an_environment_records_beside_the_default() {
    let api = echo();
    let project = project(&api, "", "{name: a, expect: {error: false}}");
    project.json(0, &["test", "--record"]);
    project.json(0, &["test", "--replay", "--env", "staging"]);
    project.json(0, &["test", "--record", "--env", "staging"]);
    assert_eq!(project.json(0, &["test", "--prune"])["pruned"], json!([]));
    assert_eq!(
        project.read("recordings/t/a@staging.json"),
        project.read("recordings/t/a.json")
    );
}

#[test]
fn a_snapshot_is_written_only_when_every_repeat_has_passed() {
    let count = AtomicU16::new(0);
    let api = Server::start(move |_| match count.fetch_add(1, Ordering::SeqCst) {
        0..2 => Response::json(200, json!(1)),
        _ => Response::new(400, ""),
    });
    let project = project(&api, "", "{name: a, repeat: 3, expect: {snapshot: true}}");
    project.json(1, &["test", "--record", "--update"]);
    assert!(!project.path("snapshots").exists());
}

#[test]
fn cookies_signatures_and_secrets_that_are_also_data_replay() {
    let api = Server::start(|request| {
        let cookies = Response::json(200, json!({"at": request.target}))
            .header("set-cookie", "last=INV-2026-000000123; Path=/");
        cookies.header("set-cookie", "seen=ab12cd34ef56")
    });
    let hook = "postprocess: \"return {seen: response.headers['set-cookie'].match(/seen=([^;]+)/)[1]}\"\nsecrets: [SA]";
    let project = project(
        &api,
        hook,
        "{name: a, args: {id: INV-2026-000000123}, expect: {snapshot: true}}",
    );
    let signed = "sign: 'return {k: JSON.parse(ctx.secrets.SA).key}', headers: {n: '{{ env.N | int }}'}, path:";
    project.edit("tools/get.yaml", "path:", signed);
    project.write(
        ".env",
        format!("URL={}\nN=1\nSA='{{\"key\": \"k\"}}'", api.url),
    );
    project.json(0, &["test", "--record", "--update"]);
    project.write(".env", "");
    project.json(0, &["test", "--replay"]);
    assert!(
        !(project.read("snapshots/t/a.json") + &project.read("recordings/t/a.json"))
            .contains("ab12cd")
    );
}

#[test]
fn a_run_that_would_not_replay_is_not_recorded() {
    let api = echo();
    let hook = "secrets: [KEY]\npreprocess: 'return {id: ctx.crypto.sha256(ctx.secrets.KEY)}'";
    let project = project(&api, hook, "{name: a, expect: {error: false}}");
    project.write(".env", format!("URL={}\nKEY=long-enough", api.url));
    assert_has(
        &project.json(1, &["test", "--record"])["cases"],
        &["does not replay"],
    );
    assert!(!project.path("recordings").exists());
}

#[test]
fn expectations_that_would_check_nothing_are_caught() {
    let api = echo();
    for (case, code, expected) in [
        (
            r#"expect: {not_contains: ['say "hi"']}"#,
            1,
            "not_contains: found",
        ),
        (
            "args: {id: '{{ row.id }}'}, expect: {error: false}",
            2,
            "no `data`",
        ),
        ("expect: {error: ''}", 2, "empty text"),
        ("expect: {calls: [{tool: 'g*'}]}", 2, "names one tool"),
        (
            "mocks: {other: {status: 503}}, expect: {error: false}",
            0,
            "was not used",
        ),
    ] {
        let project = project(&api, "", &format!("{{name: a, {case}}}"));
        project.write("tools/other.yaml", project.read("tools/get.yaml"));
        assert_has(&project.json(code, &["test"]), &[expected]);
    }
}

#[test]
fn a_comparison_in_which_nothing_ran_is_an_error() {
    let project = Project::new("providers: {p: {kind: openai-chat, base_url: '{{ env.UNSET }}'}}\npresets: {default: {provider: p, model: m}}")
        .with("agents/a.md", "A.")
        .with("agents/b.md", "B.")
        .with("tests/t.yaml", "cases: [{name: x, agent: a, input: Hi, expect: {error: false}}]");
    assert_has(
        &project.json(2, &["compare", "a", "b"])["error"],
        &["Nothing ran", "UNSET"],
    );
}

//! Every page with every role, and the operations that were made for them.

use serde_json::{Value, json};
use toolmill_testkit::{Answer, assert_has, column};

use crate::support::{NOTHING, browser, publish, serve, session, submitting, token};

#[track_caller]
fn assert_protected(answer: &Answer) {
    let policy = answer.header("content-security-policy").unwrap();
    assert_has(
        policy,
        &[
            "default-src 'none'",
            "script-src 'self';",
            "frame-ancestors 'none'",
        ],
    );
    assert!(!policy.contains("unsafe") && !answer.text.contains(" style="));
    assert_eq!(answer.header("cache-control"), Some("no-store"));
}

#[test]
fn each_page_shows_a_role_what_it_may_see_and_says_so_otherwise() {
    let (served, _model) = serve("");
    let admin = &served.admin;
    admin.ok(
        "POST /api/v1/agents",
        &json!({"name": "Pal", "customSystemPrompt": "private words"}),
    );
    let run = admin.ok(
        "POST /api/v1/agents/pal/runs",
        &json!({"input": "private words"}),
    );
    let (run, session) = (run["debugId"].as_str().unwrap(), session(&served));
    let open = [
        "/agents",
        "/templates/qa",
        "/tools",
        "/tools/echo",
        "/tasks",
        "/runs",
        "/sessions",
        "/console/sidebar",
    ];
    let closed = [
        "/agents/pal",
        "/agents/pal/settings",
        "/agents/pal/history",
        "/new-agent",
        "/new-agent?copy=pal",
        &format!("/runs/{run}"),
        &format!("/runs/{run}/test"),
        &format!("/console/runs/{run}/steps"),
        "/agents?show=deleted",
        &format!("/approvals/{session}"),
        "/tests",
        "/usage",
        "/approvals",
        &format!("/sessions/{session}"),
    ];
    for role in ["viewer", "member", "admin"] {
        let token = token(&served, role);
        for client in [
            browser(&served, &token),
            served.stranger().with_token(&token),
        ] {
            for path in open.iter().chain(&closed) {
                let answer = client.get(path);
                assert_protected(&answer);
                let may = role == "admin" || open.contains(path);
                assert_eq!(
                    answer.status,
                    if may { 200 } else { 403 },
                    "{path} as {role}"
                );
                assert_eq!(
                    answer.text.contains("Admin role required"),
                    !may,
                    "{path} as {role}"
                );
                assert!(
                    role == "admin" || !answer.text.contains("private words"),
                    "{path}"
                );
            }
            let client = client.with("origin", &served.url);
            let status = |route, body| submitting(&client).send(route, &body).head().status;
            let statuses = [
                status("POST /console/tools/echo/runs", json!({})),
                status("POST /console/agents/clerk/chat", json!({"input": "Hi"})),
                status(
                    "POST /console/agents/pal/update",
                    json!({"agentKey": "pal"}),
                ),
                status("POST /console/merge", json!({"fields": []})),
            ];
            assert_eq!(
                statuses.map(|it| it == 200),
                [
                    role != "viewer",
                    role == "admin",
                    role == "admin",
                    role == "admin"
                ]
            );
        }
    }
    for path in open.iter().chain(&closed).chain(&["/", "/console/changes"]) {
        let status = if path.starts_with("/console/") {
            401
        } else {
            303
        };
        assert_protected(&served.stranger().get(path).is(status));
        served.stranger().with_token("tm_wrong").get(path).is(401);
    }
    assert_protected(&served.stranger().get("/sign-in").is(200));
}

#[test]
fn a_bad_address_gets_a_page_that_says_what_is_wrong() {
    let (served, _model) = serve("");
    for (path, status, words) in [
        ("/agents/nope", 404, "Agent not found"),
        ("/agents/%ff", 404, "Agent not found"),
        ("/agents/clerk?run=1", 404, "Run not found"),
        ("/templates/nope", 404, "no role"),
        ("/tools/nope", 404, "nope"),
        ("/tools/%20", 404, "names no tool"),
        ("/tools/%ff", 404, "names no tool"),
        ("/tests?report=1", 404, "Test results not found"),
        ("/runs?status=odd", 200, "Invalid argument `status`"),
        ("/runs?offset=4294967295", 200, "No run matches"),
        ("/runs?since=soon", 200, "not a day, a time or an age"),
        ("/usage?since=x&measure=x", 200, "Nothing was spent"),
        ("/usage?since=9999-01-02&until=0001-01-01", 200, "Swap them"),
        ("/agents/qa", 404, "Agent not found"),
        ("/approvals/1", 404, "no such request"),
        ("/tools/echo?run=1", 404, "Run not found"),
    ] {
        assert_has(&served.admin.get(path).is(status).text, &["<main", words]);
    }
}

#[test]
fn the_latest_test_results_of_any_process_are_kept_with_their_failures() {
    let (served, _model) = serve("");
    let latest = || served.admin.ok("GET /api/v1/test-results", NOTHING);
    assert_eq!(latest()["report"], json!(null));
    let printed = served.project.json(1, &["test"]);
    let whole = latest();
    assert_eq!(
        (&whole["report"]["passed"], &whole["report"]["failed"]),
        (&json!(1), &json!(1))
    );
    assert_eq!(
        whole["cases"][0]["failures"],
        printed["cases"][1]["failures"]
    );
    for _ in 0..20 {
        served
            .admin
            .ok("POST /api/v1/test-runs", &json!({"filter": "passes"}));
    }
    let part = latest();
    assert_eq!(part["report"]["filter"], "passes");
    assert_eq!(part["reports"].as_array().unwrap().len(), 20);
    let typed = part["report"]["reportId"].as_str().unwrap().to_lowercase();
    served
        .admin
        .get(&format!("/api/v1/test-results?reportId={typed}"))
        .is(200);
    let oldest = whole["report"]["reportId"].as_str().unwrap();
    served
        .admin
        .get(&format!("/api/v1/test-results?reportId={oldest}"))
        .is(404);
    served
        .admin
        .ok("POST /api/v1/runs/prune", &json!({"olderThan": "1us"}));
    assert_eq!(latest()["report"], json!(null));
}

#[test]
fn budgets_come_with_what_each_spender_has_used() {
    let (served, _model) = serve(
        "budgets: [{scope: workspace, period: day, tokens: 99}, {scope: user, period: month, tokens: 50}, {scope: agent, id: idle, period: day, tokens: 1}]",
    );
    for user in ["ana", "kim", "kim"] {
        served.admin.ok(
            "POST /api/v1/agents/clerk/runs",
            &json!({"input": "Hi", "userId": user}),
        );
    }
    let budgets = &served.admin.ok("GET /api/v1/budgets", NOTHING)["budgets"];
    let spent = |at: usize| {
        let spenders = budgets[at]["spent"].as_array().unwrap().iter();
        Vec::from_iter(spenders.map(|it| format!("{} {}", it["id"], it["tokens"])))
    };
    assert_eq!(spent(0), ["null 45"]);
    assert_eq!(spent(1), ["\"kim\" 30", "\"ana\" 15"]);
    assert_eq!(spent(2), ["\"idle\" 0"]);
}

#[test]
fn an_exported_test_is_what_save_test_writes() {
    let (served, _model) = serve("");
    let run = served
        .admin
        .ok("POST /api/v1/agents/clerk/runs", &json!({"input": "look"}));
    let id = run["debugId"].as_str().unwrap();
    let test = served
        .admin
        .ok(&format!("GET /api/v1/runs/{id}/test"), NOTHING);
    let files = test["files"].as_array().unwrap();
    assert!(
        !served
            .project
            .path(files[0]["path"].as_str().unwrap())
            .exists()
    );
    served.project.json(0, &["inspect", id, "--save-test"]);
    assert_eq!(files.len(), 2);
    for file in files {
        assert_eq!(
            served.project.read(file["path"].as_str().unwrap()),
            file["text"]
        );
    }
}

#[test]
fn a_request_for_approval_hides_no_character() {
    let (served, _model) = serve("");
    let admin = &served.admin;
    admin.ok(
        "POST /api/v1/agents",
        &json!({"name": "Pal", "customSystemPrompt": "Be kind."}),
    );
    let proposal = json!({"systemPrompt": "Be kind.\u{e0041}", "reason": "a \u{202e}typo"});
    admin.ok("POST /api/v1/agents/pal/prompt", &proposal);
    admin.ok(
        "POST /api/v1/agents/pal/prompt",
        &json!({"systemPrompt": "Be kind."}),
    );
    publish(&served, "agents/strict.md", "Be\u{200b} strict.");
    admin.ok("POST /api/v1/sessions", &json!({"agentId": "strict"}));
    let page = admin.get("/approvals").text;
    assert_has(
        &page,
        &[
            r"kind.\u{e0041}",
            r"a \u{202e}typo",
            r"Be\u{200b} strict",
            "Nothing differs",
            "A session of strict",
        ],
    );
    assert!(!page.contains(['\u{e0041}', '\u{202e}', '\u{200b}']));
}

#[test]
fn a_form_takes_arguments_that_only_a_part_of_the_schema_names() {
    let (served, _model) = serve("");
    let schema = "{allOf: [{properties: {id: {type: string}}, additionalProperties: true}]}";
    let tool = format!("description: Parts\nparameters: {schema}\nhandler: return args");
    publish(&served, "tools/parts.yaml", &tool);
    let has_box = |path| {
        served
            .admin
            .get(path)
            .is(200)
            .text
            .contains("Other arguments")
    };
    assert_has(
        &served.admin.get("/tools/parts").text,
        &[r#"data-argument="id""#],
    );
    assert_eq!(["/tools/parts", "/tools/echo"].map(has_box), [true, false]);
}

#[test]
fn a_tools_arguments_in_the_wrong_place_are_told_the_right_one() {
    let (served, _model) = serve("");
    let error = |route, body| served.admin.ask(route, &body).is(400).text;
    let (run, advice) = ("POST /api/v1/tools/echo/runs", "go under `args`");
    assert_has(
        &error(run, json!({"text": "Hi"})),
        &["Unknown argument `text`", advice],
    );
    assert!(!error(run, json!({"dryRun": 5})).contains(advice));
    assert!(!error("POST /api/v1/agents", json!({"text": "Hi"})).contains(advice));
}

#[test]
fn an_agent_has_its_own_conversations_whoever_else_had_its_key() {
    let (served, _model) = serve("");
    let admin = &served.admin;
    let say = |key: &str, args: Value| {
        admin.ok(&format!("POST /api/v1/agents/{key}/runs"), &args)["debugId"].take()
    };
    let listed = |key: &str| {
        let list = admin.ok(&format!("GET /api/v1/agents/{key}/conversations"), NOTHING);
        column(&list["conversations"], "input")
    };
    let first = say("clerk", json!({"input": "Own"}));
    for input in ["One branch", "Another"] {
        say("clerk", json!({"input": input, "previousId": first}));
    }
    let copy = json!({"key": "clerk", "name": "Copy", "systemPrompt": "Hi."});
    admin.ok("POST /api/v1/sandbox/agents", &copy);
    say("clerk", json!({"input": "The copy's"}));
    assert_eq!(listed("clerk"), json!(["The copy's"]));
    admin.ok("DELETE /api/v1/agents/clerk", NOTHING);
    assert_eq!(listed("clerk"), json!(["Own", "Own"]));

    for input in ["A", "B"] {
        admin.ok("POST /api/v1/agents", &json!({"name": "Pal"}));
        say("pal", json!({"input": input}));
        assert_eq!(listed("pal"), json!([input]));
        admin.ok("DELETE /api/v1/agents/pal", NOTHING);
    }
    admin.ok("POST /api/v1/agents/pal/rollback", &json!({"version": 1}));
    assert_eq!(listed("pal"), json!(["A"]));
}

//! No route starts a program with options, variables or an account that no person has approved.

use serde_json::{Value, json};
use toolmill_testkit::{Output, Project, Served, Server, assert_has, model};

use crate::support::*;

const CASE: &str = "agent: worker\ncases: [{name: works, input: Go, expect: {contains: [done]}}]";

/// Two values of each field that needs consent.
fn guarded() -> [[Value; 2]; 3] {
    [
        ["--first", "--second"].map(|it| json!({"cliOptions": [it]})),
        ["first", "second"].map(|it| json!({"envVars": {"MODE": it}})),
        ["work", "home"].map(|it| json!({"accountProfileId": it})),
    ]
}

fn run_worker() -> Value {
    json!({"agentKey": "worker", "input": "Go"})
}

/// Has `worker` and all that can run it, on a server.
fn with_every_route(fields: Value) -> Served {
    let model = Server::start(|request| {
        let last = request.json()["messages"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()
            .clone();
        match last["role"] == "tool" {
            true => model::says(&text(&last["content"])),
            false => model::calls(&[("tm__run_agent_test", run_worker())]),
        }
    });
    let more = model::settings(&model).replace("providers:\n", "");
    let project = workspace(&more, "echo done")
        .with("tests/worker.yaml", CASE)
        .with(
            "agents/handler.md",
            "---\nhandler: return ctx.agent('worker', input)\n---\n",
        )
        .with(
            "agents/boss.md",
            "---\ntools: [tm__run_agent_test]\n---\nDelegate.",
        );
    save(&project, fields);
    Served::start(project)
}

/// What each route that runs `worker` headless says.
fn try_each_route(served: &Served) -> Vec<(&'static str, String)> {
    let project = &served.project;
    let tm = |args: &[&str]| project.tm(&[args, &["--json"]].concat()).stdout;
    let call = json!({"name": "run_agent_test", "arguments": run_worker()});
    let http = &served.admin;
    vec![
        (
            "stdio",
            host(project)
                .call("run_agent_test", run_worker())
                .to_string(),
        ),
        (
            "HTTP MCP",
            http.newest_mcp("/mcp", "tools/call", call).answer().text,
        ),
        (
            "REST",
            http.ask("POST /api/v1/agents/worker/runs", &json!({"input": "Go"}))
                .text,
        ),
        ("test-chat", tm(&["test-chat", "worker", "Go"])),
        ("test", tm(&["test", "--allow-writes"])),
        ("ctx.agent", tm(&["test-chat", "handler", "Go"])),
        ("tm__ tools", tm(&["test-chat", "boss", "Go"])),
    ]
}

#[track_caller]
fn assert_each_route_is_refused(served: &Served) {
    let before = starts(&served.project).len();
    for (route, said) in try_each_route(served) {
        assert!(said.contains(UNAPPROVED), "{route}: {said}");
    }
    let spawned = served.project.tm(&["spawn", "worker"]).exits(2);
    assert_has(&spawned.stderr, &[UNAPPROVED]);
    assert_eq!(starts(&served.project).len(), before);
}

#[test]
fn no_route_starts_unapproved_values_and_a_change_needs_a_new_approval() {
    for [first, second] in guarded() {
        let served = with_every_route(first);
        let project = &served.project;
        assert_each_route_is_refused(&served);
        refuse_then_approve(project);

        let routes = try_each_route(&served);
        for (route, said) in &routes {
            assert!(!said.contains(UNAPPROVED), "{route}: {said}");
        }
        project.tm(&["spawn", "worker"]).exits(0);
        assert_eq!(starts(project).len(), routes.len() + 1);

        patch(project, second);
        assert_each_route_is_refused(&served);
    }
}

#[test]
fn the_routes_that_are_always_dry_start_nothing_even_when_approved() {
    let project = workspace("", "echo done").with("tests/worker.yaml", CASE);
    save(&project, json!({"cliOptions": ["--first"]}));
    refuse_then_approve(&project);
    let compared = project
        .tm(&["compare", "worker", "plain", "--json"])
        .exits(2);
    assert_has(&compared.stdout, &["dry run"]);
    assert_has(&host(&project).call("run_tests", json!({})), &["dry run"]);
    assert_has(&project.json(1, &["test"]), &["--allow-writes"]);
    assert_nothing_started(&project);
}

#[test]
fn an_approval_outlasts_other_edits_and_is_for_one_agent() {
    let project = workspace("", "echo done");
    save(&project, json!({"cliOptions": ["--first"]}));
    refuse_then_approve(&project);
    patch(
        &project,
        json!({"customSystemPrompt": "Be brief.", "customColor": "#112233"}),
    );
    project.json(0, &["test-chat", "worker", "Go"]);

    save(&project, json!({"name": "Twin", "cliOptions": ["--first"]}));
    assert_has(
        &project.json(2, &["test-chat", "twin", "Go"]),
        &[UNAPPROVED],
    );
    assert_eq!(starts(&project).len(), 1);
}

#[test]
fn values_that_were_taken_away_do_not_come_back_approved() {
    let ways_back: [fn(&Project); 4] = [
        |project| {
            patch(project, json!({"cliOptions": ""}));
            project.json(0, &["agents", "rollback", "worker"]);
        },
        |project| {
            patch(project, json!({"cliOptions": ["--second"]}));
            patch(project, json!({"cliOptions": ["--first"]}));
        },
        |project| {
            project.json(0, &["agents", "delete", "worker"]);
            project.json(0, &["agents", "rollback", "worker"]);
        },
        |project| {
            project.json(0, &["agents", "delete", "worker"]);
            let saved = save(project, json!({"cliOptions": ["--first"]}));
            assert_eq!(saved["agent"]["agentId"], "worker");
        },
    ];
    let project = workspace("", "echo done");
    save(&project, json!({"cliOptions": ["--first"]}));
    refuse_then_approve(&project);
    for way_back in ways_back {
        way_back(&project);
        refuse_then_approve(&project);
        project.json(0, &["test-chat", "worker", "Go"]);
    }
}

#[test]
fn an_imported_account_needs_approval_and_one_in_a_file_does_not() {
    let file = "---\nprovider: shell\naccount: work\n---\nWork.";
    let project = (workspace("", "echo done").with("outside/worker.md", file))
        .with("agents/trusted.md", file);
    project.json(0, &["agents", "import", "outside/worker.md"]);
    refuse_then_approve(&project);
    project.json(0, &["test-chat", "trusted", "Go"]);
    assert!(starts(&project)[0].variables["STANDIN_HOME"].ends_with("homes/work"));
}

#[test]
fn a_sandbox_preset_cannot_move_approved_options_to_another_program_or_smuggle_its_own() {
    let project = workspace("", "echo done");
    let mut mcp = host(&project);
    let mut preset = |provider: &str, model: &str| {
        let fields = json!({"key": "p", "name": "P", "providerName": provider, "model": model});
        mcp.ok("create_sandbox_preset", fields);
    };
    preset("shell", "m-1");
    save(
        &project,
        json!({"provider": null, "modelPresetKey": "p", "cliOptions": ["--first"]}),
    );
    refuse_then_approve(&project);

    preset("claude", "m-1");
    assert_has(
        &project.json(2, &["test-chat", "worker", "Go"]),
        &[UNAPPROVED],
    );
    preset("shell", "--yolo");
    assert_has(
        &project.json(2, &["test-chat", "worker", "Go"]),
        &["cannot be given"],
    );
    assert_nothing_started(&project);
}

#[test]
fn a_fallback_or_a_hook_never_starts_a_cli() {
    let model = Server::replying([toolmill_testkit::Response::json(503, json!({}))]);
    let more = model::settings(&model)
        .replace("providers:\n", "")
        .replace("stream:", "fallback: cli, stream:");
    let project = workspace(
        &(more + "  cli: {provider: shell, model: m-1}\n"),
        "echo done",
    )
    .with("agents/falls.md", "Hello.")
    .with(
        "agents/asks.md",
        "---\npreset: cli\nhandler: return ctx.ask(input)\n---\n",
    );
    for key in ["falls", "asks"] {
        assert_has(
            &project.json(1, &["test-chat", key, "Go"])["error"],
            &["is a coding CLI"],
        );
    }
    assert_nothing_started(&project);
}

#[test]
fn a_running_cli_cannot_start_or_approve_options_of_its_own_making() {
    let act = r#"
call agents_save '{"name":"Worker","provider":"shell","cliOptions":["--yolo"]}' >/dev/null
call run_agent_test '{"agentKey":"worker","input":"Go"}' >refusal
id=$(sed 's/.*approvals approve \([0-9A-Z]*\).*/\1/' refusal)
call decide_approval "{\"approvalId\":\"$id\",\"approve\":true}"
"$(setting command)" approvals approve "$id" 2>&1
exit 0"#;
    let project = workspace("", act);
    let run = project.json(0, &["test-chat", "coder", "Go"]);
    assert_has(&project.read("refusal"), &[UNAPPROVED]);
    assert_has(
        &run["answer"],
        &["'decide_approval' is not allowed", "Only a person"],
    );
    assert_eq!((starts(&project).len(), waiting(&project).len()), (1, 1));
}

#[test]
fn agents_and_lesser_roles_never_decide() {
    let served = Served::start(workspace("", "echo done"));
    let project = &served.project;
    let asked = served
        .admin
        .ok("POST /api/v1/sessions", &json!({"agentId": "plain"}));
    let id = text(&asked["sessionId"]);
    for variable in ["TM_AGENT_ID", "AGENTSROOM_AGENT_ID"] {
        for args in [&["approvals", "approve", &id][..], &["spawn", "plain"]] {
            let refused = Output::of(project.command(args).env(variable, "coder"), "y\n");
            assert_has(&refused.exits(2).stderr, &["Only a person"]);
        }
    }
    let bound = served.new_token(json!({"name": "bot", "role": "admin", "agent": "coder"}));
    for client in [
        served.stranger().with_token(&bound),
        served.client("member"),
    ] {
        let route = format!("POST /api/v1/approvals/{id}/decision");
        client.ask(&route, &json!({"approve": true})).is(403);
    }
    assert_eq!(read(project, &id)["state"], "pending");
    assert_nothing_started(project);
}

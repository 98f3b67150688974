//! Every route and every MCP tool, with every kind of token.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use toolmill_testkit::{Client, Served, assert_fits, assert_has, wait_until};

use crate::support::{NOTHING, Outside, call, column, returning, serve};
use Needs::{Admin, App, Member, Person, Viewer};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Needs {
    Viewer,
    Member,
    /// An admin, or an application for its own runs.
    App,
    Admin,
    /// An admin whose token is bound to no agent.
    Person,
}

/// Each operation's rule, and arguments with which it succeeds in this order. `RUN`, `APPROVAL`
/// and `SESSION` stand for ids from earlier replies.
#[rustfmt::skip]
fn operations() -> Vec<(&'static str, Needs, Value)> {
    let pal = || json!({"agentKey": "pal"});
    vec![
        ("who_am_i", Viewer, json!({})),
        ("list_agents", Viewer, json!({})),
        ("list_tools", Viewer, json!({})),
        ("list_presets", Viewer, json!({})),
        ("list_models", Viewer, json!({})),
        ("list_roles", Viewer, json!({})),
        ("get_role", Viewer, json!({"roleId": "qa"})),
        ("list_changes", Viewer, json!({})),
        ("list_skills", Viewer, json!({})),
        ("list_runs", Viewer, json!({})),
        ("list_revisions", Viewer, json!({})),
        ("test_tool", Member, json!({"tool": "echo"})),
        ("run_agent_test", App, json!({"agentKey": "clerk", "input": "look"})),
        ("get_answer", App, json!({"debugId": "RUN"})),
        ("follow_run", App, json!({"debugId": "RUN"})),
        ("cancel_run", App, json!({"debugId": "RUN"})),
        ("continue_run", App, json!({"debugId": "RUN"})),
        ("inspect_agent_debug", Admin, json!({"debugId": "RUN"})),
        ("give_feedback", App, json!({"debugId": "RUN", "rating": "up"})),
        ("score_run", Person, json!({"debugId": "RUN", "name": "ends", "expect": "error: false"})),
        ("get_reviews", Admin, json!({"debugId": "RUN"})),
        ("export_test", Admin, json!({"debugId": "RUN"})),
        ("resume_run", Person, json!({"debugId": INTERRUPTED})),
        ("list_tasks", Viewer, json!({})),
        ("run_task", Admin, json!({"task": "tidy"})),
        ("run_tests", Admin, json!({})),
        ("compare", Admin, json!({"a": "clerk", "b": "preset:default", "repeat": 1})),
        ("get_test_results", Admin, json!({})),
        ("agents_save", Admin, json!({"name": "Pal"})),
        ("get_agent", Admin, pal()),
        ("update_agent", Admin, json!({"agentKey": "pal", "description": "A friend"})),
        ("agent_history", Admin, pal()),
        ("compare_agent_versions", Admin, pal()),
        ("roll_back_agent", Admin, pal()),
        ("export_agent", Admin, pal()),
        ("import_agent", Admin, json!({"file": "new.md", "text": "---\nname: New\n---\nHi."})),
        ("list_notes", Admin, json!({"agentKey": "clerk"})),
        ("delete_notes", Admin, json!({"agentKey": "clerk", "all": true})),
        ("update_agent_system_prompt", Admin, json!({"agentId": "pal", "systemPrompt": "Be kind."})),
        ("list_approvals", Admin, json!({})),
        ("get_approval", Admin, json!({"approvalId": "APPROVAL"})),
        ("decide_approval", Person, json!({"approvalId": "APPROVAL", "approve": true})),
        ("delete_agent", Admin, pal()),
        ("create_sandbox_preset", Admin, json!({"key": "p", "name": "P", "providerName": "mock", "model": "m"})),
        ("create_sandbox_agent", Admin, json!({"key": "s", "name": "S", "systemPrompt": "Hi."})),
        ("cleanup_sandbox", Admin, json!({})),
        ("agents_spawn", Admin, json!({"name": "Brief"})),
        ("list_sessions", Viewer, json!({})),
        ("read_session", Admin, json!({"sessionId": "SESSION", "waitSeconds": 120})),
        ("send_session_input", Admin, json!({"sessionId": "SESSION", "keys": "a"})),
        ("wait_session", Admin, json!({"sessionId": "SESSION", "timeoutSeconds": 0})),
        ("stop_session", Admin, json!({"sessionId": "SESSION"})),
        ("usage", Admin, json!({})),
        ("list_conversations", Admin, json!({"agentKey": "clerk"})),
        ("list_deleted_agents", Admin, json!({})),
        ("list_unsynced_files", Admin, json!({})),
        ("list_budgets", Admin, json!({})),
        ("list_events", Admin, json!({})),
        ("follow_events", Admin, json!({})),
        ("prune_runs", Person, json!({"olderThan": "30d"})),
        ("create_token", Person, json!({"name": "new", "role": "viewer"})),
        ("list_tokens", Person, json!({})),
        ("revoke_token", Person, json!({"name": "new"})),
        ("publish_revision", Person, json!({"files": {"tools/only.yaml": returning("1")}})),
        ("roll_back_revision", Person, json!({})),
    ]
}

/// An agent passes on no decision, and runs a task only if its tool list says so.
const NOT_FOR_THE_AGENT: [&str; 2] = ["continue_run", "run_task"];

const INTERRUPTED: &str = "01AAAAAAAAAAAAAAAAAAAAAAAA";

struct Scene {
    served: Served,
    /// With no token, and with unknown, revoked and expired ones.
    unwelcome: Vec<Client>,
    /// Each with the most that it may do.
    holders: Vec<(Needs, Client)>,
    _outside: Outside,
}

fn scene() -> Scene {
    let outside = Outside::start();
    let case = "cases:
  - {name: echoes, tool: echo, expect: {error: false}}
  - {name: answers, agent: clerk, input: Hi, expect: {contains: [Hi]}}";
    let project = outside.workspace("").with("tests/a.yaml", case);
    let served = Served::start(project.with("tasks/tidy.yaml", "handler: return 'tidy'"));
    // A run that is stored as running, and on which nobody has a lease, was interrupted.
    let ran = served.admin.ok("POST /api/v1/tools/echo/runs", &json!({}));
    let store = rusqlite::Connection::open(served.project.path(".tm/store.db")).unwrap();
    let sql = "UPDATE runs SET id = ?1, status = 'running',
               trace = json_set(trace, '$.debugId', ?1, '$.runStatus', 'running') WHERE id = ?2";
    let ids = [INTERRUPTED, ran["debugId"].as_str().unwrap()];
    assert_eq!(store.execute(sql, ids).unwrap(), 1);
    let holder = |fields| served.stranger().with_token(&served.new_token(fields));
    let unwelcome = vec![
        served.stranger(),
        served.stranger().with_token("tm_unknown"),
        (served.stranger()).with("authorization", &format!("Basic {}", served.token)),
        holder(json!({"name": "gone", "role": "admin"})),
        holder(json!({"name": "old", "role": "admin", "expiresIn": "1ms"})),
    ];
    served.admin.ok("DELETE /api/v1/tokens/gone", NOTHING);
    wait_until("it expires", || {
        served.admin.ok("GET /api/v1/tokens", NOTHING)["count"] == 1
    });
    let holders = vec![
        (Viewer, served.client("viewer")),
        (Member, served.client("member")),
        (
            Admin,
            holder(json!({"name": "bot", "role": "admin", "agent": "clerk"})),
        ),
        (Person, served.admin.clone()),
    ];
    Scene {
        served,
        unwelcome,
        holders,
        _outside: outside,
    }
}

fn denial(needs: Needs, has: Needs) -> &'static str {
    match (needs, has) {
        (Member, _) => "Access denied. Member role required.",
        (_, Admin) => {
            "Access denied. Only a person may do this, and the caller is an agent. Ask the user to do it."
        }
        _ => "Access denied. Admin role required.",
    }
}

/// The ids that earlier replies gave.
#[derive(Default)]
struct Ids(Vec<(&'static str, String)>);

impl Ids {
    /// A session that is asked for is approved, so that it can be typed into.
    fn note(&mut self, scene: &Scene, reply: &Value) {
        if let Some(id) = reply["sessionId"]
            .as_str()
            .filter(|_| reply["state"] == "pending")
        {
            let route = format!("POST /api/v1/approvals/{id}/decision");
            scene.served.admin.ok(&route, &json!({"approve": true}));
        }
        for (name, pointer) in [
            ("RUN", "/debugId"),
            ("APPROVAL", "/approvals/0/id"),
            ("SESSION", "/sessionId"),
        ] {
            let id = reply.pointer(pointer).and_then(Value::as_str);
            self.0.extend(id.map(|id| (name, id.to_owned())));
        }
    }

    fn fill(&self, args: &Value) -> Value {
        let text = self
            .0
            .iter()
            .rev()
            .fold(args.to_string(), |text, (name, id)| text.replace(name, id));
        serde_json::from_str(&text).unwrap()
    }
}

/// The route and the body that the document asks for.
fn request(method: &str, path: &str, described: &Value, mut args: Value) -> (String, Value) {
    let (mut path, mut query) = (path.to_owned(), Vec::new());
    for parameter in described["parameters"].as_array().unwrap() {
        let name = parameter["name"].as_str().unwrap();
        if let Some(value) = args.as_object_mut().unwrap().remove(name) {
            let value = toolmill_testkit::Text::text(&value);
            match parameter["in"] == "path" {
                true => path = path.replace(&format!("{{{name}}}"), &value),
                false => query.push(format!("{name}={value}")),
            }
        }
    }
    let body = described.get("requestBody").map(|_| args);
    let route = format!("{} {path}?{}", method.to_uppercase(), query.join("&"));
    (route, body.unwrap_or_default())
}

#[test]
fn every_route_admits_only_its_roles_and_answers_as_documented() {
    let scene = scene();
    let document = (scene.served.admin).ok("GET /api/v1/openapi.json", NOTHING);
    let routes: Vec<_> = (document["paths"].as_object().unwrap().iter())
        .flat_map(|(path, it)| it.as_object().unwrap().iter().map(move |it| (path, it)))
        .collect();
    let id = |described: &Value| described["operationId"].as_str().unwrap().to_owned();
    assert_eq!(
        BTreeSet::from_iter(routes.iter().map(|(_, (_, described))| id(described))),
        BTreeSet::from_iter(operations().into_iter().map(|it| it.0.to_owned())),
    );
    let mut ids = Ids::default();
    for (name, needs, args) in operations() {
        let (path, (method, described)) = routes.iter().find(|it| id(it.1.1) == name).unwrap();
        let (route, body) = request(method, path, described, ids.fill(&args));
        for client in &scene.unwelcome {
            let refusal = client.ask(&route, &body).is(401);
            assert_eq!(refusal.header("www-authenticate"), Some("Bearer"));
            assert_has(&refusal.json()["error"], &["tm token create"]);
        }
        for (has, client) in scene.holders.iter().filter(|(has, _)| *has < needs) {
            let refusal = client.ask(&route, &body).is(403).json();
            assert_eq!(refusal["error"], denial(needs, *has), "{route} as {has:?}");
        }
        let mut allowed = scene.holders.iter().filter(|it| it.0 >= needs);
        if NOT_FOR_THE_AGENT.contains(&name) {
            allowed.next().unwrap().1.ask(&route, &body).is(403);
        }
        let (_, client) = allowed.next().unwrap();
        let content = &described["responses"]["200"]["content"];
        let Some(documented) = content.get("application/json") else {
            assert!(client.send(&route, &body).events().next().is_some());
            continue;
        };
        let reply = client.ok(&route, &body);
        let mut schema = documented["schema"].clone();
        schema["components"] = document["components"].clone();
        assert_fits(&reply, &schema, &route);
        ids.note(&scene, &reply);
    }
}

#[test]
fn an_application_reaches_only_its_own_agents_and_runs_on_every_route() {
    let scene = scene();
    let served = &scene.served;
    let document = served.admin.ok("GET /api/v1/openapi.json", NOTHING);
    let token = |name| served.new_token(json!({"name": name, "role": "app", "runs": ["cl*"]}));
    let tokens = ["web", "mobile"].map(token);
    let apps = tokens.each_ref().map(|it| served.stranger().with_token(it));
    let start = "POST /api/v1/agents/clerk/runs";
    let mut runs = Vec::new();
    for (owner, client) in apps.iter().chain([&served.admin]).enumerate() {
        for user in ["ada", "bob"] {
            let ran = client.ok(start, &json!({"input": "look", "userId": user}));
            runs.push((owner, user, ran["debugId"].as_str().unwrap().to_owned()));
        }
    }
    let paths = document["paths"].as_object().unwrap().iter();
    let routes =
        paths.flat_map(|(path, it)| it.as_object().unwrap().iter().map(move |it| (path, it)));
    for (path, (method, described)) in routes {
        let mut rows = operations().into_iter();
        let (name, needs, args) = rows.find(|it| described["operationId"] == it.0).unwrap();
        for ((asker, app), (owner, _, id)) in apps
            .iter()
            .enumerate()
            .flat_map(|app| runs.iter().map(move |run| (app, run)))
        {
            let args = Ids(vec![("RUN", id.clone())]).fill(&args);
            let (route, body) = request(method, path, described, args);
            let status = match name {
                "run_agent_test" => 200,
                _ if needs != App && name != "inspect_agent_debug" => 403,
                _ if asker == *owner => 200,
                _ => 404,
            };
            let answer = app.ask(&route, &body);
            assert_eq!(answer.status, status, "{route}: {}", answer.text);
            for private in ["You are the clerk", r#""text":"looked""#] {
                assert!(!answer.text.contains(private), "{route}: {}", answer.text);
            }
        }
    }
    for (asker, app) in apps.iter().enumerate() {
        for ((owner, own_user, id), user) in runs
            .iter()
            .flat_map(|run| ["ada", "bob", ""].map(|user| (run, user)))
        {
            let status = match (asker == *owner, user == *own_user) {
                (true, true) => 200,
                (true, false) => 400,
                (false, _) => 404,
            };
            app.ask(
                start,
                &json!({"input": "Hi", "userId": user, "previousId": id}),
            )
            .is(status);
        }
        app.ask("POST /api/v1/agents/other/runs", &json!({"input": "Hi"}))
            .is(403);
        for route in [
            "GET /metrics",
            "GET /api/v1/openapi.json",
            "POST /mcp",
            "POST /mcp/tools",
            "GET /mcp/tools",
            "GET /runs",
            "GET /console/runs/any/file?hash=any",
            "GET /console/changes",
            "POST /console/agents/clerk/chat",
        ] {
            assert_eq!(app.begin(route).head().status, 403, "{route}");
        }
    }
    let browser = served.stranger().with("origin", &served.url);
    browser
        .ask("POST /console/sign-in", &json!({"token": tokens[0]}))
        .is(403);
    for route in [
        "POST /v1/chat/completions",
        "GET /v1/models",
        "GET /v1/models/clerk",
    ] {
        scene
            .unwelcome
            .iter()
            .for_each(|client| drop(client.ask(route, NOTHING).is(401)));
        scene.holders[..2]
            .iter()
            .for_each(|(_, client)| drop(client.ask(route, NOTHING).is(403)));
    }
}

#[test]
fn every_mcp_tool_admits_only_its_roles_in_both_eras() {
    for post in [Client::mcp, Client::newest_mcp] {
        let scene = scene();
        let listed = post(&scene.holders[0].1, "/mcp", "tools/list", json!({}));
        let names = column(&listed.answer().is(200).json()["result"]["tools"], "name");
        let mut untried = names.as_array().unwrap().clone();
        let mut ids = Ids::default();
        for (name, needs, args) in operations() {
            let Some(at) = untried.iter().position(|it| it == name) else {
                continue;
            };
            untried.remove(at);
            let needs = if needs == App { Admin } else { needs };
            let params = call(name, ids.fill(&args));
            let ask = |client| post(client, "/mcp", "tools/call", params.clone()).answer();
            for client in &scene.unwelcome {
                ask(client).is(401);
            }
            let mut holders = Vec::from_iter(scene.holders.iter().filter(|it| it.0 <= needs));
            if NOT_FOR_THE_AGENT.contains(&name) {
                assert_has(&ask(&holders.pop().unwrap().1).text, &["Access denied"]);
                holders.extend(scene.holders.last());
            }
            for (has, client) in holders {
                let result = ask(client).is(200).json()["result"].take();
                let reply = &result["structuredContent"];
                assert_eq!(result["isError"] == true, *has < needs, "{name}: {reply}");
                match *has < needs {
                    true => assert_eq!(reply["error"], denial(needs, *has), "{name}"),
                    false => assert_eq!(reply["status"], "success", "{name}"),
                }
                ids.note(&scene, reply);
            }
        }
        assert!(untried.is_empty(), "these have no row: {untried:?}");
    }
}

#[test]
fn what_the_document_leaves_out_needs_a_token_too() {
    let scene = scene();
    for (route, status) in [
        ("GET /metrics", 200),
        ("GET /api/v1/openapi.json", 200),
        ("GET /mcp/tools", 200),
        ("DELETE /mcp", 405),
        ("DELETE /mcp/tools", 405),
        ("GET /mcp", 405),
        ("PUT /api/v1/agents", 405),
        ("GET /api/v1/nothing", 404),
    ] {
        for client in &scene.unwelcome {
            assert_eq!(client.begin(route).head().status, 401, "{route}");
        }
        assert_eq!(
            scene.holders[0].1.begin(route).head().status,
            status,
            "{route}"
        );
    }
    for client in &scene.unwelcome {
        for path in ["/mcp", "/mcp/tools"] {
            for method in [
                "initialize",
                "tools/list",
                "tools/call",
                "subscriptions/listen",
            ] {
                client.mcp(path, method, json!({})).answer().is(401);
            }
        }
    }
}

#[test]
fn a_member_calls_the_workspace_tools_and_a_viewer_only_lists_them() {
    let (served, outside) = serve("");
    let (viewer, member) = (served.client("viewer"), served.client("member"));
    let send = |client: &Client, path| {
        let answer = client
            .mcp(path, "tools/call", call("send", json!({})))
            .answer();
        answer.json()["result"].take()
    };
    let listed = viewer.mcp("/mcp/tools", "tools/list", json!({})).answer();
    assert_has(
        &column(&listed.json()["result"]["tools"], "name"),
        &["send"],
    );
    assert_eq!(
        send(&viewer, "/mcp/tools")["content"][0]["text"],
        denial(Member, Viewer)
    );
    assert_ne!(send(&member, "/mcp/tools?dryRun=true")["isError"], true);
    assert_eq!(send(&member, "/mcp/tools?dryrun=true"), Value::Null);
    assert_eq!(outside.count("/send"), 0);
    assert_eq!(
        send(&member, "/mcp/tools")["structuredContent"],
        json!({"saw": "[redacted]"})
    );
    assert_eq!(outside.count("/send"), 1);
}

//! Each end user's own credentials.

use serde_json::{Value, json};
use toolmill_testkit::{Output, Project, assert_has};

use crate::support::*;

fn logins(scene: &Scene, target: &str) -> Vec<String> {
    let requests = scene.requests(target);
    let logins = requests
        .iter()
        .map(|it| it.header("authorization").unwrap().to_owned());
    logins.collect()
}

fn asks(user: &str, text: &str) -> Value {
    json!({"input": text, "userId": user, "userSecrets": {"KEY": format!("key-of-{user}-0123")}})
}

#[test]
fn each_request_sends_its_own_secret_and_none_is_shown_or_stored() {
    let scene = Scene::start();
    let body = with(asks("ada", "do mine"), json!({"stream": true}));
    let streamed = scene.served.admin.ask(RUN, &body).is(200).text;
    let secrets = json!({"user_secrets": {"KEY": "key-of-bob-0123"}});
    scene
        .app
        .ok(CHAT, &with(chat(Some("bob"), &["do mine"]), secrets));
    assert_eq!(
        logins(&scene, "/mine"),
        ["Bearer key-of-ada-0123", "Bearer key-of-bob-0123"]
    );

    scene
        .app
        .ok(RUN, &json!({"input": "do mine", "userId": "ada"}));
    assert_has(&scene.seen(), &["secret KEY did not come with the request"]);
    assert_eq!(scene.count("/mine"), 2);
    let to_model = String::from_iter(
        scene
            .requests("/v1/chat/completions")
            .iter()
            .map(|it| it.text()),
    );
    for text in [streamed, to_model, scene.served.project.stored_text()] {
        assert!(text.contains("[redacted]") && !text.contains("key-of-"));
    }
}

#[test]
fn a_cached_login_is_its_own_users() {
    let service = "  oauth:
    base_url: URL
    auth: {oauth2: {token_url: URL/token, client_id: app, client_secret: '{{ user.secrets.KEY }}'}}";
    let scene = Scene::with(service, |project| {
        project.write(
            "tools/mine.yaml",
            "description: Mine\nrequest: {service: oauth, path: /mine}",
        );
    });
    for user in ["ada", "bob", "ada"] {
        scene.app.ok(RUN, &asks(user, "do mine"));
    }
    let sent = logins(&scene, "/mine");
    assert!(sent[0] == sent[2] && sent[0] != sent[1], "{sent:?}");
    assert_eq!(scene.count("/token"), 2);
}

#[test]
fn an_mcp_server_with_a_users_secret_runs_once_for_each() {
    let servers = "mcp_servers:
  s: {command: /bin/sh, args: [server.sh, old], env: {KEY: '{{ user.secrets.KEY }}'}}
  browser: {command: /bin/sh, args: [server.sh, old]}";
    let scene = Scene::with(servers, |project| {
        project.write("server.sh", include_str!("../servers/server.sh"));
        project.write("agents/support.md", "---\ntools: [s__pid]\n---\nHi.");
        project.write("agents/supply.md", "---\ntools: [browser__pid]\n---\nHi.");
    });
    let process = |user, id: Value| {
        scene
            .app
            .ok(RUN, &with(asks(user, "do s__pid"), json!({"userId": id})));
        scene.seen()["messages"][3]["content"].clone()
    };
    let [ada, bob, again] = ["ada", "bob", "ada"].map(|user| process(user, user.into()));
    assert!(ada == again && ada != bob, "{ada} {bob} {again}");
    assert_ne!(process("cy", Value::Null), process("di", Value::Null));

    let unnamed = scene
        .app
        .ask("POST /api/v1/agents/supply/runs", &json!({"input": "Hi"}));
    assert_has(
        &unnamed.is(400).json()["error"],
        &["once for each user", "names none"],
    );
}

#[test]
fn a_placeholder_gets_only_the_secrets_that_it_names() {
    let scene = Scene::with("", |project| {
        let query = "{who: '{{ user | tojson }}', key: \"{{ user['secrets'].KEY | upper }}\", more: '{{ user.secrets.MORE | default(1) }}'}";
        project.write(
            "tools/mine.yaml",
            format!("description: Mine\nrequest: {{service: own, path: /q, query: {query}}}"),
        );
    });
    let body = json!({"userId": "ada", "userSecrets": {"KEY": "key-of-ada-0123"}});
    let reply = scene.served.admin.ok("POST /api/v1/tools/mine/runs", &body);
    let sent = scene.outside.requests().pop().unwrap().target;
    assert!(sent.contains("ada") && !sent.contains("key-of-"), "{sent}");
    assert!(sent.ends_with("&key=KEY-OF-ADA-0123&more=1"), "{sent}");
    assert!(!reply.to_string().to_lowercase().contains("key-of-"));
}

#[test]
fn a_secret_is_given_on_the_command_line_and_its_case_replays_without_it() {
    let scene = Scene::start();
    let project = &scene.served.project;
    let tm = |args: &[&str]| Output::of(project.command(args).env("KEY", "key-of-ada-0123"), "");
    let shown = tm(&["test-tool", "mine", "--user-secret", "KEY"])
        .exits(0)
        .stdout;
    assert!(
        shown.contains("$KEY") && !shown.contains("key-of-"),
        "{shown}"
    );
    let ran = tm(&[
        "test-chat",
        "support",
        "do mine",
        "--user-secret",
        "KEY",
        "--json",
    ])
    .exits(0)
    .json();
    assert_eq!(logins(&scene, "/mine"), ["Bearer key-of-ada-0123"; 2]);
    project
        .tm(&[
            "inspect",
            ran["debugId"].as_str().unwrap(),
            "--save-test",
            "mine",
        ])
        .exits(0);
    project.tm(&["test", "--replay"]).exits(0);
    assert_eq!(scene.count("/mine"), 2);
    tm(&["test", "--record"]).exits(0);
    assert_eq!(logins(&scene, "/mine"), ["Bearer key-of-ada-0123"; 3]);

    let mistaken = tm(&["test-tool", "mine", "--user-secret", "KEY=hunter2-secret"])
        .exits(2)
        .stderr;
    assert!(mistaken.contains("only its name") && !mistaken.contains("hunter2"));
}

#[test]
fn a_users_secret_is_refused_where_it_would_leak_or_steer() {
    for (file, text, part) in [
        (
            "agents/a.md",
            "Use {{ user.secrets.KEY }}",
            "cannot read a secret",
        ),
        (
            "agents/a.md",
            "Use {{ user.secrets }}",
            "`user.secrets.NAME`",
        ),
        (
            "tm.yaml",
            "mcp_servers: {a: {url: 'https://{{ user.secrets.KEY }}/'}}",
            "in the host",
        ),
        (
            "tm.yaml",
            "mcp_servers: {a: {command: x, args: ['{{ user.secrets.KEY }}']}}",
            "Pass the secret in `env`",
        ),
        (
            "tm.yaml",
            "providers: {openai: {api_key: '{{ user.secrets.KEY }}'}}",
            "a provider cannot read",
        ),
    ] {
        let output = Project::new("").with(file, text).tm(&["check"]);
        assert_ne!(output.code, Some(0), "{text}");
        assert_has(&(output.stdout + &output.stderr), &[part]);
    }
}

#[test]
fn an_error_shows_an_application_no_secret_and_no_servers_output() {
    let servers =
        "mcp_servers: {s: {command: /bin/sh, args: [-c, 'echo private-detail >&2; exit 1']}}";
    let scene = Scene::with(servers, |project| {
        project.write("agents/supply.md", "---\ntools: [s__pid]\n---\nHi.");
    });
    let route = "POST /api/v1/agents/supply/runs";
    let body = json!({"input": "Hi", "userId": "ada"});
    assert_has(
        &scene.served.admin.ask(route, &body).text,
        &["private-detail"],
    );
    let shown = scene.app.ask(route, &body).text;
    assert!(
        shown.contains("could not start") && !shown.contains("private-detail"),
        "{shown}"
    );

    // What the application can mend is told, also when the run is read from the store.
    let empty = scene
        .app
        .ask(RUN, &json!({"input": " ", "wait": false}))
        .json();
    let answer = format!(
        "GET /api/v1/runs/{}/answer",
        empty["debugId"].as_str().unwrap()
    );
    scene.wait_for_runs(&["error"; 3]);
    assert_has(
        &scene.app.ok(&answer, NOTHING)["error"],
        &["message is empty"],
    );

    let misshapen = json!({"input": "Hi", "userSecrets": "key-of-ada"});
    let shown = scene.app.ask(RUN, &misshapen).is(400).text;
    assert!(
        shown.contains("userSecrets") && !shown.contains("key-of-"),
        "{shown}"
    );
}

#[test]
fn a_field_of_the_rest_api_is_not_ignored_at_v1() {
    let scene = Scene::start();
    for field in ["dryRun", "userId", "userSecrets"] {
        let body = with(chat(None, &["do send"]), json!({field: true}));
        assert_has(&refusal(scene.app.ask(CHAT, &body), 400), &[field]);
    }
    let lost = scene
        .app
        .ask("POST /chat/completions", &chat(None, &["do send"]));
    assert_has(&refusal(lost, 404), &["/v1/chat/completions"]);
    assert_eq!(scene.count("/send"), 0);
}

#[test]
fn an_applications_runs_replay_with_their_files_and_without_a_secret_that_they_lacked() {
    let scene = Scene::with("", |project| {
        let tools = "---\ntools: [mine]\nmemory: true\n---\nYou are the support.";
        project.write("agents/support.md", tools);
    });
    scene.app.ok(CHAT, &chat(Some("ada"), &["do mine"]));
    assert_has(&scene.seen(), &["did not come with the request"]);
    let logged_in = chat(Some("ada"), &["do mine", "All done.", "do mine"]);
    let secrets = json!({"user_secrets": {"KEY": "key-of-ada-0123"}});
    scene.app.ok(CHAT, &with(logged_in, secrets));
    let mut unnamed = chat(None, &["", "A cat.", "do remember"]);
    let url = format!("data:image/png;base64,{PNG}");
    unnamed["messages"][0]["content"] = json!([{"type": "image_url", "image_url": {"url": url}}]);
    scene.app.ok(CHAT, &unnamed);
    assert_has(&scene.seen(), &[PNG]);

    let project = &scene.served.project;
    let saved = project.json(0, &["runs", "--save-tests", "prod"]);
    let replays = toolmill_testkit::column(&saved["cases"], "replays");
    assert_eq!(replays, json!([true, true, true]), "{saved}");
    assert_has(
        &project.read("tests/prod.yaml"),
        &["app: true", ".png.base64"],
    );
}

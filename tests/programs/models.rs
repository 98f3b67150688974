//! A program's model calls.

use serde_json::{Value, json};
use toolmill_testkit::{Response, Server, assert_has, model};

use crate::support::{BY_SERVICE, MODEL_KEY, Setup};

/// Posts the file `asked` to a model's URL, and writes the status and the body to `got`.
const POST: &str = "name, path = sys.argv[1].split()\ntry:\n    got = urlopen(Request(os.environ[name] + path, open('asked', 'rb').read(), {'x-api-key': 'own', 'x-own': 'kept'}))\nexcept HTTPError as error:\n    got = error\nopen('got', 'wb').write(f'{got.status} '.encode() + got.read())";

fn stream(events: &[Value]) -> Response {
    let text: String = events.iter().map(|it| format!("data: {it}\n\n")).collect();
    Response::new(200, text + "data: [DONE]\n\n").header("content-type", "text/event-stream")
}

#[test]
#[ignore = "checks/providers runs it, with the recordings in $TM_PROVIDER_RECORDINGS"]
fn recorded_replies_pass_byte_for_byte_and_are_booked() {
    let folder = std::env::var_os("TM_PROVIDER_RECORDINGS").unwrap();
    let paths = std::fs::read_dir(folder)
        .unwrap()
        .map(|it| it.unwrap().path());
    let paths = Vec::from_iter(paths.filter(|it| it.extension().is_some_and(|it| it == "json")));
    assert_eq!(paths.len(), 50);
    for path in paths {
        let recorded: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let text = |key: &str| recorded[key].as_str().unwrap();
        let status = recorded["status"].as_u64().unwrap() as u16;
        let response =
            Response::new(status, text("body")).header("content-type", text("content_type"));
        let setup = Setup::with_model(Server::replying([response]), BY_SERVICE).script(POST);
        let (input, target, key) = match text("provider") {
            "openai-chat" => (
                "OPENAI_BASE_URL /chat/completions",
                "/v1/chat/completions",
                "authorization",
            ),
            "openai-responses" => (
                "OPENAI_BASE_URL /responses",
                "/v1/responses",
                "authorization",
            ),
            "anthropic" => (
                "ANTHROPIC_BASE_URL /v1/messages?beta=true",
                "/v1/messages?beta=true",
                "x-api-key",
            ),
            _ => (
                "GOOGLE_GEMINI_BASE_URL /v1beta/models/m:generateContent?key=own",
                "/v1beta/models/m:generateContent",
                "x-goog-api-key",
            ),
        };
        let asked = "{\"model\":  \"m\", \"unknown\": 1.50}";
        setup.project.write("asked", asked);
        let reply = setup.json(0, &["test-chat", "support", input]);
        let name = path.display();
        assert_eq!(
            setup.project.read("got"),
            format!("{status} {}", text("body")),
            "{name}"
        );
        let sent = &setup.model.requests()[0];
        assert_eq!(
            (&*sent.target, &*sent.text(), sent.header("x-own")),
            (target, asked, Some("kept"))
        );
        assert!(
            sent.header(key).unwrap().ends_with(MODEL_KEY)
                && sent.header("x-api-key") != Some("own")
        );
        let expected = &recorded["expect"];
        if expected["error"] == true {
            continue;
        }
        let calls = reply["toolCalls"].as_array().unwrap().iter();
        let calls: Value = calls
            .map(|it| json!({"name": it["tool"], "args": it["args"]}))
            .collect();
        assert_eq!(calls, expected["tool_calls"], "{name}");
        let booked = &setup.json(0, &["usage"])["rows"][0];
        for key in ["prompt_tokens", "completion_tokens"] {
            assert_eq!(
                (&reply["usage"][key], &booked["usage"][key]),
                (&expected[key], &expected[key]),
                "{name}"
            );
        }
        setup.json(
            0,
            &["inspect", reply["debugId"].as_str().unwrap(), "--save-test"],
        );
        setup.project.write("got", "");
        setup.replay(0);
        let replayed = setup.project.read("got");
        let parsed = |body: &str| serde_json::from_str(body).unwrap_or_else(|_| json!(body));
        assert_eq!(parsed(&replayed[4..]), parsed(text("body")), "{name}");
    }
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_stream_reaches_the_program_before_it_ends() {
    let first = Response::new(
        200,
        "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n",
    );
    let model = Server::replying([first
        .header("content-type", "text/event-stream")
        .then_stall()]);
    let setup = Setup::with_model(model, BY_SERVICE).script(
        "print(urlopen(os.environ['OPENAI_BASE_URL'] + '/chat/completions', b'{}').readline())",
    );
    assert_has(
        &setup.json(0, &["test-chat", "support", "hi"])["answer"],
        &["Hi"],
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_secret_that_a_stream_spreads_over_events_is_not_recorded() {
    let piece = |text: &str| json!({"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"arguments": text}}]}}]});
    let start = json!({"choices": [{"delta": {"tool_calls": [{"index": 0, "id": "a", "function": {"name": "logIn"}}]}}]});
    let end = json!({"choices": [{"delta": {}, "finish_reason": "tool_calls"}]});
    let events = [
        start,
        piece("{\"password\": \"hunter"),
        piece("2-zebra"),
        piece("-91\"}"),
        end,
    ];
    let setup = Setup::with_model(Server::replying([stream(&events)]), BY_SERVICE).script(POST);
    setup.project.write("asked", "{}");
    setup.case("input: OPENAI_BASE_URL /chat/completions, expect: {calls: [{tool: logIn}]}");
    setup.tm(&["test", "--record"]).exits(0);
    let kept = setup.project.read("recordings/t/one.json") + &setup.project.stored_text();
    assert!(
        !kept.contains("zebra") && !kept.contains("hunter"),
        "{kept}"
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_key_that_the_provider_echoes_does_not_reach_the_program() {
    let refusal = Response::json(
        401,
        json!({"error": {"message": format!("Wrong key {MODEL_KEY}")}}),
    );
    let echo =
        stream(&[json!({"choices": [{"delta": {"content": MODEL_KEY}, "finish_reason": "stop"}]})]);
    let setup = Setup::with_model(Server::replying([echo, refusal]), BY_SERVICE).script(POST);
    setup.project.write("asked", "{}");
    for _ in 0..2 {
        setup.json(
            0,
            &["test-chat", "support", "OPENAI_BASE_URL /chat/completions"],
        );
        assert_has(&setup.project.read("got"), &["[redacted]"]);
    }
    setup.program(BY_SERVICE);
    assert_has(
        &setup.json(1, &["test-chat", "support", "hi"])["error"],
        &["rejected the key", "OPENAI_API_KEY"],
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn embeddings_are_recorded_reads_and_uploads_are_writes() {
    let model = Server::replying([Response::json(200, json!({"data": [0.5]}))]);
    let setup = Setup::with_model(model, BY_SERVICE).script("for path in '/embeddings', '/files':\n    print(send(os.environ['OPENAI_BASE_URL'] + path, os.environ['OPENAI_API_KEY'], {'input': 'a'}))");
    setup.case("input: hi, expect: {contains: '0.5', requests: [{service: openai, path: /embeddings, stubbed: false}, {path: /files, stubbed: true}]}");
    setup.tm(&["test", "--record"]).exits(0);
    setup.replay(0);
    let sent = setup.model.requests();
    assert_eq!(
        (sent.len(), sent[0].header("authorization").unwrap()),
        (1, &*format!("Bearer {MODEL_KEY}"))
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_provider_that_the_code_names_is_reached_through_the_proxy() {
    let setup = Setup::new("command: [python3, agent.py, '{{ input }}'], provider: other");
    let other = Server::replying([model::says("from the other")]);
    setup.project.edit(
        "tm.yaml",
        "providers:\n",
        &format!(
            "providers:\n  other: {{kind: openai-chat, base_url: '{}'}}\n",
            other.url
        ),
    );
    // The gateway answers for this host itself, so no connection to it is made.
    setup.project.edit(
        "agent.py",
        "os.environ[\"OPENAI_BASE_URL\"]",
        "'https://api.openai.com/v1'",
    );
    let mut command = setup.command(&["test-chat", "support", "hi", "--dry-run"]);
    command.env("HTTPS_PROXY", &setup.api.url);
    assert_eq!(
        toolmill_testkit::Output::of(&mut command, "")
            .exits(0)
            .stdout,
        "from the other\n"
    );
    assert_eq!(
        (&*other.requests()[0].target, setup.sent().len()),
        ("/chat/completions", 0)
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn budgets_and_the_turn_limit_stop_a_program() {
    let setup = Setup::new(BY_SERVICE).script("while True:\n    try: answer([{'role': 'user', 'content': 'hi'}])\n    except Exception: pass");
    setup
        .project
        .edit("agents/support.md", "program:", "max_turns: 2\nprogram:");
    assert_has(
        &setup.json(1, &["test-chat", "support", "hi"])["error"],
        &["limit of 2 model calls"],
    );
    setup.settings("budgets: [{tokens: 40}]\n");
    assert_has(
        &setup.json(2, &["test-chat", "support", "hi"])["error"],
        &["`period` is missing"],
    );
    setup.project.edit(
        "tm.yaml",
        "tokens: 40",
        "tokens: 40, scope: workspace, period: day",
    );
    assert_has(
        &setup.json(1, &["test-chat", "support", "hi"])["error"],
        &["is spent: 45 of 40 tokens"],
    );
    assert_eq!(setup.model.requests().len(), 3);
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_dry_run_lets_no_provider_call_an_mcp_server() {
    let setup = Setup::new(BY_SERVICE);
    setup.project.edit(
        "agent.py",
        "for name in TOOLS]",
        "for name in TOOLS] + [{'type': 'mcp'}]",
    );
    assert_has(
        &setup.json(1, &["test-chat", "support", "hi", "--dry-run"])["error"],
        &["cannot hold back"],
    );
    assert_eq!(setup.model.requests().len(), 0);
}

#[test]
#[ignore = "checks/programs runs it"]
fn credentials_that_a_call_gives_the_provider_are_not_stored() {
    let setup = Setup::with_model(Server::replying([model::says("Hi")]), BY_SERVICE).script(POST);
    let asked = json!({"tools": [{"type": "mcp", "headers": {"Authorization": "Bearer k29fLq8Zr4Tb"}}], "data_sources": [{"api_key": "m1Yc5Nd3V7Wq"}]});
    setup.project.write("asked", asked.to_string());
    setup.json(
        0,
        &["test-chat", "support", "OPENAI_BASE_URL /chat/completions"],
    );
    let stored = setup.project.stored_text();
    assert!(
        stored.contains("data_sources")
            && !stored.contains("k29fLq8Zr4Tb")
            && !stored.contains("m1Yc5Nd3V7Wq")
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn hiding_a_secret_in_one_call_leaves_the_others_whole() {
    let call = |id: &str, arguments: Value| json!({"type": "function_call", "call_id": id, "name": id, "arguments": arguments.to_string()});
    let output = [
        call("logIn", json!({"password": "hunter2-zebra"})),
        call("get", json!({"id": 7})),
    ];
    let completed = json!({"type": "response.completed", "response": {"output": output}});
    let setup =
        Setup::with_model(Server::replying([stream(&[completed])]), BY_SERVICE).script(POST);
    setup.project.write("asked", "{}");
    setup.case("input: OPENAI_BASE_URL /responses, expect: {calls: [{tool: get}]}");
    setup.tm(&["test", "--record"]).exits(0);
    let replayed = setup.project.read("got");
    assert!(
        replayed.contains(r#""arguments":"{\"id\":7}""#) && !replayed.contains("zebra"),
        "{replayed}"
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn an_apology_for_an_outage_passes_no_case() {
    let model = Server::replying([Response::new(401, ""), Response::new(503, "")]);
    let setup = Setup::with_model(model, BY_SERVICE)
        .script("try: answer([])\nexcept HTTPError: print('Sorry')");
    setup.case("input: hi, expect: {requests: []}");
    for status in ["HTTP 401", "HTTP 503"] {
        assert_has(
            &setup.tm(&["test", "--record"]).exits(1).stdout,
            &["last model call failed", status],
        );
        assert!(!setup.project.path("recordings/t/one.json").exists());
    }
}

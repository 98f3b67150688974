//! The public Rust API. checks/mcp runs examples/embed.rs, which serves it over MCP.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod runs;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use toolmill::{Agent, BoxError, Context, Options, Tool, Workbench};
use toolmill_testkit::{Project, Response, Server, assert_has, model};

/// The workspace has the file agent `clerk` and the file tool `ping`, which calls `model`.
fn open(model: &Server) -> (Project, Workbench) {
    let ping = format!(
        "description: Ping\nrequest: {{url: '{}', method: POST}}",
        model.url
    );
    let project = Project::new(
        &(model::settings(model) + "  large: {provider: mock, model: large-1, stream: false}\n"),
    )
    .with("tools/ping.yaml", ping)
    .with(
        "agents/clerk.md",
        "---\ntools: [add]\n---\nYou are the clerk.",
    );
    let mut bench = Workbench::open(project.root()).unwrap();
    bench.register_tool(add().read_only()).unwrap();
    (project, bench)
}

fn setup() -> (Project, Workbench) {
    open(&Server::replying([model::says("Done.")]))
}

fn add() -> Tool {
    let schema = json!({
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer", "default": 1}},
        "required": ["a"],
    });
    Tool::new("add", "Add two integers", schema, |args, _| async move {
        Ok(json!({"sum": args["a"].as_i64().unwrap() + args["b"].as_i64().unwrap()}))
    })
}

fn tool<Work>(name: &str, run: impl Fn(Value, Context) -> Work + Send + Sync + 'static) -> Tool
where
    Work: Future<Output = Result<Value, BoxError>> + Send + 'static,
{
    Tool::new(
        name,
        "For a test",
        json!({"additionalProperties": true}),
        run,
    )
}

async fn test(bench: &Workbench, name: &str, args: Value, options: Options) -> Value {
    let reply = bench.test_tool(name, args, options).await.unwrap();
    assert_eq!(reply.is_success(), reply.json()["status"] == "success");
    reply.json().clone()
}

async fn run(bench: &Workbench, key: &str, input: &str) -> Value {
    let reply = bench.run_agent(key, input, Options::default()).await;
    reply.unwrap().json().clone()
}

fn trace(project: &Project, reply: &Value) -> Value {
    project.json(0, &["inspect", reply["debugId"].as_str().unwrap()])
}

#[tokio::test]
async fn a_tool_gets_checked_arguments_with_defaults() {
    let (project, bench) = setup();
    let reply = test(&bench, "add", json!({"a": 2}), Options::default()).await;
    assert_eq!(reply["result"], json!({"sum": 3}));
    assert_eq!(
        trace(&project, &reply)["toolCalls"][0]["args"],
        json!({"a": 2, "b": 1})
    );

    for (args, named) in [
        (json!({"a": "2"}), "`a`"),
        (Value::Null, "`a`"),
        (json!({"a": 1, "c": 1}), "`c`"),
    ] {
        let reply = test(&bench, "add", args, Options::default()).await;
        assert_eq!(reply["stage"], "arguments");
        assert_has(&reply["error"], &[named]);
    }
}

#[tokio::test]
async fn numbers_keep_every_digit() {
    let (_project, mut bench) = setup();
    bench
        .register_tool(tool("echo", |args, _| async { Ok(args) }))
        .unwrap();
    let text = r#"{"id":123456789012345678901234567890,"price":19.90}"#;
    let reply = test(&bench, "echo", text.parse().unwrap(), Options::default()).await;
    assert_eq!(reply["result"].to_string(), text);
}

#[tokio::test]
async fn a_dry_run_calls_only_read_only_tools_and_holds_back_what_they_call() {
    let server = Server::replying([Response::new(200, "")]);
    let (_project, mut bench) = open(&server);
    let writes = Arc::new(AtomicUsize::new(0));
    let counter = writes.clone();
    let write = tool("write", move |_, _| {
        std::future::ready(Ok(json!(counter.fetch_add(1, Ordering::SeqCst))))
    });
    let both = tool("both", |_, ctx| async move {
        let results = [
            ctx.call("write", json!({})).await?,
            ctx.call("ping", json!({})).await?,
        ];
        Ok(json!({"results": results, "dry": ctx.is_dry_run(), "user": ctx.user()}))
    });
    bench.register_tool(write).unwrap();
    bench.register_tool(both.read_only()).unwrap();
    let effects = || (writes.load(Ordering::SeqCst), server.requests().len());

    let (dry, stub) = (
        Options::default().dry_run(true).user("7"),
        json!({"dry_run": true}),
    );
    assert_eq!(
        test(&bench, "write", json!({}), dry.clone()).await["result"],
        stub
    );
    let reply = test(&bench, "both", json!({}), dry).await;
    assert_eq!(
        reply["result"],
        json!({"results": [stub, stub], "dry": true, "user": "7"})
    );
    assert_eq!(effects(), (0, 0));

    let reply = test(&bench, "both", json!({}), Options::default()).await;
    assert_eq!(
        reply["result"],
        json!({"results": [0, null], "dry": false, "user": null})
    );
    assert_eq!(effects(), (1, 1));
}

#[tokio::test]
async fn a_file_agent_is_offered_a_registered_tool_and_gets_its_results_and_errors() {
    let calls = model::calls(&[("add", json!({"a": 20, "b": 22})), ("add", json!({}))]);
    let model = Server::replying([calls, model::says("It is 42.")]);
    let (_project, bench) = open(&model);
    // The futures can be sent to another task.
    let reply = tokio::spawn(async move { run(&bench, "clerk", "Sum?").await })
        .await
        .unwrap();
    assert_eq!(reply["answer"], "It is 42.");

    let request = model.requests()[1].json();
    assert_eq!(
        request["tools"][0]["function"]["description"],
        "Add two integers"
    );
    assert_eq!(request["messages"][3]["content"], r#"{"sum":42}"#);
    assert_has(&request["messages"][4]["content"], &["`a`"]);
}

#[tokio::test]
async fn a_registered_agent_runs_the_loop_with_its_prompt_preset_and_tools() {
    let model = Server::replying([
        model::calls(&[("ping", json!({}))]),
        model::says("I may not."),
    ]);
    let (project, mut bench) = open(&model);
    let agent = Agent::new("adder")
        .prompt("Add {{ this }}.")
        .preset("large")
        .tools(["ad*"]);
    bench.register_agent(agent).unwrap();

    let reply = bench
        .run_agent("adder", "Ping", Options::default().user("ann"))
        .await
        .unwrap();
    assert_eq!(
        (&reply.json()["source"], &reply.json()["model"]),
        (&json!("code"), &json!("large-1"))
    );
    assert_eq!(reply.json()["toolCalls"][0]["status"], "error");
    assert_eq!(trace(&project, reply.json())["userId"], "ann");
    let request = model.requests()[0].json();
    assert_eq!(request["messages"][0]["content"], "Add {{ this }}.");
    assert_eq!(request["tools"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_handler_asks_calls_and_starts_agents_and_all_of_it_is_counted() {
    let model = Server::start(|request| {
        model::says(request.json()["messages"][0]["content"].as_str().unwrap())
    });
    let (project, mut bench) = open(&model);
    let boss = Agent::new("boss").prompt("You lead.").tools(["add"]);
    let boss = boss.handler(|input, ctx| async move {
        let sum = ctx.call("add", json!({"a": input.len()})).await?;
        let (own, other) = (ctx.ask(&input).await?, ctx.agent("clerk", &input).await?);
        let refusal = ctx.call("ping", json!({})).await.unwrap_err();
        Ok(format!("{sum} {own} {other} {refusal}"))
    });
    bench.register_agent(boss).unwrap();

    let reply = run(&bench, "boss", "Go").await;
    assert_has(
        &reply["answer"],
        &[r#"{"sum":3} You lead. You are the clerk. "#, "ping"],
    );
    assert_eq!(reply["usage"]["total_tokens"], 30);
    assert_eq!(model.requests().len(), 2);
    assert_eq!(trace(&project, &reply)["nestedRuns"][0]["name"], "clerk");
}

#[tokio::test]
async fn logic_that_fails_or_panics_fails_only_its_run() {
    let (project, mut bench) = setup();
    let tools = [
        tool("fails", |_, _| async { Err("Out of paper".into()) }),
        tool("panics", |args, _| async move {
            panic!("Out of {}", args["what"].as_str().unwrap())
        }),
        tool("panicsAtOnce", |_, _| -> std::future::Ready<_> {
            panic!("Out of paper")
        }),
    ];
    for tool in tools {
        bench.register_tool(tool).unwrap();
    }
    for name in ["fails", "panics", "panicsAtOnce"] {
        let reply = test(&bench, name, json!({"what": "paper"}), Options::default()).await;
        assert_eq!(reply["stage"], "handler");
        assert_has(&reply["error"], &["Out of paper"]);
    }
    bench
        .register_agent(Agent::new("rash").handler(|_, _| async { panic!("Out of ink") }))
        .unwrap();
    let reply = run(&bench, "rash", "Go").await;
    assert_has(&reply["error"], &["Out of ink"]);
    assert_eq!(trace(&project, &reply)["runStatus"], "error");
}

#[tokio::test]
async fn recursion_ends_at_the_highest_limit_within_a_default_stack() {
    let (project, mut bench) = setup();
    project.write(
        "tm.yaml",
        project.read("tm.yaml") + "limits: {max_depth: 16}",
    );
    let again = tool("again", |args, ctx| async move {
        Ok(ctx.call("again", args).await?)
    });
    let echo = Agent::new("echo")
        .handler(|input, ctx| async move { Ok(ctx.agent("echo", &input).await?) });
    bench.register_tool(again).unwrap();
    bench.register_agent(echo).unwrap();
    assert_has(
        &test(&bench, "again", json!({}), Options::default()).await["error"],
        &["max_depth"],
    );
    assert_has(&run(&bench, "echo", "Go").await["error"], &["max_depth"]);
}

#[tokio::test]
async fn dropping_a_run_stores_it_as_cancelled() {
    let (project, mut bench) = setup();
    let started = Arc::new(tokio::sync::Notify::new());
    let signal = started.clone();
    let waits = Agent::new("waits").handler(move |_, _| {
        signal.notify_one();
        std::future::pending()
    });
    bench.register_agent(waits).unwrap();
    tokio::select! {
        reply = run(&bench, "waits", "Go") => panic!("it ended: {reply}"),
        () = started.notified() => {}
    }
    assert_eq!(
        project.json(0, &["call", "list_runs"])["runs"][0]["status"],
        "cancelled"
    );
}

#[test]
fn a_taken_or_invalid_name_and_a_bad_schema_are_refused() {
    let (_project, mut bench) = setup();
    let named = |name, schema| Tool::new(name, "Echo", schema, |args, _| async { Ok(args) });
    for (name, schema, hint) in [
        ("add", json!({}), "already"),
        ("ping", json!({}), "already"),
        ("two words", json!({}), "letters"),
        ("tm__list_tools", json!({}), "`tm__`"),
        (
            "odd",
            json!({"properties": {"a": {"type": "text"}}}),
            "Schema",
        ),
        ("odd", json!([]), "Schema"),
    ] {
        let error = bench.register_tool(named(name, schema)).unwrap_err();
        assert_has(&error.to_string(), &[name, hint]);
    }
    bench.register_agent(Agent::new("mine")).unwrap();
    for (key, hint) in [
        ("mine", "already"),
        ("clerk", "already"),
        ("Upper", "lower-case"),
    ] {
        assert_has(
            &bench
                .register_agent(Agent::new(key))
                .unwrap_err()
                .to_string(),
            &[key, hint],
        );
    }
}

#[tokio::test]
async fn what_cannot_start_is_an_error() {
    let (project, bench) = setup();
    let errors = [
        (
            bench
                .run_agent("nope", "Hi", Options::default())
                .await
                .err(),
            "Agent not found: 'nope'",
        ),
        (
            bench
                .test_tool("nope", json!({}), Options::default())
                .await
                .err(),
            "Tool not found: 'nope'",
        ),
        (
            bench
                .test_tool("add", json!([1]), Options::default())
                .await
                .err(),
            "JSON object",
        ),
        (
            Workbench::open(project.path("absent")).err(),
            "absent is not a folder",
        ),
        (
            Workbench::open(project.path("tm.yaml")).err(),
            "tm.yaml is not a folder",
        ),
    ];
    for (error, expected) in errors {
        assert_has(&error.unwrap().to_string(), &[expected]);
    }
}

#[tokio::test]
async fn a_workspace_is_found_upward_and_any_other_folder_is_an_empty_one() {
    let (project, _) = setup();
    let inner = Workbench::open(project.path("tools")).unwrap();
    assert_eq!(
        test(&inner, "ping", json!({}), Options::default().dry_run(true)).await["status"],
        "success"
    );

    let folder = Project::empty();
    let mut bench = Workbench::open(folder.root()).unwrap();
    bench.register_tool(add()).unwrap();
    assert_eq!(
        test(&bench, "add", json!({"a": 1}), Options::default()).await["result"]["sum"],
        2
    );
}

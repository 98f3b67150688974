//! Typed replies, conversations, test cases, and the runtimes that the library works on.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::sync::mpsc::unbounded_channel;
use tokio::task::{LocalSet, spawn_local};
use toolmill::{Agent, ErrorKind, Options, TestMode, TestOptions, Tool, Workbench};
use toolmill_testkit::{Project, Response, Server, assert_has, model, wait_until};

/// A workspace with the Rust tool `count`, which gives the number of its calls, and the Rust agent
/// `clerk`, which may call it.
struct Fixture {
    project: Project,
    bench: Workbench,
    model: Server,
    counted: Arc<AtomicUsize>,
}

fn fixture(replies: impl Into<Vec<Response>>) -> Fixture {
    let model = Server::replying(replies);
    let prices = "prices: {small-1: {input: 100000, output: 200000}}\n";
    let project = Project::new(&(model::settings(&model) + prices));
    let mut bench = Workbench::open(project.root()).unwrap();
    let counted = Arc::new(AtomicUsize::new(0));
    let counter = counted.clone();
    let count = Tool::new("count", "Count", json!({}), move |_, _| {
        std::future::ready(Ok(json!(counter.fetch_add(1, Ordering::SeqCst) + 1)))
    });
    bench.register_tool(count.read_only()).unwrap();
    let clerk = Agent::new("clerk").prompt("Count.").tools(["count"]);
    bench.register_agent(clerk).unwrap();
    Fixture {
        project,
        bench,
        model,
        counted,
    }
}

fn call_count() -> Response {
    model::calls(&[("count", json!({}))])
}

fn outage() -> Response {
    Response::json(500, json!({}))
}

fn statuses(project: &Project) -> Value {
    let listed = project.json(0, &["runs"]);
    let runs = listed["runs"].as_array().unwrap().iter();
    runs.map(|run| (run["name"].as_str().unwrap(), run["status"].clone()))
        .collect()
}

#[tokio::test]
async fn a_reply_has_typed_parts() {
    let calls = model::calls(&[("count", json!({})), ("count", json!({"by": 2}))]);
    let Fixture {
        project,
        bench,
        model: _model,
        ..
    } = fixture([calls, model::says("One.")]);
    let reply = bench
        .run_agent("clerk", "Go", Options::default())
        .await
        .unwrap();
    assert_eq!(
        (reply.answer(), reply.error(), reply.result()),
        (Some("One."), None, None)
    );
    let usage = reply.usage();
    assert_eq!(
        (
            usage.prompt_tokens,
            usage.completion_tokens,
            usage.total_tokens
        ),
        (20, 10, 30)
    );
    assert_eq!(reply.cost(), Some(4.0));
    let calls: Vec<_> = reply.tool_calls().collect();
    assert_eq!(
        (calls[0].tool, calls[0].result, calls[0].error),
        ("count", &json!(1), None)
    );
    assert_eq!(calls[1].args, &json!({"by": 2}));
    assert_has(calls[1].error.unwrap(), &["`by`"]);
    assert_eq!(
        project.json(0, &["inspect", reply.debug_id()])["answer"],
        "One."
    );

    let test = async |args| {
        bench
            .test_tool("count", args, Options::default())
            .await
            .unwrap()
    };
    let reply = test(json!({})).await;
    assert_eq!((reply.result(), reply.answer()), (Some(&json!(2)), None));
    let reply = test(json!({"by": 2})).await;
    assert_eq!((reply.is_success(), reply.result()), (false, None));
    assert_has(reply.error().unwrap(), &["`by`"]);
}

#[tokio::test]
async fn a_structured_answer_is_the_result() {
    let shop = fixture([model::says(r#"{"paid": true}"#)]);
    let agent = "---\noutput_schema: {type: object}\n---\nJudge.";
    shop.project.write("agents/judge.md", agent);
    let reply = shop
        .bench
        .run_agent("judge", "Go", Options::default())
        .await;
    assert_eq!(reply.unwrap().result(), Some(&json!({"paid": true})));
}

#[tokio::test]
async fn an_error_has_a_kind() {
    let Fixture {
        project, mut bench, ..
    } = fixture([outage()]);
    let taken = bench.register_agent(Agent::new("clerk")).unwrap_err();
    assert_eq!(taken.kind(), ErrorKind::InvalidInput);
    project.write("tools/broken.yaml", "handler: [");
    for (name, args, kind) in [
        ("nope", json!({}), ErrorKind::NotFound),
        ("count", json!([]), ErrorKind::InvalidInput),
        ("broken", json!({}), ErrorKind::InvalidFiles),
    ] {
        let error = bench
            .test_tool(name, args, Options::default())
            .await
            .unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
    }
    let unknown = bench.run_agent("nope", "Hi", Options::default()).await;
    assert_eq!(unknown.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_file_goes_with_the_next_message_only() {
    let shop = fixture([model::says("A scan."), model::says("Bye.")]);
    let mut chat = shop.bench.conversation("clerk", Options::default());
    let refused = chat.attach("notes.txt", b"Words").unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::InvalidInput);
    chat.attach("scan.pdf", b"%PDF-1.7").unwrap();
    for message in ["What is it?", "Thanks"] {
        assert!(chat.send(message).await.unwrap().is_success());
    }
    let sent = shop.model.requests().pop().unwrap().text();
    assert_eq!(sent.matches("base64,JVBERi0xLjc=").count(), 1);
}

#[tokio::test]
async fn a_conversation_keeps_all_but_the_failures_that_called_no_tool() {
    let shop = fixture([
        model::says("Hello."),
        outage(),
        call_count(),
        outage(),
        model::says("Bye."),
    ]);
    let mut chat = shop
        .bench
        .conversation("clerk", Options::default().user("ann"));
    let mut replies = Vec::new();
    for message in ["first", "lost", "counted", "last"] {
        replies.push(chat.send(message).await.unwrap());
    }
    let answers: Vec<_> = replies.iter().map(|reply| reply.answer()).collect();
    assert_eq!(answers, [Some("Hello."), None, None, Some("Bye.")]);
    let request = shop.model.requests().pop().unwrap().json();
    let messages = request["messages"].as_array().unwrap().iter();
    let said: Vec<_> = messages
        .filter_map(|message| message["content"].as_str())
        .filter(|text| !text.is_empty())
        .collect();
    assert_eq!(said[..5], ["Count.", "first", "Hello.", "counted", "1"]);
    assert_eq!(said.last(), Some(&"last"));
    let trace = shop.project.json(0, &["inspect", replies[3].debug_id()]);
    assert_eq!(trace["previousId"], replies[2].debug_id());
    assert_eq!(trace["userId"], "ann");
}

const CASES: &str = "
cases:
  - {name: loop, agent: clerk, input: Go, expect: {calls: [{tool: count}], contains: [One]}}
  - {name: handler, agent: boss, input: Go, expect: {contains: [Led]}}
  - {name: tool, tool: count, expect: {snapshot: true}}
";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn registered_tools_and_agents_are_recorded_and_replayed() {
    let mut shop = fixture([call_count(), model::says("One.")]);
    let boss = Agent::new("boss")
        .tools(["count"])
        .handler(
            |_, ctx| async move { Ok(format!("Led {}", ctx.call("count", json!({})).await?)) },
        );
    shop.bench.register_agent(boss).unwrap();
    shop.project.write("tests/all.yaml", CASES);
    let run = async |options| shop.bench.run_tests(options).await;
    let in_mode = |mode| TestOptions::default().mode(mode);
    let effects = || {
        (
            shop.counted.load(Ordering::SeqCst),
            shop.model.requests().len(),
        )
    };

    let recorded = run(in_mode(TestMode::Record).update(true)).await.unwrap();
    assert_eq!(recorded.passed.len(), 3, "{:#?}", recorded.failed);
    let when_recorded = effects();
    let replayed = run(in_mode(TestMode::Replay)).await.unwrap();
    assert_eq!(replayed.json["passed"], 3, "{:#?}", replayed.failed);
    assert!(replayed.passed.iter().all(|case| case.is_replayed));
    assert_eq!(effects(), when_recorded);

    let live = run(in_mode(TestMode::Live).filter("count")).await.unwrap();
    let [case] = &live.failed[..] else {
        panic!("{live:#?}")
    };
    assert_eq!(
        (&*case.name, &*case.file, case.is_replayed),
        ("tool", "tests/all.yaml", false)
    );
    assert_has(&case.failures[0], &["snapshot"]);
    shop.project
        .json(0, &["inspect", case.debug_id.as_ref().unwrap()]);
    let none = run(TestOptions::default().filter("nothing")).await;
    assert_eq!(none.unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[tokio::test]
async fn a_case_calls_a_writing_tool_only_if_writes_are_allowed() {
    let mut shop = fixture([outage()]);
    let write = Tool::new("write", "Write", json!({}), |_, _| async {
        Ok(json!("written"))
    });
    shop.bench.register_tool(write).unwrap();
    let case = "cases: [{name: writes, tool: write, expect: {result: written}}]";
    shop.project.write("tests/write.yaml", case);
    for allow in [false, true] {
        let report = shop
            .bench
            .run_tests(TestOptions::default().allow_writes(allow))
            .await;
        assert_eq!(report.unwrap().failed.is_empty(), allow);
    }
}

async fn run_everything(bench: Workbench) {
    let reply = bench.run_agent("clerk", "Go", Options::default()).await;
    assert_eq!(reply.unwrap().answer(), Some("Done."));
    let reply = bench
        .test_tool("count", json!({}), Options::default())
        .await;
    assert!(reply.unwrap().is_success());
    let report = bench.run_tests(TestOptions::default()).await.unwrap();
    assert_eq!(report.passed.len(), 1);
    bench.close().await;
}

async fn run_in_a_local_set() {
    let shop = fixture([model::says("Done.")]);
    let case = "cases: [{name: done, agent: clerk, input: Go, expect: {contains: [Done]}}]";
    shop.project.write("tests/done.yaml", case);
    let local = LocalSet::new();
    local.run_until(run_everything(shop.bench.clone())).await;
    let task = local.spawn_local(run_everything(shop.bench.clone()));
    local.run_until(task).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn it_works_in_a_local_set() {
    run_in_a_local_set().await;
}

#[tokio::test]
async fn it_works_in_a_local_set_on_one_thread() {
    run_in_a_local_set().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_context_works_in_a_local_task_while_its_function_waits() {
    let mut shop = fixture([model::says("Done.")]);
    let (sender, mut lent) = unbounded_channel();
    let lender = Agent::new("lender").handler(move |_, ctx| {
        let (answer, answered) = tokio::sync::oneshot::channel();
        assert!(sender.send((ctx, answer)).is_ok());
        async { Ok(answered.await?) }
    });
    shop.bench.register_agent(lender).unwrap();
    let run = async {
        spawn_local(async move {
            let (ctx, answer) = lent.recv().await.unwrap();
            answer
                .send(ctx.agent("clerk", "Go").await.unwrap())
                .unwrap();
        });
        shop.bench
            .run_agent("lender", "Go", Options::default())
            .await
    };
    let reply = LocalSet::new().run_until(run).await.unwrap();
    assert_eq!(
        (reply.answer(), reply.usage().total_tokens),
        (Some("Done."), 15)
    );
}

/// An agent `waits` that never answers, and the signal that it has started.
fn add_waiting_agent(bench: &mut Workbench) -> Arc<Notify> {
    let started = Arc::new(Notify::new());
    let signal = started.clone();
    let waits = Agent::new("waits").handler(move |_, _| {
        signal.notify_one();
        std::future::pending()
    });
    bench.register_agent(waits).unwrap();
    started
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn dropping_a_run_in_a_local_set_cancels_it() {
    let mut shop = fixture([outage()]);
    let started = add_waiting_agent(&mut shop.bench);
    let dropped = async {
        tokio::select! {
            reply = shop.bench.run_agent("waits", "Go", Options::default()) => panic!("{reply:?}"),
            () = started.notified() => {}
        }
    };
    LocalSet::new().run_until(dropped).await;
    wait_until("it is stored", || {
        statuses(&shop.project) == json!({"waits": "cancelled"})
    });
}

#[tokio::test]
async fn a_context_that_outlives_its_run_does_nothing() {
    let mut shop = fixture([model::says("Done.")]);
    let (sender, mut kept) = unbounded_channel();
    let keeps = Tool::new("keeps", "Keep", json!({}), move |_, ctx| {
        std::future::ready(Ok(json!(sender.send(ctx).is_ok())))
    });
    shop.bench.register_tool(keeps).unwrap();
    let reply = shop
        .bench
        .test_tool("keeps", json!({}), Options::default())
        .await;
    assert!(reply.unwrap().is_success());

    let ctx = kept.recv().await.unwrap();
    for error in [
        ctx.call("count", json!({})).await.unwrap_err(),
        ctx.ask("Hi").await.unwrap_err(),
        ctx.agent("clerk", "Hi").await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::ContextEnded);
        assert_has(&error.to_string(), &["has ended", "Await each call"]);
    }
    assert_eq!(shop.counted.load(Ordering::SeqCst), 0);
    assert!(shop.model.requests().is_empty());
    assert_eq!(statuses(&shop.project), json!({"keeps": "success"}));
}

/// Ends a run while another task is in a call of its context, by returning or by being dropped.
async fn end_a_run_during_a_call(is_dropped: bool) {
    let mut shop = fixture([outage()]);
    let started = add_waiting_agent(&mut shop.bench);
    let relay = Tool::new("relay", "Relay", json!({}), |_, ctx| async move {
        Ok(ctx.agent("waits", "Go").await?.into())
    });
    shop.bench.register_tool(relay).unwrap();
    let (sender, mut calls) = unbounded_channel();
    let leave = Arc::new(Notify::new());
    let may_leave = leave.clone();
    let hasty = Agent::new("hasty").tools(["relay"]).handler(move |_, ctx| {
        let call = tokio::spawn(async move { ctx.call("relay", json!({})).await });
        sender.send(call).unwrap();
        let may_leave = may_leave.clone();
        async move {
            may_leave.notified().await;
            Ok("Left.".to_owned())
        }
    });
    shop.bench.register_agent(hasty).unwrap();

    let mut run = Box::pin(shop.bench.run_agent("hasty", "Go", Options::default()));
    tokio::select! {
        reply = &mut run => panic!("{reply:?}"),
        () = started.notified() => {}
    }
    if is_dropped {
        drop(run);
    } else {
        leave.notify_one();
        let trace = shop
            .project
            .json(0, &["inspect", run.await.unwrap().debug_id()]);
        assert_eq!(trace["nestedRuns"][0]["status"], "cancelled");
    }
    let error = calls.recv().await.unwrap().await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ContextEnded, "{error}");
    let ending = if is_dropped { "cancelled" } else { "success" };
    let expected = json!({"hasty": ending, "waits": "cancelled"});
    wait_until("both are stored", || statuses(&shop.project) == expected);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_call_under_way_ends_with_its_run() {
    end_a_run_during_a_call(false).await;
    end_a_run_during_a_call(true).await;
}

#[tokio::test]
async fn a_call_under_way_ends_with_its_run_on_one_thread() {
    end_a_run_during_a_call(false).await;
    end_a_run_during_a_call(true).await;
}

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::json;
use tokio::sync::Barrier;
use toolmill_script::{HostCall, Limits};

use crate::support::{
    EchoHost, PATIENT, assert_fails, engine, host_of, returned, run, run_on, run_with,
};

#[tokio::test]
async fn each_function_reaches_the_host() {
    let host = EchoHost::default();
    let body =
        "await ctx.fetch('/a'); await ctx.call('t', {n: 1}); await ctx.ask('why', {preset: 'p'});
                return ctx.agent('key', 'hello')";
    assert_eq!(run_with(body, &host).await, Ok(Some(json!("hello"))));
    let expected = [
        HostCall::Fetch {
            target: "/a".into(),
            options: json!({}),
        },
        HostCall::Tool {
            name: "t".into(),
            args: json!({"n": 1}),
        },
        HostCall::Ask {
            text: "why".into(),
            options: json!({"preset": "p"}),
        },
        HostCall::Agent {
            key: "key".into(),
            text: "hello".into(),
        },
    ];
    assert_eq!(*host.answered.lock().unwrap(), expected);
}

#[tokio::test]
async fn a_failed_call_can_be_caught() {
    let body =
        "try { await ctx.fetch('fail') } catch (e) { return [e instanceof Error, e.message] }";
    assert_eq!(returned(body).await, r#"[true,"connection refused"]"#);
    assert_fails(
        run("await ctx.fetch({url: '/'})").await,
        "ctx.fetch takes a URL or path as a string",
    );
}

#[tokio::test]
async fn sixteen_calls_run_at_once_and_no_more() {
    let (barrier, open, most) = (
        &Barrier::new(16),
        &AtomicUsize::new(0),
        &AtomicUsize::new(0),
    );
    let host = host_of(|index| async move {
        most.fetch_max(open.fetch_add(1, SeqCst) + 1, SeqCst);
        barrier.wait().await;
        open.fetch_sub(1, SeqCst);
        json!(index)
    });
    let result = run_with(
        "return Promise.all(Array.from({length: 48}, () => ctx.fetch('/')))",
        &host,
    )
    .await;
    assert_eq!(result, Ok(Some((0..48).collect())));
    assert_eq!(most.load(SeqCst), 16);
}

#[tokio::test]
async fn calls_left_behind_finish_and_their_failures_are_logged() {
    let host = EchoHost::default();
    let body = "ctx.fetch('/a').then(() => ctx.fetch('/b')); ctx.fetch('fail'); ctx.fetch('fail').catch(() => {});
                const late = ctx.fetch('fail'); await ctx.fetch('/c'); await late.catch(() => {}); return 1";
    assert_eq!(run_with(body, &host).await, Ok(Some(json!(1))));
    assert_eq!(host.answered.lock().unwrap().len(), 6);
    assert_eq!(
        *host.lines.lock().unwrap(),
        ["something that the hook did not await failed: connection refused"]
    );
}

#[tokio::test]
async fn an_endless_loop_of_calls_ends() {
    let host = EchoHost::default();
    assert_fails(
        run_with("for (;;) try { await ctx.fetch('/') } catch {}", &host).await,
        "more than 1000 calls",
    );
    assert_eq!(host.answered.lock().unwrap().len(), 1000);
}

#[tokio::test]
async fn waiting_for_the_host_is_not_computing() {
    let limits = Limits {
        compute: Duration::from_secs(2),
        ..PATIENT
    };
    let host = host_of(|_| tokio::time::sleep(limits.compute * 3 / 2).map(|()| json!(1)));
    assert_eq!(
        run_on(
            &engine(),
            "return ctx.fetch('/')",
            &json!({}),
            &host,
            limits
        )
        .await,
        Ok(Some(json!(1)))
    );
}

#[tokio::test]
async fn large_messages_cross_in_both_directions_at_once() {
    let body = "const text = 'a'.repeat(200000);
                const all = await Promise.all(Array.from({length: 20}, () => ctx.agent('k', text)));
                return all.every((answer) => answer === text)";
    assert_eq!(returned(body).await, "true");
}

//! The bounds on busy workers. A job that waits for the wrong one hangs its test.

use std::future;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::{BoxFuture, join_all};
use serde_json::{Map, Value, json};
use tokio::sync::{Barrier, Semaphore};
use toolmill_script::{Capacity, Engine, Hook, Host, ScriptError};

use crate::support::{EchoHost, HASTY, PATIENT, WORKER, host_of, run_jq, run_on};

const OUTER_HOOKS: usize = 8;
const WAITS: &str = "return ctx.fetch('/')";

fn small_engine() -> Engine {
    let capacity = Capacity {
        cores: 2,
        outer_hooks: OUTER_HOOKS,
    };
    Engine::with_capacity(WORKER.into(), Vec::new(), capacity)
}

async fn run_at(engine: &Engine, level: u32, body: &str, host: &dyn Host) -> Value {
    let hook = Hook {
        body,
        inputs: &[("level", &json!(level).into())],
        context: &Map::new(),
        level,
    };
    engine
        .hook(hook, host, PATIENT)
        .await
        .unwrap()
        .unwrap()
        .into_value()
}

#[tokio::test]
async fn each_level_runs_half_as_many_waiting_hooks() {
    let engine = small_engine();
    for (level, bound) in [(0, 8), (1, 4), (2, 2), (40, 2)] {
        let barrier = &Barrier::new(bound);
        let (open, most) = (&AtomicUsize::new(0), &AtomicUsize::new(0));
        let host = host_of(|_| async move {
            most.fetch_max(open.fetch_add(1, SeqCst) + 1, SeqCst);
            barrier.wait().await;
            open.fetch_sub(1, SeqCst);
            json!(1)
        });
        let hooks = (0..bound * 3).map(|_| run_at(&engine, level, WAITS, &host));
        assert_eq!(join_all(hooks).await, vec![json!(1); bound * 3]);
        assert_eq!(most.load(SeqCst), bound);
    }
}

/// Runs `body` at `level`, and each of its calls on a task of its own, one level deeper.
fn nest(engine: Engine, level: u32, body: &'static str) -> BoxFuture<'static, Value> {
    Box::pin(async move {
        let host = host_of(|_| async {
            let nested = tokio::spawn(nest(engine.clone(), level + 1, body));
            nested.await.unwrap()
        });
        run_at(&engine, level, body, &host).await
    })
}

#[tokio::test]
async fn hooks_that_fill_every_level_do_not_deadlock() {
    let engine = small_engine();
    for body in [
        "return level == 9 ? 0 : 1 + await ctx.call('next')",
        // This one seems only to compute.
        "return level == 9 ? 0 : 1 + await ctx['ca' + 'll']('next')",
    ] {
        let roots = (0..OUTER_HOOKS + 2).map(|_| nest(engine.clone(), 0, body));
        assert_eq!(join_all(roots).await, vec![json!(9); OUTER_HOOKS + 2]);
    }
}

#[tokio::test]
async fn waiting_hooks_hold_up_no_filter_and_no_hook_that_only_computes() {
    let (engine, started) = (small_engine(), Semaphore::new(0));
    let stuck = host_of(|_| {
        started.add_permits(1);
        future::pending()
    });
    let waiting = join_all((0..OUTER_HOOKS + 1).map(|_| run_at(&engine, 0, WAITS, &stuck)));
    let others = async {
        drop(started.acquire_many(OUTER_HOOKS as u32).await);
        let args = json!({});
        let filtered = run_jq(&engine, "last(range(4))", &args, None, &args, PATIENT);
        assert_eq!(filtered.await, Ok(json!(3)));
        assert_eq!(run_at(&engine, 0, "return 1", &stuck).await, 1);
        assert_eq!(
            run_at(&engine, 1, WAITS, &EchoHost::default()).await,
            json!({})
        );
    };
    tokio::select! {
        results = waiting => panic!("{results:?}"),
        () = others => {}
    }
    // The cancelled hooks have given up their places.
    assert_eq!(
        run_at(&engine, 0, WAITS, &EchoHost::default()).await,
        json!({})
    );
}

#[tokio::test]
async fn a_stopped_runaway_gives_its_place_to_the_next() {
    let (engine, host, args) = (small_engine(), EchoHost::default(), json!({}));
    let stopped = ScriptError::TimeLimit(HASTY.compute);
    let hooks = (0..3).map(|_| run_on(&engine, "for (;;);", &args, &host, HASTY));
    assert_eq!(join_all(hooks).await, vec![Err(stopped.clone()); 3]);
    let filters = (0..3).map(|_| run_jq(&engine, "last(repeat(1))", &args, None, &args, HASTY));
    assert_eq!(join_all(filters).await, vec![Err(stopped); 3]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn queued_jobs_start_no_process() {
    let (engine, host, args) = (small_engine(), EchoHost::default(), json!({}));
    let endless = join_all((0..20).map(|_| run_at(&engine, 0, "for (;;);", &host)));
    let filters = (0..20).map(|_| run_jq(&engine, "last(repeat(1))", &args, None, &args, PATIENT));
    let mut all = std::pin::pin!(futures_util::future::join(endless, join_all(filters)));
    assert!(futures_util::FutureExt::now_or_never(&mut all).is_none());
    assert_eq!(crate::support::workers().len(), 4);
}

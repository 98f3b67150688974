use serde_json::json;
use toolmill_script::{Engine, ScriptError, Template};

use crate::support::{EchoHost, PATIENT, engine, run, run_jq, run_on};

#[test]
fn handles_and_futures_can_cross_threads() {
    fn shareable<T: Clone + Send + Sync + 'static>() {}
    fn sendable(_: impl Send) {}
    shareable::<(Engine, Template)>();
    sendable(run_jq(&engine(), ".", &json!(1), None, &json!({}), PATIENT));
}

#[tokio::test]
async fn nothing_is_left_from_the_last_job() {
    let (engine, host, args) = (engine(), EchoHost::default(), json!({}));
    run_on(
        &engine,
        "globalThis.left = 1; Object.prototype.left = 1",
        &args,
        &host,
        PATIENT,
    )
    .await
    .unwrap();
    assert_eq!(
        run_on(&engine, "return typeof left", &args, &host, PATIENT).await,
        Ok(Some(json!("undefined")))
    );
}

/// Sleeping takes no processor time, so no limit would end it.
#[tokio::test]
async fn a_hook_cannot_sleep() {
    let body = "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)";
    assert!(matches!(run(body).await, Err(ScriptError::Failed { .. })));
}

#[tokio::test]
async fn a_program_that_cannot_start_is_named() {
    let engine = Engine::new("no such program".into(), Vec::new());
    let error = run_on(&engine, "", &json!({}), &EchoHost::default(), PATIENT)
        .await
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("could not start (no such program)"),
        "{error}"
    );
}

#[cfg(target_os = "linux")]
mod processes {
    use std::io::{BufRead, BufReader, Write};
    use std::process::{Command, Stdio};
    use std::time::Duration;
    use std::{fs, future};

    use rustix::process::{Pid, Signal, getpgid, kill_process};
    use serde_json::json;
    use tokio::sync::Notify;
    use toolmill_script::Limits;

    use crate::support::{EchoHost, PATIENT, WORKER, engine, host_of, run_on, workers};

    async fn until_no_worker_is_left() {
        while !workers().is_empty() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    #[tokio::test]
    async fn a_worker_starts_late_stands_apart_and_is_reused() {
        let (engine, host, args) = (engine(), EchoHost::default(), json!({}));
        assert!(workers().is_empty());
        run_on(&engine, "throw 1", &args, &host, PATIENT)
            .await
            .unwrap_err();
        let first = workers();
        run_on(&engine, "", &args, &host, PATIENT).await.unwrap();
        assert_eq!((workers(), first.len()), (first.clone(), 1));

        assert_eq!(
            getpgid(Pid::from_raw(first[0])).ok(),
            Pid::from_raw(first[0])
        );
        let environment = fs::read_to_string(format!("/proc/{}/environ", first[0])).unwrap();
        assert!(!environment.contains("CARGO_") && !environment.contains("HOME="));

        drop(engine);
        until_no_worker_is_left().await;
    }

    #[tokio::test]
    async fn a_worker_killed_in_a_job_is_reported_and_replaced() {
        let (engine, args) = (engine(), json!({}));
        let host = host_of(|_| {
            kill_process(Pid::from_raw(workers()[0]).unwrap(), Signal::KILL).unwrap();
            future::pending()
        });
        let error = run_on(&engine, "await ctx.fetch('/')", &args, &host, PATIENT)
            .await
            .unwrap_err();
        assert!(
            error.to_string().contains("ended unexpectedly (signal: 9"),
            "{error}"
        );
        assert_eq!(
            run_on(&engine, "return 1", &args, &host, PATIENT).await,
            Ok(Some(json!(1)))
        );
    }

    #[tokio::test]
    async fn cancelling_a_hook_kills_its_worker() {
        let (engine, args, started) = (engine(), json!({}), Notify::new());
        let host = host_of(|_| {
            started.notify_one();
            future::pending()
        });
        tokio::select! {
            outcome = run_on(&engine, "ctx.fetch('/'); for (;;);", &args, &host, PATIENT) => panic!("{outcome:?}"),
            () = started.notified() => {}
        }
        until_no_worker_is_left().await;
    }

    #[tokio::test]
    async fn a_worker_that_has_grown_large_is_not_kept() {
        let (engine, host, args) = (engine(), EchoHost::default(), json!({}));
        let hook = run_on(
            &engine,
            "new Uint8Array(1e8).fill(1)",
            &args,
            &host,
            PATIENT,
        );
        assert_eq!(hook.await, Ok(None));
        until_no_worker_is_left().await;
        let filter = crate::support::run_jq(
            &engine,
            r#""aaaaaaaaaa" * 10000000 | 1"#,
            &args,
            None,
            &args,
            PATIENT,
        );
        assert_eq!(filter.await, Ok(json!(1)));
        until_no_worker_is_left().await;
    }

    #[tokio::test]
    async fn time_without_a_core_is_not_computing() {
        let (engine, args) = (engine(), json!({}));
        let limits = Limits {
            compute: Duration::from_secs(2),
            ..PATIENT
        };
        // The hook is still in its loop when its call arrives, and cannot go on until the pause ends.
        let host = host_of(|_| async {
            let worker = Pid::from_raw(workers()[0]).unwrap();
            kill_process(worker, Signal::STOP).unwrap();
            tokio::time::sleep(limits.compute * 3 / 2).await;
            kill_process(worker, Signal::CONT).unwrap();
            json!(1)
        });
        let body = "const one = ctx.fetch('/'); for (let i = 0; i < 1e6; i++); return one";
        let outcome = run_on(&engine, body, &args, &host, limits).await;
        assert_eq!(outcome, Ok(Some(json!(1))));
    }

    #[test]
    fn a_spinning_worker_exits_when_its_input_closes() {
        let mut worker = Command::new(WORKER)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let order = json!({"Hook": {"body": "ctx.log(1); for (;;);", "parameters": ["ctx"], "has_state": false, "limits": PATIENT}});
        writeln!(worker.stdin.as_mut().unwrap(), "{order}\t[{{}}]").unwrap();
        let mut line = String::new();
        BufReader::new(worker.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        assert_eq!(line, "{\"Log\":\"1\"}\t\n");
        drop(worker.stdin.take());
        assert!(worker.wait().unwrap().success());
    }
}

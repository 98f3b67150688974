use serde_json::json;
use toolmill_script::{Engine, Template};

use crate::support::{EchoHost, PATIENT, engine, run_on};

#[test]
fn handles_and_futures_can_cross_threads() {
    fn shareable<T: Clone + Send + Sync + 'static>() {}
    fn sendable(_: impl Send) {}
    shareable::<(Engine, Template)>();
    sendable(engine().jq(".", &json!(1), None, &json!({}), PATIENT));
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

    use crate::support::{EchoHost, PATIENT, WORKER, engine, host_of, run_on};

    /// The live children of this thread, which on a single-threaded runtime are this test's own.
    fn workers() -> Vec<i32> {
        let children = fs::read_to_string("/proc/thread-self/children").unwrap();
        let is_running = |id: &i32| {
            fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
        };
        children
            .split_whitespace()
            .map(|id| id.parse().unwrap())
            .filter(is_running)
            .collect()
    }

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

    #[test]
    fn a_spinning_worker_exits_when_its_input_closes() {
        let mut worker = Command::new(WORKER)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let order = json!({"Hook": {"body": "ctx.log(1); for (;;);", "parameters": ["ctx"], "limits": PATIENT}});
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

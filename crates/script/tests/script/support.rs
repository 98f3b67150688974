use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use toolmill_payload::Payload;
use toolmill_script::{Engine, Hook, Host, HostCall, Limits, ScriptError};

pub const WORKER: &str = env!("CARGO_BIN_EXE_toolmill-script-worker");

/// Time enough that a busy machine cannot fail a test.
pub const PATIENT: Limits = Limits {
    compute: Duration::from_secs(120),
    memory: 256 << 20,
};
pub const HASTY: Limits = Limits {
    compute: Duration::from_millis(100),
    ..PATIENT
};
pub const CRAMPED: Limits = Limits {
    memory: 16 << 20,
    ..PATIENT
};

pub fn engine() -> Engine {
    Engine::new(WORKER.into(), Vec::new())
}

pub fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

/// Answers a call with its own arguments, and fails those whose first argument is `fail`.
#[derive(Default)]
pub struct EchoHost {
    pub answered: Mutex<Vec<HostCall>>,
    pub lines: Mutex<Vec<String>>,
}

impl Host for EchoHost {
    fn call<'a>(&'a self, request: HostCall) -> BoxFuture<'a, Result<Payload, String>> {
        Box::pin(async move {
            tokio::task::yield_now().await;
            self.answered.lock().unwrap().push(request.clone());
            match request {
                HostCall::Fetch { target, .. } if target == "fail" => {
                    Err("connection refused".to_owned())
                }
                HostCall::Fetch { options, .. } | HostCall::Ask { options, .. } => {
                    Ok(options.into())
                }
                HostCall::Tool { args, .. } => Ok(args.into()),
                HostCall::Agent { text, .. } => Ok(json!(text).into()),
                HostCall::Approve { text } => Ok(json!(text == "yes").into()),
            }
        })
    }

    fn log(&self, line: String) {
        self.lines.lock().unwrap().push(line);
    }
}

/// A host made from a function, which also gets the number of calls before this one.
pub struct FnHost<F>(F, AtomicUsize);

pub fn host_of<F, Answer>(answer: F) -> FnHost<F>
where
    F: Fn(usize) -> Answer,
{
    FnHost(answer, AtomicUsize::new(0))
}

impl<F, Answer> Host for FnHost<F>
where
    F: Fn(usize) -> Answer + Send + Sync,
    Answer: Future<Output = Value> + Send,
{
    fn call<'a>(&'a self, _: HostCall) -> BoxFuture<'a, Result<Payload, String>> {
        Box::pin(async { Ok((self.0)(self.1.fetch_add(1, SeqCst)).await.into()) })
    }

    fn log(&self, _: String) {}
}

pub type Outcome = Result<Option<Value>, ScriptError>;

pub async fn run_on(
    engine: &Engine,
    body: &str,
    args: &Value,
    host: &dyn Host,
    limits: Limits,
) -> Outcome {
    let context = json!({"vars": {"region": "eu"}, "dryRun": true, "secrets": {"KEY": "hunter2"}});
    let hook = Hook {
        body,
        inputs: &[("args", &args.clone().into())],
        context: context.as_object().unwrap(),
        level: 0,
    };
    let returned = engine.hook(hook, host, limits).await?;
    Ok(returned.map(Payload::into_value))
}

/// Runs a filter on `input`, in the form that a response of its size has.
pub async fn run_jq(
    engine: &Engine,
    filter: &str,
    input: &Value,
    status: Option<u16>,
    args: &Value,
    limits: Limits,
) -> Result<Value, ScriptError> {
    let input = Payload::of(input);
    let result = engine.jq(filter, &input, status, args, limits).await;
    result.map(Payload::into_value)
}

pub async fn run_with(body: &str, host: &dyn Host) -> Outcome {
    run_on(&engine(), body, &json!({}), host, PATIENT).await
}

pub async fn run(body: &str) -> Outcome {
    run_with(body, &EchoHost::default()).await
}

/// The result as JSON text, in which digits and the order of keys count.
pub async fn returned(body: &str) -> String {
    run(body).await.unwrap().unwrap().to_string()
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, ScriptError>, part: &str) {
    match outcome {
        Err(ScriptError::Failed { message, .. }) if message.contains(part) => {}
        other => panic!("expected a failure with {part:?}, got {other:?}"),
    }
}

/// The live children of this thread, which on a single-threaded runtime are this test's own.
#[cfg(target_os = "linux")]
pub fn workers() -> Vec<i32> {
    let children = std::fs::read_to_string("/proc/thread-self/children").unwrap();
    let is_running = |id: &i32| {
        std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    };
    children
        .split_whitespace()
        .map(|id| id.parse().unwrap())
        .filter(is_running)
        .collect()
}

//! What a Rust tool or handler can reach, and how its function is run.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::Value;
use tokio::task;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use toolmill_runtime::{HookContext, Logic};

use crate::{BoxError, Error, ErrorKind};

/// What your logic can reach, as `ctx` does in a hook.
///
/// Once your function has ended, each call fails with [`ErrorKind::ContextEnded`], and those that
/// are under way are cancelled.
pub struct Context {
    hook: HookContext,
    /// The task that runs the function.
    owner: Option<task::Id>,
    ended: CancellationToken,
    /// The calls that other tasks make.
    calls: TaskTracker,
}

impl Context {
    /// A tool's result. An agent's handler may call only the tools on its list.
    pub async fn call(&self, tool: &str, args: Value) -> Result<Value, Error> {
        let (hook, tool) = (self.hook.clone(), tool.to_owned());
        self.perform(async move { hook.call(&tool, args).await })
            .await
    }

    /// A model's answer: that of the agent in a handler, and of the default preset in a tool.
    pub async fn ask(&self, text: &str) -> Result<String, Error> {
        let (hook, text) = (self.hook.clone(), text.to_owned());
        self.perform(async move { hook.ask(&text, None).await })
            .await
    }

    /// Another agent's answer.
    pub async fn agent(&self, key: &str, text: &str) -> Result<String, Error> {
        let (hook, key, text) = (self.hook.clone(), key.to_owned(), text.to_owned());
        self.perform(async move { hook.agent(&key, &text).await })
            .await
    }

    /// Waits until a person decides on `question`, and gives whether they approve.
    pub async fn approve(&self, question: &str) -> Result<bool, Error> {
        let (hook, question) = (self.hook.clone(), question.to_owned());
        self.perform(async move { hook.approve(&question).await })
            .await
    }

    /// The end user that the run is booked to.
    pub fn user(&self) -> Option<&str> {
        self.hook.user()
    }

    /// Whether writes are held back. A handler that writes by itself must check this.
    pub fn is_dry_run(&self) -> bool {
        self.hook.is_dry_run()
    }

    async fn perform<T: Send + 'static>(
        &self,
        call: impl Future<Output = Result<T, String>> + Send + 'static,
    ) -> Result<T, Error> {
        let ended = self.ended.clone();
        let call = Box::pin(async move {
            tokio::select! {
                biased;
                () = ended.cancelled() => Err(ErrorKind::ContextEnded.because(
                    "The function that was given this `Context` has ended. Await each call before the tool or handler returns.",
                )),
                outcome = call => outcome.map_err(|reason| ErrorKind::Failed.because(reason)),
            }
        });
        if task::try_id() == self.owner || self.ended.is_cancelled() {
            return call.await;
        }
        // Another task may be in a `LocalSet`, or stop polling before the call has been wound up.
        let spawned = AbortOnDropHandle::new(self.calls.spawn(call)).await;
        spawned.map_err(|error| ErrorKind::Failed.because(error))?
    }
}

/// Wraps a user's function as the logic of a tool or an agent.
pub(crate) fn logic<Input: Send + 'static, Output: Send, Work>(
    function: impl Fn(Input, Context) -> Work + Send + Sync + 'static,
) -> Logic<Input, Output>
where
    Work: Future<Output = Result<Output, BoxError>> + Send + 'static,
{
    let function = Arc::new(function);
    Box::new(move |input, hook| {
        let function = function.clone();
        Box::pin(async move {
            let context = Context {
                hook,
                owner: task::try_id(),
                ended: CancellationToken::new(),
                calls: TaskTracker::new(),
            };
            let ending = context.ended.clone().drop_guard();
            let calls = context.calls.clone();
            // A panic fails this call only, as an exception in a hook does.
            let work = AssertUnwindSafe(async { function(input, context).await });
            let outcome = work.catch_unwind().await.map_err(|panic| panicked(&*panic));
            // Calls that are under way end first, so that the trace has what they did.
            drop(ending);
            calls.close();
            calls.wait().await;
            outcome?.map_err(|error| error.to_string())
        })
    })
}

fn panicked(panic: &(dyn std::any::Any + Send)) -> String {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let text = formatted.or(panic.downcast_ref::<&str>().copied());
    let text = text.unwrap_or("no message");
    format!("The Rust function panicked: {text}. Make it return an error instead.")
}

//! Tools and agents written in Rust.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Poll;

use serde_json::Value;
use toolmill_workbench::{Handle, Logic, NativeAgent, NativeTool};
use toolmill_workspace::Parameters;

use crate::Error;

/// What your own logic may fail with. Its text goes into the trace, and back to the model.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

fn boxed<Input: Send + 'static, Output, Work>(
    logic: impl Fn(Input, Context) -> Work + Send + Sync + 'static,
) -> Logic<Input, Output>
where
    Work: Future<Output = Result<Output, BoxError>> + Send + 'static,
{
    let logic = Arc::new(logic);
    Box::new(move |input, handle| {
        let logic = logic.clone();
        let mut work = Box::pin(async move {
            (logic(input, Context(handle)).await).map_err(|error| error.to_string())
        });
        // A panic fails this call only, as an exception in a hook does.
        Box::pin(std::future::poll_fn(move |task| {
            catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(task)))
                .unwrap_or_else(|panic| Poll::Ready(Err(panicked(&*panic))))
        }))
    })
}

fn panicked(panic: &(dyn std::any::Any + Send)) -> String {
    let text = (panic.downcast_ref::<String>().map(String::as_str))
        .or_else(|| panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message");
    format!("The Rust function panicked: {text}. Make it return an error instead.")
}

/// A tool whose logic is a Rust function.
pub struct Tool {
    name: String,
    description: String,
    parameters: Value,
    read_only: bool,
    run: Logic<Value, Value>,
}

impl Tool {
    /// `run` gets arguments that fit `parameters`, a JSON Schema, with defaults filled in.
    ///
    /// The tool counts as a write, so a dry run does not call it, unless it is [`Self::read_only`].
    pub fn new<Work>(
        name: impl Into<String>,
        description: impl Into<String>,
        parameters: Value,
        run: impl Fn(Value, Context) -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Work: Future<Output = Result<Value, BoxError>> + Send + 'static,
    {
        Self {
            name: name.into(),
            description: description.into(),
            parameters,
            read_only: false,
            run: boxed(run),
        }
    }

    /// Declares that it changes nothing.
    pub fn read_only(mut self) -> Self {
        self.read_only = true;
        self
    }

    pub(crate) fn into_native(self) -> Result<(String, NativeTool), Error> {
        let parameters = Parameters::new(self.parameters).map_err(|reason| {
            Error(format!(
                "The parameters of the tool '{}' are not a valid JSON Schema: {reason}. Correct them.",
                self.name
            ))
        })?;
        let tool = NativeTool {
            description: self.description,
            parameters,
            read_only: self.read_only,
            run: self.run,
        };
        Ok((self.name, tool))
    }
}

/// A code agent. It runs the model-and-tool loop, unless it has a [`Self::handler`].
pub struct Agent {
    pub(crate) key: String,
    pub(crate) native: NativeAgent,
}

impl Agent {
    /// `key` is up to 64 lower-case letters, digits, `_` and `-`.
    pub fn new(key: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            native: NativeAgent::default(),
        }
    }

    /// Shown in lists.
    pub fn description(mut self, text: impl Into<String>) -> Self {
        self.native.description = Some(text.into());
        self
    }

    /// The system prompt. It is not expanded.
    pub fn prompt(mut self, text: impl Into<String>) -> Self {
        self.native.prompt = Some(text.into());
        self
    }

    /// A preset of tm.yaml, in place of `default`.
    pub fn preset(mut self, key: impl Into<String>) -> Self {
        self.native.preset = Some(key.into());
        self
    }

    /// The tools that it may call, by name or glob.
    pub fn tools(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.native.tools = names.into_iter().map(Into::into).collect();
        self
    }

    /// Logic that turns the input into the answer, in place of the loop. It runs in a dry run too.
    pub fn handler<Work>(
        mut self,
        handler: impl Fn(String, Context) -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Work: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        self.native.handler = Some(boxed(handler));
        self
    }
}

/// What your logic can reach, as `ctx` does in a hook. It is for the length of that one call.
pub struct Context(Handle);

impl Context {
    /// A tool's result. An agent's handler may call only the tools on its list.
    pub async fn call(&self, tool: &str, args: Value) -> Result<Value, Error> {
        self.0.call(tool, args).await.map_err(Error)
    }

    /// A model's answer: that of the agent in a handler, and of the default preset in a tool.
    pub async fn ask(&self, text: &str) -> Result<String, Error> {
        self.0.ask(text, None).await.map_err(Error)
    }

    /// Another agent's answer.
    pub async fn agent(&self, key: &str, text: &str) -> Result<String, Error> {
        self.0.agent(key, text).await.map_err(Error)
    }

    /// The end user that the run is booked to.
    pub fn user(&self) -> Option<&str> {
        self.0.user()
    }

    /// Whether writes are held back. A handler that writes by itself must check this.
    pub fn is_dry_run(&self) -> bool {
        self.0.is_dry_run()
    }
}

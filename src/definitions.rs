//! Tools and agents written in Rust.

use serde_json::Value;
use toolmill_runtime::{NativeAgent, NativeOrigin, NativeTool};
use toolmill_workspace::Parameters;

use crate::Context;
use crate::context::logic;

/// What your own logic may fail with. Its text goes into the trace, and back to the model.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A tool whose logic is a Rust function.
pub struct Tool {
    pub(crate) name: String,
    /// The tool, or what is wrong with its schema.
    pub(crate) native: Result<NativeTool, String>,
}

impl Tool {
    /// A tool whose `run` gets arguments that fit the JSON Schema `parameters`, with its defaults.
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
        let native = Parameters::new(parameters).map(|parameters| NativeTool {
            description: description.into(),
            parameters: parameters.into(),
            read_only: false,
            origin: NativeOrigin::Program,
            run: logic(run),
        });
        let name = name.into();
        Self { name, native }
    }

    /// Declares that it changes nothing.
    pub fn read_only(mut self) -> Self {
        if let Ok(native) = &mut self.native {
            native.read_only = true;
        }
        self
    }
}

/// A code agent. It runs the model-and-tool loop, unless it has a [`Self::handler`].
pub struct Agent {
    pub(crate) key: String,
    pub(crate) native: NativeAgent,
}

impl Agent {
    /// An agent whose `key` is up to 64 lower-case letters, digits, `_` and `-`.
    pub fn new(key: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            native: NativeAgent::default(),
        }
    }

    /// The text that lists show for it.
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
        self.native.handler = Some(logic(handler));
        self
    }
}

//! Rust functions as tools.

use std::sync::Arc;

use serde_json::{Value, json};
use toolmill_api::Result;
use toolmill_payload::Payload;
use toolmill_replay::{Answered, Effect, Origin};
use toolmill_tool::{StageError, dry_run_stub};
use toolmill_trace::{Remark, Stage, Step, StepKind};
use toolmill_workspace::Parameters;

use crate::context::{Arguments, HookContext, Logic, RunContext, Running, Tool, ToolHints};

/// A tool whose work is a Rust function.
pub struct NativeTool {
    pub description: String,
    pub parameters: Arc<Parameters>,
    /// Only a read-only tool runs in a dry run, since nothing sees what a function sends.
    pub read_only: bool,
    pub origin: NativeOrigin,
    pub run: Logic<Value, Value>,
}

/// The work of a native tool that needs only its run, and does not wait.
pub(crate) fn logic(work: fn(&RunContext, &Value) -> Result<Value>) -> Logic<Value, Value> {
    Box::new(move |args, hook| {
        Box::pin(async move { work(&hook.run, &args).map_err(|error| error.to_string()) })
    })
}

/// Who defines a native tool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NativeOrigin {
    /// A program that uses the library.
    Program,
    /// tm itself.
    BuiltIn { open_world: bool },
    /// tm itself, to start a run within this one. That run's steps are in this one's journal.
    NestedRun,
    /// tm itself, to read the workspace's files. It runs in a replay too, so that an edit is noticed.
    Files,
}

impl Tool for NativeTool {
    fn description(&self) -> &str {
        &self.description
    }

    fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    fn is_read_only(&self) -> bool {
        self.read_only
    }

    fn run<'a>(&'a self, name: &'a str, hook: &'a HookContext, args: Arguments) -> Running<'a> {
        Box::pin(async move {
            let call = hook.pipeline();
            let args = call.arguments(&self.parameters, args)?;
            if call.is_held_for_approval(true).await? {
                return Ok(dry_run_stub().into());
            }
            call.stage(Stage::Handler, self.answer(name, hook, args))
                .await
        })
    }

    fn hints(&self) -> ToolHints {
        ToolHints {
            stays_inside: self.origin == NativeOrigin::BuiltIn { open_world: false },
            ..ToolHints::default()
        }
    }

    fn is_built_in(&self) -> bool {
        self.origin != NativeOrigin::Program
    }
}

impl NativeTool {
    /// The result from a dry run's stub, a recording or the function itself.
    async fn answer(
        &self,
        name: &str,
        hook: &HookContext,
        args: Value,
    ) -> Result<Payload, StageError> {
        let run = &hook.run;
        if self.origin == NativeOrigin::Files {
            let result = (self.run)(args, hook.clone()).await;
            return result.map(Payload::from).map_err(StageError::Failed);
        }
        if self.origin == NativeOrigin::Program {
            run.seam().check_script_input(&args).await;
        }
        let live = async |step| {
            let mut hook = hook.clone();
            hook.run.parent_step = Some(step);
            let result = (self.run)(args.clone(), hook).await;
            result.inspect(|result| run.redactor().learn(result, &run.fields))
        };
        let is_held_back = run.transport.is_dry_run() && !self.read_only;
        let mut effect = Effect {
            tool: Some(name),
            args: &args,
            stub: is_held_back.then(|| json!({"result": dry_run_stub()})),
            ..Effect::new(StepKind::Tool, json!({"tool": name, "args": args}))
        };
        effect.step.meta.is_write = !self.read_only;
        effect.step.meta.is_idempotent = self.origin == NativeOrigin::NestedRun;
        let seam = run.seam();
        let (result, origin) = seam
            .answer(effect, live, decode_result, encode_result)
            .await;
        if result.is_ok() && !self.read_only && origin != Origin::Stub {
            run.tracer
                .remark(hook.index, Remark::Write, format!("{name} succeeded"));
        }
        result.map(Payload::from).map_err(StageError::Failed)
    }
}

fn decode_result(Answered { response, .. }: Answered) -> Result<Value, String> {
    match response["error"].as_str() {
        Some(error) => Err(error.to_owned()),
        None => Ok(response["result"].clone()),
    }
}

fn encode_result(result: &Result<Value, String>, step: &mut Step) {
    step.response = match result {
        Ok(result) => json!({"result": result}),
        Err(error) => json!({"error": error}),
    };
}

//! What a hook's `ctx`, or a registered Rust function, can do.

use futures_util::future::BoxFuture;
use serde_json::Value;
use toolmill_api::{Outcome, Result};
use toolmill_payload::Payload;
use toolmill_tool::{Call, NestedCalls};
use toolmill_trace::{HANDLER, Message, Remark};

use crate::agent::start_agent;
use crate::context::{HookContext, RunSpec};
use crate::lifecycle::FinishedRun;
use crate::model::{Audience, ask_once};
use crate::presets::DEFAULT_PRESET;
use crate::tools::{ToolRequest, find_in_run, lookup_error, refusal, run_tool};
use crate::waiting::ask_question;

impl HookContext {
    fn tool_call(&self) -> Option<usize> {
        (self.index != HANDLER).then_some(self.index)
    }

    /// The stages of the call that holds it.
    pub(crate) fn pipeline(&self) -> Call<'_> {
        Call {
            context: self.run.context(),
            index: self.index,
            nested: self,
        }
    }

    /// The end user that the run is booked to.
    pub fn user(&self) -> Option<&str> {
        self.run.user.as_deref()
    }

    pub fn is_dry_run(&self) -> bool {
        self.run.transport.is_dry_run()
    }

    /// Calls a tool. A handler is bound by its agent's list. What a tool's hook calls is part of
    /// that tool.
    pub async fn call(&self, name: &str, args: Value) -> Result<Value, String> {
        let result = self.call_tool(name, args).await;
        self.run.seam().check_script_input(&result).await;
        result.map(Payload::into_value)
    }

    pub(crate) async fn call_tool(&self, name: &str, args: Value) -> Result<Payload, String> {
        let (mut run, tool) = match &self.setup {
            Some(setup) => (self.run.clone(), setup.tools.find(name).map_err(refusal)),
            None => {
                let run = self.run.for_nested_call();
                let run = run.map_err(|error| error.to_string())?;
                let tool = find_in_run(&run, name).await.map_err(lookup_error);
                (run, tool)
            }
        };
        run.hook_level += 1;
        let request = ToolRequest {
            name,
            tool,
            args,
            call_id: None,
            parent: self.tool_call(),
        };
        let outcome = run_tool(&run, request).await;
        outcome.map_err(|error| error.failure.message)
    }

    /// Asks a model. A handler asks its agent's model, under its prompt; a tool asks the default
    /// preset. The files whose references are in `text` go with it.
    pub async fn ask(&self, text: &str, preset: Option<&str>) -> Result<String, String> {
        let run = &self.run;
        let cx = &run.cx;
        let own = run.agent.as_ref().filter(|_| self.setup.is_some());
        let model = cx.lookup(|store| match (preset, own) {
            (None, Some(agent)) => cx.model_of(store, &agent.definition),
            _ => cx.model_of_preset(store, preset.unwrap_or(DEFAULT_PRESET)),
        });
        let model = model.map_err(|error| error.to_string())?;
        let system = self.setup.as_ref().map_or("", |setup| &setup.system);
        let message = Message::user(text).with_files(run.tracer.files().mentioned_in(text));
        let answer = ask_once(
            run,
            &model,
            system,
            message,
            Audience::Hook(self.tool_call()),
        )
        .await?;
        Ok(run.redactor().restored(answer))
    }

    /// Asks a person, and gives whether they approve.
    pub async fn approve(&self, text: &str) -> Result<bool, String> {
        ask_question(&self.run, self.index, text).await
    }

    /// Runs an agent as a part of this run.
    pub async fn agent(&self, key: &str, text: &str) -> Result<String, String> {
        let tracer = &self.run.tracer;
        let mut cx = self.run.inner_request();
        cx.caller = cx.caller.unbounded();
        let root = self.run.outermost();
        let spec = RunSpec {
            parent: cx.calling_run.clone(),
            // The agent keeps tools that the caller may lack, and so must not see the results of.
            is_unobserved: root.cx.caller.sees_only_runs_of().is_some(),
            ..RunSpec::default()
        };
        let text = tracer.redactor().redacted(text);
        let started = start_agent(&cx, key, &text, spec).await;
        let FinishedRun { run, outcome, .. } = started.map_err(|error| error.to_string())?.finished;
        for write in run.writes() {
            tracer.remark(self.index, Remark::Write, write.clone());
        }
        if outcome == Outcome::Success {
            return Ok(tracer.redactor().restored(run.answer.unwrap_or_default()));
        }
        let error = run.error.unwrap_or_default();
        Err(format!("The agent '{key}' failed: {error}"))
    }
}

impl NestedCalls for HookContext {
    fn tool(&self, name: String, args: Value) -> BoxFuture<'_, Result<Payload, String>> {
        Box::pin(async move { self.call_tool(&name, args).await })
    }

    fn ask(&self, text: String, options: Value) -> BoxFuture<'_, Result<Payload, String>> {
        Box::pin(async move {
            let mut given = options.as_object().into_iter().flatten();
            if given
                .any(|(name, value)| name != "preset" || !(value.is_string() || value.is_null()))
            {
                return Err("ctx.ask takes one option: `preset`, a string".to_owned());
            }
            let answer = Self::ask(self, &text, options["preset"].as_str()).await?;
            Ok(Value::from(answer).into())
        })
    }

    fn agent(&self, key: String, text: String) -> BoxFuture<'_, Result<Payload, String>> {
        Box::pin(async move { Ok(Value::from(Self::agent(self, &key, &text).await?).into()) })
    }

    fn approve(&self, text: String) -> BoxFuture<'_, Result<Payload, String>> {
        Box::pin(async move { Ok(Value::from(Self::approve(self, &text).await?).into()) })
    }
}

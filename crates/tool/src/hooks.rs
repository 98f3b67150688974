//! Runs JavaScript hooks, and answers what they ask of `ctx`.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use toolmill_payload::Payload;
use toolmill_replay::{Busy, Work};
use toolmill_script::{Host, HostCall, ScriptError};
use toolmill_trace::{Event, Stage, Step, StepKind};
use toolmill_workspace::{Hook, Tool};

use crate::marks::Secret;
use crate::{Call, StageError};

/// What the hooks of one stage run with.
pub(crate) struct Hooks<'a> {
    pub call: Call<'a>,
    /// `None` for the handler of an agent or a task.
    pub tool: Option<&'a Tool>,
    pub secrets: &'a [Secret],
    pub stage: Stage,
}

impl Hooks<'_> {
    /// Runs `hook`. `values` are the hook's parameters, in order. `None` if it returns nothing.
    pub(crate) async fn run(
        &self,
        name: &str,
        hook: &Hook,
        values: &[Payload],
    ) -> Result<Option<Payload>, StageError> {
        let context = self.call.context;
        let settings = context.workspace.settings();
        let secrets = self.secrets.iter();
        let secrets = secrets.map(|secret| (&secret.variable, secret.value.as_str()));
        let mut data = Map::from_iter([
            ("vars".to_owned(), Value::Object(settings.vars.clone())),
            ("user".to_owned(), json!({"id": context.user})),
            ("dryRun".to_owned(), context.transport.is_dry_run().into()),
            ("secrets".to_owned(), secrets.collect()),
        ]);
        let names = hook.parameters.iter().copied();
        let inputs: Vec<_> = names.zip(values).collect();
        // Arguments as they were given, since `preprocess` may have added a secret to them.
        let input = match self.tool {
            Some(_) => context.tracer.args_of(self.call.index),
            None => json!(values.first()),
        };
        let key = json!({"tool": self.tool.map(|tool| &tool.name), "hook": name, "input": input});
        // A replay does not run `sign`, and a resumed run signs anew.
        let is_journaled = name != "sign";
        let recall = || context.seam.recall(StepKind::ClockAndRandom, &key);
        let draws = is_journaled.then(recall).flatten();
        context.seam.check_script_input(&(values, &draws)).await;
        if let Some(draws) = draws {
            data.insert("draws".to_owned(), draws);
        }
        let script = toolmill_script::Hook {
            body: &hook.body,
            inputs: &inputs,
            context: &data,
            level: context.hook_level,
        };
        let mut step = Step::new(StepKind::ClockAndRandom, key, json!({}));
        context.tracer.start_step(&mut step);
        step.meta.parent = context.seam.parent_step;
        let host = RunningHook {
            hooks: self,
            hook,
            draws: is_journaled.then(|| Mutex::new((step, false))),
            computing: Mutex::default(),
        };
        host.set_waiting(false);
        let outcome = context
            .engine
            .hook(script, &host, settings.limits.script)
            .await;
        host.record_draws();
        outcome.map_err(|error| {
            let (line, reason) = match error {
                ScriptError::Failed { message, line } => (line, message),
                other => (None, format!("{other}.")),
            };
            StageError::Failed(format!("`{name}` failed at {}: {reason}", hook.place(line)))
        })
    }
}

/// One hook while it runs.
struct RunningHook<'a> {
    hooks: &'a Hooks<'a>,
    hook: &'a Hook,
    /// The times and random numbers that it has read, by source, and whether the trace lacks some.
    draws: Option<Mutex<(Step, bool)>>,
    computing: Mutex<Option<Busy<'a>>>,
}

impl RunningHook<'_> {
    fn record_draws(&self) {
        let Some(draws) = &self.draws else { return };
        let (step, has_new) = &mut *draws.lock();
        if std::mem::take(has_new) {
            self.hooks.call.context.tracer.record_step(step.clone());
        }
    }
}

impl Host for RunningHook<'_> {
    fn draw(&self, source: String, value: Value) {
        let Some(draws) = &self.draws else { return };
        let (step, has_new) = &mut *draws.lock();
        match &mut step.response[source] {
            Value::Array(values) => values.push(value),
            none => *none = json!([value]),
        }
        *has_new = true;
    }

    fn set_waiting(&self, is_waiting: bool) {
        let activity = self.hooks.call.context.seam.activity;
        *self.computing.lock() = (!is_waiting).then(|| activity.begin(Work::Computation));
    }

    fn call<'a>(&'a self, request: HostCall) -> BoxFuture<'a, Result<Payload, String>> {
        // A write may be built on them, so they are in the journal before it is.
        self.record_draws();
        let Call {
            nested, context, ..
        } = self.hooks.call;
        let answer = match request {
            HostCall::Fetch { target, options } => {
                async move { self.hooks.fetch(self.hook, &target, &options).await }.boxed()
            }
            HostCall::Tool { name, args } => nested.tool(name, args),
            HostCall::Ask { text, options } => nested.ask(text, options),
            HostCall::Agent { key, text } => nested.agent(key, text),
            HostCall::Approve { text } => nested.approve(text),
        };
        Box::pin(async move {
            let answer = answer.await;
            context.seam.check_script_input(&answer).await;
            answer
        })
    }

    fn log(&self, line: String) {
        let call = self.hooks.call;
        call.context.tracer.emit(Event::Log {
            call: call.index,
            line,
        });
    }
}

impl Call<'_> {
    /// Runs the `handler` of an agent or a task over its input or its event.
    pub async fn handler(self, hook: &Hook, input: Value) -> Result<Option<Value>, String> {
        let hooks = Hooks {
            call: self,
            tool: None,
            secrets: &[],
            stage: Stage::Handler,
        };
        let returned = hooks.run("handler", hook, &[input.into()]).await;
        let returned = returned.map_err(StageError::into_message)?;
        Ok(returned.map(Payload::into_value))
    }
}

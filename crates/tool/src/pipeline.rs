//! The stages of a tool, in order.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Map, Value, json};
use toolmill_payload::Payload;
use toolmill_replay::{Behavior, Work};
use toolmill_script::ScriptError;
use toolmill_text::elapsed_ms;
use toolmill_trace::{Event, Failure, Remark, ShownResponse, Stage, StageRecord, Status};
use toolmill_workspace::{Action, Hook, Parameters, Service, Tool};

use crate::action::ActionCall;
use crate::api_call::ApiCall;
use crate::hooks::Hooks;
use crate::more::MorePages;
use crate::send::Answer;
use crate::{Call, Scope, StageError, ToolError, dry_run_stub, service_name};

impl<'a> Call<'a> {
    /// Runs `tool`. The result is real: redact it before it goes anywhere but to a hook.
    pub async fn run(self, tool: &Tool, args: Map<String, Value>) -> Result<Payload, ToolError> {
        let mut args = self.arguments(&tool.parameters, args)?;
        let (mut scope, service) = self.placeholders(tool)?;
        if !tool.has_api_call() && self.is_held_for_approval(true).await? {
            return Ok(dry_run_stub().into());
        }
        let secrets = scope.with_hooks.clone();
        let hooks = |stage| Hooks {
            call: self,
            tool: Some(tool),
            secrets: &secrets,
            stage,
        };
        if let Some(hook) = &tool.preprocess {
            let started = Instant::now();
            let changed = preprocess(hooks(Stage::Preprocess), hook, args).await;
            // Even a secret too short to search for is hidden where the hook put it.
            let marks = &scope.marks;
            let shown = |args: &Value| marks.shown_value(&marks.mark_found(args, &secrets)).into();
            args = self.end_stage(Stage::Preprocess, started, changed, shown)?;
        }
        let mut result = Payload::default();
        let mut response = Payload::default();
        let (mut more, mut answer) = (None, None);
        if tool.has_api_call() {
            scope.set("args", args.clone());
        }
        if let Some(action) = &tool.action {
            let (started, call) = (
                Instant::now(),
                ActionCall {
                    call: self,
                    tool,
                    scope: &scope,
                },
            );
            let shown = |response: &ShownResponse| json!({"status": response.status}).into();
            answer =
                Some(self.end_stage(Stage::ApiCall, started, call.run(action).await, shown)?);
        } else if let Some(template) = &tool.request {
            let api = ApiCall {
                tool,
                template,
                service: service.as_deref(),
                scope: &scope,
                hooks: hooks(Stage::ApiCall),
            };
            let answer = answer.insert(self.api_call(&api).await?.response);
            if tool.paginate.is_none()
                && !tool.wants_one_page
                && self.context.seam.has(Behavior::NoticeIncompleteLists)
            {
                more = MorePages::of(answer, None);
            }
        }
        if let Some(answer) = answer {
            if tool.postprocess.is_some() || tool.handler.is_some() {
                response = Payload::of(&answer);
                response.pack_if_large(self.context.tracer.spool());
            }
            result = self.mapping(tool, answer, &args).await?;
        }
        for (stage, hook) in [
            (Stage::Postprocess, &tool.postprocess),
            (Stage::Handler, &tool.handler),
        ] {
            let Some(hook) = hook else { continue };
            let work = async {
                let inputs = [result.clone(), args.clone().into(), response.clone()];
                let returned = hooks(stage).run(stage.as_str(), hook, &inputs).await?;
                Ok(returned.unwrap_or_else(|| result.clone()))
            };
            result = self.stage(stage, work).await?;
        }
        if let Some(more) = more.filter(|more| !more.shows_in(&result)) {
            let notice = format!(
                "The list may be incomplete: this is one page, and {more}. Narrow the request, or add `paginate` to the tool's file."
            );
            self.remark(Remark::Incomplete, notice);
        }
        Ok(result)
    }

    /// Gets a person's approval of a call that has no request to show, if it needs one. `is_real` is false
    /// if a mock replaces it. Gives whether a dry run holds it back instead.
    pub async fn is_held_for_approval(self, is_real: bool) -> Result<bool, ToolError> {
        let approver = self.context.seam.approver;
        if approver.is_due(self.index) {
            let started = Instant::now();
            if let Err(refusal) = approver.approve_call(self.index, None, is_real).await {
                let failed = Err(StageError::Failed(refusal));
                return self.end_stage(Stage::Handler, started, failed, |_| Payload::default());
            }
        }
        Ok(approver.holds_back(self.index))
    }

    /// Learns the credentials in `value`, before anything shows it.
    pub(crate) fn learn(self, value: &Value) {
        self.context.redactor().learn(value, self.context.fields);
    }

    /// Adds `text` to the call's result, and tells whoever watches the run.
    pub(crate) fn remark(self, kind: Remark, text: String) {
        let tracer = self.context.tracer;
        let tool = tracer.with_call(self.index, |call| call.tool.clone());
        tracer.emit(Event::Notice(format!("{tool}: {text}")));
        tracer.remark(self.index, kind, text);
    }

    /// Checks `args` and fills in defaults: the first stage, which tools that are written in Rust pass too.
    pub fn arguments(
        self,
        parameters: &Parameters,
        args: Map<String, Value>,
    ) -> Result<Value, ToolError> {
        let started = Instant::now();
        let mut notes = Vec::new();
        let prepared = parameters.prepare_call(args, self.context.seam.is_replay(), &mut notes);
        let args = prepared.map(Value::Object).map_err(|objections| {
            // It is a note and no part of the error, since recordings hold the error as a model got it.
            let note = Some(notes.join(" ")).filter(|note| !note.is_empty());
            self.trace_stage(Stage::Arguments, started, None, note.as_deref());
            ToolError {
                unstarted: true,
                failure: Failure {
                    stage: Stage::Arguments,
                    message: objections.join(" "),
                },
            }
        })?;
        // The end of the stage finds every credential but those that only the schema calls so.
        if !parameters.passwords().is_empty() {
            self.context.learn_arguments(&args, Some(parameters));
        }
        self.end_stage(Stage::Arguments, started, Ok(args), |args| {
            args.clone().into()
        })
    }

    /// Does `work` as the stage `stage`, and tells the trace.
    pub async fn stage(
        self,
        stage: Stage,
        work: impl Future<Output = Result<Payload, StageError>>,
    ) -> Result<Payload, ToolError> {
        let started = Instant::now();
        let mut outcome = work.await;
        if let Ok(output) = &mut outcome {
            output.pack_if_large(self.context.tracer.spool());
        }
        self.end_stage(stage, started, outcome, Payload::clone)
    }

    async fn api_call(self, api: &ApiCall<'_>) -> Result<Answer, ToolError> {
        let started = Instant::now();
        let shown = |answer: &Answer| json!({"status": answer.response.status}).into();
        match api.run_all().await {
            Ok((answer, Some(notice))) => {
                self.trace_stage(Stage::ApiCall, started, Some(shown(&answer)), Some(&notice));
                self.remark(Remark::Incomplete, notice);
                Ok(answer)
            }
            other => {
                let answer = other.map(|(answer, _)| answer);
                self.end_stage(Stage::ApiCall, started, answer, shown)
            }
        }
    }

    /// Tells the trace of a stage that has ended, with an `output` if it succeeded.
    fn trace_stage(
        self,
        stage: Stage,
        started: Instant,
        output: Option<Payload>,
        note: Option<&str>,
    ) {
        let record = StageRecord {
            stage,
            status: output.as_ref().map_or(Status::Error, |_| Status::Success),
            output: output.unwrap_or_default(),
            note: note.map(str::to_owned),
            duration_ms: elapsed_ms(started),
        };
        let call = self.index;
        self.context
            .tracer
            .emit(Event::StageFinished { call, record });
    }

    /// Ends `stage` with `outcome`, of which the trace has what `shown` gives.
    pub(crate) fn end_stage<T>(
        self,
        stage: Stage,
        started: Instant,
        outcome: Result<T, StageError>,
        shown: impl Fn(&T) -> Payload,
    ) -> Result<T, ToolError> {
        // A mapping or a hook may give a value the name that shows it to be a credential.
        let output = outcome.as_ref().ok().map(shown);
        if let Some(output) = &output {
            let context = self.context;
            context
                .redactor()
                .learn_payload(output, context.fields, false);
        }
        self.trace_stage(stage, started, output, None);
        outcome.map_err(|error| ToolError {
            unstarted: matches!(error, StageError::Input(_)),
            failure: Failure {
                stage,
                message: error.into_message(),
            },
        })
    }

    /// Runs the jq `filter` over the body of `response`.
    pub(crate) async fn jq(
        self,
        filter: &str,
        response: &ShownResponse,
        args: &Value,
    ) -> Result<Payload, ScriptError> {
        let limits = self.context.workspace.settings().limits.script;
        let engine = self.context.engine;
        let status = Some(response.status);
        self.context.seam.check_script_input(&response.body).await;
        let _busy = self.context.seam.activity.begin(Work::Computation);
        engine
            .jq(filter, &response.body, status, args, limits)
            .await
    }

    async fn mapping(
        self,
        tool: &Tool,
        response: ShownResponse,
        args: &Value,
    ) -> Result<Payload, ToolError> {
        let Some(filter) = &tool.mapping else {
            return Ok(response.body);
        };
        if response.stubbed && tool.dry_run_response.is_none() {
            let note = "skipped: add a `dry_run_response` to try it in a dry run";
            let output = Some(response.body.clone());
            self.trace_stage(Stage::Mapping, Instant::now(), output, Some(note));
            return Ok(response.body);
        }
        let work = async {
            let mapped = self.jq(filter, &response, args).await;
            mapped.map_err(|error| {
                StageError::Failed(format!(
                    "`mapping` in {} failed: {error}. The request itself succeeded; compare the filter with the response.",
                    tool.file
                ))
            })
        };
        self.stage(Stage::Mapping, work).await
    }

    /// Looks up the service and the variables that `tool` reads.
    fn placeholders(self, tool: &Tool) -> Result<(Scope<'a>, Option<Arc<Service>>), ToolError> {
        let context = self.context;
        let is_mocked = context.seam.is_mocked(&tool.name) || context.is_faked(service_name(tool));
        let mut scope = Scope::of_request(context, is_mocked);
        if !tool.has_api_call() && tool.secrets.is_empty() {
            return Ok((scope, None));
        }
        let started = Instant::now();
        let mut names = Vec::new();
        let mut look_up = || {
            let service = context.service(service_name(tool))?;
            let of_service = service.iter().flat_map(|service| &service.references);
            let database = tool.action.as_ref().and_then(Action::database);
            let database =
                database.and_then(|name| context.workspace.settings().database(name).ok());
            let of_database = Vec::from_iter(database.iter().flat_map(|it| it.url.references()));
            let references = of_service.chain(&tool.references).chain(of_database);
            let settings = references
                .clone()
                .filter(|read| !matches!(read.root.as_str(), "args" | "user"));
            names.extend(
                settings.filter_map(|read| Some(format!("{}.{}", read.root, read.name.as_ref()?))),
            );
            scope.look_up(references)?;
            scope.look_up_for_hooks(&tool.secrets)?;
            scope.record_variables(context.tracer, service.as_deref(), tool.request.as_ref());
            if tool.action.is_some() {
                scope.record_reads(context.tracer, &tool.references);
            }
            Ok(service)
        };
        let service = look_up().map_err(StageError::Input);
        names.extend(tool.secrets.iter().map(|name| format!("secrets.{name}")));
        names.sort();
        names.dedup();
        let service = self.end_stage(Stage::Placeholders, started, service, |_| {
            json!(names).into()
        })?;
        Ok((scope, service))
    }
}

async fn preprocess(hooks: Hooks<'_>, hook: &Hook, args: Value) -> Result<Value, StageError> {
    let returned = hooks
        .run("preprocess", hook, &[args.clone().into()])
        .await?;
    match returned.map(Payload::into_value) {
        None => Ok(args),
        Some(changed @ Value::Object(_)) => Ok(changed),
        Some(_) => Err(StageError::Failed(format!(
            "`preprocess` at {} must return an object of arguments, such as `{{...args}}`, or nothing.",
            hook.place(None)
        ))),
    }
}

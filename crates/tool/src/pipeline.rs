//! The stages of a tool, in order.

use std::sync::Arc;
use std::time::Instant;

use http::StatusCode;
use serde_json::{Map, Value, json};
use toolmill_trace::{Event, Failure, Stage, StageRecord, Status, elapsed_ms, excerpt, plain_text};
use toolmill_transport::Effect;
use toolmill_workspace::{DeclaredEffect, Hook, Parameters, RequestTemplate, Service, Tool};

use crate::auth::authorize;
use crate::draft::Draft;
use crate::exchange::{Answer, Sending};
use crate::hooks::Hooks;
use crate::taping::reads_headers;
use crate::{Call, Fault, Halt, Scope};

impl Call<'_> {
    /// Runs `tool`. The result is real: redact it before it goes anywhere but to a hook.
    pub async fn run(self, tool: &Tool, args: Map<String, Value>) -> Result<Value, Halt> {
        let mut args = self.arguments(&tool.parameters, args)?;
        let (mut scope, service) = self.placeholders(tool)?;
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
            let shown = |args: &Value| {
                scope
                    .marks
                    .shown_value(&scope.marks.mark_found(args, &secrets))
            };
            args = self.end_stage(Stage::Preprocess, started, changed, shown)?;
        }
        let (mut result, mut response) = (Value::Null, Value::Null);
        if let Some(template) = &tool.request {
            scope.set_args(args.clone());
            let api = ApiCall {
                tool,
                template,
                service: service.as_deref(),
                scope: &scope,
                hooks: hooks(Stage::ApiCall),
            };
            let started = Instant::now();
            let answer = api.run(&args).await;
            let answer = self.end_stage(
                Stage::ApiCall,
                started,
                answer,
                |answer| json!({"status": answer.response.status}),
            )?;
            if tool.postprocess.is_some() || tool.handler.is_some() {
                response = answer.to_value();
            }
            result = self.mapping(tool, answer, &args).await?;
        }
        for (stage, hook) in [
            (Stage::Postprocess, &tool.postprocess),
            (Stage::Handler, &tool.handler),
        ] {
            let Some(hook) = hook else { continue };
            let work = async {
                let returned = hooks(stage)
                    .run(stage.as_str(), hook, &[&result, &args, &response])
                    .await;
                Ok(returned
                    .map_err(Fault::Failed)?
                    .unwrap_or_else(|| result.clone()))
            };
            result = self.stage(stage, work).await?;
        }
        Ok(result)
    }

    /// The first stage, which tools that are written in Rust pass too.
    pub fn arguments(
        self,
        parameters: &Parameters,
        args: Map<String, Value>,
    ) -> Result<Value, Halt> {
        let started = Instant::now();
        let prepared = parameters
            .prepare(args)
            .map(Value::Object)
            .map_err(|objections| Fault::Input(objections.join(" ")));
        self.end_stage(Stage::Arguments, started, prepared, Value::clone)
    }

    /// Does `work` as the stage `stage`, and tells the trace.
    pub async fn stage(
        self,
        stage: Stage,
        work: impl Future<Output = Result<Value, Fault>>,
    ) -> Result<Value, Halt> {
        let started = Instant::now();
        self.end_stage(stage, started, work.await, Value::clone)
    }

    fn end_stage<T>(
        self,
        stage: Stage,
        started: Instant,
        outcome: Result<T, Fault>,
        shown: impl Fn(&T) -> Value,
    ) -> Result<T, Halt> {
        let record = StageRecord {
            stage,
            status: if outcome.is_ok() {
                Status::Success
            } else {
                Status::Error
            },
            output: outcome.as_ref().map(shown).unwrap_or_default(),
            note: None,
            duration_ms: elapsed_ms(started),
        };
        self.context.tracer.emit(Event::StageFinished {
            call: self.index,
            record,
        });
        outcome.map_err(|fault| Halt {
            unstarted: matches!(fault, Fault::Input(_)),
            failure: Failure {
                stage,
                message: fault.into_message(),
            },
        })
    }

    async fn mapping(self, tool: &Tool, answer: Answer, args: &Value) -> Result<Value, Halt> {
        let response = answer.response;
        let Some(filter) = &tool.mapping else {
            return Ok(response.body);
        };
        if response.stubbed && tool.dry_run_response.is_none() {
            let record = StageRecord {
                stage: Stage::Mapping,
                status: Status::Success,
                output: response.body.clone(),
                note: Some("skipped: add a `dry_run_response` to try it in a dry run".to_owned()),
                duration_ms: 0.0,
            };
            self.context.tracer.emit(Event::StageFinished {
                call: self.index,
                record,
            });
            return Ok(response.body);
        }
        let limits = self.context.workspace.settings().limits.script;
        let work = async {
            let mapped = self
                .context
                .engine
                .jq(filter, &response.body, Some(response.status), args, limits)
                .await;
            mapped.map_err(|error| {
                Fault::Failed(format!(
                    "`mapping` in {} failed: {error}. The request itself succeeded; compare the filter with the response.",
                    tool.file
                ))
            })
        };
        self.stage(Stage::Mapping, work).await
    }
}

impl<'a> Call<'a> {
    fn placeholders(self, tool: &Tool) -> Result<(Scope<'a>, Option<Arc<Service>>), Halt> {
        let context = self.context;
        let is_mocked = context
            .tracer
            .rig()
            .is_some_and(|rig| rig.is_mocked(&tool.name));
        let mut scope = Scope::of_request(context, is_mocked);
        if tool.request.is_none() && tool.secrets.is_empty() {
            return Ok((scope, None));
        }
        let started = Instant::now();
        let mut names = Vec::new();
        let mut look_up = || {
            let name = tool
                .request
                .as_ref()
                .and_then(|request| request.service.as_ref());
            let service = name
                .map(|name| context.workspace.settings().service(name))
                .transpose()
                .map_err(|error| error.to_string())?;
            let references = || {
                service
                    .iter()
                    .flat_map(|service| &service.references)
                    .chain(&tool.references)
            };
            let settings =
                references().filter(|read| !matches!(read.root.as_str(), "args" | "user"));
            names.extend(
                settings.filter_map(|read| Some(format!("{}.{}", read.root, read.name.as_ref()?))),
            );
            scope.look_up(references())?;
            scope.look_up_for_hooks(&tool.secrets)?;
            (context.tracer).tape(scope.variable_clips(service.as_deref(), tool.request.as_ref()));
            Ok(service)
        };
        let service = look_up().map_err(Fault::Input);
        names.extend(tool.secrets.iter().map(|name| format!("secrets.{name}")));
        names.sort();
        names.dedup();
        let service = self.end_stage(Stage::Placeholders, started, service, |_| json!(names))?;
        Ok((scope, service))
    }
}

async fn preprocess(hooks: Hooks<'_>, hook: &Hook, args: Value) -> Result<Value, Fault> {
    match hooks
        .run("preprocess", hook, &[&args])
        .await
        .map_err(Fault::Failed)?
    {
        None => Ok(args),
        Some(changed @ Value::Object(_)) => Ok(changed),
        Some(_) => Err(Fault::Failed(format!(
            "`preprocess` at {} must return an object of arguments, such as `{{...args}}`, or nothing.",
            hook.place(None)
        ))),
    }
}

struct ApiCall<'a> {
    tool: &'a Tool,
    template: &'a RequestTemplate,
    service: Option<&'a Service>,
    scope: &'a Scope<'a>,
    hooks: Hooks<'a>,
}

impl ApiCall<'_> {
    async fn run(&self, args: &Value) -> Result<Answer, Fault> {
        let (mut answer, token_was_stale) = self.attempt(args).await?;
        if token_was_stale && self.sending().may_repeat(&self.template.method) {
            answer = self.attempt(args).await?.0;
        }
        let status = answer.response.status;
        if (200..300).contains(&status) || self.template.ok_status.contains(&status) {
            return Ok(answer);
        }
        Err(Fault::Failed(self.refusal(&answer)))
    }

    /// The answer, and whether it refuses an OAuth2 token that a new one could replace.
    async fn attempt(&self, args: &Value) -> Result<(Answer, bool), Fault> {
        let call = self.hooks.call;
        let mut draft = Draft::of_tool(self.tool, self.template, self.service, self.scope)
            .map_err(Fault::Input)?;
        let mut token = None;
        if let Some(service) = self.service {
            draft
                .add_service(service, self.scope)
                .map_err(Fault::Input)?;
            token = authorize(&mut draft, service, self.scope, call.context).await?;
        }
        // A replay or a mock needs no signature, and may lack the secret for one.
        if let Some(hook) = self
            .template
            .sign
            .as_ref()
            .filter(|_| !self.scope.is_answered)
        {
            self.sign(&mut draft, hook, args).await?;
        }
        let answer = self.sending().send(&draft, self.scope, call).await?;
        let refused = token.filter(|_| answer.response.status == 401);
        if let Some(token) = &refused {
            token.forget().await;
        }
        Ok((answer, refused.is_some_and(|token| token.was_kept)))
    }

    fn sending(&self) -> Sending<'_> {
        Sending {
            stage: Stage::ApiCall,
            from_hook: false,
            tool: Some(self.tool),
            keeps_headers: self.tool.hooks().any(reads_headers),
            service: self.service,
            effect: match self.tool.effect {
                Some(DeclaredEffect::Read) => Effect::Read,
                Some(DeclaredEffect::Write) => Effect::Write,
                None => Effect::ByMethod,
            },
            idempotent: self.tool.idempotent,
            timeout: self.template.timeout,
            retries: self.template.retries,
            stub: self.tool.dry_run_response.as_ref(),
        }
    }

    async fn sign(&self, draft: &mut Draft, hook: &Hook, args: &Value) -> Result<(), Fault> {
        let (request, _) = draft.finish(self.scope).map_err(Fault::Input)?;
        let headers = request
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())));
        let finished = json!({
            "method": request.method.as_str(),
            "url": request.url.as_str(),
            "path": request.url[url::Position::BeforePath..],
            "headers": headers.collect::<Value>(),
            "body": std::str::from_utf8(&request.body).map_or_else(|_| json!(request.body[..]), Value::from),
        });
        let added = match self
            .hooks
            .run("sign", hook, &[&finished, args])
            .await
            .map_err(Fault::Failed)?
        {
            None | Some(Value::Null) => Map::new(),
            Some(Value::Object(headers)) => headers,
            Some(_) => {
                return Err(Fault::Failed(format!(
                    "`sign` at {} must return an object of headers.",
                    hook.place(None)
                )));
            }
        };
        // A signature is a credential, and usually differs from run to run.
        for (name, value) in added.iter().filter(|(_, value)| !value.is_null()) {
            let variable = format!("SIGNED_{}", name.to_uppercase());
            if name.eq_ignore_ascii_case("authorization") {
                let text = plain_text(value);
                self.scope
                    .protect(text.split_once(' ').map_or(&text, |(_, rest)| rest));
            }
            draft.replace_header(
                name,
                self.scope
                    .marks
                    .pair(plain_text(value).into_owned(), &variable),
            );
        }
        Ok(())
    }

    /// A model reads this too, so it holds what the API said.
    fn refusal(&self, answer: &Answer) -> String {
        let status = answer.response.status;
        let reason = StatusCode::from_u16(status)
            .ok()
            .and_then(|code| code.canonical_reason());
        let mut message = format!("{} answered {status}", answer.asked);
        message.extend(reason.map(|reason| format!(" {reason}")));
        if !answer.response.body.is_null() {
            let mut body = answer.response.body.clone();
            self.hooks.call.context.tracer.redactor().json(&mut body);
            message.push_str(&format!(": {}", excerpt(&plain_text(&body), 2000)));
        }
        message.push_str(match status {
            _ if answer.response.stubbed => " (the tool's `dry_run_response`).",
            401 | 403 => ". Check the service's credentials.",
            404 | 410 => ". Check the arguments, then the tool's path.",
            408 | 429 | 500.. => ". The API has trouble; try again later.",
            400..=499 => ". Check the arguments.",
            _ => ".",
        });
        message
    }
}

//! The stage that builds a tool's request, sends it and judges the response.

use futures_util::future::BoxFuture;
use http::StatusCode;
use serde_json::{Map, Value, json};
use toolmill_payload::Payload;
use toolmill_replay::Behavior;
use toolmill_text::{excerpt, plain_text};
use toolmill_trace::Remark;
use toolmill_workspace::{ErrorRule, Hook, RequestTemplate, Service, Tool};

use crate::auth::{advice, authorize, drop_if_refused};
use crate::builder::RequestBuilder;
use crate::embedded_error::EmbeddedError;
use crate::hooks::Hooks;
use crate::next_page::PageChange;
use crate::paging::Pager;
use crate::send::{Answer, Sender};
use crate::{Scope, StageError};

/// A tool's own request, with all that sending it needs.
pub(crate) struct ApiCall<'a> {
    pub tool: &'a Tool,
    pub template: &'a RequestTemplate,
    pub service: Option<&'a Service>,
    pub scope: &'a Scope<'a>,
    pub hooks: Hooks<'a>,
}

impl ApiCall<'_> {
    /// Sends the request, or one for each page. Gives a notice too, if paging stopped early.
    pub fn run_all(&self) -> BoxFuture<'_, Result<(Answer, Option<String>), StageError>> {
        match &self.tool.paginate {
            Some(paging) => Box::pin(Pager::new(self, paging).run()),
            None => Box::pin(async move { Ok((self.run(None).await?, None)) }),
        }
    }

    /// The request with what its service adds, except `auth`. `change` makes it that of a page.
    pub fn builder(&self, change: Option<&PageChange<'_>>) -> Result<RequestBuilder, String> {
        let mut builder = RequestBuilder::of_template(
            self.template,
            &self.tool.allow_hosts,
            self.service,
            self.scope,
        )?;
        if let Some(service) = self.service {
            builder.add_service(service, self.scope)?;
        }
        if let Some(change) = change {
            change.apply(&mut builder, self)?;
        }
        Ok(builder)
    }

    pub async fn run(&self, change: Option<&PageChange<'_>>) -> Result<Answer, StageError> {
        let (mut answer, token_was_stale) = self.attempt(change).await?;
        if token_was_stale && self.sender().may_repeat(&self.template.method) {
            answer = self.attempt(change).await?.0;
        }
        let status = answer.response.status;
        if (200..300).contains(&status) {
            self.refuse_embedded_error(&answer).await?;
        } else if !self.template.ok_status.contains(&status) {
            return Err(StageError::Failed(self.refusal(&answer)));
        }
        if status < 400 {
            answer.note_write(self.hooks.call);
        }
        Ok(answer)
    }

    /// Fails if the body of a 2xx says that the request failed.
    async fn refuse_embedded_error(&self, answer: &Answer) -> Result<(), StageError> {
        let response = &answer.response;
        let call = self.hooks.call;
        let args = self.scope.args();
        let of_service = self.service.map(|service| &service.error_when);
        let found = match self.template.error_when.as_ref().or(of_service) {
            _ if response.stubbed && self.tool.dry_run_response.is_none() => None,
            Some(ErrorRule::Never) => None,
            Some(ErrorRule::Filter(filter)) => match call
                .jq(filter, response, args)
                .await
                .map(Payload::into_value)
            {
                Ok(Value::Null | Value::Bool(false)) => None,
                Ok(Value::Bool(true)) => {
                    Some(EmbeddedError::Whole(response.body.value().into_owned()))
                }
                Ok(said) => Some(EmbeddedError::Whole(said)),
                Err(error) => {
                    answer.note_write(call);
                    return Err(StageError::Failed(format!(
                        "`error_when` for {} failed: {error}. Compare the filter with the response.",
                        self.tool.file
                    )));
                }
            },
            _ if !self.scope.has(Behavior::DetectEmbeddedErrors) => None,
            _ => EmbeddedError::in_payload(&response.body),
        };
        let Some(found) = found else { return Ok(()) };
        // An error with a `path` arose while a GraphQL mutation was being carried out.
        let has_begun = response.body.value()["errors"][0]["path"].is_array();
        let advice = if answer.is_of_write && has_begun {
            "The write may have been carried out: check before you repeat it"
        } else {
            "Check the arguments"
        };
        match found {
            EmbeddedError::Whole(said) => Err(StageError::Failed(format!(
                "{} answered {} with an error: {}. {advice}. If such a response is a success, set `error_when` in the tool's request.",
                answer.asked,
                response.status,
                self.quoted(said, 2000)
            ))),
            EmbeddedError::Partial(said) => {
                let said = self.quoted(said, 500);
                let notice = format!(
                    "The result may be incomplete, since the API also reported errors: {said}."
                );
                call.remark(Remark::Incomplete, notice);
                Ok(())
            }
        }
    }

    /// The start of what the API `said`. It is redacted before it is cut,
    /// since half a secret would not be recognised.
    fn quoted(&self, mut said: Value, max_bytes: usize) -> String {
        self.scope.redactor.json(&mut said);
        excerpt(&plain_text(&said), max_bytes)
    }

    /// The answer, and whether it refuses a token or a session that a new one could replace.
    async fn attempt(&self, change: Option<&PageChange<'_>>) -> Result<(Answer, bool), StageError> {
        let call = self.hooks.call;
        let mut builder = self.builder(change).map_err(StageError::Input)?;
        self.sender().get_approval(&builder).await?;
        let token = authorize(&mut builder, self.service, self.scope, call.context).await?;
        // A replay or a mock needs no signature, and may lack the secret for one.
        if let Some(hook) = &self.template.sign
            && !self.scope.is_answered
        {
            self.sign(&mut builder, hook).await?;
        }
        let answer = self.sender().send(&builder).await?;
        let was_stale = drop_if_refused(token, answer.response.status).await;
        Ok((answer, was_stale))
    }

    fn sender(&self) -> Sender<'_> {
        Sender {
            hooks: &self.hooks,
            hook: None,
            service: self.service,
            scope: self.scope,
        }
    }

    async fn sign(&self, builder: &mut RequestBuilder, hook: &Hook) -> Result<(), StageError> {
        let (request, _) = builder.finish(self.scope).map_err(StageError::Input)?;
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
        let inputs = [finished.into(), self.scope.args().clone().into()];
        let returned = self.hooks.run("sign", hook, &inputs).await?;
        let added = match returned.map(Payload::into_value) {
            None | Some(Value::Null) => Map::new(),
            Some(Value::Object(headers)) => headers,
            Some(_) => {
                return Err(StageError::Failed(format!(
                    "`sign` at {} must return an object of headers.",
                    hook.place(None)
                )));
            }
        };
        // A signature is a credential, and usually differs from run to run.
        for (name, value) in added.iter().filter(|(_, value)| !value.is_null()) {
            let variable = format!("SIGNED_{}", name.to_uppercase());
            let value = plain_text(value).into_owned();
            self.scope.redactor.add_header(name, &value);
            builder.replace_header(name, self.scope.marks.pair(value, &variable));
        }
        Ok(())
    }

    /// The error for a failing status. A model reads it too, so it holds what the API said.
    fn refusal(&self, answer: &Answer) -> String {
        let status = answer.response.status;
        let reason = StatusCode::from_u16(status)
            .ok()
            .and_then(|code| code.canonical_reason());
        let mut message = format!("{} answered {status}", answer.asked);
        message.extend(reason.map(|reason| format!(" {reason}")));
        if !answer.response.body.is_null() {
            message += ": ";
            message += &self.quoted(answer.response.body.value().into_owned(), 2000);
        }
        let on_credentials = format!(". {}", advice(self.service, status));
        message.push_str(match status {
            _ if answer.response.stubbed => " (the tool's `dry_run_response`).",
            401 | 403 => &on_credentials,
            404 | 410 => ". Check the arguments, then the tool's path.",
            408 | 429 | 500.. => ". The API has trouble; try again later.",
            400..=499 => ". Check the arguments.",
            _ => ".",
        });
        message
    }
}

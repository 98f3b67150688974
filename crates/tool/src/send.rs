//! Sends a finished HTTP request through the seam.

use http::{HeaderMap, Method};
use serde_json::{Map, Value, json};
use toolmill_payload::Payload;
use toolmill_secrets::{Redactor, STAND_IN, cookie_value};
use toolmill_trace::{Exchange, Remark, ShownRequest, ShownResponse, Step, StepKind, StepMeta};
use toolmill_transport::{Effect, Error, Purpose, Request, Retries, Rules, Timeout, decode_body};
use toolmill_workspace::{DeclaredEffect, Hook, Service, Tool};

use crate::builder::RequestBuilder;
use crate::exchange::{Reply, stub_response};
use crate::faked::{faked_request, may_be_of_fake};
use crate::hooks::Hooks;
use crate::more::paging_headers;
use crate::recording::{hide_cookies, reads_headers, record_response, request_key};
use crate::{Call, Context, Scope, StageError, curl};

/// Sends a tool's own request, or one of a hook.
pub(crate) struct Sender<'a> {
    pub hooks: &'a Hooks<'a>,
    /// The hook that fetches, or `None` for the tool's own request.
    pub hook: Option<&'a Hook>,
    pub service: Option<&'a Service>,
    pub scope: &'a Scope<'a>,
}

/// A response as hooks see it, cookies and echoed secrets included.
pub(crate) struct Answer {
    pub response: ShownResponse,
    /// The method and URL that it answers, fit to show.
    pub asked: String,
    pub url: url::Url,
    /// Whether it answers a write that went out.
    pub is_of_write: bool,
}

const REDIRECTED_WRITE: &str = "The POST was answered with a redirect (302), and this is the response of the address that it led to. The write may not have been carried out: check before you rely on it, or repeat it.";
const REDIRECTED_READ: &str = "The POST was answered with a redirect (302), and this is the response of the address that it led to, which did not get the request's body.";

impl Answer {
    /// Tells the call that its write was accepted, so that a later failure can say so.
    pub(crate) fn note_write(&self, call: Call<'_>) {
        if self.is_of_write {
            let write = format!("{} answered {}", self.asked, self.response.status);
            call.context.tracer.remark(call.index, Remark::Write, write);
        }
    }
}

impl Sender<'_> {
    /// The tool, if this is its own request. Its settings for sending do not hold for its hooks.
    fn own_tool(&self) -> Option<&Tool> {
        self.hooks.tool.filter(|_| self.hook.is_none())
    }

    /// The request's effect. `effect: read` vouches only for the tool's own request, or for its
    /// handler if it has no other.
    fn effect(&self) -> Effect {
        match self
            .hooks
            .tool
            .map(|tool| (tool.effect, tool.has_api_call()))
        {
            Some((Some(DeclaredEffect::Write), _)) => Effect::Write,
            Some((Some(DeclaredEffect::Read), false)) => Effect::Read,
            Some((Some(DeclaredEffect::Read), _)) if self.hook.is_none() => Effect::Read,
            _ => Effect::ByMethod,
        }
    }

    /// Whether the response's headers are recorded.
    fn keeps_headers(&self) -> bool {
        let mut own_hooks = self.own_tool().into_iter().flat_map(Tool::hooks);
        self.hook.is_some_and(reads_headers) || own_hooks.any(reads_headers)
    }

    pub(crate) fn may_repeat(&self, method: &Method) -> bool {
        self.rules().retries.idempotent || self.effect().is_read(method)
    }

    /// Gets a person's approval of the tool's own request, if the call needs one. It is asked for before
    /// the request is authorized and signed, since a token or a signature may not last for days.
    pub(crate) async fn get_approval(&self, builder: &RequestBuilder) -> Result<(), StageError> {
        let Call { context, index, .. } = self.hooks.call;
        if !context.seam.approver.is_due(index) {
            return Ok(());
        }
        let (request, shown) = builder.finish(self.scope).map_err(StageError::Input)?;
        self.learn_from(&shown);
        let is_faked =
            faked_request(context, self.service, (&request.url, &shown), &json!({})).is_some();
        let is_mocked = self
            .own_tool()
            .is_some_and(|tool| context.seam.is_mocked(&tool.name));
        let approval =
            context
                .seam
                .approver
                .approve_call(index, Some(shown), !is_faked && !is_mocked);
        approval.await.map_err(StageError::Failed)
    }

    fn learn_from(&self, shown: &ShownRequest) {
        self.hooks
            .call
            .learn(&json!([shown.url, shown.headers, shown.body]));
        self.scope.protect_sent_variables();
    }

    pub(crate) async fn send(&self, builder: &RequestBuilder) -> Result<Answer, StageError> {
        let call = self.hooks.call;
        let scope = self.scope;
        let (request, shown) = builder.finish(scope).map_err(StageError::Input)?;
        let tracer = call.context.tracer;
        self.learn_from(&shown);
        let url = toolmill_text::excerpt(&scope.redactor.redacted(&shown.url), 300);
        let asked = format!("{} {url}", shown.method);
        let is_read = self.effect().is_read(&request.method);
        let by = self.hooks.tool.map(
            |tool| json!({"tool": tool.name, "args": tracer.args_of(call.index), "read": is_read}),
        );
        let key = request_key(self.service, builder, &shown, scope);
        let faked = faked_request(call.context, self.service, (&request.url, &shown), &key);
        let is_held_back = call.context.transport.holds_back(&request, &self.rules())
            || (self.hook.is_none() && call.context.seam.approver.holds_back(call.index));
        let stub = self
            .own_tool()
            .and_then(|tool| tool.dry_run_response.as_ref());
        let effect = toolmill_replay::Effect {
            step: Step {
                by: by.unwrap_or_default(),
                headers: builder.recorded_headers(),
                meta: StepMeta {
                    is_write: !is_read,
                    is_idempotent: self.rules().retries.idempotent,
                    ..StepMeta::default()
                },
                ..Step::new(StepKind::Http, key, Value::Null)
            },
            call: Some(call.index),
            tool: self.own_tool().map(|tool| tool.name.as_str()),
            args: scope.args(),
            stub: is_held_back.then(|| stub_response(stub)),
            faked,
            keeps_headers: self.keeps_headers(),
        };
        let stub_note = match stub {
            Some(_) => {
                "not sent, because this is a dry run; the response is the tool's `dry_run_response`"
            }
            None => "not sent, because this is a dry run",
        };
        let curl = curl::command(builder, &scope.marks);
        let opened = Exchange::new(self.hooks.stage, self.hook.is_some(), shown, curl);
        let live = || self.send_live(&request, is_read);
        let write = |response: &ShownResponse, step: &mut Step| self.write_response(response, step);
        let response = call
            .exchange(opened, effect, stub_note, live, write)
            .await
            .map_err(StageError::Failed)?;
        Ok(Answer {
            is_of_write: !response.stubbed && !is_read,
            response,
            asked,
            url: request.url,
        })
    }

    /// Why a test must not send `request`: its hook built it without a secret.
    fn objection(&self, request: &Request) -> Option<String> {
        let lacking = self.hooks.secrets.iter().find(|it| it.value == STAND_IN)?;
        // The host's name is the part of the stand-in that no encoding changes.
        let mark = STAND_IN.trim_start_matches("http://");
        let headers = request.headers.values().map(|value| value.as_bytes());
        let mut parts = headers.chain([request.url.as_str().as_bytes(), &request.body]);
        parts.any(|part| String::from_utf8_lossy(part).contains(mark)).then(|| {
            format!(
                "A hook's request needs the secret {}, which is not set. Set it, or give that service a fake too.",
                lacking.variable
            )
        })
    }

    async fn send_live(&self, request: &Request, is_read: bool) -> Reply {
        let redactor = self.scope.redactor;
        let transport = self.hooks.call.context.transport;
        let context = self.hooks.call.context;
        if let Some(reason) = objection_in_test(context, self.scope, request, is_read) {
            return Reply::failure(reason);
        }
        if let Some(doubles) = context.seam.doubles
            && let Some(reason) = self.objection(request)
        {
            doubles.note_fault(&reason);
            return Reply::failure(reason);
        }
        let mut notes = Vec::new();
        let sent = transport
            .send(request, &self.rules(), redactor, &mut notes)
            .await;
        if let Ok(response) = &sent {
            context.note_outage_in_refresh(response.status.as_u16());
        }
        let is_in_doubt = sent.as_ref().is_ok_and(|response| response.is_in_doubt);
        let warning = if is_read {
            REDIRECTED_READ
        } else {
            REDIRECTED_WRITE
        };
        let response = sent
            .map_err(|error| describe_error(&error, is_read))
            .map(|response| {
                if transport.is_dry_run() && !Effect::ByMethod.is_read(&request.method) {
                    notes
                        .push("sent in a dry run, because the tool says `effect: read`".to_owned());
                }
                let body = decode_body(&response.headers, &response.body);
                notes.extend(body.note);
                let status = response.status.as_u16();
                shown_response(
                    status,
                    &response.headers,
                    body.value,
                    self.keeps_headers(),
                    redactor,
                )
            });
        Reply {
            notes,
            warning: is_in_doubt.then(|| warning.to_owned()),
            ..Reply::of(response)
        }
    }

    fn write_response(&self, response: &ShownResponse, step: &mut Step) {
        record_response(response, self.keeps_headers(), step);
        if self.hook.is_none() {
            for (name, value) in paging_headers(response) {
                step.response["headers"][name] = value.clone();
            }
        }
        let reaches_hook = self
            .own_tool()
            .is_none_or(|tool| tool.hooks().next().is_some());
        if reaches_hook && !self.keeps_headers() {
            let headers = response.headers.clone().into();
            step.meta.extra.insert("headers".to_owned(), headers);
        }
    }

    /// What the request does not set is left to its service, then to the limits.
    fn rules(&self) -> Rules {
        let limits = self.hooks.call.context.workspace.settings().limits;
        let own = self.own_tool().and_then(|tool| tool.request.as_ref());
        let timeout = own
            .and_then(|own| own.timeout)
            .or_else(|| self.service?.timeout);
        Rules {
            purpose: Purpose::Tool(self.effect()),
            timeout: Timeout::Total(timeout.unwrap_or(limits.request_timeout)),
            max_bytes: limits.response_size,
            retries: Retries {
                most: own
                    .and_then(|own| own.retries)
                    .or_else(|| self.service?.retries),
                idempotent: self.own_tool().is_some_and(|tool| tool.idempotent),
            },
        }
    }
}

/// Why a test must not send `request`, which then fails its case.
pub(crate) fn objection_in_test(
    context: Context<'_>,
    scope: &Scope<'_>,
    request: &Request,
    is_read: bool,
) -> Option<String> {
    let doubles = context.seam.doubles?;
    let reason = match &scope.missing {
        Some(missing) => format!("The recording lacks a request, which cannot be sent. {missing}"),
        None if is_read => return None,
        None => may_be_of_fake(context, &request.url)?,
    };
    doubles.note_fault(&reason);
    Some(reason)
}

pub(crate) fn describe_error(error: &Error, is_read: bool) -> String {
    let may_have_arrived = matches!(
        error,
        Error::Timeout { .. }
            | Error::TooLarge { .. }
            | Error::TooManyValues { .. }
            | Error::Encoding(_)
            | Error::Spool(_)
            | Error::Redirect(_)
    );
    // Whoever reads this, a model included, might otherwise just write again.
    if may_have_arrived && !is_read {
        format!("{error} The request may have taken effect.")
    } else {
        error.to_string()
    }
}

pub(crate) fn header_map(headers: &HeaderMap) -> Map<String, Value> {
    let joined = |name| {
        let values = headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()));
        values.collect::<Vec<_>>().join(", ")
    };
    let named = headers
        .keys()
        .map(|name| (name.to_string(), joined(name).into()));
    let mut map: Map<_, _> = named.collect();
    // As in a recording, so that a hook makes the same text of them in a replay.
    map.sort_keys();
    map
}

/// A live response, with its cookies protected. `keeps_headers` says whether a hook reads its headers.
pub(crate) fn shown_response(
    status: u16,
    headers: &HeaderMap,
    body: Payload,
    keeps_headers: bool,
    redactor: &Redactor,
) -> ShownResponse {
    protect_cookies(headers, keeps_headers, redactor);
    let mut headers = header_map(headers);
    if !keeps_headers {
        // No hook asks for them, though one may pass the whole response on.
        hide_cookies(&mut headers);
    }
    ShownResponse {
        status,
        headers,
        body,
        stubbed: false,
    }
}

/// Hides the cookies that look like credentials, and all of them if a hook could pass them on.
fn protect_cookies(headers: &HeaderMap, reach_a_hook: bool, redactor: &Redactor) {
    let cookies = headers.get_all(http::header::SET_COOKIE).iter();
    for cookie in cookies.filter_map(|value| value.to_str().ok()) {
        if reach_a_hook {
            redactor.add(cookie_value(cookie));
        } else {
            redactor.add_cookie(cookie);
        }
    }
}

//! Answers a finished request, from a mock, a stub, a recording or the network, and tells the trace.

use std::time::{Duration, Instant};

use http::{HeaderMap, Method};
use serde_json::{Map, Value, json};
use toolmill_secrets::{REDACTED, Redactor, cookie_value};
use toolmill_text::elapsed_ms;
use toolmill_trace::{Event, Exchange, Remark, ShownResponse, Stage, Step, StepKind};
use toolmill_transport::{Effect, Error, Purpose, Request, Retries, Rules, Timeout, decode_body};
use toolmill_workspace::{Service, Stub, Tool};

use crate::draft::Draft;
use crate::more::paging_headers;
use crate::taping::{hide_cookies, played_response, request_key, taped_response};
use crate::{Call, Scope, StageError, curl, dry_run_stub};

/// How a request is to be sent. What is `None` is left to its service, then to the limits.
pub(crate) struct Sending<'a> {
    pub stage: Stage,
    pub from_hook: bool,
    /// `None` for an agent's handler.
    pub tool: Option<&'a Tool>,
    /// Whether the response's headers go on the tape.
    pub keeps_headers: bool,
    pub service: Option<&'a Service>,
    pub effect: Effect,
    pub idempotent: bool,
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    pub stub: Option<&'a Stub>,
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

    pub(crate) fn to_value(&self) -> Value {
        let ShownResponse {
            status,
            headers,
            body,
            stubbed,
        } = &self.response;
        json!({"status": status, "headers": headers, "body": body, "stubbed": stubbed})
    }
}

impl Sending<'_> {
    pub(crate) fn may_repeat(&self, method: &Method) -> bool {
        self.idempotent || self.effect.is_read(method)
    }

    pub(crate) async fn send(
        &self,
        draft: &Draft,
        scope: &Scope<'_>,
        call: Call<'_>,
    ) -> Result<Answer, StageError> {
        let (request, shown) = draft.finish(scope).map_err(StageError::Input)?;
        let (tracer, transport) = (call.context.tracer, call.context.transport);
        call.learn(&json!([shown.url, shown.headers, shown.body]));
        scope.protect_sent_variables();
        let asked = format!(
            "{} {}",
            shown.method,
            toolmill_text::excerpt(&tracer.redactor().redacted(&shown.url), 300)
        );
        let key = request_key(self.service, draft, &shown, scope, tracer);
        let headers = draft.taped_headers();
        let opened = Exchange {
            stage: self.stage,
            from_hook: self.from_hook,
            request: shown,
            response: None,
            curl: curl::command(draft, &scope.marks),
            notes: Vec::new(),
            duration_ms: 0.0,
        };
        let exchange = tracer.start_request(call.index, opened);
        let (started, mut notes, mut warning) = (Instant::now(), Vec::new(), None);
        let rules = self.rules(call);
        let mocked = self.tool.filter(|_| !self.from_hook);
        let mock = mocked.and_then(|tool| tracer.rig()?.next_mock(&tool.name));
        let outcome = if let Some(mock) = &mock {
            notes.push("not sent: the response is the test's mock".to_owned());
            call.mocked_response(mock, scope.args())
        } else if transport.holds_back(&request, &rules) {
            self.stubbed(call, scope.args(), &mut notes)
        } else if let Some(played) = tracer.play_request(StepKind::Http, &key, &headers, call.index)
        {
            notes.push("not sent: the response is from the test's recording".to_owned());
            played.and_then(|taped| {
                warning = taped["warning"].as_str().map(str::to_owned);
                played_response(&taped)
            })
        } else {
            self.send_live(&request, call, &mut notes, &mut warning)
                .await
        };
        outcome
            .iter()
            .for_each(|response| call.learn_from_response(response));
        let mut clip = self.clip(key, &outcome, mock.is_some(), &request.method, call);
        clip.headers = headers;
        if let Some(warning) = warning {
            clip.response["warning"] = warning.as_str().into();
            call.remark(Remark::Warning, warning);
        }
        tracer.tape([clip]);
        let mut response = outcome.as_ref().ok().cloned();
        if let Some(cookies) = response
            .as_mut()
            .and_then(|response| response.headers.get_mut("set-cookie"))
        {
            *cookies = REDACTED.into();
        }
        let duration_ms = elapsed_ms(started);
        tracer.emit(Event::RequestFinished {
            call: call.index,
            exchange,
            response,
            notes,
            duration_ms,
        });
        let response = outcome.map_err(StageError::Failed)?;
        Ok(Answer {
            is_of_write: !response.stubbed && !self.effect.is_read(&request.method),
            response,
            asked,
            url: request.url,
        })
    }

    async fn send_live(
        &self,
        request: &Request,
        call: Call<'_>,
        notes: &mut Vec<String>,
        warning: &mut Option<String>,
    ) -> Result<ShownResponse, String> {
        let (redactor, transport) = (call.context.tracer.redactor(), call.context.transport);
        let sent = transport
            .send(request, &self.rules(call), redactor, notes)
            .await;
        let response = sent.map_err(|error| {
            let mut message = error.to_string();
            // Whoever reads this, a model included, might otherwise just write again.
            let may_have_arrived = matches!(
                error,
                Error::Timeout { .. }
                    | Error::TooLarge { .. }
                    | Error::TooManyValues { .. }
                    | Error::Encoding(_)
                    | Error::Redirect(_)
            );
            if may_have_arrived && !self.effect.is_read(&request.method) {
                message.push_str(" The request may have taken effect.");
            }
            message
        })?;
        if transport.is_dry_run() && !Effect::ByMethod.is_read(&request.method) {
            notes.push("sent in a dry run, because the tool says `effect: read`".to_owned());
        }
        if response.is_in_doubt {
            let is_read = self.effect.is_read(&request.method);
            *warning = Some(
                if is_read {
                    REDIRECTED_READ
                } else {
                    REDIRECTED_WRITE
                }
                .to_owned(),
            );
        }
        let body = decode_body(&response.headers, &response.body);
        notes.extend(body.note);
        protect_cookies(&response.headers, self.keeps_headers, redactor);
        let mut headers = header_map(&response.headers);
        if !self.keeps_headers {
            // No hook asks for them, though one may pass the whole response on.
            hide_cookies(&mut headers);
        }
        Ok(ShownResponse {
            status: response.status.as_u16(),
            headers,
            body: body.value,
            stubbed: false,
        })
    }

    fn clip(
        &self,
        key: Value,
        outcome: &Result<ShownResponse, String>,
        is_mock: bool,
        method: &Method,
        call: Call<'_>,
    ) -> Step {
        let mut response = taped_response(outcome, self.keeps_headers);
        for (name, value) in outcome
            .iter()
            .filter(|_| !self.from_hook)
            .flat_map(paging_headers)
        {
            response["headers"][name] = value.clone();
        }
        if is_mock {
            response["stubbed"] = true.into();
        }
        let by = self.tool.map(|tool| {
            let args = call.context.tracer.args_of(call.index);
            json!({"tool": tool.name, "args": args, "read": self.effect.is_read(method)})
        });
        let reaches_hook =
            self.from_hook || self.tool.is_some_and(|tool| tool.hooks().next().is_some());
        let spare = outcome
            .as_ref()
            .ok()
            .filter(|_| reaches_hook && !self.keeps_headers);
        Step {
            by: by.unwrap_or_default(),
            spare_headers: spare.map(|response| response.headers.clone()),
            ..Step::new(StepKind::Http, key, response)
        }
    }

    fn rules(&self, call: Call<'_>) -> Rules {
        let limits = call.context.workspace.settings().limits;
        let timeout = self
            .timeout
            .or(self.service.and_then(|service| service.timeout));
        Rules {
            purpose: Purpose::Tool(self.effect),
            timeout: Timeout::Total(timeout.unwrap_or(limits.request_timeout)),
            max_bytes: limits.response_size,
            retries: Retries {
                most: self
                    .retries
                    .or(self.service.and_then(|service| service.retries)),
                idempotent: self.idempotent,
            },
        }
    }

    fn stubbed(
        &self,
        call: Call<'_>,
        args: &Value,
        notes: &mut Vec<String>,
    ) -> Result<ShownResponse, String> {
        let mut note = "not sent, because this is a dry run".to_owned();
        let response = match self.stub {
            Some(Stub {
                status,
                headers,
                body,
            }) => {
                note.push_str("; the response is the tool's `dry_run_response`");
                let headers: Value = headers
                    .iter()
                    .map(|(name, value)| (name.to_lowercase(), value.as_str()))
                    .collect();
                call.mocked_response(
                    &json!({"status": status, "headers": headers, "body": body}),
                    args,
                )?
            }
            None => played_response(&json!({"body": dry_run_stub()}))?,
        };
        notes.push(note);
        Ok(ShownResponse {
            stubbed: true,
            ..response
        })
    }
}

fn header_map(headers: &HeaderMap) -> Map<String, Value> {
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

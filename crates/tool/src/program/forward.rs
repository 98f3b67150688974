//! Answers a program's HTTP request through the seam, as a tool's would be.

use std::sync::OnceLock;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use serde_json::json;
use toolmill_text::{excerpt, is_header_of_connection};
use toolmill_trace::{HELD_BACK, Remark, ShownResponse, Step, StepMeta, dry_run_stub};
use toolmill_transport::{Request, Rules, decode_body};

use super::bodies::{recorded_body, restate_charset, to_bytes};
use super::request::{Destination, Prepared, ProgramRequest};
use super::withheld::{headers_without_secrets, without_secrets};
use crate::auth::{authorize, drop_if_refused};
use crate::exchange::Reply;
use crate::recording::hide_cookies;
use crate::send::{describe_error, objection_in_test, shown_response};
use crate::{Call, Scope, StageError};

/// A response as the program gets it.
pub struct ProgramResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub enum ForwardError {
    /// The run's own set-up keeps the request from being made.
    Unsent(String),
    /// It got no response, which is for the program to deal with.
    Failed(String),
}

impl Call<'_> {
    /// Answers a program's request, and traces it as one of this call.
    pub async fn forward(self, asked: ProgramRequest<'_>) -> Result<ProgramResponse, ForwardError> {
        let context = self.context;
        let name = match &asked.destination {
            Destination::Service { name, .. } => Some(name.as_str()),
            _ => None,
        };
        let service = context.service(name).map_err(ForwardError::Unsent)?;
        let service = service.as_deref();
        let added = service.filter(|_| asked.destination.has_our_credentials());
        let mut scope = Scope::of_request(context, asked.mock.is_some() || context.is_faked(name));
        let of_base = service.into_iter().flat_map(|it| it.base_url.references());
        let reads = of_base.chain(added.into_iter().flat_map(|it| &it.references));
        scope.look_up(reads).map_err(ForwardError::Unsent)?;
        scope.record_variables(context.tracer, service, None);
        let mut builder = asked
            .builder(service, &scope)
            .map_err(ForwardError::Unsent)?;
        let token = authorize(&mut builder, added, &scope, context).await;
        let token = token
            .map_err(StageError::into_message)
            .map_err(ForwardError::Unsent)?;
        scope
            .marks
            .values()
            .iter()
            .for_each(|secret| asked.withheld.add(secret));
        asked.add_headers(&mut builder, &scope);
        let prepared = asked.prepare(self, &builder, service, &scope);
        let response = self
            .answer(&asked, prepared.map_err(ForwardError::Unsent)?, &scope)
            .await;
        let response = response.map_err(ForwardError::Failed)?;
        drop_if_refused(token, response.status.as_u16()).await;
        Ok(response)
    }

    async fn answer(
        self,
        asked: &ProgramRequest<'_>,
        Prepared {
            request,
            rules,
            mut step,
            exchange,
            faked,
        }: Prepared<'_>,
        scope: &Scope<'_>,
    ) -> Result<ProgramResponse, String> {
        let context = self.context;
        let is_held_back = context.transport.holds_back(&request, &rules);
        let is_write = !asked.is_read && !is_held_back;
        step.meta = StepMeta {
            is_write,
            ..StepMeta::default()
        };
        let described = format!(
            "{} {}",
            request.method,
            excerpt(&scope.redactor.redacted(&exchange.request.url), 300)
        );
        let effect = toolmill_replay::Effect {
            step,
            call: Some(self.index),
            tool: asked.mock,
            args: &asked.by["args"],
            // A write that is held back is recorded, so that a replay notices when the program changes it.
            stub: None,
            faked,
            keeps_headers: false,
        };
        let real = OnceLock::new();
        let live = async || {
            if is_held_back {
                return Reply::held_back(dry_run_stub());
            }
            if let Some(reason) = objection_in_test(context, scope, &request, asked.is_read) {
                return Reply::failure(reason);
            }
            self.send_real(asked, &request, &rules, &real).await
        };
        let write = |response: &ShownResponse, step: &mut Step| {
            let mut headers = response.headers.clone();
            hide_cookies(&mut headers);
            let is_size = |name: &str| asked.method == Method::HEAD && name == "content-length";
            headers.retain(|name, _| {
                is_size(name) || (name != "date" && !is_header_of_connection(name))
            });
            let mut body = response.body.clone();
            if let Some(real) = real.get() {
                body = recorded_body(&real.body, &body, scope.redactor);
                if body.json().starts_with('"') {
                    restate_charset(&real.body, &mut headers);
                }
            }
            step.response = json!({"status": response.status, "headers": headers});
            step.set_body(&body);
            if response.stubbed {
                step.response[HELD_BACK] = true.into();
            }
        };
        let response = self.exchange(exchange, effect, "", live, write).await?;
        let Some(real) = real.into_inner() else {
            return Ok(to_bytes(response));
        };
        if is_write && response.status < 400 {
            let write = format!("{described} answered {}", response.status);
            context.tracer.remark(self.index, Remark::Write, write);
        }
        Ok(real)
    }

    /// Sends `request`, and leaves the response for the program in `real`.
    async fn send_real(
        self,
        asked: &ProgramRequest<'_>,
        request: &Request,
        rules: &Rules,
        real: &OnceLock<ProgramResponse>,
    ) -> Reply {
        let redactor = self.context.redactor();
        let mut notes = Vec::new();
        let sent = self
            .context
            .transport
            .send(request, rules, redactor, &mut notes)
            .await;
        let mut response = match sent {
            Ok(response) => response,
            Err(error) => {
                let failure = Reply::failure(describe_error(&error, asked.is_read));
                return Reply { notes, ..failure };
            }
        };
        self.context
            .note_outage_in_refresh(response.status.as_u16());
        let mut headers = std::mem::take(&mut response.headers);
        let mut body = std::mem::take(&mut response.body);
        if asked.destination.has_our_credentials() {
            body = without_secrets(&body, asked.withheld);
            headers = headers_without_secrets(&headers, asked.withheld);
        }
        let (status, decoded) = (response.status, decode_body(&headers, &body).value);
        let shown = shown_response(status.as_u16(), &headers, decoded, false, redactor);
        let _ = real.set(ProgramResponse {
            status,
            headers,
            body: body.into(),
        });
        Reply {
            notes,
            ..Reply::of(Ok(shown))
        }
    }
}

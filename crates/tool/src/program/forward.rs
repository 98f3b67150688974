//! Answers a program's HTTP request through the seam, as a tool's would be.

use std::sync::OnceLock;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, StatusCode};
use serde_json::{Value, json};
use toolmill_replay::FakedRequest;
use toolmill_secrets::{REDACTED, Redactor, STAND_IN};
use toolmill_text::{excerpt, is_header_of_connection};
use toolmill_trace::{
    Exchange, HELD_BACK, Remark, ShownResponse, Stage, Step, StepKind, StepMeta, dry_run_stub,
};
use toolmill_transport::{Effect, Purpose, Request, Retries, Rules, Timeout, decode_body};
use toolmill_workspace::{Service, Styles};
use url::Url;

use super::STAND_IN_KEY;
use super::bodies::{recorded_body, request_body, restate_charset, to_bytes};
use super::withheld::{headers_without_secrets, without_secrets};
use crate::address::Address;
use crate::auth::authorize;
use crate::builder::RequestBuilder;
use crate::exchange::Reply;
use crate::faked::as_fake_gets_it;
use crate::marks::Pair;
use crate::oauth::drop_if_refused;
use crate::recording::{hide_cookies, request_key};
use crate::send::{describe_error, header_map, objection_in_test, protect_cookies};
use crate::{Call, Scope, StageError, curl};

/// A program's request, with what the run knows of it.
pub struct ProgramRequest<'a> {
    pub method: Method,
    pub destination: Destination,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub is_read: bool,
    /// The `by` of its step, whose `args` the placeholders of a mock read.
    pub by: Value,
    /// The key of the mock that answers it, if one does.
    pub mock: Option<&'a str>,
    /// The secrets that must not come back to the program.
    pub withheld: &'a Redactor,
}

/// Where a request goes. A `path` has its query too, and lies below the base URL.
pub enum Destination {
    Service {
        name: String,
        path: String,
        adds_credentials: bool,
        /// Whether the program knows the real address, and so can follow a redirect itself.
        is_proxied: bool,
    },
    Provider {
        name: String,
        path: String,
        /// What is sent, with the provider's key. A replay has none.
        request: Option<Box<Request>>,
        timeout: Option<Timeout>,
    },
    Url(Url),
}

impl Destination {
    /// The path and the query, below the base URL if it has one.
    pub fn path(&self) -> &str {
        match self {
            Self::Service { path, .. } | Self::Provider { path, .. } => path,
            Self::Url(url) => &url[url::Position::BeforePath..],
        }
    }

    /// The service or the provider, or else the host.
    pub fn place(&self) -> &str {
        match self {
            Self::Service { name, .. } | Self::Provider { name, .. } => name,
            Self::Url(url) => &url[url::Position::BeforeHost..url::Position::AfterPort],
        }
    }

    fn has_our_credentials(&self) -> bool {
        matches!(
            self,
            Self::Provider { .. }
                | Self::Service {
                    adds_credentials: true,
                    ..
                }
        )
    }
}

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

/// A request that is ready for the seam.
struct Prepared<'a> {
    request: Request,
    rules: Rules,
    step: Step,
    exchange: Exchange,
    faked: Option<FakedRequest<'a>>,
}

impl ProgramRequest<'_> {
    /// The request at its address, with what `service` adds except `auth`.
    fn builder(
        &self,
        service: Option<&Service>,
        scope: &Scope<'_>,
    ) -> Result<RequestBuilder, String> {
        let plain = |text: String| Address {
            text: Pair::plain(text),
            host_is_chosen: false,
        };
        let added = service.filter(|_| self.destination.has_our_credentials());
        let (path, query) = self
            .destination
            .path()
            .split_once('?')
            .unwrap_or((self.destination.path(), ""));
        let is_ours = |pair: &&str| {
            added.is_some_and(|it| {
                it.query
                    .contains_key(pair.split('=').next().unwrap_or_default())
            })
        };
        let own_pairs = query.split('&').filter(|pair| !is_ours(pair));
        let query = Pair::plain(Vec::from_iter(own_pairs).join("&"));
        let address = match (&self.destination, service) {
            (Destination::Url(url), _) => {
                let mut address = plain(url.to_string());
                // A replay has a stand-in for a secret URL, so only what follows it can be matched.
                if let Some(rest) = scope
                    .redactor
                    .configured()
                    .redacted(url.as_str())
                    .strip_prefix(REDACTED)
                {
                    address.text.marked = scope.marks.mark("", "URL") + rest;
                }
                address
            }
            (_, Some(service)) => Address::of(&service.base_url, scope)?
                .below_text(&Pair::plain(path.to_owned()))
                .with_query(&query),
            // A provider's own address is in no recording.
            _ => plain(format!("{STAND_IN}{}", self.destination.path())),
        };
        let mut builder = RequestBuilder::new(self.method.clone(), address);
        if let Some(service) = added {
            builder.add_service(service, scope)?;
        }
        if let Some(body) = request_body(&self.headers, &self.body) {
            builder.set_body(
                Pair {
                    real: body.with(body.content().clone()),
                    marked: body,
                },
                &Styles::default(),
            )?;
        }
        Ok(builder)
    }

    /// Adds the program's own headers, where the service has set none.
    fn add_headers(&self, builder: &mut RequestBuilder, scope: &Scope<'_>) {
        for (name, value) in header_map(&self.headers) {
            let is_stand_in = value.as_str().is_some_and(|it| it.contains(STAND_IN_KEY));
            if !(is_stand_in && self.destination.has_our_credentials()) {
                builder.add_header(&name, Pair::plain(value), scope);
            }
        }
    }

    fn prepare<'a>(
        &self,
        call: Call<'a>,
        builder: &RequestBuilder,
        service: Option<&Service>,
        scope: &Scope<'_>,
    ) -> Result<Prepared<'a>, String> {
        let limits = call.context.workspace.settings().limits;
        let (mut request, mut shown) = builder.finish(scope)?;
        call.learn(&json!([shown.url, shown.headers, shown.body]));
        scope.protect_sent_variables();
        request.body = self.body.clone();
        if !self.headers.contains_key(CONTENT_TYPE) {
            request.headers.remove(CONTENT_TYPE);
        }
        request.follows_redirects = matches!(
            self.destination,
            Destination::Service {
                is_proxied: false,
                ..
            }
        );
        let mut key = request_key(service, builder, &shown, scope);
        let mut curl = curl::command(builder, &scope.marks);
        let mut timeout = Timeout::Total(
            service
                .and_then(|it| it.timeout)
                .unwrap_or(limits.request_timeout),
        );
        if let Destination::Provider {
            name,
            request: real,
            timeout: own,
            ..
        } = &self.destination
        {
            key["service"] = name.as_str().into();
            (curl, timeout) = (String::new(), own.unwrap_or(timeout));
            request = real.as_deref().cloned().unwrap_or(request);
            shown.url = request.url.to_string();
        }
        let fake = service.and_then(|it| call.context.seam.fake(StepKind::Http, &it.name));
        let faked = fake.map(|fake| as_fake_gets_it(call.context, fake, key.clone(), &shown));
        let effect = if self.is_read {
            Effect::Read
        } else {
            Effect::Write
        };
        Ok(Prepared {
            request,
            rules: Rules {
                purpose: Purpose::Tool(effect),
                timeout,
                max_bytes: limits.response_size,
                retries: Retries::default(),
            },
            // Its headers are not matched, since clients put versions, times and random ids there.
            step: Step {
                by: self.by.clone(),
                headers: json!({}),
                ..Step::new(StepKind::Http, key, Value::Null)
            },
            exchange: Exchange::new(Stage::Handler, false, shown, curl),
            faked,
        })
    }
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
            Err(error) => return Reply::failure(describe_error(&error, asked.is_read)),
        };
        self.context
            .note_outage_in_refresh(response.status.as_u16());
        let mut headers = std::mem::take(&mut response.headers);
        let mut body = std::mem::take(&mut response.body);
        if asked.destination.has_our_credentials() {
            body = without_secrets(&body, asked.withheld);
            headers = headers_without_secrets(&headers, asked.withheld);
        }
        protect_cookies(&headers, false, redactor);
        let mut shown = header_map(&headers);
        hide_cookies(&mut shown);
        let status = response.status;
        let shown = ShownResponse {
            status: status.as_u16(),
            headers: shown,
            body: decode_body(&headers, &body).value,
            stubbed: false,
        };
        let _ = real.set(ProgramResponse {
            status,
            headers,
            body: body.into(),
        });
        Reply {
            response: Ok(shown),
            notes,
            warning: None,
            text: None,
        }
    }
}

//! Internal to Toolmill: asks a `tm serve` for what the workbench would otherwise do locally.

mod events;
mod replies;

use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method};
use serde_json::{Map, Value};
use toolmill_api::{Endpoint, Error, Reply, Result};
use toolmill_secrets::Redactor;
use toolmill_text::{excerpt, plain_text};
use toolmill_transport::{Purpose, Request, Retries, Rules, StreamingResponse, Timeout, Transport};
use url::Url;

pub use events::Events;
pub use replies::reply_of_event;

/// How long to wait for a run, which has no limit of its own and says nothing until it ends.
pub const TIME_FOR_A_RUN: Duration = Duration::from_secs(24 * 3600);
/// How long to wait on a stream: three of the server's keep-alive intervals.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(45);
const TIME_FOR_AN_ANSWER: Duration = Duration::from_secs(120);

/// A server, with the token for it.
#[derive(Clone)]
pub struct Remote {
    base: Url,
    authorization: HeaderValue,
    transport: Transport,
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

impl Remote {
    /// The server that TM_SERVER names, if it is set.
    pub fn from_environment() -> Result<Option<Self>> {
        let Some(address) = variable("TM_SERVER") else {
            return Ok(None);
        };
        let base = Url::parse(&address).ok();
        let base = base.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
            Error::refused("TM_SERVER is not an http or https URL. Set it like https://tm.example.com, or unset it to work locally.")
        })?;
        let token = variable("TM_TOKEN").ok_or_else(|| {
            Error::refused("TM_SERVER is set and TM_TOKEN is not. Set it to a token from `tm token create`, or unset TM_SERVER to work locally.")
        })?;
        let mut authorization = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| {
            Error::refused("TM_TOKEN holds characters that no token has. Set it to a token from `tm token create`.")
        })?;
        authorization.set_sensitive(true);
        Ok(Some(Self {
            base,
            authorization,
            transport: Transport::default().with_loopback_unproxied(),
        }))
    }

    /// The server's address, for messages.
    pub fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    /// An excerpt of a response that is not tm's, without the token, which it may echo.
    pub fn quote(&self, text: &str) -> String {
        let header = self.authorization.to_str().unwrap_or_default();
        let secrets = Redactor::default();
        secrets.add(header.trim_start_matches("Bearer "));
        excerpt(&secrets.redacted(text), 500)
    }

    /// A request with the token, for a path below the server's address.
    pub fn request<'a>(&self, method: Method, path: impl IntoIterator<Item = &'a str>) -> Request {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let mut request = Request::new(method, url);
        let authorization = self.authorization.clone();
        request.headers.insert(AUTHORIZATION, authorization);
        request
    }

    /// Sends `request`. It fails once the server has said nothing for `timeout`.
    pub async fn open(&self, request: &Request, timeout: Duration) -> Result<StreamingResponse> {
        let rules = Rules {
            purpose: Purpose::Download,
            timeout: Timeout::Idle(timeout),
            max_bytes: u64::MAX,
            retries: Retries::default(),
        };
        let (secrets, mut notes) = (Redactor::default(), Vec::new());
        let opened = self.transport.open(request, &rules, &secrets, &mut notes);
        opened.await.map_err(no_answer)
    }

    /// Performs an operation on the server. The reply or the error is the one that it gave there.
    pub async fn perform(&self, endpoint: &Endpoint, args: Map<String, Value>) -> Result<Reply> {
        let timeout = if endpoint.starts_runs() {
            TIME_FOR_A_RUN
        } else {
            TIME_FOR_AN_ANSWER
        };
        let request = self.api_request(endpoint, args)?;
        self.reply(self.open(&request, timeout).await?).await
    }

    fn api_request(&self, endpoint: &Endpoint, mut args: Map<String, Value>) -> Result<Request> {
        let mut path = vec!["api".to_owned(), "v1".to_owned()];
        for part in endpoint.path().split('/').skip(1) {
            path.push(match part.strip_prefix('{') {
                Some(name) => segment(name.trim_end_matches('}'), &mut args)?,
                None => part.to_owned(),
            });
        }
        let method = endpoint.method().parse().unwrap_or(Method::POST);
        let mut request = self.request(method, path.iter().map(String::as_str));
        args.retain(|_, value| !value.is_null());
        if endpoint.has_body() {
            let json = HeaderValue::from_static("application/json");
            request.headers.insert(CONTENT_TYPE, json);
            request.body = Value::Object(args).to_string().into();
        } else if !args.is_empty() {
            let pairs = args.iter().map(|(name, value)| (name, plain_text(value)));
            request.url.query_pairs_mut().extend_pairs(pairs);
        }
        Ok(request)
    }
}

/// Takes the argument `name` for a path. Three values would lead to another route.
fn segment(name: &str, args: &mut Map<String, Value>) -> Result<String> {
    match args.shift_remove(name) {
        Some(Value::String(text)) if !["", ".", ".."].contains(&text.as_str()) => Ok(text),
        None | Some(Value::Null) => Err(Error::Refused(format!(
            "The required argument `{name}` is missing."
        ))),
        Some(other) => Err(Error::Refused(format!(
            "Invalid argument `{name}`: {} names nothing. Pass a name from a listing.",
            excerpt(&other.to_string(), 100)
        ))),
    }
}

fn no_answer(error: toolmill_transport::Error) -> Error {
    Error::Failed(match error {
        toolmill_transport::Error::Timeout { origin, limit } => format!(
            "The server in TM_SERVER, {origin}, said nothing for {limit:?}. Check that it is running."
        ),
        error => format!("The server in TM_SERVER did not answer. {error}"),
    })
}

//! Internal to Toolmill: asks a `tm serve` for what the workbench would otherwise do locally.

mod events;
mod replies;

use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method};
use serde_json::{Map, Value};
use toolmill_secrets::Redactor;
use toolmill_text::{excerpt, plain_text};
use toolmill_transport::{Purpose, Request, Retries, Rules, StreamingResponse, Timeout, Transport};
use toolmill_workbench::{Endpoint, Error, Reply, Result};
use url::Url;

pub use events::{Events, Message};

/// A run has no limit of its own, and says nothing until it ends.
pub const TIME_FOR_A_RUN: Duration = Duration::from_secs(24 * 3600);
/// Three of the server's signs of life.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(45);
const TIME_FOR_AN_ANSWER: Duration = Duration::from_secs(120);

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
        let refused = |text: &str| Error::Refused(text.to_owned());
        let base = Url::parse(&address).ok();
        let base = (base.filter(|url| matches!(url.scheme(), "http" | "https"))).ok_or_else(|| {
            refused("TM_SERVER is not an http or https URL. Set it like https://tm.example.com, or unset it to work locally.")
        })?;
        let token = variable("TM_TOKEN").ok_or_else(|| {
            refused("TM_SERVER is set and TM_TOKEN is not. Set it to a token from `tm token create`, or unset TM_SERVER to work locally.")
        })?;
        let mut authorization = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| {
            refused("TM_TOKEN holds characters that no token has. Set it to a token from `tm token create`.")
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

    /// The start of what something that is not tm answered, which may echo the token.
    pub fn quote(&self, said: &str) -> String {
        let secrets = Redactor::default();
        secrets.add(
            self.authorization
                .to_str()
                .unwrap_or_default()
                .trim_start_matches("Bearer "),
        );
        excerpt(&secrets.redacted(said), 500)
    }

    /// A request with the token, for a path below the server's address.
    pub fn request<'a>(&self, method: Method, path: impl IntoIterator<Item = &'a str>) -> Request {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let mut request = Request::new(method, url);
        request
            .headers
            .insert(AUTHORIZATION, self.authorization.clone());
        request
    }

    /// `patience` is the longest that the server may say nothing.
    pub async fn open(&self, request: &Request, patience: Duration) -> Result<StreamingResponse> {
        let rules = Rules {
            purpose: Purpose::Download,
            timeout: Timeout::Idle(patience),
            max_bytes: u64::MAX,
            retries: Retries::default(),
        };
        let (secrets, mut notes) = (Redactor::default(), Vec::new());
        let opened = self.transport.open(request, &rules, &secrets, &mut notes);
        opened.await.map_err(unreachable)
    }

    /// Gives what [`toolmill_workbench::Session::perform`] gave on the server.
    pub async fn perform(&self, endpoint: &Endpoint, args: Map<String, Value>) -> Result<Reply> {
        let patience = match endpoint.starts_runs {
            true => TIME_FOR_A_RUN,
            false => TIME_FOR_AN_ANSWER,
        };
        let incoming = self
            .open(&self.api_request(endpoint, args)?, patience)
            .await?;
        self.reply(incoming).await
    }

    fn api_request(&self, endpoint: &Endpoint, mut args: Map<String, Value>) -> Result<Request> {
        let mut path = vec!["api".to_owned(), "v1".to_owned()];
        for part in endpoint.path.split('/').skip(1) {
            path.push(match part.strip_prefix('{') {
                Some(name) => segment(name.trim_end_matches('}'), &mut args)?,
                None => part.to_owned(),
            });
        }
        let mut request = self.request(endpoint.method.clone(), path.iter().map(String::as_str));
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

fn unreachable(error: toolmill_transport::Error) -> Error {
    Error::Failed(match error {
        toolmill_transport::Error::Timeout { origin, limit } => {
            format!(
                "The server in TM_SERVER, {origin}, said nothing for {limit:?}. Check that it is running."
            )
        }
        error => format!("The server in TM_SERVER did not answer. {error}"),
    })
}

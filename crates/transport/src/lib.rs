//! Internal to Toolmill: the only way out of the process.
//!
//! Dry-run, timeouts, size limits, retries and the redirect rule live here, so that no caller can
//! forget one.

#![expect(clippy::disallowed_types, reason = "this crate owns the HTTP client")]

mod body;
pub mod command;
mod cookies;
mod density;
mod error;
mod large_bodies;
pub mod mcp;
pub mod oauth;
mod offload;
pub mod postgres;
mod redirect;
mod request;
mod response;
mod retry;
pub mod sql;
pub mod tls;

use std::sync::{Arc, LazyLock, OnceLock};

use rustix::process::{Resource, getrlimit};
use tokio::sync::Semaphore;
use toolmill_secrets::Redactor;
use toolmill_text::is_loopback;
use url::Url;

pub use body::{DecodedBody, decode_body};
pub use density::{MOST_LAYERS, check as check_density, count_values, count_values_with_strings};
pub use error::Error;
pub use offload::{blocking, offload, offloading};
pub use request::{Effect, HostAllowlist, Purpose, Request, Rules, Timeout};
pub use response::{Response, StreamingResponse};
pub use retry::{Retries, backoff, retry_after};

const USER_AGENT: &str = concat!("toolmill/", env!("CARGO_PKG_VERSION"));

/// The requests of tools that may be under way, each with its connection. Parallel calls multiply them, so
/// they get a quarter of the files that the process may open.
static TOOL_REQUESTS: LazyLock<Semaphore> = LazyLock::new(|| {
    let open_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Semaphore::new((open_files / 4).clamp(16, 1 << 16) as usize)
});

/// Sends HTTP requests and calls MCP servers. Clones are cheap, and share their connections and
/// servers.
#[derive(Clone, Default)]
pub struct Transport {
    client: Arc<LazyClient>,
    client_without_proxy: Arc<LazyClient>,
    mcp: Arc<mcp::Pool>,
    databases: Arc<sql::Pools>,
    room: large_bodies::Room,
    dry_run: bool,
    offline: bool,
    loopback_without_proxy: bool,
}

type LazyClient = OnceLock<Result<reqwest::Client, String>>;

impl Transport {
    /// Returns a transport on the same connections that holds back writes, or does not.
    pub fn with_dry_run(&self, dry_run: bool) -> Self {
        Self {
            dry_run,
            ..self.clone()
        }
    }

    /// Refuses every request, for a replay. Those are answered above this layer, and none may slip by.
    pub fn with_offline(self, offline: bool) -> Self {
        Self { offline, ..self }
    }

    /// Whether this is a dry run that would not send `request`.
    pub fn holds_back(&self, request: &Request, rules: &Rules) -> bool {
        self.dry_run && rules.purpose.is_write(&request.method)
    }

    /// Skips the proxy for loopback, where it could not reach a server that this process started.
    pub fn with_loopback_unproxied(self) -> Self {
        Self {
            loopback_without_proxy: true,
            ..self
        }
    }

    /// Fails if something other than a request may not be done now.
    fn admit(&self, is_write: bool) -> Result<(), String> {
        if self.offline {
            return Err(Error::Offline.to_string());
        }
        if self.dry_run && is_write {
            return Err(Error::HeldBack.to_string());
        }
        Ok(())
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    /// Sends `request` and reads the whole response. Redirects and retries are told in `notes`.
    pub async fn send(
        &self,
        request: &Request,
        rules: &Rules,
        secrets: &Redactor,
        notes: &mut Vec<String>,
    ) -> Result<Response, Error> {
        let mut attempt = 0;
        loop {
            // The wait comes before the request's own time starts.
            let turn = match rules.purpose {
                Purpose::Tool(_) => TOOL_REQUESTS.acquire().await.ok(),
                _ => None,
            };
            let outcome = match self.open(request, rules, secrets, notes).await {
                Ok(incoming) => incoming.read_to_end().await,
                // A server may close an idle connection just as it is used again.
                Err(Error::Broken { .. })
                    if attempt == 0 && retry::is_read_with_default_retries(request, rules) =>
                {
                    notes.push("retried after the connection closed without an answer".to_owned());
                    attempt += 1;
                    continue;
                }
                Err(error) => Err(error),
            };
            drop(turn);
            let Some(wait) = retry::next_wait(request, rules, &outcome, attempt, notes) else {
                let response = outcome?;
                if !matches!(rules.purpose, Purpose::Download) {
                    let is_lines = body::is_json_lines(&response.headers);
                    density::check_body(&response.body, is_lines, rules.max_bytes)?;
                }
                return Ok(response);
            };
            drop(outcome);
            tokio::time::sleep(wait).await;
            attempt += 1;
        }
    }

    /// Sends `request` once, following redirects, and leaves the body to be read as it comes.
    pub async fn open(
        &self,
        request: &Request,
        rules: &Rules,
        secrets: &Redactor,
        notes: &mut Vec<String>,
    ) -> Result<StreamingResponse, Error> {
        if self.holds_back(request, rules) {
            return Err(Error::HeldBack);
        }
        if self.offline {
            return Err(Error::Offline);
        }
        // A request has a deadline, so its steps must not wait for their turn.
        offload::set_heavy(false);
        let visibility = error::HostVisibility::of(request, secrets);
        let timer = response::Timer::start(rules.timeout, visibility);
        let redirects = redirect::Redirects {
            secrets,
            visibility,
            purpose: rules.purpose,
        };
        let mut hop = request.clone();
        let mut is_in_doubt = false;
        let mut cookies = cookies::Cookies::default();
        for _ in 0..=redirect::MAX_HOPS {
            let mut headers = hop.headers.clone();
            cookies.add_to(&mut headers, &hop.url, secrets);
            let client = self.client(&hop.url)?;
            let mut builder = client.request(hop.method.clone(), hop.url.clone());
            builder = builder.headers(headers);
            if !hop.body.is_empty() {
                builder = builder.body(hop.body.clone());
            } else if hop.expects_body() {
                // Some servers answer 411 to a POST that does not state its length.
                builder = builder.header(http::header::CONTENT_LENGTH, 0);
            }
            let response = timer.wait_for(&hop.url, builder.send()).await?;
            let status = response.status();
            let Some(next) = redirects.follow(&hop, status, response.headers(), notes)? else {
                return Ok(StreamingResponse {
                    response,
                    timer,
                    max_bytes: rules.max_bytes,
                    received: 0,
                    room: self.room.clone(),
                    is_in_doubt,
                });
            };
            is_in_doubt |= status == http::StatusCode::FOUND && next.method != hop.method;
            cookies.store(&hop.url, response.headers());
            hop = next;
        }
        Err(Error::Redirect(format!(
            "there were more than {} of them, which looks like a loop",
            redirect::MAX_HOPS
        )))
    }

    fn client(&self, url: &Url) -> Result<&reqwest::Client, Error> {
        let direct = self.loopback_without_proxy && is_loopback(url);
        let slot = if direct {
            &self.client_without_proxy
        } else {
            &self.client
        };
        slot.get_or_init(|| build_client(direct))
            .as_ref()
            .map_err(|reason| Error::Setup(reason.clone()))
    }
}

fn build_client(without_proxy: bool) -> Result<reqwest::Client, String> {
    let mut builder = reqwest::Client::builder()
        .user_agent(USER_AGENT)
        .redirect(reqwest::redirect::Policy::none())
        .tls_backend_preconfigured(tls::config(&tls::Trust::System, &["h2", "http/1.1"])?);
    if without_proxy {
        builder = builder.no_proxy();
    }
    builder.build().map_err(|error| error.to_string())
}

//! A request, and the rules that it is sent under.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method};
use url::Url;

use crate::Retries;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Secrets in the URL or the body, however short, which no redirect may take to another origin.
    pub secrets: Vec<String>,
    /// Where a redirect may lead. Without one, anywhere.
    pub allowlist: Option<Arc<dyn HostAllowlist>>,
    /// If not, a redirect is the response.
    pub follows_redirects: bool,
}

/// The hosts that a request is confined to.
pub trait HostAllowlist: std::fmt::Debug + Send + Sync {
    fn allows(&self, url: &Url) -> bool;
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self {
            method,
            url,
            headers: HeaderMap::new(),
            body: Bytes::new(),
            secrets: Vec::new(),
            allowlist: None,
            follows_redirects: true,
        }
    }

    pub(crate) fn expects_body(&self) -> bool {
        [Method::POST, Method::PUT, Method::PATCH].contains(&self.method)
    }
}

/// How one request is to be treated.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub purpose: Purpose,
    pub timeout: Timeout,
    /// The largest body that is read, after decompression.
    pub max_bytes: u64,
    pub retries: Retries,
}

impl Rules {
    /// Those for a login, or for a request to an authorization server.
    pub fn for_tokens(timeout: Duration) -> Self {
        Self {
            purpose: Purpose::Token,
            timeout: Timeout::Total(timeout),
            max_bytes: 1 << 20,
            retries: Retries::default(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Timeout {
    /// A limit on one attempt, from connecting to the body's last byte.
    Total(Duration),
    /// A limit on each wait, so that a long download may take as long as it keeps moving.
    Idle(Duration),
}

impl Timeout {
    pub(crate) fn duration(self) -> Duration {
        let (Self::Total(duration) | Self::Idle(duration)) = self;
        duration
    }
}

/// What a request is for, which decides whether a dry run sends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A request of a tool or of its hooks.
    Tool(Effect),
    Model,
    /// Logging in, or fetching an OAuth2 token.
    Token,
    Download,
    /// A message to an MCP server. A dry run holds back whole calls, before they get this far.
    Mcp,
}

/// Whether a tool's requests read or write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    ByMethod,
    /// Its POST only reads.
    Read,
    /// Even its GET writes.
    Write,
}

impl Effect {
    pub fn is_read(self, method: &Method) -> bool {
        let safe = toolmill_text::method_reads(method.as_str());
        match self {
            Self::ByMethod => safe,
            Self::Read => safe || method == Method::POST,
            Self::Write => false,
        }
    }
}

impl Purpose {
    pub(crate) fn is_write(self, method: &Method) -> bool {
        match self {
            Self::Tool(effect) => !effect.is_read(method),
            Self::Model | Self::Token | Self::Download | Self::Mcp => false,
        }
    }
}

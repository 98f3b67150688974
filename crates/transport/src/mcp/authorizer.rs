//! Credentials for a server at a URL that run out, and so cannot be among its fixed headers.

use std::hash::{Hash, Hasher};
use std::pin::Pin;
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use rmcp::transport::auth::WWWAuthenticateParams;
use toolmill_secrets::Redactor;
use url::Url;

use crate::Transport;
use crate::oauth::challenge_in;

pub type Header = (HeaderName, HeaderValue);

/// The header to send, if there is one, or why it cannot be had.
pub type HeaderFuture<'a> =
    Pin<Box<dyn Future<Output = Result<Option<Header>, String>> + Send + 'a>>;

/// Supplies the credential of each request.
pub trait Authorizer: Send + Sync {
    /// Equal for those that supply the same credentials, which then share a connection.
    fn id(&self) -> &str;

    /// The current header. `refused` is one that the server has just answered with 401.
    fn header<'a>(
        &'a self,
        refused: Option<&'a HeaderValue>,
        transport: &'a Transport,
        secrets: &'a Redactor,
    ) -> HeaderFuture<'a>;

    /// What to do about a 401 or a 403. `missing_scopes` are those that the server asks for.
    fn advice(&self, status: StatusCode, missing_scopes: &[String]) -> String;
}

/// An [`Authorizer`] as a part of a server's settings.
#[derive(Clone)]
pub struct SharedAuthorizer(pub Arc<dyn Authorizer>);

impl PartialEq for SharedAuthorizer {
    fn eq(&self, other: &Self) -> bool {
        self.0.id() == other.0.id()
    }
}

impl Eq for SharedAuthorizer {}

impl Hash for SharedAuthorizer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.id().hash(state);
    }
}

/// The scopes that a response says the token lacks. They are shown in a command to paste, so one
/// that a shell would act on is left out.
pub(super) fn missing_scopes(headers: &HeaderMap, url: &Url) -> Vec<String> {
    let challenge = WWWAuthenticateParams::parse(&challenge_in(headers).unwrap_or_default(), url);
    let scopes = challenge
        .scope
        .as_deref()
        .filter(|_| challenge.is_insufficient_scope());
    let is_plain = |scope: &&str| {
        !scope.starts_with('-')
            && scope
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.:/@+".contains(c))
    };
    let scopes = scopes.unwrap_or_default().split_whitespace();
    scopes.filter(is_plain).map(str::to_owned).collect()
}

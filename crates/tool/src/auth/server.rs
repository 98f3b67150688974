//! The `auth` of an MCP server at a URL.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderValue, StatusCode};
use toolmill_secrets::Redactor;
use toolmill_transport::Transport;
use toolmill_transport::mcp::{Authorizer, Header, HeaderFuture, SharedAuthorizer};
use toolmill_workspace::{Auth, McpServer};
use url::Url;

use super::cache::{Grant, TokenCache};
use super::oauth::TokenRequest;
use super::session::SessionRequest;
use super::stored::LoginFile;
use super::{add_fixed, token_rules};
use crate::builder::RequestBuilder;
use crate::{Context, Scope};

/// Adds the server's `auth` to `headers` if it never changes, and otherwise gives what supplies it.
///
/// A server with no `auth` gets the token of `tm login`, if there is one.
pub(crate) fn authorize_server(
    server: &McpServer,
    url: &Url,
    headers: &mut Vec<Header>,
    scope: &Scope<'_>,
    context: Context<'_>,
) -> Result<Option<SharedAuthorizer>, String> {
    let (name, rules) = (&server.name, token_rules(server.timeout, context));
    let grant = match &server.auth {
        Some(auth @ (Auth::Bearer(_) | Auth::Basic { .. })) => {
            let mut builder = RequestBuilder::default();
            add_fixed(&mut builder, name, auth, scope)?;
            for (_, value) in builder.headers {
                headers.push((AUTHORIZATION, sensitive(value.real)?));
            }
            return Ok(None);
        }
        Some(Auth::OAuth2(settings)) => {
            let request = TokenRequest::of_client(settings, Some(&as_resource(url)), None, scope)?;
            Grant::of_client(name, request, rules)
        }
        Some(Auth::Login(login)) => Grant::of_session(
            name,
            SessionRequest::new(login, None, None, scope, context)?,
            rules,
        ),
        Some(Auth::AuthorizationCode(_)) => Grant::of_person(LoginFile::of(name, url)?, rules),
        None if !server.takes_login() => return Ok(None),
        None => match LoginFile::of(name, url) {
            Ok(file) => Grant::of_person(file, rules),
            // With no home folder there is no login, and the server may need none.
            Err(_) => return Ok(None),
        },
    };
    Ok(Some(SharedAuthorizer(Arc::new(ServerGrant {
        name: name.clone(),
        grant,
        cache: context.tokens.clone(),
    }))))
}

/// `url` as an authorization server is told it: without the parts that may hold a key.
pub(super) fn as_resource(url: &Url) -> Url {
    let mut resource = url.clone();
    resource.set_query(None);
    resource.set_fragment(None);
    // These fail only for a URL with no host, which has neither.
    let _ = (resource.set_username(""), resource.set_password(None));
    resource
}

fn sensitive(text: String) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::try_from(text).map_err(
        |_| "Its credential holds a line break or a control character. Check its `auth`.",
    )?;
    value.set_sensitive(true);
    Ok(value)
}

struct ServerGrant {
    name: String,
    grant: Grant,
    cache: TokenCache,
}

impl Authorizer for ServerGrant {
    fn id(&self) -> &str {
        &self.grant.key
    }

    fn header<'a>(
        &'a self,
        refused: Option<&'a HeaderValue>,
        transport: &'a Transport,
        secrets: &'a Redactor,
    ) -> HeaderFuture<'a> {
        Box::pin(async move {
            if let Some(refused) = refused {
                self.cache.forget(&self.grant, refused.as_bytes()).await;
            }
            let Some(token) = self.cache.get(&self.grant, transport, secrets).await? else {
                return Ok(None);
            };
            let (name, text) = token.credential.header();
            let value = sensitive(text).map_err(|reason| format!("cannot be used. {reason}"))?;
            Ok(Some((name, value)))
        })
    }

    fn advice(&self, status: StatusCode, missing_scopes: &[String]) -> String {
        let (name, scopes) = (&self.name, missing_scopes.join(","));
        match (self.grant.is_of_person(), scopes.is_empty()) {
            (true, false) => {
                format!("The login lacks a scope. Run `tm login {name} --scope {scopes}`.")
            }
            (true, true) if status == StatusCode::UNAUTHORIZED => {
                format!("Run `tm login {name}`, or check its `auth` and `headers` in tm.yaml.")
            }
            (true, true) => format!(
                "Check its `auth` and `headers` in tm.yaml, or run `tm login {name}` as someone who may do this."
            ),
            (false, false) => {
                format!("It asks for the scopes {scopes}. Check its `auth` in tm.yaml.")
            }
            (false, true) => "Check its `auth` in tm.yaml.".to_owned(),
        }
    }
}

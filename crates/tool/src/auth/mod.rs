//! The credentials that the `auth` of a service or of an MCP server adds to a request.
//!
//! The requests that fetch them are sent in a dry run too, and are in no trace.

mod cache;
mod login;
mod oauth;
mod server;
mod session;
mod stored;

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use toolmill_replay::Work;
use toolmill_secrets::STAND_IN;
use toolmill_transport::Rules;
use toolmill_workspace::{Auth, Service};

use crate::address::Address;
use crate::builder::RequestBuilder;
use crate::marks::Pair;
use crate::recording::written_auth;
use crate::{Context, Scope, StageError};
use cache::{Credential, Grant, Token};
use oauth::TokenRequest;
use session::SessionRequest;
use stored::LoginFile;

pub use cache::TokenCache;
pub(crate) use cache::drop_if_refused;
pub use login::Login;
pub(crate) use server::authorize_server;

/// Adds the service's credentials, unless the request has its own. Gives them if they can be renewed.
pub(crate) async fn authorize(
    builder: &mut RequestBuilder,
    service: Option<&Service>,
    scope: &Scope<'_>,
    context: Context<'_>,
) -> Result<Option<Token>, StageError> {
    let auth = service.and_then(|service| service.auth.as_ref());
    let (Some(service), Some(auth)) = (service, auth) else {
        return Ok(None);
    };
    let _busy = context.seam.activity.begin(Work::Computation);
    let uses_cookies = auth.uses_cookies();
    if builder.is_anonymous || (builder.has_header("authorization") && !uses_cookies) {
        return Ok(None);
    }
    builder.record_header("authorization", written_auth(auth));
    let name = &service.name;
    let allowlist = builder.allowlist.clone();
    let rules = token_rules(service.timeout, context);
    let unusable =
        |reason| StageError::Input(format!("The service `{name}` cannot be used. {reason}"));
    let marked =
        |value: &str, suffix: &str| scope.marks.pair(value.to_owned(), &variable(name, suffix));
    let grant = match auth {
        Auth::Bearer(_) | Auth::Basic { .. } => {
            add_fixed(builder, name, auth, scope).map_err(StageError::Input)?;
            return Ok(None);
        }
        _ if scope.is_answered => {
            if !uses_cookies {
                set_header(builder, "Bearer ", &marked(STAND_IN, "ACCESS_TOKEN"));
            }
            return Ok(None);
        }
        Auth::OAuth2(settings) => {
            let request = TokenRequest::of_client(settings, None, allowlist.as_deref(), scope);
            Grant::of_client(name, request.map_err(unusable)?, rules)
        }
        Auth::Login(login) => {
            let request = SessionRequest::new(login, Some(service), allowlist, scope, context);
            Grant::of_session(name, request.map_err(unusable)?, rules)
        }
        Auth::AuthorizationCode(_) => {
            let file = Address::of(&service.base_url, scope)
                .and_then(|address| address.fixed_url("base_url", None, scope))
                .and_then(|url| LoginFile::of(name, &url));
            Grant::of_person(file.map_err(unusable)?, rules)
        }
    };
    let fetched = context
        .tokens
        .get(&grant, context.transport, context.redactor());
    let token = Box::pin(fetched)
        .await
        .map_err(|reason| StageError::Failed(format!("The service `{name}` {reason}")))?
        .ok_or_else(|| {
            StageError::Input(format!(
                "The service `{name}` needs a login. Run `tm login {name}`."
            ))
        })?;
    match &token.credential {
        Credential::Bearer(value) => set_header(builder, "Bearer ", &marked(value, "ACCESS_TOKEN")),
        Credential::Cookies(cookies) => {
            for cookie in cookies {
                builder.add_cookie(
                    &cookie.name,
                    marked(&cookie.value, &cookie.name.to_uppercase()),
                );
            }
        }
    }
    Ok(Some(token))
}

/// What to do about a 401 or a 403 from `service`. A model reads it, so it depends on nothing that a replay lacks.
pub(crate) fn advice(service: Option<&Service>, status: u16) -> String {
    match (
        service.and_then(|it| Some((&it.name, it.auth.as_ref()?))),
        status,
    ) {
        (Some((name, Auth::AuthorizationCode(_))), 401) => {
            format!("Try once more. If it is refused again, run `tm login {name}`.")
        }
        (Some((name, Auth::AuthorizationCode(_))), _) => {
            format!("If the login lacks a scope, run `tm login {name} --scope SCOPE`.")
        }
        (Some((_, Auth::Login(_))), 401) => {
            "The next call logs in anew. If that is refused too, check the service's `auth.login`."
                .to_owned()
        }
        _ => "Check the service's credentials.".to_owned(),
    }
}

/// The shell variable that stands for a credential in a curl command.
fn variable(owner: &str, suffix: &str) -> String {
    format!("{}_{suffix}", owner.to_uppercase())
}

/// Sets `Authorization`, if `auth` is of a kind that needs no request.
fn add_fixed(
    builder: &mut RequestBuilder,
    owner: &str,
    auth: &Auth,
    scope: &Scope<'_>,
) -> Result<(), String> {
    let credential = |template, suffix| scope.credential(template, &variable(owner, suffix));
    match auth {
        Auth::Bearer(token) => set_header(builder, "Bearer ", &credential(token, "TOKEN")?),
        Auth::Basic { username, password } => {
            let password = credential(password, "PASSWORD")?;
            // With no password, the user name is the key.
            let mut login = if password.real.is_empty() {
                credential(username, "USERNAME")?
            } else {
                scope.text(username)?
            };
            login.push_plain(":");
            if !password.real.is_empty() {
                login.push(&password);
            }
            let encoded = STANDARD.encode(&login.real);
            scope.redactor.add(&encoded);
            builder.basic = Some(login.marked);
            set_header(
                builder,
                "Basic ",
                &scope.marks.pair(encoded, &variable(owner, "BASIC")),
            );
        }
        Auth::OAuth2(_) | Auth::Login(_) | Auth::AuthorizationCode(_) => {}
    }
    Ok(())
}

fn set_header(builder: &mut RequestBuilder, scheme: &str, credential: &Pair<String>) {
    let mut value = Pair::plain(scheme.to_owned());
    value.push(credential);
    builder.headers.push(("Authorization".to_owned(), value));
}

fn token_rules(timeout: Option<Duration>, context: Context<'_>) -> Rules {
    let limits = context.workspace.settings().limits;
    Rules::for_tokens(timeout.unwrap_or(limits.request_timeout))
}

//! `auth.login`: a request whose response holds a session's token or cookies.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use http::header::SET_COOKIE;
use serde_json::{Value, json};
use toolmill_payload::Payload;
use toolmill_script::{Engine, Limits};
use toolmill_secrets::{FieldRules, REDACTED, Redactor, may_be_session};
use toolmill_text::{excerpt, plain_text};
use toolmill_transport::{HostAllowlist, Request, Rules, Transport, decode_body};
use toolmill_workspace::{Service, SessionLogin};

use super::cache::{Cookie, Credential, DAY, usable_life};
use crate::address::Address;
use crate::builder::RequestBuilder;
use crate::{Context, Scope};

/// A login with its placeholders filled in.
pub(super) struct SessionRequest {
    request: Request,
    /// jq that finds the token. Without it, the session is in cookies.
    token: Option<String>,
    engine: Engine,
    limits: Limits,
}

impl SessionRequest {
    /// `allowlist` is the tool's `allow_hosts`, where they confine its request.
    pub fn new(
        login: &SessionLogin,
        service: Option<&Service>,
        allowlist: Option<Arc<dyn HostAllowlist>>,
        scope: &Scope<'_>,
        context: Context<'_>,
    ) -> Result<Self, String> {
        // Any host passes here, since the next line holds one that a caller chose to `allowlist`.
        let mut builder =
            RequestBuilder::of_template(&login.request, &["*".into()], service, scope)?;
        let url = builder
            .address
            .fixed_url("auth.login", allowlist.as_deref(), scope)?;
        builder.allowlist = allowlist;
        if let Some(service) = service
            && Address::of(&service.base_url, scope)?
                .parse(scope)?
                .origin()
                == url.origin()
        {
            builder.add_service(service, scope)?;
        }
        let (mut request, shown) = builder.finish(scope)?;
        scope.redactor.learn(
            &json!([shown.url, shown.headers, shown.body]),
            &FieldRules::default(),
        );
        // A login form sets its cookie on the redirect that answers it.
        request.follows_redirects = login.token.is_some();
        Ok(Self {
            request,
            token: login.token.clone(),
            engine: context.engine.clone(),
            limits: context.workspace.settings().limits.script,
        })
    }

    /// All that decides whose session is opened.
    pub fn identity(&self) -> Value {
        let Request {
            method,
            url,
            headers,
            body,
            ..
        } = &self.request;
        let headers = headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_bytes()));
        json!([
            method.as_str(),
            url.as_str(),
            Vec::from_iter(headers),
            body[..],
            self.token
        ])
    }

    /// Logs in. Gives the session, and for how long it may be used.
    pub async fn fetch(
        &self,
        transport: &Transport,
        rules: &Rules,
        redactor: &Redactor,
    ) -> Result<(Credential, Duration), String> {
        let failed = |reason: String| format!("could not log in. {reason}");
        let notes = &mut Vec::new();
        let sent = transport.send(&self.request, rules, redactor, notes).await;
        let response = sent.map_err(|error| failed(error.to_string()))?;
        let (status, body) = (
            response.status,
            decode_body(&response.headers, &response.body).value,
        );
        if !status.is_success() && !matches!(status.as_u16(), 302 | 303) {
            return Err(failed(format!(
                "The login was answered {status}: '{}'. Check `auth.login.request`, and the values in it.",
                self.quoted(body.into_value(), redactor)
            )));
        }
        let credential = match &self.token {
            Some(filter) => self.token_in(filter, &body, status.as_u16()).await,
            None => cookies_in(&response.headers).ok_or_else(|| {
                format!("The login was answered {status} with no cookie. Check the credentials, or name the response's token with `auth.login.token`.")
            }),
        };
        Ok((
            credential.map_err(failed)?,
            usable_life(&body.value()).unwrap_or(DAY),
        ))
    }

    async fn token_in(
        &self,
        filter: &str,
        body: &Payload,
        status: u16,
    ) -> Result<Credential, String> {
        let args = json!({});
        let found = self
            .engine
            .jq(filter, body, Some(status), &args, self.limits)
            .await;
        if let Ok(Value::String(token)) = found.map(Payload::into_value)
            && !token.trim().is_empty()
        {
            return Ok(Credential::Bearer(token.trim().to_owned()));
        }
        // The body, and jq's error that quotes it, may hold the token in a place that nothing recognises.
        let shape = match body.value().as_object() {
            Some(fields) => format!("has the fields {:?}", Vec::from_iter(fields.keys())),
            None => "is no JSON object".to_owned(),
        };
        Err(format!(
            "`{filter}` finds no text in the login's response, which {}. Check the credentials and `auth.login.token`.",
            excerpt(&shape, 300)
        ))
    }

    /// The start of a refusal, without an echo of what was sent, however short that is.
    fn quoted(&self, mut body: Value, redactor: &Redactor) -> String {
        redactor.learn(&body, &FieldRules::default());
        redactor.json(&mut body);
        let secrets = self.request.secrets.iter();
        let said = secrets.fold(plain_text(&body).into_owned(), |said, it| {
            said.replace(it, REDACTED)
        });
        excerpt(&said, 300)
    }
}

/// The cookies that a response leaves set. Servers often clear an old session before they set the new one.
fn cookies_in(headers: &HeaderMap) -> Option<Credential> {
    let mut cookies = Vec::<Cookie>::new();
    for header in headers
        .get_all(SET_COOKIE)
        .iter()
        .filter_map(|it| it.to_str().ok())
    {
        let mut parts = header.split(';').map(str::trim);
        let Some((name, value)) = parts.next().and_then(|pair| pair.split_once('=')) else {
            continue;
        };
        cookies.retain(|known| known.name != name);
        if !value.is_empty() && !parts.any(|part| part.eq_ignore_ascii_case("max-age=0")) {
            cookies.push(Cookie {
                name: name.to_owned(),
                value: value.to_owned(),
                is_secret: may_be_session(header),
            });
        }
    }
    // One of them is the session, even if none looks like it.
    if !cookies.iter().any(|cookie| cookie.is_secret) {
        cookies
            .iter_mut()
            .for_each(|cookie| cookie.is_secret = true);
    }
    (!cookies.is_empty()).then_some(Credential::Cookies(cookies))
}

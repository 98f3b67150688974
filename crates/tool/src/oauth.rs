//! OAuth2 access tokens by the client credentials grant. They are kept in memory only, and their
//! requests are in no trace.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method};
use parking_lot::Mutex;
use serde_json::Value;
use toolmill_secrets::REDACTED;
use toolmill_text::{excerpt, plain_text};
use toolmill_transport::{
    HostAllowlist, Purpose, Request, Response, Retries, Rules, Timeout, decode_body,
};
use toolmill_workspace::{ClientAuth, OAuth2, Service, Styles};
use url::Url;

use crate::address::{Address, encode};
use crate::body::{FORM_TYPE, Field, JSON_TYPE, query_string, styled};
use crate::{Context, Scope};

/// A request for a token: all that decides which token is given.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Grant {
    /// Part of the cache's key, so that no two services share a token.
    service: String,
    url: Url,
    client_id: String,
    client_secret: String,
    fields: Vec<Field>,
    /// For each try, whether the client's id and secret go in the header.
    tries: &'static [bool],
    timeout: Option<Duration>,
}

/// A cached token, and until when it may be used.
type Slot = Arc<tokio::sync::Mutex<Option<(String, Instant)>>>;

/// The cache of access tokens.
#[derive(Default)]
pub struct OAuthTokens(Mutex<HashMap<Grant, Slot>>);

pub(crate) struct Token {
    pub value: String,
    /// Whether an earlier call fetched it, so that it may have been revoked since.
    was_cached: bool,
    slot: Slot,
}

/// Forgets `token` if `status` refuses it. Says whether a new one might then do better.
pub(crate) async fn drop_if_refused(token: Option<Token>, status: u16) -> bool {
    let Some(token) = token.filter(|_| status == 401) else {
        return false;
    };
    let mut cached = token.slot.lock().await;
    cached.take_if(|(value, _)| *value == token.value);
    token.was_cached
}

impl OAuthTokens {
    fn slot(&self, grant: &Grant) -> Slot {
        let mut slots = self.0.lock();
        if !slots.contains_key(grant) {
            // Each end user may bring a login, so those that have run out make room.
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || is_usable(slot));
        }
        slots.entry(grant.clone()).or_default().clone()
    }

    pub(crate) async fn get(&self, grant: Grant, context: Context<'_>) -> Result<Token, String> {
        let slot = self.slot(&grant);
        // Held across the request, so that parallel calls share one token.
        let mut cached = slot.lock().await;
        let (value, was_cached) = match cached.as_ref().filter(|(_, until)| Instant::now() < *until)
        {
            Some((value, _)) => (value.clone(), true),
            None => (cached.insert(grant.fetch(context).await?).0.clone(), false),
        };
        drop(cached);
        context.redactor().add(&value);
        Ok(Token {
            value,
            was_cached,
            slot,
        })
    }
}

impl Grant {
    /// The grant of `service`. `allowlist` is the tool's `allow_hosts`, where they confine its request.
    pub(crate) fn new(
        service: &Service,
        settings: &OAuth2,
        allowlist: Option<&dyn HostAllowlist>,
        scope: &Scope<'_>,
    ) -> Result<Self, String> {
        let mut fields = vec![Field::single("grant_type", "client_credentials")];
        if !settings.scopes.is_empty() {
            fields.push(Field::single("scope", settings.scopes.join(" ")));
        }
        let params = styled(&scope.fill_map(&settings.params)?.real, &Styles::default());
        fields.retain(|field| params.iter().all(|given| given.key != field.key));
        fields.extend(params);
        let address = Address::of(&settings.token_url, scope)?;
        let url = address
            .fixed_url("token_url", allowlist, scope)
            .map_err(|reason| format!("The service `{}` cannot be used. {reason}", service.name))?;
        Ok(Self {
            service: service.name.clone(),
            url,
            client_id: scope.credential(&settings.client_id, "")?.real,
            client_secret: scope.credential(&settings.client_secret, "")?.real,
            fields,
            tries: match settings.client_auth {
                Some(ClientAuth::Basic) => &[true],
                Some(ClientAuth::Body) => &[false],
                None => &[true, false],
            },
            timeout: service.timeout,
        })
    }

    /// A token, and until when it may be used.
    async fn fetch(&self, context: Context<'_>) -> Result<(String, Instant), String> {
        let mut refusal = String::new();
        for &in_header in self.tries {
            let response = self.send(in_header, context).await?;
            let body = decode_body(&response.headers, &response.body)
                .value
                .into_value();
            if response.status.is_success() {
                let missing = "The reply has no `access_token`. Check `token_url`.";
                let token = body["access_token"].as_str().ok_or(missing)?;
                return Ok((token.to_owned(), usable_until(&body)));
            }
            let mut said = context.redactor().redacted(&plain_text(&body));
            if !self.client_secret.is_empty() {
                said = said.replace(&self.client_secret, REDACTED);
            }
            refusal = format!(
                "`token_url` answered {}: {}. Check `client_id`, `client_secret` and `scopes`.",
                response.status,
                excerpt(&said, 300)
            );
            if !matches!(response.status.as_u16(), 400 | 401 | 403) {
                break;
            }
        }
        Err(refusal)
    }

    async fn send(&self, in_header: bool, context: Context<'_>) -> Result<Response, String> {
        let mut request = Request::new(Method::POST, self.url.clone());
        let mut fields = self.fields.clone();
        let redactor = context.redactor();
        if in_header {
            let login = [encode(&self.client_id), encode(&self.client_secret)];
            let encoded = STANDARD.encode(login.join(":"));
            redactor.add(&encoded);
            let mut value = HeaderValue::try_from(format!("Basic {encoded}"))
                .map_err(|error| error.to_string())?;
            value.set_sensitive(true);
            request.headers.insert(AUTHORIZATION, value);
        } else {
            fields.push(Field::single("client_id", &self.client_id));
            fields.push(Field::single("client_secret", &self.client_secret));
            request.secrets.push(encode(&self.client_secret));
        }
        for (name, value) in [(ACCEPT, JSON_TYPE), (CONTENT_TYPE, FORM_TYPE)] {
            request
                .headers
                .insert(name, HeaderValue::from_static(value));
        }
        request.body = query_string(&fields).into();
        let limits = context.workspace.settings().limits;
        let rules = Rules {
            purpose: Purpose::Token,
            timeout: Timeout::Total(self.timeout.unwrap_or(limits.request_timeout)),
            max_bytes: 1 << 20,
            retries: Retries::default(),
        };
        context
            .transport
            .send(&request, &rules, redactor, &mut Vec::new())
            .await
            .map_err(|error| error.to_string())
    }
}

fn is_usable(slot: &Slot) -> bool {
    let cached = slot.try_lock();
    cached.is_ok_and(|token| {
        token
            .as_ref()
            .is_some_and(|(_, until)| Instant::now() < *until)
    })
}

fn usable_until(reply: &Value) -> Instant {
    const DAY: f64 = 86_400.0;
    let stated = plain_text(&reply["expires_in"])
        .parse::<f64>()
        .ok()
        .filter(|seconds| seconds.is_finite());
    let life = stated.unwrap_or(300.0).clamp(0.0, DAY);
    // A token must not run out on its way to the server.
    Instant::now() + Duration::from_secs_f64(life - (life / 10.0).min(30.0))
}

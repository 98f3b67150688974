//! Credentials that have to be fetched: kept while they last, and shared by parallel calls.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderName;
use http::header::{AUTHORIZATION, COOKIE};
use parking_lot::Mutex;
use serde_json::{Value, json};
use toolmill_payload::hash_of;
use toolmill_secrets::Redactor;
use toolmill_text::plain_text;
use toolmill_transport::{Rules, Transport};

use super::oauth::TokenRequest;
use super::session::SessionRequest;
use super::stored::LoginFile;

pub(super) const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone)]
pub(crate) enum Credential {
    Bearer(String),
    Cookies(Vec<Cookie>),
}

#[derive(Clone)]
pub(crate) struct Cookie {
    pub name: String,
    pub value: String,
    /// False for a plain fact, such as the user's company, which the API's data may hold too.
    pub is_secret: bool,
}

impl Credential {
    pub(super) fn header(&self) -> (HeaderName, String) {
        match self {
            Self::Bearer(token) => (AUTHORIZATION, format!("Bearer {token}")),
            Self::Cookies(cookies) => {
                let pairs = cookies
                    .iter()
                    .map(|cookie| format!("{}={}", cookie.name, cookie.value));
                (COOKIE, pairs.collect::<Vec<_>>().join("; "))
            }
        }
    }

    fn protect(&self, redactor: &Redactor) {
        match self {
            Self::Bearer(token) => redactor.add(token),
            Self::Cookies(cookies) => cookies
                .iter()
                .filter(|cookie| cookie.is_secret)
                .for_each(|cookie| redactor.add(cookie.value.trim_matches('"'))),
        }
    }
}

/// How to get a credential. It borrows nothing, since a connection to an MCP server outlives a run.
#[derive(Clone)]
pub(super) struct Grant {
    /// A hash of all that decides which credential is given, so that no two services or users share one.
    pub key: String,
    source: Arc<Source>,
    rules: Rules,
}

enum Source {
    Client(TokenRequest),
    Session(SessionRequest),
    /// Read at each use and not kept in memory, since other processes renew and remove it.
    Person(LoginFile),
}

impl Grant {
    pub fn of_client(owner: &str, request: TokenRequest, rules: Rules) -> Self {
        Self::new(
            json!([owner, request.identity()]),
            Source::Client(request),
            rules,
        )
    }

    pub fn of_session(owner: &str, request: SessionRequest, rules: Rules) -> Self {
        Self::new(
            json!([owner, request.identity()]),
            Source::Session(request),
            rules,
        )
    }

    pub fn of_person(file: LoginFile, rules: Rules) -> Self {
        Self::new(
            json!(file.path().to_string_lossy()),
            Source::Person(file),
            rules,
        )
    }

    fn new(identity: Value, source: Source, rules: Rules) -> Self {
        Self {
            key: hash_of(&identity.to_string()),
            source: Arc::new(source),
            rules,
        }
    }

    pub fn is_of_person(&self) -> bool {
        matches!(*self.source, Source::Person(_))
    }
}

#[derive(Default)]
struct Entry {
    /// The credential, and until when it may be used.
    current: Option<(Credential, Instant)>,
    /// When the last fetch failed, and why.
    failure: Option<(Instant, String)>,
}

impl Entry {
    fn usable(&self) -> Option<&Credential> {
        let (credential, until) = self.current.as_ref()?;
        (Instant::now() < *until).then_some(credential)
    }
}

type Slot = Arc<tokio::sync::Mutex<Entry>>;

/// The access tokens and sessions of this process. They are kept in memory only.
#[derive(Clone, Default)]
pub struct TokenCache(Arc<Mutex<HashMap<String, Slot>>>);

/// A credential that a request was sent with.
pub(crate) struct Token {
    pub credential: Credential,
    /// Whether an earlier call fetched it, so that it may have been revoked since.
    was_cached: bool,
    grant: Grant,
    cache: TokenCache,
}

/// Forgets `token` if `status` refuses it. Says whether a new one might then do better.
pub(crate) async fn drop_if_refused(token: Option<Token>, status: u16) -> bool {
    let Some(token) = token.filter(|_| status == 401) else {
        return false;
    };
    let (_, refused) = token.credential.header();
    token.cache.forget(&token.grant, refused.as_bytes()).await && token.was_cached
}

impl TokenCache {
    fn slot(&self, grant: &Grant) -> Slot {
        let mut slots = self.0.lock();
        if !slots.contains_key(&grant.key) {
            // Each end user may bring a login, so those that have run out make room.
            let is_usable = |slot: &Slot| slot.try_lock().is_ok_and(|it| it.usable().is_some());
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || is_usable(slot));
        }
        slots.entry(grant.key.clone()).or_default().clone()
    }

    /// The credential of `grant`, or `None` if it is a person's and nobody has logged in. An error
    /// continues "The service `name` ".
    pub(super) async fn get(
        &self,
        grant: &Grant,
        transport: &Transport,
        redactor: &Redactor,
    ) -> Result<Option<Token>, String> {
        let rules = &grant.rules;
        let (credential, was_cached) = match &*grant.source {
            Source::Client(request) => {
                self.get_or(grant, request.fetch(transport, rules, redactor))
                    .await?
            }
            Source::Session(request) => {
                self.get_or(grant, request.fetch(transport, rules, redactor))
                    .await?
            }
            Source::Person(file) => match file.access_token(transport, rules, redactor).await? {
                Some((token, was_stored)) => (Credential::Bearer(token), was_stored),
                None => return Ok(None),
            },
        };
        credential.protect(redactor);
        Ok(Some(Token {
            credential,
            was_cached,
            grant: grant.clone(),
            cache: self.clone(),
        }))
    }

    /// The kept credential, or else that of `fetch`. Says too whether it was kept.
    async fn get_or(
        &self,
        grant: &Grant,
        fetch: impl Future<Output = Result<(Credential, Duration), String>>,
    ) -> Result<(Credential, bool), String> {
        let (slot, asked) = (self.slot(grant), Instant::now());
        // Held across the request, so that parallel calls share one login.
        let mut entry = slot.lock().await;
        if let Some(credential) = entry.usable() {
            return Ok((credential.clone(), true));
        }
        // They share a failure too, or each would try a wrong password and lock the account.
        if let Some((_, error)) = entry.failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }
        let fetched = fetch.await;
        let (credential, life) =
            fetched.inspect_err(|error| entry.failure = Some((Instant::now(), error.clone())))?;
        entry.current = Some((credential.clone(), Instant::now() + life.min(DAY)));
        Ok((credential, false))
    }

    /// Forgets the credential of `grant`, if its header is `refused`. Says whether another can be had.
    pub(super) async fn forget(&self, grant: &Grant, refused: &[u8]) -> bool {
        if let Source::Person(file) = &*grant.source {
            return file
                .expire(refused.strip_prefix(b"Bearer ").unwrap_or(refused))
                .await;
        }
        let slot = self.slot(grant);
        let mut entry = slot.lock().await;
        entry
            .current
            .take_if(|(credential, _)| credential.header().1.as_bytes() == refused);
        true
    }
}

/// For how long the token in `reply` may be used, if its `expires_in` says.
pub(super) fn usable_life(reply: &Value) -> Option<Duration> {
    let stated = plain_text(&reply["expires_in"]).parse::<f64>().ok();
    let life = stated
        .filter(|seconds| seconds.is_finite())?
        .clamp(0.0, 1e9);
    // A token must not run out on its way to the server.
    Some(Duration::from_secs_f64(life - (life / 10.0).min(30.0)))
}

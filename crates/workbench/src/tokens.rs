//! Tokens, which say who is calling over HTTP.

use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use toolmill_api::admin::{
    CreateToken, Identity, ListTokens, NewToken, RevokeToken, RevokedToken, TokenList,
    TokenSummary, WhoAmI,
};
use toolmill_api::{Caller, Error, Result, Role};
use toolmill_runtime::{RequestContext, Runtime, check_key};
use toolmill_store::{Token, Transaction};
use toolmill_text::{excerpt, hex, plain_text};
use toolmill_workspace::parse_age;

use crate::handler::Handler;

/// The start of every token, by which scanners of leaked secrets can know one.
const PREFIX: &str = "tm_";

/// What is stored of a secret. A token is 256 random bits, so a fast hash cannot be searched back.
pub(crate) fn hash(secret: &str) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(secret))
}

pub(crate) fn new_secret() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| {
        Error::Failed(format!(
            "The system gave no random numbers: {error}. Try again."
        ))
    })?;
    Ok(format!("{PREFIX}{}", hex(&bytes)))
}

/// Whom the token with this hash stands for, if it works.
pub(crate) fn caller_of(store: &Transaction<'_>, hash: &str) -> Result<Option<Caller>> {
    let token = store.token_by_hash(hash)?;
    let live = token.filter(|token| token.is_live(store.now));
    Ok(live.and_then(|token| {
        let role = Role::deserialize(json!(token.role)).ok()?;
        let agent = token.agent.as_deref();
        Some(Caller::with_token(role, &token.name, agent).running(token.runs))
    }))
}

/// Finds a token's caller. The store is asked after `arrived`, so a revocation holds at once everywhere.
pub fn authenticate(runtime: &Runtime, secret: &str, arrived: Instant) -> Result<Caller> {
    let look_up = |hash: &String| runtime.storage.lookup(|store| caller_of(store, hash));
    let caller = runtime.last_caller.since(arrived, hash(secret), look_up)?;
    caller.ok_or(Error::Unauthenticated(
        "The token is unknown, expired or revoked. An admin makes a new one with `tm token create`.",
    ))
}

impl Handler for WhoAmI {
    async fn handle(self, cx: &RequestContext) -> Result<Identity> {
        Ok(Identity {
            name: cx.caller.name(),
            role: cx.caller.role(),
            agent: cx.caller.agents().last().cloned(),
            revision: cx.revision_id().map(str::to_owned),
            version: env!("CARGO_PKG_VERSION").to_owned(),
        })
    }
}

impl Handler for CreateToken {
    async fn handle(self, cx: &RequestContext) -> Result<NewToken> {
        let name = &self.name;
        let agent = self.agent.as_deref();
        let is_safe = |c: char| c.is_ascii_alphanumeric() || "_-.@".contains(c);
        if name.len() > 64 || !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_safe)
        {
            return Err(Error::Refused(format!(
                "'{}' cannot be a token's name. Use up to 64 letters, digits, `_`, `-`, `.` and `@`, starting with a letter or digit.",
                excerpt(name, 100)
            )));
        }
        agent.map(check_key).transpose()?;
        check_runs(&self)?;
        let secret = new_secret()?;
        cx.change(|store| {
            let is_namesake = |token: &Token| token.name == *name && token.is_live(store.now);
            if store.tokens()?.iter().any(is_namesake) {
                return Err(Error::Refused(format!(
                    "There is a token named '{name}'. Choose another name, or run `tm token revoke {name}` first."
                )));
            }
            let lifetime = self.expires_in.as_deref();
            let token = Token {
                name: name.to_owned(),
                role: plain_text(&json!(self.role)).into_owned(),
                agent: agent.map(str::to_owned),
                runs: self.runs.clone(),
                created_at: store.now,
                created_by: cx.caller.name(),
                expires_at: lifetime.map(|text| expiry(store.now, text)).transpose()?,
                revoked_at: None,
            };
            store.create_token(&token, &hash(&secret))?;
            let unknown = agent.filter(|key| cx.agent(store, key).is_err());
            let warning = |key| format!("There is no agent '{key}' yet, so the token can call no tools.");
            let mut warnings = Vec::from_iter(unknown.map(warning));
            let is_unknown = |key: &&String| check_key(key).is_ok() && cx.agent(store, key).is_err();
            warnings.extend(self.runs.iter().filter(is_unknown).map(|key| format!("There is no agent '{key}' yet.")));
            Ok(NewToken { summary: summarize(store, token), token: secret, warnings })
        })
    }
}

/// Fails unless `runs` is given for an application's token, and only for that.
fn check_runs(token: &CreateToken) -> Result<()> {
    let objection = match (token.role == Role::App, token.runs.is_empty()) {
        (true, true) => {
            "A token of the role app needs the agents that it may run. Name each with --runs, or in `runs`."
        }
        (true, false) if token.agent.is_some() => {
            "A token of the role app acts as no agent. Leave `agent` out."
        }
        (false, false) => {
            "Only a token of the role app is limited to some agents. Use that role, or leave `runs` out."
        }
        _ => {
            let mut keys = token.runs.iter().map(|glob| glob.replace(['*', '?'], "x"));
            return keys.try_for_each(|key| check_key(&key));
        }
    };
    Err(Error::refused(objection))
}

impl Handler for ListTokens {
    async fn handle(self, cx: &RequestContext) -> Result<TokenList> {
        cx.read(|store| {
            let mut tokens = store.tokens()?;
            tokens.retain(|token| self.all || token.is_live(store.now));
            let tokens = Vec::from_iter(tokens.into_iter().map(|token| summarize(store, token)));
            Ok(TokenList {
                count: tokens.len(),
                tokens,
            })
        })
    }
}

impl Handler for RevokeToken {
    async fn handle(self, cx: &RequestContext) -> Result<RevokedToken> {
        if cx.change(|store| Ok(store.revoke_token(&self.name, &cx.caller.name())?))? {
            return Ok(RevokedToken { name: self.name });
        }
        Err(Error::NotFound(format!(
            "Token not found: '{}'. `tm token list` names those that work.",
            excerpt(&self.name, 100)
        )))
    }
}

fn summarize(store: &Transaction<'_>, token: Token) -> TokenSummary {
    let state = match (token.is_live(store.now), token.revoked_at) {
        (true, _) => "active",
        (false, Some(_)) => "revoked",
        (false, None) => "expired",
    };
    TokenSummary {
        token,
        state: state.to_owned(),
    }
}

fn expiry(now: Timestamp, lifetime: &str) -> Result<Timestamp> {
    let end = parse_age(lifetime).and_then(|age| now.checked_add(age).ok());
    end.ok_or_else(|| {
        Error::Refused(format!(
            "'{}' is not a lifetime. Write one like 90d, 12h or 30m.",
            excerpt(lifetime, 100)
        ))
    })
}

//! Tokens, which say who is calling over HTTP.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use toolmill_store::{Token, Transaction};
use toolmill_text::{excerpt, hex};
use toolmill_workspace::parse_age;

use crate::arguments::Arguments;
use crate::native::check_key;
use crate::reply::merged;
use crate::{Caller, Error, Operation, Result, Role, Session, Workbench};

/// Lets scanners of leaked secrets know one.
const PREFIX: &str = "tm_";

/// A token is 256 random bits, so a fast hash cannot be searched back.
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
    let token = store
        .token_by_hash(hash)?
        .filter(|it| it.is_live(store.now));
    Ok(token.and_then(|token| {
        let role = Role::deserialize(json!(token.role)).ok()?;
        Some(Caller::with_token(
            role,
            &token.name,
            token.agent.as_deref(),
        ))
    }))
}

impl Workbench {
    /// The store is asked after `arrived`, so a revocation holds at once on every replica.
    pub fn authenticate(&self, secret: &str, arrived: std::time::Instant) -> Result<Caller> {
        let look_up = |hash: &String| self.read(|store| caller_of(store, hash));
        let caller = self.last_caller.since(arrived, hash(secret), look_up)?;
        caller.ok_or(Error::Unauthenticated(
            "The token is unknown, expired or revoked. An admin makes a new one with `tm token create`.",
        ))
    }
}

impl Session {
    pub(crate) fn create_token(&self, args: &Arguments) -> Result<Value> {
        self.caller.allow(Operation::CreateToken)?;
        let (name, agent) = (args.required("name"), args.text("agent"));
        let is_safe = |c: char| c.is_ascii_alphanumeric() || "_-.@".contains(c);
        if name.len() > 64 || !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_safe)
        {
            return Err(Error::Refused(format!(
                "'{}' cannot be a token's name. Use up to 64 letters, digits, `_`, `-`, `.` and `@`, starting with a letter or digit.",
                excerpt(name, 100)
            )));
        }
        agent.map(check_key).transpose()?;
        let secret = new_secret()?;
        self.change(|store| {
            if (store.tokens()?.iter()).any(|it| it.name == name && it.is_live(store.now)) {
                return Err(Error::Refused(format!(
                    "There is a token named '{name}'. Choose another name, or run `tm token revoke {name}` first."
                )));
            }
            let lifetime = args.text("expiresIn");
            let token = Token {
                name: name.to_owned(),
                role: args.required("role").to_owned(),
                agent: agent.map(str::to_owned),
                created_at: store.now,
                created_by: self.caller.name(),
                expires_at: lifetime.map(|it| expiry(store.now, it)).transpose()?,
                revoked_at: None,
            };
            store.create_token(&token, &hash(&secret))?;
            let unknown = agent.filter(|key| self.profile(store, key).is_err());
            let warnings = Vec::from_iter(unknown.map(|key| {
                format!("There is no agent '{key}' yet, so the token can call no tools.")
            }));
            let more = json!({"token": secret, "warnings": warnings});
            Ok(merged([row(store, &token), more]))
        })
    }

    /// Those that work, or all.
    pub fn tokens(&self, all: bool) -> Result<Value> {
        self.caller.allow(Operation::ListTokens)?;
        let rows: Vec<_> = self.read(|store| {
            let tokens = store.tokens()?.into_iter();
            let shown = tokens.filter(|token| all || token.is_live(store.now));
            Ok(shown.map(|token| row(store, &token)).collect())
        })?;
        Ok(json!({"count": rows.len(), "tokens": rows}))
    }

    pub(crate) fn revoke_token(&self, name: &str) -> Result<Value> {
        self.caller.allow(Operation::RevokeToken)?;
        match self.change(|store| Ok(store.revoke_token(name, &self.caller.name())?))? {
            true => Ok(json!({"name": name})),
            false => Err(Error::NotFound(format!(
                "Token not found: '{}'. `tm token list` names those that work.",
                excerpt(name, 100)
            ))),
        }
    }
}

fn row(store: &Transaction<'_>, token: &Token) -> Value {
    let state = match (token.is_live(store.now), token.revoked_at) {
        (true, _) => "active",
        (false, Some(_)) => "revoked",
        (false, None) => "expired",
    };
    merged([json!(token), json!({"state": state})])
}

fn expiry(now: Timestamp, lifetime: &str) -> Result<Timestamp> {
    let end = parse_age(lifetime).and_then(|it| now.checked_add(it).ok());
    end.ok_or_else(|| {
        Error::Refused(format!(
            "'{}' is not a lifetime. Write one like 90d, 12h or 30m.",
            excerpt(lifetime, 100)
        ))
    })
}

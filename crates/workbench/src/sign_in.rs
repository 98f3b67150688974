//! How a browser signs in. Its cookie stands for a token without being one, since a browser sends
//! cookies to every port of a host.

use jiff::SignedDuration;
use toolmill_api::admin::CreateToken;
use toolmill_api::{Caller, Error, Result, Role, Rule};
use toolmill_runtime::{RequestContext, Runtime};
use toolmill_store::{Durability, SignIn, Token, Transaction};

use crate::tokens::{authenticate, caller_of, hash, new_secret};

/// How long a sign-in link works.
pub const LINK_MINUTES: i64 = 10;
const LIFETIME: SignedDuration = SignedDuration::from_hours(24);

/// What goes into the cookie.
pub struct SignedIn {
    pub secret: String,
    pub seconds: i64,
}

fn begin(store: &Transaction<'_>, token_hash: String, owns_token: bool) -> Result<SignedIn> {
    let secret = new_secret()?;
    let sign_in = SignIn {
        token_hash: Some(token_hash),
        owns_token,
        expires_at: store.now + LIFETIME,
    };
    store.add_sign_in(&hash(&secret), &sign_in)?;
    let seconds = LIFETIME.as_secs();
    Ok(SignedIn { secret, seconds })
}

/// The code of a link that signs one browser in as an admin.
pub fn sign_in_code(cx: &RequestContext) -> Result<String> {
    cx.caller.allow::<CreateToken>()?;
    let code = new_secret()?;
    cx.change(|store| {
        let expires_at = store.now + SignedDuration::from_mins(LINK_MINUTES);
        let link = SignIn {
            token_hash: None,
            owns_token: false,
            expires_at,
        };
        Ok(store.add_sign_in(&hash(&code), &link)?)
    })?;
    Ok(code)
}

/// Redeems a sign-in link, once, and makes a token that an admin can see and revoke.
pub fn sign_in_by_link(runtime: &Runtime, code: &str) -> Result<SignedIn> {
    let check = |found: Option<SignIn>| match found {
        Some(link) if link.token_hash.is_none() => Ok(()),
        _ => Err(Error::Unauthenticated(
            "The link was used already, or has expired. Paste a token, or start `tm serve` again for a new link.",
        )),
    };
    // A wrong code must not make writers wait.
    let storage = &runtime.storage;
    check(storage.lookup(|store| Ok(store.sign_in(&hash(code))?))?)?;
    storage.write(Durability::PowerLoss, |store| {
        check(store.take_sign_in(&hash(code))?)?;
        let id = ulid::Ulid::generate().to_string().to_lowercase();
        let token = Token {
            name: format!("console-{}", &id[18..]),
            role: "admin".to_owned(),
            agent: None,
            runs: Vec::new(),
            created_at: store.now,
            created_by: Caller::person(Role::Admin).name(),
            expires_at: Some(store.now + LIFETIME),
            revoked_at: None,
        };
        let token_hash = hash(&new_secret()?);
        store.create_token(&token, &token_hash)?;
        begin(store, token_hash, true)
    })
}

/// Signs a browser in as a token, for no longer than the token works.
pub fn sign_in_by_token(runtime: &Runtime, token: &str) -> Result<SignedIn> {
    authenticate(runtime, token, std::time::Instant::now())?.require(Rule::Viewer)?;
    runtime.storage.write(Durability::PowerLoss, |store| {
        begin(store, hash(token), false)
    })
}

/// As [`authenticate`], for a cookie's secret.
pub fn authenticate_browser(runtime: &Runtime, secret: &str) -> Result<Caller> {
    let caller = runtime.storage.lookup(|store| {
        match store
            .sign_in(&hash(secret))?
            .and_then(|found| found.token_hash)
        {
            Some(token_hash) => caller_of(store, &token_hash),
            None => Ok(None),
        }
    })?;
    caller.ok_or(Error::Unauthenticated(
        "The sign-in has ended. Sign in again.",
    ))
}

/// Ends a sign-in, and the token that its link made. A token that was pasted goes on working.
pub fn sign_out(runtime: &Runtime, secret: &str) -> Result<()> {
    runtime.storage.write(Durability::PowerLoss, |store| {
        if let Some(ended) = store.take_sign_in(&hash(secret))?
            && ended.owns_token
            && let Some(token_hash) = ended.token_hash
            && let Some(token) = store.token_by_hash(&token_hash)?
        {
            store.revoke_token(&token.name, &format!("token:{}", token.name))?;
        }
        Ok(())
    })
}

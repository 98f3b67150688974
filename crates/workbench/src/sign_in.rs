//! How a browser signs in. Its cookie stands for a token without being one, since a browser sends
//! cookies to every port of a host.

use jiff::SignedDuration;
use serde_json::json;
use toolmill_store::{Durability, SignIn, Token, Transaction};

use crate::tokens::{caller_of, hash, new_secret};
use crate::{Caller, Error, Operation, Result, Role, Session, Workbench};

pub const LINK_MINUTES: i64 = 10;
const LIFETIME: SignedDuration = SignedDuration::from_hours(24);

/// What goes into the cookie.
pub struct SignedIn {
    pub secret: String,
    pub seconds: i64,
}

fn begin(store: &Transaction<'_>, token_hash: String, owns_token: bool) -> Result<SignedIn> {
    let secret = new_secret()?;
    store.add_sign_in(
        &hash(&secret),
        &SignIn {
            token_hash: Some(token_hash),
            owns_token,
            expires_at: store.now + LIFETIME,
        },
    )?;
    let seconds = LIFETIME.as_secs();
    Ok(SignedIn { secret, seconds })
}

impl Session {
    /// The code of a link that signs one browser in as an admin.
    pub fn sign_in_code(&self) -> Result<String> {
        self.caller.allow(Operation::CreateToken)?;
        let code = new_secret()?;
        self.change(|store| {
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
}

impl Workbench {
    /// Uses the code up, and makes a token that an admin can see and revoke.
    pub fn sign_in_by_link(&self, code: &str) -> Result<SignedIn> {
        let check = |found: Option<SignIn>| match found {
            Some(SignIn {
                token_hash: None, ..
            }) => Ok(()),
            _ => Err(Error::Unauthenticated(
                "The link was used already, or has expired. Paste a token, or start `tm serve` again for a new link.",
            )),
        };
        // A wrong code must not make writers wait.
        check(self.read(|store| Ok(store.sign_in(&hash(code))?))?)?;
        self.write(Durability::PowerLoss, |store| {
            check(store.take_sign_in(&hash(code))?)?;
            let id = ulid::Ulid::generate().to_string().to_lowercase();
            let token = Token {
                name: format!("console-{}", &id[18..]),
                role: toolmill_text::plain_text(&json!(Role::Admin)).into_owned(),
                agent: None,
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

    /// The browser acts as the token, for no longer than the token works.
    pub fn sign_in_by_token(&self, token: &str) -> Result<SignedIn> {
        self.authenticate(token, std::time::Instant::now())?;
        self.write(Durability::PowerLoss, |store| {
            begin(store, hash(token), false)
        })
    }

    /// As [`Self::authenticate`], for a cookie's secret.
    pub fn authenticate_browser(&self, secret: &str) -> Result<Caller> {
        let caller =
            self.read(
                |store| match store.sign_in(&hash(secret))?.and_then(|it| it.token_hash) {
                    Some(token_hash) => caller_of(store, &token_hash),
                    None => Ok(None),
                },
            )?;
        caller.ok_or(Error::Unauthenticated(
            "The sign-in has ended. Sign in again.",
        ))
    }

    /// A token that a link made ends too. One that was pasted goes on working.
    pub fn sign_out(&self, secret: &str) -> Result<()> {
        self.write(Durability::PowerLoss, |store| {
            let ended = store
                .take_sign_in(&hash(secret))?
                .filter(|it| it.owns_token);
            if let Some(token_hash) = ended.and_then(|it| it.token_hash)
                && let Some(token) = store.token_by_hash(&token_hash)?
            {
                store.revoke_token(&token.name, &format!("token:{}", token.name))?;
            }
            Ok(())
        })
    }
}

//! Browsers that are signed in, and links that would sign one in. Both are known only by their hashes.

use jiff::Timestamp;

use crate::columns::{Row, params};
use crate::{Result, Transaction};

/// A browser that is signed in, or a link that would sign one in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignIn {
    /// The hash of the token that the browser acts with, or `None` for a link.
    pub token_hash: Option<String>,
    /// Whether the token was made for it.
    pub owns_token: bool,
    pub expires_at: Timestamp,
}

fn read_sign_in(row: &Row<'_>) -> Result<SignIn> {
    Ok(SignIn {
        token_hash: row.get("token_hash")?,
        owns_token: row.get("owns_token")?,
        expires_at: row.get("expires_at")?,
    })
}

impl Transaction<'_> {
    /// Stores a sign-in, and deletes those that have expired.
    pub fn add_sign_in(&self, hash: &str, sign_in: &SignIn) -> Result<()> {
        let sql = "DELETE FROM sign_ins WHERE expires_at <= ?1";
        self.put(sql, params![self.now])?;
        self.put(
            "INSERT INTO sign_ins VALUES (?1, ?2, ?3, ?4)",
            params![
                hash,
                sign_in.token_hash,
                sign_in.owns_token,
                sign_in.expires_at
            ],
        )
    }

    /// Finds a sign-in, unless it has expired.
    pub fn sign_in(&self, hash: &str) -> Result<Option<SignIn>> {
        let sql = "SELECT * FROM sign_ins WHERE hash = ?1 AND expires_at > ?2";
        self.row(sql, params![hash, self.now], read_sign_in)
    }

    /// Removes and returns a sign-in. If several requests race, only one gets it.
    pub fn take_sign_in(&self, hash: &str) -> Result<Option<SignIn>> {
        let sql = "DELETE FROM sign_ins WHERE hash = ?1 AND expires_at > ?2 RETURNING *";
        self.row(sql, params![hash, self.now], read_sign_in)
    }
}

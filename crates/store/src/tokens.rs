//! Access tokens, known only by their hashes.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::columns::{Row, params, parse_json};
use crate::{Result, Transaction};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub name: String,
    pub role: String,
    pub agent: Option<String>,
    /// The globs of the agents that a token of the role `app` may run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<String>,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    pub created_by: String,
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub revoked_at: Option<Timestamp>,
}

impl Token {
    pub fn is_live(&self, now: Timestamp) -> bool {
        self.revoked_at.is_none() && self.expires_at.is_none_or(|end| end > now)
    }
}

fn read_token(row: &Row<'_>) -> Result<Token> {
    let runs: Option<String> = row.get("runs")?;
    Ok(Token {
        runs: runs.as_deref().map_or(Ok(Vec::new()), parse_json)?,
        name: row.get("name")?,
        role: row.get("role")?,
        agent: row.get("agent")?,
        created_at: row.get("created_at")?,
        created_by: row.get("created_by")?,
        expires_at: row.get("expires_at")?,
        revoked_at: row.get("revoked_at")?,
    })
}

impl Transaction<'_> {
    /// Stores a token. The caller has checked that no live one has its name. Earlier ones stay on
    /// record.
    pub fn create_token(&self, token: &Token, hash: &str) -> Result<()> {
        self.put(
            "INSERT INTO tokens VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)",
            params![
                hash,
                token.name,
                token.role,
                token.agent,
                token.created_at,
                token.created_by,
                token.expires_at,
                token.revoked_at,
                (!token.runs.is_empty()).then(|| json!(token.runs).to_string())
            ],
        )?;
        self.announce_token("created", token, &token.created_by)
    }

    /// Finds a token, live or not.
    pub fn token_by_hash(&self, hash: &str) -> Result<Option<Token>> {
        let sql = "SELECT * FROM tokens WHERE hash = ?1";
        self.row(sql, params![hash], read_token)
    }

    /// Lists all tokens, live or not, by name and then the oldest first.
    pub fn tokens(&self) -> Result<Vec<Token>> {
        let sql = "SELECT * FROM tokens ORDER BY name, created_at, hash";
        self.rows(sql, &[], read_token)
    }

    /// Revokes the live token of this name, and returns whether there was one.
    pub fn revoke_token(&self, name: &str, actor: &str) -> Result<bool> {
        let sql = "UPDATE tokens SET revoked_at = ?2
                   WHERE name = ?1 AND revoked_at IS NULL AND (expires_at IS NULL OR expires_at > ?2)
                   RETURNING *";
        let revoked = self.rows(sql, params![name, self.now], read_token)?;
        for token in &revoked {
            self.announce_token("revoked", token, actor)?;
        }
        Ok(!revoked.is_empty())
    }

    fn announce_token(&self, action: &str, token: &Token, actor: &str) -> Result<()> {
        let details =
            json!({"action": action, "name": token.name, "role": token.role, "agent": token.agent});
        self.add_event("token", actor, &details)
    }
}

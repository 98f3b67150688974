//! Stored agents, and every version that they have had.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::columns::{Json, Row, VariantName, params};
use crate::{Result, Transaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AgentKind {
    Saved,
    Sandbox,
    Quick,
    Backlog,
    Team,
    Qa,
}

impl AgentKind {
    pub fn is_disposable(self) -> bool {
        self != Self::Saved
    }
}

/// What an agent is. Its JSON is stored, so fields may be added but never changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Definition {
    pub name: String,
    pub description: Option<String>,
    pub role: String,
    pub custom_system_prompt: Option<String>,
    pub model_preset_key: Option<String>,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub reasoning_effort: Option<String>,
    pub account_profile_id: Option<String>,
    pub custom_color: Option<String>,
    pub avatar_role: Option<String>,
    pub browser_access: Option<bool>,
    pub always_memorize: Option<bool>,
    pub skill_ids: Vec<String>,
    pub tool_names: Vec<String>,
    pub env_vars: Option<BTreeMap<String, String>>,
    pub cli_options: Vec<String>,
    pub max_turns: Option<u32>,
    pub is_active: bool,
    /// Fields that a later tm added, which a change by this one must keep.
    #[serde(flatten)]
    pub unknown: serde_json::Map<String, Value>,
}

impl Definition {
    /// The role of an agent that has only its own persona.
    pub const NO_ROLE: &str = "custom";

    /// Returns the names of the fields that differ.
    pub fn changed_from(&self, before: &Self) -> Vec<String> {
        let before = json!(before);
        let after = json!(self);
        let fields = after.as_object().into_iter().flatten();
        let changed =
            fields.filter(|(name, value)| before.get(name).unwrap_or(&Value::Null) != *value);
        changed.map(|(name, _)| name.clone()).collect()
    }
}

impl Default for Definition {
    fn default() -> Self {
        Self {
            name: String::new(),
            description: None,
            role: Self::NO_ROLE.to_owned(),
            custom_system_prompt: None,
            model_preset_key: None,
            provider: None,
            model: None,
            reasoning_effort: None,
            account_profile_id: None,
            custom_color: None,
            avatar_role: None,
            browser_access: None,
            always_memorize: None,
            skill_ids: Vec::new(),
            tool_names: Vec::new(),
            env_vars: None,
            cli_options: Vec::new(),
            max_turns: None,
            is_active: true,
            unknown: serde_json::Map::new(),
        }
    }
}

/// An agent that was saved in the store, at its present version.
#[derive(Clone, Debug)]
pub struct StoredAgent {
    pub key: String,
    pub kind: AgentKind,
    pub owner: String,
    pub version: u32,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub definition: Definition,
}

/// Who makes a change, and why.
#[derive(Clone, Copy, Debug)]
pub struct Authorship<'a> {
    pub author: &'a str,
    pub reason: Option<&'a str>,
}

/// One version in an agent's history.
#[derive(Clone, Debug)]
pub struct AgentVersion {
    pub version: u32,
    pub at: Timestamp,
    pub author: String,
    pub reason: Option<String>,
    pub kind: AgentKind,
    /// `None` where the agent was deleted.
    pub definition: Option<Definition>,
}

fn read_agent(row: &Row<'_>) -> Result<StoredAgent> {
    Ok(StoredAgent {
        key: row.get("key")?,
        kind: row.variant("kind")?,
        owner: row.get("owner")?,
        version: row.get("version")?,
        created_at: row.get("created_at")?,
        updated_at: row.get("updated_at")?,
        expires_at: row.get("expires_at")?,
        definition: row.json("definition")?,
    })
}

fn read_version(row: &Row<'_>) -> Result<AgentVersion> {
    Ok(AgentVersion {
        version: row.get("version")?,
        at: row.get("at")?,
        author: row.get("author")?,
        reason: row.get("reason")?,
        kind: row.variant("kind")?,
        definition: row.get::<Option<_>>("definition")?.map(|Json(value)| value),
    })
}

impl Transaction<'_> {
    pub fn agent(&self, key: &str) -> Result<Option<StoredAgent>> {
        let sql = "SELECT * FROM agents WHERE key = ?1 AND (expires_at IS NULL OR expires_at > ?2)";
        self.row(sql, params![key, self.now], read_agent)
    }

    pub fn agents(&self) -> Result<Vec<StoredAgent>> {
        let sql = "SELECT * FROM agents WHERE expires_at IS NULL OR expires_at > ?1 ORDER BY key";
        self.rows(sql, params![self.now], read_agent)
    }

    /// Creates an agent, which its author owns. Its version follows those that the key had before.
    pub fn create_agent(
        &self,
        key: &str,
        kind: AgentKind,
        expires_at: Option<Timestamp>,
        definition: Definition,
        by: Authorship<'_>,
    ) -> Result<StoredAgent> {
        let agent = StoredAgent {
            key: key.to_owned(),
            kind,
            owner: by.author.to_owned(),
            version: self.add_version(key, kind, None, Some(&definition), by)?,
            created_at: self.now,
            updated_at: self.now,
            expires_at,
            definition,
        };
        self.put(
            "INSERT INTO agents VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6, ?7)",
            params![
                key,
                VariantName(kind),
                agent.owner,
                agent.version,
                self.now,
                expires_at,
                Json(&agent.definition),
            ],
        )?;
        Ok(agent)
    }

    /// Saves a new version, unless nothing differs. A new prompt lapses the agent's pending approvals.
    pub fn change_agent(
        &self,
        agent: &StoredAgent,
        definition: Definition,
        by: Authorship<'_>,
    ) -> Result<StoredAgent> {
        if definition == agent.definition {
            return Ok(agent.clone());
        }
        if definition.custom_system_prompt != agent.definition.custom_system_prompt {
            self.lapse_approvals(&agent.key, by.author)?;
        }
        let before = Some(&agent.definition);
        let version = self.add_version(&agent.key, agent.kind, before, Some(&definition), by)?;
        self.put(
            "UPDATE agents SET version = ?1, updated_at = ?2, definition = ?3 WHERE key = ?4",
            params![version, self.now, Json(&definition), agent.key],
        )?;
        Ok(StoredAgent {
            version,
            updated_at: self.now,
            definition,
            ..agent.clone()
        })
    }

    /// Deletes an agent. Its versions, runs and notes stay.
    pub fn delete_agent(&self, agent: &StoredAgent, by: Authorship<'_>) -> Result<()> {
        self.add_version(&agent.key, agent.kind, Some(&agent.definition), None, by)?;
        self.put("DELETE FROM agents WHERE key = ?1", params![&agent.key])?;
        self.lapse_approvals(&agent.key, by.author)
    }

    /// Deletes expired agents and presets. Reads already pass over them, but this frees their keys.
    pub fn purge_expired(&self) -> Result<()> {
        let by = Authorship {
            author: "tm",
            reason: Some("expired"),
        };
        let sql = "SELECT * FROM agents WHERE expires_at <= ?1 ORDER BY key";
        for agent in self.rows(sql, params![self.now], read_agent)? {
            self.delete_agent(&agent, by)?;
        }
        let sql = "DELETE FROM presets WHERE expires_at <= ?1";
        self.put(sql, params![self.now])
    }

    /// Lists an agent's versions, the oldest first.
    pub fn agent_versions(&self, key: &str) -> Result<Vec<AgentVersion>> {
        let sql = "SELECT * FROM agent_versions WHERE key = ?1 ORDER BY version";
        self.rows(sql, params![key], read_version)
    }

    /// Lists the saved agents that are deleted, the latest first. Each comes as its key and its
    /// deletion, with the definition that it had before.
    pub fn deleted_agents(&self) -> Result<Vec<(String, AgentVersion)>> {
        let sql = "SELECT last.key, last.version, last.at, last.author, last.reason, last.kind,
                       earlier.definition
                   FROM agent_versions AS last JOIN agent_versions AS earlier
                       ON earlier.key = last.key AND earlier.version = last.version - 1
                   WHERE last.definition IS NULL AND last.kind = 'saved' AND last.version =
                       (SELECT max(version) FROM agent_versions WHERE key = last.key)
                   ORDER BY last.at DESC, last.key";
        self.rows(sql, &[], |row| Ok((row.get("key")?, read_version(row)?)))
    }

    fn add_version(
        &self,
        key: &str,
        kind: AgentKind,
        before: Option<&Definition>,
        after: Option<&Definition>,
        by: Authorship<'_>,
    ) -> Result<u32> {
        let version = self.scalar(
            "INSERT INTO agent_versions
             SELECT ?1, coalesce(max(version), 0) + 1, ?2, ?3, ?4, ?5, ?6
             FROM agent_versions WHERE key = ?1 RETURNING version",
            params![
                key,
                self.now,
                by.author,
                by.reason,
                VariantName(kind),
                after.map(Json)
            ],
        )?;
        let (action, changed) = match (before, after) {
            (None, Some(after)) => ("created", after.changed_from(&Definition::default())),
            (Some(before), Some(after)) => ("changed", after.changed_from(before)),
            (_, None) => ("deleted", Vec::new()),
        };
        // No values: more people may read events than may read prompts and variables.
        let details = json!({
            "action": action,
            "agentKey": key,
            "agentKind": kind,
            "version": version,
            "changed": changed,
            "reason": by.reason,
        });
        self.add_event("agent", by.author, &details)?;
        Ok(version)
    }
}

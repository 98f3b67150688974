//! An agent from any source, in one shape.

use std::sync::Arc;

use serde_json::{Value, json};
use toolmill_store::{Definition, StoredAgent, Transaction};
use toolmill_workspace::{Agent, LoadError};

use crate::reply::merged;
use crate::{Error, NativeAgent, Result, Session};

/// What `browserAccess` grants.
pub(crate) const BROWSER_TOOLS: &str = "browser__*";

pub(crate) struct Profile {
    pub key: String,
    pub definition: Definition,
    pub origin: Origin,
}

pub(crate) enum Origin {
    Stored(Box<StoredAgent>),
    File(Arc<Agent>),
    Native(Arc<NativeAgent>),
}

impl From<StoredAgent> for Profile {
    fn from(agent: StoredAgent) -> Self {
        Self {
            key: agent.key.clone(),
            definition: agent.definition.clone(),
            origin: Origin::Stored(Box::new(agent)),
        }
    }
}

pub(crate) fn definition_of_file(agent: &Agent) -> Definition {
    let prompt = agent.prompt.as_ref().map(|prompt| prompt.source());
    Definition {
        name: agent.name.clone(),
        description: agent.description.clone(),
        role: (agent.role.as_deref().unwrap_or(Definition::NO_ROLE)).to_owned(),
        custom_system_prompt: prompt.filter(|text| !text.is_empty()).map(str::to_owned),
        model_preset_key: agent.model.preset.clone(),
        provider: agent.model.provider.clone(),
        model: agent.model.model.clone(),
        reasoning_effort: agent.model.reasoning_effort.clone(),
        account_profile_id: agent.model.account.clone(),
        custom_color: agent.color.clone(),
        always_memorize: agent.memory.then_some(true),
        skill_ids: agent.skills.clone(),
        tool_names: agent.tools.clone(),
        max_turns: agent.max_turns,
        ..Definition::default()
    }
}

impl Profile {
    pub fn source(&self) -> &'static str {
        match self.origin {
            Origin::Stored(_) => "db",
            Origin::File(_) | Origin::Native(_) => "code",
        }
    }

    pub fn stored(&self) -> Option<&StoredAgent> {
        match &self.origin {
            Origin::Stored(agent) => Some(agent),
            Origin::File(_) | Origin::Native(_) => None,
        }
    }

    pub fn file(&self) -> Option<&Agent> {
        match &self.origin {
            Origin::File(agent) => Some(agent),
            Origin::Stored(_) | Origin::Native(_) => None,
        }
    }

    pub fn require_active(&self) -> Result<()> {
        if self.definition.is_active {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "The agent '{}' is inactive. Call update_agent with isActive true to run it.",
            self.key
        )))
    }

    pub fn has_handler(&self) -> bool {
        match &self.origin {
            Origin::Stored(_) => false,
            Origin::File(agent) => agent.handler.is_some(),
            Origin::Native(agent) => agent.handler.is_some(),
        }
    }

    pub fn is_disposable(&self) -> bool {
        (self.stored()).is_some_and(|agent| agent.kind.is_disposable())
    }

    pub fn keeps_notes(&self) -> bool {
        self.definition.always_memorize == Some(true)
    }

    pub fn tool_patterns(&self) -> Vec<String> {
        let browses = self.definition.browser_access == Some(true);
        let mut patterns = self.definition.tool_names.clone();
        patterns.extend(browses.then(|| BROWSER_TOOLS.to_owned()));
        patterns
    }
}

impl Session {
    /// The store first, then code.
    pub(crate) fn profile(&self, store: &Transaction<'_>, key: &str) -> Result<Profile> {
        match store.agent(key)? {
            Some(agent) => Ok(agent.into()),
            None => self.code_profile(key),
        }
    }

    pub(crate) fn code_profile(&self, key: &str) -> Result<Profile> {
        let (definition, origin) = match self.bench.native_agents.get(key) {
            Some(agent) => {
                let definition = Definition {
                    name: key.to_owned(),
                    description: agent.description.clone(),
                    custom_system_prompt: agent.prompt.clone(),
                    model_preset_key: agent.preset.clone(),
                    tool_names: agent.tools.clone(),
                    ..Definition::default()
                };
                (definition, Origin::Native(agent.clone()))
            }
            None => match self.workspace.agent(key) {
                Ok(agent) => (definition_of_file(&agent), Origin::File(agent)),
                Err(LoadError::NotFound(_)) => return Err(Error::agent_not_found(key)),
                Err(broken) => return Err(broken.into()),
            },
        };
        Ok(Profile {
            key: key.to_owned(),
            definition,
            origin,
        })
    }

    /// Broken ones included.
    pub(crate) fn code_agent_keys(&self) -> impl Iterator<Item = &str> {
        let native = &self.bench.native_agents;
        let in_files = self.workspace.agent_keys();
        (in_files.filter(|key| !native.contains_key(*key))).chain(native.keys().map(String::as_str))
    }

    pub(crate) fn has_code_agent(&self, key: &str) -> bool {
        self.code_agent_keys().any(|known| known == key)
    }

    /// The `agent` of a reply.
    pub(crate) fn describe(&self, profile: &Profile) -> Value {
        let stored = profile.stored();
        let identity = json!({
            "agentId": profile.key,
            "key": profile.key,
            "version": stored.map(|agent| agent.version),
            "source": profile.source(),
            "kind": stored.map(|agent| agent.kind),
        });
        let place = match stored {
            Some(agent) => json!({
                "shadows": self.has_code_agent(&agent.key),
                "owner": agent.owner,
                "createdAt": agent.created_at,
                "updatedAt": agent.updated_at,
                "expiresAt": agent.expires_at,
            }),
            None => {
                json!({"file": profile.file().map(|agent| &agent.file), "hasHandler": profile.has_handler()})
            }
        };
        merged([identity, json!(profile.definition), place])
    }

    pub(crate) fn get_agent(&self, key: &str) -> Result<Value> {
        let profile = self.read(|store| self.profile(store, key))?;
        Ok(json!({"agent": self.describe(&profile)}))
    }
}

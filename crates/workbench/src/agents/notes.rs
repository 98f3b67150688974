//! A person's view of what agents remember.

use serde_json::{Value, json};
use toolmill_store::{Notebook, Transaction};

use crate::{Error, Operation, Result, Session};

/// For each end user.
pub(crate) const MOST_NOTES: u32 = 50;

pub(super) fn of_stored_agent(key: &str) -> Notebook<'_> {
    Notebook {
        source: "db",
        agent: key,
        user: None,
    }
}

impl Session {
    /// A deleted agent's notes can still be read and erased.
    fn notebook<'a>(
        &self,
        store: &Transaction<'_>,
        key: &'a str,
        user: Option<&'a str>,
    ) -> Result<Notebook<'a>> {
        self.caller.may_see_notes(key)?;
        let is_stored = store.agent(key)?.is_some();
        let was_stored = !self.has_code_agent(key) && !store.agent_versions(key)?.is_empty();
        let notebook = Notebook {
            source: if is_stored || was_stored {
                "db"
            } else {
                "code"
            },
            agent: key,
            user: user.map(Some),
        };
        let is_known = is_stored || was_stored || self.has_code_agent(key);
        if !is_known
            && store
                .notes(Notebook {
                    user: None,
                    ..notebook
                })?
                .is_empty()
        {
            return Err(Error::agent_not_found(key));
        }
        Ok(notebook)
    }

    pub fn notes(&self, key: &str, user: Option<&str>) -> Result<Value> {
        self.caller.allow(Operation::ListNotes)?;
        let notes = self.read(|store| Ok(store.notes(self.notebook(store, key, user)?)?))?;
        Ok(json!({"agentId": key, "count": notes.len(), "notes": notes}))
    }

    /// One note, or with no `id` all of them.
    pub fn delete_notes(&self, key: &str, user: Option<&str>, id: Option<i64>) -> Result<Value> {
        self.caller.allow(Operation::DeleteNotes)?;
        let deleted = self.change(|store| {
            let deleted = store.delete_notes(self.notebook(store, key, user)?, id)?;
            if deleted > 0 {
                let details = json!({"action": "deleted", "agentKey": key, "count": deleted});
                store.add_event("notes", &self.caller.name(), &details)?;
            }
            Ok(deleted)
        })?;
        if let Some(id) = id.filter(|_| deleted == 0) {
            return Err(Error::NotFound(format!(
                "'{key}' has no note {id}. Use `tm agents notes {key}` to see its notes."
            )));
        }
        Ok(json!({"agentId": key, "deleted": deleted}))
    }

    /// Gives the code agent `key` the notes of the stored one, which was exported as it.
    pub fn hand_over_notes(&self, key: &str) -> Result<()> {
        self.caller.allow(Operation::WriteAgentFile)?;
        self.change(|store| {
            for note in store.notes(of_stored_agent(key))? {
                let notebook = Notebook {
                    source: "code",
                    agent: key,
                    user: Some(note.user_id.as_deref()),
                };
                store.add_note(notebook, &note.text, MOST_NOTES)?;
            }
            Ok(())
        })
    }
}

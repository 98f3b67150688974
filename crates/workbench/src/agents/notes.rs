//! A person's view of what agents remember.

use serde_json::json;
use toolmill_api::agent_changes::{DeleteNotes, DeletedNotes, ListNotes, NoteList};
use toolmill_api::{Error, Result, Rule};
use toolmill_runtime::{MOST_NOTES, RequestContext};
use toolmill_store::{Notebook, Transaction};

use crate::handler::Handler;

/// The notes of the stored agent `key`, for all users.
pub(super) fn of_stored_agent(key: &str) -> Notebook<'_> {
    Notebook {
        source: "db",
        agent: key,
        user: None,
    }
}

/// The notes of the agent `key`, for one user or all. A deleted agent's can still be read and erased.
fn notebook<'a>(
    cx: &RequestContext,
    store: &Transaction<'_>,
    key: &'a str,
    user: Option<&'a str>,
) -> Result<Notebook<'a>> {
    cx.caller.may_see_notes(key)?;
    let is_code = cx.has_code_agent(key);
    let mut notebook = of_stored_agent(key);
    if store.agent(key)?.is_none() && (is_code || store.agent_versions(key)?.is_empty()) {
        notebook.source = "code";
        if !is_code && store.notes(notebook)?.is_empty() {
            return Err(Error::agent_not_found(key));
        }
    }
    notebook.user = user.map(Some);
    Ok(notebook)
}

impl Handler for ListNotes {
    async fn handle(self, cx: &RequestContext) -> Result<NoteList> {
        let user = self.user_id.as_deref();
        let notes =
            cx.read(|store| Ok(store.notes(notebook(cx, store, &self.agent_key, user)?)?))?;
        Ok(NoteList {
            agent_id: self.agent_key,
            count: notes.len(),
            notes,
        })
    }
}

impl Handler for DeleteNotes {
    async fn handle(self, cx: &RequestContext) -> Result<DeletedNotes> {
        // A forgotten argument must not erase every note.
        if self.note_id.is_some() == self.all {
            return Err(Error::refused("Pass either `noteId` or `all`."));
        }
        let key = &self.agent_key;
        let deleted = cx.change(|store| {
            let notebook = notebook(cx, store, key, self.user_id.as_deref())?;
            let deleted = store.delete_notes(notebook, self.note_id)?;
            if deleted > 0 {
                let details = json!({"action": "deleted", "agentKey": key, "count": deleted});
                store.add_event("notes", &cx.caller.name(), &details)?;
            }
            Ok(deleted)
        })?;
        if let Some(id) = self.note_id.filter(|_| deleted == 0) {
            return Err(Error::NotFound(format!(
                "'{key}' has no note {id}. Use `tm agents notes {key}` to see its notes."
            )));
        }
        Ok(DeletedNotes {
            agent_id: self.agent_key,
            deleted,
        })
    }
}

/// Gives the code agent `key` the notes of the stored one, which was exported as it.
pub fn hand_over_notes(cx: &RequestContext, key: &str) -> Result<()> {
    cx.caller.require(Rule::Person)?;
    cx.change(|store| {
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

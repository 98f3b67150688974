//! What agents keep from one run to the next.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::columns::{Cell, ToCell, params};
use crate::{Result, Transaction};

/// One agent's notes. A stored agent and the code agent that it hides have one each.
#[derive(Clone, Copy, Debug)]
pub struct Notebook<'a> {
    pub source: &'a str,
    pub agent: &'a str,
    /// The end user whose notes are meant. `Some(None)` is runs with no user, and `None` is everyone.
    pub user: Option<Option<&'a str>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Note {
    pub id: i64,
    pub user_id: Option<String>,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    pub text: String,
}

const IN_NOTEBOOK: &str =
    "agent = ?1 AND source = ?2 AND (?3 = 0 OR user_id IS NOT DISTINCT FROM ?4)";

impl Notebook<'_> {
    /// The values of [`IN_NOTEBOOK`], and one more.
    fn with<'a>(&'a self, last: &'a impl ToCell) -> Result<[Cell<'a>; 5]> {
        Ok([
            self.agent.to_cell()?,
            self.source.to_cell()?,
            Cell::Integer(self.user.is_some().into()),
            self.user.as_ref().unwrap_or(&None).to_cell()?,
            last.to_cell()?,
        ])
    }
}

impl Transaction<'_> {
    /// Lists a notebook's notes, the oldest first.
    pub fn notes(&self, notebook: Notebook<'_>) -> Result<Vec<Note>> {
        let sql = format!("SELECT * FROM notes WHERE {IN_NOTEBOOK} ORDER BY id LIMIT ?5");
        self.rows(&sql, &notebook.with(&i64::MAX)?, |row| {
            Ok(Note {
                id: row.get("id")?,
                user_id: row.get("user_id")?,
                created_at: row.get("at")?,
                text: row.get("text")?,
            })
        })
    }

    /// Adds a note. The notebook keeps its newest `most` notes, and each text once.
    pub fn add_note(&self, notebook: Notebook<'_>, text: &str, most: u32) -> Result<()> {
        let same = format!("DELETE FROM notes WHERE {IN_NOTEBOOK} AND text = ?5");
        self.put(&same, &notebook.with(&text)?)?;
        let user = notebook.user.flatten();
        self.put(
            "INSERT INTO notes (source, agent, user_id, at, text) VALUES (?1, ?2, ?3, ?4, ?5)",
            params![notebook.source, notebook.agent, user, self.now, text],
        )?;
        let oldest = format!(
            "DELETE FROM notes WHERE {IN_NOTEBOOK} AND id <=
             (SELECT id FROM notes WHERE {IN_NOTEBOOK} ORDER BY id DESC LIMIT 1 OFFSET ?5)"
        );
        self.put(&oldest, &notebook.with(&most)?)
    }

    /// Deletes one note, or all. Returns how many went.
    pub fn delete_notes(&self, notebook: Notebook<'_>, id: Option<i64>) -> Result<usize> {
        let sql = format!("DELETE FROM notes WHERE {IN_NOTEBOOK} AND (?5 IS NULL OR id = ?5)");
        self.sql.execute(&sql, &notebook.with(&id)?)
    }
}

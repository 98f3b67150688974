//! Which agents have a run under way.

use jiff::Timestamp;

use crate::columns::params;
use crate::{Result, Transaction};

impl Transaction<'_> {
    /// Marks an agent as busy until a time, or renews the mark.
    pub fn show_work(&self, id: &str, agent: &str, until: Timestamp) -> Result<()> {
        self.put(
            "INSERT INTO work VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET expires_at = ?3",
            params![id, agent, until],
        )
    }

    /// Removes a mark, and the expired ones that killed processes left.
    pub fn end_work(&self, id: &str) -> Result<()> {
        let sql = "DELETE FROM work WHERE id = ?1 OR expires_at <= ?2";
        self.put(sql, params![id, self.now])
    }

    pub fn busy_agents(&self) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT agent FROM work WHERE expires_at > ?1";
        self.rows(sql, params![self.now], |row| row.get("agent"))
    }
}

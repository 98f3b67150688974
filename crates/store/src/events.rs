//! The log of what happened, which readers follow by cursor.

use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::columns::{Cell, Json, params};
use crate::{Error, Result, Transaction};

/// The kinds of event that expire. The others are the record of who changed what.
const PRUNED_KINDS: [&str; 3] = ["tool", "run", "notice"];

/// One entry of the log.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredEvent {
    pub cursor: i64,
    pub at: Timestamp,
    pub kind: String,
    pub actor: String,
    pub details: Map<String, Value>,
}

impl Transaction<'_> {
    /// Appends an event. `details` must be an object.
    pub fn add_event(&self, kind: &str, actor: &str, details: &Value) -> Result<()> {
        if !details.is_object() {
            let problem = format!("the details of a {kind} event are not an object");
            return Err(Error::Value(problem));
        }
        self.sql.put_event(
            "INSERT INTO events (at, kind, actor, details) VALUES (?1, ?2, ?3, ?4)",
            params![self.now, kind, actor, Json(details)],
        )
    }

    /// Lists the events after a cursor, the oldest first. With no `kinds`, it lists every kind. No
    /// later commit adds an event before one of these.
    pub fn events(&self, after: i64, kinds: &[&str], limit: u32) -> Result<Vec<StoredEvent>> {
        self.sql.flush_events()?;
        let ids = first_ids(kinds, "id > ?2", "ASC");
        let sql = format!("SELECT * FROM events WHERE id IN ({ids}) ORDER BY id");
        self.rows(&sql, &values(limit.into(), after, kinds), |row| {
            Ok(StoredEvent {
                cursor: row.get("id")?,
                at: row.get("at")?,
                kind: row.get("kind")?,
                actor: row.get("actor")?,
                details: row.json("details")?,
            })
        })
    }

    /// Returns the cursor that the last `count` events follow. For 0, it is the newest cursor.
    pub fn cursor_before_last(&self, count: u32, kinds: &[&str]) -> Result<i64> {
        self.sql.flush_events()?;
        if count == 0 {
            return self.scalar("SELECT coalesce(max(id), 0) FROM events", &[]);
        }
        let ids = first_ids(kinds, "id > ?2", "DESC");
        let sql = format!("SELECT coalesce(min(id) - 1, 0) FROM ({ids}) AS newest");
        self.scalar(&sql, &values(count.into(), 0, kinds))
    }

    /// Whether an earlier transaction has added this event. This one's own events are left to wait for
    /// its commit, since to take their lock before that of a later row could deadlock.
    pub fn has_recent_event(&self, kind: &str, details: &Value) -> Result<bool> {
        let sql = "SELECT count(*)
                   FROM (SELECT details FROM events WHERE kind = ?1 ORDER BY id DESC LIMIT 5000) AS recent
                   WHERE details = ?2";
        self.scalar(sql, params![kind, Json(details)])
    }

    /// Returns the cursor of the newest event of a kind, or 0 if there is none.
    pub fn newest_event(&self, kind: &str) -> Result<i64> {
        self.sql.flush_events()?;
        let sql = "SELECT coalesce(max(id), 0) FROM events WHERE kind = ?1";
        self.scalar(sql, params![kind])
    }

    pub(crate) fn prune_events(&self, before: Timestamp, most: u32) -> Result<usize> {
        self.sql.flush_events()?;
        // Ids grow with time, so only the lowest need a look.
        let ids = first_ids(&PRUNED_KINDS, "TRUE", "ASC");
        let sql = format!("DELETE FROM events WHERE id IN ({ids}) AND at < ?2");
        let values = values(most.into(), before.as_microsecond(), &PRUNED_KINDS);
        self.sql.execute(&sql, &values)
    }
}

/// Selects `?1` ids. Each kind is read from its own stretch of the index, however rare it is.
fn first_ids(kinds: &[&str], condition: &str, direction: &str) -> String {
    let order = format!("ORDER BY id {direction} LIMIT ?1");
    if kinds.is_empty() {
        return format!("SELECT id FROM events WHERE {condition} {order}");
    }
    let of_kind = |number| {
        format!(
            "SELECT id FROM (SELECT id FROM events WHERE kind = ?{number} AND {condition} {order})
             AS of_kind"
        )
    };
    let each: Vec<_> = (3..).take(kinds.len()).map(of_kind).collect();
    format!("{} {order}", each.join(" UNION "))
}

fn values<'a>(limit: i64, bound: i64, kinds: &[&'a str]) -> Vec<Cell<'a>> {
    let kinds = kinds.iter().map(|&kind| Cell::Text(kind.into()));
    let numbers = [limit, bound].map(Cell::Integer);
    numbers.into_iter().chain(kinds).collect()
}

//! What browsers have sent, with the replies, so that sending one again repeats nothing.

use std::time::Duration;

use jiff::Timestamp;

use crate::columns::{Row, params};
use crate::{Result, Transaction};

/// How long a submission counts as under way unless its process renews it.
const BUSY_FOR: Duration = Duration::from_secs(10);

/// How long a reply is kept, which is as long as a sign-in lasts.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

/// One request of a browser.
#[derive(Clone, Debug)]
pub struct StoredSubmission {
    pub id: String,
    pub author: String,
    /// What it is about, such as a run's id. Other pages find it by this.
    pub subject: String,
    pub is_busy: bool,
    pub is_stopped: bool,
    pub reply: Option<String>,
}

impl Transaction<'_> {
    fn read_submission(&self, row: &Row<'_>) -> Result<StoredSubmission> {
        Ok(StoredSubmission {
            id: row.get("id")?,
            author: row.get("author")?,
            subject: row.get("subject")?,
            is_busy: row.get::<Timestamp>("busy_until")? > self.now,
            is_stopped: row.get("is_stopped")?,
            reply: row.get("reply")?,
        })
    }

    /// Adds a submission that is under way. False if there is one with that id already.
    pub fn add_submission(&self, id: &str, author: &str, subject: &str) -> Result<bool> {
        self.prune_submissions(self.now - KEPT_FOR)?;
        let sql = "INSERT INTO submissions VALUES (?1, ?2, ?3, ?4, ?5, 0, NULL)
                   ON CONFLICT DO NOTHING";
        let until = self.now + BUSY_FOR;
        let values = params![id, author, subject, self.now, until];
        Ok(self.sql.execute(sql, values)? > 0)
    }

    pub fn submission(&self, id: &str) -> Result<Option<StoredSubmission>> {
        let sql = "SELECT * FROM submissions WHERE id = ?1";
        self.row(sql, params![id], |row| self.read_submission(row))
    }

    /// Lists those that are under way. They are sorted here, since SQLite would read all in the order of their ids.
    pub fn busy_submissions(&self) -> Result<Vec<StoredSubmission>> {
        let sql = "SELECT * FROM submissions WHERE busy_until > ?1";
        let mut busy = self.rows(sql, params![self.now], |row| self.read_submission(row))?;
        busy.sort_by(|left, right| left.id.cmp(&right.id));
        Ok(busy)
    }

    /// Says whether a submission is still under way.
    pub fn set_submission_busy(&self, id: &str, is_busy: bool) -> Result<()> {
        let until = if is_busy {
            self.now + BUSY_FOR
        } else {
            Timestamp::UNIX_EPOCH
        };
        let sql = "UPDATE submissions SET busy_until = ?2 WHERE id = ?1";
        self.put(sql, params![id, until])
    }

    pub fn answer_submission(&self, id: &str, subject: Option<&str>, reply: &str) -> Result<()> {
        let sql =
            "UPDATE submissions SET subject = coalesce(?2, subject), reply = ?3 WHERE id = ?1";
        self.put(sql, params![id, subject, reply])
    }

    /// Asks for the end of those about `subject`. False if none is under way.
    pub fn stop_submissions(&self, subject: &str) -> Result<bool> {
        let sql = "UPDATE submissions SET is_stopped = 1 WHERE busy_until > ?1 AND subject = ?2";
        Ok(self.sql.execute(sql, params![self.now, subject])? > 0)
    }

    /// Deletes old ones. A reply may quote a run, so it is kept no longer than runs are.
    pub(crate) fn prune_submissions(&self, before: Timestamp) -> Result<()> {
        let sql = "DELETE FROM submissions WHERE created_at < ?1 AND busy_until <= ?2";
        self.put(sql, params![before, self.now])
    }
}

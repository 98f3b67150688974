//! The requests that started runs over HTTP, and what those runs have streamed.

use std::time::Duration;

use jiff::Timestamp;

use crate::columns::{Row, params};
use crate::{Result, Transaction};

/// How long the events of a stream are kept once its run has ended.
const STREAMS_KEPT_FOR: Duration = Duration::from_secs(10 * 60);

/// A request that started a run.
#[derive(Clone, Debug, Default)]
pub struct RunRequest {
    pub run_id: String,
    pub created_at: Timestamp,
    pub author: String,
    pub agent: String,
    /// A hash that only the same request of the same token has.
    pub fingerprint: String,
    pub idempotency_key: Option<String>,
    /// A hash of the conversation's text as its client has it.
    pub transcript: Option<String>,
    pub has_ended: bool,
    /// Set when the run ends, or when its client leaves.
    pub has_written: bool,
    /// Whether its client left without the reply.
    pub is_abandoned: bool,
    pub is_cancelled: bool,
}

fn read_request(row: &Row<'_>) -> Result<RunRequest> {
    Ok(RunRequest {
        run_id: row.get("run_id")?,
        created_at: row.get("created_at")?,
        author: row.get("author")?,
        agent: row.get("agent")?,
        fingerprint: row.get("fingerprint")?,
        idempotency_key: row.get("idempotency_key")?,
        transcript: row.get("transcript")?,
        has_ended: row.get("has_ended")?,
        has_written: row.get("has_written")?,
        is_abandoned: row.get("is_abandoned")?,
        is_cancelled: row.get("is_cancelled")?,
    })
}

impl Transaction<'_> {
    /// Adds a request whose run is about to start, unless its author has one with that key.
    pub fn add_run_request(&self, request: &RunRequest) -> Result<()> {
        self.put(
            "INSERT INTO run_requests VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, 0, 0, 0, 0)
             ON CONFLICT DO NOTHING",
            params![
                request.run_id,
                request.created_at,
                request.author,
                request.agent,
                request.fingerprint,
                request.idempotency_key,
                request.transcript
            ],
        )
    }

    /// Stores what may have changed of a request, but for its cancellation.
    pub fn update_run_request(&self, request: &RunRequest) -> Result<()> {
        self.put(
            "UPDATE run_requests SET idempotency_key = ?2, transcript = ?3, has_ended = ?4,
                 has_written = ?5, is_abandoned = ?6
             WHERE run_id = ?1",
            params![
                request.run_id,
                request.idempotency_key,
                request.transcript,
                request.has_ended,
                request.has_written,
                request.is_abandoned
            ],
        )
    }

    /// Asks for the end of a run. False if it has ended.
    pub fn cancel_run_request(&self, run_id: &str) -> Result<bool> {
        let sql = "UPDATE run_requests SET is_cancelled = 1 WHERE run_id = ?1 AND has_ended = 0";
        Ok(self.sql.execute(sql, params![run_id])? > 0)
    }

    pub fn run_request(&self, run_id: &str) -> Result<Option<RunRequest>> {
        let sql = "SELECT * FROM run_requests WHERE run_id = ?1";
        self.row(sql, params![run_id], read_request)
    }

    pub fn run_request_by_key(&self, author: &str, key: &str) -> Result<Option<RunRequest>> {
        let sql = "SELECT * FROM run_requests WHERE author = ?1 AND idempotency_key = ?2";
        self.row(sql, params![author, key], read_request)
    }

    /// The newest request with this fingerprint.
    pub fn run_request_like(&self, fingerprint: &str) -> Result<Option<RunRequest>> {
        let sql = "SELECT * FROM run_requests WHERE fingerprint = ?1
                   ORDER BY created_at DESC LIMIT 1";
        self.row(sql, params![fingerprint], read_request)
    }

    /// The newest few requests that left this transcript.
    pub fn run_requests_with(&self, transcript: &str) -> Result<Vec<RunRequest>> {
        let sql = "SELECT * FROM run_requests WHERE transcript = ?1
                   ORDER BY created_at DESC LIMIT 8";
        self.rows(sql, params![transcript], read_request)
    }

    /// Adds events to a run's stream, as a JSON list that ends with the number `last`.
    pub fn add_to_stream(&self, run_id: &str, last: u32, events: &str) -> Result<()> {
        let sql = "INSERT INTO run_streams VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
        self.put(sql, params![run_id, last, self.now, events])
    }

    /// The lists that hold events past the number `after`, each with the number of its last.
    pub fn stream_after(&self, run_id: &str, after: u32) -> Result<Vec<(u32, String)>> {
        let sql = "SELECT last, events FROM run_streams WHERE run_id = ?1 AND last > ?2
                   ORDER BY last";
        self.rows(sql, params![run_id, after], |row| {
            Ok((row.get("last")?, row.get("events")?))
        })
    }

    pub fn delete_stream(&self, run_id: &str) -> Result<()> {
        self.put("DELETE FROM run_streams WHERE run_id = ?1", params![run_id])
    }

    pub fn has_streams(&self) -> Result<bool> {
        let sql = "SELECT count(*) FROM (SELECT 1 FROM run_streams LIMIT 1) AS first";
        self.scalar(sql, &[])
    }

    /// Deletes the streams that have been silent for a while, and whose runs are not under way.
    pub fn prune_streams(&self) -> Result<()> {
        let sql = "DELETE FROM run_streams WHERE created_at < ?1
                   AND run_id NOT IN (SELECT run_id FROM run_streams WHERE created_at >= ?1)
                   AND run_id NOT IN (SELECT id FROM work WHERE expires_at > ?1)";
        self.put(sql, params![self.now - STREAMS_KEPT_FOR])
    }

    /// Deletes up to `most` requests from before `before`, with their streams.
    pub(crate) fn prune_run_requests(&self, before: Timestamp, most: u32) -> Result<()> {
        let sql = "DELETE FROM run_requests WHERE run_id IN (SELECT run_id FROM run_requests
                       WHERE created_at < ?1 AND run_id NOT IN (SELECT id FROM work WHERE expires_at > ?3)
                           AND NOT EXISTS (SELECT 1 FROM durable_runs WHERE durable_runs.run_id = run_requests.run_id)
                       ORDER BY created_at LIMIT ?2)
                   RETURNING run_id";
        let ids = self.rows(sql, params![before, most, self.now], |row| {
            row.get::<String>("run_id")
        })?;
        ids.iter().try_for_each(|id| self.delete_stream(id))
    }
}

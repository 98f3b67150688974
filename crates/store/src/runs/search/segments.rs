//! Adds runs to the search index, and takes pruned ones out.

use jiff::Timestamp;

use super::QUEUE;
use super::grams::{BLOCK_RUNS, Field, GRAMS, Positions, SEGMENT_RUNS, first_block};
use crate::columns::params;
use crate::{Result, Transaction};

/// A part of the search index. It is made before the transaction that stores it, which others wait for.
pub struct SearchSegment {
    /// The time and the id of each run, the oldest first.
    runs: Vec<(i64, String)>,
    postings: Vec<(u32, Vec<u8>)>,
}

impl Transaction<'_> {
    /// Queues a run that has ended. One under way still changes, and may hold a secret that is not yet
    /// known as one.
    pub(crate) fn queue_for_search(&self, id: &str, created_at: Timestamp) -> Result<()> {
        let sql = "INSERT INTO search_queue VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        self.put(sql, params![created_at, id])
    }

    /// Starts the index anew, for runs that came without it.
    pub(crate) fn queue_all_for_search(&self) -> Result<()> {
        for table in [
            "search_queue",
            "search_segments",
            "search_times",
            "search_postings",
        ] {
            self.put(&format!("DELETE FROM {table}"), &[])?;
        }
        let sql =
            "INSERT INTO search_queue SELECT created_at, id FROM runs WHERE status <> 'running'";
        self.put(sql, &[])
    }

    /// Makes a segment of the oldest queued runs, if there are enough and [`Self::index_runs`] is done.
    pub fn next_search_segment(&self) -> Result<Option<SearchSegment>> {
        let sql =
            format!("SELECT count(*) FROM (SELECT 1 FROM {QUEUE} LIMIT {SEGMENT_RUNS}) AS first");
        let queued: u64 = self.scalar(&sql, &[])?;
        if queued < SEGMENT_RUNS as u64 || !self.unindexed_runs(1)?.is_empty() {
            return Ok(None);
        }
        let sql = format!(
            "SELECT queued.created_at, run_id, coalesce(labels || lower(called), '') AS labels,
                    coalesce(words, '') AS words
             FROM (SELECT * FROM search_queue ORDER BY created_at, run_id LIMIT {SEGMENT_RUNS}) AS queued
             LEFT JOIN runs ON id = run_id ORDER BY queued.created_at, run_id"
        );
        let mut runs = Vec::new();
        let mut postings = vec![Vec::new(); GRAMS];
        self.sql.each_row(&sql, &[], &mut |row| {
            let position = runs.len() as u16;
            for (field, column) in [
                (Field::Labels, "labels"),
                (Field::Words, "words"),
                (Field::Id, "run_id"),
            ] {
                field.each_gram(&row.get::<String>(column)?, |gram| {
                    let positions = &mut postings[gram as usize];
                    if positions.last() != Some(&position) {
                        positions.push(position);
                    }
                });
            }
            runs.push((row.get("created_at")?, row.get("run_id")?));
            Ok(())
        })?;
        let used = (0..).zip(postings).filter(|(_, it)| !it.is_empty());
        let encoded = used.map(|(gram, positions)| (gram, Positions::encode(&positions)));
        Ok(Some(SearchSegment {
            runs,
            postings: encoded.collect(),
        }))
    }

    /// Stores a segment, unless another process has indexed or pruned its runs meanwhile.
    pub fn add_search_segment(&self, segment: &SearchSegment) -> Result<()> {
        let [(oldest, first_id), .., (newest, _)] = &segment.runs[..] else {
            return Ok(());
        };
        let dequeue = "DELETE FROM search_queue WHERE created_at = ?1 AND run_id = ?2";
        if self.sql.execute(dequeue, params![*oldest, first_id])? == 0 {
            return Ok(());
        }
        for (created_at, id) in &segment.runs {
            self.put(dequeue, params![*created_at, id])?;
        }
        let id: i64 = self.scalar(
            "INSERT INTO search_segments (oldest, newest, has_postings) VALUES (?1, ?2, 1) RETURNING id",
            params![*oldest, *newest],
        )?;
        for (block, runs) in (first_block(id)..).zip(segment.runs.chunks(BLOCK_RUNS)) {
            let times = Vec::from_iter(runs.iter().flat_map(|(time, _)| time.to_le_bytes()));
            self.put(
                "INSERT INTO search_times VALUES (?1, ?2)",
                params![block, times],
            )?;
        }
        for (gram, positions) in &segment.postings {
            let sql = "INSERT INTO search_postings VALUES (?1, ?2, ?3)";
            self.put(sql, params![id, *gram, positions])?;
        }
        Ok(())
    }

    /// Forgets the deleted runs that started up to `last`. Postings would tell what those said, so a
    /// segment loses all of them with its first run, and a search then reads the rest of its runs.
    pub(crate) fn prune_search(&self, last: Timestamp) -> Result<()> {
        let sql = "UPDATE search_segments SET has_postings = 0
                   WHERE has_postings = 1 AND oldest <= ?1 RETURNING id";
        for id in self.rows(sql, params![last], |row| row.get::<i64>("id"))? {
            let sql = "DELETE FROM search_postings WHERE segment = ?1";
            self.put(sql, params![id])?;
        }
        let sql = "DELETE FROM search_segments WHERE newest <= ?1
                       AND (SELECT min(created_at) FROM runs WHERE created_at BETWEEN oldest AND newest) IS NULL
                   RETURNING id";
        for id in self.rows(sql, params![last], |row| row.get::<i64>("id"))? {
            let sql = "DELETE FROM search_times WHERE block >= ?1 AND block < ?2";
            self.put(sql, params![first_block(id), first_block(id + 1)])?;
        }
        let sql = "DELETE FROM search_queue
                   WHERE created_at <= ?1 AND NOT EXISTS (SELECT 1 FROM runs WHERE id = run_id)";
        self.put(sql, params![last])
    }
}

//! The search index, which tells when the runs started that may hold some texts.
//!
//! It is an inverted index of n-grams in ordinary tables, since PostgreSQL can index parts of words only
//! with an extension. Storing a run adds one row to a queue, and a full queue later becomes a segment. The
//! index only narrows a query down, and the query's own conditions decide. So it may name too many runs.

mod grams;
mod segments;

use std::collections::BTreeMap;

use crate::columns::{Json, params};
use crate::{Result, Transaction};
use grams::Positions;

pub(super) use grams::{Field, SEGMENT_RUNS};
pub use segments::SearchSegment;

/// The whole queue. Its bounds have PostgreSQL read the index, and not the space that a long queue left.
const QUEUE: &str = "search_queue WHERE created_at
    BETWEEN (SELECT min(created_at) FROM search_queue) AND (SELECT max(created_at) FROM search_queue)";

/// A text that a run must have, as it is spelt in each of the fields that may have it.
pub(super) type Term = Vec<(Field, String)>;

/// When some runs started, in microseconds.
pub(super) enum Times {
    Listed(Vec<i64>),
    /// Both ends are included.
    Between(i64, i64),
}

/// Runs that may match, which one query can check.
pub(super) struct Candidates {
    pub oldest: i64,
    pub newest: i64,
    /// A segment, and which of its runs are meant. Without it, all the runs of the period are.
    chosen: Option<(i64, Positions)>,
}

/// The runs that may match, by segment.
type Matches = BTreeMap<i64, Positions>;

impl Transaction<'_> {
    /// The indexed runs that may have all of `terms`, the newest first. `None` if no run is indexed.
    pub(super) fn candidates(&self, terms: &[Term]) -> Result<Option<Vec<Candidates>>> {
        let sql =
            "SELECT id, oldest, newest, has_postings FROM search_segments ORDER BY newest DESC";
        let segments: Vec<(i64, i64, i64, bool)> = self.rows(sql, &[], |row| {
            let (oldest, newest) = (row.get("oldest")?, row.get("newest")?);
            Ok((row.get("id")?, oldest, newest, row.get("has_postings")?))
        })?;
        if segments.is_empty() {
            return Ok(None);
        }
        let mut matches = Matches::from_iter(segments.iter().map(|(id, ..)| (*id, Positions::ALL)));
        for term in terms {
            matches = self.with_term(&matches, term)?;
        }
        let mut found: Vec<Candidates> = Vec::new();
        let mut follows_period = false;
        for (id, oldest, newest, has_postings) in segments {
            let positions = matches.remove(&id);
            // Where many may match, to read the whole period is as quick. Neighbours share one query, in
            // which another filter can use its own index.
            let is_period = positions
                .as_ref()
                .is_some_and(|it| it.count() > SEGMENT_RUNS / 4);
            let positions = positions.or((!has_postings).then_some(Positions::ALL));
            match (positions, found.last_mut()) {
                (None, _) => {}
                (Some(_), Some(last)) if is_period && follows_period => {
                    last.oldest = last.oldest.min(oldest);
                }
                (Some(positions), _) => found.push(Candidates {
                    oldest,
                    newest,
                    chosen: (!is_period).then_some((id, positions)),
                }),
            }
            follows_period = is_period;
        }
        Ok(Some(found))
    }

    /// Those of `matches` that may have `term` in one of its fields.
    fn with_term(&self, matches: &Matches, term: &Term) -> Result<Matches> {
        let mut in_any_field = Matches::new();
        for (field, text) in term {
            let mut in_field = matches.clone();
            for gram in field.grams_to_find(text) {
                if !in_field.is_empty() {
                    in_field = self.with_gram(&in_field, gram)?;
                }
            }
            for (segment, positions) in in_field {
                let known = in_any_field.entry(segment).or_insert(Positions::NONE);
                known.add(&positions);
            }
        }
        Ok(in_any_field)
    }

    fn with_gram(&self, matches: &Matches, gram: u32) -> Result<Matches> {
        let sql = format!(
            "SELECT segment, positions FROM search_postings WHERE gram = ?1 AND segment {}",
            self.sql.dialect().in_list("?2", "bigint")
        );
        let segments = Json(Vec::from_iter(matches.keys()));
        let postings = self.rows(&sql, params![gram, segments], |row| {
            let positions = Positions::decode(&row.get::<Vec<u8>>("positions")?);
            Ok((row.get("segment")?, positions))
        })?;
        let narrowed = postings.into_iter().filter_map(|(segment, mut positions)| {
            positions.keep(matches.get(&segment)?);
            (positions != Positions::NONE).then_some((segment, positions))
        });
        Ok(narrowed.collect())
    }

    pub(super) fn times_of(&self, candidates: &Candidates) -> Result<Times> {
        let Some((segment, positions)) = &candidates.chosen else {
            return Ok(Times::Between(candidates.oldest, candidates.newest));
        };
        let sql = "SELECT times FROM search_segments WHERE id = ?1";
        let bytes: Vec<u8> = self.scalar(sql, params![*segment])?;
        let (times, _) = bytes.as_chunks();
        let chosen = positions.iter().filter_map(|position| times.get(position));
        Ok(Times::Listed(
            chosen.map(|time| i64::from_le_bytes(*time)).collect(),
        ))
    }

    /// When the runs started that have ended and are not indexed yet.
    pub(super) fn queued_times(&self) -> Result<Times> {
        let sql = format!("SELECT created_at FROM {QUEUE}");
        let times = self.rows(&sql, &[], |row| row.get("created_at"))?;
        Ok(Times::Listed(times))
    }
}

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

/// Above this many candidates, to read all the runs of a segment is as quick as to look each up.
const MANY: usize = SEGMENT_RUNS / 4;

/// A stored segment, with the times of its first and its last run.
pub(super) struct Segment {
    id: i64,
    pub oldest: i64,
    pub newest: i64,
    has_postings: bool,
}

/// The runs that may match, by segment.
type Matches = BTreeMap<i64, Positions>;

/// Runs that may match, which one query can check.
pub(super) struct Candidates {
    oldest: i64,
    pub newest: i64,
    /// Without it, all the runs of the period are meant.
    chosen: Option<Matches>,
}

impl Candidates {
    /// Takes in the `next` older ones, or gives them back if they need a query of their own.
    fn join(&mut self, mut next: Self) -> Option<Self> {
        let count = |matches: &Matches| matches.values().map(Positions::count).sum::<usize>();
        match (&mut self.chosen, &mut next.chosen) {
            (None, None) => {}
            (Some(own), Some(more)) if count(own) + count(more) <= MANY => own.append(more),
            _ => return Some(next),
        }
        self.oldest = self.oldest.min(next.oldest);
        None
    }
}

impl Transaction<'_> {
    /// The segments, by their newest run. A long run is indexed after later ones, so their periods overlap.
    pub(super) fn segments(&self) -> Result<Vec<Segment>> {
        let sql = "SELECT * FROM search_segments ORDER BY newest DESC";
        self.rows(sql, &[], |row| {
            Ok(Segment {
                id: row.get("id")?,
                oldest: row.get("oldest")?,
                newest: row.get("newest")?,
                has_postings: row.get("has_postings")?,
            })
        })
    }

    /// The runs of `segments` that may have all of `terms`, in the same order.
    pub(super) fn candidates(
        &self,
        segments: &[Segment],
        terms: &[Term],
    ) -> Result<Vec<Candidates>> {
        let mut matches = Matches::from_iter(segments.iter().map(|it| (it.id, Positions::ALL)));
        for term in terms {
            matches = self.with_term(&matches, term)?;
        }
        let mut found: Vec<Candidates> = Vec::new();
        let mut follows_gap = false;
        for segment in segments {
            let positions = matches.remove(&segment.id);
            let is_period = positions.as_ref().is_some_and(|it| it.count() > MANY);
            let Some(positions) = positions.or((!segment.has_postings).then_some(Positions::ALL))
            else {
                follows_gap = true;
                continue;
            };
            let next = Candidates {
                oldest: segment.oldest,
                newest: segment.newest,
                chosen: (!is_period).then(|| Matches::from([(segment.id, positions)])),
            };
            // A period must not come to span the segments that were ruled out.
            let apart = match found.last_mut().filter(|_| !(is_period && follows_gap)) {
                Some(last) => last.join(next),
                None => Some(next),
            };
            found.extend(apart);
            follows_gap = false;
        }
        Ok(found)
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
        let Some(chosen) = &candidates.chosen else {
            return Ok(Times::Between(candidates.oldest, candidates.newest));
        };
        let blocks = chosen.iter().flat_map(|(segment, it)| it.blocks(*segment));
        let blocks = BTreeMap::from_iter(blocks);
        let in_blocks = self.sql.dialect().in_list("?1", "bigint");
        let sql = format!("SELECT * FROM search_times WHERE block {in_blocks}");
        let mut times = Vec::new();
        let numbers = Json(Vec::from_iter(blocks.keys()));
        self.sql.each_row(&sql, params![numbers], &mut |row| {
            let bits = blocks.get(&row.get::<i64>("block")?).unwrap_or(&0);
            let stored: Vec<u8> = row.get("times")?;
            let runs = (0..u64::BITS).zip(stored.as_chunks().0);
            let wanted = runs.filter(|(at, _)| bits & (1 << at) != 0);
            times.extend(wanted.map(|(_, time)| i64::from_le_bytes(*time)));
            Ok(())
        })?;
        Ok(Times::Listed(times))
    }

    /// When the runs started that have ended and are not indexed yet.
    pub(super) fn queued_times(&self) -> Result<Times> {
        let sql = format!("SELECT created_at FROM {QUEUE}");
        let times = self.rows(&sql, &[], |row| row.get("created_at"))?;
        Ok(Times::Listed(times))
    }
}

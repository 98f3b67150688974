//! Looking after the store: pruning it, and moving it.

use std::collections::BTreeMap;
use std::io::{BufRead, Write};

use jiff::SignedDuration;
use serde::Serialize;
use serde_json::json;
use toolmill_api::admin::{PruneRuns, PrunedRuns};
use toolmill_api::{Error, Result, Rule};
use toolmill_runtime::RequestContext;
use toolmill_text::excerpt;
use toolmill_workspace::parse_retention;

use crate::handler::Handler;

/// Deletes the runs older than `age` in batches, so that other writers are not kept waiting.
fn prune_all(cx: &RequestContext, age: SignedDuration) -> Result<usize> {
    let mut deleted = 0;
    while !cx.cancel.is_cancelled() {
        match cx.runtime.storage.prune_some(age)? {
            0 => break,
            count => deleted += count,
        }
    }
    Ok(deleted)
}

const KEPT_FOR_EVER: &str = "Runs are kept for ever. Give an age such as 30d, with --older-than or `olderThan`, or set `limits.run_retention` in tm.yaml.";

fn parse_age(text: &str) -> Result<SignedDuration> {
    let age = parse_retention(text).and_then(|age| age.try_into().ok());
    age.ok_or_else(|| {
        Error::Refused(format!(
            "'{}' is not an age. Write one like 90min, 12h or 30d: a bare `m` could mean minutes or months.",
            excerpt(text, 100)
        ))
    })
}

impl Handler for PruneRuns {
    async fn handle(self, cx: &RequestContext) -> Result<PrunedRuns> {
        let age = match &self.older_than {
            Some(text) => parse_age(text)?,
            None => {
                cx.settings().usable()?;
                cx.retention().ok_or(Error::refused(KEPT_FOR_EVER))?
            }
        };
        let pruned = PrunedRuns {
            deleted: prune_all(cx, age)?,
            older_than: format!("{age:#}"),
        };
        cx.change(|store| Ok(store.add_event("prune", &cx.caller.name(), &json!(pruned))?))?;
        Ok(pruned)
    }
}

/// Deletes the runs that are past the workspace's setting. A server does this from time to time.
pub fn apply_retention(cx: &RequestContext) -> Result<()> {
    cx.caller.allow::<PruneRuns>()?;
    cx.retention()
        .map_or(Ok(()), |age| prune_all(cx, age).map(drop))
}

/// Indexes new runs and those of an earlier format, so that no search waits for that.
pub fn index_runs(cx: &RequestContext) -> Result<()> {
    cx.runtime.storage.index_runs(&cx.cancel)?;
    cx.runtime.storage.update_search_index(&cx.cancel)
}

/// What an export or an import moved.
#[derive(Serialize)]
pub struct Transfer {
    /// The number of rows in each table.
    pub rows: BTreeMap<String, u64>,
}

impl Transfer {
    pub fn total(&self) -> u64 {
        self.rows.values().sum()
    }
}

/// Writes the whole store to `out`.
pub fn export_store(cx: &RequestContext, out: &mut dyn Write) -> Result<Transfer> {
    cx.caller.require(Rule::Person)?;
    let rows = cx.runtime.storage.export(out)?;
    Ok(Transfer { rows })
}

/// Fills an empty store from an export.
pub fn import_store(cx: &RequestContext, input: &mut dyn BufRead) -> Result<Transfer> {
    cx.caller.require(Rule::Person)?;
    let rows = cx.runtime.storage.import(input)?;
    Ok(Transfer { rows })
}

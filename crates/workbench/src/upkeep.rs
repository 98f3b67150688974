//! Looking after the store: pruning it, and moving it.

use std::io::{BufRead, Write};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use toolmill_store::Durability;
use toolmill_text::excerpt;
use toolmill_workspace::parse_retention;

use crate::{Error, Operation, Result, Session};

/// Small enough that other writers never wait long.
const PRUNED_AT_ONCE: u32 = 500;

impl Session {
    fn retention(&self) -> Option<SignedDuration> {
        self.workspace
            .settings()
            .limits
            .run_retention?
            .try_into()
            .ok()
    }

    fn prune_some(&self, age: SignedDuration) -> Result<usize> {
        let before = Timestamp::now()
            .checked_sub(age)
            .unwrap_or(Timestamp::UNIX_EPOCH);
        self.write(Durability::Crash, |store| {
            Ok(store.prune(before, PRUNED_AT_ONCE)?)
        })
    }

    fn prune_all(&self, age: SignedDuration) -> Result<usize> {
        let mut deleted = 0;
        while !self.cancel.is_cancelled() {
            match self.prune_some(age)? {
                0 => break,
                count => deleted += count,
            }
        }
        Ok(deleted)
    }

    /// Deletes the runs that are past `age`, or else past the workspace's setting.
    pub(crate) fn prune(&self, age: Option<&str>) -> Result<Value> {
        self.caller.allow(Operation::PruneRuns)?;
        if age.is_none() {
            self.workspace.settings().usable()?;
        }
        let age = match age {
            Some(text) => parse_retention(text).and_then(|it| it.try_into().ok()).ok_or_else(|| {
                Error::Refused(format!(
                    "'{}' is not an age. Write one like 90min, 12h or 30d: a bare `m` could mean minutes or months.",
                    excerpt(text, 100)
                ))
            })?,
            None => self.retention().ok_or_else(|| {
                Error::Refused("Runs are kept for ever. Give an age, as in --older-than 30d, or set `limits.run_retention` in tm.yaml.".to_owned())
            })?,
        };
        let pruned = json!({"deleted": self.prune_all(age)?, "olderThan": format!("{age:#}")});
        self.change(|store| Ok(store.add_event("prune", &self.caller.name(), &pruned)?))?;
        Ok(pruned)
    }

    /// What a server does from time to time.
    pub fn apply_retention(&self) -> Result<()> {
        self.caller.allow(Operation::PruneRuns)?;
        (self.retention()).map_or(Ok(()), |age| self.prune_all(age).map(drop))
    }

    /// With no server, each run does a little of that. A laptop's setting is not a team's.
    pub(crate) fn apply_some_retention(&self) -> Result<()> {
        let is_own = self.revision.is_none() && !self.bench.is_store_shared();
        let age = self.retention().filter(|_| is_own);
        age.map_or(Ok(()), |age| self.prune_some(age).map(drop))
    }

    pub fn export_store(&self, out: &mut dyn Write) -> Result<Value> {
        self.caller.allow(Operation::TransferStore)?;
        Ok(json!({"rows": self.bench.store.export(out)?}))
    }

    pub fn import_store(&self, input: &mut dyn BufRead) -> Result<Value> {
        self.caller.allow(Operation::TransferStore)?;
        Ok(json!({"rows": self.bench.store.import(input)?}))
    }
}

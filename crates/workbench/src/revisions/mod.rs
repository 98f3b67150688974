//! Publishing the files as an immutable revision, and going back to an earlier one.

mod gather;
mod served;
mod unpacked;

use serde_json::{Value, json};
use toolmill_store::{Authorship, Files, Manifest, Release, Transaction, manifest_of, revision_id};
use toolmill_text::excerpt;
use toolmill_workspace::{LoadError, Problem};

pub(crate) use gather::files_of;
pub use gather::{Gatherer, files_as_arguments};
pub(crate) use served::{Revision, Served};

use crate::reply::merged;
use crate::{Error, Operation, Result, Session};

#[derive(Clone, Copy, Debug, Default)]
pub struct Publication<'a> {
    pub reason: Option<&'a str>,
    /// Checks and compares, and publishes nothing.
    pub dry_run: bool,
    /// For a server's own folder as it starts, which must not undo what was released since. That
    /// is published only if it has changed, or to a shared store only as the first revision.
    pub is_at_start: bool,
}

impl Session {
    pub fn publish(&self, files: &Files, how: Publication<'_>) -> Result<Value> {
        self.caller.allow(Operation::PublishRevision)?;
        let warnings = self.check_files(files)?;
        let manifest = manifest_of(files);
        let (id, is_shared) = (revision_id(&manifest), self.bench.is_store_shared());
        let is_own_folder = !is_shared
            && !how.dry_run
            && (how.is_at_start
                || Gatherer::new(&self.bench.root)
                    .read()
                    .is_ok_and(|own| own == *files));
        let publish = |store: &Transaction<'_>| {
            let current = store.releases(1)?.pop();
            let changes = changes(store, current.as_ref(), &manifest)?;
            let is_stale = how.is_at_start && (is_shared || store.is_folder_published(&id)?);
            let is_due = !how.dry_run
                && current
                    .as_ref()
                    .is_none_or(|current| !is_stale && current.revision != id);
            let by = Authorship {
                author: &self.caller.name(),
                reason: how.reason,
            };
            let release = match is_due {
                true => Some(store.publish(files, by)?),
                false => current,
            };
            // A folder that stands still must not lose sight of what is released meanwhile.
            let is_unchanged = is_stale && store.published_folder()?.as_ref() == Some(&id);
            if is_own_folder && !is_unchanged {
                store.note_folder_published(&id)?;
            }
            Ok(json!({"published": is_due, "release": release, "changes": changes}))
        };
        let outcome = match how.dry_run {
            true => self.read(publish)?,
            false => self.change(publish)?,
        };
        Ok(merged([outcome, json!({"problems": warnings})]))
    }

    /// Checks the very bytes that would be published, with this side's variables. Gives the warnings.
    fn check_files(&self, files: &Files) -> Result<Vec<Problem>> {
        if files.is_empty() {
            return Err(Error::Refused(
                "There are no files to publish. Run `tm sync` in a workspace.".to_owned(),
            ));
        }
        let revision = self.bench.open_revision(files)?;
        // The sender may not know this side's secrets, and a problem would quote their line.
        gather::refuse_secrets(&revision.workspace, files)?;
        let problems = self.on(revision).check()?.problems;
        match problems
            .into_iter()
            .partition::<Vec<_>, _>(Problem::is_error)
        {
            (errors, warnings) if errors.is_empty() => Ok(warnings),
            (errors, _) => Err(LoadError::Broken(errors).into()),
        }
    }

    /// The newest first, each with what it changed.
    pub fn revisions(&self, limit: u32) -> Result<Value> {
        self.caller.allow(Operation::ListRevisions)?;
        let rows = self.read(|store| {
            let releases = store.releases(limit.saturating_add(1))?;
            let rows = (releases.iter().enumerate().take(limit as usize)).map(|(at, release)| {
                let manifest = store.manifest(&release.revision)?.unwrap_or_default();
                let changes = changes(store, releases.get(at + 1), &manifest)?;
                let facts = json!({"isCurrent": at == 0, "changes": changes});
                Ok(merged([json!(release), facts]))
            });
            rows.collect::<Result<Vec<_>>>()
        })?;
        Ok(json!({"count": rows.len(), "revisions": rows}))
    }

    /// Serves an earlier revision again, as a new release; by default, the one before the current.
    pub(crate) fn roll_back_revision(
        &self,
        to: Option<&str>,
        reason: Option<&str>,
    ) -> Result<Value> {
        self.caller.allow(Operation::RollBackRevision)?;
        let (target, files) = self.read(|store| {
            let target = find(store.releases(u32::MAX)?, to)?;
            let files = store.revision_files(&target.revision)?;
            Ok((target, files.unwrap_or_default()))
        })?;
        // It passed its check once, but may predate this server's environment.
        self.bench.open_revision(&files)?;
        self.change(|store| {
            let current = store.releases(1)?.pop();
            let changes = changes(store, current.as_ref(), &manifest_of(&files))?;
            let by = Authorship {
                author: &self.caller.name(),
                reason,
            };
            let (published, release) = match current {
                Some(current) if current.revision == target.revision => (false, current),
                _ => (true, store.release_again(&target.revision, by)?),
            };
            Ok(json!({"published": published, "release": release, "changes": changes}))
        })
    }
}

/// `wanted` is a release's number, or at least 7 characters of a revision's id.
fn find(releases: Vec<Release>, wanted: Option<&str>) -> Result<Release> {
    let Some(wanted) = wanted else {
        return releases.into_iter().nth(1).ok_or_else(|| {
            Error::Refused(
                "There is no earlier revision to go back to. `tm sync` publishes one.".into(),
            )
        });
    };
    let is_meant = |it: &Release| {
        it.number.to_string() == wanted || (wanted.len() >= 7 && it.revision.starts_with(wanted))
    };
    releases.into_iter().find(is_meant).ok_or_else(|| {
        Error::NotFound(format!(
            "Revision not found: '{}'. `tm revisions` lists their numbers and ids.",
            excerpt(wanted, 100)
        ))
    })
}

fn changes(store: &Transaction<'_>, before: Option<&Release>, after: &Manifest) -> Result<Value> {
    let before = match before {
        Some(release) => store.manifest(&release.revision)?.unwrap_or_default(),
        None => Manifest::new(),
    };
    let only_in = |one: &Manifest, other: &Manifest| -> Vec<String> {
        let paths = one.keys().filter(|path| !other.contains_key(*path));
        paths.cloned().collect()
    };
    let changed = (after.iter())
        .filter(|(path, hash)| before.get(*path).is_some_and(|old| old != *hash))
        .map(|(path, _)| path);
    Ok(json!({
        "added": only_in(after, &before),
        "changed": changed.collect::<Vec<_>>(),
        "removed": only_in(&before, after),
    }))
}

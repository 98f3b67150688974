//! Publishing the files as an immutable revision, and going back to an earlier one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};
use toolmill_api::admin::{
    FileChanges, ListRevisions, ListUnsyncedFiles, Publication, PublishRevision, RevisionList,
    RevisionSummary, RollBackRevision,
};
use toolmill_api::{Error, Result, non_blank};
use toolmill_runtime::{Gatherer, RequestContext, Revision, refuse_secrets};
use toolmill_store::{
    Authorship, Files, Manifest, Release, Transaction, blocking, manifest_of, revision_id,
};
use toolmill_text::{excerpt, hex};
use toolmill_workspace::{LoadError, Problem, Workspace};

use crate::check::check;
use crate::handler::Handler;

/// What caused files to be published.
#[derive(Clone, Copy, PartialEq)]
enum Trigger {
    Request,
    /// The files are checked and compared, and nothing is published.
    DryRun,
    /// A server starts, which must not undo what was released since. Its folder is published only
    /// if it has changed, or to a shared store only as the first revision.
    ServerStart,
}

/// The operation that publishes `files`.
pub fn as_arguments(files: Files) -> PublishRevision {
    let mut arguments = PublishRevision::default();
    for (path, content) in files {
        match String::from_utf8(content) {
            Ok(text) => arguments.files.insert(path, text),
            Err(error) => arguments
                .binary_files
                .insert(path, STANDARD.encode(error.as_bytes())),
        };
    }
    arguments
}

impl Handler for PublishRevision {
    const REDACTS_ARGUMENTS: bool = false;

    async fn handle(self, cx: &RequestContext) -> Result<Publication> {
        let texts = self.files.into_iter();
        let mut files: Files = texts.map(|(path, text)| (path, text.into())).collect();
        for (path, text) in self.binary_files {
            let content = STANDARD.decode(text).map_err(|error| {
                let path = excerpt(&path, 200);
                Error::Refused(format!(
                    "Invalid argument `binaryFiles`: '{path}' is not base64: {error}."
                ))
            })?;
            files.insert(path, content);
        }
        let trigger = if self.dry_run {
            Trigger::DryRun
        } else {
            Trigger::Request
        };
        blocking(|| publish(cx, &files, non_blank(&self.reason), trigger))
    }
}

/// Publishes a server's own folder as it starts.
pub fn publish_at_start(
    cx: &RequestContext,
    files: &Files,
    reason: Option<&str>,
) -> Result<Publication> {
    cx.caller.allow::<PublishRevision>()?;
    publish(cx, files, reason, Trigger::ServerStart)
}

fn publish(
    cx: &RequestContext,
    files: &Files,
    reason: Option<&str>,
    trigger: Trigger,
) -> Result<Publication> {
    let warnings = check_files(cx, files)?;
    let manifest = manifest_of(files);
    let id = revision_id(&manifest);
    let is_shared = cx.runtime.storage.is_shared();
    let dry_run = trigger == Trigger::DryRun;
    let is_at_start = trigger == Trigger::ServerStart;
    let own_files = || Gatherer::new(&cx.runtime.home.root).read();
    let is_own_folder =
        !is_shared && !dry_run && (is_at_start || own_files().is_ok_and(|own| own == *files));
    let publish = |store: &Transaction<'_>| {
        let current = store.releases(1)?.pop();
        let changes = changes(store, current.as_ref(), &manifest)?;
        let is_stale = is_at_start && (is_shared || store.is_folder_published(&id)?);
        let is_outdated = |current: &Release| !is_stale && current.revision != id;
        let is_due = !dry_run && current.as_ref().is_none_or(is_outdated);
        let author = &cx.caller.name();
        let release = if is_due {
            Some(store.publish(files, Authorship { author, reason })?)
        } else {
            current
        };
        // A folder that stands still must not lose sight of what is released meanwhile.
        let is_unchanged = is_stale && store.published_folder()?.as_ref() == Some(&id);
        if is_own_folder && !is_unchanged {
            store.note_folder_published(&id)?;
        }
        Ok(Publication {
            published: is_due,
            release,
            changes,
            problems: Some(warnings),
        })
    };
    if dry_run {
        cx.read(publish)
    } else {
        cx.change(publish)
    }
}

/// Checks the very bytes that would be published, with this side's variables. Gives the warnings.
fn check_files(cx: &RequestContext, files: &Files) -> Result<Vec<Problem>> {
    if files.is_empty() {
        return Err(Error::refused(
            "There are no files to publish. Run `tm sync` in a workspace.",
        ));
    }
    let revision = Revision::open(&cx.runtime.home, files)?;
    // The sender may not know this side's secrets, and a problem would quote their line.
    refuse_secrets(&revision.workspace, files)?;
    let problems = check(&cx.on(revision))?.problems;
    let (errors, warnings): (Vec<_>, _) = problems.into_iter().partition(Problem::is_error);
    if errors.is_empty() {
        return Ok(warnings);
    }
    Err(LoadError::Broken(errors).into())
}

impl Handler for ListRevisions {
    async fn handle(self, cx: &RequestContext) -> Result<RevisionList> {
        let limit = self.limit.unwrap_or(20);
        cx.read(|store| {
            let releases = store.releases(limit + 1)?;
            let mut revisions = Vec::new();
            for (at, release) in releases.iter().enumerate().take(limit as usize) {
                let manifest = store.manifest(&release.revision)?.unwrap_or_default();
                let changes = changes(store, releases.get(at + 1), &manifest)?;
                revisions.push(RevisionSummary {
                    release: release.clone(),
                    is_current: at == 0,
                    changes,
                });
            }
            Ok(RevisionList {
                count: revisions.len(),
                revisions,
            })
        })
    }
}

impl Handler for ListUnsyncedFiles {
    async fn handle(self, cx: &RequestContext) -> Result<FileChanges> {
        let mut changes = FileChanges::default();
        let home = &cx.runtime.home.root;
        let mut paths = Workspace::usual_paths(home);
        if cx.runtime.storage.is_shared() || paths.is_empty() {
            return Ok(changes);
        }
        let published = cx.read(|store| manifest_of_release(store, store.releases(1)?.first()))?;
        paths.extend(published.keys().cloned());
        blocking(|| {
            for path in paths {
                match (published.get(&path), std::fs::read(home.join(&path))) {
                    (None, _) => changes.added.push(path),
                    (Some(_), Err(_)) => changes.removed.push(path),
                    (Some(hash), Ok(content)) if *hash != hex(&Sha256::digest(&content)) => {
                        changes.changed.push(path);
                    }
                    _ => {}
                }
            }
        });
        Ok(changes)
    }
}

impl Handler for RollBackRevision {
    async fn handle(self, cx: &RequestContext) -> Result<Publication> {
        let (target, files) = cx.read(|store| {
            let target = find(store.releases(u32::MAX)?, non_blank(&self.to))?;
            let files = store.revision_files(&target.revision)?;
            Ok((target, files.unwrap_or_default()))
        })?;
        // It passed its check once, but may predate this server's environment.
        Revision::open(&cx.runtime.home, &files)?;
        cx.change(|store| {
            let current = store.releases(1)?.pop();
            let changes = changes(store, current.as_ref(), &manifest_of(&files))?;
            let by = Authorship {
                author: &cx.caller.name(),
                reason: non_blank(&self.reason),
            };
            let (published, release) = match current {
                Some(current) if current.revision == target.revision => (false, current),
                _ => (true, store.release_again(&target.revision, by)?),
            };
            Ok(Publication {
                published,
                release: Some(release),
                changes,
                problems: None,
            })
        })
    }
}

/// Finds a release by its number, or by at least 7 characters of its revision's id.
fn find(releases: Vec<Release>, wanted: Option<&str>) -> Result<Release> {
    let Some(wanted) = wanted else {
        return releases.into_iter().nth(1).ok_or_else(|| {
            Error::refused("There is no earlier revision to go back to. `tm sync` publishes one.")
        });
    };
    let is_meant = |release: &Release| {
        release.number.to_string() == wanted
            || (wanted.len() >= 7 && release.revision.starts_with(wanted))
    };
    releases.into_iter().find(is_meant).ok_or_else(|| {
        Error::NotFound(format!(
            "Revision not found: '{}'. `tm revisions` lists their numbers and ids.",
            excerpt(wanted, 100)
        ))
    })
}

fn manifest_of_release(store: &Transaction<'_>, release: Option<&Release>) -> Result<Manifest> {
    match release {
        Some(release) => Ok(store.manifest(&release.revision)?.unwrap_or_default()),
        None => Ok(Manifest::new()),
    }
}

/// The paths in which `after` differs from the release `before`.
fn changes(
    store: &Transaction<'_>,
    before: Option<&Release>,
    after: &Manifest,
) -> Result<FileChanges> {
    let before = manifest_of_release(store, before)?;
    let only_in = |one: &Manifest, other: &Manifest| -> Vec<String> {
        let paths = one.keys().filter(|path| !other.contains_key(*path));
        paths.cloned().collect()
    };
    let is_changed = |path: &&String| before.get(*path).is_some_and(|old| *old != after[*path]);
    Ok(FileChanges {
        added: only_in(after, &before),
        changed: after.keys().filter(is_changed).cloned().collect(),
        removed: only_in(&before, after),
    })
}

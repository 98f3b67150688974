//! The revision that a server answers from.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Instant, SystemTime};

use toolmill_store::{Files, Release};
use toolmill_workspace::Workspace;

use super::unpacked::Unpacked;
use crate::prices::Prices;
use crate::recent::Recent;
use crate::{Result, Workbench, blocking};

/// A revision's definitions. Its files stay for as long as a session holds this.
#[derive(Clone)]
pub(crate) struct Revision {
    /// `None` before anything is published.
    pub id: Option<String>,
    pub workspace: Arc<Workspace>,
    pub prices: Arc<OnceLock<Result<Prices, String>>>,
    files: Arc<Unpacked>,
    variables_changed: Option<SystemTime>,
}

pub(crate) struct Served {
    /// The newest revision that this process has opened.
    opened: Mutex<Option<Opened>>,
    current: Recent<(), Revision>,
}

struct Opened {
    /// The id of the newest revision that was tried. If it did not open, `revision` is an older one.
    tried: Option<String>,
    revision: Revision,
}

impl Opened {
    fn is_for(&self, release: Option<&Release>) -> bool {
        self.tried.as_ref() == release.map(|it| &it.revision)
    }
}

impl Served {
    pub fn new() -> Self {
        toolmill_terminal::ScratchDir::sweep();
        Self {
            opened: Mutex::default(),
            current: Recent::default(),
        }
    }
}

impl Workbench {
    pub(crate) fn open_revision(&self, files: &Files) -> Result<Revision> {
        self.open_unpacked(None, Arc::new(Unpacked::new(files)?))
    }

    fn open_unpacked(&self, id: Option<String>, files: Arc<Unpacked>) -> Result<Revision> {
        let variables_changed = self.variables_changed();
        let environment = self.environment.as_deref();
        Ok(Revision {
            id,
            workspace: Arc::new(Workspace::open_in(files.path(), &self.root, environment)?),
            prices: Arc::default(),
            files,
            variables_changed,
        })
    }

    fn variables_changed(&self) -> Option<SystemTime> {
        self.root.join(".env").metadata().ok()?.modified().ok()
    }

    /// The store is asked after `arrived`, so a revision holds on every replica once it is acknowledged.
    pub(crate) fn current_revision(&self, served: &Served, arrived: Instant) -> Result<Revision> {
        (served.current).since(arrived, (), |()| self.newest_revision(served))
    }

    fn newest_revision(&self, served: &Served) -> Result<Revision> {
        let newest = || self.read(|store| Ok(store.releases(1)?.pop()));
        let seen = newest()?;
        let mut slot = served.opened.lock().unwrap_or_else(PoisonError::into_inner);
        let opened = match &mut *slot {
            Some(opened) if opened.is_for(seen.as_ref()) => opened,
            _ => {
                // Another thread may have opened a newer one while this one waited.
                let release = newest()?;
                let revision = match &*slot {
                    Some(opened) if opened.is_for(release.as_ref()) => opened.revision.clone(),
                    before => blocking(|| self.open_release(release.clone(), before.as_ref()))?,
                };
                let tried = release.map(|it| it.revision);
                slot.insert(Opened { tried, revision })
            }
        };
        let revision = &mut opened.revision;
        if revision.variables_changed != self.variables_changed() {
            *revision = self.open_unpacked(revision.id.clone(), revision.files.clone())?;
        }
        Ok(revision.clone())
    }

    fn open_release(&self, release: Option<Release>, before: Option<&Opened>) -> Result<Revision> {
        let files = match &release {
            Some(release) => self.read(|store| Ok(store.revision_files(&release.revision)?))?,
            None => None,
        };
        let files = Arc::new(Unpacked::new(&files.unwrap_or_default())?);
        if release.is_none() {
            // Nothing defines the server's environment yet, and the first sync must get through.
            return self.without_environment().open_unpacked(None, files);
        }
        match (
            self.open_unpacked(release.map(|it| it.revision), files),
            before,
        ) {
            // Another process published files that lack this server's environment.
            (Err(error), Some(before)) => {
                self.log_notice(&format!("The newest revision is not served. {error}"));
                Ok(before.revision.clone())
            }
            (opened, _) => opened,
        }
    }

    fn without_environment(&self) -> Self {
        let mut bench = self.clone();
        bench.parts_mut().environment = None;
        bench
    }
}

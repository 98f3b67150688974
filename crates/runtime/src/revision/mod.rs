//! Published revisions as workspaces, and the one that a server answers from.

mod gather;
mod recent;
mod unpacked;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;
use toolmill_api::{Error, Result};
use toolmill_store::{Files, Release, blocking};
use toolmill_terminal::ScratchDir;
use toolmill_workspace::Workspace;

use crate::prices::ImportedPrices;
use crate::storage::Storage;
use unpacked::unpack;

pub use gather::{Gatherer, refuse_secrets};
pub use recent::Recent;

/// A process's own folder, which has its `.env`, and the environment that it was started with.
#[derive(Clone)]
pub struct Home {
    pub root: PathBuf,
    pub environment: Option<String>,
}

impl Home {
    fn variables_changed(&self) -> Option<SystemTime> {
        self.root.join(".env").metadata().ok()?.modified().ok()
    }
}

/// A revision's definitions. Its files stay for as long as a request holds this.
#[derive(Clone)]
pub struct Revision {
    /// `None` before anything is published.
    pub id: Option<String>,
    pub workspace: Arc<Workspace>,
    pub(crate) prices: ImportedPrices,
    /// Whether its files are the whole folder, with the code of programs.
    pub(crate) is_checkout: bool,
    files: Arc<ScratchDir>,
    variables_changed: Option<SystemTime>,
}

impl Revision {
    /// Opens files that are not published yet.
    pub fn open(home: &Home, files: &Files) -> Result<Self> {
        Self::of_folder(home, None, Arc::new(unpack(files)?))
    }

    /// Opens the revision `id` of the store, which need not be published.
    pub(crate) fn stored(home: &Home, storage: &Storage, id: &str) -> Result<Self> {
        let files = storage.read(|store| Ok(store.revision_files(id)?))?;
        let lost = || Error::Failed(format!("The store has lost the revision {id}."));
        blocking(|| Self::open(home, &files.ok_or_else(lost)?))
    }

    /// Opens a commit that is checked out in a temporary folder.
    pub fn of_checkout(home: &Home, files: ScratchDir) -> Result<Self> {
        let opened = Self::of_folder(home, None, Arc::new(files))?;
        Ok(Self {
            is_checkout: true,
            ..opened
        })
    }

    fn of_folder(home: &Home, id: Option<String>, files: Arc<ScratchDir>) -> Result<Self> {
        let variables_changed = home.variables_changed();
        let workspace = Workspace::open_in(files.path(), &home.root, home.environment.as_deref())?;
        Ok(Self {
            id,
            workspace: Arc::new(workspace),
            prices: ImportedPrices::default(),
            is_checkout: false,
            files,
            variables_changed,
        })
    }
}

/// The revision that a server answers from, which follows the store's current one.
#[derive(Default)]
pub(crate) struct ServedRevision {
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
        self.tried.as_ref() == release.map(|release| &release.revision)
    }
}

impl ServedRevision {
    /// The current revision. The store is asked after `arrived`, so a revision holds on every
    /// replica once it is acknowledged.
    pub fn current(&self, home: &Home, storage: &Storage, arrived: Instant) -> Result<Revision> {
        self.current
            .since(arrived, (), |()| self.newest(home, storage))
    }

    fn newest(&self, home: &Home, storage: &Storage) -> Result<Revision> {
        let newest = || storage.lookup(|store| Ok(store.releases(1)?.pop()));
        let seen = newest()?;
        let mut slot = self.opened.lock();
        let opened = match &mut *slot {
            Some(opened) if opened.is_for(seen.as_ref()) => opened,
            _ => {
                // Another thread may have opened a newer one while this one waited.
                let release = newest()?;
                let revision = match &*slot {
                    Some(opened) if opened.is_for(release.as_ref()) => opened.revision.clone(),
                    before => {
                        blocking(|| open_release(home, storage, release.clone(), before.as_ref()))?
                    }
                };
                let tried = release.map(|release| release.revision);
                slot.insert(Opened { tried, revision })
            }
        };
        let revision = &mut opened.revision;
        if revision.variables_changed != home.variables_changed() {
            *revision = Revision::of_folder(home, revision.id.clone(), revision.files.clone())?;
        }
        Ok(revision.clone())
    }
}

fn open_release(
    home: &Home,
    storage: &Storage,
    release: Option<Release>,
    before: Option<&Opened>,
) -> Result<Revision> {
    let files = match &release {
        Some(release) => storage.lookup(|store| Ok(store.revision_files(&release.revision)?))?,
        None => None,
    };
    let files = Arc::new(unpack(&files.unwrap_or_default())?);
    if release.is_none() {
        // Nothing defines the server's environment yet, and the first sync must get through.
        let mut home = home.clone();
        home.environment = None;
        return Revision::of_folder(&home, None, files);
    }
    let id = release.map(|release| release.revision);
    match (Revision::of_folder(home, id, files), before) {
        // Another process published files that lack this server's environment.
        (Err(error), Some(before)) => {
            storage.log_notice(&format!("The newest revision is not served. {error}"));
            Ok(before.revision.clone())
        }
        (opened, _) => opened,
    }
}

//! A model's place in the user's cache: one quantised file, made on first use.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use toolmill_provider::ModelError;
use toolmill_text::human_bytes;
use toolmill_trace::{Event, Tracer};
use toolmill_transport::Transport;

use crate::config::ModelSpec;
use crate::download::Download;
use crate::engine::Engine;
use crate::gguf::{self, Integrity};
use crate::hub::{Hub, OTHER_WAYS};
use crate::quantise::quantise;
use crate::source::{RemoteFile, Repo, Source, TOKENIZER_FILE};
use crate::{Result, Settings, worker};

const LOCK_POLL: Duration = Duration::from_millis(200);

/// One model's folder in the cache, which is filled on first use.
pub struct CacheEntry<'a> {
    source: &'a Source,
    settings: &'a Settings,
    tracer: &'a Tracer,
    folder: PathBuf,
    file: PathBuf,
}

impl<'a> CacheEntry<'a> {
    pub fn new(source: &'a Source, settings: &'a Settings, tracer: &'a Tracer) -> Self {
        let models = settings.cache_dir.join("models");
        let folder = models.join(source.cache_folder());
        Self {
            source,
            settings,
            tracer,
            file: folder.join(source.cache_file()),
            folder,
        }
    }

    pub async fn load(&self, transport: &Transport) -> Result<Engine> {
        // A finished file is only ever renamed into place, so reading it takes no lock.
        if self.integrity().await? != Integrity::Intact {
            self.build(transport).await?;
        }
        let file = self.file.clone();
        worker::run(self.tracer, &|_| {}, move |_| Engine::load(&file)).await
    }

    async fn integrity(&self) -> Result<Integrity> {
        let file = self.file.clone();
        worker::run(self.tracer, &|_| {}, move |_| {
            gguf::integrity(&file).map_err(|error| disk_failure(&file, &error))
        })
        .await
    }

    async fn build(&self, transport: &Transport) -> Result<()> {
        let lock = self.lock().await?;
        match self.integrity().await? {
            Integrity::Intact => return Ok(()),
            Integrity::Missing => {}
            Integrity::Damaged => {
                let file = self.file.display();
                self.notice(format!("{file} is damaged, and has to be made again."));
            }
        }
        let downloads = self.folder.join("download");
        let originals = match self.source {
            Source::Hub(repo) => {
                self.download(repo, &downloads, transport).await?;
                downloads.clone()
            }
            Source::Folder { path, .. } => path.clone(),
        };
        let name = self.source.to_string();
        let folder = self.folder.clone();
        let file = self.file.clone();
        worker::run(self.tracer, &|_| {}, move |reporter| {
            // A cancelled thread outlives this future, so it is the one to hold the lock.
            let _lock = lock;
            quantise(&name, &originals, &file, reporter)?;
            // What cannot be deleted only wastes space.
            fs::remove_dir_all(downloads).ok();
            remove_other_versions(&folder, &file).ok();
            Ok(())
        })
        .await
    }

    /// Keeps other processes from building the same model until the file is closed.
    async fn lock(&self) -> Result<File> {
        let path = self.folder.join("lock");
        let on_disk = |error| disk_failure(&path, &error);
        fs::create_dir_all(&self.folder).map_err(on_disk)?;
        let lock = File::options()
            .create(true)
            .append(true)
            .read(true)
            .open(&path)
            .map_err(on_disk)?;
        let mut announced = false;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::Error(error)) => return Err(on_disk(error)),
                Err(TryLockError::WouldBlock) => {}
            }
            if !std::mem::replace(&mut announced, true) {
                self.notice(format!(
                    "Waiting for another process that is preparing {}.",
                    self.source
                ));
            }
            tokio::time::sleep(LOCK_POLL).await;
        }
    }

    async fn download(&self, repo: &Repo, into: &Path, transport: &Transport) -> Result<()> {
        if self.settings.offline {
            return Err(ModelError::new(format!(
                "The model {} is not ready in {}, and HF_HUB_OFFLINE forbids downloading it. \
                 Unset that for one run. {OTHER_WAYS}",
                self.source,
                self.folder.display()
            )));
        }
        let hub = Hub::new(self.settings, repo, transport, self.tracer)?;
        let files = hub.files().await?;
        self.announce(&hub, &files);
        fs::create_dir_all(into).map_err(|error| disk_failure(into, &error))?;
        for file in &files {
            Download::new(&hub, file, into, self.tracer).run().await?;
            if file.name == TOKENIZER_FILE {
                // Refuse a model that cannot run before spending gigabytes on its weights.
                let name = repo.id();
                let folder = into.to_owned();
                let check = move |_: &_| ModelSpec::read(&name, &folder).map(drop);
                worker::run(self.tracer, &|_| {}, check).await?;
            }
        }
        Ok(())
    }

    fn announce(&self, hub: &Hub, files: &[RemoteFile]) {
        let sizes = files.iter().map(|file| file.size);
        let size = sizes.fold(0, u64::saturating_add);
        self.notice(format!(
            "Downloading the model {} ({}) from {} to {}. This happens once.",
            self.source,
            human_bytes(size),
            hub.origin(),
            self.folder.display()
        ));
        let unverified = files.iter().filter(|file| file.sha256.is_none());
        let unverified: Vec<_> = unverified.map(|file| file.name.as_str()).collect();
        if !unverified.is_empty() {
            self.notice(format!(
                "The hub gives no SHA-256 for {}, so only the size is checked there.",
                unverified.join(", ")
            ));
        }
    }

    fn notice(&self, text: String) {
        self.tracer.emit(Event::Notice(text));
    }
}

/// Deletes what was made from a folder's earlier contents.
fn remove_other_versions(folder: &Path, current: &Path) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path != current && path.extension() == Some("gguf".as_ref()) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

pub fn disk_failure(path: &Path, error: &io::Error) -> ModelError {
    let path = path.display();
    ModelError::new(match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => format!(
            "The disk is full at {path}. Preparing a model takes about 1.6 times its download. \
             Free some space and try again, or set TM_CACHE_DIR to a folder on another disk. \
             {OTHER_WAYS}"
        ),
        _ => format!(
            "The model cache cannot be used at {path}: {error}. Set TM_CACHE_DIR to a folder \
             that you can write to, or use another provider."
        ),
    })
}

//! One file's download, which resumes and is verified before it gets its name.

use std::io::Read;
use std::path::{Path, PathBuf};

use http::{StatusCode, header};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use toolmill_text::{hex, human_bytes};
use toolmill_trace::{Event, Tracer};
use toolmill_transport::StreamingResponse;

use crate::Result;
use crate::cache::disk_failure;
use crate::hub::{DownloadError, Hub};
use crate::source::RemoteFile;
use crate::worker::{self, Progress, Reporter};

/// Bounds the attempts on a hub that keeps sending a little and then failing.
const MOST_RESUMPTIONS: u32 = 50;

pub struct Download<'a> {
    hub: &'a Hub<'a>,
    file: &'a RemoteFile,
    tracer: &'a Tracer,
    path: PathBuf,
    part: PathBuf,
}

impl<'a> Download<'a> {
    pub fn new(hub: &'a Hub<'a>, file: &'a RemoteFile, folder: &Path, tracer: &'a Tracer) -> Self {
        Self {
            hub,
            file,
            tracer,
            path: folder.join(&file.name),
            part: folder.join(format!("{}.part", file.name)),
        }
    }

    pub async fn run(&self) -> Result<()> {
        if self.path.exists() {
            // An earlier run left it, and it is verified like any other.
            std::fs::rename(&self.path, &self.part).map_err(|e| disk_failure(&self.part, &e))?;
        }
        // Without a checksum, nothing shows that old bytes belong to today's file.
        if self.file.sha256.is_none() || self.bytes_held() > self.file.size {
            self.discard()?;
        }
        let mut has_old_bytes = self.bytes_held() > 0;
        loop {
            self.fill().await?;
            let Some(mismatch) = self.checksum_mismatch().await? else {
                return std::fs::rename(&self.part, &self.path)
                    .map_err(|error| disk_failure(&self.path, &error));
            };
            self.discard()?;
            if !std::mem::take(&mut has_old_bytes) {
                return Err(self.hub.failure(&format!(
                    "{mismatch}, so it was deleted. Try again, and check any mirror or proxy."
                )));
            }
            let notice = format!("{mismatch}. Downloading it again from the start.");
            self.tracer.emit(Event::Notice(notice));
        }
    }

    fn bytes_held(&self) -> u64 {
        self.part.metadata().map_or(0, |metadata| metadata.len())
    }

    fn discard(&self) -> Result<()> {
        std::fs::write(&self.part, []).map_err(|error| disk_failure(&self.part, &error))
    }

    async fn fill(&self) -> Result<()> {
        let mut furthest = self.bytes_held();
        if furthest == self.file.size {
            return Ok(());
        }
        if furthest > 0 {
            let notice = format!(
                "Resuming {} after {}.",
                self.file.name,
                human_bytes(furthest)
            );
            self.tracer.emit(Event::Notice(notice));
        }
        let task = format!("Downloading {}", self.file.name);
        let mut progress = Progress::of_bytes(task, self.file.size);
        let mut failures = 0;
        let mut resumptions = 0;
        while let Err(error) = self.attempt(&mut progress).await {
            if self.bytes_held() > furthest && resumptions < MOST_RESUMPTIONS {
                furthest = self.bytes_held();
                resumptions += 1;
                failures = 0;
            }
            self.hub.wait_to_retry(error, &mut failures).await?;
        }
        Ok(())
    }

    async fn attempt(&self, progress: &mut Progress) -> Result<(), DownloadError> {
        let RemoteFile { name, size, .. } = self.file;
        let mut held = self.bytes_held();
        let mut incoming = self.hub.open_file(self.file, held).await?;
        if first_byte(&incoming) != Some(held) {
            self.discard().map_err(DownloadError::Permanent)?;
            held = 0;
            if first_byte(&incoming) != Some(0) {
                return Err(DownloadError::Transient(format!(
                    "the wrong part of {name} was sent"
                )));
            }
        }
        let on_disk = |error| DownloadError::Permanent(disk_failure(&self.part, &error));
        let mut options = tokio::fs::OpenOptions::new();
        let part = options.create(true).append(true).open(&self.part).await;
        let mut part = part.map_err(on_disk)?;
        let ending = loop {
            let chunk = match incoming.chunk().await {
                Ok(Some(chunk)) => chunk,
                _ if held == *size => break Ok(()),
                Ok(None) => break Err(DownloadError::Transient(format!("{name} ended early"))),
                Err(error) => break Err(self.hub.download_error(&error)),
            };
            held += chunk.len() as u64;
            if held > *size {
                break Err(DownloadError::Permanent(self.hub.failure(&format!(
                    "{name} is longer than the {size} bytes expected. Check any mirror or proxy."
                ))));
            }
            part.write_all(&chunk).await.map_err(on_disk)?;
            progress.show(held, |event| self.tracer.emit(event));
        };
        part.flush().await.map_err(on_disk)?;
        ending
    }

    async fn checksum_mismatch(&self) -> Result<Option<String>> {
        let RemoteFile { name, size, sha256 } = self.file;
        let Some(expected) = sha256 else {
            return Ok(None);
        };
        let progress = Progress::of_bytes(format!("Verifying {name}"), *size);
        let part = self.part.clone();
        let hash = move |reporter: &Reporter| sha256_of(&part, progress, reporter);
        let found = worker::run(self.tracer, &|_| {}, hash).await?;
        Ok((found != *expected)
            .then(|| format!("{name} has the wrong checksum (SHA-256 {found}, not {expected})")))
    }
}

/// Where in the file a response's body starts.
fn first_byte(incoming: &StreamingResponse) -> Option<u64> {
    if incoming.status() == StatusCode::OK {
        return Some(0);
    }
    let range = incoming.headers().get(header::CONTENT_RANGE)?;
    let range = range.to_str().ok()?.strip_prefix("bytes ")?;
    range.split_once('-')?.0.parse().ok()
}

fn sha256_of(path: &Path, mut progress: Progress, reporter: &Reporter) -> Result<String> {
    let on_disk = |error| disk_failure(path, &error);
    let mut file = std::fs::File::open(path).map_err(on_disk)?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 20];
    let mut done = 0;
    loop {
        reporter.check_cancelled()?;
        let count = file.read(&mut buffer).map_err(on_disk)?;
        if count == 0 {
            return Ok(hex(&hasher.finalize()));
        }
        hasher.update(&buffer[..count]);
        done += count as u64;
        progress.show(done, |event| reporter.emit(event));
    }
}

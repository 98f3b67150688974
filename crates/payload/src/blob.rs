//! Compressed text that is known by its hash.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

/// How many compressed bytes a spool keeps in memory.
const IN_MEMORY: usize = 256 << 10;

/// The most room that is set aside on the word of a stored size.
const LARGEST_RESERVATION: usize = 1 << 30;

/// What comes before the bytes of a file in compact JSON.
pub const BASE64_FIELD: &str = "\"base64\":";

/// The SHA-256 of `text`, in hexadecimal.
pub fn hash_of(text: &str) -> String {
    toolmill_text::hex(&Sha256::digest(text))
}

/// JSON text, compressed with Zstandard.
#[derive(Debug)]
pub struct Blob {
    /// The hash of the text.
    pub hash: String,
    /// The length of the text.
    pub size: usize,
    /// Whether the text has a field `base64`. False for a blob that came compressed.
    pub has_base64: bool,
    bytes: Bytes,
}

#[derive(Debug)]
enum Bytes {
    Memory(Vec<u8>),
    File {
        file: Arc<File>,
        offset: u64,
        length: usize,
    },
}

impl Blob {
    pub fn compressed(&self) -> io::Result<Cow<'_, [u8]>> {
        match &self.bytes {
            Bytes::Memory(bytes) => Ok(bytes.into()),
            Bytes::File {
                file,
                offset,
                length,
            } => {
                let mut bytes = vec![0; *length];
                file.read_exact_at(&mut bytes, *offset)?;
                Ok(bytes.into())
            }
        }
    }

    pub fn text(&self) -> io::Result<String> {
        let compressed = self.compressed()?;
        let mut text = String::with_capacity(self.size.min(LARGEST_RESERVATION));
        zstd::Decoder::with_buffer(&*compressed)?.read_to_string(&mut text)?;
        Ok(text)
    }
}

/// Holds the blobs of one run, each once. Past a little memory they go to a temporary file that has
/// no name, so that a run's memory does not grow with what it has read.
#[derive(Default)]
pub struct Spool(Mutex<Held>);

#[derive(Default)]
struct Held {
    blobs: HashMap<String, Arc<Blob>>,
    in_memory: usize,
    file: Option<Arc<File>>,
    file_length: u64,
}

impl Spool {
    pub fn add(&self, text: &str) -> io::Result<Arc<Blob>> {
        let hash = hash_of(text);
        if let Some(known) = self.get(&hash) {
            return Ok(known);
        }
        let compressed = zstd::bulk::compress(text.as_bytes(), zstd::DEFAULT_COMPRESSION_LEVEL)?;
        Ok(self.hold(hash, text.len(), text.contains(BASE64_FIELD), compressed))
    }

    pub fn get(&self, hash: &str) -> Option<Arc<Blob>> {
        self.0.lock().blobs.get(hash).cloned()
    }

    /// Adds what [`Blob::compressed`] gave.
    pub fn add_compressed(&self, hash: String, size: usize, compressed: Vec<u8>) -> Arc<Blob> {
        self.hold(hash, size, false, compressed)
    }

    fn hold(
        &self,
        hash: String,
        size: usize,
        has_base64: bool,
        mut compressed: Vec<u8>,
    ) -> Arc<Blob> {
        let held = &mut *self.0.lock();
        let fits = held.in_memory + compressed.len() <= IN_MEMORY;
        // A disk that is full costs memory, and no data.
        let written = (!fits).then(|| held.write(&compressed).ok()).flatten();
        let bytes = written.unwrap_or_else(|| {
            held.in_memory += compressed.len();
            compressed.shrink_to_fit();
            Bytes::Memory(compressed)
        });
        let blob = Arc::new(Blob {
            hash,
            size,
            has_base64,
            bytes,
        });
        held.blobs.insert(blob.hash.clone(), blob.clone());
        blob
    }
}

impl Held {
    fn write(&mut self, bytes: &[u8]) -> io::Result<Bytes> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(Arc::new(tempfile::tempfile()?)),
        };
        let offset = self.file_length;
        file.write_all_at(bytes, offset)?;
        self.file_length += bytes.len() as u64;
        Ok(Bytes::File {
            file: file.clone(),
            offset,
            length: bytes.len(),
        })
    }
}

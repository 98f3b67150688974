//! Writes a GGUF file as a stream, and tells whether one is intact.
//!
//! Candle's writer wants every tensor in memory at once. A CRC-32 of the whole file follows the
//! last tensor, where readers of the format do not look.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use candle_core::quantized::GgmlDType;

pub const TOKENIZER_KEY: &str = "tokenizer.huggingface.json";
pub const CONTEXT_KEY: &str = "llama.context_length";

const VERSION: u32 = 3;
const ALIGNMENT: u64 = 32;
const CHECKSUM_BYTES: u64 = 4;

pub enum Metadata<'a> {
    Count(u32),
    Float(f32),
    Text(&'a str),
}

/// A tensor's entry in a file's header.
pub struct TensorInfo {
    pub name: String,
    pub shape: Vec<usize>,
}

impl TensorInfo {
    /// Vectors keep their full precision, and matrices are quantised.
    pub fn dtype(&self) -> GgmlDType {
        match self.shape[..] {
            [_] => GgmlDType::F32,
            _ => GgmlDType::Q8_0,
        }
    }

    pub fn size(&self) -> u64 {
        let dtype = self.dtype();
        let elements: u64 = self.shape.iter().map(|&side| side as u64).product();
        elements / dtype.block_size() as u64 * dtype.type_size() as u64
    }
}

/// Writes a GGUF file. Nothing appears at the destination until [`GgufWriter::finish`].
pub struct GgufWriter {
    output: BufWriter<File>,
    checksum: crc32fast::Hasher,
    written: u64,
    part: PartFile,
}

/// A file that is deleted unless it has been renamed.
struct PartFile(PathBuf);

impl Drop for PartFile {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).ok();
    }
}

impl GgufWriter {
    /// Starts a file beside `destination`. The caller holds the folder's lock, so one temporary
    /// name is enough.
    pub fn beside(destination: &Path) -> io::Result<Self> {
        let part = PartFile(destination.with_file_name("quantising.part"));
        Ok(Self {
            output: BufWriter::new(File::create(&part.0)?),
            checksum: crc32fast::Hasher::new(),
            written: 0,
            part,
        })
    }

    /// Writes the header. The tensors' data must follow in the same order, each after a
    /// [`GgufWriter::align`].
    pub fn header(
        &mut self,
        metadata: &[(&str, Metadata)],
        tensors: &[&TensorInfo],
    ) -> io::Result<()> {
        self.bytes(b"GGUF")?;
        self.word(VERSION)?;
        self.length(tensors.len())?;
        self.length(metadata.len())?;
        for (key, value) in metadata {
            self.text(key)?;
            match value {
                Metadata::Count(count) => self.word(4).and_then(|()| self.word(*count)),
                Metadata::Float(float) => self.word(6).and_then(|()| self.word(float.to_bits())),
                Metadata::Text(text) => self.word(8).and_then(|()| self.text(text)),
            }?;
        }
        let mut offset = 0_u64;
        for tensor in tensors {
            self.text(&tensor.name)?;
            self.word(tensor.shape.len() as u32)?;
            for side in tensor.shape.iter().rev() {
                self.length(*side)?;
            }
            // The format numbers F32 as 0 and Q8_0 as 8.
            let is_full = tensor.dtype() == GgmlDType::F32;
            self.word(if is_full { 0 } else { 8 })?;
            self.bytes(&offset.to_le_bytes())?;
            offset += tensor.size().next_multiple_of(ALIGNMENT);
        }
        Ok(())
    }

    pub fn align(&mut self) -> io::Result<()> {
        let padding = self.written.next_multiple_of(ALIGNMENT) - self.written;
        self.bytes(&[0; ALIGNMENT as usize][..padding as usize])
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.written += bytes.len() as u64;
        self.output.write_all(bytes)
    }

    pub fn finish(mut self, destination: &Path) -> io::Result<()> {
        self.output
            .write_all(&self.checksum.finalize().to_le_bytes())?;
        self.output.into_inner()?.sync_all()?;
        std::fs::rename(&self.part.0, destination)
    }

    fn word(&mut self, word: u32) -> io::Result<()> {
        self.bytes(&word.to_le_bytes())
    }

    fn length(&mut self, length: usize) -> io::Result<()> {
        self.bytes(&(length as u64).to_le_bytes())
    }

    fn text(&mut self, text: &str) -> io::Result<()> {
        self.length(text.len())?;
        self.bytes(text.as_bytes())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Integrity {
    Missing,
    Damaged,
    Intact,
}

/// Checks a file against its checksum. Damaged weights would load and then write nonsense, so every
/// byte is checked.
pub fn integrity(path: &Path) -> io::Result<Integrity> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Integrity::Missing),
        opened => opened?,
    };
    let size = file.metadata()?.len();
    if size <= CHECKSUM_BYTES {
        return Ok(Integrity::Damaged);
    }
    let mut body = BufReader::with_capacity(1 << 18, file).take(size - CHECKSUM_BYTES);
    let mut checksum = crc32fast::Hasher::new();
    while let chunk @ [_, ..] = body.fill_buf()? {
        checksum.update(chunk);
        let count = chunk.len();
        body.consume(count);
    }
    let mut stored = [0; CHECKSUM_BYTES as usize];
    body.into_inner().read_exact(&mut stored)?;
    Ok(if checksum.finalize().to_le_bytes() == stored {
        Integrity::Intact
    } else {
        Integrity::Damaged
    })
}

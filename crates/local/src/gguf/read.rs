//! Reads a file that `write` made, and tells whether one is intact.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::{ALIGNMENT, COUNT, FLOAT, MAGIC, Metadata, TEXT, TensorInfo, VERSION, key};
use crate::network::matrix::{BLOCK_BYTES, QuantisedMatrix};
use crate::network::{Scales, Shape};

const CHECKSUM_BYTES: u64 = 4;
const BYTES_AT_ONCE: usize = 4096 * BLOCK_BYTES;

/// It trusts the sizes in the file, so check its [`integrity`] first.
pub struct GgufReader {
    file: File,
    metadata: HashMap<String, Metadata>,
    /// Each with its offset from `data_start`.
    tensors: HashMap<String, (TensorInfo, u64)>,
    data_start: u64,
}

impl GgufReader {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut header = Header(BufReader::new(File::open(path)?));
        if header.bytes()? != *MAGIC || header.word()? != VERSION {
            return Err(io::Error::other("it is in another format"));
        }
        let tensor_count = header.length()?;
        let metadata_count = header.length()?;
        let metadata = (0..metadata_count).map(|_| header.metadata());
        let metadata = metadata.collect::<io::Result<_>>()?;
        let tensors = (0..tensor_count).map(|_| header.tensor());
        let tensors = tensors.collect::<io::Result<_>>()?;
        Ok(Self {
            data_start: header.0.stream_position()?.next_multiple_of(ALIGNMENT),
            file: header.0.into_inner(),
            metadata,
            tensors,
        })
    }

    pub fn shape(&self) -> io::Result<Shape> {
        let count = |key| match self.metadata.get(key) {
            Some(Metadata::Count(count)) => Ok(*count as usize),
            _ => Err(lacks(key)),
        };
        let float = |key| match self.metadata.get(key) {
            Some(Metadata::Float(float)) => Ok(*float),
            _ => Err(lacks(key)),
        };
        let head_size = count(key::HEAD_SIZE)?;
        let plain = Scales::of_llama(head_size);
        Ok(Shape {
            layers: count(key::LAYERS)?,
            hidden: count(key::HIDDEN)?,
            head_size,
            key_value_heads: count(key::KEY_VALUE_HEADS)?,
            context: count(key::CONTEXT)?,
            norm_epsilon: float(key::NORM_EPSILON)?,
            rope_base: float(key::ROPE_BASE)?,
            scales: Scales {
                embedding: float(key::EMBEDDING_SCALE).unwrap_or(plain.embedding),
                attention: float(key::ATTENTION_SCALE).unwrap_or(plain.attention),
                residual: float(key::RESIDUAL_SCALE).unwrap_or(plain.residual),
                logits: float(key::LOGIT_SCALE).unwrap_or(plain.logits),
            },
        })
    }

    pub fn tokenizer(&self) -> io::Result<&str> {
        self.text(key::TOKENIZER).ok_or(lacks(key::TOKENIZER))
    }

    pub fn chat_template(&self) -> Option<&str> {
        self.text(key::CHAT_TEMPLATE)
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensor(name).is_ok()
    }

    pub fn vector(&self, name: &str) -> io::Result<Vec<f32>> {
        let mut values = Vec::new();
        self.read(self.tensor(name)?, |bytes| {
            values.extend(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes));
        })?;
        Ok(values)
    }

    /// The rows of the named matrices, one matrix below another.
    pub fn matrix(&self, names: &[impl AsRef<str>]) -> io::Result<QuantisedMatrix> {
        let parts = names.iter().map(|name| self.tensor(name.as_ref()));
        let parts: Vec<_> = parts.collect::<io::Result<_>>()?;
        let rows = parts.iter().map(|(info, _)| info.shape[0]).sum();
        let mut matrix = QuantisedMatrix::with_capacity(rows, parts[0].0.shape[1]);
        for part in parts {
            self.read(part, |bytes| matrix.extend(bytes))?;
        }
        Ok(matrix)
    }

    fn text(&self, key: &str) -> Option<&str> {
        match self.metadata.get(key)? {
            Metadata::Text(text) => Some(text),
            _ => None,
        }
    }

    fn tensor(&self, name: &str) -> io::Result<&(TensorInfo, u64)> {
        let tensor = self.tensors.get(&format!("{name}.weight"));
        tensor.ok_or_else(|| lacks(name))
    }

    fn read(
        &self,
        (info, offset): &(TensorInfo, u64),
        mut take: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        let mut buffer = vec![0; BYTES_AT_ONCE];
        for done in (0..info.size()).step_by(BYTES_AT_ONCE) {
            let piece = &mut buffer[..BYTES_AT_ONCE.min((info.size() - done) as usize)];
            self.file
                .read_exact_at(piece, self.data_start + offset + done)?;
            take(piece);
        }
        Ok(())
    }
}

fn lacks(name: &str) -> io::Error {
    io::Error::other(format!("it lacks {name}"))
}

struct Header(BufReader<File>);

impl Header {
    fn metadata(&mut self) -> io::Result<(String, Metadata)> {
        let key = self.text()?;
        let value = match self.word()? {
            COUNT => Metadata::Count(self.word()?),
            FLOAT => Metadata::Float(f32::from_bits(self.word()?)),
            TEXT => Metadata::Text(self.text()?),
            _ => return Err(io::Error::other(format!("{key} is of an unknown type"))),
        };
        Ok((key, value))
    }

    fn tensor(&mut self) -> io::Result<(String, (TensorInfo, u64))> {
        let name = self.text()?;
        let sides = (0..self.word()?).map(|_| Ok(self.length()? as usize));
        let mut shape: Vec<_> = sides.collect::<io::Result<_>>()?;
        shape.reverse();
        // The type of its values follows from its shape.
        self.word()?;
        Ok((name.clone(), (TensorInfo { name, shape }, self.length()?)))
    }

    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn word(&mut self) -> io::Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn length(&mut self) -> io::Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn text(&mut self) -> io::Result<String> {
        let length = self.length()?;
        io::read_to_string(self.0.by_ref().take(length))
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

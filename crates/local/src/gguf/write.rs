//! Writes a model's file as a stream, so that no whole tensor has to be in memory.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::{ALIGNMENT, COUNT, FLOAT, MAGIC, Metadata, TEXT, TensorInfo, VERSION, key};
use crate::config::ModelSpec;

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
    pub fn header(&mut self, spec: &ModelSpec, tensors: &[&TensorInfo]) -> io::Result<()> {
        let metadata = metadata(spec);
        self.bytes(MAGIC)?;
        self.word(VERSION)?;
        self.length(tensors.len())?;
        self.length(metadata.len())?;
        for (key, value) in &metadata {
            self.text(key)?;
            match value {
                Metadata::Count(count) => self.word(COUNT).and_then(|()| self.word(*count)),
                Metadata::Float(float) => {
                    self.word(FLOAT).and_then(|()| self.word(float.to_bits()))
                }
                Metadata::Text(text) => self.word(TEXT).and_then(|()| self.text(text)),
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
            self.word(if tensor.is_quantised() { 8 } else { 0 })?;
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

fn metadata(spec: &ModelSpec) -> Vec<(&'static str, Metadata)> {
    use Metadata::{Float, Text};
    let count = |count: usize| Metadata::Count(count as u32);
    let shape = spec.config.shape();
    let mut metadata = vec![
        (key::ARCHITECTURE, Text("llama".to_owned())),
        (key::LAYERS, count(shape.layers)),
        (key::HIDDEN, count(shape.hidden)),
        (key::HEAD_SIZE, count(shape.head_size)),
        (key::KEY_VALUE_HEADS, count(shape.key_value_heads)),
        (key::CONTEXT, count(shape.context)),
        (key::NORM_EPSILON, Float(shape.norm_epsilon)),
        (key::ROPE_BASE, Float(shape.rope_base)),
        (key::EMBEDDING_SCALE, Float(shape.scales.embedding)),
        (key::ATTENTION_SCALE, Float(shape.scales.attention)),
        (key::RESIDUAL_SCALE, Float(shape.scales.residual)),
        (key::LOGIT_SCALE, Float(shape.scales.logits)),
        (key::TOKENIZER, Text(spec.tokenizer_json.clone())),
    ];
    let template = spec.chat_template.clone();
    metadata.extend(template.map(|source| (key::CHAT_TEMPLATE, Text(source))));
    metadata
}

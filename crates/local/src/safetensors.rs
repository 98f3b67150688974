//! Reads safetensors files a few rows at a time. The usual readers map or load a whole file.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use serde::Deserialize;
use serde_json::Value;

use crate::source::weights_in;

/// The longest header, which is the format's own limit.
const LONGEST_HEADER: u64 = 100_000_000;

pub struct Weights(HashMap<String, TensorLocation>);

struct TensorLocation {
    file: PathBuf,
    /// The bytes of the file that follow its header.
    data: Range<u64>,
    entry: Value,
}

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
}

#[derive(Clone, Copy)]
enum DType {
    Bf16,
    F16,
    F32,
}

impl DType {
    fn size_in_bytes(self) -> usize {
        match self {
            Self::Bf16 | Self::F16 => 2,
            Self::F32 => 4,
        }
    }
}

/// A tensor that is known to lie within its file. A vector counts as one row.
pub struct StoredTensor {
    file: PathBuf,
    start: u64,
    dtype: DType,
    pub rows: usize,
    pub columns: usize,
}

impl Weights {
    pub fn open(folder: &Path) -> Result<Self, String> {
        let names = weights_in(folder).map_err(|error| format!("it cannot be read ({error})"))?;
        if names.is_empty() {
            return Err("it has no .safetensors file".to_owned());
        }
        let mut tensors = HashMap::new();
        for name in names {
            let file = folder.join(&name);
            let (entries, data) = read_header(&file)
                .map_err(|error| format!("{name} is not a safetensors file ({error})"))?;
            for (tensor, entry) in entries {
                let file = file.clone();
                let data = data.clone();
                tensors.insert(tensor, TensorLocation { file, data, entry });
            }
        }
        Ok(Self(tensors))
    }

    pub fn find(&self, name: &str, shape: &[usize]) -> Result<StoredTensor, String> {
        let located = self.0.get(name);
        let located = located.ok_or_else(|| format!("its weights lack {name}"))?;
        let entry = Entry::deserialize(&located.entry)
            .map_err(|error| format!("the header of {name} is not valid ({error})"))?;
        let dtype = match entry.dtype.as_str() {
            "BF16" => DType::Bf16,
            "F16" => DType::F16,
            "F32" => DType::F32,
            other => return Err(format!("{name} is stored as {other}, not BF16, F16 or F32")),
        };
        if entry.shape != shape {
            return Err(format!(
                "{name} has the shape {:?}, where its configuration implies {shape:?}",
                entry.shape
            ));
        }
        let (from, to) = entry.data_offsets;
        let mut sides = shape.iter().map(|&side| side as u64);
        let size = sides.try_fold(dtype.size_in_bytes() as u64, u64::checked_mul);
        let fits = to <= located.data.end - located.data.start;
        if !fits || size.is_none() || to.checked_sub(from) != size {
            return Err(format!("its weights are cut short or damaged at {name}"));
        }
        Ok(StoredTensor {
            file: located.file.clone(),
            start: located.data.start + from,
            dtype,
            rows: shape.iter().rev().skip(1).product(),
            columns: shape.last().copied().unwrap_or(1),
        })
    }
}

impl StoredTensor {
    /// The upper and the lower half of a matrix.
    pub fn halves(self) -> [Self; 2] {
        let rows = self.rows / 2;
        let lower = Self {
            file: self.file.clone(),
            start: self.start + (rows * self.row_bytes()) as u64,
            rows,
            ..self
        };
        [Self { rows, ..self }, lower]
    }

    pub fn read_rows(&self, rows: Range<usize>) -> io::Result<Vec<f32>> {
        let mut bytes = vec![0; rows.len() * self.row_bytes()];
        let offset = self.start + (rows.start * self.row_bytes()) as u64;
        File::open(&self.file)?.read_exact_at(&mut bytes, offset)?;
        let pairs = bytes.as_chunks().0.iter().copied();
        Ok(match self.dtype {
            DType::Bf16 => pairs.map(|it| bf16::from_le_bytes(it).to_f32()).collect(),
            DType::F16 => pairs.map(|it| f16::from_le_bytes(it).to_f32()).collect(),
            DType::F32 => {
                Vec::from_iter(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes))
            }
        })
    }

    fn row_bytes(&self) -> usize {
        self.columns * self.dtype.size_in_bytes()
    }
}

fn read_header(path: &Path) -> io::Result<(HashMap<String, Value>, Range<u64>)> {
    let mut file = File::open(path)?;
    let file_size = file.metadata()?.len();
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    if length > LONGEST_HEADER || length + 8 > file_size {
        return Err(io::Error::other(
            "its header is not valid; a Git LFS pointer needs `git lfs pull`",
        ));
    }
    let entries = serde_json::from_reader(io::BufReader::new(file.take(length)))?;
    Ok((entries, length + 8..file_size))
}

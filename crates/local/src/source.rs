//! What a model's name stands for.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use sha2::{Digest, Sha256};
use toolmill_provider::ModelError;
use toolmill_text::{excerpt, hex};

use crate::{DEFAULT_MODEL, Result};

pub const CONFIG_FILE: &str = "config.json";
pub const TOKENIZER_FILE: &str = "tokenizer.json";
/// Not every model has this file.
pub const TEMPLATE_FILE: &str = "chat_template.jinja";
const SINGLE_WEIGHTS_FILE: &str = "model.safetensors";

/// Where a model's files come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Hub(Repo),
    Folder {
        path: PathBuf,
        /// Changes when the model's files do.
        fingerprint: String,
    },
}

/// A repository on the hub. Every part of its name is safe to use in a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repo {
    pub owner: String,
    pub name: String,
    pub revision: String,
}

#[derive(Clone, Debug)]
pub struct RemoteFile {
    pub name: String,
    pub size: u64,
    pub sha256: Option<String>,
}

struct Pinned {
    alias: &'static str,
    id: &'static str,
    revision: &'static str,
    /// In the order of their download.
    files: &'static [PinnedFile],
}

/// A file's name, size and SHA-256.
type PinnedFile = (&'static str, u64, &'static str);

const SMOLLM2_TOKENIZER: PinnedFile = (
    TOKENIZER_FILE,
    2_104_556,
    "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c",
);

const PINNED: [Pinned; 4] = [
    Pinned {
        alias: "granite-4.0-350m",
        id: DEFAULT_MODEL,
        revision: "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2",
        files: &[
            (
                CONFIG_FILE,
                1_764,
                "089690e22b9eafadcdd385afa5b6f3ea2446674ff5398c71df23be059d7c795d",
            ),
            (
                TEMPLATE_FILE,
                6_418,
                "9524df67b77a7b25a2dfee898f75b316a157eb9d855b51e32aeac79d7c8a83ce",
            ),
            (
                TOKENIZER_FILE,
                7_153_421,
                "e2bad66439538cb4d5a7580680932432ed9ece9d3b8577e675512bdf11599253",
            ),
            (
                SINGLE_WEIGHTS_FILE,
                704_786_224,
                "21bc1ccaf0eb6a8a503addd93cb7422df71129de0a641a5525e4a665813b6dfc",
            ),
        ],
    },
    Pinned {
        alias: "smollm2-1.7b",
        id: "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        revision: "31b70e2e869a7173562077fd711b654946d38674",
        files: &[
            (
                CONFIG_FILE,
                908,
                "994f50b16abb4ae00880baefe03c10260b5bd608d2bf586f7056ca05a534feea",
            ),
            SMOLLM2_TOKENIZER,
            (
                SINGLE_WEIGHTS_FILE,
                3_422_777_952,
                "f55217be716b6a997b97b9d8d7eb6fad02e00858f5010ec24f64603c3a98a0e8",
            ),
        ],
    },
    Pinned {
        alias: "smollm2-360m",
        id: "HuggingFaceTB/SmolLM2-360M-Instruct",
        revision: "a10cc1512eabd3dde888204e902eca88bddb4951",
        files: &[
            (
                CONFIG_FILE,
                846,
                "224f72354f10d617a359cc82ad15a3c96e866b9b2ffadb81997eeea9e88e22ee",
            ),
            SMOLLM2_TOKENIZER,
            (
                SINGLE_WEIGHTS_FILE,
                723_674_912,
                "e6bffe7435d7ddc10fd3b9a9efd429dafbacb1cb17015fb5562664e7532bf86e",
            ),
        ],
    },
    Pinned {
        alias: "smollm2-135m",
        id: "HuggingFaceTB/SmolLM2-135M-Instruct",
        revision: "12fd25f77366fa6b3b4b768ec3050bf629380bac",
        files: &[
            (
                CONFIG_FILE,
                861,
                "8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a",
            ),
            SMOLLM2_TOKENIZER,
            (
                SINGLE_WEIGHTS_FILE,
                269_060_552,
                "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
            ),
        ],
    },
];

impl Source {
    /// Resolves a model's name. A folder that exists wins over a repository of the same name.
    pub fn resolve(model: &str, base: &Path) -> Result<Self> {
        let model = Some(model.trim()).filter(|model| !model.is_empty());
        let model = model.unwrap_or(DEFAULT_MODEL);
        let path = base.join(model);
        if path.is_dir() {
            return Self::folder(&path).map_err(|error| {
                ModelError::new(format!(
                    "The model folder {} cannot be read: {error}. Check its permissions.",
                    path.display()
                ))
            });
        }
        Repo::parse(model).map(Self::Hub).ok_or_else(|| {
            ModelError::new(format!(
                "`{}` is not a model name, and there is no such folder in {}. Set `model` to {}, \
                 a Hugging Face repository (owner/name, or owner/name@revision), or a folder \
                 that holds {CONFIG_FILE}, {TOKENIZER_FILE} and .safetensors weights.",
                excerpt(model, 200),
                base.display(),
                PINNED.map(|pinned| pinned.alias).join(", "),
            ))
        })
    }

    fn folder(path: &Path) -> std::io::Result<Self> {
        let path = path.canonicalize()?;
        let mut names = weights_in(&path)?;
        names.extend([CONFIG_FILE, TOKENIZER_FILE, TEMPLATE_FILE].map(str::to_owned));
        let stamp = |name: &String| {
            let metadata = path.join(name).metadata().ok()?;
            let modified = metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
            let size = metadata.len();
            let nanos = modified.as_nanos();
            Some(format!("{name} {size} {nanos}\n"))
        };
        let stamps: String = names.iter().filter_map(stamp).collect();
        let fingerprint = short_hash(stamps.as_bytes());
        Ok(Self::Folder { path, fingerprint })
    }

    /// The model's own folder within the cache of models.
    pub fn cache_folder(&self) -> PathBuf {
        match self {
            Self::Hub(repo) => {
                let revision = repo.revision.replace('/', "+");
                Path::new(&repo.owner).join(format!("{}@{revision}", repo.name))
            }
            // No owner's name starts with an underscore.
            Self::Folder { path, .. } => {
                Path::new("_folders").join(short_hash(path.as_os_str().as_encoded_bytes()))
            }
        }
    }

    /// The name of the quantised file in that folder.
    pub fn cache_file(&self) -> String {
        match self {
            Self::Hub(_) => "q8_0.gguf".to_owned(),
            Self::Folder { fingerprint, .. } => format!("q8_0-{fingerprint}.gguf"),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hub(repo) => formatter.write_str(&repo.id()),
            Self::Folder { path, .. } => path.display().fmt(formatter),
        }
    }
}

impl Repo {
    fn parse(model: &str) -> Option<Self> {
        let (id, revision) = match model.split_once('@') {
            Some((id, revision)) => (id, Some(revision)),
            None => (model, None),
        };
        let pinned = PINNED.iter().find(|known| {
            known.alias.eq_ignore_ascii_case(id) || known.id.eq_ignore_ascii_case(id)
        });
        let (owner, name) = pinned.map_or(id, |pinned| pinned.id).split_once('/')?;
        let revision = revision.unwrap_or(pinned.map_or("main", |pinned| pinned.revision));
        let mut parts = [owner, name].into_iter().chain(revision.split('/'));
        parts.all(is_plain_name).then(|| Self {
            owner: owner.to_owned(),
            name: name.to_owned(),
            revision: revision.to_owned(),
        })
    }

    pub fn id(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }

    /// The files of a model whose checksums are built in, so that no hub has to be trusted.
    pub fn pinned_files(&self) -> Option<Vec<RemoteFile>> {
        let is_this = |pinned: &&Pinned| pinned.id == self.id() && pinned.revision == self.revision;
        let pinned = PINNED.iter().find(is_this)?;
        let remote = |&(name, size, sha256): &PinnedFile| RemoteFile {
            name: name.to_owned(),
            size,
            sha256: Some(sha256.to_owned()),
        };
        Some(pinned.files.iter().map(remote).collect())
    }
}

/// Whether `name` is one component of a path on every platform, and neither `.` nor `..`.
pub fn is_plain_name(name: &str) -> bool {
    name.len() <= 96
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && !name.contains(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c))
}

/// The weights among a model's files. Some models hold a second copy in another layout.
pub fn choose_weights(mut names: Vec<String>) -> Vec<String> {
    names.retain(|name| name.ends_with(".safetensors") && !name.starts_with('.'));
    if names.iter().any(|name| name == SINGLE_WEIGHTS_FILE) {
        names.retain(|name| name == SINGLE_WEIGHTS_FILE);
    } else if names.iter().any(|name| name.starts_with("model-")) {
        names.retain(|name| name.starts_with("model-"));
    }
    names.sort();
    names
}

pub fn weights_in(folder: &Path) -> std::io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in folder.read_dir()? {
        names.extend(entry?.file_name().into_string());
    }
    Ok(choose_weights(names))
}

fn short_hash(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes)[..8])
}

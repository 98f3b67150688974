//! Where models come from and where they are kept.

use std::path::PathBuf;

use etcetera::BaseStrategy;
use toolmill_provider::ModelError;

use crate::Result;

const DEFAULT_HUB: &str = "https://huggingface.co";

#[derive(Clone)]
pub struct Settings {
    /// The base URL of a Hugging Face hub.
    pub hub: String,
    pub token: Option<String>,
    /// Forbids every request to the hub.
    pub offline: bool,
    /// Models go under `models/` in this folder.
    pub cache_dir: PathBuf,
}

impl Settings {
    pub(crate) fn from_env() -> Result<Self> {
        let cache_dir = match std::env::var_os("TM_CACHE_DIR").filter(|dir| !dir.is_empty()) {
            Some(dir) => PathBuf::from(dir),
            None => user_cache_dir()?,
        };
        let is_on = |value: String| matches!(&*value.to_lowercase(), "1" | "true" | "yes" | "on");
        Ok(Self {
            hub: variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_HUB.to_owned()),
            token: variable("HF_TOKEN"),
            offline: variable("HF_HUB_OFFLINE").is_some_and(is_on),
            cache_dir,
        })
    }
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn user_cache_dir() -> Result<PathBuf> {
    let platform = etcetera::base_strategy::choose_native_strategy().map_err(|_| {
        ModelError::new("There is no home folder to keep models in. Set TM_CACHE_DIR to a folder.")
    })?;
    Ok(platform.cache_dir().join("toolmill"))
}

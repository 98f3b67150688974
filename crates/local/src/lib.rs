//! Internal to Toolmill: the embedded model.
//!
//! A model's name becomes a [`source`], which the [`cache`] downloads and quantises once. The
//! [`engine`] runs its [`network`]. A [`reply`]'s tool calls are held to the form that [`calls`]
//! reads. Granite gets its prompt from its own [`template`], and a ChatML model from [`prompt`].

mod cache;
pub mod calls;
mod config;
mod download;
mod engine;
mod examples;
mod gguf;
mod hub;
mod network;
pub mod prompt;
mod quantise;
mod reply;
mod safetensors;
mod sampling;
mod settings;
mod source;
mod template;
mod vocabulary;
mod worker;

use std::path::Path;
use std::sync::Arc;

use tokio::sync::Mutex;
use toolmill_provider::{ModelError, ModelReply, ModelRequest};
use toolmill_trace::Tracer;
use toolmill_transport::Transport;

pub use settings::Settings;
pub use toolmill_provider::DEFAULT_LOCAL_MODEL as DEFAULT_MODEL;

use crate::cache::CacheEntry;
use crate::engine::Engine;
use crate::reply::OwnedRequest;
use crate::source::Source;

type Result<T, E = ModelError> = std::result::Result<T, E>;

/// Keeps the model that was last used in memory, and runs one generation at a time.
#[derive(Default)]
pub struct LocalModels {
    /// The settings, or `None` to read them from the environment.
    settings: Option<Settings>,
    loaded: Arc<Mutex<Option<(Source, Engine)>>>,
}

impl LocalModels {
    /// Models that take nothing from the environment.
    pub fn with_settings(settings: Settings) -> Self {
        Self {
            settings: Some(settings),
            ..Self::default()
        }
    }

    /// Answers `request`, fetching its model first if need be. Dropping the future stops the work.
    ///
    /// A relative folder in `request.model` is resolved against `base`. `on_text` gets the answer's
    /// words as they are written.
    pub async fn complete(
        &self,
        request: ModelRequest<'_>,
        base: &Path,
        transport: &Transport,
        tracer: &Tracer,
        on_text: &(dyn Fn(&str) + Send + Sync),
    ) -> Result<ModelReply> {
        let source = Source::resolve(request.model, base)?;
        let mut slot = self.loaded.clone().lock_owned().await;
        // Another model is dropped first, as memory may not hold two.
        let engine = match slot.take().filter(|(loaded, _)| *loaded == source) {
            Some((_, engine)) => engine,
            None => {
                let settings = self.settings.clone().map_or_else(Settings::from_env, Ok)?;
                CacheEntry::new(&source, &settings, tracer)
                    .load(transport)
                    .await?
            }
        };
        let owned = OwnedRequest::from(request);
        // The thread owns the lock, so the next call also waits for a cancelled one to stop.
        worker::run(tracer, on_text, move |reporter| {
            let (_, engine) = slot.insert((source, engine));
            owned.reply(engine, reporter)
        })
        .await
    }
}

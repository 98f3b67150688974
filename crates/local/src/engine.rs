//! A loaded model: reads a prompt and picks tokens, remembering the starts of recent prompts.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use candle_core::quantized::gguf_file;
use candle_core::{Device, Tensor};
use candle_transformers::generation::LogitsProcessor;
use candle_transformers::models::quantized_llama::{MAX_SEQ_LEN, ModelWeights};
use toolmill_provider::{ModelError, Sampling};

use crate::vocabulary::{Encoded, Vocabulary};
use crate::worker::{Progress, Reporter};
use crate::{Result, gguf};

/// Tokens read between two checks for cancellation.
const CHUNK: usize = 64;
/// The number of unread tokens above which reading a prompt takes long enough to show progress.
const LONG_READ: usize = 256;
/// The most tokens that are remembered. Each takes 384 KiB in the default model.
const MOST_REMEMBERED_TOKENS: usize = 4096;
const MOST_REMEMBERED_STARTS: usize = 8;

pub struct Engine {
    pub vocabulary: Vocabulary,
    /// The most tokens that a prompt and its reply may have together.
    pub context: usize,
    blank: State,
    /// The states after recent prompts. The most recently used comes last.
    remembered: Vec<State>,
}

/// The model after reading `tokens`. Clones share the weights and the tensors read so far.
#[derive(Clone)]
struct State {
    weights: ModelWeights,
    tokens: Vec<u32>,
}

/// A reply that is being generated, token by token.
pub struct Generation {
    state: State,
    unread: Vec<u32>,
    sampler: LogitsProcessor,
    /// The part of the prompt that did not have to be read again.
    pub cached_tokens: usize,
}

impl Engine {
    pub fn load(path: &Path) -> Result<Self> {
        Self::from_gguf(path).map_err(|error| {
            ModelError::new(format!(
                "{} cannot be loaded: {error}. Delete it to have it made again.",
                path.display()
            ))
        })
    }

    fn from_gguf(path: &Path) -> Result<Self, Box<dyn std::error::Error>> {
        let mut file = BufReader::new(File::open(path)?);
        let content = gguf_file::Content::read(&mut file)?;
        let metadata = |key| content.metadata.get(key).ok_or(format!("it lacks {key}"));
        let vocabulary = Vocabulary::parse(metadata(gguf::TOKENIZER_KEY)?.to_string()?)?;
        let context = MAX_SEQ_LEN.min(metadata(gguf::CONTEXT_KEY)?.to_u32()? as usize);
        Ok(Self {
            vocabulary,
            context,
            blank: State {
                weights: ModelWeights::from_gguf(content, &mut file, &Device::Cpu)?,
                tokens: Vec::new(),
            },
            remembered: Vec::new(),
        })
    }

    pub fn start(
        &mut self,
        prompt: &Encoded,
        sampling: &Sampling,
        reporter: &Reporter,
    ) -> Result<Generation> {
        let [_, closed_turns] = prompt.shared_starts;
        let mut state = self.recall(&prompt.tokens[..closed_turns]);
        let cached_tokens = state.tokens.len();
        let to_read = closed_turns - cached_tokens;
        let mut progress = Progress::of_items("Reading the prompt".to_owned(), to_read as u64);
        for end in prompt.shared_starts {
            let Some(unread @ [_, ..]) = prompt.tokens.get(state.tokens.len()..end) else {
                continue;
            };
            for chunk in unread.chunks(CHUNK) {
                reporter.check_cancelled()?;
                state.read(chunk)?;
                if to_read > LONG_READ {
                    let done = state.tokens.len() - cached_tokens;
                    progress.show(done as u64, |event| reporter.emit(event));
                }
            }
            self.remember(state.clone());
        }
        let seed = getrandom::u64().unwrap_or_default();
        Ok(Generation {
            state,
            unread: prompt.tokens[closed_turns..].to_vec(),
            sampler: LogitsProcessor::new(seed, sampling.temperature, sampling.top_p),
            cached_tokens,
        })
    }

    /// The state that has read the most of `tokens`, and nothing else.
    fn recall(&mut self, tokens: &[u32]) -> State {
        let is_start = |state: &State| tokens.starts_with(&state.tokens);
        // The shortest start is the one most widely shared, so it is to be forgotten last.
        self.remembered
            .sort_by_key(|state| is_start(state).then(|| usize::MAX - state.tokens.len()));
        let longest = self.remembered.iter().find(|state| is_start(state));
        longest.unwrap_or(&self.blank).clone()
    }

    fn remember(&mut self, state: State) {
        let is_own_start = |old: &State| state.tokens.starts_with(&old.tokens);
        let place = self.remembered.iter().position(is_own_start);
        let place = place.unwrap_or(self.remembered.len());
        self.remembered.insert(place, state);
        let tokens =
            |states: &[State]| states.iter().map(|state| state.tokens.len()).sum::<usize>();
        while self.remembered.len() > MOST_REMEMBERED_STARTS
            || tokens(&self.remembered) > MOST_REMEMBERED_TOKENS
        {
            self.remembered.remove(0);
        }
    }
}

impl State {
    /// Returns the scores of every token as the next one.
    fn read(&mut self, tokens: &[u32]) -> Result<Tensor> {
        let scores = Tensor::from_slice(tokens, (1, tokens.len()), &Device::Cpu)
            .and_then(|input| self.weights.forward(&input, self.tokens.len()))
            .and_then(|scores| scores.squeeze(0))
            .map_err(failure)?;
        self.tokens.extend(tokens);
        Ok(scores)
    }
}

impl Generation {
    /// The model's next token or, if `allows` refuses that, the likeliest one that it accepts.
    pub fn next_token(&mut self, mut allows: impl FnMut(u32) -> Result<bool>) -> Result<u32> {
        let scores = self.state.read(&self.unread)?;
        let sum = scores.sum_all().and_then(|sum| sum.to_scalar::<f32>());
        if !sum.map_err(failure)?.is_finite() {
            return Err(failure("its weights give scores that are not numbers"));
        }
        let mut token = self.sampler.sample(&scores).map_err(failure)?;
        if !allows(token)? {
            token = likeliest(&scores, allows)?;
        }
        self.unread = vec![token];
        Ok(token)
    }
}

/// The token with the highest score among those that `allows` accepts.
fn likeliest(scores: &Tensor, mut allows: impl FnMut(u32) -> Result<bool>) -> Result<u32> {
    let ranked = scores.arg_sort_last_dim(false).map_err(failure)?;
    for token in ranked.to_vec1().map_err(failure)? {
        if allows(token)? {
            return Ok(token);
        }
    }
    Err(failure("none of its tokens can continue the tool call"))
}

pub fn failure(cause: impl std::fmt::Display) -> ModelError {
    ModelError::new(format!(
        "The embedded model failed: {cause}. Use another model, or another provider."
    ))
}

//! A loaded model: reads a prompt and picks tokens, remembering what it has read lately.

use std::path::Path;

use toolmill_provider::{ModelError, Sampling};

use crate::gguf::GgufReader;
use crate::network::{Network, Sequence};
use crate::vocabulary::Vocabulary;
use crate::worker::{Progress, Reporter};
use crate::{Result, sampling};

/// Tokens read between two checks for cancellation.
const CHUNK: usize = 128;
/// The number of unread tokens above which reading a prompt takes long enough to show progress.
const LONG_READ: usize = 512;
/// A model may allow more, but the time to read a prompt grows with the square of its length.
const LONGEST_CONTEXT: usize = 8192;
/// The most tokens that are remembered beside the latest prompt and its reply.
const MOST_REMEMBERED_TOKENS: usize = 4096;
const MOST_REMEMBERED_SEQUENCES: usize = 8;

pub struct Engine {
    pub vocabulary: Vocabulary,
    /// The most tokens that a prompt and its reply may have together.
    pub context: usize,
    network: Network,
    current: Sequence,
    /// Earlier prompts with their replies. The most recent comes last.
    remembered: Vec<Sequence>,
    /// The token that follows `current`, which is read when the next is wanted.
    unread: u32,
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
        let file = GgufReader::open(path)?;
        let tokenizer = file.tokenizer()?;
        let (vocabulary, network) = rayon::join(
            || Vocabulary::parse(tokenizer, file.chat_template()),
            || Network::load(&file),
        );
        let network = network?;
        Ok(Self {
            vocabulary: vocabulary?,
            context: network.shape.context.min(LONGEST_CONTEXT),
            network,
            current: Sequence::default(),
            remembered: Vec::new(),
            unread: 0,
        })
    }

    /// Reads `prompt`, and returns how many of its tokens did not have to be read again.
    pub fn start(&mut self, prompt: &[u32], reporter: &Reporter) -> Result<usize> {
        let Some((last, prompt)) = prompt.split_last() else {
            return Err(failure("its chat template gives an empty prompt"));
        };
        self.recall(prompt);
        self.unread = *last;
        let cached = self.current.tokens.len();
        let to_read = prompt.len() - cached;
        let mut progress = Progress::of_items("Reading the prompt".to_owned(), to_read as u64);
        for chunk in prompt[cached..].chunks(CHUNK) {
            reporter.check_cancelled()?;
            self.read(chunk)?;
            if to_read > LONG_READ {
                let done = self.current.tokens.len() - cached;
                progress.show(done as u64, |event| reporter.emit(event));
            }
        }
        Ok(cached)
    }

    /// Whether the context has room for another token.
    pub fn has_room(&self) -> bool {
        self.current.tokens.len() + 1 < self.context
    }

    /// The model's next token or, if `allows` refuses that, the likeliest one that it accepts.
    pub fn next_token(
        &mut self,
        settings: &Sampling,
        mut allows: impl FnMut(&Vocabulary, u32) -> Result<bool>,
    ) -> Result<u32> {
        let state = self.read(&[self.unread])?;
        let scores = self.network.scores(&state).map_err(failure)?;
        if !scores.iter().all(|score| score.is_finite()) {
            return Err(failure("its weights give scores that are not numbers"));
        }
        let others = std::iter::once_with(|| sampling::ranked(&scores)).flatten();
        for token in std::iter::once(sampling::choose(&scores, settings)).chain(others) {
            if allows(&self.vocabulary, token)? {
                self.unread = token;
                return Ok(token);
            }
        }
        Err(failure("none of its tokens can continue the tool call"))
    }

    fn read(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        // A sequence that was left half read must not be used again.
        let mut sequence = std::mem::take(&mut self.current);
        let state = self.network.read(&mut sequence, tokens).map_err(failure)?;
        self.current = sequence;
        Ok(state)
    }

    /// Makes the current sequence the longest start of `prompt` that has been read before.
    fn recall(&mut self, prompt: &[u32]) {
        self.remembered.push(std::mem::take(&mut self.current));
        let shared = |sequence: &Sequence| {
            let pairs = sequence.tokens.iter().zip(prompt);
            pairs.take_while(|(old, new)| old == new).count()
        };
        let lengths = self.remembered.iter().map(shared).enumerate();
        let (index, length) = lengths.max_by_key(|it| it.1).unwrap_or_default();
        let is_too_long = |sequence: &Sequence| sequence.tokens.len() > MOST_REMEMBERED_TOKENS;
        let best = &self.remembered[index];
        if length == best.tokens.len() || is_too_long(best) {
            self.current = self.remembered.remove(index);
            self.network.truncate(&mut self.current, length);
        } else {
            self.current = self.network.start_of(best, length);
        }
        self.remembered.retain(|sequence| !is_too_long(sequence));
        let tokens = |all: &[Sequence]| all.iter().map(|it| it.tokens.len()).sum::<usize>();
        while self.remembered.len() > MOST_REMEMBERED_SEQUENCES
            || tokens(&self.remembered) > MOST_REMEMBERED_TOKENS
        {
            self.remembered.remove(0);
        }
    }
}

pub fn failure(cause: impl std::fmt::Display) -> ModelError {
    ModelError::new(format!(
        "The embedded model failed: {cause}. Use another model, or another provider."
    ))
}

//! Text to tokens and back, in the ChatML format.

use std::collections::HashSet;

use tokenizers::Tokenizer;

use crate::Result;
use crate::engine::failure;
use crate::prompt::{Prompt, Speaker};
use crate::source::TOKENIZER_FILE;

const TURN_START: &str = "<|im_start|>";
const TURN_END: &str = "<|im_end|>";

pub struct Vocabulary {
    tokenizer: Tokenizer,
    turn_start: u32,
    turn_end: u32,
    control_tokens: HashSet<u32>,
}

pub struct Encoded {
    pub tokens: Vec<u32>,
    /// Lengths, in rising order, of starts that later prompts are likely to share.
    pub shared_starts: [usize; 2],
}

impl Vocabulary {
    pub fn parse(json: &str) -> Result<Self, String> {
        let invalid = |error| format!("its {TOKENIZER_FILE} is not valid ({error})");
        let mut tokenizer = Tokenizer::from_bytes(json).map_err(invalid)?;
        tokenizer
            .with_padding(None)
            .with_truncation(None)
            .map_err(invalid)?;
        // Despite its name, this makes a control token that is spelled in text stay text.
        tokenizer.set_encode_special_tokens(true);
        let added = tokenizer.get_added_tokens_decoder();
        let control = || added.iter().filter(|(_, token)| token.special);
        let marker = |spelling: &str| {
            let found = control().find(|(_, token)| token.content == spelling);
            found.map(|(id, _)| *id).ok_or_else(|| {
                format!(
                    "its tokenizer lacks the special token {spelling}, so it is not a ChatML model"
                )
            })
        };
        Ok(Self {
            turn_start: marker(TURN_START)?,
            turn_end: marker(TURN_END)?,
            control_tokens: control().map(|(id, _)| *id).collect(),
            tokenizer,
        })
    }

    pub fn size(&self) -> usize {
        self.tokenizer.get_vocab_size(true)
    }

    /// Whether `token` stands for text. Any other ends the model's turn.
    pub fn is_text(&self, token: u32) -> bool {
        !self.control_tokens.contains(&token) && self.tokenizer.id_to_token(token).is_some()
    }

    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(tokens, true).map_err(failure)
    }

    pub fn encode(&self, prompt: &Prompt) -> Result<Encoded> {
        let mut tokens = Vec::new();
        let mut preamble_length = 0;
        for (index, turn) in prompt.turns.iter().enumerate() {
            self.open_turn(turn.speaker, &turn.text, &mut tokens)?;
            tokens.push(self.turn_end);
            self.append("\n", &mut tokens)?;
            if index < prompt.preamble_turns {
                preamble_length = tokens.len();
            }
        }
        let shared_starts = [preamble_length, tokens.len()];
        self.open_turn(Speaker::Assistant, prompt.opening, &mut tokens)?;
        Ok(Encoded {
            tokens,
            shared_starts,
        })
    }

    fn open_turn(&self, speaker: Speaker, text: &str, tokens: &mut Vec<u32>) -> Result<()> {
        let role = match speaker {
            Speaker::System => "system",
            Speaker::User => "user",
            Speaker::Assistant => "assistant",
        };
        tokens.push(self.turn_start);
        self.append(&format!("{role}\n{text}"), tokens)
    }

    fn append(&self, text: &str, tokens: &mut Vec<u32>) -> Result<()> {
        let encoding = self.tokenizer.encode_fast(text, false).map_err(failure)?;
        tokens.extend(encoding.get_ids());
        Ok(())
    }
}

//! Text to tokens and back. Only a prompt's own markup becomes control tokens.

use std::collections::HashMap;

use tokenizers::{AddedToken, Tokenizer};

use crate::Result;
use crate::calls::{CALL_END, CALL_START};
use crate::engine::failure;
use crate::prompt::{Piece, TURN_END, TURN_START};
use crate::source::{TEMPLATE_FILE, TOKENIZER_FILE};
use crate::template::ChatTemplate;

pub struct Vocabulary {
    /// The model's own format, if it has tokens for tool calls. Without one, prompts are ChatML.
    pub template: Option<ChatTemplate>,
    tokenizer: Tokenizer,
    /// The control tokens by their spelling.
    control: HashMap<String, u32>,
}

impl Vocabulary {
    pub fn parse(json: &str, template: Option<&str>) -> Result<Self, String> {
        let invalid = |error| format!("its {TOKENIZER_FILE} is not valid ({error})");
        let mut tokenizer = Tokenizer::from_bytes(json).map_err(invalid)?;
        tokenizer
            .with_padding(None)
            .with_truncation(None)
            .map_err(invalid)?;
        let added = tokenizer.get_added_tokens_decoder();
        let has = |spelling: &str| added.values().any(|token| token.content == spelling);
        let template = template.filter(|_| has(CALL_START) && has(CALL_END));
        if template.is_none() && !(has(TURN_START) && has(TURN_END)) {
            return Err(format!(
                "it is not a ChatML model, and has no {TEMPLATE_FILE} with {CALL_START} tokens"
            ));
        }
        // Models leave such tags as <tool_response> unmarked, and a tool's result could forge them.
        let is_tag = |text: &str| text.starts_with('<') && text.ends_with('>');
        let control = added
            .into_iter()
            .filter(|(_, token)| token.special || is_tag(&token.content));
        let control: HashMap<_, _> = control.map(|(id, token)| (token.content, id)).collect();
        let marked = control.keys().map(|text| AddedToken::from(text, true));
        tokenizer.add_special_tokens(marked).map_err(invalid)?;
        // Despite its name, this makes a control token that is spelled in text stay text.
        tokenizer.set_encode_special_tokens(true);
        let template = template.map(|source| ChatTemplate::parse(source, control.keys()));
        Ok(Self {
            template: template.transpose()?,
            tokenizer,
            control,
        })
    }

    /// One more than the highest token.
    pub fn size(&self) -> usize {
        let tokens = self.tokenizer.get_vocab(true).into_values();
        tokens.max().map_or(0, |highest| highest as usize + 1)
    }

    /// Whether `token` stands for text.
    pub fn is_text(&self, token: u32) -> bool {
        let spelling = self.tokenizer.id_to_token(token);
        spelling.is_some_and(|spelling| !self.control.contains_key(&spelling))
    }

    pub fn is_control(&self, token: u32, spelling: &str) -> bool {
        self.control.get(spelling) == Some(&token)
    }

    /// The text of `tokens`, in which control tokens are spelled out.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(tokens, false).map_err(failure)
    }

    pub fn encode(&self, prompt: &[Piece]) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        for piece in prompt {
            match piece {
                Piece::Control(spelling) => tokens.extend(self.control.get(spelling)),
                Piece::Text(text) => {
                    let encoding = self.tokenizer.encode_fast(&**text, false);
                    tokens.extend(encoding.map_err(failure)?.get_ids());
                }
            }
        }
        Ok(tokens)
    }
}

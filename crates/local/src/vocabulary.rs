//! Text to tokens and back. Only a prompt's own markup becomes control tokens.

use std::collections::{HashMap, HashSet};

use tokenizers::{AddedToken, Tokenizer};

use crate::Result;
use crate::engine::failure;
use crate::prompt::{Piece, TURN_END, TURN_START};
use crate::source::{TEMPLATE_FILE, TOKENIZER_FILE};
use crate::template::ChatTemplate;

const GRANITE_MARKER: &str = "<|end_of_role|>";

pub struct Vocabulary {
    /// The format of a Granite model. Without one, prompts are ChatML.
    pub template: Option<ChatTemplate>,
    tokenizer: Tokenizer,
    /// The control tokens by their spelling.
    control: HashMap<String, u32>,
    /// The control tokens that end the model's turn. It may write the others as text.
    endings: HashSet<u32>,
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
        let is_chatml = has(TURN_START) && has(TURN_END);
        let template = template.filter(|_| !is_chatml && has(GRANITE_MARKER));
        if !is_chatml && template.is_none() {
            return Err(format!(
                "it is not a ChatML model, nor a Granite model with a {TEMPLATE_FILE}"
            ));
        }
        // Granite also marks such ordinary tags as <schema> special.
        let is_ending = |it: &AddedToken| it.special && (is_chatml || it.content.starts_with("<|"));
        let endings = added.iter().filter(|(_, token)| is_ending(token));
        let endings = endings.map(|(id, _)| *id).collect();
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
            endings,
        })
    }

    /// One more than the highest token.
    pub fn size(&self) -> usize {
        let tokens = self.tokenizer.get_vocab(true).into_values();
        tokens.max().map_or(0, |highest| highest as usize + 1)
    }

    pub fn ends_turn(&self, token: u32) -> bool {
        self.endings.contains(&token) || self.tokenizer.id_to_token(token).is_none()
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

//! One reply: words, tool calls or both.

use serde_json::Value;
use toolmill_provider::{ModelError, ModelReply, ModelRequest, Sampling, ToolSpec};
use toolmill_text::human_bytes;
use toolmill_trace::{CallRequest, Event, Message, Role, Stop, Usage};

use crate::Result;
use crate::calls::{self, CALL_START, END_OF_TURN, ParseError};
use crate::engine::Engine;
use crate::prompt::{Conversation, Piece};
use crate::vocabulary::Vocabulary;
use crate::worker::Reporter;

const DEFAULT_OUTPUT_TOKENS: usize = 512;
/// The fewest bytes that a tool result is cut to.
const SHORTEST_RESULT: usize = 128;
/// The most bytes for each token of context. Longer text is not worth encoding to find out whether
/// it fits.
const LONGEST_TOKEN: usize = 32;

/// A request that a thread can own.
pub struct OwnedRequest {
    system: String,
    messages: Vec<Message>,
    tools: Vec<ToolSpec>,
    sampling: Sampling,
}

impl From<ModelRequest<'_>> for OwnedRequest {
    fn from(request: ModelRequest<'_>) -> Self {
        let as_text = |message: &Message| Message {
            content: message.labelled_text(false),
            ..message.clone()
        };
        Self {
            system: request.system.to_owned(),
            messages: request.messages.iter().map(as_text).collect(),
            tools: request.tools.to_vec(),
            sampling: request.sampling.clone(),
        }
    }
}

impl OwnedRequest {
    pub fn reply(&self, engine: &mut Engine, reporter: &Reporter) -> Result<ModelReply> {
        let asked = self.sampling.max_output_tokens;
        let mut writer = ReplyWriter {
            request: self,
            engine,
            reporter,
            usage: Usage::default(),
            tokens_left: asked.map_or(DEFAULT_OUTPUT_TOKENS, |most| most as usize),
        };
        let outcome = writer.message();
        let usage = writer.usage;
        let (message, stop) = outcome.map_err(|error| ModelError { usage, ..error })?;
        Ok(ModelReply {
            message,
            stop,
            usage,
        })
    }
}

struct ReplyWriter<'a> {
    request: &'a OwnedRequest,
    engine: &'a mut Engine,
    reporter: &'a Reporter,
    usage: Usage,
    tokens_left: usize,
}

type ReadCalls = fn(&str, &[ToolSpec]) -> Result<Vec<CallRequest>, ParseError>;

/// Why a model has stopped writing words.
enum Ending {
    Turn,
    Limit,
    /// It has begun a call, with this token.
    Call(u32),
}

impl<'a> ReplyWriter<'a> {
    fn message(&mut self) -> Result<(Message, Stop)> {
        let prompt = match &self.engine.vocabulary.template {
            Some(template) => self.fit(|conversation| template.render(conversation))?,
            None => {
                let calls = self.first_round_of_calls()?;
                if calls.as_ref().is_none_or(|calls| !calls.is_empty()) {
                    return Ok(with_calls("", calls));
                }
                self.fit(|conversation| Ok(conversation.for_words().in_chatml()))?
            }
        };
        self.start(&prompt)?;
        let (text, ending) = self.words()?;
        Ok(match ending {
            Ending::Turn => (Message::assistant(text, Vec::new()), Stop::Complete),
            Ending::Limit => (Message::assistant(text, Vec::new()), Stop::Length),
            Ending::Call(token) => with_calls(&text, self.calls(vec![token], calls::read_tagged)?),
        })
    }

    /// Asks a ChatML model for its calls. It is not asked again after their results, since it
    /// would repeat them.
    fn first_round_of_calls(&mut self) -> Result<Option<Vec<CallRequest>>> {
        let last = self.request.messages.last();
        if self.request.tools.is_empty() || last.is_none_or(|last| last.role != Role::User) {
            return Ok(Some(Vec::new()));
        }
        let prompt = self.fit(|conversation| Ok(conversation.for_calls().in_chatml()))?;
        self.start(&prompt)?;
        self.calls(Vec::new(), calls::read)
    }

    /// Has the model go on from `written` until `read` finds whole calls there. It is `None` if they
    /// were cut off, since half of a call must not run.
    fn calls(
        &mut self,
        mut written: Vec<u32>,
        read: ReadCalls,
    ) -> Result<Option<Vec<CallRequest>>> {
        let request = self.request;
        while self.has_room() {
            let mut parsed = Err(ParseError::Invalid);
            let token = self
                .engine
                .next_token(&request.sampling, |vocabulary, token| {
                    self.reporter.check_cancelled()?;
                    let text = if vocabulary.ends_turn(token) {
                        vocabulary.decode(&written)? + END_OF_TURN
                    } else {
                        vocabulary.decode(&[&written[..], &[token]].concat())?
                    };
                    parsed = read(&text, &request.tools);
                    Ok(parsed != Err(ParseError::Invalid))
                })?;
            written.push(token);
            self.count_token();
            if let Ok(calls) = parsed {
                return Ok(Some(calls));
            }
        }
        Ok(None)
    }

    fn words(&mut self) -> Result<(String, Ending)> {
        let request = self.request;
        let has_tools = !request.tools.is_empty();
        let can_call = has_tools && self.engine.vocabulary.template.is_some();
        let opening = opening_of(request.sampling.output_schema.as_ref());
        let mut written = Vec::new();
        let mut text = String::new();
        let mut shown = 0;
        let mut ending = Ending::Limit;
        while self.has_room() {
            let mut is_first_choice = true;
            let allows = |vocabulary: &Vocabulary, token| {
                self.reporter.check_cancelled()?;
                // A model that meant to write words must not be pushed into a call.
                let may_call = std::mem::take(&mut is_first_choice) && can_call;
                if vocabulary.is_control(token, CALL_START) {
                    return Ok(may_call);
                }
                if vocabulary.ends_turn(token) {
                    return Ok(opening.is_empty() || !written.is_empty());
                }
                let longer = vocabulary.decode(&[&written[..], &[token]].concat())?;
                // A call that is spelled out here would never run, yet would read as if it had.
                let spells_call = has_tools && longer.contains("<tool_");
                let is_allowed = longer.starts_with(opening) && !spells_call;
                if is_allowed {
                    text = longer;
                }
                Ok(is_allowed)
            };
            let token = self.engine.next_token(&request.sampling, allows)?;
            self.count_token();
            if self.engine.vocabulary.is_control(token, CALL_START) {
                ending = Ending::Call(token);
                break;
            }
            if self.engine.vocabulary.ends_turn(token) {
                ending = Ending::Turn;
                break;
            }
            written.push(token);
            // A character that spans tokens is held back until it is whole.
            let whole = text.trim_end_matches(char::REPLACEMENT_CHARACTER);
            self.show(whole, &mut shown);
        }
        self.show(&text, &mut shown);
        Ok((text, ending))
    }

    fn show(&self, text: &str, shown: &mut usize) {
        if let Some(fresh) = text.get(*shown..).filter(|fresh| !fresh.is_empty()) {
            self.reporter.text(fresh);
            *shown = text.len();
        }
    }

    fn count_token(&mut self) {
        self.usage += Usage::new(0, 1);
        self.tokens_left -= 1;
    }

    fn has_room(&self) -> bool {
        self.tokens_left > 0 && self.engine.has_room()
    }

    fn start(&mut self, prompt: &[u32]) -> Result<()> {
        let cached_tokens = self.engine.start(prompt, self.reporter)?;
        self.usage += Usage {
            cached_tokens: cached_tokens as u64,
            ..Usage::new(prompt.len() as u64, 0)
        };
        Ok(())
    }

    /// The prompt, with tool results cut as far as it takes to leave room for a reply.
    fn fit(&self, build: impl Fn(&Conversation<'a>) -> Result<Vec<Piece>>) -> Result<Vec<u32>> {
        let messages = &self.request.messages;
        let context = self.engine.context;
        let budget = context - self.tokens_left.min(context / 8);
        let results = messages.iter().filter(|message| message.role == Role::Tool);
        let sizes = results.map(|result| result.content.len());
        let longest_result = sizes.max().unwrap_or(0);
        let mut result_limit = longest_result.min(context * LONGEST_TOKEN / 4);
        loop {
            let prompt = build(&Conversation {
                system: &self.request.system,
                messages,
                tools: &self.request.tools,
                output_schema: self.request.sampling.output_schema.as_ref(),
                result_limit,
            })?;
            let size = |(Piece::Text(text) | Piece::Control(text)): &Piece| text.len();
            let bytes: usize = prompt.iter().map(size).sum();
            let mut tokens = bytes / 4;
            if bytes <= context * LONGEST_TOKEN {
                let encoded = self.engine.vocabulary.encode(&prompt)?;
                tokens = encoded.len();
                if tokens <= budget {
                    if result_limit < longest_result {
                        self.reporter.emit(Event::Notice(format!(
                            "Tool results were cut to {} to fit the model's {context} tokens.",
                            human_bytes(result_limit as u64)
                        )));
                    }
                    return Ok(encoded);
                }
            }
            if result_limit <= SHORTEST_RESULT {
                let error = ModelError::new(format!(
                    "The prompt takes about {tokens} tokens, and the embedded model has room for \
                     {budget} beside its reply. Start a new chat, shorten the message or the \
                     system prompt, give the agent fewer tools, or use another provider."
                ));
                return Err(ModelError {
                    is_overflow: true,
                    ..error
                });
            }
            let share = (budget as f64 / tokens as f64).min(1.0) * 0.95;
            result_limit = SHORTEST_RESULT.max((result_limit as f64 * share) as usize);
        }
    }
}

/// A reply that ends with `calls`, or that was cut off among them.
fn with_calls(text: &str, calls: Option<Vec<CallRequest>>) -> (Message, Stop) {
    match calls {
        Some(calls) => (Message::assistant(text, calls), Stop::Complete),
        None => (Message::assistant(text, Vec::new()), Stop::Length),
    }
}

/// How an answer must begin. Left to itself, a small model reports a tool's result in prose.
fn opening_of(output_schema: Option<&Value>) -> &'static str {
    match output_schema.and_then(|schema| schema["type"].as_str()) {
        Some("object") => "{",
        Some("array") => "[",
        _ => "",
    }
}

//! One reply: tool calls if the model chooses any, and otherwise words.

use toolmill_provider::{ModelError, ModelReply, ModelRequest, Sampling, ToolSpec};
use toolmill_text::human_bytes;
use toolmill_trace::{CallRequest, Event, Message, Role, Stop, Usage};

use crate::Result;
use crate::calls::{self, ParseError};
use crate::engine::{Engine, Generation};
use crate::prompt::{Conversation, Prompt};
use crate::vocabulary::Encoded;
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

impl<'a> ReplyWriter<'a> {
    fn message(&mut self) -> Result<(Message, Stop)> {
        let last = self.request.messages.last();
        if !self.request.tools.is_empty() && last.is_some_and(|last| last.role == Role::User) {
            match self.calls()? {
                None => return Ok((Message::assistant("", Vec::new()), Stop::Length)),
                Some(calls) if calls.is_empty() => {}
                Some(calls) => return Ok((Message::assistant("", calls), Stop::Complete)),
            }
        }
        let (text, stop) = self.words()?;
        Ok((Message::assistant(text, Vec::new()), stop))
    }

    /// Has the model choose its calls. It is `None` if the list was cut off, since half of a call
    /// must not run.
    fn calls(&mut self) -> Result<Option<Vec<CallRequest>>> {
        let tools = &self.request.tools;
        let (mut generation, room) = self.start(Conversation::for_calls)?;
        let mut written = Vec::new();
        while written.len() < room {
            let vocabulary = &self.engine.vocabulary;
            let mut parsed = Err(ParseError::Invalid);
            written.push(generation.next_token(|token| {
                self.reporter.check_cancelled()?;
                if vocabulary.is_text(token) {
                    let text = vocabulary.decode(&[&written[..], &[token]].concat())?;
                    parsed = calls::read(&text, tools);
                }
                Ok(parsed != Err(ParseError::Invalid))
            })?);
            self.count_token();
            if let Ok(calls) = parsed {
                return Ok(Some(calls));
            }
        }
        Ok(None)
    }

    fn words(&mut self) -> Result<(String, Stop)> {
        let has_tools = !self.request.tools.is_empty();
        let (mut generation, room) = self.start(Conversation::for_words)?;
        let mut written = Vec::new();
        let mut text = String::new();
        let mut shown = 0;
        let mut stop = Stop::Length;
        while written.len() < room {
            let vocabulary = &self.engine.vocabulary;
            let token = generation.next_token(|token| {
                self.reporter.check_cancelled()?;
                text = vocabulary.decode(&[&written[..], &[token]].concat())?;
                // A call that is written here would never run, yet would read as if it had.
                Ok(!has_tools || !text.contains("<tool_"))
            })?;
            let is_end = !vocabulary.is_text(token);
            self.count_token();
            if is_end {
                stop = Stop::Complete;
                break;
            }
            written.push(token);
            // A character that spans tokens is held back until it is whole.
            let whole = text.trim_end_matches(char::REPLACEMENT_CHARACTER);
            self.show(whole, &mut shown);
        }
        self.show(&text, &mut shown);
        Ok((text, stop))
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

    /// Reads a prompt, and returns how many tokens may follow it.
    fn start(&mut self, build: fn(&Conversation<'a>) -> Prompt) -> Result<(Generation, usize)> {
        let prompt = self.fit(build)?;
        let sampling = &self.request.sampling;
        let generation = self.engine.start(&prompt, sampling, self.reporter)?;
        self.usage += Usage {
            cached_tokens: generation.cached_tokens as u64,
            ..Usage::new(prompt.tokens.len() as u64, 0)
        };
        let room = self.engine.context - prompt.tokens.len();
        Ok((generation, room.min(self.tokens_left)))
    }

    /// The prompt, with tool results cut as far as it takes to leave room for a reply.
    fn fit(&self, build: fn(&Conversation<'a>) -> Prompt) -> Result<Encoded> {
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
            });
            let bytes: usize = prompt.turns.iter().map(|turn| turn.text.len()).sum();
            let mut tokens = bytes / 4;
            if bytes <= context * LONGEST_TOKEN {
                let encoded = self.engine.vocabulary.encode(&prompt)?;
                tokens = encoded.tokens.len();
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

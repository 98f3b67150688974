//! One model call, with its retries.

use std::time::Duration;

use toolmill_secrets::Redactor;
use toolmill_text::excerpt;
use toolmill_trace::Usage;
use toolmill_transport::{Error, Request, Transport, backoff};

use crate::codec::{self, Prompt};
use crate::failure::Failure;
use crate::files::RequestFiles;
use crate::reply_reader::ReplyReader;
use crate::toolbox::Toolbox;
use crate::{Endpoint, Format, Listener, ModelError, ModelReply, ModelRequest, ollama, schema};

/// The longest wait before a retry. Past this, failing serves a user better, and lets a fallback
/// take over.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

const WITHOUT_FILES: &str = "sent again without the files that tools returned, since the provider refused the request. If the model reads only text, give its preset `takes_files: false`";

/// Asks a model for its next turn. Dropping the future cancels the call.
///
/// A turn that did not end with [`Stop::Complete`](toolmill_trace::Stop) has no tool calls, since
/// any of them may be cut short. The usage covers every attempt.
pub async fn complete(
    endpoint: &Endpoint,
    request: ModelRequest<'_>,
    transport: &Transport,
    secrets: &Redactor,
    listener: &dyn Listener,
) -> Result<ModelReply, ModelError> {
    if let Some(key) = endpoint.key() {
        secrets.add(key);
    }
    let call = ModelCall {
        endpoint,
        transport,
        secrets,
        listener,
    };
    call.run(&mut prompt(endpoint, request)).await
}

/// What [`complete`] makes of a successful response that arrives as `chunks`. With no socket in
/// the way, a fuzzer can try thousands a second.
pub fn complete_from(
    chunks: &[&[u8]],
    endpoint: &Endpoint,
    request: ModelRequest<'_>,
    listener: &dyn Listener,
) -> Result<ModelReply, String> {
    let call = ModelCall {
        endpoint,
        transport: &Transport::default(),
        secrets: &Redactor::default(),
        listener,
    };
    let prompt = prompt(endpoint, request);
    // An earlier reply in `request` is a server's data too.
    codec::encode(&prompt);
    let mut reader = ReplyReader::new(endpoint.format, listener, Usage::default());
    match reader.read_chunks(chunks) {
        Ok(()) => Ok(call.reply(&prompt, reader)),
        Err(failure) => Err(failure.explain(endpoint, 0, call.secrets)),
    }
}

fn prompt<'a>(endpoint: &'a Endpoint, request: ModelRequest<'a>) -> Prompt<'a> {
    let output_schema = request.sampling.output_schema.as_ref();
    Prompt {
        request,
        toolbox: Toolbox::new(endpoint.format, request.tools),
        files: RequestFiles::new(request.messages),
        format: endpoint.format,
        provider: &endpoint.name,
        stream: endpoint.stream,
        describes_schema: endpoint.format == Format::Anthropic
            && output_schema.is_some_and(schema::is_beyond_anthropic),
    }
}

pub(crate) struct ModelCall<'a> {
    pub endpoint: &'a Endpoint,
    pub transport: &'a Transport,
    pub secrets: &'a Redactor,
    listener: &'a dyn Listener,
}

impl ModelCall<'_> {
    async fn run(&self, prompt: &mut Prompt<'_>) -> Result<ModelReply, ModelError> {
        let mut request = self.endpoint.request(prompt.request.model)?;
        let mut body = codec::encode(prompt);
        let most = self.endpoint.retries;
        let mut retries = 0;
        let mut spent = Usage::default();
        loop {
            request.body = prompt.files.write(&body)?.into();
            let mut reader = ReplyReader::new(prompt.format, self.listener, spent);
            let outcome = self.attempt(&request, &mut reader).await;
            spent = reader.usage();
            let has_sent_text = reader.has_sent_text;
            let failure = match outcome {
                Ok(()) => return self.checked_reply(prompt, reader).await,
                Err(failure) => failure,
            };
            let complaint = failure.complaint();
            if let Some(change) =
                complaint.and_then(|words| codec::work_around(prompt, &mut body, words))
            {
                self.note(&change);
                continue;
            }
            if !has_sent_text && !prompt.files.is_empty() && !failure.is_overflow() {
                // Each server refuses a file in words of its own, so any refusal may be about one.
                let is_refused = failure.names_files() || complaint.is_some();
                if is_refused && prompt.files.omit_those_of_tools() {
                    body = codec::encode(prompt);
                    self.note(WITHOUT_FILES);
                    continue;
                }
                if is_refused {
                    return Err(ModelError {
                        usage: spent,
                        ..ModelError::new(failure.explain_for_files(self.endpoint, self.secrets))
                    });
                }
            }
            // A second attempt would repeat text that the user has already seen.
            let may_retry = failure.is_worth_retrying() && !has_sent_text && retries < most;
            let too_long = failure.asked_wait > Some(LONGEST_WAIT.min(self.endpoint.timeout));
            if !may_retry || too_long {
                return Err(ModelError {
                    message: failure.explain(self.endpoint, retries, self.secrets),
                    usage: spent,
                    transient: failure.is_transient(),
                    is_overflow: failure.is_overflow(),
                });
            }
            let wait = failure.asked_wait.unwrap_or_else(|| backoff(retries));
            retries += 1;
            let cause = failure.cause();
            self.note(&format!(
                "retry {retries} of {most} after {cause}, waiting {wait:?}"
            ));
            tokio::time::sleep(wait).await;
        }
    }

    async fn attempt(
        &self,
        request: &Request,
        reader: &mut ReplyReader<'_>,
    ) -> Result<(), Failure> {
        let mut notes = Vec::new();
        let rules = self.endpoint.rules();
        let opening = self
            .transport
            .open(request, &rules, self.secrets, &mut notes);
        let opened = opening.await;
        notes.iter().for_each(|note| self.note(note));
        // The provider may have done the work, and will then charge for it.
        if matches!(opened, Err(Error::Timeout { .. } | Error::Broken { .. })) {
            self.listener.progress(0);
        }
        let incoming = opened?;
        if incoming.status().is_success() {
            return reader.read(incoming).await;
        }
        let status = incoming.status();
        let headers = incoming.headers().clone();
        // The status says more than a failure to read the page that explains it.
        let body = incoming.read_to_end().await.map(|response| response.body);
        let body = body.unwrap_or_default();
        Err(Failure::from_response(status, &headers, &body))
    }

    /// The reply, unless the model was given only a part of the conversation.
    async fn checked_reply(
        &self,
        prompt: &Prompt<'_>,
        reader: ReplyReader<'_>,
    ) -> Result<ModelReply, ModelError> {
        let turn = &reader.turn;
        let is_ollama = turn.is_from_ollama || self.endpoint.base_url.port() == Some(ollama::PORT);
        if is_ollama && let Some(message) = Box::pin(self.overflow(prompt, turn.usage)).await {
            return Err(ModelError {
                usage: reader.usage(),
                is_overflow: true,
                ..ModelError::new(message)
            });
        }
        Ok(self.reply(prompt, reader))
    }

    fn reply(&self, prompt: &Prompt<'_>, reader: ReplyReader<'_>) -> ModelReply {
        let usage = reader.usage();
        let turn = reader.turn;
        turn.notes.iter().for_each(|note| self.note(note));
        if turn.usage.total_tokens == 0 {
            self.note("the provider reported no token counts for this call");
        }
        let (message, stop) = turn.into_turn(prompt);
        ModelReply {
            message,
            stop,
            usage,
        }
    }

    fn note(&self, note: &str) {
        self.listener
            .note(excerpt(&self.secrets.redacted(note), 1000));
    }
}

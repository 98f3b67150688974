//! A program's request on its way to a provider, and the reading of a reply that passes by.

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use toolmill_secrets::Redactor;
use toolmill_trace::Usage;
use toolmill_transport::{Error, Request};

use crate::failure::{Failure, OR_FALLBACK};
use crate::reply_reader::ReplyReader;
use crate::{Endpoint, Format, Listener, ModelError, ModelReply};

/// The headers in which a program sends its stand-in key.
const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];

/// Whether a POST to `path` at a provider only computes something. Others store files or start jobs.
pub fn is_read_of_provider(path: &str) -> bool {
    const ACTIONS: &str = "embeddings embed moderations rerank completions compact count_tokens \
        input_tokens search speech transcriptions translations generations embedContent \
        batchEmbedContents countTokens";
    let path = path.split('?').next().unwrap_or_default();
    let action = path.rsplit(['/', ':']).next();
    ACTIONS.split(' ').any(|known| Some(known) == action)
}

impl Endpoint {
    /// A program's request for `path` below the base URL, with the real key in the place of its own.
    pub fn pass_on(
        &self,
        method: Method,
        path: &str,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Request, ModelError> {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let mut url = self.base_url.clone();
        let mut base = self.base_url.path().trim_end_matches('/');
        // Gemini takes uploads beside its version, and their path has that again.
        if self.format == Format::Gemini && path.starts_with("/upload/") {
            base = base.rsplit_once('/').map_or(base, |(before, _)| before);
        }
        url.set_path(&format!("{base}{path}"));
        let own = self.base_url.query().unwrap_or_default().split('&');
        let pairs = own.chain(query.split('&').filter(|pair| !pair.starts_with("key=")));
        let query = Vec::from_iter(pairs.filter(|pair| !pair.is_empty())).join("&");
        url.set_query(Some(query.as_str()).filter(|it| !it.is_empty()));
        for name in KEY_HEADERS {
            headers.remove(name);
        }
        let mut request = Request::new(method, url);
        if let Some(key) = self.key() {
            let (name, value) = self.key_header(key)?;
            headers.insert(name, value);
            request.secrets.push(key.to_owned());
        }
        headers.extend(self.headers.clone());
        (request.headers, request.body) = (headers, body);
        Ok(request)
    }
}

/// Reads a reply that goes on to a program unchanged, for its text, its calls and its tokens.
pub struct ReplyTap<'a> {
    endpoint: &'a Endpoint,
    secrets: &'a Redactor,
    reader: ReplyReader<'a>,
    failure: Option<Failure>,
}

impl<'a> ReplyTap<'a> {
    pub fn new(endpoint: &'a Endpoint, secrets: &'a Redactor, listener: &'a dyn Listener) -> Self {
        let mut reader = ReplyReader::new(endpoint.format, listener, Usage::default());
        reader.max_bytes = endpoint.max_bytes;
        Self {
            endpoint,
            secrets,
            reader,
            failure: None,
        }
    }

    /// Reads the next part of a successful response.
    pub fn push(&mut self, chunk: &[u8]) {
        if self.failure.is_none() && !self.is_closed() {
            self.failure = self.reader.take(chunk).err();
        }
    }

    /// Reads a response whose status is an error.
    pub fn refused(&mut self, status: StatusCode, headers: &HeaderMap, body: &[u8]) {
        self.failure = Some(Failure::from_response(status, headers, body));
    }

    pub fn broke_off(&mut self, error: Error) {
        self.failure = Some(error.into());
    }

    /// Whether the last event of a stream has come.
    pub fn is_closed(&self) -> bool {
        self.reader.turn.is_closed
    }

    pub fn finish(mut self) -> Result<ModelReply, ModelError> {
        let failure = self.failure.or_else(|| self.reader.end().err());
        let usage = self.reader.usage();
        if let Some(failure) = failure {
            return Err(ModelError {
                is_overflow: false,
                message: failure
                    .explain(self.endpoint, 0, self.secrets)
                    .replace(OR_FALLBACK, ""),
                usage,
                transient: failure.is_transient(),
            });
        }
        let (message, stop) = self.reader.turn.into_seen_turn();
        Ok(ModelReply {
            message,
            stop,
            usage,
        })
    }
}

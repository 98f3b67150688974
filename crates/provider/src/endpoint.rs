//! Where a model call goes, and how it proves who sends it.

use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use toolmill_transport::{Purpose, Request, Retries, Rules, Timeout};
use url::Url;

use crate::{Format, ModelError};

const ANTHROPIC_VERSION: &str = "2023-06-01";

/// A provider with its placeholders filled in. It has no `Debug`, since it holds a key.
#[derive(Clone)]
pub struct Endpoint {
    pub name: String,
    pub format: Format,
    /// What `/responses`, `/chat/completions`, `/messages` or `/models/...` is appended to.
    pub base_url: Url,
    pub api_key: Option<String>,
    /// The variable to name when the key is rejected.
    pub key_variable: Option<String>,
    /// Extra headers, which replace the format's own of the same name.
    pub headers: HeaderMap,
    /// The time for one attempt, up to the reply's last byte.
    pub timeout: Duration,
    pub max_bytes: u64,
    /// How often a call is sent again after a passing failure.
    pub retries: u32,
    pub stream: bool,
}

impl Endpoint {
    /// The request for `model`, still without its body.
    pub(crate) fn request(&self, model: &str) -> Result<Request, ModelError> {
        let mut request = Request::new(Method::POST, self.url(model)?);
        let headers = &mut request.headers;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if self.format == Format::Anthropic {
            let version = HeaderValue::from_static(ANTHROPIC_VERSION);
            headers.insert("anthropic-version", version);
        }
        if let Some(key) = self.key() {
            let (name, value) = self.key_header(key)?;
            headers.insert(name, value);
            request.secrets.push(key.to_owned());
        }
        headers.extend(self.headers.clone());
        Ok(request)
    }

    pub fn rules(&self) -> Rules {
        Rules {
            purpose: Purpose::Model,
            timeout: Timeout::Total(self.timeout),
            max_bytes: self.max_bytes,
            retries: Retries::default(),
        }
    }

    /// The API key, trimmed, since pasted keys often end in a line break.
    pub(crate) fn key(&self) -> Option<&str> {
        let key = self.api_key.as_deref()?.trim();
        (!key.is_empty()).then_some(key)
    }

    /// What to do about a key that is missing or wrong.
    pub(crate) fn key_advice(&self) -> String {
        match &self.key_variable {
            Some(variable) => format!("Set {variable} to a valid key, in .env or the environment."),
            None => format!("Set `providers.{}.api_key` in tm.yaml.", self.name),
        }
    }

    pub(crate) fn key_header(&self, key: &str) -> Result<(HeaderName, HeaderValue), ModelError> {
        let (name, scheme) = match self.format {
            Format::OpenAiChat | Format::OpenAiResponses => (AUTHORIZATION, "Bearer "),
            Format::Anthropic => (HeaderName::from_static("x-api-key"), ""),
            Format::Gemini => (HeaderName::from_static("x-goog-api-key"), ""),
        };
        let mut value = HeaderValue::try_from(format!("{scheme}{key}")).map_err(|_| {
            ModelError::new(format!(
                "The key of provider '{}' holds a line break or another control character. {}",
                self.name,
                self.key_advice()
            ))
        })?;
        value.set_sensitive(true);
        Ok((name, value))
    }

    fn url(&self, model: &str) -> Result<Url, ModelError> {
        let mut url = self.base_url.clone();
        let Ok(mut path) = url.path_segments_mut() else {
            return Err(ModelError::new(format!(
                "The `base_url` of provider '{}' is not an http or https URL. Correct it in tm.yaml.",
                self.name
            )));
        };
        path.pop_if_empty();
        let model = model.strip_prefix("models/").unwrap_or(model);
        match self.format {
            Format::OpenAiChat => path.extend(["chat", "completions"]),
            Format::OpenAiResponses => path.push("responses"),
            Format::Anthropic => path.push("messages"),
            Format::Gemini if self.stream => {
                path.extend(["models", &format!("{model}:streamGenerateContent")])
            }
            Format::Gemini => path.extend(["models", &format!("{model}:generateContent")]),
        };
        drop(path);
        if self.format == Format::Gemini && self.stream {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        Ok(url)
    }
}

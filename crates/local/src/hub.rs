//! Requests to a Hugging Face hub.

use std::time::Duration;

use http::{HeaderValue, Method, header};
use serde::Deserialize;
use toolmill_provider::ModelError;
use toolmill_trace::Tracer;
use toolmill_transport::{
    self as transport, Purpose, Request, Rules, StreamingResponse, Timeout, Transport,
};
use url::Url;

use crate::source::{
    CONFIG_FILE, RemoteFile, Repo, TEMPLATE_FILE, TOKENIZER_FILE, choose_weights, is_plain_name,
};
use crate::{Result, Settings, config};

/// The advice that ends every message about a model that cannot be had.
pub const OTHER_WAYS: &str = "You can also set `model` to a folder that holds a model's files or \
    to a smaller model such as smollm2-135m, or use another provider.";

/// Attempts in a row that may fail without bringing anything.
const MOST_ATTEMPTS: u32 = 3;
const IDLE_LIMIT: Duration = Duration::from_secs(60);
const LONGEST_LISTING: u64 = 16 << 20;

pub struct Hub<'a> {
    base: Url,
    authorization: Option<HeaderValue>,
    repo: &'a Repo,
    transport: &'a Transport,
    tracer: &'a Tracer,
}

/// Why one attempt at a download failed.
pub enum DownloadError {
    /// The same request may work in a moment.
    Transient(String),
    Permanent(ModelError),
}

#[derive(Deserialize)]
struct ListedFile {
    path: String,
    #[serde(default)]
    size: u64,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
}

impl<'a> Hub<'a> {
    pub fn new(
        settings: &Settings,
        repo: &'a Repo,
        transport: &'a Transport,
        tracer: &'a Tracer,
    ) -> Result<Self> {
        let base = Url::parse(&settings.hub).ok();
        let Some(base) = base.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            let message = "HF_ENDPOINT is not an http or https URL. Correct it, or unset it.";
            return Err(ModelError::new(message));
        };
        let mut authorization = None;
        if let Some(token) = &settings.token {
            tracer.redactor().add(token);
            let message = "HF_TOKEN holds a character that no token has. Correct it, or unset it.";
            let value = HeaderValue::try_from(format!("Bearer {token}"));
            let mut value = value.map_err(|_| ModelError::new(message))?;
            value.set_sensitive(true);
            authorization = Some(value);
        }
        Ok(Self {
            base,
            authorization,
            repo,
            transport,
            tracer,
        })
    }

    pub fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    /// The files to download: the configuration, any chat template, the tokenizer, then the weights.
    pub async fn files(&self) -> Result<Vec<RemoteFile>> {
        if let Some(files) = self.repo.pinned_files() {
            return Ok(files);
        }
        let mut failures = 0;
        let listing = loop {
            match self.listing().await {
                Ok(listing) => break listing,
                Err(error) => self.wait_to_retry(error, &mut failures).await?,
            }
        };
        let names = listing.iter().map(|file| file.path.clone());
        let weights = choose_weights(names.filter(|name| is_plain_name(name)).collect());
        let lacks = |what: &str| config::unusable(&self.repo.id(), &format!("it has no {what}"));
        if weights.is_empty() {
            return Err(lacks(".safetensors file"));
        }
        let mut files = Vec::new();
        let has_template = listing.iter().any(|file| file.path == TEMPLATE_FILE);
        let described_by = [CONFIG_FILE, TEMPLATE_FILE, TOKENIZER_FILE].into_iter();
        let described_by = described_by.filter(|name| has_template || *name != TEMPLATE_FILE);
        for name in described_by.map(str::to_owned).chain(weights) {
            let listed = listing.iter().find(|file| file.path == name);
            let listed = listed.ok_or_else(|| lacks(&name))?;
            let oid = listed.lfs.as_ref().map(|large| large.oid.to_lowercase());
            // A gated repository shows asterisks in place of checksums.
            let is_hex = |oid: &String| oid.bytes().all(|byte| byte.is_ascii_hexdigit());
            let sha256 = oid.filter(|oid| oid.len() == 64 && is_hex(oid));
            let size = listed.size;
            files.push(RemoteFile { name, size, sha256 });
        }
        Ok(files)
    }

    async fn listing(&self) -> Result<Vec<ListedFile>, DownloadError> {
        let repo = self.repo;
        let path = [
            "api",
            "models",
            &repo.owner,
            &repo.name,
            "tree",
            &repo.revision,
        ];
        let request = self.request(&path);
        let incoming = self.open(&request, LONGEST_LISTING).await?;
        let response = incoming.read_to_end().await;
        let response = response.map_err(|error| self.download_error(&error))?;
        serde_json::from_slice(&response.body).map_err(|_| {
            DownloadError::Permanent(self.failure(&format!(
                "{} did not answer with a list of files. Check HF_ENDPOINT.",
                self.origin()
            )))
        })
    }

    /// Asks for `file` from `offset` on. The hub may send it whole all the same.
    pub async fn open_file(
        &self,
        file: &RemoteFile,
        offset: u64,
    ) -> Result<StreamingResponse, DownloadError> {
        let repo = self.repo;
        let path = [
            &repo.owner,
            &repo.name,
            "resolve",
            &repo.revision,
            &file.name,
        ];
        let mut request = self.request(&path);
        // Offsets count the bytes of the file itself.
        let identity = HeaderValue::from_static("identity");
        request.headers.insert(header::ACCEPT_ENCODING, identity);
        if offset > 0
            && let Ok(range) = HeaderValue::try_from(format!("bytes={offset}-"))
        {
            request.headers.insert(header::RANGE, range);
        }
        self.open(&request, u64::MAX).await
    }

    fn request(&self, path: &[&str]) -> Request {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let mut request = Request::new(Method::GET, url);
        if let Some(value) = self.authorization.clone() {
            request.headers.insert(header::AUTHORIZATION, value);
        }
        request
    }

    async fn open(
        &self,
        request: &Request,
        max_bytes: u64,
    ) -> Result<StreamingResponse, DownloadError> {
        let rules = Rules {
            purpose: Purpose::Download,
            timeout: Timeout::Idle(IDLE_LIMIT),
            max_bytes,
            retries: transport::Retries::default(),
        };
        let incoming = self
            .transport
            .open(request, &rules, self.tracer.redactor(), &mut Vec::new())
            .await
            .map_err(|error| self.download_error(&error))?;
        let status = incoming.status();
        let answered = format!("{} answered {status}", self.origin());
        let advice = match status.as_u16() {
            200..=299 | 416 => return Ok(incoming),
            408 | 429 | 500..=599 => return Err(DownloadError::Transient(answered)),
            // The hub does not tell a private repository from one that does not exist.
            401 | 403 => {
                "Check the name. For a private or gated model, set HF_TOKEN to a token with access."
            }
            404 => "Check the name and the revision; if you meant a folder, it does not exist.",
            _ => "Check HF_ENDPOINT, or try again later.",
        };
        let error = self.failure(&format!("{answered}. {advice}"));
        Err(DownloadError::Permanent(error))
    }

    pub fn download_error(&self, error: &transport::Error) -> DownloadError {
        // The transport's own advice names settings of tools, which do not apply here.
        DownloadError::Transient(match error {
            _ if !error.is_transient() => {
                return DownloadError::Permanent(self.failure(&error.to_string()));
            }
            transport::Error::Connect { origin, reason } => {
                format!("{origin} cannot be reached ({reason})")
            }
            transport::Error::Broken { origin, reason } => {
                format!("the connection to {origin} broke off ({reason})")
            }
            _ => format!("{} sent nothing for {IDLE_LIMIT:?}", self.origin()),
        })
    }

    /// Waits before another attempt, or gives up.
    pub async fn wait_to_retry(&self, error: DownloadError, failures: &mut u32) -> Result<()> {
        *failures += 1;
        match error {
            DownloadError::Permanent(error) => Err(error),
            DownloadError::Transient(cause) if *failures >= MOST_ATTEMPTS => Err(self.failure(&format!(
                "{cause}. Check the network and try again; the download resumes where it stopped."
            ))),
            DownloadError::Transient(_) => {
                tokio::time::sleep(transport::backoff(*failures - 1)).await;
                Ok(())
            }
        }
    }

    pub fn failure(&self, sentences: &str) -> ModelError {
        ModelError::new(format!(
            "The model {} could not be downloaded: {sentences} {OTHER_WAYS}",
            self.repo.id()
        ))
    }
}

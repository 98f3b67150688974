//! Fetches a file from a URL that a person gave, which may hold credentials.

use std::time::Duration;

use toolmill_api::{Error, Result};
use toolmill_runtime::RequestContext;
use toolmill_secrets::Redactor;
use toolmill_transport::{Purpose, Request, Retries, Rules, Timeout};
use url::Url;

/// Downloads at most `limit` bytes. `what` starts an error, and `limit_name` is the key under `limits`.
pub(crate) async fn download(
    cx: &RequestContext,
    what: &str,
    url: Url,
    limit: u64,
    limit_name: &str,
) -> Result<Vec<u8>> {
    let rules = Rules {
        purpose: Purpose::Download,
        timeout: Timeout::Idle(Duration::from_secs(30)),
        max_bytes: limit,
        retries: Retries::default(),
    };
    let secrets = Redactor::default();
    url.query_pairs().for_each(|(_, value)| secrets.add(&value));
    secrets.add(url.password().unwrap_or_default());
    let failed = |reason: String| {
        let reason = secrets.redacted(&reason);
        let reason = reason.replace("response_size", limit_name);
        Error::Failed(format!(
            "{what} could not be fetched: {}. Check the URL, or pass a downloaded copy.",
            reason.trim_end_matches('.')
        ))
    };
    let request = Request::new(http::Method::GET, url);
    let transport = &cx.runtime.transport;
    let sent = transport
        .send(&request, &rules, &secrets, &mut Vec::new())
        .await;
    match sent.map_err(|error| failed(error.to_string()))? {
        response if response.status.is_success() => Ok(response.body),
        response => Err(failed(format!("the server answered {}", response.status))),
    }
}

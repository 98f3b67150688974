//! Checks that a webhook is signed with a task's secret, in GitHub's way or by Standard Webhooks.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use toolmill_text::hex;

/// How far a signed time may be from the present, in seconds, as Standard Webhooks advises.
const TOLERANCE: u64 = 300;

const UNSIGNED: &str = "The webhook is not signed. Sign it with `X-Hub-Signature-256`, or with the headers of Standard Webhooks.";
const WRONG: &str = "The webhook's signature does not match. Give the sender the task's secret.";

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let text = headers.get(name)?.to_str().ok()?.trim();
    Some(text).filter(|text| !text.is_empty())
}

/// Whether one of `signatures` is that of `parts`. The comparison takes the same time wherever they differ.
fn is_signed(key: &[u8], parts: &[&[u8]], mut signatures: impl Iterator<Item = Vec<u8>>) -> bool {
    let Ok(mut mac) = Hmac::<Sha256>::new_from_slice(key) else {
        return false;
    };
    parts.iter().for_each(|part| mac.update(part));
    !key.is_empty() && signatures.any(|given| mac.clone().verify_slice(&given).is_ok())
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(byte).collect()
}

/// The delivery's id, if `body` is signed with `secret`.
pub(super) fn delivery_id(
    secret: &str,
    headers: &HeaderMap,
    body: &[u8],
    now: Timestamp,
) -> Result<String, &'static str> {
    if let Some(signatures) = header(headers, "webhook-signature") {
        let id = header(headers, "webhook-id").ok_or(UNSIGNED)?;
        let time = header(headers, "webhook-timestamp").ok_or(UNSIGNED)?;
        let parts = [id.as_bytes(), b".", time.as_bytes(), b".", body];
        let signatures = signatures
            .split(' ')
            .filter_map(|it| BASE64.decode(it.strip_prefix("v1,")?).ok());
        // The standard's secrets are base64. Some senders sign with the text that a person typed.
        let decoded = BASE64.decode(secret.strip_prefix("whsec_").unwrap_or(secret));
        let mut keys = decoded.into_iter().chain([secret.as_bytes().to_vec()]);
        if !keys.any(|key| is_signed(&key, &parts, signatures.clone())) {
            return Err(WRONG);
        }
        if !time
            .parse()
            .is_ok_and(|sent: i64| sent.abs_diff(now.as_second()) <= TOLERANCE)
        {
            return Err(
                "The webhook's timestamp is more than five minutes off. Check both clocks, and sign each try anew.",
            );
        }
        return Ok(id.to_owned());
    }
    let signature = header(headers, "x-hub-signature-256").ok_or(UNSIGNED)?;
    let signature = signature.strip_prefix("sha256=").and_then(from_hex);
    if !is_signed(secret.as_bytes(), &[body], signature.into_iter()) {
        return Err(WRONG);
    }
    // Without an id, only the body tells a delivery that is sent again.
    let id = header(headers, "x-github-delivery");
    Ok(id.map_or_else(|| hex(&Sha256::digest(body)), str::to_owned))
}

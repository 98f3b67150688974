//! An OpenAPI document from a file or a URL, within `limits.openapi_size`.

use std::path::Path;

use serde_json::Value;
use toolmill_api::{Error, Result};
use toolmill_import::openapi::Document;
use toolmill_runtime::RequestContext;
use toolmill_text::human_bytes;
use toolmill_workspace::{LoadError, decode_text, parse_data, read_input};
use url::Url;

use crate::download::download;

/// Reads the document, and gives it with the URL that it came from.
pub(super) async fn read_document(
    cx: &RequestContext,
    source: &str,
) -> Result<(Document, Option<Url>)> {
    let limit = cx.settings().limits.openapi_size;
    let url = Url::parse(source).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    let shown = without_credentials(source);
    let bytes = match &url {
        Some(url) => download(cx, "The document", url.clone(), limit, "openapi_size").await?,
        None => read_within(Path::new(source), limit, limit)
            .map_err(|reason| Error::Refused(format!("{shown} {reason}.")))?,
    };
    let unusable =
        |reason: &str| Error::Refused(format!("{shown} is not an OpenAPI document: {reason}."));
    let text = decode_text(&bytes).map_err(|line| {
        unusable(&format!(
            "line {line} is not UTF-8 or UTF-16 text. Save it as UTF-8"
        ))
    })?;
    if text.trim_start().starts_with('<') {
        return Err(unusable(
            "it is HTML or XML. Give the JSON or YAML that the page shows",
        ));
    }
    let root = parse_data(&shown, &text).map_err(LoadError::from)?;
    let path = Path::new(source);
    let mut left = limit.saturating_sub(bytes.len() as u64);
    let mut read = |name: &str| {
        match url {
        Some(_) => Err("is another file, and import fetches only the document. Download them all, and import the file".to_owned()),
        None => read_beside(path, name, &mut left, limit),
    }
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let document = Document::new(root, &name, &mut read).map_err(|reason| unusable(&reason))?;
    Ok((document, url))
}

/// A URL without its login and its query. Other text stays as it is.
pub(super) fn without_credentials(text: &str) -> String {
    match Url::parse(text) {
        Ok(url) if url.has_host() && (text.contains('@') || url.query().is_some()) => {
            format!("{}{}", url.origin().ascii_serialization(), url.path())
        }
        _ => text.to_owned(),
    }
}

fn read_within(path: &Path, left: u64, limit: u64) -> Result<Vec<u8>, String> {
    match read_input(path, left) {
        Err(error) => Err(format!("cannot be read: {error}. Check the path")),
        Ok(None) => Err(format!(
            "makes the document larger than {}. Raise `limits.openapi_size` in tm.yaml",
            human_bytes(limit)
        )),
        Ok(Some(bytes)) => Ok(bytes),
    }
}

/// A file that a `$ref` names. A link must not lead out of the document's folder either.
fn read_beside(document: &Path, name: &str, left: &mut u64, limit: u64) -> Result<Value, String> {
    let unreadable = |error| format!("cannot be read: {error}");
    let folder = Path::new(".").join(document.parent().unwrap_or(document));
    let folder = folder.canonicalize().map_err(unreadable)?;
    let path = folder.join(name).canonicalize().map_err(unreadable)?;
    if !path.starts_with(&folder) || !path.is_file() {
        return Err("is not a file within the document's folder".to_owned());
    }
    let bytes = read_within(&path, *left, limit)?;
    *left -= bytes.len() as u64;
    let text = decode_text(&bytes).map_err(|_| "is not text")?;
    parse_data(name, &text)
        .map_err(|problem| format!("cannot be read: line {}: {}", problem.line, problem.message))
}

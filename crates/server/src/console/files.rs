//! The bytes of a file of a run. Anyone who chats chooses them, so no browser may run them.

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use toolmill_trace::FileFacts;
use url::form_urlencoded::byte_serialize;

use super::pages::runs::trace;
use super::prelude::*;

const POLICY: &str = "default-src 'none'; frame-ancestors 'none'; sandbox";

/// Only an image is shown in place. The name ends as the bytes say, so a saved file is not taken for a page.
fn disposition(file: &FileFacts) -> String {
    let kind = if file.is_image() {
        "inline"
    } else {
        "attachment"
    };
    let ending = format!(".{}", file.extension().unwrap_or("bin"));
    let name = file.name.strip_suffix(&ending).unwrap_or(&file.name);
    let name = String::from_iter(byte_serialize(name.as_bytes()));
    let name = name.replace('+', "%20").replace('*', "%2A");
    format!("{kind}; filename*=UTF-8''{name}{ending}")
}

pub(super) async fn serve(request: ConsoleRequest) -> Result<Response, HttpError> {
    let run = trace(&request, &request.id).await?;
    let of_history = run.history.iter().flat_map(|message| &message.files);
    let mut files = run.files.iter().chain(of_history);
    let Some(file) = files.find(|file| file.hash == request.param_text("hash")) else {
        let text = "That run has no such file. Open it from the run's page.";
        return Err(Error::NotFound(text.to_owned()).into());
    };
    let content_type = match file.extension() {
        Some(_) => &file.content_type,
        None => "application/octet-stream",
    };
    let headers = [
        (CONTENT_TYPE, content_type.to_owned()),
        (CONTENT_DISPOSITION, disposition(file)),
        (CONTENT_SECURITY_POLICY, POLICY.to_owned()),
    ];
    Ok((headers, file.bytes().map_err(Error::Failed)?).into_response())
}

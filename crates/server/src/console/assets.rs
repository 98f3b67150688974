//! Styles and scripts, which are part of the program.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use toolmill_api::Error;

use crate::http::HttpError;

macro_rules! files {
    ($($name:literal),+) => { &[$(($name, include_bytes!(concat!("assets/", $name)))),+] };
}

#[rustfmt::skip]
const FILES: &[(&str, &[u8])] = files![
    "base.css", "shell.css", "pages.css", "trace.css", "logo.svg",
    "actions.js", "agent-form.js", "api.js", "app.js", "arguments.js", "attachments.js", "chat.js",
    "conflicts.js", "dom.js", "drafts.js", "guards.js", "keys.js", "live.js", "navigation.js", "sign-in.js", "swap.js",
    "terminal.js", "theme.js", "tool-form.js", "tool-names.js"
];

/// The files' folder. Its name changes with the files, so a browser may keep them for good.
pub(super) fn folder() -> &'static str {
    static FOLDER: LazyLock<String> = LazyLock::new(|| {
        let mut hasher = DefaultHasher::new();
        FILES.hash(&mut hasher);
        format!("/console/assets/{:x}", hasher.finish())
    });
    &FOLDER
}

pub(super) async fn serve(
    Path((version, name)): Path<(String, String)>,
) -> Result<Response, HttpError> {
    let Some((_, bytes)) = FILES.iter().find(|(known, _)| *known == name) else {
        let text = "The console has no such file. Reload the page.";
        return Err(Error::NotFound(text.to_owned()).into());
    };
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    // During an upgrade, the page may have come from a replica with other files.
    let caching = if folder().rsplit('/').next() == Some(&version) {
        "public, max-age=31536000, immutable"
    } else {
        "no-store"
    };
    Ok(([(CONTENT_TYPE, kind), (CACHE_CONTROL, caching)], *bytes).into_response())
}

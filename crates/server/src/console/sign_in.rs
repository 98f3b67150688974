//! Signing in with a link's code or a token, and out again.

use std::sync::Arc;

use askama::Template;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::SET_COOKIE;
use axum::response::{IntoResponse, Response};
use toolmill_api::Reply;
use toolmill_workbench::sign_in::{self, sign_in_by_link, sign_in_by_token};

use super::assets;
use super::markup::Markup;
use crate::http::{App, HttpError, body_arguments, cookies, json_response, read_small_body};

/// The bound on a body, which anyone may send. A token is short.
const LARGEST_REQUEST: u64 = 4096;

#[derive(Template)]
#[template(path = "sign_in.html")]
struct Form {
    title: &'static str,
}

pub(super) async fn form() -> Markup {
    Markup::of(&Form { title: "Sign in" })
}

pub(super) async fn sign_in(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, HttpError> {
    // Another site could else sign the browser in as someone of its choosing.
    app.options.hosts.check_same_origin(&headers)?;
    let given = body_arguments(&read_small_body(body, LARGEST_REQUEST).await?)?;
    let text = |name| given.get(name)?.as_str().filter(|text| !text.is_empty());
    let signed_in = match text("code") {
        Some(code) => sign_in_by_link(&app.runtime, code),
        None => sign_in_by_token(&app.runtime, text("token").unwrap_or_default().trim()),
    };
    let signed_in = signed_in.map_err(HttpError::for_strangers)?;
    replace_cookie(&app, &headers, &signed_in.secret, signed_in.seconds)
}

pub(super) async fn sign_out(
    app: State<Arc<App>>,
    headers: HeaderMap,
) -> Result<Response, HttpError> {
    replace_cookie(&app, &headers, "", 0)
}

/// Ends the browser's earlier sign-ins, and sets its cookie. It keeps one for each port on which it
/// met this store, and any of them would let it in.
fn replace_cookie(
    app: &App,
    headers: &HeaderMap,
    secret: &str,
    seconds: i64,
) -> Result<Response, HttpError> {
    for earlier in cookies::secrets(headers) {
        sign_in::sign_out(&app.runtime, earlier).map_err(HttpError::for_strangers)?;
    }
    let cookie = [(SET_COOKIE, cookies::set(headers, secret, seconds))];
    Ok((cookie, json_response(Reply::success(()))).into_response())
}

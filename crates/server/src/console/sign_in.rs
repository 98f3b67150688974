//! Signing in with a link's code or a token, and out again.

use std::sync::Arc;

use askama::Template;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::SET_COOKIE;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use toolmill_workbench::Reply;

use super::assets;
use super::fields::Fields;
use super::shell::html;
use crate::http::{App, Refusal, body_arguments, cookies, of_reply, read_body};

/// Anyone may send one, and a token is short.
const LARGEST_REQUEST: u64 = 4096;

#[derive(Template)]
#[template(path = "sign_in.html")]
struct Form {
    title: &'static str,
}

pub(super) async fn form() -> Response {
    html(&Form { title: "Sign in" })
}

pub(super) async fn enter(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    // Another site could else sign the browser in as someone of its choosing.
    app.check_same_origin(&headers)?;
    let body = read_body(body, LARGEST_REQUEST, None).await?;
    let given = Value::from(body_arguments(&body)?);
    let entered = match given.has("code") {
        true => app.bench.sign_in_by_link(given.text("code")),
        false => app.bench.sign_in_by_token(given.text("token").trim()),
    };
    let entered = entered.map_err(Refusal::for_strangers)?;
    end_sign_ins(&app, &headers)?;
    let cookie = cookies::set(&headers, &entered.secret, entered.seconds);
    Ok(with_cookie(cookie))
}

pub(super) async fn leave(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    end_sign_ins(&app, &headers)?;
    Ok(with_cookie(cookies::set(&headers, "", 0)))
}

/// A browser keeps a cookie for each port on which it met this store, and any of them would let it in.
fn end_sign_ins(app: &App, headers: &HeaderMap) -> Result<(), Refusal> {
    (cookies::secrets(headers).into_iter())
        .try_for_each(|secret| app.bench.sign_out(secret))
        .map_err(Refusal::for_strangers)
}

fn with_cookie(cookie: String) -> Response {
    ([(SET_COOKIE, cookie)], of_reply(Reply::success(json!({})))).into_response()
}

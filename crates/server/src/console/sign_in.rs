//! Signing in with a link's code or a token, and out again.

use std::sync::Arc;

use askama::Template;
use axum::Extension;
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
use crate::http::{App, Refusal, Visitor, body_arguments, cookies, of_reply, read_body};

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
    let body = read_body(body, LARGEST_REQUEST, "server_request_size").await?;
    let given = Value::from(body_arguments(&body)?);
    let entered = match given.has("code") {
        true => app.bench.sign_in_by_link(given.text("code")),
        false => app.bench.sign_in_by_token(given.text("token").trim()),
    };
    let entered = entered.map_err(Refusal::for_strangers)?;
    let cookie = cookies::set(&headers, &entered.secret, entered.seconds);
    Ok(with_cookie(cookie))
}

pub(super) async fn leave(
    State(app): State<Arc<App>>,
    Extension(visitor): Extension<Visitor>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    if visitor.has_cookie {
        app.bench.sign_out(&visitor.token)?;
    }
    Ok(with_cookie(cookies::set(&headers, "", 0)))
}

fn with_cookie(cookie: String) -> Response {
    ([(SET_COOKIE, cookie)], of_reply(Reply::success(json!({})))).into_response()
}

//! `POST /hooks/NAME`, where a signature stands in for a token.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use toolmill_api::{Caller, Error, ErrorCode, Reply};
use toolmill_workbench::tasks::{WebhookError, verify};

use super::App;
use super::body::{hold_values, read_unverified};
use super::response::{HttpError, json_response};

pub(super) async fn receive(
    State(app): State<Arc<App>>,
    name: Result<Path<String>, PathRejection>,
    request: Request,
) -> Result<Response, HttpError> {
    let name = name.map_or(String::new(), |Path(name)| name);
    let cx = app.runtime.request(Caller::automation("tm".to_owned()));
    let cx = cx.map_err(|error| HttpError::no_store(&error))?;
    let (head, body) = request.into_parts();
    let (body, mut held) = read_unverified(body, &app, &cx).await?;
    let delivery = verify(&cx, &name, &head.headers, &body).map_err(|error| match error {
        WebhookError::NoSuchWebhook => {
            let text = "No task of that name has a webhook. `tm tasks list` shows their paths.";
            HttpError::from(Error::NotFound(text.to_owned()))
        }
        WebhookError::NoSecret(reason) => {
            tracing::error!("The webhook of the task {name} cannot be checked. {reason}");
            let text = "The server lacks this webhook's secret. Its log says which.";
            HttpError::new(ErrorCode::Internal, text)
        }
        WebhookError::Unverified(text) => HttpError::new(ErrorCode::Unauthenticated, text),
    })?;
    hold_values(&body, &cx, &mut held)?;
    let receipt = delivery
        .accept(&cx, &body)
        .await
        .map_err(HttpError::for_strangers)?;
    Ok((StatusCode::ACCEPTED, json_response(Reply::success(receipt))).into_response())
}

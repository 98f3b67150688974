//! The REST API: a route for each of the workbench's endpoints.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::{Method, Uri};
use axum::response::Response;
use axum::routing::{MethodFilter, on};
use axum::{Extension, Router};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;
use toolmill_api::admin::PublishRevision;
use toolmill_api::app_runs::{ContinueRun, GetAnswer};
use toolmill_api::runs::{InspectAgentDebug, RunAgentTest};
use toolmill_api::{Endpoint, Error, Operation, Result};
use toolmill_runtime::UserSecrets;
use toolmill_text::excerpt;
use toolmill_transport::count_values_with_strings;
use toolmill_workbench::app_runs::WriteWatch;
use toolmill_workbench::{call_for_writing, endpoints};

use super::auth::Principal;
use super::body::{hold_query, read_body, read_files};
use super::limits::RunPermit;
use super::response::{HttpError, reply_response};
use super::{API, App, agent_runs};
use crate::mcp::without_byte_order_mark;

pub(super) fn routes() -> Router<Arc<App>> {
    endpoints().fold(Router::new(), |router, endpoint| {
        // The router wants one name for a place, and endpoints may call it differently.
        let rename = |path: String, name| path.replace(&format!("{{{name}}}"), "{id}");
        let path = format!("{API}{}", endpoint.path());
        let method = endpoint.method().parse().unwrap_or(Method::POST);
        let method = MethodFilter::try_from(method).unwrap_or(MethodFilter::POST);
        let handler = move |Extension(principal), request| answer(endpoint, principal, request);
        router.route(
            &endpoint.path_arguments().fold(path, rename),
            on(method, handler),
        )
    })
}

async fn answer(
    mut endpoint: &'static Endpoint,
    principal: Principal,
    request: Request,
) -> Result<Response, HttpError> {
    if endpoint.is::<RunAgentTest>() {
        return Box::pin(agent_runs::start(principal, request)).await;
    }
    if endpoint.is::<InspectAgentDebug>() && principal.caller.is_app() {
        endpoint = GetAnswer::endpoint();
    }
    // Before the body is read, so that only who may publish can make the server hold a large one.
    principal.caller.require(endpoint.rule)?;
    let cx = principal.counted_context()?;
    let (head, body) = request.into_parts();
    let (body, mut held) = if endpoint.is::<PublishRevision>() {
        read_files(body, &principal, &cx).await?
    } else {
        read_body(body, &principal, &cx).await?
    };
    hold_query(&head.uri, &mut held)?;
    let args = arguments(endpoint, &head.uri, &body)?;
    drop(body);
    let acquire = || RunPermit::acquire(&principal.app, &cx);
    let permit = endpoint.starts_runs().then(acquire).transpose()?;
    if !endpoint.may_wait() {
        return Ok(reply_response(call_for_writing(&cx, endpoint, args).await?).await);
    }
    let left = CancellationToken::new();
    // A decision holds, whether or not its sender stays for the answer.
    let goes_on_alone = endpoint.is::<ContinueRun>();
    let _when_dropped = (!goes_on_alone).then(|| left.clone().drop_guard());
    let work = principal.app.tasks.spawn(async move {
        let _permits = (held, permit);
        let (cx, watch) = WriteWatch::of(cx);
        let work = call_for_writing(&cx, endpoint, args);
        watch.finishing_writes(left.cancelled(), work).await
    });
    Ok(reply_response(work.await.map_err(|_| HttpError::internal())??).await)
}

/// The arguments in a request's body and in its URL.
pub(super) fn arguments(endpoint: &Endpoint, uri: &Uri, body: &[u8]) -> Result<Map<String, Value>> {
    let mut args = body_arguments(body)?;
    for (name, value) in url_arguments(endpoint, uri) {
        if args.get(&name).is_some_and(|earlier| *earlier != value) {
            let name = excerpt(&name, 100);
            let text =
                format!("The argument `{name}` is given twice, with two values. Give it once.");
            return Err(Error::Refused(text));
        }
        args.insert(name, value);
    }
    user_secrets("userSecrets", args.get("userSecrets").cloned())?;
    Ok(args)
}

/// The secrets in the field `name`. The error does not quote them, since clients log errors.
pub(super) fn user_secrets(name: &str, given: Option<Value>) -> Result<UserSecrets> {
    let secrets: Option<_> = serde_json::from_value(given.unwrap_or_default()).map_err(|_| {
        Error::Refused(format!(
            r#"`{name}` is not an object of texts. Send it like {{"NAME": "value"}}."#
        ))
    })?;
    Ok(secrets.unwrap_or_default())
}

pub(crate) fn body_arguments(body: &[u8]) -> Result<Map<String, Value>> {
    let body = without_byte_order_mark(body);
    let problem = match serde_json::from_slice(body) {
        Ok(Value::Object(args)) => return Ok(args),
        Err(_) if body.trim_ascii().is_empty() => return Ok(Map::new()),
        Ok(_) => "not an object".to_owned(),
        Err(error) => format!("not JSON: {error}"),
    };
    let text = format!("The body is {problem}. Send the arguments as one JSON object.");
    Err(Error::Refused(text))
}

/// The arguments in the path, then those in the query, each typed by the endpoint's schema.
pub(super) fn url_arguments(endpoint: &Endpoint, uri: &Uri) -> Vec<(String, Value)> {
    let given = uri.path().trim_start_matches(API).split('/');
    let parts = endpoint.path().split('/').zip(given);
    let in_path = parts.filter_map(|(part, text)| {
        let name = part.strip_prefix('{')?.strip_suffix('}')?;
        let text = percent_decode_str(text).decode_utf8_lossy();
        Some((name.to_owned(), text.into()))
    });
    // A URL is too short for too many values, but not for too many layers. Those stay text.
    let typed = |name: &str, text: &str| match count_values_with_strings(text.as_bytes()) {
        Some(_) => endpoint.parameters().typed(name, text),
        None => text.into(),
    };
    let in_query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
        .map(|(name, text)| (name.to_string(), typed(&name, &text)));
    in_path.chain(in_query).collect()
}

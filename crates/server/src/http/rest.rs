//! The REST API: a route for each of the workbench's endpoints.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use axum::routing::{MethodFilter, on};
use axum::{Extension, Router};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use toolmill_text::excerpt;
use toolmill_workbench::{Endpoint, Operation, endpoints};

use super::gate::{Visitor, read_body};
use super::response::{Refusal, of_reply};
use super::{API, App};

pub(super) fn routes() -> Router<Arc<App>> {
    endpoints().iter().fold(Router::new(), |router, endpoint| {
        // The router wants one name for a place, and endpoints may call it differently.
        let parts =
            (endpoint.path.split('/')).map(|it| if it.starts_with('{') { "{id}" } else { it });
        let path = format!("{API}{}", parts.collect::<Vec<_>>().join("/"));
        let method = MethodFilter::try_from(endpoint.method.clone()).unwrap_or(MethodFilter::POST);
        let handler = move |State(app): State<Arc<App>>, Extension(visitor), request| async move {
            answer(&app, endpoint, &visitor, request).await
        };
        router.route(&path, on(method, handler))
    })
}

async fn answer(
    app: &App,
    endpoint: &Endpoint,
    visitor: &Visitor,
    request: Request,
) -> Result<Response, Refusal> {
    // Before the body is read, so that only who may publish can make the server hold a large one.
    visitor.caller.allow(endpoint.operation)?;
    let session = app.session(visitor)?;
    let limits = session.workspace().settings().limits;
    let (most, setting) = match endpoint.operation {
        Operation::PublishRevision => (limits.sync_size, "sync_size"),
        _ => (limits.server_request_size, "server_request_size"),
    };
    let (head, body) = request.into_parts();
    let mut args = body_arguments(&read_body(body, most, Some(setting)).await?)?;
    for (name, value) in url_arguments(endpoint, &head.uri) {
        add(&mut args, name, value)?;
    }
    let _place = (endpoint.starts_runs.then(|| app.take_place(&session))).transpose()?;
    Ok(of_reply(session.perform(endpoint, args).await?))
}

fn bad_request(text: String) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, text)
}

pub(crate) fn body_arguments(body: &[u8]) -> Result<Map<String, Value>, Refusal> {
    let body = crate::lines::unmarked(body);
    if body.trim_ascii().is_empty() {
        return Ok(Map::new());
    }
    match serde_json::from_slice(body) {
        Ok(Value::Object(args)) => Ok(args),
        Ok(_) => Err(bad_request(
            "The body is not an object. Send the arguments as one JSON object.".into(),
        )),
        Err(error) => Err(bad_request(format!(
            "The body is not JSON: {error}. Send the arguments as one JSON object."
        ))),
    }
}

/// Those of the path, then those of the query, each typed by the endpoint's schema.
fn url_arguments(endpoint: &Endpoint, uri: &Uri) -> Vec<(String, Value)> {
    let given = uri.path().trim_start_matches(API).split('/');
    let values = (endpoint.path.split('/').zip(given)).filter(|(part, _)| part.starts_with('{'));
    let in_path = (endpoint.path_arguments().zip(values)).map(|(name, (_, value))| {
        (
            name.to_owned(),
            percent_decode_str(value).decode_utf8_lossy().into(),
        )
    });
    in_path.chain(query_arguments(endpoint, uri)).collect()
}

pub(super) fn query_arguments(endpoint: &Endpoint, uri: &Uri) -> Vec<(String, Value)> {
    let pairs = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let typed =
        pairs.map(|(name, text)| (name.to_string(), endpoint.parameters().typed(&name, &text)));
    typed.collect()
}

fn add(args: &mut Map<String, Value>, name: String, value: Value) -> Result<(), Refusal> {
    if args.get(&name).is_some_and(|earlier| *earlier != value) {
        return Err(bad_request(format!(
            "The argument `{}` is given twice, with two values. Give it once.",
            excerpt(&name, 100)
        )));
    }
    args.insert(name, value);
    Ok(())
}

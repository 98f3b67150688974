//! The REST API's OpenAPI document, derived from the endpoints and their types.

use axum::Json;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};
use toolmill_api::admin::ListEvents;
use toolmill_api::app_runs::{GetAnswer, RunEvent};
use toolmill_api::runs::RunAgentTest;
use toolmill_api::{Endpoint, ErrorCode, Operation, Rule};
use toolmill_workbench::endpoints;

use super::API;

/// Each status of an error, with its description.
const ERRORS: &str = "\
400 It could not start: the request or a definition is at fault.
401 The token is missing, unknown, expired or revoked.
403 The token's role or agent may not do this.
404 There is nothing of that name.
408 The request's body stalled.
413 The request is too large, or holds too many values.
422 It ran and failed. A run's reply is whole, with its debugId.
429 Too many runs or large requests are under way, or an application asks too often. See Retry-After.
500 The store failed, as when its disk is full.
503 The store cannot be reached. See Retry-After.";

fn errors() -> impl Iterator<Item = (&'static str, &'static str)> {
    ERRORS.lines().filter_map(|line| line.split_once(' '))
}

pub(super) async fn serve() -> Json<Value> {
    let mut settings = SchemaSettings::draft2020_12().for_serialize();
    settings.definitions_path = "/components/schemas".into();
    let generator = &mut settings.into_generator();
    let mut paths = json!({});
    for endpoint in endpoints() {
        let method = endpoint.method().to_lowercase();
        paths[format!("{API}{}", endpoint.path())][method] = operation(endpoint, generator);
    }
    paths[format!("{API}/events/stream")]["get"] = event_stream(generator);
    describe_runs(&mut paths, generator);
    let code = generator.subschema_for::<ErrorCode>();
    let fields = json!({"error": {"type": "string"}, "code": code});
    let error = json!({"type": "object", "required": ["error", "code"], "properties": fields});
    let mut schemas = generator.take_definitions(true);
    schemas.insert("Error".to_owned(), with_envelope("error", error));
    let responses = errors().map(|(status, description)| {
        let content = content(json!({"$ref": "#/components/schemas/Error"}));
        let mut response = json!({"description": description, "content": content});
        if ["429", "503"].contains(&status) {
            let seconds = json!({"required": true, "schema": {"type": "integer"}});
            response["headers"] = json!({"Retry-After": seconds});
        }
        (status, response)
    });
    Json(json!({
        "openapi": "3.1.0",
        "info": {"title": "Toolmill", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas,
            "responses": Value::from_iter(responses),
        },
    }))
}

fn content(schema: Value) -> Value {
    json!({"application/json": {"schema": schema}})
}

/// Adds the two fields that every reply has to an object's schema.
fn with_envelope(status: &str, mut schema: Value) -> Value {
    schema["properties"]["status"] = json!({"const": status});
    schema["properties"]["timestamp"] = json!({"type": "string", "format": "date-time"});
    let mut required = vec![json!("status"), json!("timestamp")];
    required.extend(schema["required"].as_array().into_iter().flatten().cloned());
    schema["required"] = required.into();
    schema
}

/// Lets an optional argument be null, which means that it is absent.
fn allow_null(property: &mut Value) {
    match property.get_mut("type") {
        Some(Value::Array(types)) => types.push("null".into()),
        Some(only) => *only = json!([only, "null"]),
        None => {}
    }
    if let Some(Value::Array(values)) = property.get_mut("enum") {
        values.push(Value::Null);
    }
}

fn operation(endpoint: &Endpoint, generator: &mut SchemaGenerator) -> Value {
    let schema = endpoint.parameters().schema();
    let required = schema["required"].as_array();
    let is_required = |name: &str| required.is_some_and(|names| names.contains(&json!(name)));
    let (mut parameters, mut fields) = (Vec::new(), Map::new());
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let is_in_path = endpoint.path_arguments().any(|known| known == name);
        if endpoint.has_body() && !is_in_path {
            let field = fields.entry(name).or_insert(property.clone());
            if !is_required(name) {
                allow_null(field);
            }
            continue;
        }
        parameters.push(json!({
            "name": name,
            "in": if is_in_path { "path" } else { "query" },
            "required": is_required(name),
            "schema": property,
        }));
    }
    let reply = with_envelope("success", endpoint.reply_schema(generator).to_value());
    let mut responses = json!({"200": {"description": "It succeeded.", "content": content(reply)}});
    if endpoint.may_wait() {
        let reply = with_envelope("waiting", endpoint.reply_schema(generator).to_value());
        responses["202"] =
            json!({"description": "Its run waits for a person.", "content": content(reply)});
    }
    for (status, _) in errors() {
        responses[status] = json!({"$ref": format!("#/components/responses/{status}")});
    }
    let mut operation = json!({
        "operationId": endpoint.name,
        "tags": [endpoint.path().split('/').nth(1)],
        "description": format!("{} Needs {}.", endpoint.description(), endpoint.rule.describe()),
        "parameters": parameters,
        "responses": responses,
    });
    if endpoint.has_body() {
        let required: Vec<_> = fields.keys().filter(|name| is_required(name)).collect();
        let body = json!({"type": "object", "properties": fields, "required": required, "additionalProperties": false});
        operation["requestBody"] =
            json!({"required": !required.is_empty(), "content": content(body)});
    }
    operation
}

/// Adds what the routes of an agent's runs do besides their operations.
fn describe_runs(paths: &mut Value, generator: &mut SchemaGenerator) {
    let events = json!({"schema": sent_event(), "x-event": generator.subschema_for::<RunEvent>()});
    let start = &mut paths[format!("{API}{}", RunAgentTest::endpoint().path())]["post"];
    start["description"] = Value::from(format!(
        "Run an agent on one message. Needs {}.",
        Rule::App.describe()
    ));
    let key = json!({"name": "Idempotency-Key", "in": "header", "required": false, "schema": {"type": "string", "maxLength": 255}});
    if let Some(parameters) = start["parameters"].as_array_mut() {
        parameters.push(key);
    }
    start["responses"]["200"]["content"]["text/event-stream"] = events.clone();
    let fields = json!({"debugId": {"type": "string"}, "runStatus": {"type": "string"}});
    let accepted = json!({"type": "object", "required": ["debugId"], "properties": fields});
    let waiting = start["responses"]["202"]["content"]["application/json"]["schema"].take();
    let accepted = content(json!({"oneOf": [with_envelope("success", accepted), waiting]}));
    let description = "It has started, or its run waits for a person.";
    start["responses"]["202"] = json!({"description": description, "content": accepted});

    let mut follow = operation(GetAnswer::endpoint(), generator);
    follow["operationId"] = "follow_run".into();
    follow["description"] = Value::from(format!(
        "Follow a run's stream, from its start or from past Last-Event-ID. Needs {}.",
        Rule::App.describe()
    ));
    follow["responses"]["200"]["content"] = json!({"text/event-stream": events});
    paths[format!("{API}/runs/{{debugId}}/events")]["get"] = follow;
}

/// The schema of a server-sent event. Clients check a stream one event at a time.
fn sent_event() -> Value {
    let text = json!({"type": "string"});
    let fields = json!({"event": text, "id": text, "data": text});
    json!({"type": "object", "required": ["data"], "properties": fields})
}

/// The operation of the log's stream, which takes the arguments of `list_events`.
fn event_stream(generator: &mut SchemaGenerator) -> Value {
    let mut operation = operation(ListEvents::endpoint(), generator);
    operation["operationId"] = "follow_events".into();
    operation["description"] = Value::from(format!(
        "Follow the log, by default from now on. Each event's id is its cursor; send the last as Last-Event-ID to resume. Needs {}.",
        ListEvents::endpoint().rule.describe()
    ));
    let content = json!({"text/event-stream": {"schema": sent_event()}});
    operation["responses"]["200"]["content"] = content;
    operation
}

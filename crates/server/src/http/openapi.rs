//! The REST API's description, made from the table that makes its routes.

use axum::Json;
use serde_json::{Map, Value, json};
use toolmill_workbench::{Endpoint, Operation, endpoints};

use super::API;

const ERRORS: [(&str, &str); 10] = [
    (
        "400",
        "It could not start: the request or a definition is at fault.",
    ),
    ("401", "The token is missing, unknown, expired or revoked."),
    ("403", "The token's role or agent may not do this."),
    ("404", "There is nothing of that name."),
    ("408", "The request's body stalled."),
    ("413", "The request is too large."),
    (
        "422",
        "It ran and failed. A run's reply is whole, with its debugId.",
    ),
    ("429", "Too many runs are under way. See Retry-After."),
    ("500", "The store failed, as when its disk is full."),
    ("503", "The store cannot be reached. See Retry-After."),
];

pub(super) async fn serve() -> Json<Value> {
    let mut paths = json!({});
    for endpoint in endpoints() {
        let described = operation(endpoint);
        if endpoint.operation == Operation::ListEvents {
            paths[format!("{API}{}/stream", endpoint.path)]["get"] = stream(described.clone());
        }
        paths[format!("{API}{}", endpoint.path)][endpoint.method.as_str().to_lowercase()] =
            described;
    }
    let error = envelope(
        "error",
        Map::from_iter([("error".to_owned(), "string".into())]),
    );
    let responses = ERRORS.map(|(status, description)| {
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
            "schemas": {"Error": error},
            "responses": Value::from_iter(responses),
        },
    }))
}

fn content(schema: Value) -> Value {
    json!({"application/json": {"schema": schema}})
}

/// A reply's schema, from its fields' names and types.
fn envelope(status: &str, fields: Map<String, Value>) -> Value {
    let mut properties = json!({
        "status": {"const": status},
        "timestamp": {"type": "string", "format": "date-time"},
    });
    for (name, kind) in fields {
        let kind = kind.as_str().unwrap_or("any");
        properties[name] = match (kind, kind.strip_suffix('?')) {
            ("any", _) => json!({}),
            (_, Some(kind)) => json!({"type": [kind, "null"]}),
            (kind, None) => json!({"type": kind}),
        };
    }
    let required: Vec<_> = properties
        .as_object()
        .into_iter()
        .flat_map(Map::keys)
        .collect();
    json!({"type": "object", "required": required, "properties": properties})
}

/// Null for an optional argument means that it is absent.
fn or_null(mut property: Value) -> Value {
    match property.get_mut("type") {
        Some(Value::Array(types)) => types.push("null".into()),
        Some(only) => *only = json!([only, "null"]),
        None => {}
    }
    if let Some(Value::Array(values)) = property.get_mut("enum") {
        values.push(Value::Null);
    }
    property
}

fn operation(endpoint: &Endpoint) -> Value {
    let schema = &endpoint.schema;
    let is_required = |name: &str| {
        schema["required"]
            .as_array()
            .is_some_and(|it| it.contains(&json!(name)))
    };
    let (mut parameters, mut fields) = (Vec::new(), Map::new());
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let is_in_path = endpoint.path_arguments().any(|it| it == name);
        if endpoint.has_body() && !is_in_path {
            let field = match is_required(name) {
                true => property.clone(),
                false => or_null(property.clone()),
            };
            fields.insert(name.clone(), field);
            continue;
        }
        parameters.push(json!({
            "name": name,
            "in": if is_in_path { "path" } else { "query" },
            "required": is_in_path || is_required(name),
            "schema": property,
        }));
    }
    let mut responses = json!({"200": {
        "description": "It succeeded.",
        "content": content(envelope("success", endpoint.reply.clone())),
    }});
    for (status, _) in ERRORS
        .iter()
        .filter(|(it, _)| *it != "429" || endpoint.starts_runs)
    {
        responses[status] = json!({"$ref": format!("#/components/responses/{status}")});
    }
    let mut described = json!({
        "operationId": endpoint.name,
        "tags": [endpoint.path.split('/').nth(1)],
        "description": format!("{} Needs {}.", endpoint.description, endpoint.operation.needs()),
        "parameters": parameters,
        "responses": responses,
    });
    if endpoint.has_body() {
        let required: Vec<_> = fields.keys().filter(|name| is_required(name)).collect();
        let body = json!({"type": "object", "properties": fields, "required": required, "additionalProperties": false});
        described["requestBody"] =
            json!({"required": !required.is_empty(), "content": content(body)});
    }
    described
}

fn stream(mut page: Value) -> Value {
    page["operationId"] = "follow_events".into();
    page["description"] = format!(
        "Follow the log, by default from now on. Each event's id is its cursor; send the last as Last-Event-ID to resume. Needs {}.",
        Operation::ListEvents.needs()
    )
    .into();
    page["responses"]["200"]["content"] =
        json!({"text/event-stream": {"schema": {"type": "string"}}});
    page
}

//! The example's invoice API, on loopback. Its data is made up.

use axum::extract::{Path, Query, Request};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

pub const TOKEN: &str = "demo-token-5f2c9a71";

const BAKERY: &str = "Example Bakery";
const CYCLES: &str = "Sample Cycles";

/// Each invoice's id, status, total and customer, and what was ordered.
const INVOICES: [(&str, &str, f64, &str, &str); 3] = [
    ("INV-2026-001", "paid", 1250.0, BAKERY, "Deck oven"),
    ("INV-2026-002", "overdue", 89.5, BAKERY, "Proofing baskets"),
    ("INV-2026-003", "open", 430.0, CYCLES, "Repair stand"),
];

/// Serves until the process ends, and returns its address.
pub async fn start() -> std::io::Result<String> {
    let routes = Router::new()
        .route("/invoices/{id}", get(invoice))
        .route("/invoices/{id}/send", post(send))
        .route("/orders", get(orders))
        .layer(middleware::from_fn(authorize));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async { axum::serve(listener, routes).await });
    Ok(address)
}

fn refusal(status: StatusCode, error: &str) -> Response {
    (status, Json(json!({"error": error}))).into_response()
}

async fn authorize(request: Request, next: Next) -> Response {
    match request.headers().get(AUTHORIZATION) {
        Some(given) if *given == format!("Bearer {TOKEN}") => next.run(request).await,
        _ => refusal(StatusCode::UNAUTHORIZED, "wrong token"),
    }
}

fn find(id: &str) -> Option<Value> {
    let (id, status, total, customer, item) = INVOICES.into_iter().find(|row| row.0 == id)?;
    Some(json!({
        "id": id,
        "status": status,
        "total": total,
        "currency": "EUR",
        "customer": {"name": customer, "country": "NL"},
        "lines": [{"item": item, "quantity": 1}],
    }))
}

async fn invoice(Path(id): Path<String>) -> Response {
    match find(&id) {
        Some(invoice) => Json(invoice).into_response(),
        None => refusal(StatusCode::NOT_FOUND, "no such invoice"),
    }
}

/// Pretends to mail an invoice.
async fn send(Path(id): Path<String>) -> Response {
    let sent = json!({"ok": true, "sent_at": format!("{:.0}", jiff::Timestamp::now())});
    match find(&id) {
        Some(_) => (StatusCode::ACCEPTED, Json(sent)).into_response(),
        None => refusal(StatusCode::NOT_FOUND, "no such invoice"),
    }
}

#[derive(Deserialize)]
struct OrderFilter {
    customer: Option<String>,
    limit: Option<usize>,
}

async fn orders(Query(filter): Query<OrderFilter>) -> Json<Value> {
    let wanted = filter.customer.unwrap_or_default().to_lowercase();
    let orders = (1001..)
        .zip(INVOICES)
        .filter(|(_, row)| row.3.to_lowercase().contains(&wanted));
    let orders = orders.take(filter.limit.unwrap_or(usize::MAX)).map(|(id, (invoice, _, _, customer, item))| {
        json!({"id": id, "customer": customer, "item": item, "invoice": invoice})
    });
    Json(json!({"orders": orders.collect::<Value>()}))
}

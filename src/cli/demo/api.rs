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

type Answer = (StatusCode, Json<Value>);

fn refusal(status: StatusCode, error: &str) -> Answer {
    (status, Json(json!({"error": error})))
}

async fn authorize(request: Request, next: Next) -> Response {
    match request.headers().get(AUTHORIZATION) {
        Some(given) if *given == format!("Bearer {TOKEN}") => next.run(request).await,
        _ => refusal(StatusCode::UNAUTHORIZED, "wrong token").into_response(),
    }
}

async fn invoice(Path(id): Path<String>) -> Result<Json<Value>, Answer> {
    let found = INVOICES.into_iter().find(|row| row.0 == id);
    let missing = || refusal(StatusCode::NOT_FOUND, "no such invoice");
    let (id, status, total, customer, item) = found.ok_or_else(missing)?;
    Ok(Json(json!({
        "id": id,
        "status": status,
        "total": total,
        "currency": "EUR",
        "customer": {"name": customer, "country": "NL"},
        "lines": [{"item": item, "quantity": 1}],
    })))
}

/// Pretends to mail an invoice.
async fn send(id: Path<String>) -> Result<Answer, Answer> {
    let sent = json!({"ok": true, "sent_at": format!("{:.0}", jiff::Timestamp::now())});
    invoice(id)
        .await
        .map(|_| (StatusCode::ACCEPTED, Json(sent)))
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

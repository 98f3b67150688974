//! Accepts connections, and ends them when the server drains.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

use super::App;

/// The time for a request's headers. It also closes idle connections, so it is longer than the
/// minute for which proxies keep theirs.
const TIME_FOR_HEADERS: Duration = Duration::from_secs(75);

/// How long the answers of cancelled runs get to reach their clients.
const TIME_TO_CLOSE: Duration = Duration::from_secs(2);

pub(super) async fn accept(listener: TcpListener, router: Router, app: &App) {
    let drain = &app.options.drain;
    let mut was_failing = false;
    while let Some(accepted) = drain.run_until_cancelled(listener.accept()).await {
        if !was_failing && let Err(error) = &accepted {
            tracing::error!("Connections cannot be accepted for now: {error}.");
        }
        was_failing = accepted.is_err();
        let Ok((socket, peer)) = accepted else {
            // Such as having no descriptors left, which passes as connections close.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let service = TowerToHyperService::new(router.clone());
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(TIME_FOR_HEADERS)
            .serve_connection(TokioIo::new(socket), service)
            .with_upgrades();
        let (drain, abort) = (drain.clone(), app.options.abort.clone());
        app.tasks.spawn(async move {
            let mut connection = pin!(connection);
            if let Some(ended) = drain.run_until_cancelled(&mut connection).await {
                return ended.unwrap_or_else(|error| log_failure(peer, &error));
            }
            connection.as_mut().graceful_shutdown();
            if abort.run_until_cancelled(&mut connection).await.is_none() {
                let _ = tokio::time::timeout(TIME_TO_CLOSE, connection).await;
            }
        });
    }
}

fn log_failure(peer: SocketAddr, error: &hyper::Error) {
    // Clients hang up or fall silent all the time, but one that speaks no HTTP is set up wrongly.
    if error.is_parse() {
        tracing::info!(%peer, "A client sent something that is not HTTP/1: {error}.");
    } else {
        tracing::debug!(%peer, "A connection failed: {error}.");
    }
}

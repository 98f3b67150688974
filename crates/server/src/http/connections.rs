//! Accepts connections, and ends them when the server drains.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

use super::App;

/// It also closes idle connections, so it is longer than the minute for which proxies keep theirs.
const TIME_FOR_HEADERS: Duration = Duration::from_secs(75);

/// How long the answers of cancelled runs get to reach their clients.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub(super) async fn accept(listener: TcpListener, router: Router, app: &App) {
    let drain = &app.options.drain;
    while let Some(accepted) = drain.run_until_cancelled(listener.accept()).await {
        let Ok((socket, _)) = accepted else {
            // Such as having no descriptors left, which passes as connections close.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(TIME_FOR_HEADERS)
            .serve_connection(
                TokioIo::new(socket),
                TowerToHyperService::new(router.clone()),
            )
            .with_upgrades();
        let (drain, abort) = (drain.clone(), app.options.abort.clone());
        app.tasks.spawn(async move {
            let mut connection = pin!(connection);
            if drain.run_until_cancelled(&mut connection).await.is_some() {
                return;
            }
            connection.as_mut().graceful_shutdown();
            if abort.run_until_cancelled(&mut connection).await.is_none() {
                let _ = tokio::time::timeout(LAST_WORDS, connection).await;
            }
        });
    }
}

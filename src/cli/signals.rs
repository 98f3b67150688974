//! Signals as cancellation.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Cancelled when the process is asked to end, but not by Ctrl-C.
pub fn termination() -> CancellationToken {
    let token = CancellationToken::new();
    cancel_on(SignalKind::terminate(), token.clone());
    token
}

/// Cancelled by Ctrl-C, or when the process is asked to end.
pub fn interruption() -> CancellationToken {
    let token = termination();
    cancel_on(SignalKind::interrupt(), token.clone());
    token
}

fn cancel_on(kind: SignalKind, token: CancellationToken) {
    if let Ok(mut signal) = signal(kind) {
        tokio::spawn(async move { signal.recv().await.inspect(|()| token.cancel()) });
    }
}

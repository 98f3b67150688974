//! Signals as cancellation.

use std::io::IsTerminal;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// A token that is cancelled when the process is asked to end or its terminal closes.
pub fn termination() -> CancellationToken {
    let token = CancellationToken::new();
    cancel_on(SignalKind::terminate(), token.clone());
    if !ignores_hangup() {
        cancel_on(SignalKind::hangup(), token.clone());
    }
    token
}

/// Whether `nohup` started it. Only Linux tells that without unsafe code; elsewhere, it is taken
/// to be so if no output goes to a terminal, as `nohup` arranges.
fn ignores_hangup() -> bool {
    let Ok(status) = std::fs::read_to_string("/proc/self/status") else {
        return !std::io::stdout().is_terminal() && !std::io::stderr().is_terminal();
    };
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask & 1 == 1)
}

/// A token that is cancelled by Ctrl-C, and by all that cancels [`termination`].
pub fn interruption() -> CancellationToken {
    let token = termination();
    cancel_on(SignalKind::interrupt(), token.clone());
    token
}

fn cancel_on(kind: SignalKind, token: CancellationToken) {
    match signal(kind) {
        Ok(mut signal) => {
            tokio::spawn(async move { signal.recv().await.inspect(|()| token.cancel()) });
        }
        Err(error) => tracing::warn!(
            "The signal {} cannot be handled: {error}.",
            kind.as_raw_value()
        ),
    }
}

//! Waiting to be told to stop.

/// Resolves at Ctrl-C or SIGTERM.
pub async fn stop() {
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Some(()) = terminate() => {}
        else => std::future::pending().await,
    }
}

#[cfg(unix)]
async fn terminate() -> Option<()> {
    use tokio::signal::unix::{SignalKind, signal};
    signal(SignalKind::terminate()).ok()?.recv().await
}

#[cfg(not(unix))]
async fn terminate() -> Option<()> {
    None
}

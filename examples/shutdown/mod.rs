//! Turning Ctrl-C and SIGTERM into an event, so that a loop stops between two batches.

use handover::WakeupHandle;

pub fn on_signal(wakeup: WakeupHandle) {
    tokio::spawn(async move {
        tokio::select! {
            Ok(()) = tokio::signal::ctrl_c() => {}
            Some(()) = terminate() => {}
            else => return,
        }
        wakeup.wakeup();
    });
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

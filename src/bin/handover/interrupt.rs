//! Signals.

use std::io::{self};
use std::process::{self};
use std::thread;
use std::time::Duration;

use tokio::sync::watch;

use crate::console::{Exit, note};

/// How long flushing, committing and leaving a group may take.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(20);

/// Whether SIGINT or SIGTERM has come.
pub struct Interrupt(watch::Receiver<bool>);

impl Interrupt {
    /// Listens on a thread of its own, so that a second signal ends even a program stuck in a write.
    pub fn listen() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let mut signal = runtime.block_on(async { signals() })?;
        let (raise, raised) = watch::channel(false);
        thread::spawn(move || {
            runtime.block_on(async {
                signal().await;
                raise.send_replace(true);
                tokio::time::timeout(CLOSE_TIMEOUT * 3 / 2, signal())
                    .await
                    .ok();
            });
            note("error: stopped before everything was flushed and committed");
            process::exit(1);
        });
        Ok(Self(raised))
    }

    /// Runs `work` unless a signal has come or comes meanwhile.
    pub async fn or<T>(&self, work: impl Future<Output = T>) -> Result<T, Exit> {
        let mut raised = self.0.clone();
        tokio::select! {
            biased;
            _ = raised.wait_for(|raised| *raised) => Err(Exit::Quiet),
            output = work => Ok(output),
        }
    }
}

#[cfg(unix)]
fn signals() -> io::Result<impl AsyncFnMut() + Send> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn signals() -> io::Result<impl AsyncFnMut() + Send> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move || {
        interrupt.recv().await;
    })
}

//! What the job tells its operator, on standard error.

use std::io::{IsTerminal, stderr};
use std::process::ExitCode;
use std::time::Duration;

use handover::Result;
use handover::shuffle::StageStats;
use handover::task::Monitor;

pub fn warnings() {
    tracing_subscriber::fmt()
        .with_writer(stderr)
        .with_max_level(tracing::Level::WARN)
        .init();
}

/// Keeps a line up to date on a terminal. Never ends.
pub async fn progress(monitor: Monitor) {
    while stderr().is_terminal() {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let stats = monitor.stats();
        let (counted, tasks, left) = (
            stats.committed_records(),
            stats.active(),
            stats.restore_remaining(),
        );
        eprint!("\x1b[K{counted} events counted by tasks {tasks:?}; {left} left to restore\r");
    }
    std::future::pending().await
}

/// A failure while stopping loses nothing: the next owner redoes whatever a last commit left out.
pub fn ending(stats: Result<StageStats>, too_late: u64, closed: [Result<()>; 2]) {
    let reported = stats.map(|stats| {
 let (read, skipped) = (stats.read(), stats.skipped());
let (far_future, late) = (stats.far_future(), stats.late());
        eprintln!(
            "this copy read {read} events: {skipped} malformed, {far_future} far-future, {late} late; \
             {too_late} came after their window had closed"
        );
    });
    for error in closed.into_iter().chain([reported]).filter_map(Result::err) {
        eprintln!("window_count: while stopping: {error}");
    }
}

pub fn exit(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    eprintln!("window_count: {error}");
    ExitCode::FAILURE
}

//! What the client logs, for tests to read.

use tempfile::NamedTempFile;
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing::{Dispatch, Level};

/// Every event on this thread until it is dropped. A client needs `use_current_runtime` to log here.
pub struct CapturedLog {
    file: NamedTempFile,
    _default: DefaultGuard,
    /// With one dispatcher alone, `tracing` lets another thread switch a call site off for all.
    _second: Dispatch,
}

impl CapturedLog {
    /// Starts capturing.
    pub fn start() -> Self {
        let file = NamedTempFile::new().expect("a temporary file");
        let writer = file.reopen().expect("the temporary file opens");
        let logger = tracing_subscriber::fmt()
            .with_max_level(Level::TRACE)
            .with_writer(writer);
        Self {
            file,
            _second: Dispatch::new(NoSubscriber::new()),
            _default: tracing::subscriber::set_default(logger.finish()),
        }
    }

    /// The lines so far.
    pub fn text(&self) -> String {
        std::fs::read_to_string(&self.file).expect("the log is text")
    }
}

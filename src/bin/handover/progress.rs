//! Progress on the terminal.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// A running count on one line of the terminal.
pub struct Progress {
    verb: &'static str,
    records: u64,
    started: Instant,
    /// `None` if there is nowhere to show it.
    due: Option<Instant>,
    shown: bool,
}

impl Progress {
    pub fn new(verb: &'static str, wanted: bool) -> Self {
        let started = Instant::now();
        Self {
            verb,
            records: 0,
            started,
            due: (wanted && io::stderr().is_terminal()).then(|| started + PROGRESS_INTERVAL),
            shown: false,
        }
    }

    pub fn advance(&mut self, records: u64) {
        self.records += records;
        if self.due.is_some_and(|due| due <= Instant::now()) {
            (self.due, self.shown) = (Some(Instant::now() + PROGRESS_INTERVAL), true);
            self.show('\r');
        }
    }

    fn show(&self, end: char) {
        let (verb, records, seconds) = (
            self.verb,
            self.records,
            self.started.elapsed().as_secs_f32(),
        );
        write!(
            io::stderr(),
            "{verb} {records} records in {seconds:.1} s{end}"
        )
        .ok();
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            self.show('\n');
        }
    }
}

//! The process's surroundings: signals, progress on the terminal and the exit status.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::{self, ExitCode};
use std::thread;
use std::time::{Duration, Instant};

use handover::ErrorKind;
use tokio::sync::watch;

/// How long flushing, committing and leaving a group may take.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(20);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// Why a command ended before its work did.
pub enum Exit {
    /// A signal came, or the reader of standard output left. Neither is a failure.
    Quiet,
    Failed(String),
    Usage(String),
}

impl Exit {
    pub fn unless_partition_exists(
        topic: &str,
        wanted: Option<i32>,
        count: i32,
    ) -> Result<(), Self> {
        match wanted {
            Some(wanted) if wanted >= count => Err(Self::Failed(format!(
                "topic `{topic}` has no partition {wanted}; choose from 0 to {}",
                count - 1
            ))),
            _ => Ok(()),
        }
    }

    pub fn report(self) -> ExitCode {
        let (status, message) = match self {
            Self::Quiet => return ExitCode::SUCCESS,
            Self::Failed(message) => (1, message),
            Self::Usage(message) => (2, message),
        };
        note(format_args!("error: {message}"));
        status.into()
    }
}

impl From<handover::Error> for Exit {
    fn from(error: handover::Error) -> Self {
        match error.kind() {
            ErrorKind::Config => Self::Usage(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

/// For errors on standard output.
impl From<io::Error> for Exit {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::Quiet,
            _ => Self::Failed(format!("could not write the output: {error}")),
        }
    }
}

/// Unlike `eprintln!`, this does not panic when standard error is closed.
pub fn note(message: impl Display) {
    writeln!(io::stderr(), "{message}").ok();
}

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

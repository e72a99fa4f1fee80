//! Messages on standard error, and the exit status.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use handover::ErrorKind;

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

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
    pub fn failed(why: impl Display) -> Self {
        Self::Failed(why.to_string())
    }

    /// Reports each item that failed.
    pub fn unless_all_done(results: Vec<handover::Result<()>>) -> Result<(), Self> {
        let (all, errors) = (results.len(), results.into_iter().filter_map(Result::err));
        match &Vec::from_iter(errors)[..] {
            [] => Ok(()),
            [error] if all == 1 => Err(Self::failed(error)),
            errors => {
                errors.iter().for_each(note);
                Err(Self::Failed(format!(
                    "{} of {all} changes failed",
                    errors.len()
                )))
            }
        }
    }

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

/// Unlike `eprintln!`, this does not panic when standard error is closed. Control characters are
/// escaped, since a message may quote names that others chose.
pub fn note(message: impl Display) {
    let mut line = String::new();
    for letter in message.to_string().chars() {
        match letter.is_control() {
            true => line.extend(letter.escape_debug()),
            false => line.push(letter),
        }
    }
    writeln!(io::stderr(), "{line}").ok();
}

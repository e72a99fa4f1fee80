//! Whether records are accepted, and which transaction call may come next. No I/O.
//!
//! ```text
//! Uninitialised -init-> Ready -begin-> Open -commit or abort-> Ready
//!                                      Open -commit, no answer-> InDoubt -commit-> Ready
//!                                      Open -prepare-> Open
//! ```

use crate::base::error::{Error, ErrorKind, Result};

#[cfg(test)]
mod tests;

/// A call that has to wait for a coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TxnStep {
    Init,
    Commit,
    Abort,
    /// Leaves the transaction for a token to end, and opens the next.
    Prepare,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// No transactional id.
    Plain {
        stop_on_failure: bool,
    },
    Uninitialised,
    Ready,
    Open,
    Running(TxnStep),
    /// A commit may or may not have been applied.
    InDoubt,
}

#[derive(Debug)]
pub(super) struct SendGate {
    phase: Phase,
    /// Fatal, or else the reason why the open transaction can only be aborted.
    failure: Option<Error>,
    closed: bool,
}

impl SendGate {
    pub fn new(transactional: bool, stop_on_failure: bool) -> Self {
        Self {
            phase: match transactional {
                true => Phase::Uninitialised,
                false => Phase::Plain { stop_on_failure },
            },
            failure: None,
            closed: false,
        }
    }

    pub fn is_accepting(&self) -> bool {
        matches!(self.phase, Phase::Plain { .. } | Phase::Open)
            && self.failure.is_none()
            && !self.closed
    }

    /// Whether a record may be taken now.
    pub fn admit(&self) -> Result<()> {
        match self.is_accepting() {
            true => Ok(()),
            false => Err(self.refuse("send")),
        }
    }

    /// Whether offsets may join the transaction now.
    pub fn admit_offsets(&self) -> Result<()> {
        match self.phase == Phase::Open && self.is_accepting() {
            true => Ok(()),
            false => Err(self.refuse("send offsets")),
        }
    }

    /// Why records that are already taken must no longer be sent.
    pub fn halt(&self) -> Option<Error> {
        self.failure.clone().or_else(|| {
            matches!(self.phase, Phase::Running(TxnStep::Abort | TxnStep::Init))
                .then(|| Error::new(ErrorKind::Aborted, "the transaction was aborted"))
        })
    }

    /// Takes note of a failed send, and returns its error marked with what follows from it.
    pub fn fail(&mut self, error: Error) -> Error {
        let (error, consequence) = match self.phase {
            Phase::Running(TxnStep::Init) => return error,
            _ if error.is_fatal() => (error, "the producer has stopped"),
            Phase::Plain {
                stop_on_failure: true,
            } => (error.fatal(), "the producer stopped at its first failure"),
            Phase::Open | Phase::Running(TxnStep::Commit | TxnStep::Prepare) => {
                (error.abort_only(), "the transaction must be aborted")
            }
            _ => return error,
        };
        let is_worse = |old: &Error| error.is_fatal() && !old.is_fatal();
        if self.failure.as_ref().is_none_or(is_worse) {
            // Whatever this error refuses later is certainly not written.
            self.failure = Some(error.clone().context(consequence).maybe_written(false));
        }
        error
    }

    pub fn begin(&mut self) -> Result<()> {
        if self.phase != Phase::Ready || self.failure.is_some() || self.closed {
            return Err(self.refuse("begin a transaction"));
        }
        self.phase = Phase::Open;
        Ok(())
    }

    pub fn start(&mut self, step: TxnStep) -> Result<()> {
        let fatal = self.failure.as_ref().is_some_and(Error::is_fatal);
        let (allowed, action) = match step {
            TxnStep::Init => (
                self.phase == Phase::Uninitialised,
                "initialise transactions",
            ),
            TxnStep::Abort => (self.phase == Phase::Open, "abort"),
            TxnStep::Prepare => (
                self.phase == Phase::Open && self.failure.is_none(),
                "prepare",
            ),
            TxnStep::Commit => (
                matches!(self.phase, Phase::Open | Phase::InDoubt) && self.failure.is_none(),
                "commit",
            ),
        };
        // Closing aborts the open transaction, or learns what became of a commit.
        if !allowed || fatal || (self.closed && step != TxnStep::Abort && !self.is_in_doubt()) {
            return Err(self.refuse(action));
        }
        self.phase = Phase::Running(step);
        Ok(())
    }

    /// Ends the running step, and returns its result marked with what may follow.
    pub fn finish(&mut self, step: TxnStep, result: Result<()>) -> Result<()> {
        if step == TxnStep::Prepare && result.is_ok() {
            // No coordinator has ended the transaction, so a failure that came meanwhile stands.
            self.phase = Phase::Open;
            return self.failure.clone().map_or(Ok(()), Err);
        }
        let Err(error) = result else {
            self.phase = Phase::Ready;
            self.failure.take_if(|failure| !failure.is_fatal());
            return Ok(());
        };
        self.phase = match step {
            TxnStep::Init => Phase::Uninitialised,
            TxnStep::Commit if error.may_be_written() => Phase::InDoubt,
            TxnStep::Commit | TxnStep::Abort | TxnStep::Prepare => Phase::Open,
        };
        if self.phase == Phase::InDoubt {
            self.failure.take_if(|failure| !failure.is_fatal());
        }
        Err(self.fail(error))
    }

    /// Forgets the transaction and any failure, so that `TxnStep::Init` may start.
    pub fn restart(&mut self) -> Result<()> {
        if matches!(self.phase, Phase::Plain { .. } | Phase::Running(_)) || self.closed {
            return Err(self.refuse("initialise transactions"));
        }
        (self.phase, self.failure) = (Phase::Uninitialised, None);
        Ok(())
    }

    pub fn close(&mut self) {
        self.closed = true;
    }

    pub fn is_in_doubt(&self) -> bool {
        self.phase == Phase::InDoubt
    }

    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    fn refuse(&self, action: &str) -> Error {
        let in_doubt = self.is_in_doubt() && action == "commit";
        if self.closed {
            return Error::closed("producer").maybe_written(in_doubt);
        }
        if let Some(failure) = &self.failure {
            return failure.clone().maybe_written(in_doubt);
        }
        let why = match self.phase {
            Phase::Plain { .. } => "this producer has no transactional id; set one on its builder",
            Phase::Uninitialised => "call init_transactions first",
            Phase::Ready => "transactions are initialised and none is open; call begin_transaction",
            Phase::Open => "a transaction is open; commit or abort it first",
            Phase::Running(TxnStep::Init) => "init_transactions has not finished",
            Phase::Running(TxnStep::Commit) => "a commit is under way; await commit_transaction",
            Phase::Running(TxnStep::Abort) => "an abort is under way; await abort_transaction",
            Phase::Running(TxnStep::Prepare) => "the sink is preparing; await prepare",
            Phase::InDoubt => "the last commit's outcome is unknown; call commit_transaction again",
        };
        Error::usage(format!("cannot {action}: {why}"))
    }
}

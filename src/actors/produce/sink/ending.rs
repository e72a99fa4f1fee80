//! Ending a token's transactions from any process.

use crate::actors::produce::errand::Enrolment;
use crate::actors::produce::prepared::{Prepared, PreparedTxn};
use crate::actors::produce::session::TxnSession;
use crate::base::error::{Error, ErrorKind, Result};
use crate::client::Client;

impl Prepared {
    /// Commits the token's transactions, with no need for the sink that prepared them. Committing
    /// again changes nothing. A sink that is still running needs [`Sink::commit`](super::Sink::commit)
    /// as well, to reuse its ids.
    ///
    /// # Errors
    /// | Error | The records |
    /// |---|---|
    /// | [`ErrorKind::TransactionLost`] | will never be visible: a transaction timed out or was aborted |
    /// | [`ErrorKind::TransactionForgotten`] | are committed or lost, and the broker cannot tell which |
    /// | any other | may still be waiting: commit again |
    ///
    /// One transaction that is lost or forgotten does not keep the others from being committed.
    ///
    /// # Cancel safety
    /// It may commit even if cancelled. Call it again for the result.
    pub async fn commit(&self, client: &Client) -> Result<()> {
        let mut casualties = Casualties::default();
        for txn in &self.transactions {
            casualties.note(self.finish(client, txn, true).await)?;
        }
        casualties.into_result()
    }

    /// Aborts what was written since the token before this one, whose own transactions are left
    /// alone because a complete checkpoint may hold them. Aborting again changes nothing.
    ///
    /// This is for a checkpoint that will never be restored, of a sink that has stopped. A sink that
    /// goes on after a failed checkpoint commits those records with its next one.
    ///
    /// # Errors
    /// `Ok` means that the records will never be visible. [`ErrorKind::Usage`] says that they were
    /// committed, and [`ErrorKind::TransactionForgotten`] that the broker cannot tell.
    ///
    /// # Cancel safety
    /// It may abort even if cancelled. Call it again for the result.
    pub async fn abort(&self, client: &Client) -> Result<()> {
        let mut casualties = Casualties::default();
        for txn in (self.transactions.iter()).filter(|txn| txn.token == self.number) {
            casualties.note(self.finish(client, txn, false).await)?;
        }
        casualties.into_result()
    }

    pub(super) async fn finish(
        &self,
        client: &Client,
        txn: &PreparedTxn,
        commit: bool,
    ) -> Result<Enrolment> {
        let id = self.writer.seat(txn.slot).id(&self.writer.sink);
        TxnSession::for_ending(client, &id)
            .finish(txn, commit)
            .await
    }
}

/// The gravest error among transactions that no retry will help. Those after them are still ended,
/// or they would time out too.
#[derive(Default)]
pub(super) struct Casualties(Option<Error>);

impl Casualties {
    /// `None` for a transaction that is lost or forgotten. Any other error is passed on.
    pub fn note<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        let error = match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        match error.kind() {
            ErrorKind::TransactionLost => self.0 = Some(error),
            ErrorKind::TransactionForgotten => self.0 = self.0.take().or(Some(error)),
            _ => return Err(error),
        }
        Ok(None)
    }

    pub fn into_result(self) -> Result<()> {
        self.0.map_or(Ok(()), Err)
    }
}

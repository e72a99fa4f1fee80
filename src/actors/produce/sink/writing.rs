//! The sink's public handle.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::ending::Casualties;
use crate::actors::produce::message::Message;
use crate::actors::produce::prepared::Prepared;
use crate::actors::produce::producer::Producer;
use crate::actors::produce::receipt::Receipt;
use crate::actors::produce::session::{IdPool, TxnSession};
use crate::actors::produce::topic::Topic;
use crate::base::error::{Error, Result};
use crate::client::Client;

/// One writer of a two-phase sink: a [`Producer`] that is always in a transaction, and that writes
/// on in the next while a prepared one waits for its checkpoint.
///
/// After a record has failed, no token is given out any more. [`close`](Self::close) the sink, and
/// restore the job from its latest complete checkpoint.
///
/// ```
/// use handover::sink::{Prepared, Sink};
/// use handover::{Client, Message};
///
/// async fn write(client: &Client) -> handover::Result<()> {
///     let mut sink = Sink::builder(client, "totals").build().await?;
///     let totals = sink.topic("totals").await?;
///     totals.send(Message::new().value("17")).await?;
///
///     // The token goes into the checkpoint, and writing goes on in a new transaction.
///     let token = sink.prepare().await?;
///     let stored = token.to_bytes();
///     totals.send(Message::new().value("18")).await?;
///
///     // The checkpoint is complete, and the process dies before `sink.commit(&token)`.
///     drop((sink, totals));
///
///     // Its successor commits 17, and aborts 18 so that it can be written again.
///     let tokens = [Prepared::from_bytes(&stored)?];
///     let sink = Sink::builder(client, "totals").restore(tokens).build().await?;
///     sink.close(std::time::Duration::from_secs(10)).await
/// }
/// ```
pub struct Sink {
    client: Client,
    producer: Producer,
    pool: Arc<IdPool>,
}

impl Sink {
    pub(super) fn new(client: Client, producer: Producer, pool: Arc<IdPool>) -> Self {
        Self {
            client,
            producer,
            pool,
        }
    }

    /// As [`Producer::topic`]. The handle serves for every transaction, and from any thread.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn topic(&self, name: &str) -> Result<Topic> {
        self.producer.topic(name).await
    }

    /// As [`Producer::send`].
    ///
    /// # Cancel safety
    /// Cancel safe: the record is taken in the same step that returns its receipt.
    pub async fn send(&self, topic: &str, message: Message<'_>) -> Result<Receipt> {
        self.producer.send(topic, message).await
    }

    /// Waits until every record so far is acknowledged, and returns the token for a checkpoint. Sends
    /// are refused meanwhile, and later ones go into a new transaction.
    ///
    /// If the checkpoint fails, just go on: the next token includes this one.
    ///
    /// # Errors
    /// After one that [is fatal](Error::is_fatal), such as a failed record or a transaction that has
    /// timed out, restore the job from its latest complete checkpoint. Nothing is lost. After any
    /// other, such as for too many pending transactions, only this checkpoint has failed.
    ///
    /// # Cancel safety
    /// It goes on if cancelled, and the next token includes those records.
    pub async fn prepare(&mut self) -> Result<Prepared> {
        if let Err(error) = self.seal().await {
            let error = error.context(format_args!("sink `{}` could not prepare", self.name()));
            return Err(match self.producer.failure() {
                Some(_) => error
                    .advise("restore the latest complete checkpoint")
                    .fatal(),
                None => error,
            });
        }
        let (number, transactions) = self.pool.roster.lock().issue();
        Ok(Prepared {
            writer: self.pool.writer.clone(),
            number,
            transactions,
        })
    }

    /// Commits a token, and all before it. Call it only once the token's checkpoint is complete, so
    /// that no earlier one will be restored: the ids that those needed are then used again.
    /// Committing again changes nothing, and [`Topic`] handles may go on sending meanwhile.
    ///
    /// # Errors
    /// As for [`Prepared::commit`]. A transaction that is lost or forgotten also stops the sink.
    ///
    /// # Cancel safety
    /// It may commit even if cancelled. Call it again, with this token or a later one.
    pub async fn commit(&mut self, token: &Prepared) -> Result<()> {
        if token.writer != self.pool.writer {
            return token.commit(&self.client).await;
        }
        let due = self.pool.roster.lock().complete(token.number);
        self.producer.wake_session();
        let mut casualties = Casualties::default();
        for txn in due {
            let mut session = TxnSession::for_slot(&self.client, &self.pool, txn.slot);
            if let Some(enrolment) = casualties.note(session.finish(&txn, true).await)? {
                self.pool.roster.lock().committed(txn.slot, enrolment);
            }
        }
        casualties.into_result().map_err(|error| {
            self.producer.shared().fail(error.clone());
            error.fatal()
        })
    }

    /// Aborts the records that are not prepared, and stops. Prepared transactions stay open for their
    /// tokens. Dropping the sink leaves both kinds to its successor, or to their timeout.
    ///
    /// # Cancel safety
    /// If cancelled, the sink stays closed to new records.
    pub async fn close(self, timeout: Duration) -> Result<()> {
        self.producer.close(timeout).await
    }

    /// Leaves no record that was taken so far outside the pending transactions.
    async fn seal(&self) -> Result<()> {
        // Records may have been taken since a call that was cancelled.
        self.producer.join_prepare().await?;
        if !self.pool.roster.lock().is_full() {
            return self.producer.prepare().await;
        }
        self.producer.flush().await?;
        if !self.pool.roster.lock().is_open() {
            return Ok(());
        }
        Err(Error::usage(
            "it has as many transactions pending as `max_pending` allows; commit one of their \
             tokens first or, if all those checkpoints have failed, restore the latest complete one",
        ))
    }

    fn name(&self) -> &str {
        &self.pool.writer.sink
    }
}

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink")
            .field("name", &self.name())
            .field("writer", &self.pool.writer.index)
            .finish_non_exhaustive()
    }
}

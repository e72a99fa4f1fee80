//! The slow parts of a transformer's cycle. Each runs as a task, so that a poll can be cancelled.

use crate::actors::group::Offsets;
use crate::actors::produce::Producer;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::runtime::Task;
use crate::client::Client;
use crate::client::cluster::Committed;
use crate::read::consumer::GroupReader;

pub(super) struct Cycle {
    pub client: Client,
    pub producer: Producer,
    pub exactly_once: bool,
}

/// How a task ended, unless it was fatal.
pub(super) enum Ending {
    /// With the offsets that the member's own commit queue does not know of.
    Committed(Offsets),
    /// Without transactions: the output is written, so the input may be committed.
    Flushed,
    Refused(Error),
    /// No transaction is open or in doubt any more.
    Recovered {
        why: Error,
        committed: Committed,
        fenced: bool,
    },
}

impl Cycle {
    /// A transaction is always open between commits. It costs nothing until it is written to.
    pub fn begin(&self) -> Result<()> {
        match self.exactly_once {
            true => self.producer.begin_transaction(),
            false => Ok(()),
        }
    }

    pub fn has_output(&self) -> bool {
        self.producer.has_written()
    }

    pub fn failure(&self) -> Option<Error> {
        self.producer.failure()
    }

    /// `None` if there is nothing to commit.
    pub fn commit(&self, group: &GroupReader) -> Result<Option<Task<Result<Ending>>>> {
        let (producer, runtime) = (self.producer.clone(), self.client.runtime());
        let member = group.membership()?;
        let mut offsets = group.offsets(false);
        if offsets.is_empty() && !self.has_output() {
            return Ok(None);
        }
        producer.forget_written();
        if !self.exactly_once {
            let flush = async move {
                Ok(producer
                    .flush()
                    .await
                    .map_or_else(Ending::Refused, |()| Ending::Flushed))
            };
            return Ok(Some(runtime.spawn(flush)));
        }
        // The group fences a former member only through offsets, so output never goes without some.
        if offsets.is_empty() {
            offsets = group.offsets(true);
        }
        Ok(Some(runtime.spawn(async move {
            let commit = async {
                if let Some(member) = &member {
                    let offsets: Vec<_> = offsets
                        .iter()
                        .map(|(t, c)| (t.partition().clone(), c.clone()))
                        .collect();
                    producer.send_offsets(member, offsets).await?;
                }
                producer.commit_transaction().await
            };
            Ok(match commit.await {
                Ok(()) => Ending::Committed(offsets),
                Err(why) => Ending::Refused(why),
            })
        })))
    }

    pub fn commit_input(&self, group: &GroupReader) -> Task<Result<Ending>> {
        let commit = group.commit(&|_| true);
        self.client.runtime().spawn(async move {
            Ok(commit
                .await
                .map_or_else(Ending::Refused, |()| Ending::Committed(Offsets::new())))
        })
    }

    /// Settles the open transaction, whatever state it is in, and finds out where that leaves the input.
    pub fn recover(&self, group: &GroupReader, why: Error) -> Task<Result<Ending>> {
        let (producer, exactly_once) = (self.producer.clone(), self.exactly_once);
        let (committed, mut backoff) = (group.fetch_committed(), self.client.cluster().backoff());
        self.client.runtime().spawn(async move {
            producer.forget_written();
            let mut fenced = false;
            if !exactly_once {
                // Old output must not land behind what is sent for the same input next time.
                producer
                    .flush()
                    .await
                    .or_else(|error| if error.is_fatal() { Err(error) } else { Ok(()) })?;
            } else if let Err(refusal) = producer.abort_transaction().await {
                // Under the older protocol, a transaction that timed out looks just like fencing.
                fenced = refusal.kind() == ErrorKind::Fenced;
                while let Err(error) = producer.reinitialise().await {
                    if is_permanent(&error) {
                        return Err(error);
                    }
                    tracing::warn!(%error, "still trying");
                    tokio::time::sleep(backoff.next_delay()).await;
                }
            }
            Ok(Ending::Recovered {
                why,
                committed: committed.await?,
                fenced,
            })
        })
    }
}

/// Whether processing the same input again would only fail in the same way.
pub(super) fn is_permanent(error: &Error) -> bool {
    match error.kind() {
        ErrorKind::Dns | ErrorKind::Network | ErrorKind::Timeout | ErrorKind::Protocol => false,
        ErrorKind::Fenced | ErrorKind::NotAssigned | ErrorKind::Aborted => false,
        ErrorKind::Broker => matches!(
            error.code(),
            Some(
                ErrorCode::INVALID_RECORD
                    | ErrorCode::INVALID_TIMESTAMP
                    | ErrorCode::INVALID_TOPIC_EXCEPTION
                    | ErrorCode::INVALID_REQUEST
                    | ErrorCode::INVALID_GROUP_ID
                    | ErrorCode::INVALID_COMMIT_OFFSET_SIZE
                    | ErrorCode::INVALID_TRANSACTION_TIMEOUT
                    | ErrorCode::POLICY_VIOLATION
            )
        ),
        _ => true,
    }
}

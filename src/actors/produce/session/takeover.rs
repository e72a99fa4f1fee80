//! Taking a transactional id, and noting first how its last transaction ended.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::call::is_ending;
use super::markers::may_skip_markers;
use super::{INITIALISE, TxnSession, has_epoch_per_transaction};
use crate::actors::produce::errand::Enrolment;
use crate::actors::produce::legacy::Legacies;
use crate::base::error::{ErrorCode, Result};
use crate::client::Client;
use crate::client::net::Connection;

/// Ends the transaction of whoever holds `transactional_id`, and stops them from writing.
/// `timeout` must be a transaction timeout that the broker allows.
pub(crate) async fn fence(
    client: &Client,
    transactional_id: &str,
    timeout: Duration,
    legacies: &Legacies,
) -> Result<()> {
    let mut session = TxnSession::new(client, transactional_id, timeout).noting_in(legacies);
    session.take_over().await.map(drop)
}

/// Notes how the last transaction of a holder that may still be running ended. It takes the id only
/// where it must, because that wipes the outcome from the coordinator.
pub(crate) async fn inherit(
    client: &Client,
    transactional_id: &str,
    timeout: Duration,
    legacies: &Legacies,
) -> Result<()> {
    let mut session = TxnSession::new(client, transactional_id, timeout).noting_in(legacies);
    match session.note_legacy().await? {
        Some(Sight::EpochStillInUse) => session.take_over().await.map(drop),
        _ => Ok(()),
    }
}

/// What a look at an id with a past has shown.
pub(in crate::actors::produce) enum Sight {
    /// Its holder could write again under the epoch of a finished transaction, and a marker meant
    /// for that one would end the next.
    EpochStillInUse,
    Other,
}

impl TxnSession {
    pub fn noting_in(mut self, legacies: &Legacies) -> Self {
        self.legacies = legacies.clone();
        self
    }

    /// Initialises the id, whoever has it now.
    pub async fn take_over(&mut self) -> Result<Enrolment> {
        let (mut backoff, began) = (self.brief.clone(), Instant::now());
        // The request that finds a transaction open aborts it, and only the next one takes the id.
        // The outcome shows between the two.
        while self.current.is_none()
            && self.note_legacy().await?.is_some()
            && began.elapsed() < self.api_timeout
        {
            let busy = ErrorCode::CONCURRENT_TRANSACTIONS;
            match self.initialise_unless(None, busy).await {
                Err(error) if error.code() == Some(busy) => {}
                taken => return taken,
            }
            self.client.runtime().sleep(backoff.next_delay()).await;
        }
        self.initialise(None).await
    }

    /// `None` for an id without a past, and where markers are never skipped.
    pub async fn note_legacy(&self) -> Result<Option<Sight>> {
        let (may_skip, mut epoch_per_transaction) = (AtomicBool::new(false), false);
        let note = |coordinator: &Connection| {
            may_skip.store(may_skip_markers(coordinator), Relaxed);
            epoch_per_transaction = has_epoch_per_transaction(coordinator);
        };
        let passing = |found: &_| may_skip.load(Relaxed) && is_ending(found);
        let found = match self.describe_noting(INITIALISE, passing, note).await {
            Ok(found) => found.filter(|_| may_skip.load(Relaxed)),
            Err(error) if error.is_retriable() => return Err(error),
            // The broker is too old to tell, or will refuse the id's use too, and say why then.
            Err(_) => None,
        };
        Ok(found.map(|found| {
            self.legacies.note(&found, epoch_per_transaction);
            match found.transaction_state.starts_with("Complete") && !epoch_per_transaction {
                true => Sight::EpochStillInUse,
                false => Sight::Other,
            }
        }))
    }
}

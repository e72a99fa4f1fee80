//! A session's part in a sink: an id for each transaction, and ending those that were prepared.
//!
//! InitProducerId aborts whatever its id has open, even if the epoch that it names is stale. So a
//! writer looks at an id before it uses it again, and a token is ended with EndTxn alone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::TransactionalId;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use parking_lot::Mutex;

use super::TxnSession;
use super::arrears::Arrears;
use super::call::{is_ending, is_ongoing};
use super::markers::may_skip_markers;
use crate::actors::produce::errand::Enrolment;
use crate::actors::produce::prepared::{PreparedTxn, Writer};
use crate::actors::produce::roster::{Lease, Roster};
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::client::Client;
use crate::client::cluster::Coordinator;
use crate::client::net::Connection;
use crate::protocol::wire;

/// One writer's ids, shared by the session that writes and the one that commits.
pub(in crate::actors::produce) struct IdPool {
    pub writer: Writer,
    pub roster: Mutex<Roster>,
    coordinators: Mutex<HashMap<u32, Coordinator>>,
    /// Of each id's last prepared transaction. They wait until the id is free, since a restore must
    /// find that transaction and no repeat of it.
    pub(super) arrears: Mutex<HashMap<u32, Arrears>>,
}

impl IdPool {
    pub fn new(writer: Writer, roster: Roster) -> Arc<Self> {
        Arc::new(Self {
            writer,
            roster: Mutex::new(roster),
            coordinators: Mutex::default(),
            arrears: Mutex::default(),
        })
    }

    fn keep(&self, slot: u32, arrears: Arrears) {
        if arrears.unconfirmed().is_some() {
            self.arrears.lock().insert(slot, arrears);
        }
    }
}

/// Only the writing session borrows one, so it is not claimed meanwhile.
pub(super) struct FreeId {
    pub session: TxnSession,
    pool: Arc<IdPool>,
    lease: Lease,
}

impl FreeId {
    pub fn give_back(mut self) {
        self.lease.enrolment = self.session.current.unwrap_or(self.lease.enrolment);
        self.pool.roster.lock().update(self.lease);
        self.pool.keep(self.lease.slot, self.session.arrears);
    }
}

impl TxnSession {
    pub fn drawing_on(mut self, pool: Option<Arc<IdPool>>) -> Self {
        self.pool = pool;
        self
    }

    /// For ending a prepared transaction. Only registering an id would take a timeout.
    pub fn for_ending(client: &Client, id: &str) -> Self {
        Self::new(client, id, Duration::ZERO)
    }

    /// As [`for_ending`](Self::for_ending), on the socket that the pool has for this id.
    pub fn for_slot(client: &Client, pool: &IdPool, slot: u32) -> Self {
        let mut session = Self::for_ending(client, &pool.writer.sink);
        session.switch_to(pool, slot);
        session
    }

    fn switch_to(&mut self, pool: &IdPool, slot: u32) {
        let id = pool.writer.seat(slot).id(&pool.writer.sink);
        self.coordinator = (pool.coordinators.lock().entry(slot))
            .or_insert_with(|| Coordinator::for_transaction(self.client.cluster(), &id))
            .clone();
        self.id = TransactionalId(wire::text(&id));
    }

    /// Takes a free id for the next transaction, unless a successor has taken it first.
    pub(super) async fn claim(&mut self, pool: &IdPool) -> Result<()> {
        const ACTION: &str = "begin a transaction";
        let lease = pool.roster.lock().open();
        let lease = lease.ok_or_else(|| Error::usage("the sink has no free transactional id"))?;
        self.switch_to(pool, lease.slot);
        // A repeat moves the epoch on.
        self.current = Some(lease.enrolment);
        self.arrears = pool.arrears.lock().remove(&lease.slot).unwrap_or_default();
        let began = Instant::now();
        while let Err(error) = self.confirm_markers().await {
            // A failure stops the sink, so it is left to the records' own timeout.
            if !error.is_retriable() || began.elapsed() >= self.timeout {
                return Err(error);
            }
        }
        let enrolment = self.current.unwrap_or(lease.enrolment);
        // When epochs run out, the next producer id shows only once the markers are written.
        let found = self.describe(ACTION, is_ending).await?;
        if found.as_ref().is_some_and(|f| !is_at(f, enrolment)) {
            let taken = format!(
                "another writer has taken over transactional id `{}`; only one may run as writer \
                 {} of sink `{}`",
                self.id.0, pool.writer.index, pool.writer.sink,
            );
            return Err(Error::new(ErrorKind::Fenced, taken).fatal());
        }
        // An id that expired during a quiet spell is registered afresh.
        (self.current, self.tainted) = (found.map(|_| enrolment), lease.spent);
        Ok(())
    }

    /// One of a sink's free ids whose markers are unconfirmed. It may not be claimed for a long time.
    pub(super) fn borrow_unconfirmed_id(&self) -> Option<FreeId> {
        let pool = self.pool.clone()?;
        let free = pool.roster.lock().free();
        let in_arrears = |lease: Lease| Some((lease, pool.arrears.lock().remove(&lease.slot)?));
        let (lease, arrears) = free.into_iter().find_map(in_arrears)?;
        let mut session = Self::for_slot(&self.client, &pool, lease.slot);
        (session.current, session.arrears) = (Some(lease.enrolment), arrears);
        Some(FreeId {
            session,
            pool,
            lease,
        })
    }

    /// Leaves the transaction to the roster. One that is lost already must fail its checkpoint,
    /// while the engine can still go back and write its records again.
    pub(super) async fn prepare(&mut self) -> Result<()> {
        let (Some(pool), Some(current), true) = (&self.pool, self.current, self.started) else {
            return Ok(());
        };
        let mut may_skip = false;
        let note = |coordinator: &Connection| may_skip = may_skip_markers(coordinator);
        let found = self.describe_noting("prepare the transaction", |_| false, note);
        let found = found.await?;
        let Some(open) = found.filter(|found| is_at(found, current) && is_ongoing(found)) else {
            let message = format!(
                "the transaction of `{}` was aborted before it was prepared: it outlasted \
                 transaction.timeout.ms ({:?}), or another writer took over",
                self.id.0, self.timeout,
            );
            return Err(Error::new(ErrorKind::TransactionLost, message).fatal());
        };
        let slot = (pool.roster.lock()).prepare(current, open.transaction_start_time_ms);
        // Only a commit ever frees the id.
        self.arrears.ended(true, may_skip, Instant::now());
        if let Some(slot) = slot {
            pool.keep(slot, std::mem::take(&mut self.arrears));
        }
        (self.current, self.started) = (None, false);
        Ok(())
    }

    /// Commits or aborts a prepared transaction of this id, and returns where that leaves the id.
    pub async fn finish(&mut self, txn: &PreparedTxn, commit: bool) -> Result<Enrolment> {
        (self.current, self.started) = (Some(txn.enrolment), true);
        let ended = match self.end(commit).await {
            Ok(()) => Ok(()),
            Err(error) if is_too_late(&error) => self.explain(txn, commit).await,
            // Any process may have committed it before, so no failure shows that none has.
            Err(error) => Err(error.maybe_written(true)),
        };
        ended.map(|()| self.current.unwrap_or(txn.enrolment))
    }

    /// The coordinator's refusals do not tell a timeout from a commit whose id was used again. Only
    /// its word to an EndTxn ever makes a commit succeed.
    async fn explain(&self, txn: &PreparedTxn, commit: bool) -> Result<()> {
        let is_it = |found: &TransactionState| found.transaction_start_time_ms == txn.started_ms;
        // A coordinator refuses the old epoch a moment before it shows the abort.
        let is_passing = |found: &TransactionState| is_it(found) && is_ongoing(found);
        let found = self.describe("learn what became of the transaction", is_passing);
        let found = found.await.map_err(|error| error.maybe_written(true))?;
        let state = found.as_ref().filter(|found| is_it(found));
        let id = &self.id.0;
        match (state.map(|found| found.transaction_state.as_str()), commit) {
            (Some("PrepareAbort" | "CompleteAbort"), false) => Ok(()),
            (Some("PrepareAbort" | "CompleteAbort"), true) => {
                let message = format!(
                    "the prepared transaction of `{id}` is lost: it outlasted \
                     transaction.timeout.ms or was aborted, and its records will never be visible"
                );
                Err(Error::new(ErrorKind::TransactionLost, message))
            }
            (Some("PrepareCommit" | "CompleteCommit"), false) => {
                let message = format!("cannot abort: the transaction of `{id}` was committed");
                Err(Error::usage(message).maybe_written(true))
            }
            _ => {
                let why = match found {
                    Some(_) => "the id has been used again since",
                    None => {
                        "the id has expired (transactional.id.expiration.ms), or is another cluster's"
                    }
                };
                let message = format!(
                    "the broker can no longer tell whether the prepared transaction of `{id}` was \
                     committed: {why}"
                );
                Err(Error::new(ErrorKind::TransactionForgotten, message).maybe_written(true))
            }
        }
    }
}

fn is_at(found: &TransactionState, Enrolment { identity, .. }: Enrolment) -> bool {
    (found.producer_id.0, found.producer_epoch) == (identity.id, identity.epoch)
}

/// Whether EndTxn was refused because the transaction has ended.
fn is_too_late(error: &Error) -> bool {
    matches!(
        error.code(),
        Some(
            ErrorCode::PRODUCER_FENCED
                | ErrorCode::INVALID_TXN_STATE
                | ErrorCode::INVALID_PRODUCER_ID_MAPPING
        )
    )
}

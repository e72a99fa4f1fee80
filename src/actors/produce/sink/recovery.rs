//! Settling what earlier writers left, and taking their ids.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::try_join_all;

use super::ending::Casualties;
use super::share::Share;
use crate::actors::admin::Admin;
use crate::actors::produce::legacy::Legacies;
use crate::actors::produce::prepared::{Prepared, Seat, Writer};
use crate::actors::produce::roster::{Lease, Roster};
use crate::actors::produce::session::TxnSession;
use crate::base::error::Result;
use crate::client::Client;

/// Each id that is being taken has a socket.
const AT_ONCE: usize = 16;

pub(super) struct Recovery<'a> {
    pub client: &'a Client,
    pub writer: &'a Writer,
    pub max_pending: usize,
    pub timeout: Duration,
    pub accept_lost_output: bool,
    pub legacies: &'a Legacies,
}

impl Recovery<'_> {
    /// Leaves the checkpoint's ids untouched, so that it can be restored again.
    pub async fn run(&self, checkpoint: Option<&[Prepared]>) -> Result<Roster> {
        let share = Share::new(self.writer, checkpoint)?;
        let mut kept = self.commit(&share.tokens).await?;
        let seats = BTreeSet::from_iter(kept.keys().copied());
        for seat in &seats {
            self.session(*seat).note_legacy().await?;
        }
        let listing = Admin::new(self.client).ongoing_transactions().await;
        let open = listing.map_err(|error| {
            error.context(format_args!("could not start sink `{}`", self.writer.sink))
        })?;
        let wanted = share.free(self.max_pending, &seats);
        let stale = share.stale(self.max_pending, &seats, &open);
        let mut free = Vec::new();
        for chunk in Vec::from_iter(wanted.union(&stale)).chunks(AT_ONCE) {
            let leases = try_join_all(chunk.iter().map(|seat| self.take(**seat))).await?;
            let own = (chunk.iter().zip(leases)).filter(|(seat, _)| wanted.contains(seat));
            free.extend(own.map(|(_, lease)| lease));
        }
        kept.retain(|seat, _| seat.writer == self.writer.index);
        let kept = kept.into_values().collect();
        Ok(Roster::new(self.max_pending, free, kept))
    }

    /// A refusal comes before anything is aborted: the checkpoint may be an old one of a job that
    /// is still running.
    async fn commit(&self, tokens: &[&Prepared]) -> Result<BTreeMap<Seat, Lease>> {
        let (mut kept, mut casualties) = (BTreeMap::new(), Casualties::default());
        for token in tokens {
            for txn in &token.transactions {
                let result = token.finish(self.client, txn, true).await;
                if let Some(enrolment) = casualties.note(result.clone())? {
                    // A new epoch brings this life's transaction timeout.
                    let lease = Lease {
                        slot: txn.slot,
                        enrolment,
                        spent: true,
                    };
                    kept.insert(token.writer.seat(txn.slot), lease);
                } else if let (Err(error), true) = (result, self.accept_lost_output) {
                    tracing::warn!(%error, "a sink goes on without part of its checkpoint");
                }
            }
        }
        match casualties.into_result() {
            Err(error) if !self.accept_lost_output => Err(error.advise(
                "restore the latest complete checkpoint, or if this is it, set \
                 `accept_lost_output(true)` to go on regardless",
            )),
            _ => Ok(kept),
        }
    }

    /// Aborts what the id has open, and fences whoever had it.
    async fn take(&self, seat: Seat) -> Result<Lease> {
        Ok(Lease {
            slot: seat.slot,
            enrolment: self.session(seat).take_over().await?,
            spent: false,
        })
    }

    fn session(&self, seat: Seat) -> TxnSession {
        let id = seat.id(&self.writer.sink);
        TxnSession::new(self.client, &id, self.timeout).noting_in(self.legacies)
    }
}

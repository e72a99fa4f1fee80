//! Seeing to markers while no errand waits, and at a close. Readers wait for them, and no other
//! transaction may come.

use std::collections::BTreeSet;
use std::time::Instant;

use tokio::sync::watch;

use super::TxnSession;
use super::arrears::QUIET;
use crate::actors::admin::Admin;
use crate::actors::produce::errand::{Errand, Errands};
use crate::actors::produce::shared::Shared;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::TopicPartition;

enum Idled {
    Interrupted(Option<Errand>),
    Looked(Result<()>),
}

impl TxnSession {
    pub(super) async fn next_errand(
        &mut self,
        shared: &Shared,
        errands: &mut Errands,
    ) -> Option<Errand> {
        while shared.inbox.lock().gate.halt().is_none() {
            let idled = if self.arrears.unconfirmed().is_some() {
                self.look_when_due(errands).await
            } else if let Some(mut free) = self.borrow_unconfirmed_id() {
                let idled = free.session.look_when_due(errands).await;
                free.give_back();
                idled
            } else if self.has_inherited() && !self.started {
                tokio::select! {
                    biased;
                    errand = errands.recv() => return errand,
                    cleared = self.clear_when_quiet(shared) => Idled::Looked(cleared),
                }
            } else {
                break;
            };
            let failure = match idled {
                Idled::Interrupted(errand) => return errand,
                Idled::Looked(result) => result.err(),
            };
            // The engine recovers from a fence within a transaction, but not from one that keeps it from beginning.
            let may_stop = |error: &Error| {
                error.kind() != ErrorKind::Fenced || shared.inbox.lock().gate.is_open()
            };
            if let Some(error) = failure.filter(Error::is_fatal).filter(may_stop) {
                shared.fail(error.maybe_written(false));
            }
        }
        errands.recv().await
    }

    /// Waits for a partition that has not been looked at, even if there is nothing to write to it.
    async fn clear_when_quiet(&mut self, shared: &Shared) -> Result<()> {
        let mut snapshots = shared.cluster.watch();
        loop {
            self.client.runtime().sleep(QUIET).await;
            snapshots.mark_unchanged();
            let uncleared = self.uncleared(shared, true);
            if !uncleared.is_empty() {
                return self.clear_partitions(uncleared).await;
            }
            drop(snapshots.changed().await);
        }
    }

    /// Tells `awaited` what is at stake if the deadline comes now.
    pub(super) async fn confirm_at_close(
        &mut self,
        shared: &Shared,
        awaited: &watch::Sender<String>,
    ) -> Result<()> {
        self.confirm_every_id(awaited).await?;
        let has_stopped = (shared.inbox.lock().gate.halt()).is_some_and(|it| it.is_fatal());
        if self.has_inherited() && !has_stopped {
            let uncleared = self.uncleared(shared, false);
            let places = places(uncleared.iter().map(TopicPartition::topic));
            awaited.send_replace(format!(
                "an earlier producer's transaction may hang in {places}"
            ));
            self.clear_partitions(uncleared).await?;
        }
        self.confirm_every_id(awaited).await
    }

    async fn confirm_every_id(&mut self, awaited: &watch::Sender<String>) -> Result<()> {
        self.confirm_telling(awaited).await?;
        while let Some(mut free) = self.borrow_unconfirmed_id() {
            let confirmed = free.session.confirm_telling(awaited).await;
            free.give_back();
            confirmed?;
        }
        Ok(())
    }

    async fn confirm_telling(&mut self, awaited: &watch::Sender<String>) -> Result<()> {
        if let Some(last) = self.arrears.unconfirmed() {
            let outcome = if last.is_committed {
                "committed"
            } else {
                "aborted"
            };
            let topics = last.footprint.partitions.keys().map(TopicPartition::topic);
            let offsets = (!last.footprint.offsets.is_empty()).then_some(Admin::OFFSETS_TOPIC);
            let (id, places) = (&self.id.0, places(topics.chain(offsets)));
            awaited.send_replace(format!(
                "the {outcome} transaction of `{id}` may hang in {places}"
            ));
        }
        self.confirm_markers().await
    }

    async fn look_when_due(&mut self, errands: &mut Errands) -> Idled {
        let when_due = async {
            let due = self.arrears.unconfirmed().map(|last| last.due);
            let pause = due.map(|due| due.saturating_duration_since(Instant::now()));
            self.client.runtime().sleep(pause.unwrap_or_default()).await;
            self.doubtful().await
        };
        tokio::select! {
            errand = errands.recv() => Idled::Interrupted(errand),
            doubtful = when_due => Idled::Looked(self.resolve(doubtful).await),
        }
    }
}

fn places<'a>(topics: impl Iterator<Item = &'a str>) -> String {
    let topics = Vec::from_iter(BTreeSet::from_iter(topics)).join("`, `");
    format!("`{topics}`; `handover transaction describe -t TOPIC` shows whether it does")
}

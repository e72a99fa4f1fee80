//! Taking a producer's errands in turn, and confirming markers between them.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};

use super::TxnSession;
use super::arrears::QUIET;
use crate::actors::admin::Admin;
use crate::actors::produce::errand::{Enrolment, Errand};
use crate::actors::produce::gate::TxnStep;
use crate::actors::produce::shared::{Command, Shared};
use crate::base::error::{Error, Result};
use crate::base::types::TopicPartition;

type Errands = mpsc::UnboundedReceiver<Errand>;

/// How soon a wait for a partition's leader notices that its records have been given up.
const HALT_CHECK: Duration = Duration::from_millis(100);

enum Idled {
    Interrupted(Option<Errand>),
    Looked(Result<()>),
}

impl TxnSession {
    pub async fn serve(mut self, shared: Arc<Shared>, mut errands: Errands) {
        let mut held = None;
        while let Some(errand) = match held.take() {
            None => self.next_errand(&shared, &mut errands).await,
            held => held,
        } {
            let healthy = shared.inbox.lock().gate.halt().map_or(Ok(()), Err);
            match errand {
                Errand::Timeout(timeout) => self.timeout = timeout,
                Errand::RenewEpoch => self.renew = true,
                Errand::Written(partitions) => self.arrears.present.partitions.extend(partitions),
                Errand::IdsFreed => {}
                Errand::Confirm(awaited) => {
                    if let Err(error) = self.confirm_at_close(&shared, &awaited).await {
                        tracing::warn!(%error, "closing, though {}", *awaited.borrow());
                    }
                }
                Errand::Enrol(_) if healthy.is_err() => {}
                Errand::Enrol(mut partitions) => {
                    held = self.gather(&mut partitions, &mut errands);
                    let (trays, partitions): (_, Vec<_>) = partitions.into_iter().unzip();
                    match self.clear_and_enrol(&shared, &partitions).await {
                        Ok(enrolment) => {
                            shared.post(Command::Enrolled(trays, self.id.clone(), enrolment));
                        }
                        Err(error) => drop(shared.fail(error.maybe_written(false))),
                    }
                }
                Errand::Offsets(_, _, reply) if healthy.is_err() => drop(reply.send(healthy)),
                Errand::Offsets(member, offsets, reply) => {
                    let result = self.send_offsets(&member, offsets).await;
                    let _ = reply.send(result.map_err(|e| shared.fail(e.maybe_written(false))));
                }
                Errand::Step(step, reply) => {
                    let result = match step {
                        // A pool's ids were taken when it was made.
                        TxnStep::Init if self.pool.is_some() => Ok(()),
                        TxnStep::Init => self.take_over().await.map(drop),
                        TxnStep::Commit if healthy.is_err() && self.end_in_doubt.is_none() => {
                            healthy
                        }
                        TxnStep::Commit => self.commit().await,
                        TxnStep::Abort => self.abort().await,
                        TxnStep::Prepare if healthy.is_err() => healthy,
                        TxnStep::Prepare => self.prepare().await,
                    };
                    shared.update(|inbox| {
                        if result.is_ok() {
                            inbox.failures.forget();
                            inbox.commands.push(Command::TransactionEnded);
                        }
                        reply.send_replace(Some(inbox.gate.finish(step, result)));
                    });
                }
            }
        }
    }

    /// Adds the partitions that came during the last round trip, so that they share the next.
    /// Returns the errand that came after them.
    fn gather(
        &mut self,
        partitions: &mut Vec<(usize, TopicPartition)>,
        errands: &mut Errands,
    ) -> Option<Errand> {
        loop {
            match errands.try_recv().ok()? {
                Errand::Enrol(more) => partitions.extend(more),
                Errand::Written(written) => self.arrears.present.partitions.extend(written),
                other => return Some(other),
            }
        }
    }

    /// Waits for a leader as long as the records do, which have their own timeout.
    async fn clear_and_enrol(
        &mut self,
        shared: &Shared,
        partitions: &[TopicPartition],
    ) -> Result<Enrolment> {
        let halted = async {
            loop {
                shared.cluster.runtime().sleep(HALT_CHECK).await;
                if let Some(cause) = shared.inbox.lock().gate.halt() {
                    return cause;
                }
            }
        };
        let cleared = async {
            loop {
                match self.clear_partitions(partitions).await {
                    Err(error) if error.is_retriable() => {}
                    cleared => return cleared,
                }
                shared.cluster.runtime().sleep(HALT_CHECK).await;
            }
        };
        tokio::select! {
            biased;
            cleared = cleared => cleared?,
            cause = halted => return Err(cause),
        }
        self.enrol(partitions).await
    }

    /// Confirms markers meanwhile, since readers wait for them and no other transaction may come.
    async fn next_errand(&mut self, shared: &Shared, errands: &mut Errands) -> Option<Errand> {
        while shared.inbox.lock().gate.halt().is_none() {
            let idled = if self.arrears.unconfirmed().is_some() {
                self.look_when_due(errands).await
            } else if let Some(mut free) = self.borrow_unconfirmed_id() {
                let idled = free.session.look_when_due(errands).await;
                free.give_back();
                idled
            } else {
                break;
            };
            let failure = match idled {
                Idled::Interrupted(errand) => return errand,
                Idled::Looked(result) => result.err(),
            };
            // The engine recovers from a fence within a transaction, but not from one that keeps it from beginning.
            if let Some(fenced) = failure.filter(Error::is_fatal)
                && shared.inbox.lock().gate.is_open()
            {
                shared.fail(fenced.maybe_written(false));
            }
        }
        tokio::select! {
            biased;
            errand = errands.recv() => errand,
            never = self.clear_when_quiet(shared) => match never {},
        }
    }

    /// Readers wait behind what a predecessor left, even where this producer has nothing to write.
    async fn clear_when_quiet(&mut self, shared: &Shared) -> Infallible {
        let mut snapshots = shared.cluster.watch();
        while self.has_inherited() {
            self.client.runtime().sleep(QUIET).await;
            let (known, mut led) = (
                snapshots.borrow_and_update().clone(),
                self.uncleared(shared),
            );
            led.retain(|it| known.partition(it).is_some_and(|it| it.leader().is_some()));
            match self.clear_partitions(&led).await {
                Err(error) if error.is_retriable() => {}
                Err(error) => {
                    shared.fail(error.maybe_written(false));
                    break;
                }
                Ok(()) => drop(snapshots.changed().await),
            }
        }
        std::future::pending().await
    }

    /// Tells `awaited` what is at stake if the deadline comes now.
    async fn confirm_at_close(
        &mut self,
        shared: &Shared,
        awaited: &watch::Sender<String>,
    ) -> Result<()> {
        self.confirm_telling(awaited).await?;
        while let Some(mut free) = self.borrow_unconfirmed_id() {
            let confirmed = free.session.confirm_telling(awaited).await;
            free.give_back();
            confirmed?;
        }
        if self.has_inherited()
            && !shared
                .inbox
                .lock()
                .gate
                .halt()
                .is_some_and(|it| it.is_fatal())
        {
            let uncleared = self.uncleared(shared);
            let places = places(uncleared.iter().map(TopicPartition::topic));
            awaited.send_replace(format!(
                "an earlier producer's transaction may hang in {places}"
            ));
            self.clear_partitions(&uncleared).await?;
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

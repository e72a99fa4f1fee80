//! Taking a producer's errands in turn.

use std::sync::Arc;
use std::time::Duration;

use super::TxnSession;
use crate::actors::produce::errand::{Enrolment, Errand, Errands};
use crate::actors::produce::gate::TxnStep;
use crate::actors::produce::shared::{Command, Shared};
use crate::base::error::Result;
use crate::base::types::TopicPartition;

/// How soon a wait for a partition's leader notices that its records have been given up.
const HALT_CHECK: Duration = Duration::from_millis(100);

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
                Errand::LookAgain => {}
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
        if !self.has_inherited() {
            return self.enrol(partitions).await;
        }
        // This leaves the arrears free for a repeat with another outcome.
        self.confirm_markers().await?;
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
                let mut wanted = partitions.to_vec();
                // Once the transaction has begun, it is too late for a repeat.
                if !self.started {
                    wanted.extend(self.uncleared(shared, true));
                }
                match self.clear_partitions(wanted).await {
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
}

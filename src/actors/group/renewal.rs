//! Keeping the offsets of quiet partitions from expiring.
//!
//! Under KIP-848 a broker counts an offset's age from its last commit, and deletes an old one the
//! moment that the group is empty. So an offset that has not moved is committed again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::exchange::Ongoing;
use super::tenure::Tenure;
use crate::client::cluster::{Cluster, CommittedQuery, Coordinator};

/// An offset is renewed within two of these. The shortest retention that a broker takes is a minute.
const ROUND: Duration = Duration::from_secs(10);

/// Tells the tenures of quiet partitions what the broker has for them.
pub(super) struct Renewal {
    pub check: Ongoing<()>,
    coordinator: Coordinator,
    group_id: Arc<str>,
    next_round: Instant,
}

impl Renewal {
    pub fn new(cluster: &Cluster, group_id: &str, now: Instant) -> Self {
        Self {
            check: Ongoing::none(),
            coordinator: Coordinator::for_group(cluster, group_id),
            group_id: group_id.into(),
            next_round: now + ROUND,
        }
    }

    pub fn tick<'a>(&mut self, now: Instant, tenures: impl Iterator<Item = &'a Arc<Tenure>>) {
        if now < self.next_round {
            return;
        }
        self.next_round = now + ROUND;
        let quiet: Vec<_> = tenures.filter(|t| t.take_quiet()).cloned().collect();
        if quiet.is_empty() {
            return;
        }
        let (coordinator, group_id) = (self.coordinator.clone(), self.group_id.clone());
        // Only what the broker still has is renewed: an offset goes with its topic, and must not
        // come back for another of the same name.
        self.check.start(async move {
            let partitions: Vec<_> = quiet.iter().map(|t| t.partition().clone()).collect();
            let query = CommittedQuery {
                group_id: &group_id,
                partitions: Some(&partitions),
                require_stable: true,
            };
            match query.ask(&coordinator).await {
                Ok(mut found) => {
                    for tenure in quiet {
                        tenure.set_found(found.remove(tenure.partition()).flatten());
                    }
                }
                Err(error) => tracing::debug!(%error, "offsets will be renewed in the next round"),
            }
        });
    }
}

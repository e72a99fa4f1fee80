//! The partitions a member holds, and the changes its application has yet to hear of.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tokio::sync::Notify;

use super::tenure::Tenure;
use crate::base::error::Error;
use crate::base::types::TopicPartition;
use crate::protocol::wire::member::Partitions;

pub(crate) type Tenures = Vec<Arc<Tenure>>;

/// What both protocols tell the application, in order.
#[derive(Debug)]
pub(crate) enum Notice {
    /// Empty only for the first assignment after joining.
    Gained(Tenures),
    /// These stay held until the application has yielded each of them.
    Revoking(Tenures),
    /// Everything held is gone.
    Lost(Error),
    /// The membership is over if the error is fatal.
    Failed(Error),
}

#[derive(Debug, Default)]
pub(crate) struct Holdings {
    /// Includes those being revoked.
    held: BTreeMap<TopicPartition, Arc<Tenure>>,
    revoking: Tenures,
    notices: VecDeque<Notice>,
    announced: bool,
    driver: Arc<Notify>,
}

impl Holdings {
    pub fn new(driver: Arc<Notify>) -> Self {
        Self {
            driver,
            ..Self::default()
        }
    }

    pub fn partitions(&self) -> Partitions {
        self.held.keys().cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn tenures(&self) -> impl Iterator<Item = &Arc<Tenure>> {
        self.held.values()
    }

    pub fn revoking(&self) -> &[Arc<Tenure>] {
        &self.revoking
    }

    pub fn is_revoking(&self) -> bool {
        !self.revoking.is_empty()
    }

    /// Takes on those of `partitions` that are not held yet.
    pub fn gain(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) {
        let mut gained = Vec::new();
        for partition in partitions {
            self.held.entry(partition).or_insert_with_key(|partition| {
                let tenure = Tenure::new(partition.clone(), self.driver.clone());
                gained.push(tenure.clone());
                tenure
            });
        }
        if !gained.is_empty() || !self.announced {
            self.announced = true;
            self.notices.push_back(Notice::Gained(gained));
        }
    }

    /// Begins to give up the partitions that `keep` refuses. One revocation runs at a time.
    pub fn revoke_unless(&mut self, keep: impl Fn(&TopicPartition) -> bool) {
        if self.is_revoking() {
            return;
        }
        self.revoking = self
            .tenures()
            .filter(|t| !keep(t.partition()))
            .cloned()
            .collect();
        if self.is_revoking() {
            self.notices
                .push_back(Notice::Revoking(self.revoking.clone()));
        }
    }

    /// Completes the revocation.
    pub fn release(&mut self) {
        for tenure in self.revoking.drain(..) {
            tenure.end(None);
            self.held.remove(tenure.partition());
        }
    }

    /// Ends every tenure at once, so that nothing more is committed for any of them.
    pub fn lose(&mut self, why: Error) {
        self.revoking.clear();
        std::mem::take(&mut self.held)
            .values()
            .for_each(|tenure| tenure.end(Some(why.clone())));
        if std::mem::take(&mut self.announced) {
            self.notices.push_back(Notice::Lost(why));
        }
    }

    pub fn report(&mut self, error: Error) {
        self.notices.push_back(Notice::Failed(error));
    }

    pub fn poll_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }
}

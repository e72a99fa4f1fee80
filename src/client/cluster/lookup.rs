//! Asking about a few topics between two refreshes, so that a new one does not cost all the others.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::oneshot;

use super::{Cluster, ClusterSnapshot, Interest, TopicMetadata};
use crate::base::error::{Error, ErrorCode, Result};

impl Cluster {
    /// A topic's metadata from a request that begins after this call. With `haste`, denials that
    /// last so long count as proof that the topic is missing.
    pub async fn search(
        &self,
        name: &str,
        haste: Option<Duration>,
        limit: Duration,
    ) -> Result<(Arc<TopicMetadata>, Interest)> {
        self.contacted().await;
        let (interest, _) = self.hold(name);
        let search = async {
            let (mut snapshot, mut haste) = (self.look_up(&interest).await, haste);
            if let Some(pause) = haste.filter(|_| snapshot.denies(name)) {
                self.runtime().sleep(pause).await;
                snapshot = self.look_up(&interest).await;
            } else {
                haste = None;
            }
            loop {
                if let Some(error) = snapshot.topic_error(name) {
                    return Err(error.clone());
                }
                if haste.is_some() && snapshot.denies(name) {
                    let code = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
                    let error = Error::broker(code, format_args!("find topic `{name}`"));
                    return Err(error.retriable(false));
                }
                match snapshot.topic(name) {
                    Some(topic) if snapshot.failure.is_none() => return Ok(topic.clone()),
                    _ => snapshot = self.refreshed().await,
                }
            }
        };
        let found = self.runtime().timeout(limit, search).await;
        let late = || {
            let failure = self.snapshot().failure.clone();
            self.timed_out(&format!("find topic `{name}`"), failure)
        };
        Ok((found.ok_or_else(late)??, interest))
    }

    /// As [`track`](Self::track), for a topic that the snapshot has. If nobody was using it, it alone
    /// is brought up to date, in the background.
    pub fn resume(&self, name: &str) -> Interest {
        let (interest, is_first) = self.hold(name);
        if is_first {
            drop(self.ask_about(&interest));
        }
        interest
    }

    fn ask_about(&self, interest: &Interest) -> oneshot::Receiver<()> {
        let (lookups, (reply, answered)) = (&self.directory.lookups, oneshot::channel());
        lookups.waiting.lock().push((interest.topic.clone(), reply));
        lookups.arrived.notify_one();
        answered
    }

    async fn look_up(&self, interest: &Interest) -> Arc<ClusterSnapshot> {
        let begun = self.directory.started.load(Ordering::SeqCst);
        tokio::select! {
            Ok(()) = self.ask_about(interest) => self.snapshot(),
            snapshot = self.after_round(begun) => snapshot,
        }
    }
}

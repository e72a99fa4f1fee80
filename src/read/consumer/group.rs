//! The consumer whose partitions come from a group.

use std::collections::HashSet;
use std::fmt;
use std::future::poll_fn;
use std::time::{Duration, Instant};

use crate::actors::fetch::{Event, Events, Hold, WakeupHandle};
use crate::actors::group::{Ack, Topics};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::block_on;
use crate::base::types::{Checkpoint, GroupMembership, Start, TopicPartition};
use crate::protocol::record::{Batch, OwnedRecord};
use crate::read::feed::Feed;
use crate::read::time::TimeProgress;

/// A member of a consumer group. Rebalances arrive as events among the records.
///
/// A batch counts as processed when you come back for more, and only what is processed is
/// committed, so this loop is at-least-once as it stands:
///
/// ```
/// use handover::{Event, GroupConsumer};
///
/// # async fn sample(client: handover::Client) -> handover::Result<()> {
/// let mut consumer = GroupConsumer::builder(&client, "billing").topics(["orders"]).build()?;
/// loop {
///     if let Event::Records(batch) = consumer.poll().await? {
///         batch.iter().for_each(|record| println!("{:?}", record.value()));
///     }
/// }
/// # }
/// ```
///
/// End with [`close`](Self::close). Dropping it also leaves the group, in the background. Neither
/// counts the last batch as processed.
///
/// Batches start at one record and grow for as long as you get through them in a quarter of the
/// [maximum poll interval](super::GroupConsumerBuilder::max_poll_interval).
pub struct GroupConsumer {
    pub(super) feed: Feed,
}

impl GroupConsumer {
    /// Waits for the next event. Calling it says that the last batch is processed, and that the
    /// partitions of the last [`Event::Revoking`] may go.
    ///
    /// The first [`Event::Assigned`] after joining may be empty. [`Event::Finished`] means that all
    /// partitions held now have reached their stop; a rebalance can bring more. Outages are waited
    /// out, and polling may go on after any error that is not [fatal](Error::is_fatal).
    ///
    /// # Cancel safety
    /// Cancel safe: a position moves only in the step that returns its event.
    pub async fn poll(&mut self) -> Result<Event> {
        poll_fn(|cx| self.feed.poll_event(cx)).await
    }

    /// [`poll`](Self::poll) for plain threads. Returns [`Event::Wakeup`] when the time runs out.
    pub fn poll_blocking(&mut self, timeout: Duration) -> Result<Event> {
        let runtime = self.feed.client().runtime().clone();
        block_on(runtime.timeout(timeout, self.poll())).unwrap_or(Ok(Event::Wakeup))
    }

    /// The events as a `Stream`. Asking for an item counts the last batch as processed, so do not
    /// put an adapter that reads ahead on it.
    pub fn events(&mut self) -> Events<'_> {
        Events::new(|cx| self.feed.poll_event(cx))
    }

    /// Splits the batch from the last poll into owned records for concurrent handlers. Each counts
    /// as processed only when its [`Ack`] is used, and the commit never passes the earliest that is not.
    /// [`max_unacked`](super::GroupConsumerBuilder::max_unacked) bounds how many are outstanding.
    pub fn track(&mut self, batch: &Batch) -> Result<Vec<(OwnedRecord, Ack)>> {
        let acks = self.feed.progress.track(batch)?;
        Ok(batch
            .iter()
            .map(|record| batch.own(record))
            .zip(acks)
            .collect())
    }

    /// Says that the partition is processed up to `checkpoint`, and no further. This replaces the
    /// end of the last batch, so it also serves to stop halfway through one.
    pub fn mark(&mut self, partition: &TopicPartition, checkpoint: Checkpoint) -> Result<()> {
        self.feed.progress.mark(partition, checkpoint)
    }

    /// Commits what is processed, the last batch included. It retries through rebalances for as long
    /// as the partitions stay this member's, and fails with [`ErrorKind::NotAssigned`] if they do not.
    ///
    /// # Cancel safety
    /// It goes on if cancelled, in order with later commits.
    pub async fn commit(&mut self) -> Result<()> {
        self.feed.progress.finish_batch();
        self.feed.commit(&|_| true).await
    }

    /// Marks these checkpoints, with their metadata, and commits just them.
    ///
    /// # Cancel safety
    /// It goes on if cancelled, in order with later commits.
    pub async fn commit_offsets(
        &mut self,
        offsets: impl IntoIterator<Item = (TopicPartition, Checkpoint)>,
    ) -> Result<()> {
        let mut partitions = HashSet::new();
        for (partition, checkpoint) in offsets {
            self.mark(&partition, checkpoint)?;
            partitions.insert(partition);
        }
        let commit = self
            .feed
            .commit(&|partition| partitions.contains(partition));
        commit.await
    }

    /// Forgets what was processed since the last commit, and reads again from there.
    ///
    /// # Cancel safety
    /// Cancel safe: either all partitions are rewound or none.
    pub async fn rewind(&mut self) -> Result<()> {
        let client = self.feed.client().clone();
        let limit = client.settings().client.api_timeout;
        let queued = self.feed.commit(&|_| false);
        queued.await?;
        let committed = client
            .runtime()
            .timeout(limit, self.feed.look_up_starts())
            .await;
        let late = || {
            Error::new(
                ErrorKind::Timeout,
                format!("could not read committed offsets within {limit:?}"),
            )
        };
        self.feed.rewind_to(committed.ok_or_else(late)??);
        Ok(())
    }

    /// Reads these topics from now on, in place of the present topics and pattern. Partitions of other
    /// topics deliver nothing more, and are committed and revoked as in any rebalance.
    pub fn subscribe(&mut self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        Topics::new(topics, None).map(|topics| self.feed.subscribe(topics))
    }

    /// As [`subscribe`](Self::subscribe), for a [`pattern`](super::GroupConsumerBuilder::pattern).
    pub fn subscribe_pattern(&mut self, pattern: &str) -> Result<()> {
        Topics::new([""; 0], Some(pattern)).map(|topics| self.feed.subscribe(topics))
    }

    /// The partitions held, in order.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.feed.progress.assignment()
    }

    /// What the group had committed when the partition was assigned, or this member's last commit since.
    pub fn committed(&self, partition: &TopicPartition) -> Option<Checkpoint> {
        self.feed.progress.committed(partition)
    }

    /// What an automatic commit would send now.
    pub fn processed(&self, partition: &TopicPartition) -> Option<Checkpoint> {
        self.feed.progress.processed(partition)
    }

    /// The next offset to be delivered, once it is known.
    pub fn position(&self, partition: &TopicPartition) -> Option<i64> {
        self.feed.status(partition)?.position
    }

    /// How many offsets lie between the position and the readable end of the log, as for
    /// [`Consumer::lag`](crate::Consumer::lag).
    pub fn lag(&self, partition: &TopicPartition) -> Option<u64> {
        self.feed.lag(partition)
    }

    /// As [`Consumer::lag_unknown_since`](crate::Consumer::lag_unknown_since).
    pub fn lag_unknown_since(&self, partition: &TopicPartition) -> Option<Instant> {
        self.feed.lag_unknown_since(partition)
    }

    /// A partition's own watermark and activity, as of its position; `None` without event time, or if
    /// it is not assigned.
    pub fn time_progress(&self, partition: &TopicPartition) -> Option<TimeProgress> {
        self.feed.time_progress(partition)
    }

    /// Sets a partition's watermark to the one that you saved with its offset. Call it before the next
    /// poll after [`Event::Assigned`], a seek or a rewind, each of which leaves the partition with none.
    /// False without event time, or if the partition is not assigned or has ended.
    pub fn restore_watermark(&mut self, partition: &TopicPartition, watermark: i64) -> bool {
        self.feed.restore_watermark(partition, watermark)
    }

    /// Moves the position. If the last batch came from this partition, it does not count as processed.
    /// Nor do the [`Ack`]s of records that will be read again, and those that were dropped no longer
    /// hold commits back. An offset outside the log leads to an [`Event::Reset`], as `offset_reset` says.
    pub fn seek(&mut self, partition: &TopicPartition, to: Start) -> Result<()> {
        self.feed.seek(partition, to)
    }

    /// Stops delivering a partition until it is resumed or revoked. False if it is not assigned.
    pub fn pause(&mut self, partition: &TopicPartition) -> bool {
        self.feed.hold(partition, Hold::User, true)
    }

    /// Undoes [`pause`](Self::pause). False if the partition is not assigned.
    pub fn resume(&mut self, partition: &TopicPartition) -> bool {
        self.feed.hold(partition, Hold::User, false)
    }

    /// The standing to pass to [`Producer::send_offsets`](crate::Producer::send_offsets). `None` outside
    /// the group, and from when partitions are lost until [`Event::Lost`] has said so.
    pub fn membership(&self) -> Option<GroupMembership> {
        self.feed.membership_for_transactions()
    }

    /// Why the last [`Event::Lost`] happened.
    pub fn last_loss(&self) -> Option<&Error> {
        self.feed.last_loss()
    }

    /// A handle with which any thread can end a poll.
    pub fn wakeup_handle(&self) -> WakeupHandle {
        self.feed.wakeup_handle()
    }

    /// Waits up to half of `timeout` for outstanding [`Ack`]s, commits what is processed if commits
    /// are automatic, and leaves the group so that the partitions move at once. A static member keeps
    /// its place for one session timeout. It then fails if any `Ack` was dropped or is still outstanding,
    /// and names the first such record.
    ///
    /// The last batch is not counted, since its handler may have failed. If you have finished it,
    /// [`mark`](Self::mark) it or [`commit`](Self::commit) first.
    ///
    /// # Cancel safety
    /// It goes on if cancelled.
    pub async fn close(self, timeout: Duration) -> Result<()> {
        self.feed.close(timeout).await
    }
}

impl fmt::Debug for GroupConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupConsumer")
            .field("assignment", &self.assignment())
            .finish_non_exhaustive()
    }
}

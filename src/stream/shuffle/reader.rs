//! The reading side.

mod builder;

use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::time::Sleep;

pub use self::builder::ShuffleReaderBuilder;
use super::event::ShuffleEvent;
use super::inbox::{Inbox, Layout};
use super::inboxes::Inboxes;
use super::topic::ShuffleTopic;
use crate::actors::fetch::{Event, Hold, WakeupHandle};
use crate::base::error::{Error, Result};
use crate::base::runtime::Task;
use crate::base::types::{Checkpoint, GroupMembership, Start, TopicPartition};
use crate::client::Client;
use crate::read::feed::{Feed, IdleCheck};

/// How often a reader hands its checkpoints to its group, and looks for lost markers.
const TICK: Duration = Duration::from_millis(250);

/// Reads some partitions of a shuffle, with their watermarks.
///
/// In a group, an event counts as processed when you poll again, and only what is processed is
/// committed. For exactly-once output, turn `auto_commit` off and put [`checkpoints`](Self::checkpoints)
/// in your transactions.
///
/// ```
/// use handover::shuffle::{ShuffleEvent, ShuffleReader, ShuffleTopic};
/// use handover::{Client, GroupConsumer};
///
/// async fn read(client: &Client) -> handover::Result<()> {
///     let mut reader = ShuffleReader::builder(client, ShuffleTopic::new("clicks-shuffle", 12)?)
///         .group(GroupConsumer::builder(client, "clicks-read"))
///         .build()
///         .await?;
///     loop {
///         match reader.poll().await? {
///             ShuffleEvent::Records(batch) => batch.iter().for_each(|r| println!("{:?} {}", r.key(), r.is_late())),
///             ShuffleEvent::PartitionWatermark { partition, watermark, .. } => println!("{partition} is at {watermark}"),
///             ShuffleEvent::Finished => return reader.close(std::time::Duration::from_secs(30)).await,
///             _ => {}
///         }
///     }
/// }
/// ```
pub struct ShuffleReader {
    feed: Feed,
    auto_commit: bool,
    idle_check: IdleCheck,
    /// What the last poll returned, if it must come again unless there is another poll or a commit.
    unfinished: Option<ShuffleEvent>,
    topic: ShuffleTopic,
    layout: Layout,
    inboxes: Inboxes,
    /// Announced as revoking, and dropped by the next poll.
    leaving: Vec<TopicPartition>,
    tick: Pin<Box<Sleep>>,
    audits: Vec<Task<Result<()>>>,
    ending: Ending,
}

enum Ending {
    Reading,
    /// This member is done, and waits for the others.
    Waiting(Task<Result<()>>),
    Announced,
}

impl ShuffleReader {
    /// Starts configuring a reader.
    pub fn builder(client: &Client, topic: ShuffleTopic) -> ShuffleReaderBuilder {
        ShuffleReaderBuilder::new(client, topic)
    }

    /// Waits for the next event. After [`ShuffleEvent::Finished`] it waits for a new run.
    ///
    /// A record that is foreign, from a newer release or of an unknown lane gives an error with its
    /// partition and offset, at every poll until it is [skipped](Self::skip_refused).
    ///
    /// # Cancel safety
    /// Cancel safe: a checkpoint moves only over events that have been returned.
    pub async fn poll(&mut self) -> Result<ShuffleEvent> {
        tokio::task::coop::consume_budget().await;
        poll_fn(|cx| self.poll_event(cx)).await
    }

    /// Passes over the record that the last poll refused, if it did.
    pub fn skip_refused(&mut self) {
        self.inboxes.skip();
    }

    /// Each partition's offset and merge state, as of the events returned so far.
    pub fn checkpoints(&self) -> BTreeMap<TopicPartition, Checkpoint> {
        let saved = |(partition, inbox): (&TopicPartition, &Inbox)| {
            Some((partition.clone(), inbox.checkpoint()?))
        };
        self.inboxes.iter().filter_map(saved).collect()
    }

    /// Commits the [`checkpoints`](Self::checkpoints) to the group.
    ///
    /// # Cancel safety
    /// It goes on if cancelled, in order with later commits.
    pub async fn commit(&mut self) -> Result<()> {
        self.unfinished = None;
        self.mark(true);
        self.feed.commit(&|_| true).await
    }

    /// As [`GroupConsumer::membership`](crate::GroupConsumer::membership); `None` without a group.
    pub fn membership(&self) -> Option<GroupMembership> {
        self.feed.membership_for_transactions()
    }

    /// The lanes that hold this reader's watermark back. Empty before the first marker, unless the
    /// builder was given the lane count.
    pub fn waiting_for(&self) -> Vec<u32> {
        self.inboxes
            .laggard()
            .into_iter()
            .flat_map(Inbox::waiting_for)
            .collect()
    }

    /// A handle with which any thread can end a poll.
    pub fn wakeup_handle(&self) -> WakeupHandle {
        self.feed.wakeup_handle()
    }

    /// Stops reading. In a group it commits what is processed, if commits are automatic, and leaves.
    /// The last event is not counted unless [`commit`](Self::commit) has been called since.
    ///
    /// # Cancel safety
    /// Cancel safe: closing goes on in the background.
    pub async fn close(mut self, timeout: Duration) -> Result<()> {
        let last = self.unfinished.take();
        let through = last.is_none();
        if let Some(ShuffleEvent::Records(batch)) = last
            && let Some(inbox) = self.inboxes.feed(batch.partition())
        {
            inbox.put_back(batch, 0);
        }
        self.mark(through);
        self.feed.close(timeout).await
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<ShuffleEvent>> {
        self.unfinished = None;
        for partition in self.leaving.drain(..) {
            self.inboxes.remove(&partition);
        }
        loop {
            if let Some(event) = self.inboxes.next_event()? {
                self.unfinished = Some(event.clone());
                return Poll::Ready(Ok(event));
            }
            while let Some((partition, on)) = self.inboxes.next_hold() {
                self.feed.hold(&partition, Hold::Align, on);
            }
            if self.has_just_finished(cx)? {
                return Poll::Ready(Ok(ShuffleEvent::Finished));
            }
            if let Poll::Ready(ends) = self.idle_check.poll(cx, || self.inboxes.begin_check())? {
                self.inboxes.handle_ends(&ends);
                continue;
            }
            self.keep_house(cx)?;
            let event = ready!(self.feed.poll_event(cx))?;
            if let Some(event) = self.take_in(event)? {
                return Poll::Ready(Ok(event));
            }
        }
    }

    fn take_in(&mut self, event: Event) -> Result<Option<ShuffleEvent>> {
        match event {
            Event::Records(batch) => {
                if let Some(inbox) = self.inboxes.feed(batch.partition()) {
                    inbox.push(batch);
                }
            }
            Event::Progress {
                partition,
                position,
            } => {
                if let Some(inbox) = self.inboxes.feed(&partition) {
                    inbox.advance(position);
                }
            }
            Event::Reset {
                partition,
                from,
                position,
                ..
            } => {
                if let Some(inbox) = self.inboxes.feed(&partition) {
                    return Err(inbox.reset(from, position));
                }
            }
            Event::Assigned(partitions) => {
                self.adopt(&partitions)?;
                return Ok(Some(ShuffleEvent::Assigned(partitions)));
            }
            Event::Revoking(partitions) => {
                self.mark(true);
                self.leaving.clone_from(&partitions);
                return Ok(Some(ShuffleEvent::Revoking(partitions)));
            }
            Event::Lost(partitions) => {
                partitions
                    .iter()
                    .for_each(|partition| self.inboxes.remove(partition));
                return Ok(Some(ShuffleEvent::Lost(partitions)));
            }
            Event::Wakeup => return Ok(Some(ShuffleEvent::Wakeup)),
            _ => {}
        }
        Ok(None)
    }

    fn adopt(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        let adopted = partitions.iter().try_for_each(|partition| {
            if partition.partition().cast_unsigned() >= self.layout.partitions {
                self.topic
                    .check_partitions(partition.partition() as usize + 1)?;
            }
            let inbox = Inbox::new(
                partition.clone(),
                self.layout,
                self.feed.progress.committed(partition).as_ref(),
            )?;
            if inbox.is_rescanning() {
                self.feed.seek(partition, Start::Earliest)?;
            }
            self.inboxes.insert(partition.clone(), inbox);
            Ok(())
        });
        // With a partition left out, the watermark would pass its records.
        adopted.map_err(|error: Error| {
            self.inboxes.fail(error.clone().fatal());
            error.fatal()
        })
    }

    /// Tells the group what is processed, but not that time has ended unless the application is `through`.
    fn mark(&mut self, through: bool) {
        if self.feed.group_id().is_none() {
            return;
        }
        for (partition, inbox) in self.inboxes.iter() {
            // A partition that is no longer ours has nothing to commit.
            let checkpoint = inbox.checkpoint_with(through);
            if let Some(at) = checkpoint {
                self.feed.progress.mark(partition, at).ok();
            }
        }
    }

    fn has_just_finished(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        if !self.inboxes.iter().all(|(_, inbox)| inbox.is_done()) {
            self.ending = Ending::Reading;
            return Ok(false);
        }
        if let Ending::Reading = self.ending {
            self.mark(true);
            if self.feed.group_id().is_none() {
                self.ending = Ending::Announced;
                return Ok(true);
            }
            if self.auto_commit {
                // It is queued at once, and the timer's commits make up for a failure.
                drop(self.feed.commit(&|_| true));
            }
            let run = self
                .inboxes
                .laggard()
                .map_or(self.layout.run, |inbox| inbox.delivered().0);
            let goal = Layout::goal(vec![(self.topic.clone(), Layout { run, ..self.layout })]);
            self.ending = Ending::Waiting(goal.reached(&self.feed));
        }
        if let Ending::Waiting(others) = &mut self.ending
            && let Poll::Ready(outcome) = Pin::new(others).poll(cx)
        {
            self.ending = Ending::Reading;
            outcome??;
            self.ending = Ending::Announced;
            return Ok(true);
        }
        Ok(false)
    }

    fn keep_house(&mut self, cx: &mut Context<'_>) -> Result<()> {
        while self.tick.as_mut().poll(cx).is_ready() {
            let now = Instant::now();
            self.tick.as_mut().reset((now + TICK).into());
            self.mark(true);
            let reader = &self.feed;
            for (partition, inbox) in self.inboxes.iter_mut() {
                if reader
                    .status(partition)
                    .is_some_and(|status| status.caught_up)
                {
                    self.audits.extend(inbox.audit(reader.client(), now));
                }
            }
        }
        while let Some(Poll::Ready(outcome)) =
            self.audits.last_mut().map(|task| Pin::new(task).poll(cx))
        {
            self.audits.pop();
            outcome??;
        }
        Ok(())
    }
}

impl fmt::Debug for ShuffleReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ShuffleReader")
            .field(&self.topic.name())
            .finish()
    }
}

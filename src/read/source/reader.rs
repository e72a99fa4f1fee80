//! A worker's side of a source: reads the splits that it is sent.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::snapshot::{ReaderSnapshot, Splits};
use super::split::{Split, SplitUpdate};
use crate::actors::fetch::{Assignment, Event, Events, Hold, ResetCause, WakeupHandle};
use crate::base::error::Result;
use crate::base::runtime::Task;
use crate::base::types::{Stop, TopicPartition};
use crate::read::feed::Feed;
use crate::read::time::TimeProgress;

/// How a ready source's updates, and discovery's errors, reach one reader.
pub(super) struct Updates {
    pub queue: mpsc::UnboundedReceiver<Result<SplitUpdate>>,
    /// Discovery goes on for as long as any reader lives.
    pub _discovery: Arc<Task<()>>,
}

/// Reads the splits that an enumerator gives it, all on one fetch loop and within one byte budget.
///
/// Besides records and event time, [`poll`](Self::poll) returns [`Event::Assigned`] for new splits,
/// [`Event::Lost`] for those whose topic was deleted or re-created, [`Event::End`] for each that reaches
/// its stop, and [`Event::Finished`] once a bounded source has nothing more for this reader.
pub struct SplitReader {
    feed: Feed,
    /// As they were given; the fetch loop has the positions.
    splits: Splits,
    notices: VecDeque<Event>,
    pub(super) updates: Option<Updates>,
}

impl SplitReader {
    pub(super) fn new(mut feed: Feed) -> Self {
        feed.expect_partitions();
        Self {
            feed,
            splits: Splits::new(),
            notices: VecDeque::new(),
            updates: None,
        }
    }

    /// Takes in a message from the [`Enumerator`](super::Enumerator). The readers of a ready-made
    /// [`Source`](super::Source) get theirs by themselves.
    pub fn apply(&mut self, update: SplitUpdate) {
        let SplitUpdate {
            mut removed,
            mut added,
            no_more_splits,
            reset,
        } = update;
        // A repeated update must neither rewind a split nor remove the one that it added.
        let is_known = |split: &Split| {
            self.splits
                .get(&split.partition)
                .is_some_and(|s| s.round == split.round)
        };
        if added.iter().any(is_known) {
            removed.clear();
            added.retain(|split| !is_known(split));
        }
        removed.retain(|partition| {
            self.splits.remove(partition);
            self.feed.remove(partition)
        });
        if !removed.is_empty() {
            self.notices.push_back(Event::Lost(removed));
        }
        if !added.is_empty() {
            self.notices.push_back(Event::Assigned(
                added.iter().map(|s| s.partition.clone()).collect(),
            ));
        }
        for split in added {
            let assignment = Assignment {
                reset: Some(reset),
                topic_id: Some(split.topic_id).filter(|id| !id.is_nil()),
                ..Assignment::resume(
                    &split.checkpoint(),
                    split.stop.map_or(Stop::Never, Stop::Offset),
                )
            };
            self.feed.assign(split.partition.clone(), assignment);
            self.splits.insert(split.partition.clone(), split.clone());
            self.feed
                .restore_watermark(&split.partition, split.watermark);
        }
        self.feed.settle();
        if no_more_splits {
            self.feed.seal();
        }
        self.feed.flush();
    }

    /// Waits for the next event. Once finished, it keeps returning [`Event::Finished`].
    ///
    /// # Errors
    /// Outages are waited out. After an error that is not [fatal](crate::Error::is_fatal), such as one
    /// partition's or a later discovery's, polling may go on.
    ///
    /// # Cancel safety
    /// Cancel safe: a position moves only in the step that returns its event.
    pub async fn poll(&mut self) -> Result<Event> {
        poll_fn(|cx| self.poll_event(cx)).await
    }

    /// The events as a `Stream`.
    pub fn events(&mut self) -> Events<'_> {
        Events::new(|cx| self.poll_event(cx))
    }

    /// Each split's position and watermark, covering exactly the events returned so far.
    pub fn snapshot(&self) -> ReaderSnapshot {
        let mut splits = self.splits.clone();
        for (partition, split) in &mut splits {
            let Some(status) = self.feed.status(partition) else {
                continue;
            };
            let position = status.position.unwrap_or(split.offset);
            split.offset = split.stop.map_or(position, |stop| stop.min(position));
            split.leader_epoch = status.leader_epoch;
            if let Some(progress) = self.feed.time_progress(partition) {
                split.watermark = progress.watermark;
            }
        }
        ReaderSnapshot { splits }
    }

    /// Stops delivering a split, keeping its prefetched data. It goes on holding event time back.
    /// False if the split is not this reader's.
    pub fn pause(&mut self, partition: &TopicPartition) -> bool {
        self.feed.hold(partition, Hold::User, true)
    }

    /// Undoes [`pause`](Self::pause). False if the split is not this reader's.
    pub fn resume(&mut self, partition: &TopicPartition) -> bool {
        self.feed.hold(partition, Hold::User, false)
    }

    /// As [`Consumer::lag`](crate::Consumer::lag).
    pub fn lag(&self, partition: &TopicPartition) -> Option<u64> {
        self.feed.lag(partition)
    }

    /// As [`Consumer::lag_unknown_since`](crate::Consumer::lag_unknown_since).
    pub fn lag_unknown_since(&self, partition: &TopicPartition) -> Option<Instant> {
        self.feed.lag_unknown_since(partition)
    }

    /// A split's own watermark and activity; `None` without event time, or if it is not this reader's.
    pub fn time_progress(&self, partition: &TopicPartition) -> Option<TimeProgress> {
        self.feed.time_progress(partition)
    }

    /// A handle with which any thread can end a poll, for example to take a snapshot.
    pub fn wakeup_handle(&self) -> WakeupHandle {
        self.feed.wakeup_handle()
    }

    /// Stops fetching and stops holding aligned readers back. Dropping does the same in the background.
    ///
    /// # Cancel safety
    /// Cancel safe: closing goes on in the background.
    pub async fn close(self, timeout: Duration) -> Result<()> {
        self.feed.close(timeout).await
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        while let Some(Poll::Ready(Some(update))) = self
            .updates
            .as_mut()
            .map(|updates| updates.queue.poll_recv(cx))
        {
            self.apply(update?);
        }
        if let Some(notice) = self.notices.pop_front() {
            return Poll::Ready(Ok(notice));
        }
        Poll::Ready(Ok(match ready!(self.feed.poll_event(cx))? {
            // The new topic's partitions are new splits, which are the enumerator's to give.
            Event::Reset {
                partition,
                cause: ResetCause::Recreated,
                ..
            } => {
                self.feed.remove(&partition);
                Event::Lost(vec![partition])
            }
            event => event,
        }))
    }
}

impl fmt::Debug for SplitReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SplitReader")
            .field("splits", &self.splits.keys())
            .finish_non_exhaustive()
    }
}

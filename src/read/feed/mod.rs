//! The one way to read. Every consumer, source reader and stage is a thin layer over a [`Feed`].

mod clock;
mod group;
mod idle;
mod origin;
mod pace;
mod progress;
mod starts;

use std::ops::Deref;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use self::clock::Clock;
pub(crate) use self::clock::{TimeSettings, time_setters};
use self::group::Group;
pub(crate) use self::group::GroupLink;
pub(crate) use self::idle::{Ends, IdleCheck};
#[cfg(feature = "unstable")]
pub(crate) use self::origin::Origin;
pub(crate) use self::pace::Pace;
pub(crate) use self::progress::Progress;
pub(crate) use self::starts::{LookUp, Starts, group_offsets};
use crate::actors::fetch::{Assignment, Event, Hold, Reader};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{Start, TopicPartition};
use crate::client::Client;
use crate::config::ConsumerSettings;
use crate::read::time::{NO_WATERMARK, Quiet, TimeProgress};

/// A fetch loop with its partitions' event time, and, in a group, what counts as processed. It
/// buffers no event, so the fetch loop's positions stay the delivered ones.
pub(crate) struct Feed {
    /// Empty outside a group.
    pub progress: Progress,
    reader: Reader,
    clock: Option<Box<Clock>>,
    supply: Supply,
    group: Box<Group>,
}

/// Outside a group: where the partitions come from, which decides when the feed has finished.
enum Supply {
    /// The application assigns them, and may add more even after `Finished`.
    Chosen,
    /// An enumerator has more to send.
    Awaited,
    /// There will be no more.
    Sealed,
}

impl Feed {
    /// With no partitions, for the caller to assign.
    pub fn new(client: &Client, settings: ConsumerSettings, time: TimeSettings) -> Result<Self> {
        let mut reader = Reader::new(client, settings)?;
        Ok(Self {
            progress: Progress::default(),
            clock: Clock::new(&mut reader, time)?.map(Box::new),
            reader,
            supply: Supply::Chosen,
            group: Box::default(),
        })
    }

    /// Takes its partitions from a group, which it joins at the first poll.
    pub fn in_group(mut self, link: GroupLink, progress: Progress) -> Self {
        (self.group.link, self.progress) = (Some(link), progress);
        self
    }

    /// Word of this feed's partitions is sure to come, so the aligner's other readers wait for it.
    pub fn expect_partitions(&mut self) {
        self.supply = Supply::Awaited;
        self.change_clock(Clock::expect_partitions);
    }

    /// The feed has been told its partitions, even if there are none.
    pub fn settle(&mut self) {
        self.change_clock(Clock::settle);
    }

    /// No more partitions will come, so the last `End` is followed by the watermark `i64::MAX`.
    pub fn seal(&mut self) {
        self.supply = Supply::Sealed;
        self.change_clock(|clock| clock.tracker.seal());
    }

    /// For a caller that goes by each partition's own time. The feed's watermark then stops at idle
    /// partitions, which spares the lookups that would take it past them.
    pub fn without_idle_checks(&mut self) {
        self.change_clock(Clock::stop_idle_checks);
    }

    /// The partition holds time back from now on, until it delivers or idles.
    pub fn assign(&mut self, partition: TopicPartition, assignment: Assignment) {
        self.change_clock(|clock| {
            clock.settle();
            clock.tracker.add(&partition);
        });
        self.reader.assign(partition, assignment);
    }

    pub fn remove(&mut self, partition: &TopicPartition) -> bool {
        self.change_clock(|clock| clock.tracker.remove(partition));
        self.reader.remove(partition)
    }

    /// The partition's watermark starts over; the feed's does not fall.
    pub fn seek(&mut self, partition: &TopicPartition, to: Start) -> Result<()> {
        self.prepare_seek(partition, to)?;
        self.reader.seek(partition, to)?;
        self.forget_watermark(partition);
        Ok(())
    }

    /// Sets an assigned partition's watermark, up or down, to the one that goes with its position.
    /// False if there is none to set.
    pub fn restore_watermark(&mut self, partition: &TopicPartition, watermark: i64) -> bool {
        let open = self.clock.is_some() && self.status(partition).is_some_and(|s| !s.ended);
        if open {
            self.change_clock(|clock| clock.tracker.restore(partition, watermark));
        }
        open
    }

    /// With event time that is reported: the last batch had records, which justify `watermark`.
    pub fn report_watermark(&mut self, partition: &TopicPartition, watermark: i64) {
        if let Some(clock) = &mut self.clock {
            clock.tracker.handle_records(partition, watermark);
        }
    }

    /// As of the delivered position. `None` without event time, or if the partition is not assigned.
    pub fn time_progress(&self, partition: &TopicPartition) -> Option<TimeProgress> {
        self.clock.as_ref()?.tracker.get(partition)
    }

    /// The offset at which the partition proved idle, if it is.
    pub fn idle_at(&self, partition: &TopicPartition) -> Option<i64> {
        let frontier = self.clock.as_ref()?.tracker.frontier();
        Some(frontier.claim(partition)?.offset())
    }

    /// Whether the cluster is sure that the partition's topic does not exist.
    pub fn is_deleted(&self, partition: &TopicPartition) -> bool {
        self.client().cluster().is_deleted(partition.topic())
    }

    pub fn hold(&mut self, partition: &TopicPartition, reason: Hold, on: bool) -> bool {
        if on {
            self.change_clock(|c| {
                c.tracker
                    .handle_status(partition, Quiet::No, Instant::now())
            });
        }
        self.reader.hold(partition, reason, on)
    }

    pub fn flush(&mut self) {
        self.reader.flush();
    }

    /// The next event. Calling this says that the last batch is processed. Outside a group,
    /// `Finished` comes again at every call.
    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        self.poll_at_most(usize::MAX, cx)
    }

    /// As [`poll_event`](Self::poll_event), with a limit on the size of a batch. In a group it
    /// may be 0, which leaves only rebalances and wakeups.
    pub fn poll_at_most(&mut self, records: usize, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        self.progress.finish_batch();
        let records = records.min(self.progress.delivery_size(cx.waker()));
        self.reader.limit_records(records);
        // A backlog is always ready, and must not keep a tokio worker from its other tasks.
        let turn = ready!(tokio::task::coop::poll_proceed(cx));
        let event = ready!(match self.group.link {
            Some(_) => self.poll_group(records > 0, cx),
            None => self.poll_alone(cx),
        });
        turn.made_progress();
        Poll::Ready(event)
    }

    /// Stops fetching. In a group it also commits, if commits are automatic, and leaves.
    pub async fn close(mut self, timeout: Duration) -> Result<()> {
        // The member waits for what is queued before it leaves.
        self.progress.adopt_starts();
        drop(self.commit_anchors(timeout));
        let runtime = self.client().runtime().clone();
        drop(self.clock);
        let stop = runtime.timeout(timeout, self.reader.stop());
        if let Some(link) = self.group.link {
            return tokio::join!(link.member.close(timeout), stop).0;
        }
        stop.await.ok_or_else(|| {
            let message = format!("the fetch loop did not stop within {timeout:?}");
            Error::new(ErrorKind::Timeout, message)
        })
    }

    fn poll_alone(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        let finished = match self.supply {
            Supply::Chosen => self.reader.is_finished(),
            Supply::Sealed => self.reader.is_finished() || self.assigned().next().is_none(),
            Supply::Awaited => false,
        };
        if finished {
            self.change_clock(|clock| clock.tracker.seal());
        }
        loop {
            match self.poll_reader(cx) {
                // The fetch loop cannot know whether more partitions are coming.
                Poll::Ready(Ok(Event::Finished)) => {}
                Poll::Pending if finished => return Poll::Ready(Ok(Event::Finished)),
                other => return other,
            }
        }
    }

    fn poll_reader(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        match &mut self.clock {
            Some(clock) => clock.poll_event(&mut self.reader, cx),
            None => self.reader.poll_event(cx),
        }
    }

    fn forget_watermark(&mut self, partition: &TopicPartition) {
        self.restore_watermark(partition, NO_WATERMARK);
    }

    fn change_clock(&mut self, change: impl FnOnce(&mut Clock)) {
        if let Some(clock) = &mut self.clock {
            change(clock);
            clock.publish();
        }
    }
}

/// For looking only: every change must pass through the clock.
impl Deref for Feed {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

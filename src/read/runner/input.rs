//! Where a runner's records come from: a consumer group or a share group.

use std::collections::HashSet;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::attempt::{Claim, Work};
use super::room::Room;
use crate::actors::fetch::{Event, Hold, WakeupHandle};
use crate::actors::share::{Load, ShareEvent, ShareReader, Verdict};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::TopicPartition;
use crate::client::Client;
use crate::protocol::record::Batch;
use crate::read::feed::Feed;

/// What a runner makes of its member's events.
pub(super) enum News {
    Work(Vec<Work>),
    Gained(Vec<TopicPartition>),
    Gone(HashSet<TopicPartition>),
    Finished,
    Wakeup,
    Nothing,
}

pub(super) enum Input {
    Group(Box<Feed>, Room),
    Queue(Box<Queue>),
}

pub(super) struct Queue {
    pub reader: ShareReader,
    pub concurrency: usize,
    pub max_records: usize,
    pub max_bytes: usize,
    /// What the runner has now.
    pub records: usize,
    pub bytes: usize,
}

impl Input {
    pub fn client(&self) -> &Client {
        match self {
            Self::Group(feed, _) => feed.client(),
            Self::Queue(queue) => queue.reader.client(),
        }
    }

    pub fn wakeup_handle(&self) -> WakeupHandle {
        match self {
            Self::Group(feed, _) => feed.wakeup_handle(),
            Self::Queue(queue) => queue.reader.wakeup_handle(),
        }
    }

    /// While it drains, a member asks for no records, and still answers rebalances.
    pub fn poll(&mut self, is_draining: bool, cx: &mut Context<'_>) -> Poll<Result<News>> {
        let (feed, room) = match self {
            Self::Group(feed, room) => (feed, room),
            Self::Queue(queue) => return queue.poll(is_draining, cx),
        };
        let records = if is_draining { 0 } else { room.delivery_size() };
        Poll::Ready(Ok(match ready!(feed.poll_at_most(records, cx))? {
            Event::Records(batch) => News::Work(take(feed, room, &batch)?),
            Event::Assigned(gained) => {
                room.partitions = feed.staying().len();
                News::Gained(gained)
            }
            Event::Revoking(gone) | Event::Lost(gone) => {
                room.partitions = feed.staying().len();
                News::Gone(HashSet::from_iter(gone))
            }
            Event::Reset {
                partition,
                from,
                position,
                cause,
            } => {
                tracing::warn!(%partition, from, position, ?cause, "the position jumped");
                News::Nothing
            }
            Event::Finished => News::Finished,
            Event::Wakeup => News::Wakeup,
            _ => News::Nothing,
        }))
    }

    /// Lets the partitions that have room again deliver. True if there were any.
    pub fn release(&mut self) -> bool {
        let Self::Group(feed, room) = self else {
            return false;
        };
        let free = room.release();
        for partition in &free {
            feed.hold(partition, Hold::Backlog, false);
        }
        !free.is_empty()
    }

    /// Unless it is handled, the record is left to another member.
    pub fn finish(&mut self, work: Work, is_handled: bool) {
        match self {
            Self::Group(_, room) => room.give_back(work.record.partition(), work.size()),
            Self::Queue(queue) => {
                (queue.records, queue.bytes) = (queue.records - 1, queue.bytes - work.size());
            }
        }
        match (work.claim, is_handled) {
            (Claim::Offset(ack), true) => ack.ack(),
            (Claim::Offset(ack), false) => ack.give_back(),
            (Claim::Lock(lock), true) => lock.finish(Verdict::Accept),
            (Claim::Lock(lock), false) => lock.finish(Verdict::Release),
        }
    }

    /// Whether a run that stops should handle the records that have not begun. To leave one to a
    /// share group costs it one of its few delivery attempts.
    pub fn is_queue(&self) -> bool {
        matches!(self, Self::Queue(_))
    }

    /// Whether records are on their way that a run should handle before it stops.
    pub fn expects_more(&self) -> bool {
        matches!(self, Self::Queue(queue) if queue.reader.is_fetching())
    }

    /// Whether a partition's unfinished records are still this member's concern.
    pub fn has(&self, partition: &TopicPartition) -> bool {
        match self {
            Self::Group(feed, _) => feed.staying().contains(partition),
            Self::Queue(_) => true,
        }
    }

    /// Fails if records were dropped unfinished.
    pub async fn close(self, timeout: Duration) -> Result<()> {
        let Queue {
            reader, records, ..
        } = match self {
            Self::Group(feed, _) => return feed.close(timeout).await,
            Self::Queue(queue) => *queue,
        };
        reader.close(timeout).await?;
        let message = format!(
            "{records} records were unfinished at the end of drain_timeout, and were released"
        );
        match records {
            0 => Ok(()),
            _ => Err(Error::new(ErrorKind::Timeout, message)),
        }
    }
}

impl Queue {
    /// It has a record for each handler, and a moment's work besides, which it renews when half is done.
    fn poll(&mut self, is_draining: bool, cx: &Context<'_>) -> Poll<Result<News>> {
        let (held, concurrency, most) = (self.records, self.concurrency, self.max_records);
        let is_full = is_draining || self.bytes >= self.max_bytes;
        let room = |Load { recent, .. }| {
            let [low, high] = [recent / 2, recent].map(|it| concurrency.saturating_add(it));
            match is_full || held >= low {
                true => 0,
                false => high.min(most).saturating_sub(held),
            }
        };
        Poll::Ready(Ok(match ready!(self.reader.poll(usize::MAX, room, cx))? {
            ShareEvent::Records(acquired) => {
                let work = acquired.split();
                let work = work.map(|(record, lock)| Work::new(record, Claim::Lock(lock)));
                let work = Vec::from_iter(work);
                self.records += work.len();
                self.bytes += work.iter().map(Work::size).sum::<usize>();
                News::Work(work)
            }
            // It is logged, and the records come again.
            ShareEvent::AcknowledgementLost { .. } => News::Nothing,
            ShareEvent::Wakeup => News::Wakeup,
        }))
    }
}

fn take(feed: &mut Feed, room: &mut Room, batch: &Batch) -> Result<Vec<Work>> {
    let tracked = batch.iter().zip(feed.progress.track(batch)?);
    // The others were finished by an earlier owner.
    let work = (tracked.filter(|(_, ack)| ack.is_current()))
        .map(|(record, ack)| Work::new(batch.own(record), Claim::Offset(ack.quiet())));
    let work = Vec::from_iter(work);
    let bytes = work.iter().map(Work::size).sum();
    if !work.is_empty() && room.take(batch.partition(), work.len(), bytes) {
        feed.hold(batch.partition(), Hold::Backlog, true);
    }
    Ok(work)
}

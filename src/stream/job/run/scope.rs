//! All that a step can reach while it handles a record. No I/O: the host stages what it writes.

mod bundle;
mod calls;
mod combine;
mod reject;

use std::future::poll_fn;
use std::time::Instant;

use self::bundle::Bundles;
pub(super) use self::bundle::unbundle;
use self::calls::Calls;
pub(crate) use self::calls::Finish;
use self::combine::Combined;
use super::envelope::{Envelope, TRAIL_HEADER, through};
use super::parked::Parked;
use super::queue::Queue;
use super::rules::{Flow, Rules};
use crate::actors::produce::Message;
use crate::base::error::{BoxError, Result};
use crate::protocol::record::{BatchHeader, Header};
use crate::read::time::NO_WATERMARK;
use crate::stream::engine::Staged;
use crate::stream::job::stats::JobStats;
use crate::stream::shuffle::Frame;
use crate::stream::task::{Agenda, Store, StoreKey, Timers, store_key};

/// The first byte of a key in a step's store. The queue has 0 and 3, and timers 1 and 2.
pub(crate) const DATA: u8 = 4;
pub(crate) const HELD: u8 = 5;
/// From here on, a key begins with a window's start.
pub(crate) const WINDOWS: u8 = 0x10;

/// Where a step keeps its one entry for a key.
#[inline]
pub(crate) fn data_key(key: &[u8]) -> StoreKey {
    store_key(&[&[DATA], key])
}

/// A task, the reader of the sources, or the test driver's stand-in for either.
pub(crate) trait Host: Send {
    /// `None` for the reader of the sources.
    fn task(&self) -> Option<i32>;
    /// Only a task has stores, and it opens them first.
    fn store(&mut self, step: usize) -> Option<Store<'_>>;
    fn output(&mut self) -> &mut Staged;
    fn should_yield(&mut self) -> bool;
    fn wall_clock(&self) -> i64;
}

/// What one host keeps in memory. A rewind throws it away.
#[derive(Default)]
pub(crate) struct Local {
    pub steps: Vec<Memory>,
    /// The time of the job's latest value, as far as watermarks have told. It is the same in every task
    /// by the time that any step meets the end.
    pub latest: Option<i64>,
    /// Since the last commit.
    pub counts: JobStats,
    calls: Vec<Calls>,
    combined: Combined,
    bundles: Bundles,
    /// Takes all that is bound for a shuffle, while the watermark before it is not known.
    pub deferred: Option<Parked>,
    /// Some call is waiting for a free place.
    pub is_congested: bool,
    warned: [Option<Instant>; 4],
    frame: Vec<u8>,
    trail: Vec<u8>,
    /// For a step to encode into, and to put back.
    pub buffer: Vec<u8>,
    /// The waiting record in hand.
    pub(super) packed: Vec<u8>,
}

/// What a task remembers of one stateful step.
pub(crate) struct Memory {
    /// The watermark of its input, and that of its output.
    pub clock: i64,
    pub promise: i64,
    pub queue: Queue,
    pub windows: Agenda,
    pub timers: Timers,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            clock: NO_WATERMARK,
            promise: NO_WATERMARK,
            queue: Queue::default(),
            windows: Agenda::new(WINDOWS, u8::MAX),
            timers: Timers::default(),
        }
    }
}

pub(crate) struct Scope<'a> {
    pub rules: &'a Rules,
    pub local: &'a mut Local,
    pub host: &'a mut dyn Host,
}

impl Scope<'_> {
    /// Waits until every call's result has been passed on, and leaves no output held back. Cancel safe.
    pub async fn drain(&mut self) -> Result<()> {
        poll_fn(|cx| self.poll_calls(true, cx)).await?;
        self.write_combined();
        self.write_bundles();
        Ok(())
    }

    /// An empty buffer.
    #[inline]
    pub fn take_buffer(&mut self) -> Vec<u8> {
        let mut buffer = std::mem::take(&mut self.local.buffer);
        buffer.clear();
        buffer
    }

    fn write_shuffled(&mut self, shuffle: usize, record: &Envelope<'_>) {
        let keying = self.rules.keyings[shuffle];
        let partition = self.rules.partition_of(shuffle, keying.is_text, record.key);
        let path = self
            .host
            .task()
            .map_or(record.path, |task| through(record.path, task));
        let record = &Envelope { path, ..*record };
        match keying.is_queued {
            true => self.bundle(shuffle, partition, record),
            false => self.write_alone(shuffle, partition, record),
        }
    }

    #[inline]
    fn write_alone(&mut self, shuffle: usize, partition: i32, record: &Envelope<'_>) {
        self.local.trail.clear();
        record.put_trail(&mut self.local.trail);
        self.write_frame(shuffle, partition, record);
    }

    /// With the trail that has been made for it.
    #[inline]
    fn write_frame(&mut self, shuffle: usize, partition: i32, record: &Envelope<'_>) {
        let Local { frame, trail, .. } = &mut *self.local;
        let headers = [Header::new(TRAIL_HEADER, trail)];
        let message = Message::new()
            .key(record.key)
            .partition(partition)
            .headers(&headers)
            .value(Frame::record(record.time, record.value, frame));
        (self.host.output()).push(self.rules.shuffles[shuffle].name(), message);
    }

    pub fn sink(
        &mut self,
        sink: usize,
        time: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) -> Flow {
        let sink = &self.rules.sinks[sink];
        let mut message = Message::new()
            .optional_key(key)
            .optional_value(value)
            .headers(headers);
        let size = message.size() + BatchHeader::SIZE;
        if let Some(largest) = sink.largest.filter(|largest| size > *largest) {
            let why =
                format!("its {size} bytes are over the topic's max.message.bytes of {largest}");
            return Err(BoxError::from(why).into());
        }
        // Half the limit leaves room for a broker's clock that is behind ours.
        let latest = |ahead: i64| self.host.wall_clock().saturating_add(ahead / 2);
        if sink
            .takes_event_time
            .is_some_and(|ahead| (0..=latest(ahead)).contains(&time))
        {
            message = message.timestamp(time);
        }
        self.host.output().push(&sink.topic, message);
        self.local.counts.written += 1;
        Ok(())
    }
}

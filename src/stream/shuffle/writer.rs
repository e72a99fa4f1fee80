//! The writing side, for programs that drive their lanes themselves.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::frame::Frame;
use super::key::Key;
use super::lease::{Lease, Leases};
use super::marker::{self, HEADER_NAME, LaneState, check_lanes};
use super::outbox::{Outbox, Promise};
use super::recall::last_watermarks;
use super::topic::ShuffleTopic;
use crate::actors::produce::{Message, Producer, Topic};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::Checkpoint;
use crate::client::Client;
use crate::protocol::record::Header;
use crate::read::time::{Activity, NO_WATERMARK};

/// Opens the [`Lane`]s of a shuffle. Cheap to clone.
///
/// Records and markers go through one [`producer`](Self::producer): flush it before committing
/// input, or put lanes and input offsets in its transactions. For input that comes from Kafka,
/// [`ShuffleStage`](super::ShuffleStage) does all of that.
///
/// This writes one input, a list of clicks in time order, as lane 0 of 1. It resumes from the
/// checkpoint that its last call returned, and leaves the lane open for the next.
///
/// ```
/// use handover::shuffle::{ShuffleTopic, ShuffleWriter};
/// use handover::{Checkpoint, Client, Result};
///
/// async fn write(client: &Client, clicks: &[(String, i64)], saved: Option<Checkpoint>) -> Result<Checkpoint> {
///     let writer = ShuffleWriter::builder(client, ShuffleTopic::new("clicks-shuffle", 12)?, 1).build().await?;
///     let mut lane = writer.lane(0, saved.as_ref()).await?;
///     let done = saved.map_or(0, |saved| saved.offset() as usize);
///     for (user, time) in &clicks[done..] {
///         lane.send(user, *time, b"click").await?;
///     }
///     if let Some((_, newest)) = clicks.last() {
///         lane.advance(newest - 1).await?;
///     }
///     // The checkpoint may be stored only once the records and the marker are written.
///     writer.producer().flush().await?;
///     Ok(lane.checkpoint(Checkpoint::new(clicks.len() as i64)))
/// }
/// ```
#[derive(Clone, Debug)]
pub struct ShuffleWriter {
    client: Client,
    producer: Producer,
    out: Topic,
    pub(super) topic: ShuffleTopic,
    leases: Arc<Leases>,
    lanes: u32,
    run: u64,
    flink_readers: bool,
}

/// Configures a [`ShuffleWriter`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ShuffleWriterBuilder {
    client: Client,
    producer: Option<Producer>,
    topic: ShuffleTopic,
    lanes: u32,
    run: u64,
    flink_readers: bool,
}

impl ShuffleWriterBuilder {
    /// The producer to write with. So that no watermark can pass a lost record, it must be
    /// transactional, or idempotent with `stop_on_failure`. Default: a new one of the second kind.
    pub fn producer(mut self, producer: &Producer) -> Self {
        self.producer = Some(producer.clone());
        self
    }

    /// Raise this when the input is rewound on purpose: readers then start event time again,
    /// instead of finding every record late. Default 0.
    pub fn run_number(mut self, run: u64) -> Self {
        self.run = run;
        self
    }

    /// Whether Flink reads this topic. Flink fails on a watermark that does not rise, so none is
    /// repeated, even after a restart, and idleness is not announced. Default false.
    pub fn flink_readers(mut self, flink_readers: bool) -> Self {
        self.flink_readers = flink_readers;
        self
    }

    /// [Creates or checks](ShuffleTopic::ensure) the topic.
    ///
    /// # Cancel safety
    /// The topic may be created even so.
    pub async fn build(self) -> Result<ShuffleWriter> {
        check_lanes(self.lanes)?;
        let producer = match self.producer {
            Some(producer) => producer,
            None => Producer::builder(&self.client)
                .for_internal_use()
                .stop_on_failure(true)
                .build()?,
        };
        if !producer.leaves_no_gaps() {
            return Err(Error::config(format!(
                "a watermark could overtake a lost record of shuffle topic `{}`; its producer \
                 needs a transactional id, or idempotence and `stop_on_failure`",
                self.topic.name()
            )));
        }
        self.topic.ensure(&self.client).await?;
        Ok(ShuffleWriter {
            out: producer.topic(self.topic.name()).await?,
            producer,
            leases: Arc::default(),
            client: self.client,
            topic: self.topic,
            lanes: self.lanes,
            run: self.run,
            flink_readers: self.flink_readers,
        })
    }
}

impl ShuffleWriter {
    /// Starts configuring a writer. `lanes`, from 1 to 4,096, counts the lanes of all processes
    /// together. Readers wait for every one of them.
    pub fn builder(client: &Client, topic: ShuffleTopic, lanes: u32) -> ShuffleWriterBuilder {
        ShuffleWriterBuilder {
            client: client.clone(),
            producer: None,
            topic,
            lanes,
            run: 0,
            flink_readers: false,
        }
    }

    /// The producer that the lanes write with, to flush, commit and close.
    pub fn producer(&self) -> &Producer {
        &self.producer
    }

    /// Takes up a lane, from the last of its [`checkpoint`](Lane::checkpoint)s that was committed,
    /// if any. It must be open in one place only. After an aborted transaction, open it again.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn lane(&self, index: u32, committed: Option<&Checkpoint>) -> Result<Lane> {
        let name = self.topic.name();
        if index >= self.lanes {
            return Err(Error::usage(format!(
                "lane {index} is not among the {} lanes of shuffle topic `{name}`, which count from 0",
                self.lanes
            )));
        }
        let saved = saved_promise(
            format_args!("lane {index} of shuffle topic `{name}`"),
            self.run,
            committed,
        )?;
        let mut outbox = self.outbox();
        outbox.open(index, saved, self.recall(index).await?);
        let mut lane = Lane {
            writer: self.clone(),
            index,
            outbox,
            is_open: false,
            lease: None,
            key: Vec::new(),
            value: Vec::new(),
        };
        lane.keep_lease();
        Ok(lane)
    }

    pub(super) fn outbox(&self) -> Outbox {
        let header = marker::Header {
            run: self.run,
            lanes: self.lanes,
            partitions: self.topic.key_groups().count(),
        };
        Outbox::new(header, self.flink_readers)
    }

    /// Without transactions, the lane's last writer may have told Flink more than it committed.
    pub(super) async fn recall(&self, lane: u32) -> Result<BTreeMap<i32, i64>> {
        match self.flink_readers && !self.producer.is_transactional() {
            true => last_watermarks(&self.client, &self.topic, lane).await,
            false => Ok(BTreeMap::new()),
        }
    }
}

/// What was committed for the lane that errors call `name`, for a writer in this run.
pub(super) fn saved_promise(
    name: fmt::Arguments<'_>,
    own_run: u64,
    committed: Option<&Checkpoint>,
) -> Result<Promise> {
    let text = committed.map_or("", Checkpoint::metadata);
    match Promise::parse(text) {
        Some((run, promise)) if run == own_run => Ok(promise),
        Some((run, _)) if run > own_run => Err(Error::new(
            ErrorKind::Fenced,
            format!(
                "{name} is in run {run}, and this writer in run {own_run}; restart it with the later run"
            ),
        )),
        None if text.starts_with(Promise::PREFIX) => Err(Error::corrupt(format!(
            "the state saved for {name} is damaged or from a newer release: {text:?}; upgrade, or start again with `handover app reset` or from no checkpoint"
        ))),
        _ => Ok(Promise::NOTHING),
    }
}

/// With several writers, a cancelled call can repeat a marker, which only Flink would mind.
pub(super) async fn send_markers(writers: &[ShuffleWriter], outbox: &mut Outbox) -> Result<()> {
    for ShuffleWriter { topic, out, .. } in writers {
        topic.check_partitions(out.partition_count() as usize)?;
    }
    while let Some(owed) = outbox.owed() {
        let headers = [Header::new(HEADER_NAME, &owed.header)];
        let marker = Message::new().value(&owed.value).headers(&headers);
        for writer in writers {
            drop(
                writer
                    .out
                    .send_untraced(marker.partition(owed.partition))
                    .await?,
            );
        }
        outbox.paid();
    }
    Ok(())
}

/// One ordered input to a shuffle, such as a source partition, with a watermark of its own.
///
/// A lane keeps its number when it moves to another process. Each change of its watermark or state
/// costs one small record in every partition, so advance it a few times a second, not per record.
pub struct Lane {
    writer: ShuffleWriter,
    index: u32,
    outbox: Outbox,
    /// Whether a record may go out with no marker before it.
    is_open: bool,
    lease: Option<Lease>,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Lane {
    /// Sends a record to its key's partition. `timestamp` is its event time in epoch milliseconds.
    /// A lane that was idle becomes active.
    ///
    /// # Cancel safety
    /// Cancel safe: the record is taken in the step that returns.
    #[inline]
    pub async fn send(
        &mut self,
        key: &(impl Key + ?Sized),
        timestamp: i64,
        payload: &[u8],
    ) -> Result<()> {
        if !self.is_open {
            Box::pin(self.wake()).await?;
        }
        self.key.clear();
        let message = Message::new()
            .key(key.kafka_key(&mut self.key))
            .value(Frame::record(timestamp, payload, &mut self.value));
        let message = message.partition(self.writer.topic.partition_of(key));
        self.writer.out.send(message).await.map(drop)
    }

    /// Promises that no more records at or before `watermark` are expected in this lane. One that
    /// does not rise is ignored, and `i64::MAX` [finishes](Self::finish) the lane.
    ///
    /// # Cancel safety
    /// Cancel safe: partitions that were not yet told are told by the lane's next call.
    pub async fn advance(&mut self, watermark: i64) -> Result<()> {
        self.announce(watermark, LaneState::Active).await
    }

    /// Stops holding event time back, until the next record or watermark. Those may then be late.
    ///
    /// Readers take this on a lease of 30 s, which is renewed in the background for as long as the
    /// lane lives. So the lane of a writer that has died holds time back again.
    ///
    /// # Cancel safety
    /// As for [`advance`](Self::advance).
    pub async fn idle(&mut self) -> Result<()> {
        self.announce(NO_WATERMARK, LaneState::Leased).await
    }

    /// Ends the lane for the rest of the run. A lane with no input at all must do this too.
    ///
    /// # Cancel safety
    /// As for [`advance`](Self::advance).
    pub async fn finish(&mut self) -> Result<()> {
        self.announce(NO_WATERMARK, LaneState::Done).await
    }

    /// Whether it has finished, here or before the checkpoint that it was opened from.
    pub fn is_finished(&self) -> bool {
        self.outbox.promise(self.index) == Promise::DONE
    }

    /// Puts the lane's watermark and state into the metadata of its input's checkpoint.
    pub fn checkpoint(&self, input: Checkpoint) -> Checkpoint {
        input.with_metadata(self.outbox.saved(self.index).save(self.writer.run))
    }

    async fn wake(&mut self) -> Result<()> {
        if self.is_finished() {
            let (index, name) = (self.index, self.writer.topic.name());
            return Err(Error::usage(format!(
                "lane {index} of shuffle topic `{name}` has finished; start a new run to write again"
            )));
        }
        self.advance(NO_WATERMARK).await
    }

    async fn announce(&mut self, watermark: i64, state: LaneState) -> Result<()> {
        self.is_open = false;
        self.outbox.update(self.index, watermark, state);
        self.outbox.announce();
        self.keep_lease();
        send_markers(std::slice::from_ref(&self.writer), &mut self.outbox).await?;
        self.is_open = self.outbox.promise(self.index).activity == Activity::Active;
        Ok(())
    }

    fn keep_lease(&mut self) {
        let ShuffleWriter {
            client,
            topic,
            leases,
            ..
        } = &self.writer;
        let is_idle = self.outbox.promise(self.index).activity == Activity::Idle;
        let take = || leases.take(client, topic.name(), self.outbox.header, self.index);
        self.lease = is_idle.then(|| self.lease.take().unwrap_or_else(take));
    }
}

impl fmt::Debug for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lane")
            .field("topic", &self.writer.topic.name())
            .field("index", &self.index)
            .field("promise", &self.outbox.promise(self.index))
            .finish()
    }
}

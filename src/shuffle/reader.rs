//! The reading side.

use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::time::Sleep;

use super::event::ShuffleEvent;
use super::inbox::{Inbox, Layout};
use super::inboxes::Inboxes;
use super::topic::ShuffleTopic;
use super::writer::check_lanes;
use crate::client::Client;
use crate::config::ConsumerSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{Assignment, Event, Hold, Reader, WakeupHandle, fetch_setters};
use crate::runtime::Task;
use crate::time::millis;
use crate::types::{Checkpoint, Start, Stop, TopicPartition};

/// How often a reader looks at what no event tells it.
const TICK: Duration = Duration::from_millis(250);

/// Reads some partitions of a shuffle, with their watermarks.
pub struct ShuffleReader {
    reader: Reader,
    layout: Layout,
    inboxes: Inboxes,
    tick: Pin<Box<Sleep>>,
    audits: Vec<Task<Result<()>>>,
    finished: bool,
}

/// Configures a [`ShuffleReader`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ShuffleReaderBuilder {
    client: Client,
    settings: ConsumerSettings,
    topic: ShuffleTopic,
    share: (u32, u32),
    resume: BTreeMap<TopicPartition, Checkpoint>,
    lanes: Option<u32>,
    run: u64,
    max_drift: Option<Duration>,
}

impl ShuffleReaderBuilder {
    fetch_setters!(settings);

    /// Makes this reader `index` of `readers`, with Flink's range of key groups. Default: the only one.
    pub fn share(mut self, index: u32, readers: u32) -> Self {
        self.share = (index, readers);
        self
    }

    /// Where earlier readers left off, from their [`checkpoints`](ShuffleReader::checkpoints). Those
    /// of other shares are ignored, so after rescaling give every reader all of them.
    pub fn resume(
        mut self,
        checkpoints: impl IntoIterator<Item = (TopicPartition, Checkpoint)>,
    ) -> Self {
        self.resume.extend(checkpoints);
        self
    }

    /// The number of lanes. Only Flink writers need it, whose `producer parallelism` it is.
    pub fn lanes(mut self, lanes: u32) -> Self {
        self.lanes = Some(lanes);
        self
    }

    /// Ignores the markers of earlier runs, so that their end is not taken for this one's. Default 0.
    pub fn run(mut self, run: u64) -> Self {
        self.run = run;
        self
    }

    /// Holds a partition whose watermark is more than this ahead of the reader's, which bounds the
    /// open windows of a backfill. Default: no bound.
    pub fn max_drift(mut self, drift: Duration) -> Self {
        self.max_drift = Some(drift);
        self
    }

    /// [Creates or checks](ShuffleTopic::ensure) the topic, so that readers may start before writers.
    ///
    /// # Cancel safety
    /// The topic may be created even so.
    pub async fn build(self) -> Result<ShuffleReader> {
        self.lanes.map(check_lanes).transpose()?;
        let layout = Layout {
            partitions: self.topic.key_groups().count(),
            lanes: self.lanes.unwrap_or(0),
            run: self.run,
        };
        let partitions = self.topic.share(self.share.0, self.share.1)?;
        self.topic.ensure(&self.client).await?;
        let mut reader = Reader::new(&self.client, self.settings)?;
        let mut inboxes = Inboxes::new(self.max_drift.map(millis));
        for partition in partitions {
            let saved = self.resume.get(&partition);
            let inbox = Inbox::new(partition.clone(), layout, saved)?;
            let assignment = match saved.filter(|_| !inbox.is_rescanning()) {
                Some(checkpoint) => Assignment::resume(checkpoint, Stop::Never),
                None => Assignment::new(Start::Earliest, Stop::Never),
            };
            reader.assign(partition.clone(), assignment);
            inboxes.insert(partition, inbox);
        }
        Ok(ShuffleReader {
            reader,
            layout,
            inboxes,
            tick: Box::pin(self.client.runtime().sleep(TICK)),
            audits: Vec::new(),
            finished: false,
        })
    }
}

impl ShuffleReader {
    /// Starts configuring a reader.
    pub fn builder(client: &Client, topic: ShuffleTopic) -> ShuffleReaderBuilder {
        ShuffleReaderBuilder {
            client: client.clone(),
            settings: client.settings().consumer.clone(),
            topic,
            share: (0, 1),
            resume: BTreeMap::new(),
            lanes: None,
            run: 0,
            max_drift: None,
        }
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
        self.reader.wakeup_handle()
    }

    /// Stops reading.
    ///
    /// # Cancel safety
    /// Cancel safe: closing goes on in the background.
    pub async fn close(self, timeout: Duration) -> Result<()> {
        let client = self.reader.client().clone();
        stop_within(&client, timeout, self.reader.stop()).await
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<ShuffleEvent>> {
        loop {
            if let Some(event) = self.inboxes.next_event()? {
                return Poll::Ready(Ok(event));
            }
            while let Some((partition, on)) = self.inboxes.next_hold() {
                self.reader.hold(&partition, Hold::Align, on);
            }
            let done = self.inboxes.iter().all(|(_, inbox)| inbox.is_done());
            if std::mem::replace(&mut self.finished, done) != done && done {
                return Poll::Ready(Ok(ShuffleEvent::Finished));
            }
            self.audit(cx)?;
            match ready!(self.reader.poll_event(cx))? {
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
                    position,
                    ..
                } => {
                    if let Some(inbox) = self.inboxes.feed(&partition) {
                        return Poll::Ready(Err(inbox.reset(position)));
                    }
                }
                Event::Wakeup => return Poll::Ready(Ok(ShuffleEvent::Wakeup)),
                _ => {}
            }
        }
    }

    fn audit(&mut self, cx: &mut Context<'_>) -> Result<()> {
        while self.tick.as_mut().poll(cx).is_ready() {
            let now = Instant::now();
            self.tick.as_mut().reset((now + TICK).into());
            for (partition, inbox) in self.inboxes.iter_mut() {
                if self
                    .reader
                    .status(partition)
                    .is_some_and(|status| status.caught_up)
                {
                    self.audits.extend(inbox.audit(self.reader.client(), now));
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

pub(super) async fn stop_within(
    client: &Client,
    timeout: Duration,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let stopped = client.runtime().timeout(timeout, stop).await;
    stopped.ok_or_else(|| {
        Error::new(
            ErrorKind::Timeout,
            format!("the fetch loop did not stop within {timeout:?}"),
        )
    })
}

impl fmt::Debug for ShuffleReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShuffleReader")
            .field("layout", &self.layout)
            .finish_non_exhaustive()
    }
}

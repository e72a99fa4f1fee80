//! Running a job in a test, with no broker and no real time.

mod worker;
mod world;

use std::fmt;
use std::time::Duration;

use self::world::World;
use super::api::Window;
use super::codec::Codec;
use super::data::Data;
use super::definition::Job;
use super::run::{BadRecords, DATA, Form, TIME_LIMIT, WINDOWS, with_cures};
use super::stats::JobStats;
use crate::actors::produce::Message;
use crate::base::error::{BoxError, Error, Result};
use crate::base::runtime::block_on;
use crate::base::types::Field;
use crate::protocol::record::OwnedRecord;
use crate::read::time::{END_OF_TIME, millis};
use crate::stream::task::{Entry, split_time};

const STOCK_MESSAGE_BYTES: usize = 1_048_588;

/// Runs a [`Job`] in memory: send it records, move its clocks, and read its output and its stores.
///
/// ```
/// use std::time::Duration;
/// use handover::stream::{Job, TestDriver, Text, Windows};
/// use handover::Message;
///
/// let job = Job::new("popular");
/// job.source("orders", Text)
///     .kafka_time(Duration::ZERO)
///     .key_by("by-item", |item| item.clone())
///     .window("minutes", Windows::tumbling(Duration::from_secs(60)))
///     .count()
///     .map(|window| format!("{} {}", window.value, window.key))
///     .sink("counts", Text);
///
/// # handover::block_on(async {
/// let mut driver = TestDriver::new(job)?;
/// driver.send("orders", Message::new().value("tea").timestamp(1_000))?;
/// driver.send("orders", Message::new().value("tea").timestamp(2_000))?;
/// driver.advance_event_time(59_999).await?;
/// assert_eq!(driver.take_values("counts", Text)?, ["2 tea"]);
/// # Ok::<_, handover::Error>(()) }).unwrap();
/// ```
///
/// Each source has one partition unless you give it [more](Self::partitions), and none is ever idle.
/// Sinks' records have their event time as their timestamp, and a stock topic's limit of size. The async methods need a runtime only if
/// the job's own async steps do; otherwise [`block_on`](crate::block_on) will do.
pub struct TestDriver {
    world: World,
}

impl TestDriver {
    /// Checks the job's graph.
    pub fn new(job: Job) -> Result<Self> {
        let (settings, graph) = (job.settings, job.graph.into_inner());
        let (mut job, _) = graph.compile(
            &settings.name,
            settings.partitions,
            settings.bad_records,
            settings.idle_timeout.is_some(),
        )?;
        for sink in &mut job.rules.sinks {
            (sink.takes_event_time, sink.largest) = (Some(i64::MAX), Some(STOCK_MESSAGE_BYTES));
        }
        Ok(Self {
            world: World::new(job, settings.partitions, settings.max_future),
        })
    }

    /// Gives a source this many partitions, before anything is run. As on Kafka, one that gets no
    /// record holds event time back.
    pub fn partitions(mut self, topic: &str, count: i32) -> Result<Self> {
        self.world.grow(topic, count).map(|()| self)
    }

    /// Makes all that follows as unruly as a cluster can be, in a way that `seed` decides: partitions
    /// interleave at random, commits come anywhere, and sources and tasks crash and start again.
    /// A job's results should be the same for every seed.
    #[must_use]
    pub fn shaken(mut self, seed: u64) -> Self {
        self.world.dice.0 = Some(fastrand::Rng::with_seed(seed));
        self
    }

    /// Adds a record to a source or a global table, in partition 0 unless it names another. It is
    /// processed by the next call that runs the job. Without a timestamp it gets the wall clock's time.
    pub fn send(&mut self, topic: &str, message: Message<'_>) -> Result<()> {
        self.world.send(topic, message)
    }

    /// Runs the job until it has nothing left to do.
    ///
    /// # Cancel safety
    /// If cancelled, the next call does again what was not committed.
    pub async fn settle(&mut self) -> Result<()> {
        self.world.settle().await
    }

    /// Moves every partition's watermark up to `watermark`, after the records sent so far, and settles.
    ///
    /// # Cancel safety
    /// As for [`settle`](Self::settle).
    pub async fn advance_event_time(&mut self, watermark: i64) -> Result<()> {
        self.world.promise(match watermark {
            END_OF_TIME => END_OF_TIME,
            _ => watermark.min(TIME_LIMIT),
        });
        self.settle().await
    }

    /// Settles, moves the wall clock on, and settles again. That clock starts at the present time.
    ///
    /// # Cancel safety
    /// If cancelled, the clock may have moved.
    pub async fn advance_wall_clock(&mut self, by: Duration) -> Result<()> {
        self.settle().await?;
        self.world.wall_clock = self.world.wall_clock.saturating_add(millis(by));
        self.settle().await
    }

    /// Ends the input, as in a bounded job: every window closes.
    ///
    /// # Cancel safety
    /// As for [`settle`](Self::settle).
    pub async fn finish(&mut self) -> Result<()> {
        self.advance_event_time(END_OF_TIME).await
    }

    /// What a sink or the dead-letter topic has got since the last call.
    pub fn take_records(&mut self, topic: &str) -> Result<Vec<OwnedRecord>> {
        let rules = &self.world.job.rules;
        if !rules.sinks.iter().any(|sink| sink.topic == topic)
            && rules.bad_records != BadRecords::DeadLetters(topic.into())
        {
            return Err(Error::usage(format!(
                "the job does not write topic `{topic}`"
            )));
        }
        Ok(self.world.take(topic))
    }

    /// As [`take_records`](Self::take_records), for their values. A tombstone is an error.
    pub fn take_values<C: Codec>(&mut self, topic: &str, codec: C) -> Result<Vec<C::Item>> {
        let decode = |record: &OwnedRecord| -> Result<C::Item, BoxError> {
            let value = record
                .value()
                .ok_or("it is a tombstone; use `take_records`")?;
            let attempt = || codec.decode_in(value, record.as_record(), Field::Value);
            block_on(with_cures(attempt))?
        };
        let values: Result<_, _> = self.take_records(topic)?.iter().map(decode).collect();
        values.map_err(|why| {
            Error::application(why).context(format_args!("a value of topic `{topic}`"))
        })
    }

    /// The rows of a table or a running aggregate, or the states of a process step, in the order of
    /// their keys' bytes. For sessions `S` is a tuple of the start, the end and the result so far.
    pub fn state<K: Data, S: Data>(&mut self, step: &str) -> Result<Vec<(K, S)>> {
        if let Some(Form::Windows { .. }) = self.form(step)? {
            return Err(Error::usage(format!(
                "step `{step}` keeps windows; use `open_windows`"
            )));
        }
        let entries = self
            .entries(step)?
            .into_iter()
            .filter(|(key, _)| key.first() == Some(&DATA));
        let rows: Result<_, _> = entries
            .map(|(key, value)| Ok((K::decode(&key[1..])?, S::decode(&value)?)))
            .collect();
        rows.map_err(|why: BoxError| {
            Error::application(why).context(format_args!("the state of `{step}`"))
        })
    }

    /// The open windows or sessions of a window step, by start and then key, with their results so
    /// far. Those leave out records that are still waiting for the watermark.
    pub fn open_windows<K: Data, V: Data>(&mut self, step: &str) -> Result<Vec<Window<K, V>>> {
        let length = match self.form(step)? {
            Some(Form::Windows { size }) => size,
            Some(Form::Sessions) => {
                let session = |(key, (start, end, value))| Window {
                    key,
                    start,
                    end,
                    value,
                };
                let mut sessions = Vec::from_iter(self.state(step)?.into_iter().map(session));
                sessions.sort_by_key(|it| it.start);
                return Ok(sessions);
            }
            _ => {
                let message = format!("step `{step}` is no window step; use `state` or `entries`");
                return Err(Error::usage(message));
            }
        };
        let entries = self
            .entries(step)?
            .into_iter()
            .filter(|(key, _)| key.first() >= Some(&WINDOWS));
        let windows: Result<_, _> = entries
            .map(|(key, value)| {
                let (start, key) = split_time(&key);
                Ok(Window {
                    key: K::decode(key)?,
                    start,
                    end: start + length,
                    value: V::decode(&value)?,
                })
            })
            .collect();
        windows.map_err(|why: BoxError| {
            Error::application(why).context(format_args!("the windows of `{step}`"))
        })
    }

    fn form(&self, step: &str) -> Result<Option<Form>> {
        Ok(self.world.step(step)?.contents.as_ref().map(|it| it.form))
    }

    /// All that a step has stored in all tasks, as bytes in order, with its timers and waiting records.
    pub fn entries(&mut self, step: &str) -> Result<Vec<Entry>> {
        self.world.entries(step)
    }

    /// What the job has committed.
    pub fn stats(&self) -> JobStats {
        self.world.stats
    }
}

impl fmt::Debug for TestDriver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestDriver")
            .field("stats", &self.world.stats)
            .finish_non_exhaustive()
    }
}

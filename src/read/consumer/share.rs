//! The consumer that takes records from a queue.

use std::fmt;
use std::future::poll_fn;
use std::time::Duration;

use crate::actors::fetch::{WakeupHandle, fetch_setters};
use crate::actors::group::Topics;
use crate::actors::share::{Load, ShareEvent, ShareProfile, ShareReader};
use crate::base::error::{Error, Result};
use crate::base::runtime::block_on;
use crate::base::types::TopicPartition;
use crate::client::Client;
use crate::config::ConsumerSettings;

/// A member of a share group, which makes topics into a queue: any number of members work on one
/// partition, and each record is settled by itself. It needs Kafka 4.2.
///
/// ```no_run
/// use handover::{ShareConsumer, ShareEvent, Verdict};
///
/// # async fn sample(client: handover::Client) -> handover::Result<()> {
/// let mut queue = ShareConsumer::builder(&client, "mailers").topics(["emails"]).build()?;
/// loop {
///     if let ShareEvent::Records(records) = queue.poll().await? {
///         for record in &records {
///             match record.value() {
///                 Some(email) => println!("{email:?}"),
///                 None => _ = records.settle(record.offset(), Verdict::Reject),
///             }
///         }
///         records.accept();
///     }
/// }
/// # }
/// ```
///
/// Only you accept records. It takes about as many as you have finished in the last quarter of a
/// second, and renews their locks while you have them. End with [`close`](Self::close); dropping it
/// does the same in the background.
pub struct ShareConsumer {
    reader: ShareReader,
    concurrency: usize,
}

impl ShareConsumer {
    /// Starts configuring a member of the share group `group`.
    pub fn builder(client: &Client, group: impl Into<String>) -> ShareConsumerBuilder {
        ShareConsumerBuilder {
            client: client.clone(),
            group: group.into(),
            topics: Vec::new(),
            pattern: None,
            settings: client.settings().consumer.clone(),
            max_poll_interval: client.settings().group.max_poll_interval,
            concurrency: 16,
        }
    }

    /// Waits for the next event. Outages are waited out, and polling may go on after any error that
    /// is not [fatal](Error::is_fatal).
    ///
    /// # Cancel safety
    /// Cancel safe: records that arrive meanwhile are kept locked for the next poll.
    pub async fn poll(&mut self) -> Result<ShareEvent> {
        self.poll_at_most(usize::MAX).await
    }

    /// As [`poll`](Self::poll), and takes no more than this many records from all brokers together,
    /// but one at least. Use it if you will stop after those: a record that was taken and never
    /// handled has still used up one of its delivery attempts.
    ///
    /// # Cancel safety
    /// As for [`poll`](Self::poll).
    pub async fn poll_at_most(&mut self, records: usize) -> Result<ShareEvent> {
        let concurrency = self.concurrency;
        let room = |Load { unsettled, recent }| {
            (recent.saturating_sub(unsettled)).max(usize::from(unsettled < concurrency))
        };
        poll_fn(|cx| self.reader.poll(records.max(1), room, cx)).await
    }

    /// [`poll`](Self::poll) for plain threads. Returns [`ShareEvent::Wakeup`] when the time runs out.
    pub fn poll_blocking(&mut self, timeout: Duration) -> Result<ShareEvent> {
        let runtime = self.reader.client().runtime().clone();
        block_on(runtime.timeout(timeout, self.poll())).unwrap_or(Ok(ShareEvent::Wakeup))
    }

    /// Waits until the brokers have stored every verdict given so far. It fails with
    /// [`AcknowledgementLost`](crate::ErrorKind::AcknowledgementLost) if any was lost that no
    /// poll has reported. The consumer can go on after that.
    ///
    /// # Cancel safety
    /// Cancel safe: the verdicts are sent in any case, and a later call reports a loss.
    pub async fn commit(&mut self) -> Result<()> {
        self.reader.commit().await
    }

    /// The partitions that this member fetches from, in order. Other members may have them too.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.reader.assignment()
    }

    /// A handle with which any thread can end a poll.
    pub fn wakeup_handle(&self) -> WakeupHandle {
        self.reader.wakeup_handle()
    }

    /// Waits up to half of `timeout` for records that have no verdict, releases those that remain,
    /// sends every verdict and leaves the group. It fails as [`commit`](Self::commit) does, or if
    /// an [`Acquired`](crate::Acquired) was still waiting for a verdict.
    ///
    /// # Cancel safety
    /// It goes on if cancelled, without waiting for verdicts.
    pub async fn close(self, timeout: Duration) -> Result<()> {
        self.reader.close(timeout).await
    }
}

impl fmt::Debug for ShareConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShareConsumer")
            .field("assignment", &self.assignment())
            .finish_non_exhaustive()
    }
}

/// Configures a [`ShareConsumer`]. It starts from the client's properties, if it was given any.
///
/// The [`offset_reset`](Self::offset_reset) and [`isolation`](Self::isolation) of the member that
/// creates a group become that group's settings. Brokers divide a fetch evenly, so
/// [`partition_fetch_bytes`](Self::partition_fetch_bytes) has no effect.
#[derive(Clone, Debug)]
#[must_use]
pub struct ShareConsumerBuilder {
    client: Client,
    group: String,
    topics: Vec<String>,
    pattern: Option<String>,
    pub(crate) settings: ConsumerSettings,
    max_poll_interval: Duration,
    concurrency: usize,
}

impl ShareConsumerBuilder {
    /// The topics to read.
    pub fn topics(mut self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.topics = topics.into_iter().map(|it| it.as_ref().into()).collect();
        self
    }

    /// Also reads every topic whose whole name matches this regular expression, as a
    /// [group's pattern](crate::GroupConsumerBuilder::pattern) does.
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.pattern = Some(pattern.into());
        self
    }

    /// How many slow records you may have at once, by polling again before you settle them. At that
    /// number, `poll` waits for a verdict. Default 16, and at least 1.
    pub fn concurrency(mut self, records: usize) -> Self {
        self.concurrency = records.max(1);
        self
    }

    /// How long the locks of a batch are renewed while none of its records gets a verdict, unless you
    /// [`renew`](crate::Acquired::renew) them. A member
    /// that asks for no records for this long also leaves the group, until it asks again. Default 5 minutes.
    pub fn max_poll_interval(mut self, interval: Duration) -> Self {
        self.max_poll_interval = interval;
        self
    }

    fetch_setters!(settings);

    /// Checks the settings. The member joins its group at the first poll.
    pub fn build(self) -> Result<ShareConsumer> {
        let max_hold = self.max_poll_interval;
        Ok(ShareConsumer {
            concurrency: self.concurrency,
            reader: self.build_reader(max_hold)?,
        })
    }

    pub(crate) fn build_reader(self, max_hold: Duration) -> Result<ShareReader> {
        let topics = Topics::new(&self.topics, self.pattern.as_deref())?;
        if !(1..=i16::MAX as usize).contains(&self.group.len()) {
            return Err(Error::config("a group id must have from 1 to 32,767 bytes"));
        }
        if self.max_poll_interval.as_millis() == 0 {
            return Err(Error::config("max_poll_interval must be at least 1 ms"));
        }
        let profile = ShareProfile {
            group: self.group,
            settings: self.settings,
            max_poll_interval: self.max_poll_interval,
            max_hold,
        };
        ShareReader::new(&self.client, profile, topics)
    }
}

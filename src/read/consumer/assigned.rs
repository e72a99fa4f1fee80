//! The consumer of partitions that the application chooses.

use std::fmt;
use std::future::poll_fn;
use std::time::{Duration, Instant};

use crate::actors::fetch::{Assignment, Event, Events, Hold, WakeupHandle, fetch_setters};
use crate::base::error::Result;
use crate::base::runtime::block_on;
use crate::base::types::{Start, Stop, TopicPartition};
use crate::client::Client;
use crate::client::cluster::OffsetQuery;
use crate::config::ConsumerSettings;
use crate::read::feed::{Feed, TimeSettings, time_setters};
use crate::read::time::TimeProgress;

/// Reads the partitions that you assign to it, with no group and no commits.
///
/// It fetches ahead in the background, within one byte budget. The position moves only when
/// [`poll`](Self::poll) returns.
///
/// ```
/// use handover::{Consumer, Event, Start, Stop};
///
/// # async fn sample(client: handover::Client) -> handover::Result<()> {
/// let mut consumer = Consumer::builder(&client).build()?;
/// consumer.assign_topic("orders", Start::Earliest, Stop::Latest).await?;
/// loop {
///     match consumer.poll().await? {
///         Event::Records(batch) => batch.iter().for_each(|record| println!("{:?}", record.value())),
///         Event::Finished => return Ok(()),
///         _ => {}
///     }
/// }
/// # }
/// ```
pub struct Consumer {
    feed: Feed,
}

/// Configures a [`Consumer`]. It starts from the client's properties, if it was given any.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    client: Client,
    settings: ConsumerSettings,
    time: TimeSettings,
}

impl ConsumerBuilder {
    fetch_setters!(settings);
    time_setters!(time);

    /// Checks the settings, and makes a consumer with nothing assigned.
    pub fn build(self) -> Result<Consumer> {
        Ok(Consumer {
            feed: Feed::new(&self.client, self.settings, self.time)?,
        })
    }
}

impl Consumer {
    /// Starts configuring a consumer.
    pub fn builder(client: &Client) -> ConsumerBuilder {
        ConsumerBuilder {
            client: client.clone(),
            settings: client.settings().consumer.clone(),
            time: TimeSettings::default(),
        }
    }

    /// Adds a partition, or starts it afresh. `start` and `stop` are looked up from the next poll on,
    /// and a poll reports the partition if it does not exist.
    pub fn assign(&mut self, partition: TopicPartition, start: Start, stop: Stop) {
        self.feed.assign(partition, Assignment::new(start, stop));
    }

    /// Adds every partition that the topic has now, and returns them. [`Start::Latest`] and
    /// [`Stop::Latest`] mean the end of the log during this call, or, for a partition that has no
    /// leader, once it has one.
    ///
    /// # Cancel safety
    /// Cancel safe: either all partitions are added or none.
    pub async fn assign_topic(
        &mut self,
        topic: &str,
        start: Start,
        stop: Stop,
    ) -> Result<Vec<TopicPartition>> {
        let cluster = self.feed.client().cluster().clone();
        let (topic, _interest) = cluster.fresh_topic(topic).await?;
        let isolation = self.feed.settings().isolation;
        let led = Vec::from_iter(topic.topic_partitions().filter(|p| {
            let known = topic.partition(p.partition());
            known.is_some_and(|known| known.leader.is_some())
        }));
        let [starts, stops] = [
            (start == Start::Latest, OffsetQuery::Latest),
            (stop == Stop::Latest, OffsetQuery::Stop),
        ]
        .map(|(wanted, query)| {
            Vec::from_iter(led.iter().filter(|_| wanted).map(|p| (p.clone(), query)))
        });
        let starts = cluster.list_offsets(starts, isolation).await?;
        let stops = cluster.list_offsets(stops, isolation).await?;
        for partition in topic.topic_partitions() {
            let start = starts
                .get(&partition)
                .map_or(start, |end| Start::Offset(*end));
            let stop = stops.get(&partition).map_or(stop, |end| Stop::Offset(*end));
            let topic_id = Some(topic.id).filter(|id| !id.is_nil());
            self.feed.assign(
                partition,
                Assignment {
                    topic_id,
                    ..Assignment::new(start, stop)
                },
            );
        }
        self.feed.flush();
        Ok(topic.topic_partitions().collect())
    }

    /// Stops reading a partition and drops what was prefetched for it. False if it was not assigned.
    pub fn unassign(&mut self, partition: &TopicPartition) -> bool {
        self.feed.remove(partition)
    }

    /// The assigned partitions, in order.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        let mut partitions: Vec<_> = self.feed.assigned().cloned().collect();
        partitions.sort();
        partitions
    }

    /// Moves the position. Nothing from the old one is delivered afterwards. The stop and any pause stay.
    pub fn seek(&mut self, partition: &TopicPartition, to: Start) -> Result<()> {
        self.feed.seek(partition, to)
    }

    /// Stops delivering a partition, keeping its position and its prefetched data.
    /// False if it is not assigned.
    pub fn pause(&mut self, partition: &TopicPartition) -> bool {
        self.feed.hold(partition, Hold::User, true)
    }

    /// Undoes [`pause`](Self::pause). False if the partition is not assigned.
    pub fn resume(&mut self, partition: &TopicPartition) -> bool {
        self.feed.hold(partition, Hold::User, false)
    }

    /// The next offset to be delivered; `None` until a poll has looked the start up.
    pub fn position(&self, partition: &TopicPartition) -> Option<i64> {
        self.feed.status(partition)?.position
    }

    /// How many offsets lie between the position and the readable end of the log. The end is kept up
    /// to date even while the partition is paused or nothing polls. `None` if the partition is not
    /// assigned, or its lag is [unknown](Self::lag_unknown_since).
    pub fn lag(&self, partition: &TopicPartition) -> Option<u64> {
        self.feed.lag(partition)
    }

    /// While an assigned partition's lag is unknown, the time at which it was last known, or else at
    /// which the partition was assigned. It is unknown until the leader has answered, and again once
    /// the leader has been silent for 5 s.
    pub fn lag_unknown_since(&self, partition: &TopicPartition) -> Option<Instant> {
        self.feed.lag_unknown_since(partition)
    }

    /// A partition's own watermark and activity; `None` without event time, or if it is not assigned.
    pub fn time_progress(&self, partition: &TopicPartition) -> Option<TimeProgress> {
        self.feed.time_progress(partition)
    }

    /// A handle with which any thread can end a poll.
    pub fn wakeup_handle(&self) -> WakeupHandle {
        self.feed.wakeup_handle()
    }

    /// Waits for the next event. Once every partition has reached its stop, it keeps returning
    /// [`Event::Finished`]. With nothing assigned, it waits for a wakeup.
    ///
    /// Outages are waited out. An error that names a [partition](crate::Error::partition) concerns only
    /// that one, and polling may go on.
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

    /// The events as a `Stream`.
    pub fn events(&mut self) -> Events<'_> {
        Events::new(|cx| self.feed.poll_event(cx))
    }

    /// As [`events`](Self::events), for a stream that must own its consumer.
    pub fn into_events(mut self) -> Events<'static> {
        Events::new(move |cx| self.feed.poll_event(cx))
    }

    /// Stops fetching and closes the fetch sockets. It waits for no broker. Dropping the consumer
    /// does the same in the background.
    ///
    /// # Cancel safety
    /// Cancel safe: closing goes on in the background.
    pub async fn close(self, timeout: Duration) -> Result<()> {
        self.feed.close(timeout).await
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("assignment", &self.assignment())
            .finish_non_exhaustive()
    }
}

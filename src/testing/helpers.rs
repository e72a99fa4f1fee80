//! A test's own way in and out of the logs. It makes no request, so it uses up no fault.

use std::time::{Duration, Instant};

use kafka_protocol::messages::GroupId;

use super::cluster::Cluster;
use super::group::Protocol;
use super::log::Incoming;
use super::queue::Queue;
use super::state::State;
use super::topics::{Topic, Topics};
use crate::actors::produce::{Message, place};
use crate::base::clock::epoch_millis;
use crate::config::KeyHash;
use crate::protocol::record::OwnedRecord;
use crate::protocol::wire::{text, topic_name};
use crate::{Error, ErrorKind, Result, TopicPartition};

/// Longer than a job takes to start on a busy machine, and shorter than a test runner's patience.
const PATIENCE: Duration = Duration::from_secs(30);

impl Cluster {
    /// Writes records at once, each to the partition that it names or that a producer would choose
    /// for its key. Those with neither go to partition 0, which keeps their order.
    ///
    /// ```
    /// use handover::Message;
    /// use handover::testing::Cluster;
    ///
    /// let cluster = Cluster::start()?;
    /// cluster.create_topic("orders", 3)?;
    /// cluster.feed("orders", ["tea", "rice"].map(|item| Message::new().key("ada").value(item)))?;
    /// assert_eq!(cluster.records("orders")?.len(), 2);
    /// # Ok::<(), handover::Error>(())
    /// ```
    pub fn feed<'a>(
        &self,
        topic: &str,
        messages: impl IntoIterator<Item = Message<'a>>,
    ) -> Result<()> {
        for message in messages {
            let (bytes, key) = message.as_batch(epoch_millis())?;
            self.change("feed", topic, |topics, name| {
                let topic = topics.get(name)?;
                let by_key = place(KeyHash::Murmur2, key, topic.partitions.len() as u32);
                let number = message.chosen_partition().or(by_key.map(|it| it as i32));
                let batch = Incoming::check(bytes, &topic.rules(), epoch_millis())?;
                topics
                    .partition(name, number.unwrap_or(0))?
                    .log
                    .append(batch)
            })?;
        }
        Ok(())
    }

    /// What a `read_committed` reader would get from the topic now, by partition and then by offset.
    pub fn records(&self, topic: &str) -> Result<Vec<OwnedRecord>> {
        let topics = &mut self.shared.state.lock().topics;
        let records = (topics.get(&topic_name(topic))).map(|found| committed(found, topic));
        records.map_err(|code| Error::broker(code, format_args!("read topic {topic}")))
    }

    /// Waits until the topic exists and has at least `count` [`records`](Self::records), and gives
    /// them all. It fails after 30 s, and says how many there were.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn await_records(&self, topic: &str, count: usize) -> Result<Vec<OwnedRecord>> {
        self.until(|state| {
            let found = existing(&mut state.topics, topic)?;
            let batches = (found.partitions.iter()).flat_map(|it| it.log.committed_batches(0));
            let present: usize = batches.map(|(offsets, _)| offsets.count()).sum();
            match present >= count {
                true => Ok(committed(found, topic)),
                false => Err(format!("topic {topic} has {present} of {count} records")),
            }
        })
        .await
    }

    /// As [`await_records`](Self::await_records), for their values as text. A null one is empty.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn await_values(&self, topic: &str, count: usize) -> Result<Vec<String>> {
        let records = self.await_records(topic, count).await?;
        let values = records.iter().map(|it| it.value().unwrap_or_default());
        Ok(Vec::from_iter(
            values.map(|it| String::from_utf8_lossy(it).into_owned()),
        ))
    }

    /// Waits until a group has committed all the [`records`](Self::records) of a topic or, if it is a
    /// share group, is done with them. It fails after 30 s, and names the first that is left.
    ///
    /// A group commits every 5 s by default, so give the member a short `auto_commit_interval`.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn await_consumed(&self, group: &str, topic: &str) -> Result<()> {
        self.until(|state| {
            let Topic { id, partitions, .. } = existing(&mut state.topics, topic)?;
            let found = state.groups.get(&GroupId(text(group)));
            let found = found.ok_or_else(|| format!("there is no group {group}"))?;
            for (number, partition) in (0..).zip(partitions) {
                let position = match found.protocol {
                    Protocol::Share => found.queues.get(&(*id, number)).map_or(0, Queue::start),
                    _ => {
                        let key = (topic_name(topic), number);
                        found.offsets.look_up(&key, false).committed_offset
                    }
                };
                if let Some((left, _)) = partition.log.committed_batches(position).next() {
                    let (offset, partition) = (left.start, TopicPartition::new(topic, number));
                    return Err(format!(
                        "group {group} is not done with offset {offset} of {partition}"
                    ));
                }
            }
            Ok(())
        })
        .await
    }

    /// The cluster's clock wakes this, so it needs no timer of its own. `look` runs at every tick
    /// under the cluster's lock, so it must be cheap until it succeeds.
    async fn until<T>(&self, look: impl Fn(&mut State) -> Result<T, String>) -> Result<T> {
        let began = Instant::now();
        loop {
            let ticked = self.shared.ticked.notified();
            let found = look(&mut self.shared.state.lock());
            match found {
                Ok(found) => return Ok(found),
                Err(why) if began.elapsed() >= PATIENCE => {
                    return Err(Error::new(
                        ErrorKind::Timeout,
                        format!("after {PATIENCE:?}, {why}"),
                    ));
                }
                Err(_) => ticked.await,
            }
        }
    }
}

fn existing<'a>(topics: &'a mut Topics, name: &str) -> Result<&'a Topic, String> {
    match topics.get(&topic_name(name)) {
        Ok(topic) => Ok(topic),
        Err(_) => Err(format!("there is no topic {name}")),
    }
}

fn committed(topic: &Topic, name: &str) -> Vec<OwnedRecord> {
    let partitions = (0..).zip(&topic.partitions);
    let each =
        partitions.flat_map(|(number, it)| it.log.committed(TopicPartition::new(name, number)));
    each.collect()
}

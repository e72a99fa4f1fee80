//! Reading a topic that is already partitioned by key, with no second shuffle.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use super::frame::refusal;
use super::key::{Key, KeyGroups};
use super::topic::ShuffleTopic;
use crate::actors::fetch::{Assignment, Event, WakeupHandle, fetch_setters};
use crate::actors::produce::place;
use crate::base::error::Result;
use crate::base::types::{Checkpoint, Start, Stop, TopicPartition};
use crate::client::Client;
use crate::config::{ConsumerSettings, KeyHash};
use crate::protocol::record::{Batch, Record};
use crate::read::feed::{Feed, TimeSettings, time_setters};

type HashCode = dyn Fn(Record<'_>) -> Option<i32> + Send + Sync;

/// The rule that put each key of a topic in its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// Kafka's default: murmur2 of the key's bytes.
    Murmur2,
    /// The rule of Flink's shuffle, and of [`ShuffleTopic::partition_of`].
    FlinkShuffle,
    /// Each subtask of a keyed Flink operator with these key groups wrote to the partition of its own number.
    FlinkKeyGroups(KeyGroups),
}

/// Reads one share of a topic whose records are already partitioned by key, so that it sees all
/// the records of its keys and no others. Its events are those of a plain consumer.
pub struct KeyedReader {
    feed: Feed,
    rule: Rule,
    check_keys: bool,
    partitions: Vec<TopicPartition>,
}

/// Configures a [`KeyedReader`].
#[derive(Clone)]
#[must_use]
pub struct KeyedReaderBuilder {
    client: Client,
    settings: ConsumerSettings,
    time: TimeSettings,
    topic: String,
    placement: Placement,
    share: (u32, u32),
    range: (Start, Stop),
    restored: Vec<(TopicPartition, Checkpoint)>,
    check_keys: Option<bool>,
    hash_code: Option<Arc<HashCode>>,
}

impl KeyedReaderBuilder {
    fetch_setters!(settings);
    time_setters!(time);

    /// Makes this reader `index` of `readers`. Default: the only one.
    pub fn share(mut self, index: u32, readers: u32) -> Self {
        self.share = (index, readers);
        self
    }

    /// Where partitions with no checkpoint begin. Default [`Start::Earliest`].
    pub fn start(mut self, start: Start) -> Self {
        self.range.0 = start;
        self
    }

    /// Where reading ends. Default [`Stop::Never`].
    pub fn stop(mut self, stop: Stop) -> Self {
        self.range.1 = stop;
        self
    }

    /// Where earlier readers left off. Checkpoints of other shares are ignored.
    pub fn restore(
        mut self,
        checkpoints: impl IntoIterator<Item = (TopicPartition, Checkpoint)>,
    ) -> Self {
        self.restored.extend(checkpoints);
        self
    }

    /// Whether to refuse a record whose key belongs in another partition, or that has none. By default
    /// the first kind is refused, unless the placement is Flink's and there is no
    /// [`hash_code`](Self::hash_code): its key need not be the Kafka key.
    pub fn check_keys(mut self, check: bool) -> Self {
        self.check_keys = Some(check);
        self
    }

    /// For checking Flink's placements: the [`hash_code`](Key::hash_code) of a record's key, or `None`
    /// if it has no key. By default the Kafka key is taken as a UTF-8 string.
    pub fn hash_code(
        mut self,
        of: impl Fn(Record<'_>) -> Option<i32> + Send + Sync + 'static,
    ) -> Self {
        self.hash_code = Some(Arc::new(of));
        self
    }

    /// Looks the topic up, and takes this reader's share of its partitions.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn build(self) -> Result<KeyedReader> {
        let topic = ShuffleTopic::existing(&self.client, &self.topic).await?;
        let (index, readers) = self.share;
        let partitions = match self.placement {
            Placement::FlinkShuffle => topic.share(index, readers)?,
            Placement::Murmur2 | Placement::FlinkKeyGroups(_) => {
                let range = topic.key_groups().range(index, readers)?;
                topic
                    .partitions()
                    .take(range.end as usize)
                    .skip(range.start as usize)
                    .collect()
            }
        };
        if let Placement::FlinkKeyGroups(groups) = self.placement {
            let context = format!("the partitions of topic `{}`", topic.name());
            groups
                .owner(0, topic.key_groups().count())
                .map_err(|error| error.context(context))?;
        }

        let mut feed = Feed::new(&self.client, self.settings, self.time)?;
        let (start, stop) = self.range;
        for partition in &partitions {
            let assignment = match self.restored.iter().rfind(|(saved, _)| saved == partition) {
                Some((_, checkpoint)) => Assignment::resume(checkpoint, stop),
                None => Assignment::new(start, stop),
            };
            feed.assign(partition.clone(), assignment);
        }
        feed.seal();
        let knows_keys = self.placement == Placement::Murmur2 || self.hash_code.is_some();
        Ok(KeyedReader {
            check_keys: self.check_keys.unwrap_or(knows_keys),
            feed,
            rule: Rule {
                topic,
                placement: self.placement,
                hash_code: self.hash_code.unwrap_or_else(|| {
                    Arc::new(|record| Some(str::from_utf8(record.key()?).ok()?.hash_code()))
                }),
                needs_keys: self.check_keys == Some(true),
            },
            partitions,
        })
    }
}

impl KeyedReader {
    /// Starts configuring a reader of `topic`, whose partition count must never have changed.
    pub fn builder(
        client: &Client,
        topic: impl Into<String>,
        placement: Placement,
    ) -> KeyedReaderBuilder {
        KeyedReaderBuilder {
            client: client.clone(),
            settings: client.settings().stream_consumer(),
            time: TimeSettings::default(),
            topic: topic.into(),
            placement,
            share: (0, 1),
            range: (Start::Earliest, Stop::Never),
            restored: Vec::new(),
            check_keys: None,
            hash_code: None,
        }
    }

    /// This reader's share.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }

    /// Whether the records of `key` come to this reader.
    pub fn owns(&self, key: &(impl Key + ?Sized)) -> bool {
        let mut scratch = Vec::new();
        let home = self
            .rule
            .home(Some(key.kafka_key(&mut scratch)), || Some(key.hash_code()));
        self.partitions
            .iter()
            .any(|own| Some(own.partition()) == home)
    }

    /// A handle with which any thread can end a poll.
    pub fn wakeup_handle(&self) -> WakeupHandle {
        self.feed.wakeup_handle()
    }

    /// Waits for the next event. A batch with a misplaced key gives an error instead, and is passed
    /// over if polling goes on. Once finished, it keeps returning [`Event::Finished`].
    ///
    /// # Cancel safety
    /// Cancel safe: a position moves only in the step that returns its event.
    pub async fn poll(&mut self) -> Result<Event> {
        let event = poll_fn(|cx| self.feed.poll_event(cx)).await?;
        if let (true, Event::Records(batch)) = (self.check_keys, &event) {
            self.rule.check(batch)?;
        }
        Ok(event)
    }

    /// Stops fetching. It waits for no broker.
    ///
    /// # Cancel safety
    /// Cancel safe: closing goes on in the background.
    pub async fn close(self, timeout: Duration) -> Result<()> {
        self.feed.close(timeout).await
    }
}

struct Rule {
    topic: ShuffleTopic,
    placement: Placement,
    hash_code: Arc<HashCode>,
    needs_keys: bool,
}

impl Rule {
    /// The partition that a key belongs in. An `i32` is its own hash code, so it can stand for any key.
    fn home(&self, bytes: Option<&[u8]>, hash_code: impl FnOnce() -> Option<i32>) -> Option<i32> {
        let count = self.topic.key_groups().count();
        let home = match self.placement {
            Placement::FlinkShuffle => return Some(self.topic.partition_of(&hash_code()?)),
            Placement::Murmur2 => place(KeyHash::Murmur2, bytes, count)?,
            Placement::FlinkKeyGroups(groups) => {
                groups.owner(groups.group_of(&hash_code()?), count).ok()?
            }
        };
        Some(home.cast_signed())
    }

    fn check(&self, batch: &Batch) -> Result<()> {
        let partition = batch.partition();
        for record in batch {
            let problem = match self.home(record.key(), || (self.hash_code)(record)) {
                Some(home) if home == partition.partition() => continue,
                Some(home) => format!("has a key that belongs in partition {home}"),
                None if self.needs_keys => "has no usable key".into(),
                None => continue,
            };
            let problem = format!(
                "{problem} under {:?}; check the producers' partitioner and that the topic was \
                 never resized, or shuffle it",
                self.placement
            );
            return Err(refusal(partition, record.offset(), problem));
        }
        Ok(())
    }
}

impl fmt::Debug for KeyedReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyedReader")
            .field(&self.partitions)
            .finish()
    }
}

impl fmt::Debug for KeyedReaderBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyedReaderBuilder")
            .field(&self.topic)
            .field(&self.placement)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::record::batch_at;

    #[test]
    fn a_refused_record_gives_its_offset() {
        let rule = Rule {
            topic: ShuffleTopic::new("t", 1).unwrap(),
            placement: Placement::FlinkShuffle,
            hash_code: Arc::new(|_| None),
            needs_keys: true,
        };
        let batch = batch_at(&TopicPartition::new("t", 0), 7, &[1]);
        assert_eq!(rule.check(&batch).unwrap_err().offset(), Some(7));
    }
}

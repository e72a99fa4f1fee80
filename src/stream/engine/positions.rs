//! A job's own record of where its input stands, in the compacted topic `GROUP-positions`.
//!
//! A group's offsets expire, and can be deleted or moved. State cannot follow them, so each
//! transaction writes its positions here as well, and the group's are a copy to check against.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::BufMut;
use uuid::Uuid;

use crate::actors::admin::InternalTopic;
use crate::actors::fetch::Replay;
use crate::actors::produce::{Message, Producer, Topic};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::stored::{Format, put_text};
use crate::base::types::{Checkpoint, Isolation, TopicPartition};
use crate::client::Client;
use crate::config::ConsumerSettings;
use crate::read::feed::{Feed, LookUp, Starts};

const FORMAT: Format = Format {
    name: "saved position",
    tag: *b"HOPO",
    version: 1,
};

/// A key and its value.
pub(super) type Entry = (String, Vec<u8>);

/// A place in one life of a topic.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Position {
    /// Nil where brokers have no topic ids.
    pub topic_id: Uuid,
    pub at: Checkpoint,
}

impl Position {
    pub fn encode(&self) -> Vec<u8> {
        FORMAT.encode(|out| {
            out.put_slice(self.topic_id.as_bytes());
            out.put_i64(self.at.offset());
            out.put_i32(self.at.leader_epoch().unwrap_or(-1));
            put_text(out, self.at.metadata());
        })
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        FORMAT.decode(bytes, |fields| {
            let (topic_id, offset) = (Uuid::from_bytes(fields.array()?), fields.i64()?);
            let epoch = Some(i32::from_be_bytes(fields.array()?)).filter(|epoch| *epoch >= -1)?;
            let at = Checkpoint::new(offset).with_leader_epoch(Some(epoch));
            let at = at.with_metadata(fields.text()?);
            Some(Self { topic_id, at })
        })
    }
}

/// What an engine needs to know of a job: a participant whose state or event time belongs to its position.
pub(crate) struct JobNeeds {
    pub positions_topic: String,
    /// Of that topic, if it has to be created.
    pub replication: Option<i16>,
    pub moves: MovePolicy,
    /// It can stop between any two records, keeps its output until the commit, and marks its own positions.
    pub cuts_batches: bool,
}

/// What a job does when the group's offsets are not where it left them.
pub(crate) struct MovePolicy {
    /// Whether it can go on from elsewhere, given the checkpoint that it saved.
    pub allows: Box<dyn Fn(&Checkpoint) -> bool + Send + Sync>,
    /// How to read from elsewhere if it cannot.
    pub remedy: &'static str,
}

#[derive(Clone)]
pub(crate) struct Positions {
    client: Client,
    group_id: String,
    log: TopicPartition,
    policy: Arc<MovePolicy>,
    accept_lost_input: bool,
}

impl Positions {
    pub(super) async fn open(
        client: &Client,
        group_id: &str,
        job: JobNeeds,
        accept_lost_input: bool,
    ) -> Result<Self> {
        let name = job.positions_topic;
        InternalTopic::new("positions topic", &name, job.replication)
            .require("cleanup.policy", "compact", "positions would be deleted")
            // Only closed segments are compacted, and a quiet partition's position is behind them all.
            .prefer("segment.bytes", (8 << 20).to_string())
            // It has no tombstones, and each transaction leaves a marker for as long as one.
            .prefer("delete.retention.ms", "600000")
            .ensure(client)
            .await?;
        Ok(Self {
            client: client.clone(),
            group_id: group_id.to_owned(),
            log: TopicPartition::new(name, 0),
            policy: Arc::new(job.moves),
            accept_lost_input,
        })
    }

    pub fn name(&self) -> &str {
        self.log.topic()
    }

    pub(super) fn record(feed: &Feed, partition: &TopicPartition, at: &Checkpoint) -> Entry {
        let read_from = feed.status(partition).and_then(|status| status.topic_id);
        let known = || {
            Some(
                feed.client()
                    .cluster()
                    .snapshot()
                    .topic(partition.topic())?
                    .id,
            )
        };
        let (topic_id, at) = (read_from.or_else(known).unwrap_or_default(), at.clone());
        (input_key(partition), Position { topic_id, at }.encode())
    }

    pub(super) async fn write(topic: &Topic, entries: &[Entry]) -> Result<()> {
        for (key, value) in entries {
            let message = Message::new().partition(0).key(key).value(value);
            drop(topic.send(message).await?);
        }
        Ok(())
    }

    /// The id and the layout that this changelog had when the job last started, if the job has had it.
    pub async fn changelog(&self, name: &str) -> Result<Option<(Uuid, String)>> {
        // It is not written in a transaction, so a dead copy's open one need not be waited for.
        let found = self.read([changelog_key(name)].into(), Isolation::ReadUncommitted);
        Ok(found
            .await?
            .into_values()
            .next()
            .map(|noted| (noted.topic_id, noted.at.metadata().to_owned())))
    }

    pub async fn note_changelog(&self, name: &str, topic_id: Uuid, layout: &str) -> Result<()> {
        let producer = Producer::builder(&self.client).for_internal_use().build()?;
        let at = Checkpoint::new(0).with_metadata(layout);
        let entry = (changelog_key(name), Position { topic_id, at }.encode());
        Self::write(&producer.topic(self.name()).await?, &[entry]).await?;
        producer.flush().await
    }

    /// The group's offsets are read first: once they are stable, no transaction that could have
    /// moved these partitions is still undecided.
    pub(super) async fn resolve(
        &self,
        offsets: &LookUp,
        partitions: Vec<TopicPartition>,
    ) -> Result<Starts> {
        let keys = partitions.iter().map(input_key).collect();
        let mut starts = offsets(partitions).await?;
        let mut saved = self.read(keys, Isolation::ReadCommitted).await?;
        for (partition, group) in &mut starts.committed {
            let saved = saved.remove(&input_key(partition));
            let snapshot = self.client.cluster().snapshot();
            let topic_id = snapshot.topic(partition.topic()).map(|topic| topic.id);
            let start = match self.choose(partition, topic_id, saved.as_ref(), group.as_ref()) {
                Ok(start) => start,
                // The two also differ if the partition's present owner committed between our reads.
                Err(refusal) => {
                    let again = offsets(vec![partition.clone()]).await?.committed;
                    again
                        .into_values()
                        .find(|again| again != group)
                        .ok_or(refusal)?
                }
            };
            if start != *group || start.as_ref() != saved.as_ref().map(|saved| &saved.at) {
                starts.unsaved.push(partition.clone());
            }
            *group = start;
        }
        Ok(starts)
    }

    fn choose(
        &self,
        partition: &TopicPartition,
        topic_id: Option<Uuid>,
        saved: Option<&Position>,
        group: Option<&Checkpoint>,
    ) -> Result<Option<Checkpoint>> {
        // A job from before this topic existed adopts its group's offsets.
        let Some(Position { topic_id: was, at }) = saved else {
            return Ok(group.cloned());
        };
        if topic_id.is_some_and(|id| !id.is_nil() && !was.is_nil() && id != *was) {
            return match self.accept_lost_input {
                true => Ok(Some(Checkpoint::new(0))),
                false => Err(recreated(partition, at.offset())),
            };
        }
        let Some(group) = group.filter(|group| group.offset() != at.offset()) else {
            return Ok(Some(at.clone()));
        };
        // Tools blank the metadata, so this is a copy that commits its state with the group alone.
        let is_progress = group.offset() > at.offset() && !group.metadata().is_empty();
        if is_progress || (self.policy.allows)(at) {
            return Ok(Some(group.clone()));
        }
        let message = format!(
            "the offset of {partition} in group `{}` was moved to {}, and the job's state stands at {}; \
             to go on, set it back or delete the group; to read from elsewhere, {}",
            self.group_id,
            group.offset(),
            at.offset(),
            self.policy.remedy,
        );
        Err(Error::config(message).at(partition))
    }

    /// The last value of each key that has one.
    async fn read(
        &self,
        keys: HashSet<String>,
        isolation: Isolation,
    ) -> Result<HashMap<String, Position>> {
        let attempt = || async {
            let mut found = HashMap::<&String, (i64, Vec<u8>)>::new();
            let settings = ConsumerSettings {
                isolation,
                ..Replay::settings(&self.client)
            };
            let log = Vec::from_iter((!keys.is_empty()).then(|| self.log.clone()));
            let replay = Replay::new(&self.client, settings)?.backwards(
                log,
                Isolation::ReadUncommitted,
                |batch| {
                    for record in batch {
                        let key = record
                            .key()
                            .and_then(|key| keys.get(str::from_utf8(key).ok()?));
                        if let (Some(key), Some(value)) = (key, record.value())
                            && found.get(key).is_none_or(|(at, _)| *at < record.offset())
                        {
                            found.insert(key, (record.offset(), value.to_vec()));
                        }
                    }
                    Ok(found.len() == keys.len())
                },
            );
            replay.await?;
            let decode = |(key, (offset, value)): (&String, (i64, Vec<u8>))| {
                let position = Position::decode(&value).map_err(|error| {
                    let error = error.context(format_args!("offset {offset} of {}", self.log));
                    error.at_offset(&self.log, offset)
                });
                Ok((key.clone(), position?))
            };
            found.into_iter().map(decode).collect()
        };
        self.client.cluster().insist(attempt).await
    }
}

fn input_key(partition: &TopicPartition) -> String {
    format!("input {} {}", partition.topic(), partition.partition())
}

fn changelog_key(name: &str) -> String {
    format!("changelog {name}")
}

/// `what` reads like "offsets 3 to 9 were deleted".
pub(super) fn lost_input(partition: &TopicPartition, offset: i64, what: String) -> Error {
    let message = format!(
        "input of {partition} is lost: {what}; results may be incomplete, so start the job afresh, \
         or set `accept_lost_input` to go on without it"
    );
    Error::new(ErrorKind::OffsetOutOfRange, message).at_offset(partition, offset)
}

pub(super) fn recreated(partition: &TopicPartition, offset: i64) -> Error {
    let what = format!(
        "its topic was deleted and created again, with whatever came from offset {offset} on"
    );
    lost_input(partition, offset, what)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::stored::hex;

    #[test]
    fn a_position_keeps_its_bytes() {
        let position = Position {
            topic_id: Uuid::from_bytes([7; 16]),
            at: Checkpoint::new(10)
                .with_leader_epoch(Some(3))
                .with_metadata("t"),
        };
        let bytes = position.encode();
        let fields =
            "484f504f01 07070707070707070707070707070707 000000000000000a 00000003 0000000174";
        assert_eq!(hex(&bytes[..bytes.len() - 4]), fields.replace(' ', ""));
        assert_eq!(Position::decode(&bytes).unwrap(), position);
        assert_eq!(input_key(&TopicPartition::new("in", 2)), "input in 2");
        assert_eq!(changelog_key("a-s-changelog"), "changelog a-s-changelog");
    }
}

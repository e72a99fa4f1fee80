//! A job's own record of where its input stands, in the compacted topic `GROUP-positions`.
//!
//! A group's offsets expire, and can be deleted or moved. State cannot follow them, so each
//! transaction writes its positions here as well, and the group's are a copy to check against.

mod topic;

use std::sync::Arc;

use bytes::BufMut;
use uuid::Uuid;

pub(crate) use self::topic::{Ledger, PositionsTopic};
use self::topic::{changelog_key, input_key};
use super::notice::{Notice, outlived};
use crate::actors::produce::{Message, Topic};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::stored::{Format, put_text};
use crate::base::types::{Checkpoint, Isolation, TopicPartition};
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
    /// How to read from elsewhere if it cannot, or to start again when input is lost.
    pub remedy: String,
}

#[derive(Clone)]
pub(crate) struct Positions {
    topic: PositionsTopic,
    group_id: String,
    /// As of this copy's start.
    notice: Option<Notice>,
    policy: Arc<MovePolicy>,
    accept_lost_input: bool,
}

impl JobNeeds {
    /// Makes sure of the positions topic if it is `needed`, and gives the notice of the job's last
    /// reset. Fails while a reset or a deletion is unfinished.
    pub(super) async fn admit(
        &self,
        topic: &PositionsTopic,
        needed: bool,
    ) -> Result<Option<Notice>> {
        if needed {
            topic.ensure(self.replication).await?;
        } else {
            // A job without transactions has the topic only if a reset made it, and needs no right to it.
            match topic.exists().await {
                Ok(true) => {}
                Err(error) if error.kind() != ErrorKind::Authorization => return Err(error),
                _ => return Ok(None),
            }
        }
        let notice = topic.notice().await?;
        notice.iter().try_for_each(Notice::check).map(|()| notice)
    }
}

impl Positions {
    pub(super) fn new(
        topic: PositionsTopic,
        group_id: &str,
        notice: Option<Notice>,
        policy: MovePolicy,
        accept_lost_input: bool,
    ) -> Self {
        Self {
            topic,
            group_id: group_id.to_owned(),
            notice,
            policy: Arc::new(policy),
            accept_lost_input,
        }
    }

    pub fn name(&self) -> &str {
        self.topic.name()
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
            drop(topic.send_untraced(message).await?);
        }
        Ok(())
    }

    /// The id and the layout that this changelog had when the job last started, if the job has had it.
    pub async fn changelog(&self, name: &str) -> Result<Option<(Uuid, String)>> {
        // It is not written in a transaction, so a dead copy's open one need not be waited for.
        let keys = [changelog_key(name)].into();
        let (found, _) = self.topic.read(keys, Isolation::ReadUncommitted).await?;
        let noted = found.into_values().next();
        Ok(noted.map(|noted| (noted.topic_id, noted.at.metadata().to_owned())))
    }

    pub async fn note_changelog(&self, name: &str, topic_id: Uuid, layout: &str) -> Result<()> {
        let at = Checkpoint::new(0).with_metadata(layout);
        let note = Position { topic_id, at }.encode();
        self.topic.put([(changelog_key(name), Some(note))]).await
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
        let (mut saved, notice) = self.topic.read(keys, Isolation::ReadCommitted).await?;
        // A reset looks for members after it has posted its notice, so one of us sees the other.
        if let Some(notice) = notice.filter(|notice| self.notice.as_ref() != Some(notice)) {
            return notice.check().and(Err(outlived(&self.group_id)));
        }
        for (partition, group) in &mut starts.committed {
            let saved = saved.remove(&input_key(partition));
            let snapshot = self.topic.client.cluster().snapshot();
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
                false => Err(recreated(partition, at.offset())
                    .advise(format_args!("or {}", self.policy.remedy))),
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
}

/// `what` reads like "offsets 3 to 9 were deleted".
pub(super) fn lost_input(partition: &TopicPartition, offset: i64, what: String) -> Error {
    let message = format!(
        "input of {partition} is lost: {what}; results may be incomplete; set `accept_lost_input` to \
         go on without it"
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

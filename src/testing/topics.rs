//! Topics, and who leads their partitions.

use std::collections::BTreeMap;

use kafka_protocol::messages::TopicName;
use uuid::Uuid;

use super::call::{Call, Outcome, require};
use super::log::{Log, WriteRules};
use super::settings::Settings;
use crate::ErrorCode;

/// Kafka's own limit on the partitions created by one request.
const MAX_PARTITIONS: i32 = 10_000;

pub(super) struct Topics {
    brokers: i32,
    by_name: BTreeMap<TopicName, Topic>,
}

pub(super) struct Topic {
    pub id: Uuid,
    pub replication_factor: i16,
    pub settings: Settings,
    pub partitions: Vec<Partition>,
}

pub(super) struct Partition {
    pub leader: i32,
    pub log: Log,
}

impl Topics {
    pub fn new(brokers: i32) -> Self {
        Self {
            brokers,
            by_name: BTreeMap::new(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&TopicName, &Topic)> {
        self.by_name.iter()
    }

    pub fn names(&self) -> Vec<TopicName> {
        self.by_name.keys().cloned().collect()
    }

    pub fn name_of(&self, id: Uuid) -> Outcome<TopicName> {
        let found = self.by_name.iter().find(|(_, topic)| topic.id == id);
        found
            .map(|(name, _)| name.clone())
            .ok_or(ErrorCode::UNKNOWN_TOPIC_ID)
    }

    pub fn get(&mut self, name: &TopicName) -> Outcome<&mut Topic> {
        self.by_name
            .get_mut(name)
            .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    pub fn partition(&mut self, name: &TopicName, index: i32) -> Outcome<&mut Partition> {
        let partitions = &mut self.get(name)?.partitions;
        let found = usize::try_from(index)
            .ok()
            .and_then(|index| partitions.get_mut(index));
        found.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    /// A log that the called broker leads, under the caller's leader epoch if it names one.
    pub fn led(
        &mut self,
        call: &Call,
        name: &TopicName,
        index: i32,
        epoch: i32,
    ) -> Outcome<&mut Log> {
        call.fault?;
        let Partition { leader, log } = self.partition(name, index)?;
        require(
            epoch < 0 || epoch >= log.epoch(),
            ErrorCode::FENCED_LEADER_EPOCH,
        )?;
        require(epoch <= log.epoch(), ErrorCode::UNKNOWN_LEADER_EPOCH)?;
        require(*leader == call.broker, ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        Ok(log)
    }

    /// Makes a topic without adding it, so that a request can be validated only.
    pub fn plan(
        &self,
        name: &TopicName,
        partitions: i32,
        replication_factor: i16,
    ) -> Outcome<Topic> {
        check_name(name)?;
        require(
            !self.by_name.contains_key(name),
            ErrorCode::TOPIC_ALREADY_EXISTS,
        )?;
        require(
            (1..=MAX_PARTITIONS).contains(&partitions),
            ErrorCode::INVALID_PARTITIONS,
        )?;
        require(
            (1..=self.brokers).contains(&replication_factor.into()),
            ErrorCode::INVALID_REPLICATION_FACTOR,
        )?;
        let mut topic = Topic {
            id: Uuid::from_u128(fastrand::u128(2..)),
            replication_factor,
            settings: Settings::of_topic(),
            partitions: Vec::new(),
        };
        topic.grow(partitions, self.brokers);
        Ok(topic)
    }

    pub fn insert(&mut self, name: &TopicName, topic: Topic) {
        self.by_name.insert(name.clone(), topic);
    }

    pub fn remove(&mut self, name: &TopicName) -> Outcome<Topic> {
        self.by_name
            .remove(name)
            .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    pub fn grow(&mut self, name: &TopicName, total: i32, validate_only: bool) -> Outcome {
        let brokers = self.brokers;
        let topic = self.get(name)?;
        let allowed = topic.partitions.len() as i32 + 1..=MAX_PARTITIONS;
        require(allowed.contains(&total), ErrorCode::INVALID_PARTITIONS)?;
        if !validate_only {
            topic.grow(total, brokers);
        }
        Ok(())
    }

    pub fn move_leader(&mut self, name: &TopicName, index: i32) -> Outcome<i32> {
        let brokers = self.brokers;
        let partition = self.partition(name, index)?;
        partition.leader = (partition.leader + 1) % brokers;
        partition.log.begin_epoch();
        Ok(partition.leader)
    }
}

impl Topic {
    pub fn rules(&self) -> WriteRules {
        let settings = &self.settings;
        WriteRules {
            max_bytes: settings.number("max.message.bytes"),
            max_ahead: settings.number("message.timestamp.after.max.ms"),
            max_behind: settings.number("message.timestamp.before.max.ms"),
            log_append_time: settings.text("message.timestamp.type") == "LogAppendTime",
            needs_keys: settings.text("cleanup.policy").contains("compact"),
        }
    }

    fn grow(&mut self, total: i32, brokers: i32) {
        let added = self.partitions.len() as i32..total;
        self.partitions.extend(added.map(|index| Partition {
            leader: index % brokers,
            log: Log::new(),
        }));
    }
}

pub(super) fn check_name(name: &str) -> Outcome {
    let legal = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    require(
        legal && name.len() < 250 && !matches!(name, "" | "." | ".."),
        ErrorCode::INVALID_TOPIC_EXCEPTION,
    )
}

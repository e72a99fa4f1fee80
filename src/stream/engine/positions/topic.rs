//! The positions topic itself: its keys, and reading and writing it outside a job's transactions.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use uuid::Uuid;

use super::{FORMAT, Position};
use crate::actors::admin::InternalTopic;
use crate::actors::fetch::{Assignment, Replay};
use crate::actors::produce::{Message, Producer};
use crate::base::error::{Error, Result};
use crate::base::types::{Checkpoint, Isolation, Start, Stop, TopicPartition};
use crate::client::Client;
use crate::config::ConsumerSettings;
use crate::stream::engine::notice::Notice;

const NOTICE_KEY: &str = "notice";

#[derive(Clone)]
pub(crate) struct PositionsTopic {
    pub(super) client: Client,
    log: TopicPartition,
}

/// All that the topic says.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    pub inputs: BTreeMap<TopicPartition, Checkpoint>,
    /// With the id that each had at the job's last start.
    pub changelogs: BTreeMap<String, Uuid>,
    pub notice: Option<Notice>,
}

/// Each key's last offset and value.
type Latest = HashMap<String, (i64, Option<Vec<u8>>)>;

impl PositionsTopic {
    pub fn new(client: &Client, name: &str) -> Self {
        Self {
            client: client.clone(),
            log: TopicPartition::new(name, 0),
        }
    }

    pub fn name(&self) -> &str {
        self.log.topic()
    }

    pub async fn ensure(&self, replication: Option<i16>) -> Result<()> {
        let topic = self.internal(replication);
        topic.ensure(&self.client).await.map(drop)
    }

    /// False also for somebody else's topic of this name.
    pub async fn exists(&self) -> Result<bool> {
        let telling = ["cleanup.policy", "segment.bytes", "delete.retention.ms"];
        let found = self
            .internal(None)
            .recognise(&self.client, &telling, |record| {
                let key = record.key().and_then(|key| str::from_utf8(key).ok());
                match record.value() {
                    Some(value) => FORMAT.tags(value) || Notice::is_one(value),
                    None => key
                        .is_some_and(|key| input_of(key).is_some() || changelog_of(key).is_some()),
                }
            });
        Ok(found.await?.is_some())
    }

    fn internal(&self, replication: Option<i16>) -> InternalTopic {
        InternalTopic::new("positions topic", self.name(), replication)
            .require("cleanup.policy", "compact", "positions would be deleted")
            // Only closed segments are compacted, and a quiet partition's position is behind them all.
            .prefer("segment.bytes", (8 << 20).to_string())
            // No reader needs an old tombstone, and each transaction leaves a marker for as long as one.
            .prefer("delete.retention.ms", "600000")
    }

    /// It is not written in a transaction, so a dead copy's open one need not be waited for.
    pub async fn notice(&self) -> Result<Option<Notice>> {
        let found = self.read([NOTICE_KEY.into()].into(), Isolation::ReadUncommitted);
        Ok(found.await?.1)
    }

    pub async fn post(&self, notice: &Notice) -> Result<()> {
        self.put([(NOTICE_KEY.into(), Some(notice.encode()))]).await
    }

    /// Forgets every position and changelog. No transaction may be open.
    pub async fn clear(&self) -> Result<()> {
        let all = self.scan(Isolation::ReadUncommitted).await?.into_keys();
        let keys = BTreeSet::from_iter(all.filter(|key| key != NOTICE_KEY));
        self.put(keys.into_iter().map(|key| (key, None))).await
    }

    /// Waits for no transaction. What cannot be decoded is left out, except for the notice.
    pub async fn ledger(&self) -> Result<Ledger> {
        let values = |latest: Latest| {
            let decode = |(key, (_, value)): (String, (i64, Option<Vec<u8>>))| {
                Some((key, Position::decode(&value?).ok()?))
            };
            latest.into_iter().filter_map(decode)
        };
        let mut written = self.scan(Isolation::ReadUncommitted).await?;
        let committed = self.scan(Isolation::ReadCommitted).await?;
        Ok(Ledger {
            notice: self.take_notice(&mut written)?,
            changelogs: values(written)
                .filter_map(|(key, noted)| Some((changelog_of(&key)?.to_owned(), noted.topic_id)))
                .collect(),
            inputs: values(committed)
                .filter_map(|(key, position)| Some((input_of(&key)?, position.at)))
                .collect(),
        })
    }

    pub(super) async fn put(
        &self,
        entries: impl IntoIterator<Item = (String, Option<Vec<u8>>)>,
    ) -> Result<()> {
        let (entries, producer) = (Vec::from_iter(entries), Producer::builder(&self.client));
        let producer = producer.for_internal_use().build()?;
        let topic = producer.topic(self.name()).await?;
        for (key, value) in &entries {
            let message = Message::new().partition(0).key(key);
            drop(
                topic
                    .send_untraced(message.optional_value(value.as_deref()))
                    .await?,
            );
        }
        producer.flush().await
    }

    /// The last value of each key that has one, and the notice unless it is older than all of those.
    pub(super) async fn read(
        &self,
        keys: HashSet<String>,
        isolation: Isolation,
    ) -> Result<(HashMap<String, Position>, Option<Notice>)> {
        let attempt = || async {
            let mut found = Latest::new();
            let log = Vec::from_iter((!keys.is_empty()).then(|| self.log.clone()));
            let replay =
                self.replay(isolation)?
                    .backwards(log, Isolation::ReadUncommitted, |batch| {
                        for record in batch {
                            let key = record.key().and_then(|key| str::from_utf8(key).ok());
                            if let Some(key) = key
                                && (key == NOTICE_KEY || keys.contains(key))
                                && found.get(key).is_none_or(|(at, _)| *at < record.offset())
                            {
                                let value = record.value().map(<[u8]>::to_vec);
                                found.insert(key.to_owned(), (record.offset(), value));
                            }
                        }
                        Ok(found.len() >= keys.len() && keys.iter().all(|k| found.contains_key(k)))
                    });
            replay.await.map(|()| found)
        };
        let mut found = self.client.cluster().insist(attempt).await?;
        let (notice, mut positions) = (self.take_notice(&mut found)?, HashMap::new());
        for (key, (offset, value)) in found {
            if let Some(value) = value {
                let position = Position::decode(&value).map_err(|error| {
                    let remedy = "if it is damaged, start again with `handover app reset`";
                    self.place(error, offset).advise(remedy)
                })?;
                positions.insert(key, position);
            }
        }
        Ok((positions, notice))
    }

    async fn scan(&self, isolation: Isolation) -> Result<Latest> {
        let (mut replay, mut latest) = (self.replay(isolation)?, Latest::new());
        replay.add(
            self.log.clone(),
            Assignment::new(Start::Earliest, Stop::Latest),
        );
        while let Some(batch) = replay.next().await? {
            for record in &batch {
                if let Some(Ok(key)) = record.key().map(str::from_utf8) {
                    let value = record.value().map(<[u8]>::to_vec);
                    latest.insert(key.to_owned(), (record.offset(), value));
                }
            }
        }
        Ok(latest)
    }

    fn replay(&self, isolation: Isolation) -> Result<Replay> {
        let settings = ConsumerSettings {
            isolation,
            ..Replay::settings(&self.client)
        };
        Replay::new(&self.client, settings)
    }

    fn take_notice(&self, latest: &mut Latest) -> Result<Option<Notice>> {
        let Some((offset, Some(value))) = latest.remove(NOTICE_KEY) else {
            return Ok(None);
        };
        let notice = Notice::decode(&value).map_err(|error| self.place(error, offset));
        notice.map(Some)
    }

    fn place(&self, error: Error, offset: i64) -> Error {
        let error = error.context(format_args!("offset {offset} of {}", self.log));
        error.at_offset(&self.log, offset)
    }
}

pub(super) fn input_key(partition: &TopicPartition) -> String {
    format!("input {} {}", partition.topic(), partition.partition())
}

fn input_of(key: &str) -> Option<TopicPartition> {
    let (topic, number) = key.strip_prefix("input ")?.split_once(' ')?;
    Some(TopicPartition::new(topic, number.parse().ok()?))
}

pub(super) fn changelog_key(name: &str) -> String {
    format!("changelog {name}")
}

fn changelog_of(key: &str) -> Option<&str> {
    key.strip_prefix("changelog ")
}

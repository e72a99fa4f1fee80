//! Creating, growing and deleting topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest};

use super::Admin;
use super::batch::{Target, accepted, present};
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::types::Isolation;
use crate::client::cluster::{OffsetQuery, TopicMetadata};
use crate::protocol::wire;

/// A topic to create. Whatever is left unset takes the broker's default.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct NewTopic {
    name: String,
    partitions: Option<i32>,
    replication: Option<i16>,
    configs: BTreeMap<String, String>,
}

impl NewTopic {
    /// A topic with this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            partitions: None,
            replication: None,
            configs: BTreeMap::new(),
        }
    }

    /// The number of partitions.
    pub fn partitions(mut self, count: i32) -> Self {
        self.partitions = Some(count);
        self
    }

    /// How many brokers hold each partition.
    pub fn replication(mut self, factor: i16) -> Self {
        self.replication = Some(factor);
        self
    }

    /// A topic setting, such as `cleanup.policy`.
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.insert(name.into(), value.into());
        self
    }

    pub(super) fn setting(&self, name: &str) -> Option<&str> {
        self.configs.get(name).map(String::as_str)
    }

    fn to_wire(&self) -> CreatableTopic {
        let config = |(name, value): (&String, &String)| {
            CreatableTopicConfig::default()
                .with_name(wire::text(name))
                .with_value(Some(wire::text(value)))
        };
        CreatableTopic::default()
            .with_name(wire::topic_name(&self.name))
            .with_num_partitions(self.partitions.unwrap_or(-1))
            .with_replication_factor(self.replication.unwrap_or(-1))
            .with_configs(self.configs.iter().map(config).collect())
    }
}

impl Admin {
    /// Creates a topic and waits until every partition is served. If it exists, the error's code is
    /// [`ErrorCode::TOPIC_ALREADY_EXISTS`].
    ///
    /// # Cancel safety
    /// The topic may be created even so.
    pub async fn create_topic(&self, topic: NewTopic) -> Result<TopicMetadata> {
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic.to_wire()])
            .with_timeout_ms(self.patience_ms());
        let action = format!("create topic `{}`", topic.name);
        self.ask(
            (Target::Controller, &action),
            request,
            Some(ErrorCode::TOPIC_ALREADY_EXISTS),
            |reply| {
                let result = present(reply.topics.first())?;
                accepted(result.error_code, &result.error_message)
            },
        )
        .await?;
        self.served(&topic.name, 1).await
    }

    /// Creates a topic unless it exists, and waits until every partition is served. Any number of
    /// processes may race to do so. An existing topic is returned as it is, whatever its partition
    /// count and settings, and needs no permission to create.
    ///
    /// # Cancel safety
    /// The topic may be created even so.
    pub async fn ensure_topic(&self, topic: NewTopic) -> Result<TopicMetadata> {
        let name = topic.name.clone();
        if self.look_up(&name).await?.is_none() {
            match self.create_topic(topic).await {
                Err(e) if e.code() == Some(ErrorCode::TOPIC_ALREADY_EXISTS) => {}
                created => return created,
            }
        }
        self.served(&name, 1).await
    }

    /// Grows a topic to `total` partitions and waits until they are served. Keys then map to other
    /// partitions than before.
    ///
    /// # Cancel safety
    /// The partitions may be added even so.
    pub async fn add_partitions(&self, topic: &str, total: i32) -> Result<TopicMetadata> {
        let growth = CreatePartitionsTopic::default()
            .with_name(wire::topic_name(topic))
            .with_count(total)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![growth])
            .with_timeout_ms(self.patience_ms());
        let action = format!("grow topic `{topic}` to {total} partitions");
        self.ask(
            (Target::Controller, &action),
            request,
            Some(ErrorCode::INVALID_PARTITIONS),
            |reply| {
                let result = present(reply.results.first())?;
                accepted(result.error_code, &result.error_message)
            },
        )
        .await?;
        self.served(topic, total as usize).await
    }

    /// Deletes a topic with all its records, and waits until it is no longer listed.
    ///
    /// # Cancel safety
    /// The topic may be deleted even so.
    pub async fn delete_topic(&self, topic: &str) -> Result<()> {
        let doomed = self.look_up(topic).await?.and_then(|found| found.id());
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![wire::topic_name(topic)])
            .with_timeout_ms(self.patience_ms());
        let action = format!("delete topic `{topic}`");
        self.ask(
            (Target::Controller, &action),
            request,
            Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            |reply| {
                let result = present(reply.responses.first())?;
                accepted(result.error_code, &result.error_message)
            },
        )
        .await?;
        let gone = || async {
            match self.look_up(topic).await? {
                Some(found) if doomed.is_some() && found.id() == doomed => Err(lagging(topic)),
                _ => Ok(()),
            }
        };
        self.cluster().retry(&action, gone).await
    }

    /// Every topic that this user may see, by name.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn list_topics(&self) -> Result<Vec<TopicMetadata>> {
        self.cluster().list_topics().await
    }

    /// A topic's id, partitions, leaders and replicas.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn describe_topic(&self, topic: &str) -> Result<TopicMetadata> {
        match self.look_up(topic).await? {
            Some(found) => Ok(found),
            // One broker's silence proves little; this waits to be sure, and says why.
            None => self.cluster().topic(topic).await.map(Arc::unwrap_or_clone),
        }
    }

    pub(crate) async fn look_up(&self, topic: &str) -> Result<Option<TopicMetadata>> {
        Ok(self
            .cluster()
            .describe(Some(&[topic.into()]))
            .await?
            .topics
            .pop())
    }

    /// As `look_up`, but a topic that this user may not see is an error, and does not pass for missing.
    pub(crate) async fn find_topic(&self, topic: &str) -> Result<Option<TopicMetadata>> {
        let (cluster, names) = (self.cluster(), [topic.into()]);
        let action = format!("describe topic `{topic}`");
        let found = cluster.retry(&action, || cluster.describe_existing(&names));
        Ok(found.await?.pop())
    }

    /// Metadata names a new partition's leader a moment before that broker serves it.
    async fn served(&self, name: &str, partitions: usize) -> Result<TopicMetadata> {
        let cluster = self.cluster();
        let _interest = cluster.track(name);
        let attempt = || async {
            let current = self.look_up(name).await?;
            let snapshot = cluster.refreshed().await;
            if let Some(error) = snapshot
                .topic_error(name)
                .filter(|e| e.kind() != ErrorKind::UnknownTopic)
            {
                return Err(error.clone());
            }
            // The snapshot may still hold a deleted topic of the same name.
            let topic = (snapshot.topic(name).zip(current))
                .filter(|(known, current)| {
                    known.id == current.id && known.partitions.len() >= partitions
                })
                .ok_or_else(|| lagging(name))?
                .0;
            let queries = topic
                .topic_partitions()
                .map(|p| (p, OffsetQuery::Latest))
                .collect::<Vec<_>>();
            match cluster
                .list_offsets(queries, Isolation::ReadUncommitted)
                .await
            {
                Ok(_) => Ok(TopicMetadata::clone(topic)),
                Err(e) if e.kind() == ErrorKind::UnknownTopic => Err(lagging(name)),
                Err(e) => Err(e),
            }
        };
        cluster
            .retry(
                &format!("reach the leader of every partition of topic `{name}`"),
                attempt,
            )
            .await
    }
}

fn lagging(topic: &str) -> Error {
    Error::new(
        ErrorKind::Timeout,
        format!("the brokers have not caught up with the change to `{topic}`"),
    )
}

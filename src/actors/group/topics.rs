//! Which topics a member subscribes to, and what shape they have now.

use std::collections::HashMap;
use std::sync::Arc;

use regex_lite::Regex;
use tokio::sync::watch;

use super::assignor::Counts;
use super::machine::TopicNames;
use super::shape::{Shapes, shapes};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::pattern::topic_pattern;
use crate::client::cluster::{Cluster, ClusterSnapshot, Interest};
use crate::protocol::wire::member::MAX_TOPIC_NAME;

/// A subscription. Patterns are matched here rather than by the broker, so that they mean the same
/// under both protocols.
#[derive(Clone, Debug)]
pub(crate) struct Topics {
    names: TopicNames,
    pattern: Option<Regex>,
}

/// The subscribed topics, and the partition counts of those that exist.
pub(super) type Discovered = (TopicNames, Counts);

impl Topics {
    pub fn new(names: &[String], pattern: Option<&str>) -> Result<Self> {
        if names.is_empty() && pattern.is_none() {
            return Err(Error::config(
                "a group member needs something to read: set topics or a pattern",
            ));
        }
        if let Some(name) = names
            .iter()
            .find(|name| !(1..=MAX_TOPIC_NAME).contains(&name.len()))
        {
            return Err(Error::broker(
                ErrorCode::INVALID_TOPIC_EXCEPTION,
                format_args!("subscribe to `{name}`"),
            ));
        }
        let pattern = pattern.map(topic_pattern);
        Ok(Self {
            names: names.iter().map(|name| name.as_str().into()).collect(),
            pattern: pattern.transpose()?,
        })
    }

    pub(super) fn has_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    /// Only a pattern makes it list every topic.
    pub(super) async fn discover(&self, cluster: &Cluster) -> Result<Discovered> {
        let named: Vec<_> = self.names.iter().cloned().collect();
        let metadata = cluster
            .describe((!self.has_pattern()).then_some(&named))
            .await?;
        let counts: Counts = (metadata.topics().iter())
            .filter(|topic| {
                let matches = self
                    .pattern
                    .as_ref()
                    .is_some_and(|p| p.is_match(topic.name()));
                self.names.contains(topic.name()) || (matches && !topic.is_internal())
            })
            .map(|topic| (topic.name().into(), topic.partitions().len() as i32))
            .collect();
        Ok((counts.keys().chain(&self.names).cloned().collect(), counts))
    }
}

/// Keeps the topics that matter to a member in the client's metadata.
pub(super) struct TopicWatch {
    pub topics: Arc<Topics>,
    pub snapshots: watch::Receiver<Arc<ClusterSnapshot>>,
    cluster: Cluster,
    subscribed: Option<TopicNames>,
    /// Every member's topics, as of when we last led the group.
    led: TopicNames,
    interests: HashMap<Arc<str>, Interest>,
    /// Named topics whose trouble the application has been told of.
    reported: TopicNames,
}

impl TopicWatch {
    pub fn new(cluster: &Cluster, topics: Topics) -> Self {
        Self {
            topics: Arc::new(topics),
            snapshots: cluster.watch(),
            cluster: cluster.clone(),
            subscribed: None,
            led: TopicNames::new(),
            interests: HashMap::new(),
            reported: TopicNames::new(),
        }
    }

    pub fn subscribe(&mut self, mut found: TopicNames) {
        // One listing that omits a topic proves nothing; the snapshot says when it is really gone.
        let snapshot = self.cluster.snapshot();
        let before = self.subscribed.take().into_iter().flatten();
        found.extend(before.filter(|name| snapshot.topic_error(name).is_none()));
        self.subscribed = Some(found);
        self.track();
    }

    pub fn lead(&mut self, topics: TopicNames) {
        self.led = topics;
        self.track();
    }

    fn track(&mut self) {
        let wanted = self.subscribed.iter().flatten().chain(&self.led);
        self.interests = wanted
            .map(|name| (name.clone(), self.cluster.track(name)))
            .collect();
    }

    /// `None` until the first discovery.
    pub fn view(&self) -> Option<(&TopicNames, Shapes)> {
        Some((
            self.subscribed.as_ref()?,
            shapes(&self.cluster.snapshot(), self.interests.keys()),
        ))
    }

    /// Whether a subscribed topic has yet to appear.
    pub fn is_waiting(&self) -> bool {
        !self.reported.is_empty()
    }

    /// One error for each named topic that has turned out to be missing or forbidden.
    pub fn new_errors(&mut self) -> Vec<Error> {
        let snapshot = self.cluster.snapshot();
        self.reported
            .retain(|name| snapshot.topic_error(name).is_some());
        let errors = self.topics.names.iter().filter_map(|name| {
            let error = snapshot.topic_error(name)?;
            self.reported.insert(name.clone()).then(|| error.clone())
        });
        errors.collect()
    }
}

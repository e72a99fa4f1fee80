//! Which topics a member subscribes to, and what shape they have now.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;
use uuid::Uuid;

use super::machine::TopicNames;
use super::shape::{Shapes, shapes};
use crate::base::clock::epoch_millis;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::health::Trouble;
use crate::base::pattern::TopicPattern;
use crate::client::cluster::{Cluster, ClusterSnapshot, Interest, TopicMetadata};
use crate::protocol::wire::member::MAX_TOPIC_NAME;

/// A subscription. Patterns are matched here rather than by the broker, so that they mean the same
/// under both protocols.
#[derive(Clone, Debug)]
pub(crate) struct Topics {
    names: TopicNames,
    pattern: Option<TopicPattern>,
}

/// What a member found when it first looked for the topics of its subscription.
#[derive(Clone, Debug)]
pub(crate) struct Outset {
    /// A digest of the subscription.
    pub subscription: u32,
    /// When that was, in epoch milliseconds.
    pub since: i64,
    /// The id and the partition count of each topic.
    pub topics: BTreeMap<Arc<str>, (Uuid, i32)>,
    /// Named topics that have been reported since, and whether that was for being forbidden.
    pub absent: BTreeMap<Arc<str>, bool>,
}

/// One look at the cluster's topics.
pub(crate) struct Discovered {
    at: i64,
    topics: Vec<TopicMetadata>,
}

impl Topics {
    pub fn new(
        names: impl IntoIterator<Item = impl AsRef<str>>,
        pattern: Option<&str>,
    ) -> Result<Self> {
        let names: TopicNames = names.into_iter().map(|name| name.as_ref().into()).collect();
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
        let pattern = pattern.map(TopicPattern::new);
        Ok(Self {
            names,
            pattern: pattern.transpose()?,
        })
    }

    pub fn has_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    /// Whether the topic is named or matches the pattern.
    pub fn covers(&self, topic: &str) -> bool {
        self.names.contains(topic) || self.pattern.as_ref().is_some_and(|p| p.matches(topic))
    }

    /// Only a pattern makes it list every topic.
    pub async fn discover(&self, cluster: &Cluster) -> Result<Discovered> {
        let (at, named) = (epoch_millis(), Vec::from_iter(self.names.iter().cloned()));
        let metadata = cluster.describe((!self.has_pattern()).then_some(&named));
        let mut topics = metadata.await?.topics;
        topics.retain(|topic| !topic.is_internal() || self.names.contains(topic.name()));
        Ok(Discovered { at, topics })
    }

    /// Part of a stored format.
    fn digest(&self) -> u32 {
        let names: Vec<_> = self.names.iter().map(|name| &**name).collect();
        let pattern = self.pattern.as_ref().map_or("", TopicPattern::as_str);
        crc32c::crc32c(format!("{}/{pattern}", names.join(",")).as_bytes())
    }
}

/// Keeps the topics that matter to a member in the client's metadata.
pub(crate) struct TopicWatch {
    pub topics: Arc<Topics>,
    pub snapshots: watch::Receiver<Arc<ClusterSnapshot>>,
    cluster: Cluster,
    subscribed: Option<TopicNames>,
    /// Every member's topics, as of when we last led the group.
    led: TopicNames,
    interests: HashMap<Arc<str>, Interest>,
    /// Named topics whose trouble the application has been told of.
    reported: TopicNames,
    unreadable: Trouble,
    pub outset: Option<Arc<Outset>>,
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
            unreadable: cluster.trouble(),
            outset: None,
        }
    }

    /// The machine hears of it after the next discovery.
    pub fn replace(&mut self, topics: Topics) {
        self.reported.retain(|name| topics.names.contains(name));
        self.topics = Arc::new(topics);
    }

    /// The error, at the first discovery for a subscription, is about a pattern that looks mistaken.
    pub fn handle_discovery(&mut self, Discovered { at, topics: all }: Discovered) -> Result<()> {
        let topics = self.topics.clone();
        let found = || all.iter().filter(|topic| topics.covers(topic.name()));
        // One listing that omits a topic proves nothing; the snapshot says when it is really gone.
        let snapshot = self.cluster.snapshot();
        let mut subscribed = self.subscribed.take().unwrap_or_default();
        subscribed.retain(|name| topics.covers(name) && snapshot.topic_error(name).is_none());
        subscribed.extend(found().map(|topic| topic.name.clone()));
        subscribed.extend(topics.names.iter().cloned());

        let subscription = topics.digest();
        let is_first = (self.outset.as_ref()).is_none_or(|o| o.subscription != subscription);
        if is_first {
            let shape = |t: &TopicMetadata| (t.name.clone(), (t.id, t.partitions().len() as i32));
            let mut outset = Outset {
                subscription,
                since: at,
                topics: found().map(shape).collect(),
                absent: BTreeMap::new(),
            };
            if let Some(before) = &self.outset {
                outset.topics.extend(before.topics.clone());
                outset.topics.retain(|name, _| subscribed.contains(name));
            }
            self.outset = Some(Arc::new(outset));
        }
        self.subscribed = Some(subscribed);
        self.track();
        let pattern = topics.pattern.as_ref().filter(|_| is_first);
        pattern.map_or(Ok(()), |p| p.review(all.iter().map(TopicMetadata::name)))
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
        match (self.topics.names.iter()).find_map(|name| snapshot.topic_error(name)) {
            Some(error) => {
                (self.unreadable).holds(Instant::now(), "read a subscribed topic", error)
            }
            None => self.unreadable.clear(),
        }
        let errors = self.topics.names.iter().filter_map(|name| {
            let error = snapshot.topic_error(name)?;
            if let Some(outset) = self
                .outset
                .as_mut()
                .filter(|o| !o.absent.contains_key(name))
            {
                let forbidden = error.kind() == ErrorKind::Authorization;
                Arc::make_mut(outset).absent.insert(name.clone(), forbidden);
            }
            self.reported.insert(name.clone()).then(|| error.clone())
        });
        errors.collect()
    }
}

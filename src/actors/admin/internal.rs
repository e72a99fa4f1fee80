//! Creating, checking and recognising the topics that the crate keeps for itself.

use super::Admin;
use super::configs::TopicConfig;
use super::topics::NewTopic;
use crate::actors::fetch::{Assignment, Replay};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{Isolation, Start, Stop};
use crate::client::Client;
use crate::client::cluster::TopicMetadata;
use crate::config::ConsumerSettings;
use crate::protocol::record::Record;

/// Judges a setting's value, with the other settings at hand.
type Test = Box<dyn Fn(&str, &TopicConfig) -> bool + Send + Sync>;

/// A topic as it is created, and what must hold for one that exists.
#[must_use]
pub(crate) struct InternalTopic {
    /// What errors call it, such as "changelog".
    role: &'static str,
    name: String,
    topic: NewTopic,
    /// The count, and the remedy if it is another.
    partitions: Option<(usize, String)>,
    rules: Vec<Rule>,
    unchecked_if_forbidden: bool,
}

struct Rule {
    setting: &'static str,
    remedy: String,
    danger: &'static str,
    is_safe: Test,
}

impl InternalTopic {
    /// With one partition, unless told otherwise.
    pub fn new(role: &'static str, name: &str, replication: Option<i16>) -> Self {
        let topic = NewTopic::new(name).partitions(1);
        Self {
            role,
            name: name.to_owned(),
            topic: replication.into_iter().fold(topic, NewTopic::replication),
            partitions: None,
            rules: Vec::new(),
            unchecked_if_forbidden: false,
        }
    }

    /// Refuses any other count, with this remedy.
    pub fn partitions(mut self, count: i32, remedy: impl Into<String>) -> Self {
        self.topic = self.topic.partitions(count);
        self.partitions = Some((count as usize, remedy.into()));
        self
    }

    /// Sets a value at creation.
    pub fn prefer(mut self, setting: &str, value: impl Into<String>) -> Self {
        self.topic = self.topic.config(setting, value);
        self
    }

    /// Creates it to take records of 32 MiB, since what is made from a record can be larger than it.
    pub fn roomy(self) -> Self {
        self.prefer("max.message.bytes", (32 << 20).to_string())
    }

    /// Sets a value at creation, and refuses any other. `danger` reads like "state would be deleted".
    pub fn require(self, setting: &'static str, value: &'static str, danger: &'static str) -> Self {
        self.prefer(setting, value)
            .check(setting, danger, value, move |found, _| found == value)
    }

    /// Refuses a value that fails the test. `remedy` says what to set it to.
    pub fn check(
        mut self,
        setting: &'static str,
        danger: &'static str,
        remedy: impl Into<String>,
        is_safe: impl Fn(&str, &TopicConfig) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.rules.push(Rule {
            setting,
            remedy: remedy.into(),
            danger,
            is_safe: Box::new(is_safe),
        });
        self
    }

    /// For a topic whose users find a wrong setting out anyway, and so need no right to read them.
    pub fn unchecked_if_forbidden(mut self) -> Self {
        self.unchecked_if_forbidden = true;
        self
    }

    /// The topic, if it exists and is of this kind. A name proves nothing, so that goes by its first
    /// record or, if it has none, by whether the `telling` settings were made as they are at creation.
    pub async fn recognise(
        self,
        client: &Client,
        telling: &[&str],
        is_own: fn(Record<'_>) -> bool,
    ) -> Result<Option<TopicMetadata>> {
        let admin = Admin::new(client);
        let Some(topic) = admin.find_topic(&self.name).await? else {
            return Ok(None);
        };
        let settings = ConsumerSettings {
            isolation: Isolation::ReadUncommitted,
            partition_fetch_bytes: 64 << 10,
            ..Replay::settings(client)
        };
        let mut replay = Replay::new(client, settings)?;
        for partition in topic.topic_partitions() {
            replay.add(partition, Assignment::new(Start::Earliest, Stop::Latest));
        }
        let is_own = match replay.next().await? {
            Some(batch) => batch.iter().next().is_some_and(is_own),
            None => {
                let config = admin.topic_config(&self.name).await?;
                telling.iter().all(|setting| {
                    config.is_overridden(setting)
                        && config.get(setting) == self.topic.setting(setting)
                })
            }
        };
        Ok(is_own.then_some(topic))
    }

    /// Creates the topic, or checks the one that exists.
    pub async fn ensure(self, client: &Client) -> Result<(TopicMetadata, Option<TopicConfig>)> {
        let Self { role, name, .. } = &self;
        client.cluster().contacted().await;
        let admin = Admin::new(client);
        let topic = admin.ensure_topic(self.topic.clone()).await?;
        let found = topic.partitions().len();
        if let Some((wanted, remedy)) = self.partitions.as_ref().filter(|(n, _)| *n != found) {
            return Err(Error::config(format!(
                "{role} `{name}` has {found} partitions, not {wanted}; {remedy}"
            )));
        }
        let config = match admin.topic_config(name).await {
            Err(error)
                if self.unchecked_if_forbidden && error.kind() == ErrorKind::Authorization =>
            {
                return Ok((topic, None));
            }
            config => config?,
        };
        for rule in &self.rules {
            let Rule {
                setting,
                danger,
                remedy,
                is_safe,
            } = rule;
            if let Some(found) = config
                .get(setting)
                .filter(|found| !is_safe(found.trim(), &config))
            {
                return Err(Error::config(format!(
                    "{role} `{name}` has {setting}={found}, so {danger}; set it to {remedy}"
                )));
            }
        }
        Ok((topic, Some(config)))
    }
}

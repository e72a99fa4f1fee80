//! The settings of topics, brokers and groups.

use std::collections::BTreeMap;
use std::fmt;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::StrBytes;

use super::Admin;
use super::batch::{Target, accepted, only, present};
use crate::base::error::{Error, ErrorKind, Result};
use crate::protocol::wire;

const OPERATION_SET: i8 = 0;
const OPERATION_DELETE: i8 = 1;

/// Something that has settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigResource<'a> {
    /// A topic.
    Topic(&'a str),
    /// The broker with this id, which must be running.
    Broker(i32),
    /// What every broker takes unless it has a setting of its own.
    BrokerDefaults,
    /// A KIP-848 group or a share group, from Kafka 4.0.
    Group(&'a str),
}

impl ConfigResource<'_> {
    /// Kafka's type and name for it.
    fn id(self) -> (i8, StrBytes) {
        match self {
            Self::Topic(name) => (2, wire::text(name)),
            Self::Broker(id) => (4, id.to_string().into()),
            Self::BrokerDefaults => (4, StrBytes::new()),
            Self::Group(name) => (32, wire::text(name)),
        }
    }

    pub(super) fn to_describe(self) -> DescribeConfigsResource {
        let (kind, name) = self.id();
        DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configuration_keys(None)
    }

    /// Kafka's source for a setting that is made on it.
    pub(super) fn own_source(self) -> i8 {
        match self {
            Self::Topic(_) => 1,
            Self::Broker(_) => 2,
            Self::BrokerDefaults => 3,
            Self::Group(_) => 8,
        }
    }
}

impl fmt::Display for ConfigResource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic `{name}`"),
            Self::Broker(id) => write!(f, "broker {id}"),
            Self::BrokerDefaults => f.write_str("all brokers"),
            Self::Group(name) => write!(f, "group `{name}`"),
        }
    }
}

/// A setting in force.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigEntry {
    /// `None` if it has none, or is sensitive.
    pub value: Option<String>,
    /// Whether it is made on the resource itself, rather than inherited or read from a broker's file.
    pub is_overridden: bool,
    /// Whether brokers withhold its value.
    pub is_sensitive: bool,
    /// Whether it cannot be changed while the broker runs.
    pub is_read_only: bool,
}

/// The settings in force for a topic, inherited ones included. Brokers withhold sensitive values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicConfig(BTreeMap<String, ConfigEntry>);

impl TopicConfig {
    /// The value of a setting such as `retention.ms`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.value.as_deref()
    }

    /// Whether the setting is made on the topic itself, rather than inherited from the broker.
    pub fn is_overridden(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|entry| entry.is_overridden)
    }

    /// Names and values, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.0.iter()).filter_map(|(name, entry)| Some((name.as_str(), entry.value.as_deref()?)))
    }
}

/// Settings by name, each with its new value or with `None` to take it off.
pub type SettingChanges<'a, V> = &'a [(&'a str, Option<V>)];

impl Admin {
    /// Reads a topic's settings.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn topic_config(&self, topic: &str) -> Result<TopicConfig> {
        only(self.describe_configs(&[ConfigResource::Topic(topic)]).await).map(TopicConfig)
    }

    /// Changes the named settings, all or none, and leaves the others alone. `None` returns a setting
    /// to the broker's default. Brokers learn of the change a moment after this returns.
    ///
    /// # Cancel safety
    /// The change may be made even so.
    pub async fn alter_topic_config(
        &self,
        topic: &str,
        changes: &[(&str, Option<&str>)],
    ) -> Result<()> {
        only(
            self.alter_configs(&[(ConfigResource::Topic(topic), changes)])
                .await,
        )
    }

    /// Each resource's settings, by name.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn describe_configs(
        &self,
        resources: &[ConfigResource<'_>],
    ) -> Vec<Result<BTreeMap<String, ConfigEntry>>> {
        let batch = self.batch(resources, |resource| {
            let target = match *resource {
                ConfigResource::Topic(topic) => Target::Topic(topic),
                ConfigResource::Broker(id) => Target::Broker(id),
                _ => Target::Any,
            };
            (target, format!("read the settings of {resource}"))
        });
        let results = batch
            .send(
                |resources| {
                    let resources = resources.iter().map(|it| it.to_describe());
                    DescribeConfigsRequest::default().with_resources(resources.collect())
                },
                |reply, resource, _| {
                    let ((kind, name), mut results) = (resource.id(), reply.results.iter());
                    let result = present(
                        results.find(|it| it.resource_type == kind && it.resource_name == name),
                    )?;
                    accepted(result.error_code, &result.error_message)?;
                    let entries = result.configs.iter().map(|config| {
                        let entry = ConfigEntry {
                            value: config.value.as_deref().map(str::to_owned),
                            is_overridden: config.config_source == resource.own_source(),
                            is_sensitive: config.is_sensitive,
                            is_read_only: config.read_only,
                        };
                        (config.name.to_string(), entry)
                    });
                    Ok(entries.collect())
                },
            )
            .await;
        // Read and Write imply Describe, but not this.
        let explain = |error: Error| match error.kind() {
            ErrorKind::Authorization => error.advise("the operation is DescribeConfigs"),
            _ => error,
        };
        Vec::from_iter(results.into_iter().map(|result| result.map_err(explain)))
    }

    /// As [`Admin::alter_topic_config`], for each resource.
    ///
    /// # Cancel safety
    /// Some or all of the resources may be changed even so.
    pub async fn alter_configs(
        &self,
        changes: &[(ConfigResource<'_>, SettingChanges<'_, &str>)],
    ) -> Vec<Result<()>> {
        let batch = self.batch(changes, |(resource, _)| {
            // Only a broker itself can check its new settings.
            let target = match *resource {
                ConfigResource::Broker(id) => Target::Broker(id),
                _ => Target::Controller,
            };
            (target, format!("change the settings of {resource}"))
        });
        batch
            .send(
                |changes| {
                    let resources = changes.iter().map(|(resource, changes)| {
                        let changes = changes.iter().map(|(name, value)| {
                            AlterableConfig::default()
                                .with_name(wire::text(name))
                                .with_config_operation(
                                    value.map_or(OPERATION_DELETE, |_| OPERATION_SET),
                                )
                                .with_value(value.map(wire::text))
                        });
                        let (kind, name) = resource.id();
                        AlterConfigsResource::default()
                            .with_resource_type(kind)
                            .with_resource_name(name)
                            .with_configs(changes.collect())
                    });
                    IncrementalAlterConfigsRequest::default().with_resources(resources.collect())
                },
                |reply, (resource, _), _| {
                    let ((kind, name), mut results) = (resource.id(), reply.responses.iter());
                    let result = present(
                        results.find(|it| it.resource_type == kind && it.resource_name == name),
                    )?;
                    accepted(result.error_code, &result.error_message)
                },
            )
            .await
    }
}

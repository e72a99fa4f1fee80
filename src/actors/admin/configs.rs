//! A topic's settings.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};

use super::{Admin, check};
use crate::base::error::Result;
use crate::protocol::wire;

const TOPIC_RESOURCE: i8 = 2;
const SET_ON_TOPIC: i8 = 1;
const OPERATION_SET: i8 = 0;
const OPERATION_DELETE: i8 = 1;

/// The settings in force for a topic, inherited ones included. Brokers withhold sensitive values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicConfig(BTreeMap<String, Setting>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Setting {
    value: String,
    overridden: bool,
}

impl TopicConfig {
    /// The value of a setting such as `retention.ms`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|setting| setting.value.as_str())
    }

    /// Whether the setting is made on the topic itself, rather than inherited from the broker.
    pub fn is_overridden(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|setting| setting.overridden)
    }

    /// Names and values, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, setting)| (name.as_str(), setting.value.as_str()))
    }
}

impl Admin {
    /// Reads a topic's settings.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn topic_config(&self, topic: &str) -> Result<TopicConfig> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(wire::text(topic))
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let action = format!("read the settings of topic `{topic}`");
        let attempt = || async {
            // Tells a missing topic from a broker that is behind, which the reply below cannot.
            self.describe_topic(topic)
                .await
                .map_err(|e| e.retriable(false))?;
            let request = request.clone();
            let result = self
                .cluster()
                .ask_any(move |_| request.clone())
                .await?
                .results
                .pop();
            check(
                result
                    .as_ref()
                    .map(|result| (result.error_code, result.error_message.clone())),
                &action,
            )?;
            let settings = result
                .into_iter()
                .flat_map(|result| result.configs)
                .filter_map(|config| {
                    let setting = Setting {
                        value: config.value?.to_string(),
                        overridden: config.config_source == SET_ON_TOPIC,
                    };
                    Some((config.name.to_string(), setting))
                });
            Ok(TopicConfig(settings.collect()))
        };
        self.cluster().retry(&action, attempt).await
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
        let change = |(name, value): &(&str, Option<&str>)| {
            AlterableConfig::default()
                .with_name(wire::text(name))
                .with_config_operation(if value.is_some() {
                    OPERATION_SET
                } else {
                    OPERATION_DELETE
                })
                .with_value(value.map(wire::text))
        };
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(wire::text(topic))
            .with_configs(changes.iter().map(change).collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let action = format!("change the settings of topic `{topic}`");
        self.change(&action, request, None, |mut reply| {
            reply
                .responses
                .pop()
                .map(|result| (result.error_code, result.error_message))
        })
        .await
    }
}

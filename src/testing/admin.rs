//! Requests that describe the cluster or change its topics.

use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult,
};
use kafka_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::*;

use super::call::{Call, HOST, Outcome, code, require};
use super::settings::Settings;
use super::state::State;
use super::topics::{Topic, check_name};
use crate::ErrorCode;
use crate::protocol::wire::text;

const CLUSTER_ID: &str = "handover-test-cluster0";
const TOPIC_RESOURCE: i8 = 2;
const GROUP_RESOURCE: i8 = 32;
const SOURCE_TOPIC: i8 = 1;
const SOURCE_GROUP: i8 = 8;
const SOURCE_DEFAULT: i8 = 5;
const OPERATION_SET: i8 = 0;
const OPERATION_DELETE: i8 = 1;

impl State {
    pub fn metadata(&mut self, call: &Call, request: MetadataRequest) -> MetadataResponse {
        let wanted = request.topics.unwrap_or_else(|| {
            let all = self.topics.names().into_iter();
            all.map(|name| MetadataRequestTopic::default().with_name(Some(name)))
                .collect()
        });
        let topics = wanted.into_iter().map(|wanted| {
            let described = self.describe_topic(call, &wanted, request.allow_auto_topic_creation);
            described.unwrap_or_else(|error| {
                MetadataResponseTopic::default()
                    .with_name(wanted.name)
                    .with_topic_id(wanted.topic_id)
                    .with_error_code(error.get())
            })
        });
        let topics = topics.collect();
        let brokers = (0..).zip(&self.ports).map(|(id, &port)| {
            MetadataResponseBroker::default()
                .with_node_id(BrokerId(id))
                .with_host(text(HOST))
                .with_port(port.into())
        });
        MetadataResponse::default()
            .with_cluster_id(Some(text(CLUSTER_ID)))
            .with_controller_id(BrokerId(0))
            .with_brokers(brokers.collect())
            .with_topics(topics)
    }

    fn describe_topic(
        &mut self,
        call: &Call,
        wanted: &MetadataRequestTopic,
        create: bool,
    ) -> Outcome<MetadataResponseTopic> {
        call.fault?;
        let name = match &wanted.name {
            Some(name) if wanted.topic_id.is_nil() => name.clone(),
            _ => self.topics.name_of(wanted.topic_id)?,
        };
        check_name(&name)?;
        if create && let Ok(topic) = self.topics.plan(&name, 1, 1) {
            self.topics.insert(&name, topic);
        }
        let topic = self.topics.get(&name)?;
        let partitions = (0..).zip(&topic.partitions).map(|(index, partition)| {
            let replicas: Vec<_> = (0..i32::from(topic.replication_factor))
                .map(|step| BrokerId((partition.leader + step) % call.brokers as i32))
                .collect();
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(BrokerId(partition.leader))
                .with_leader_epoch(partition.log.epoch())
                .with_isr_nodes(replicas.clone())
                .with_replica_nodes(replicas)
        });
        Ok(MetadataResponseTopic::default()
            .with_name(Some(name))
            .with_topic_id(topic.id)
            .with_partitions(partitions.collect()))
    }

    pub fn create_topics(
        &mut self,
        call: &Call,
        request: CreateTopicsRequest,
    ) -> CreateTopicsResponse {
        let results = request.topics.iter().map(|wanted| {
            let result = CreatableTopicResult::default()
                .with_name(wanted.name.clone())
                .with_error_message(None);
            let topic = match call.fault.and_then(|()| self.plan_topic(wanted)) {
                Ok(topic) => topic,
                Err(error) => return result.with_error_code(error.get()),
            };
            let result = result
                .with_topic_id(topic.id)
                .with_num_partitions(topic.partitions.len() as i32)
                .with_replication_factor(topic.replication_factor);
            if !request.validate_only {
                self.topics.insert(&wanted.name, topic);
            }
            result
        });
        CreateTopicsResponse::default().with_topics(results.collect())
    }

    fn plan_topic(&self, wanted: &CreatableTopic) -> Outcome<Topic> {
        require(
            wanted.assignments.is_empty(),
            ErrorCode::INVALID_REPLICA_ASSIGNMENT,
        )?;
        // -1 asks for the broker's default.
        let partitions = if wanted.num_partitions == -1 {
            1
        } else {
            wanted.num_partitions
        };
        let replicas = if wanted.replication_factor == -1 {
            1
        } else {
            wanted.replication_factor
        };
        let mut topic = self.topics.plan(&wanted.name, partitions, replicas)?;
        for config in &wanted.configs {
            topic.settings.set(&config.name, config.value.as_deref())?;
        }
        Ok(topic)
    }

    pub fn delete_topics(
        &mut self,
        _: &Call,
        request: DeleteTopicsRequest,
    ) -> DeleteTopicsResponse {
        let results = request.topic_names.into_iter().map(|name| {
            self.groups
                .values_mut()
                .for_each(|group| group.offsets.forget(&name));
            DeletableTopicResult::default()
                .with_error_code(code(self.topics.remove(&name)))
                .with_name(Some(name))
        });
        DeleteTopicsResponse::default().with_responses(results.collect())
    }

    pub fn create_partitions(
        &mut self,
        _: &Call,
        request: CreatePartitionsRequest,
    ) -> CreatePartitionsResponse {
        let results = request.topics.into_iter().map(|topic| {
            let grown = self
                .topics
                .grow(&topic.name, topic.count, request.validate_only);
            CreatePartitionsTopicResult::default()
                .with_name(topic.name)
                .with_error_code(code(grown))
        });
        CreatePartitionsResponse::default().with_results(results.collect())
    }

    pub fn describe_configs(
        &mut self,
        _: &Call,
        request: DescribeConfigsRequest,
    ) -> DescribeConfigsResponse {
        let results = request.resources.into_iter().map(|resource| {
            let result = match self.settings_of(&resource) {
                Ok(configs) => DescribeConfigsResult::default().with_configs(configs),
                Err(error) => DescribeConfigsResult::default().with_error_code(error.get()),
            };
            result
                .with_error_message(None)
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
        });
        DescribeConfigsResponse::default().with_results(results.collect())
    }

    fn settings_of(
        &mut self,
        resource: &DescribeConfigsResource,
    ) -> Outcome<Vec<DescribeConfigsResourceResult>> {
        let name = resource.resource_name.clone();
        let (settings, own_source) = match resource.resource_type {
            TOPIC_RESOURCE => (
                self.topics.get(&TopicName(name))?.settings.clone(),
                SOURCE_TOPIC,
            ),
            GROUP_RESOURCE => (self.settings_of_group(&GroupId(name)), SOURCE_GROUP),
            _ => return Ok(Vec::new()),
        };
        let keys = resource.configuration_keys.as_deref().unwrap_or_default();
        let wanted =
            (settings.iter()).filter(|(name, ..)| keys.is_empty() || keys.contains(&text(name)));
        let configs = wanted.map(|(name, value, is_default)| {
            DescribeConfigsResourceResult::default()
                .with_name(text(name))
                .with_value(Some(text(value)))
                .with_config_source(if is_default {
                    SOURCE_DEFAULT
                } else {
                    own_source
                })
        });
        Ok(configs.collect())
    }

    pub fn alter_configs(
        &mut self,
        _: &Call,
        request: IncrementalAlterConfigsRequest,
    ) -> IncrementalAlterConfigsResponse {
        let results = request.resources.into_iter().map(|resource| {
            AlterConfigsResourceResponse::default()
                .with_error_code(code(self.alter(&resource, request.validate_only)))
                .with_error_message(None)
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
        });
        IncrementalAlterConfigsResponse::default().with_responses(results.collect())
    }

    fn alter(&mut self, resource: &AlterConfigsResource, validate_only: bool) -> Outcome {
        let name = resource.resource_name.clone();
        let present = match resource.resource_type {
            TOPIC_RESOURCE => &mut self.topics.get(&TopicName(name))?.settings,
            GROUP_RESOURCE => {
                (self.group_settings.entry(GroupId(name))).or_insert_with(Settings::of_group)
            }
            _ => return Err(ErrorCode::INVALID_REQUEST),
        };
        let mut settings = present.clone();
        for config in &resource.configs {
            match config.config_operation {
                OPERATION_SET => settings.set(&config.name, config.value.as_deref())?,
                OPERATION_DELETE => settings.set(&config.name, None)?,
                _ => return Err(ErrorCode::INVALID_REQUEST),
            }
        }
        if !validate_only {
            *present = settings;
        }
        Ok(())
    }
}

//! Giving a new share group this crate's defaults.
//!
//! Where a share group starts and whether it sees aborted records are its own settings, which no
//! request of a member carries. Kafka's defaults skip what a topic already holds, and deliver aborted records.

use kafka_protocol::messages::{
    DescribeConfigsRequest, DescribeConfigsResponse, ShareGroupHeartbeatRequest,
};

use super::Admin;
use super::batch::only;
use super::configs::ConfigResource;
use crate::base::error::{ErrorCode, ErrorKind, Result};
use crate::base::types::{Isolation, OffsetReset};
use crate::client::cluster::Coordinator;
use crate::config::ConsumerSettings;
use crate::protocol::wire;

const KEYS: [&str; 2] = ["share.auto.offset.reset", "share.isolation.level"];
const KAFKAS_DEFAULTS: [&str; 2] = ["latest", "read_uncommitted"];

impl Admin {
    /// Comes before anything that would create the group. It leaves alone a group that exists, and
    /// any setting that was made on it.
    pub(crate) async fn found_share_group(
        &self,
        group: &str,
        settings: &ConsumerSettings,
    ) -> Result<()> {
        let coordinator = Coordinator::for_group(self.cluster(), group);
        let connection = self
            .cluster()
            .retry("find a share group", || coordinator.connection());
        connection.await?.version::<ShareGroupHeartbeatRequest>()?;
        if self.find_group(group).await?.is_some() {
            return Ok(());
        }
        let start = match settings.offset_reset {
            OffsetReset::Latest => "latest".into(),
            OffsetReset::ByDuration(age) => format!("by_duration:PT{}S", age.as_secs()),
            // A share group never stops at a position that is gone, and this skips the least.
            OffsetReset::Earliest | OffsetReset::Error => "earliest".into(),
        };
        let isolation = match settings.isolation {
            Isolation::ReadCommitted => "read_committed",
            Isolation::ReadUncommitted => "read_uncommitted",
        };
        let values = [start.as_str(), isolation];
        if values == KAFKAS_DEFAULTS {
            return Ok(());
        }
        let made = self.set_unless_set(ConfigResource::Group(group), values);
        made.await.map_err(|error| match error.kind() {
            ErrorKind::Authorization => error.advise(
                "a new share group would skip existing records and read aborted ones, so whoever creates it sets \
                 share.auto.offset.reset and share.isolation.level; allow DescribeConfigs and AlterConfigs on the group, \
                 or have an administrator create it, or ask for Kafka's defaults with `offset_reset` Latest and `isolation` ReadUncommitted",
            ),
            _ => error,
        })
    }

    async fn set_unless_set(&self, group: ConfigResource<'_>, values: [&str; 2]) -> Result<()> {
        let present = only(self.describe_configs(&[group]).await)?;
        let changes = KEYS.into_iter().zip(values.map(Some));
        let changes =
            changes.filter(|(key, _)| !present.get(*key).is_some_and(|it| it.is_overridden));
        only(
            self.alter_configs(&[(group, &Vec::from_iter(changes))])
                .await,
        )?;
        // A leader that had not heard yet would fix its partition's start by the old setting.
        let keys = Some(KEYS.map(wire::text).into());
        let request = DescribeConfigsRequest::default()
            .with_resources(vec![group.to_describe().with_configuration_keys(keys)]);
        let has_heard = |reply: &DescribeConfigsResponse| {
            let mut configs = reply.results.iter().flat_map(|result| &result.configs);
            match configs.all(|it| it.config_source == ConfigResource::Group("").own_source()) {
                true => reply.results.first().map_or(0, |result| result.error_code),
                false => ErrorCode::REQUEST_TIMED_OUT.get(),
            }
        };
        let action = format!("have every broker take the settings of {group}");
        self.ask_all(&action, request, has_heard).await.map(drop)
    }
}

//! Finding the offset that a time, or any other start, stands for.

use std::collections::BTreeMap;

use super::message::Assignment;
use super::replay::Replay;
use crate::base::error::Result;
use crate::base::types::{OffsetReset, Start, Stop, TopicPartition};
use crate::client::Client;
use crate::client::cluster::OffsetQuery;
use crate::config::ConsumerSettings;

/// Lowers each of `ends` to the offset of its partition's first record at or after `time`, if there
/// is one before it. A broker's lookup by time also matches transaction markers, which carry the wall
/// clock, so this reads on from there to a record.
pub(crate) async fn locate(
    client: &Client,
    settings: ConsumerSettings,
    mut ends: BTreeMap<TopicPartition, i64>,
    time: i64,
) -> Result<BTreeMap<TopicPartition, i64>> {
    let settings = ConsumerSettings {
        offset_reset: OffsetReset::Earliest,
        fetch_min_bytes: 1,
        partition_fetch_bytes: settings.partition_fetch_bytes.min(256 << 10),
        ..settings
    };
    let mut replay = Replay::new(client, settings)?;
    for (partition, end) in &ends {
        replay.add(
            partition.clone(),
            Assignment::new(Start::Timestamp(time), Stop::Offset(*end)),
        );
    }
    while let Some(batch) = replay.next().await? {
        ends.insert(batch.partition().clone(), batch.first_offset());
        replay.remove(batch.partition());
    }
    Ok(ends)
}

/// The offsets at which a reader with these settings would start now.
pub(crate) async fn resolve(
    client: &Client,
    settings: ConsumerSettings,
    partitions: Vec<TopicPartition>,
    start: Start,
) -> Result<BTreeMap<TopicPartition, i64>> {
    let query = match start {
        Start::Offset(offset) => return Ok(partitions.into_iter().map(|p| (p, offset)).collect()),
        Start::Earliest => OffsetQuery::Earliest,
        Start::Latest | Start::Timestamp(_) => OffsetQuery::Latest,
    };
    let queries = Vec::from_iter(partitions.into_iter().map(|p| (p, query)));
    let cluster = client.cluster();
    let found = cluster.list_offsets(queries, settings.isolation).await?;
    match start {
        Start::Timestamp(time) => locate(client, settings, found, time).await,
        _ => Ok(found),
    }
}

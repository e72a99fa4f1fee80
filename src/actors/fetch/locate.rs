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

/// The offset at which a reader with these settings would start now.
pub(crate) async fn resolve(
    client: &Client,
    settings: ConsumerSettings,
    partition: &TopicPartition,
    start: Start,
) -> Result<i64> {
    let query = match start {
        Start::Offset(offset) => return Ok(offset),
        Start::Earliest => OffsetQuery::Earliest,
        Start::Latest | Start::Timestamp(_) => OffsetQuery::Latest,
    };
    let query = [(partition.clone(), query)];
    let mut found = client
        .cluster()
        .list_offsets(query, settings.isolation)
        .await?;
    if let Start::Timestamp(time) = start {
        found = locate(client, settings, found, time).await?;
    }
    Ok(found[partition])
}

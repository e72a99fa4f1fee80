//! Finding the first record at or after a time.

use std::collections::BTreeMap;

use super::message::Assignment;
use super::replay::Replay;
use crate::base::error::Result;
use crate::base::types::{OffsetReset, Start, Stop, TopicPartition};
use crate::client::Client;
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

//! Finds the last markers that a lane left in the topic.

use std::collections::BTreeMap;

use super::frame::Frame;
use super::topic::ShuffleTopic;
use crate::actors::fetch::Replay;
use crate::base::error::Result;
use crate::base::types::Isolation;
use crate::client::Client;

/// The lane's last watermark in each partition that has one.
pub(super) async fn last_watermarks(
    client: &Client,
    topic: &ShuffleTopic,
    lane: u32,
) -> Result<BTreeMap<i32, i64>> {
    let mut settings = Replay::settings(client);
    settings.isolation = Isolation::ReadUncommitted;
    let mut found = BTreeMap::new();
    let replay = Replay::new(client, settings)?.backwards(topic.partitions().collect(), |batch| {
        let partition = batch.partition().partition();
        for frame in batch.iter().filter_map(|r| Frame::decode(r.value()?).ok()) {
            if let Frame::Watermark {
                lane: of,
                watermark,
            } = frame
                && of == lane
            {
                found.insert(partition, watermark);
            }
        }
        Ok(found.contains_key(&partition))
    });
    replay.await.map(|()| found)
}

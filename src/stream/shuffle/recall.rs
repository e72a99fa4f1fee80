//! Finds the last markers that earlier writers left in the topic.

use std::collections::BTreeMap;

use super::frame::Frame;
use super::marker::Marker;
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
    let replay = Replay::new(client, settings)?.backwards(
        topic.partitions().collect(),
        Isolation::ReadUncommitted,
        |batch| {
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
        },
    );
    replay.await.map(|()| found)
}

/// The run of the last marker that was committed in a transaction. Every partition gets the same markers.
pub(super) async fn last_committed_run(
    client: &Client,
    topic: &ShuffleTopic,
) -> Result<Option<u64>> {
    let (first, mut run) = (topic.partitions().take(1).collect(), None);
    let replay = Replay::new(client, Replay::settings(client))?;
    let replay = replay.backwards(first, Isolation::ReadCommitted, |batch| {
        let markers = batch.iter().filter(|_| batch.is_transactional());
        let runs = markers.filter_map(|record| Some(Marker::read(record).ok()?.header?.run));
        run = run.max(runs.max());
        Ok(run.is_some())
    });
    replay.await.map(|()| run)
}

//! Finds the last markers that a lane left in the topic.

use std::collections::BTreeMap;
use std::future::poll_fn;

use super::frame::Frame;
use super::topic::ShuffleTopic;
use crate::actors::fetch::{Assignment, Event, Reader};
use crate::base::error::Result;
use crate::base::types::{Isolation, OffsetReset, Start, Stop};
use crate::client::Client;
use crate::client::cluster::OffsetQuery;

const FIRST_WINDOW: i64 = 1024;

/// The lane's last watermark in each partition that has one. It reads backwards from the end, in
/// windows that grow.
pub(super) async fn last_watermarks(
    client: &Client,
    topic: &ShuffleTopic,
    lane: u32,
) -> Result<BTreeMap<i32, i64>> {
    let offsets = |query| {
        let queries = Vec::from_iter(topic.partitions().map(|partition| (partition, query)));
        client
            .cluster()
            .list_offsets(queries, Isolation::ReadUncommitted)
    };
    let starts = offsets(OffsetQuery::Earliest).await?;
    let mut unread = offsets(OffsetQuery::Latest).await?;

    let mut settings = client.settings().consumer.clone();
    (settings.isolation, settings.offset_reset) =
        (Isolation::ReadUncommitted, OffsetReset::Earliest);
    let mut reader = Reader::new(client, settings)?;
    let (mut found, mut window) = (BTreeMap::new(), FIRST_WINDOW);
    loop {
        unread.retain(|partition, end| {
            !found.contains_key(&partition.partition()) && *end > starts[partition]
        });
        if unread.is_empty() {
            return Ok(found);
        }
        for (partition, end) in &mut unread {
            let start = starts[partition].max(*end - window);
            let range = Assignment::new(Start::Offset(start), Stop::Offset(*end));
            reader.assign(partition.clone(), range);
            *end = start;
        }
        while !reader.is_finished() {
            let Event::Records(batch) = poll_fn(|cx| reader.poll_event(cx)).await? else {
                continue;
            };
            for value in batch.iter().filter_map(|record| record.value()) {
                if let Ok(Frame::Watermark {
                    lane: sender,
                    watermark,
                }) = Frame::decode(value)
                    && sender == lane
                {
                    found.insert(batch.partition().partition(), watermark);
                }
            }
        }
        window = window.saturating_mul(8);
    }
}

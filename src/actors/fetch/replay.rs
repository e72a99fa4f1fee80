//! Reading stretches of partitions to their ends, for the crate's own topics and lookups.

use std::collections::BTreeMap;
use std::future::poll_fn;

use super::event::Event;
use super::message::Assignment;
use super::reader::Reader;
use crate::base::error::Result;
use crate::base::types::{Isolation, Start, Stop, TopicPartition};
use crate::client::Client;
use crate::client::cluster::OffsetQuery;
use crate::config::ConsumerSettings;
use crate::protocol::record::Batch;

const FIRST_WINDOW: i64 = 1024;

pub(crate) struct Replay(Reader);

impl Replay {
    pub fn new(client: &Client, settings: ConsumerSettings) -> Result<Self> {
        Reader::new(client, settings).map(Self)
    }

    /// Defaults, since the application's own might skip records or show aborted ones. Many replays
    /// may run at once, so each gets less memory than a consumer would.
    pub fn settings(client: &Client) -> ConsumerSettings {
        ConsumerSettings {
            buffer_bytes: 12 << 20,
            rack: client.settings().consumer.rack.clone(),
            ..ConsumerSettings::default()
        }
    }

    /// `stretch` must have a stop.
    pub fn add(&mut self, partition: TopicPartition, stretch: Assignment) {
        self.0.assign(partition, stretch);
    }

    pub fn remove(&mut self, partition: &TopicPartition) {
        self.0.remove(partition);
    }

    /// `None` once every stretch is read. That goes by position: the last offset of a stretch may be
    /// a transaction marker, or compacted away.
    pub async fn next(&mut self) -> Result<Option<Batch>> {
        while self.0.assigned().next().is_some() {
            match poll_fn(|cx| self.0.poll_event(cx)).await? {
                Event::Records(batch) => return Ok(Some(batch)),
                Event::End(partition) => self.remove(&partition),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Reads back from the ends of `partitions`, in windows that grow; within a window, batches come
    /// in order. A partition is left after the window in which `is_enough` said so. `ends` says whether
    /// they lie before open transactions, or past them, in which case those are waited for.
    pub async fn backwards(
        mut self,
        partitions: Vec<TopicPartition>,
        ends: Isolation,
        mut is_enough: impl FnMut(&Batch) -> Result<bool>,
    ) -> Result<()> {
        let cluster = self.0.client().cluster().clone();
        let offsets = |query| {
            let queries = Vec::from_iter(partitions.iter().map(|p| (p.clone(), query)));
            cluster.list_offsets(queries, ends)
        };
        let starts = offsets(OffsetQuery::Earliest).await?;
        let mut unread: BTreeMap<_, _> = offsets(OffsetQuery::Latest).await?;
        let mut window = FIRST_WINDOW;
        while !unread.is_empty() {
            for (partition, end) in &mut unread {
                let start = starts[partition].max(*end - window);
                let stretch = Assignment::new(Start::Offset(start), Stop::Offset(*end));
                self.add(partition.clone(), stretch);
                *end = start;
            }
            while let Some(batch) = self.next().await? {
                if is_enough(&batch)? {
                    unread.remove(batch.partition());
                }
            }
            unread.retain(|partition, end| *end > starts[partition]);
            window = window.saturating_mul(8);
        }
        Ok(())
    }
}

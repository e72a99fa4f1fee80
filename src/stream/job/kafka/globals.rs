//! Loading a job's global tables, and following their topics.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::actors::fetch::{Event, ResetCause};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{Isolation, OffsetReset, Start, Stop, TopicPartition};
use crate::client::Client;
use crate::client::cluster::OffsetQuery;
use crate::protocol::record::Batch;
use crate::read::consumer::Consumer;
use crate::stream::job::run::Blueprint;

const LOOK_FOR_PARTITIONS: Duration = Duration::from_secs(5);

pub(super) struct Globals {
    client: Client,
    job: Arc<Blueprint>,
    consumer: Consumer,
    next_look: Instant,
    /// A reset is reported once, so its failure has to stay.
    failure: Option<Error>,
    /// A batch that has been polled, and how many of its records have been applied.
    in_hand: Option<(Batch, usize)>,
}

impl Globals {
    /// `None` if the job has none.
    pub async fn load(client: &Client, job: &Arc<Blueprint>) -> Result<Option<Self>> {
        if job.globals.is_empty() {
            return Ok(None);
        }
        let consumer = Consumer::builder(client).isolation(client.settings().stream_isolation);
        let mut globals = Self {
            client: client.clone(),
            job: job.clone(),
            consumer: consumer.offset_reset(OffsetReset::Earliest).build()?,
            next_look: Instant::now(),
            failure: None,
            in_hand: None,
        };
        globals.add_partitions().await?;
        let ends = Vec::from_iter(
            globals
                .consumer
                .assignment()
                .into_iter()
                .map(|p| (p, OffsetQuery::Latest)),
        );
        // The high watermark: committed rows may lie behind an open transaction.
        let mut ends: BTreeMap<TopicPartition, i64> = client
            .cluster()
            .list_offsets(ends, Isolation::ReadUncommitted)
            .await?;
        loop {
            ends.retain(|partition, end| {
                *end > 0 && globals.consumer.position(partition) < Some(*end)
            });
            if ends.is_empty() {
                return Ok(Some(globals));
            }
            globals.take_one().await?;
        }
    }

    /// Cancel safe.
    pub async fn follow(&mut self) -> Result<Infallible> {
        loop {
            self.take_one().await?;
        }
    }

    async fn take_one(&mut self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.apply().await?;
        let look = self.client.runtime().sleep_until(self.next_look);
        let event = tokio::select! {
            biased;
            () = look => {
                // An outage is waited out by the reader.
                let added = self.add_partitions().await;
                return added.or_else(|error| if error.is_retriable() { Ok(()) } else { Err(error) });
            }
            event = self.consumer.poll() => event?,
        };
        match event {
            Event::Records(batch) => {
                self.in_hand = Some((batch, 0));
                self.apply().await
            }
            Event::Reset {
                partition,
                cause: ResetCause::Recreated,
                ..
            } => {
                let message = format!(
                    "the topic of global table {partition} was deleted and made again; restart the job to load it afresh"
                );
                let error = Error::new(ErrorKind::OffsetOutOfRange, message).at(&partition);
                Err(self.failure.insert(error).clone())
            }
            _ => Ok(()),
        }
    }

    /// A second call carries on from a cancelled one, and fails at the same record as a failed one.
    async fn apply(&mut self) -> Result<()> {
        if let Some((batch, done)) = &mut self.in_hand {
            for record in batch.iter().skip(*done) {
                self.job.update_globals(batch.partition(), record).await?;
                *done += 1;
            }
        }
        self.in_hand = None;
        Ok(())
    }

    async fn add_partitions(&mut self) -> Result<()> {
        self.next_look = Instant::now() + LOOK_FOR_PARTITIONS;
        for global in &self.job.globals {
            let (topic, _interest) = self.client.cluster().fresh_topic(&global.topic).await?;
            let known = self.consumer.assignment();
            for partition in topic
                .topic_partitions()
                .filter(|partition| !known.contains(partition))
            {
                self.consumer
                    .assign(partition, Start::Earliest, Stop::Never);
            }
        }
        Ok(())
    }
}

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
use crate::read::consumer::Consumer;
use crate::stream::job::run::Blueprint;

const LOOK_FOR_PARTITIONS: Duration = Duration::from_secs(5);

pub(super) struct Globals {
    client: Client,
    job: Arc<Blueprint>,
    consumer: Consumer,
    next_look: Instant,
    /// A batch is applied once, so its failure has to stay.
    failure: Option<Error>,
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
        let applied = match event {
            Event::Records(batch) => batch
                .iter()
                .try_for_each(|record| self.job.update_globals(batch.partition(), record)),
            Event::Reset {
                partition,
                cause: ResetCause::Recreated,
                ..
            } => {
                let message = format!(
                    "the topic of global table {partition} was deleted and made again; restart the job to load it afresh"
                );
                Err(Error::new(ErrorKind::OffsetOutOfRange, message).at(&partition))
            }
            _ => Ok(()),
        };
        applied.inspect_err(|error| self.failure = Some(error.clone()))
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

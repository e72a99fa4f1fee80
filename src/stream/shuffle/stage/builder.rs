//! Configuring and starting a writing stage.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Emitter, ShuffleStage, StageStats};
use crate::actors::produce::ProducerBuilder;
use crate::base::error::{Error, Result};
use crate::base::types::{Stop, TopicPartition};
use crate::client::Client;
use crate::read::align::Aligner;
use crate::read::consumer::GroupConsumerBuilder;
use crate::read::time::EventTime;
use crate::stream::shuffle::job::Job;
use crate::stream::shuffle::topic::ShuffleTopic;
use crate::stream::shuffle::writer::ShuffleWriter;
use crate::stream::transform::{Transformer, TransformerBuilder};

/// Configures a [`ShuffleStage`]. It starts from the client's properties, if it was given any.
#[derive(Clone, Debug)]
#[must_use]
pub struct ShuffleStageBuilder {
    transformer: TransformerBuilder,
    topic: ShuffleTopic,
    job_topic: String,
    bounded: bool,
    run: u64,
    flink_readers: bool,
}

impl ShuffleStageBuilder {
    pub(super) fn new(client: &Client, group: String, topic: ShuffleTopic) -> Self {
        Self {
            job_topic: format!("{group}-job"),
            transformer: Transformer::builder(client, group),
            topic,
            bounded: false,
            run: 0,
            flink_readers: false,
        }
        .event_time(EventTime::kafka_timestamp())
    }

    /// The topics to read. Each of their partitions is a lane.
    pub fn topics(self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.consumer(|consumer| consumer.topics(topics))
    }

    /// Where event time comes from, and how far watermarks trail it. Default: Kafka's timestamp, in order.
    pub fn event_time(self, event_time: EventTime) -> Self {
        self.consumer(|consumer| consumer.event_time(event_time))
    }

    /// Holds input partitions that run too far ahead of the slowest under `aligner`.
    pub fn aligner(self, aligner: &Aligner) -> Self {
        self.consumer(|consumer| consumer.aligner(aligner))
    }

    /// Whether to stop at the input's end offsets as of the run's first start, and then finish
    /// every lane. Default false.
    pub fn bounded(mut self, bounded: bool) -> Self {
        self.bounded = bounded;
        self
    }

    /// Default true: records, markers and input offsets share a transaction. Without it a failure
    /// can repeat records, which may then be late.
    pub fn exactly_once(mut self, on: bool) -> Self {
        self.transformer = self.transformer.exactly_once(on);
        self
    }

    /// The time between commits, which is also the time between a lane's watermarks. Default 100 ms.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.transformer = self.transformer.commit_interval(interval);
        self
    }

    /// Begins this run, unless it or a later one has begun. Raise it after rewinding the group, or
    /// to go on from where a bounded run ended. Default 0.
    pub fn run_number(mut self, run: u64) -> Self {
        self.run = run;
        self
    }

    /// See [`ShuffleWriterBuilder::flink_readers`](crate::shuffle::ShuffleWriterBuilder::flink_readers).
    pub fn flink_readers(mut self, flink_readers: bool) -> Self {
        self.flink_readers = flink_readers;
        self
    }

    /// Where the copies agree on their run, lanes and stop offsets. Default: the group's id and `-job`.
    pub fn job_topic(mut self, name: impl Into<String>) -> Self {
        self.job_topic = name.into();
        self
    }

    /// Configures the reading side further. A `pattern` or a `stop` has no place here.
    pub fn consumer(
        mut self,
        configure: impl FnOnce(GroupConsumerBuilder) -> GroupConsumerBuilder,
    ) -> Self {
        self.transformer = self.transformer.consumer(configure);
        self
    }

    /// Configures the writing side.
    pub fn producer(mut self, configure: impl FnOnce(ProducerBuilder) -> ProducerBuilder) -> Self {
        self.transformer = self.transformer.producer(configure);
        self
    }

    /// Creates or checks the shuffle topic and the job topic, and agrees on the plan with the other copies.
    ///
    /// # Cancel safety
    /// The topics may be created, and the run begun, even so.
    pub async fn build(self) -> Result<ShuffleStage> {
        let input = &self.transformer.consumer;
        if input.topics.is_empty() {
            return Err(Error::config("a shuffle stage needs `topics` to read"));
        }
        let (client, group_id) = (input.client.clone(), input.group_id.clone());
        let job = Job {
            client: client.clone(),
            log: TopicPartition::new(self.job_topic, 0),
            replication: self.topic.replication,
            inputs: input.topics.clone(),
            bounded: self.bounded,
            run: self.run,
        };
        // A partition added after a bounded run began is no part of it.
        let stop = if self.bounded {
            Stop::Offset(0)
        } else {
            Stop::Never
        };
        let transformer = self
            .transformer
            .producer(|producer| producer.stop_on_failure(true));
        let transformer =
            transformer.consumer(|consumer| consumer.stop(stop).explicit_marks(false));
        let mut transformer = transformer.build().await?;
        let plan = job.agree().await?;
        let stops = plan
            .lanes
            .iter()
            .filter_map(|(input, stop)| Some((input.clone(), Stop::Offset((*stop)?))));
        transformer.stop_at(stops);

        let writer = ShuffleWriter::builder(&client, self.topic.clone(), plan.lanes.len() as u32)
            .producer(transformer.producer())
            .run_number(plan.run)
            .flink_readers(self.flink_readers);
        Ok(ShuffleStage {
            writer: writer.build().await?,
            transformer,
            group_id,
            job,
            plan,
            lanes: BTreeMap::new(),
            emitter: Emitter::new(self.topic),
            counts: StageStats::default(),
            uncommitted: StageStats::default(),
            mid_step: false,
            others: None,
        })
    }
}

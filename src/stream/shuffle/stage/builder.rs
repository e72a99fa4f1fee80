//! Configuring and starting a writing stage.

use super::ShuffleStage;
use super::emitter::Emitter;
use super::routing::Router;
use crate::base::error::{Error, Result};
use crate::client::Client;
use crate::read::align::Aligner;
use crate::read::time::EventTime;
use crate::stream::engine::{EngineSettings, engine_setters};
use crate::stream::shuffle::lanes::LaneSettings;
use crate::stream::shuffle::topic::ShuffleTopic;

const REMEDY: &str = "begin a new run by raising `run_number`, or start the job under a new name with a new shuffle topic";

/// Configures a [`ShuffleStage`]. It starts from the client's properties, if it was given any.
#[derive(Clone, Debug)]
#[must_use]
pub struct ShuffleStageBuilder {
    engine: EngineSettings,
    topic: ShuffleTopic,
    lanes: LaneSettings,
}

impl ShuffleStage {
    /// Starts configuring a stage that is a member of `group` and writes to `topic`.
    pub fn builder(
        client: &Client,
        group: impl Into<String>,
        topic: ShuffleTopic,
    ) -> ShuffleStageBuilder {
        let group = group.into();
        ShuffleStageBuilder {
            lanes: LaneSettings::new(&group, vec![topic.clone()], REMEDY.into()),
            engine: EngineSettings::new(client, group),
            topic,
        }
        .event_time(EventTime::kafka_timestamp())
    }
}

impl ShuffleStageBuilder {
    engine_setters!(job);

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
        self.lanes.bounded = bounded;
        self
    }

    /// Begins this run, unless it or a later one has begun. Raise it after rewinding the group, or
    /// to go on from where a bounded run ended. Default 0.
    pub fn run_number(mut self, run: u64) -> Self {
        self.lanes.run = run;
        self
    }

    /// See [`ShuffleWriterBuilder::flink_readers`](crate::shuffle::ShuffleWriterBuilder::flink_readers).
    pub fn flink_readers(mut self, flink_readers: bool) -> Self {
        self.lanes.flink_readers = flink_readers;
        self
    }

    /// Where the copies agree on their run, lanes and stop offsets. Default: the group's id and `-job`.
    /// If this is set, the positions topic is this name and `-positions`.
    pub fn job_topic(mut self, name: impl Into<String>) -> Self {
        self.lanes.job_topic = name.into();
        self.lanes.positions_topic = format!("{}-positions", self.lanes.job_topic);
        self
    }

    /// Creates or checks the shuffle topic, the job topic and the positions topic, and agrees on the
    /// plan with the other copies.
    ///
    /// # Cancel safety
    /// The topics may be created, and the run begun, even so.
    pub async fn build(self) -> Result<ShuffleStage> {
        let input = &self.engine.consumer;
        if input.topics.is_empty() {
            return Err(Error::config("a shuffle stage needs `topics` to read"));
        }
        let event_time = input.time.event_time.as_ref();
        let drops_far_future = event_time.is_some_and(EventTime::refuses_far_future);
        let (engine, lanes) = self.lanes.start(self.engine).await?;
        let router = Router::new(lanes, Emitter::new(self.topic), drops_far_future);
        Ok(ShuffleStage { engine, router })
    }
}

//! Configuring and starting a writing stage.

use std::sync::Arc;

use super::ShuffleStage;
use super::lanes::Lanes;
use crate::actors::admin::Admin;
use crate::base::error::{Error, Result};
use crate::base::types::{Checkpoint, Stop, TopicPartition};
use crate::client::Client;
use crate::read::align::Aligner;
use crate::read::time::EventTime;
use crate::stream::engine::{
    Agreement, Engine, EngineSettings, Goal, JobNeeds, MovePolicy, Plan, engine_setters,
};
use crate::stream::shuffle::marker::MAX_LANES;
use crate::stream::shuffle::outbox::Promise;
use crate::stream::shuffle::recall::last_committed_run;
use crate::stream::shuffle::topic::ShuffleTopic;
use crate::stream::shuffle::writer::ShuffleWriter;

/// Configures a [`ShuffleStage`]. It starts from the client's properties, if it was given any.
#[derive(Clone, Debug)]
#[must_use]
pub struct ShuffleStageBuilder {
    engine: EngineSettings,
    topic: ShuffleTopic,
    job_topic: String,
    positions_topic: String,
    bounded: bool,
    run: u64,
    flink_readers: bool,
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
            job_topic: format!("{group}-job"),
            positions_topic: format!("{group}-positions"),
            engine: EngineSettings::new(client, group),
            topic,
            bounded: false,
            run: 0,
            flink_readers: false,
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
        self.bounded = bounded;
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
    /// If this is set, the positions topic is this name and `-positions`.
    pub fn job_topic(mut self, name: impl Into<String>) -> Self {
        self.job_topic = name.into();
        self.positions_topic = format!("{}-positions", self.job_topic);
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
        let agreement = Agreement {
            client: input.client.clone(),
            log: TopicPartition::new(&*self.job_topic, 0),
            replication: self.topic.replication,
            inputs: input.topics.clone(),
            bounded: self.bounded,
            isolation: input.settings.isolation,
            run: self.run,
            most_lanes: MAX_LANES as usize,
        };
        let plan = agreement.agree().await?;
        let run = plan.run;
        let is_of_earlier_run = move |at: &Checkpoint| {
            Promise::parse(at.metadata()).map_or(0, |(saved, _)| saved) < run
        };
        let needs = JobNeeds {
            positions_topic: self.positions_topic.clone(),
            replication: self.topic.replication,
            moves: MovePolicy {
                allows: Box::new(is_of_earlier_run),
                remedy: "raise `run_number`",
            },
            cuts_batches: false,
        };
        // A partition added after a bounded run began is no part of it.
        let stop = if self.bounded {
            Stop::Offset(0)
        } else {
            Stop::Never
        };
        let Self {
            engine,
            topic,
            flink_readers,
            ..
        } = self
            .producer(|producer| producer.stop_on_failure(true))
            .consumer(|consumer| consumer.stop(stop));
        let event_time = engine.consumer.time.event_time.as_ref();
        let drops_far_future = event_time.is_some_and(EventTime::refuses_far_future);
        let mut engine = Engine::start(engine, Some(needs)).await?;
        if plan.is_bounded() {
            let done = Promise::DONE.save(plan.run);
            engine.feed.stop_at(plan.stops());
            engine.set_goal(Goal {
                partitions: plan.inputs(),
                is_done: Arc::new(move |_, at| at.metadata() == done),
                is_input: |_| true,
                remedy: "begin a new run by raising `run_number`, or start the job under a new name with a new shuffle topic",
            });
        }
        let writer = ShuffleWriter::builder(&agreement.client, topic, plan.lanes.len() as u32)
            .producer(engine.producer())
            .run_number(plan.run)
            .flink_readers(flink_readers);
        let writer = writer.build().await?;
        refuse_second_pass(&mut engine, &writer.topic, &plan).await?;
        let lanes = Lanes::new(agreement, plan, writer, drops_far_future);
        Ok(ShuffleStage { engine, lanes })
    }
}

/// A stage that has lost all record of its position would write its input into the same run again.
/// The engine is borrowed exclusively because a shared borrow would not be `Send`.
async fn refuse_second_pass(engine: &mut Engine, topic: &ShuffleTopic, plan: &Plan) -> Result<()> {
    let client = engine.feed.client().clone();
    let group = engine.feed.group_id().unwrap_or_default().to_owned();
    if !Admin::new(&client).group_offsets(&group).await?.is_empty() {
        return Ok(());
    }
    let Some(run) = last_committed_run(&client, topic)
        .await?
        .filter(|run| *run >= plan.run)
    else {
        return Ok(());
    };
    // Positions are read second: they were committed together with that marker. If they are refused,
    // there are some, and `run` reports it.
    let starts = engine.feed.starts_of(plan.inputs());
    if !starts.await.is_ok_and(|starts| starts.placed().is_empty()) {
        return Ok(());
    }
    Err(Error::config(format!(
        "shuffle topic `{}` holds run {run}, and group `{group}` has no offsets to say what input that covers; \
         set the group's offsets, use a new shuffle topic, or raise `run_number` to write the input again",
        topic.name(),
    )))
}

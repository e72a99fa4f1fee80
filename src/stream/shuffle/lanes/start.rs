//! Agreeing on a stage's lanes with its other copies, and starting its engine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::{FlinkInputs, Lanes, job_topic_id};
use crate::actors::admin::Admin;
use crate::base::error::{Error, Result};
use crate::base::types::{Checkpoint, OffsetReset, Stop, TopicPartition};
use crate::stream::engine::{Agreement, Engine, EngineSettings, Goal, JobNeeds, MovePolicy, Plan};
use crate::stream::shuffle::announcer::Announcer;
use crate::stream::shuffle::marker::MAX_LANES;
use crate::stream::shuffle::outbox::Promise;
use crate::stream::shuffle::recall::last_committed_run;
use crate::stream::shuffle::topic::ShuffleTopic;
use crate::stream::shuffle::writer::ShuffleWriter;

#[derive(Clone, Debug)]
pub(crate) struct LaneSettings {
    /// With equally many partitions.
    pub shuffles: Vec<ShuffleTopic>,
    pub job_topic: String,
    pub positions_topic: String,
    pub replication: Option<i16>,
    pub bounded: bool,
    pub run: u64,
    pub flink_readers: bool,
    /// The inputs that are shuffles of Flink's, each with its count of lanes.
    pub flink_inputs: BTreeMap<Arc<str>, u32>,
    /// How to start again, from other input or with other settings.
    pub remedy: String,
}

impl LaneSettings {
    pub fn new(group: &str, shuffles: Vec<ShuffleTopic>, remedy: String) -> Self {
        Self {
            replication: shuffles.first().and_then(|topic| topic.replication),
            shuffles,
            job_topic: format!("{group}-job"),
            positions_topic: format!("{group}-positions"),
            bounded: false,
            run: 0,
            flink_readers: false,
            flink_inputs: BTreeMap::new(),
            remedy,
        }
    }

    /// Creates or checks the shuffles, the job topic and the positions topic.
    pub async fn start(self, mut settings: EngineSettings) -> Result<(Engine, Lanes)> {
        let (input, remedy) = (&settings.consumer, self.remedy);
        let agreement = Agreement {
            client: input.client.clone(),
            log: TopicPartition::new(&*self.job_topic, 0),
            replication: self.replication,
            inputs: input.topics.clone(),
            bounded: self.bounded,
            isolation: input.settings.isolation,
            run: self.run,
            most_lanes: MAX_LANES as usize,
            remedy: remedy.clone(),
        };
        let plan = agreement.agree().await?;
        let job_topic = job_topic_id(&agreement).await?;
        let run = plan.run;
        let is_of_earlier_run = move |at: &Checkpoint| {
            Promise::parse(at.metadata()).map_or(0, |(saved, _)| saved) < run
        };
        let needs = JobNeeds {
            positions_topic: self.positions_topic,
            replication: self.replication,
            moves: MovePolicy {
                allows: Box::new(is_of_earlier_run),
                remedy: remedy.clone(),
            },
            cuts_batches: false,
        };
        // A partition added after a bounded run began is no part of it.
        let stop = match self.bounded {
            true => Stop::Offset(0),
            false => Stop::Never,
        };
        settings.producer = settings.producer.stop_on_failure(true);
        settings.consumer = settings.consumer.stop(stop);
        let mut engine = Engine::start(settings, Some(needs)).await?;
        if plan.is_bounded() {
            let done = Promise::DONE.save(run);
            engine.feed.stop_at(plan.stops());
            engine.set_goal(Goal {
                partitions: plan.inputs(),
                is_done: Arc::new(move |_, at| at.metadata() == done),
                is_input: |_| true,
                remedy: remedy.clone(),
            });
        }
        let mut writers = Vec::new();
        for topic in self.shuffles {
            let writer = ShuffleWriter::builder(&agreement.client, topic, plan.lanes.len() as u32)
                .producer(engine.producer())
                .run_number(run)
                .flink_readers(self.flink_readers);
            let writer = writer.build().await?;
            refuse_second_pass(&mut engine, &writer.topic, &plan, &remedy).await?;
            writers.push(writer);
        }
        let added_from = match engine.feed.settings().offset_reset {
            OffsetReset::Earliest => usize::MAX,
            _ => agreement.first_lanes(run).await?,
        };
        let lanes = Lanes {
            flink: FlinkInputs::new(self.flink_inputs),
            job_topic,
            added_from,
            plan,
            held: BTreeMap::new(),
            announcer: Announcer::new(writers),
            agreement,
            opening: None,
            growth: None,
            refreshed: Instant::now(),
        };
        Ok((engine, lanes))
    }
}

/// A stage that has lost all record of its position would write its input into the same run again.
/// The engine is borrowed exclusively because a shared borrow would not be `Send`.
async fn refuse_second_pass(
    engine: &mut Engine,
    topic: &ShuffleTopic,
    plan: &Plan,
    remedy: &str,
) -> Result<()> {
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
         set the group's offsets, or to write the input again, {remedy}",
        topic.name(),
    )))
}

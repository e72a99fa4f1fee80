//! One lane for each input partition that a stage holds, in each shuffle that it writes.

mod flink;
mod growth;
mod start;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use self::flink::FlinkInputs;
pub(crate) use self::flink::Rises;
use self::growth::{await_current_plan, current_plan};
pub(crate) use self::start::LaneSettings;
use super::announcer::Announcer;
use super::marker::LaneState;
use super::merge::Merge;
use super::outbox::Promise;
use super::writer::saved_promise;
use crate::actors::admin::Admin;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Task;
use crate::base::types::{Start, TopicPartition};
use crate::read::time::{Activity, END_OF_TIME, NO_WATERMARK};
use crate::stream::engine::{Agreement, Engine, Plan, outlived};

const REFRESH_EVERY: Duration = Duration::from_secs(5);

/// A plan that covers some new inputs, and what their lanes last told Flink.
type Opening = (Plan, BTreeMap<u32, BTreeMap<i32, i64>>);

pub(crate) struct Lanes {
    pub plan: Plan,
    pub held: BTreeMap<TopicPartition, u32>,
    pub announcer: Announcer,
    pub flink: FlinkInputs,
    agreement: Agreement,
    /// Its id when this copy started.
    job_topic: Option<[u8; 16]>,
    /// Lanes from this one on are newer than the run, and would not be read whole under `offset_reset`.
    added_from: usize,
    opening: Option<Task<Result<Opening>>>,
    growth: Option<Task<Result<Option<Plan>>>>,
    refreshed: Instant,
}

impl Lanes {
    pub async fn open(&mut self, engine: &mut Engine, inputs: &[TopicPartition]) -> Result<()> {
        let opening = self.opening.get_or_insert_with(|| {
            let (agreement, writer) = (
                self.agreement.clone(),
                self.announcer.writers.first().cloned(),
            );
            let (mut plan, inputs) = (self.plan.clone(), inputs.to_vec());
            let (job_topic, group) = (self.job_topic, engine.feed.group_id());
            let group = group.unwrap_or_default().to_owned();
            engine.feed.client().runtime().spawn(async move {
                // Another topic has another plan, with other lanes or stops.
                let ids = job_topic_id(&agreement).await?.zip(job_topic);
                if ids.is_some_and(|(now, before)| now != before) {
                    return Err(outlived(&group));
                }
                if !plan.is_bounded() && inputs.iter().any(|input| plan.lane_of(input).is_none()) {
                    plan = agreement.agree().await?;
                } else if !plan.is_bounded() && writer.is_some() {
                    // The saved watermarks are about to be announced.
                    plan = await_current_plan(&agreement, plan).await?;
                }
                let mut recalled = BTreeMap::new();
                if let Some(writer) = writer {
                    for lane in inputs.iter().filter_map(|input| plan.lane_of(input)) {
                        recalled.insert(lane, writer.recall(lane).await?);
                    }
                }
                Ok((plan, recalled))
            })
        });
        let opened = opening.await.flatten();
        self.opening = None;
        let (plan, mut recalled) = opened?;
        self.adopt(engine, plan)?;
        let outbox = &mut self.announcer.outbox;
        for input in inputs {
            // A partition added after a bounded run began is no part of it.
            let Some(lane) = self.plan.lane_of(input) else {
                continue;
            };
            let committed = engine.feed.progress.committed(input);
            if committed.is_none() && lane as usize >= self.added_from {
                engine.feed.seek(input, Start::Earliest)?;
            }
            let name = format_args!("the lane that reads {input}");
            let saved = saved_promise(name, self.plan.run, committed.as_ref())?;
            outbox.open(lane, saved, recalled.remove(&lane).unwrap_or_default());
            // Idleness has to be proved again.
            outbox.update(lane, NO_WATERMARK, LaneState::Active);
            if saved != Promise::DONE {
                engine.feed.restore_watermark(input, saved.watermark);
            }
            if self.flink.open(input, committed.as_ref()) && saved == Promise::DONE {
                engine.feed.report_watermark(input, END_OF_TIME);
            }
            self.held.insert(input.clone(), lane);
        }
        Ok(())
    }

    fn adopt(&mut self, engine: &Engine, plan: Plan) -> Result<()> {
        if plan.run != self.plan.run {
            let message = format!(
                "other copies in group `{}` have begun run {}; restart this one to join it",
                engine.feed.group_id().unwrap_or_default(),
                plan.run
            );
            return Err(Error::new(ErrorKind::Fenced, message).fatal());
        }
        // Readers go by the highest count that they have seen.
        self.announcer.outbox.header.lanes = plan.lanes.len() as u32;
        self.plan = plan;
        Ok(())
    }

    /// Whether the plan is known to cover every input partition. A second call carries on from a cancelled one.
    async fn check_growth(&mut self, engine: &mut Engine) -> Result<bool> {
        if self.plan.is_bounded()
            || self.announcer.writers.is_empty()
            || !self.announcer.outbox.has_risen()
        {
            return Ok(true);
        }
        let check = self.growth.get_or_insert_with(|| {
            let (agreement, plan) = (self.agreement.clone(), self.plan.clone());
            engine
                .feed
                .client()
                .runtime()
                .spawn(async move { current_plan(&agreement, plan).await })
        });
        let checked = check.await.flatten();
        self.growth = None;
        checked?.map_or(Ok(false), |plan| self.adopt(engine, plan).map(|()| true))
    }

    pub fn close(&mut self, inputs: &[TopicPartition]) {
        let lanes = inputs.iter().filter_map(|input| self.held.remove(input));
        lanes.for_each(|lane| self.announcer.close(lane));
        self.flink.retain(|input| !inputs.contains(input));
    }

    /// After an abort.
    pub fn clear(&mut self) {
        self.held.clear();
        self.announcer.clear();
        self.flink.retain(|_| false);
        (self.opening, self.growth) = (None, None);
    }

    /// Comes before an input's records, and gives its lane's watermark; `None` if it has no lane. One
    /// that was idle needs no marker first: readers see that its input has gone on.
    pub async fn enter(&mut self, input: &TopicPartition) -> Result<Option<i64>> {
        let Some(&lane) = self.held.get(input) else {
            return Ok(None);
        };
        if !self.announcer.outbox.is_introduced(lane) {
            self.announcer.outbox.introduce();
        }
        self.announcer.send().await?;
        Ok(Some(self.announcer.outbox.promise(lane).watermark))
    }

    /// All that came of the input's delivered records has been sent.
    pub fn catch_up(&mut self, engine: &Engine, input: &TopicPartition) {
        if let Some(progress) = engine.feed.time_progress(input) {
            self.advance(input, progress.watermark);
        }
    }

    /// The input's records up to `watermark` are sent before the next marker is.
    pub fn advance(&mut self, input: &TopicPartition, watermark: i64) {
        if let Some(lane) = self.held.get(input) {
            self.announcer.advance(*lane, watermark);
        }
    }

    /// Announces the lanes, and saves them with their inputs' positions. All records must have been
    /// sent. Held lanes announce like any other, or they would stall the readers.
    pub async fn prepare(&mut self, engine: &mut Engine) -> Result<()> {
        for input in self.flink.ended() {
            engine.feed.report_watermark(input, END_OF_TIME);
        }
        let feed = &engine.feed;
        for (input, &lane) in &self.held {
            if let Some(progress) = feed.time_progress(input) {
                let state = match (progress.activity, feed.idle_at(input)) {
                    (Activity::Done, _) => LaneState::Done,
                    (_, Some(offset)) => LaneState::IdleAt(input.clone(), offset),
                    (_, None) => LaneState::Active,
                };
                self.announcer
                    .outbox
                    .update(lane, progress.watermark, state);
            }
        }
        // The group's leader assigns a new partition when its own metadata shows it.
        if !self.plan.is_bounded() && self.refreshed.elapsed() >= REFRESH_EVERY {
            self.refreshed = Instant::now();
            feed.client().cluster().refresh();
        }
        // A marker is fenced only through the offsets beside it, so it waits until there is one.
        let is_fenced = (self.held.keys()).any(|input| feed.progress.processed(input).is_some());
        if is_fenced
            && self.announcer.is_due(engine.cycle().is_closing())
            && self.check_growth(engine).await?
        {
            self.announcer
                .announce(|| Merge::always_fits(&self.plan.inputs()));
        }
        let sent = self.announcer.send().await;
        engine.absorb(sent)?;
        for (input, lane) in &self.held {
            if let Some(processed) = engine.feed.progress.processed(input) {
                let promise = self.announcer.outbox.saved(*lane);
                let flink = self.flink.save(input, processed.offset());
                let saved = promise.save_with(self.plan.run, flink.as_deref());
                engine.mark(input, processed.with_metadata(saved))?;
            }
        }
        Ok(())
    }

    pub fn has_ended(&self) -> bool {
        self.announcer.outbox.has_ended()
    }
}

/// `None` if the broker that is asked does not know the topic, or gives topics no ids.
async fn job_topic_id(agreement: &Agreement) -> Result<Option<[u8; 16]>> {
    let (client, admin) = (&agreement.client, Admin::new(&agreement.client));
    let look = || admin.look_up(agreement.log.topic());
    Ok(client
        .cluster()
        .insist(look)
        .await?
        .and_then(|topic| topic.id()))
}

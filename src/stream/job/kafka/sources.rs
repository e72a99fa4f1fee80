//! A job's part in the commits of its sources: the steps up to the first shuffle, and the lanes.

use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use crate::actors::fetch::Event;
use crate::base::clock::epoch_millis;
use crate::base::error::{Error, Result};
use crate::base::types::TopicPartition;
use crate::protocol::record::Batch;
use crate::read::time::Activity;
use crate::stream::engine::{Engine, Participant, Staged};
use crate::stream::job::run::{Blueprint, Host, Intake, Local, Scope};
use crate::stream::job::stats::JobMonitor;
use crate::stream::shuffle::Lanes;
use crate::stream::task::Store;

const SEND_AT_BYTES: usize = 64 << 10;
const STALL_WARNING: Duration = Duration::from_secs(20);

pub(super) struct Sources {
    job: Arc<Blueprint>,
    lanes: Lanes,
    local: Local,
    output: Output,
    monitor: JobMonitor,
    max_future: Option<Duration>,
    /// The batch in hand, and how many of its records have been read.
    intake: Option<(Intake, usize)>,
    /// Whether a quiet partition stops the job's results.
    pub can_stall: bool,
    /// The lowest watermark, its partition, and since when that is quiet unless it has been reported.
    stall: Option<(i64, TopicPartition, Option<Instant>)>,
}

#[derive(Default)]
struct Output(Staged);

impl Participant for Sources {
    async fn assign(&mut self, engine: &mut Engine, inputs: &[TopicPartition]) -> Result<()> {
        self.lanes.open(engine, inputs).await
    }

    fn release(&mut self, _: &mut Engine, inputs: &[TopicPartition]) -> Result<()> {
        self.lanes.close(inputs);
        Ok(())
    }

    async fn input(&mut self, engine: &mut Engine, event: &Event) -> Result<()> {
        let Event::Records(batch) = event else {
            return Ok(());
        };
        let sent = self.forward(engine, batch).await;
        self.intake = None;
        engine.absorb(sent)
    }

    fn work(&mut self, _: &mut Engine, cx: &mut task::Context<'_>) -> Result<()> {
        match self.scope().poll_calls(true, cx) {
            Poll::Ready(polled) => polled,
            Poll::Pending => Ok(()),
        }
    }

    /// Only here do the lanes hear of their watermarks, since until now calls may have been under way.
    async fn prepare(&mut self, engine: &mut Engine) -> Result<()> {
        self.scope().drain().await?;
        let sent = self.send(engine).await;
        if sent.is_err() {
            return engine.absorb(sent);
        }
        self.report_stall(engine);
        self.lanes.prepare(engine).await
    }

    fn settle(&mut self, _: &mut Engine, committed: bool) -> Result<()> {
        if committed {
            self.monitor.counts.lock().absorb(&mut self.local.counts);
        } else {
            self.lanes.clear();
            self.output.0.clear();
            (self.local, self.intake) = (Local::default(), None);
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.lanes.has_ended()
    }
}

impl Sources {
    pub fn new(
        job: &Arc<Blueprint>,
        lanes: Lanes,
        monitor: &JobMonitor,
        max_future: Option<Duration>,
    ) -> Self {
        Self {
            job: job.clone(),
            lanes,
            local: Local::default(),
            output: Output::default(),
            monitor: monitor.clone(),
            max_future,
            intake: None,
            can_stall: false,
            stall: None,
        }
    }

    pub fn run_number(&self) -> u64 {
        self.lanes.plan.run
    }

    fn scope(&mut self) -> Scope<'_> {
        Scope {
            rules: &self.job.rules,
            local: &mut self.local,
            host: &mut self.output,
        }
    }

    /// A second call carries on from a cancelled one.
    async fn forward(&mut self, engine: &mut Engine, batch: &Batch) -> Result<()> {
        let (job, partition) = (self.job.clone(), batch.partition());
        let inlet = job
            .inlets
            .iter()
            .find(|inlet| *inlet.topic == *partition.topic());
        let (Some(inlet), Some(_)) = (inlet, self.lanes.enter(partition).await?) else {
            return Ok(());
        };
        let watermark = engine
            .feed
            .time_progress(partition)
            .map_or(i64::MIN, |at| at.watermark);
        let begin = || {
            (
                Intake::new(
                    inlet,
                    partition.partition(),
                    watermark,
                    self.max_future,
                    epoch_millis(),
                ),
                0,
            )
        };
        let mut records = batch
            .iter()
            .skip(self.intake.get_or_insert_with(begin).1)
            .peekable();
        loop {
            self.scope().relieve().await?;
            self.send(engine).await?;
            let (Some((intake, done)), Some(_)) = (&mut self.intake, records.peek()) else {
                break;
            };
            let (rules, local, host) = (&job.rules, &mut self.local, &mut self.output);
            for record in records.by_ref() {
                *done += 1;
                intake.read(inlet, record, &mut Scope { rules, local, host })?;
                if local.is_congested || host.0.size() >= SEND_AT_BYTES {
                    break;
                }
            }
        }
        // Records with no believable time must not keep a partition from going idle.
        if let Some((intake, _)) = self.intake.take().filter(|(intake, _)| intake.has_time) {
            engine.feed.report_watermark(partition, intake.watermark);
        }
        Ok(())
    }

    async fn send(&mut self, engine: &mut Engine) -> Result<()> {
        let (size, records) = (self.output.0.size(), self.output.0.len());
        self.output.0.send(engine).await?;
        engine.count(size);
        self.lanes.announcer.count(records as u64);
        Ok(())
    }

    /// A job that waits for a quiet partition looks just like one that is broken.
    fn report_stall(&mut self, engine: &Engine) {
        if !self.can_stall || self.lanes.plan.lanes.len() < 2 {
            return;
        }
        let active = self.lanes.held.keys().filter_map(|input| {
            let time = engine
                .feed
                .time_progress(input)
                .filter(|time| time.activity == Activity::Active)?;
            Some((time.watermark, input))
        });
        let slowest = active
            .min()
            .filter(|(_, input)| engine.feed.status(input).is_some_and(|at| at.caught_up));
        match (slowest, &mut self.stall) {
            (Some((watermark, input)), Some((old, partition, since)))
                if (watermark, input) == (*old, partition) =>
            {
                if since
                    .take_if(|since| since.elapsed() >= STALL_WARNING)
                    .is_some()
                {
                    tracing::warn!(%partition, "event time waits for this partition, which has been quiet for {STALL_WARNING:?}; set `Job::idle_timeout` to let time pass it");
                }
            }
            (slowest, stall) => {
                *stall = slowest
                    .map(|(watermark, input)| (watermark, input.clone(), Some(Instant::now())))
            }
        }
    }
}

impl Host for Output {
    fn task(&self) -> Option<i32> {
        None
    }

    fn store(&mut self, _: usize) -> Result<Store<'_>> {
        Err(Error::usage("only a step after a shuffle has a store"))
    }

    fn output(&mut self) -> &mut Staged {
        &mut self.0
    }

    fn should_yield(&mut self) -> bool {
        false
    }

    fn wall_clock(&self) -> i64 {
        epoch_millis()
    }
}

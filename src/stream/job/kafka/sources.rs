//! A job's part in the commits of its sources: the steps up to the first shuffle, and the lanes.

use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use super::host::Output;
use super::relay::{Part, Relay};
use crate::actors::fetch::Event;
use crate::base::clock::epoch_millis;
use crate::base::error::{Cure, Result};
use crate::base::types::TopicPartition;
use crate::protocol::record::Batch;
use crate::read::time::Activity;
use crate::stream::engine::{Engine, Participant, Workers};
use crate::stream::job::run::{Blueprint, Intake, Local, Scope};
use crate::stream::job::stats::JobMonitor;
use crate::stream::shuffle::Lanes;

const SEND_AT_BYTES: usize = 64 << 10;
const STALL_WARNING: Duration = Duration::from_secs(20);

pub(super) struct Sources {
    job: Arc<Blueprint>,
    lanes: Lanes,
    local: Local,
    output: Output,
    monitor: JobMonitor,
    max_future: Option<Duration>,
    relay: Relay,
    in_hand: Option<InHand>,
    /// Whether a quiet partition stops the job's results.
    pub can_stall: bool,
    /// The lowest watermark, its partition, and since when that is quiet unless it has been reported.
    stall: Option<(i64, TopicPartition, Option<Instant>)>,
}

/// Where the batch in hand is, for a call that carries on from a cancelled one.
enum InHand {
    /// With its source, and the number of its records that have been read.
    Here(usize, Intake, usize),
    Relayed,
}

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
        self.in_hand = None;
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
        let sent = self.finish(engine).await;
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
            self.relay.clear();
            (self.local, self.in_hand) = (Local::default(), None);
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
        workers: &Workers,
    ) -> Self {
        // Calls are limited for the whole copy, and mostly wait.
        let workers = (!job.sources_call).then(|| workers.clone());
        Self {
            job: job.clone(),
            lanes,
            local: Local::default(),
            output: Output::default(),
            monitor: monitor.clone(),
            max_future,
            relay: Relay::new(job, workers.unwrap_or_default()),
            in_hand: None,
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
        let inlet = (job.inlets.iter()).position(|inlet| *inlet.topic == *partition.topic());
        let (Some(inlet), Some(_)) = (inlet, self.lanes.enter(partition).await?) else {
            return Ok(());
        };
        let more_follow = engine
            .feed
            .status(partition)
            .is_some_and(|at| at.more_follow);
        if self.in_hand.is_none() {
            let time = engine.feed.time_progress(partition);
            let intake = Intake::new(
                &job.inlets[inlet],
                partition.partition(),
                time.map_or(i64::MIN, |at| at.watermark),
                self.max_future,
                epoch_millis(),
            )
            .following(self.lanes.flink.take_markers(batch)?);
            self.in_hand = Some(match self.relay.wants(batch, more_follow) {
                true => {
                    let batch = batch.clone();
                    self.relay.push(Part {
                        inlet,
                        batch,
                        intake,
                    });
                    InHand::Relayed
                }
                false => {
                    self.relay.rest();
                    InHand::Here(inlet, intake, 0)
                }
            });
        }
        match self.in_hand {
            Some(InHand::Relayed) => self.take_relayed(engine, !more_follow).await,
            _ => self.read_here(engine, batch).await,
        }
    }

    async fn read_here(&mut self, engine: &mut Engine, batch: &Batch) -> Result<()> {
        let Some(InHand::Here(.., first)) = self.in_hand else {
            return Ok(());
        };
        let (mut records, mut cure) = (batch.iter().skip(first).peekable(), None::<Cure>);
        loop {
            self.scope().relieve().await?;
            self.send(engine).await?;
            if let Some(cure) = cure.take() {
                cure.await?;
            }
            let (Some(InHand::Here(inlet, intake, done)), Some(_)) =
                (&mut self.in_hand, records.peek())
            else {
                break;
            };
            let (rules, local, host) = (&self.job.rules, &mut self.local, &mut self.output);
            let (inlet, before, began) = (&self.job.inlets[*inlet], *done, Instant::now());
            let scope = &mut Scope { rules, local, host };
            cure = intake.read_many(inlet, &mut records, done, scope, |scope| {
                scope.local.is_congested || scope.host.output().size() >= SEND_AT_BYTES
            })?;
            self.relay.cost.observe(*done - before, began.elapsed());
        }
        // Records with no believable time must not keep a partition from going idle.
        if let Some(InHand::Here(_, intake, _)) = &self.in_hand
            && intake.has_time
        {
            (engine.feed).report_watermark(batch.partition(), intake.watermark);
        }
        Ok(())
    }

    async fn take_relayed(&mut self, engine: &mut Engine, to_the_end: bool) -> Result<()> {
        loop {
            self.send(engine).await?;
            let Some(stretch) = self.relay.next(engine, to_the_end).await? else {
                return Ok(());
            };
            let (rules, local, host) = (&self.job.rules, &mut self.local, &mut self.output);
            let scope = &mut Scope { rules, local, host };
            self.relay.take(stretch, scope, engine, &mut self.lanes);
        }
    }

    /// Sends all that comes of the input so far.
    async fn finish(&mut self, engine: &mut Engine) -> Result<()> {
        self.take_relayed(engine, true).await?;
        self.scope().drain().await?;
        self.send(engine).await
    }

    async fn send(&mut self, engine: &mut Engine) -> Result<()> {
        let (size, records) = (self.output.0.size(), self.output.0.records());
        self.output.0.send(engine).await?;
        engine.count(size);
        self.lanes.announcer.count(records);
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

//! A job that has been checked and can run, and what a task does with its input. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::envelope::{BUNDLE_TRAIL, Envelope, Origin, TRAIL_HEADER, id_of, is_in_range};
use super::inlet::Inlet;
use super::outlet::Outlet;
use super::rules::{BadRecords, Fault, REMEDY, Rules};
use super::scope::{Local, Memory, Scope, unbundle};
use super::stateful::{Due, Site, Stateful, Upstream};
use crate::base::error::{BoxError, Cure, Error, Outside, Result};
use crate::base::types::TopicPartition;
use crate::protocol::record::Record;
use crate::protocol::trace;
use crate::read::time::{END_OF_TIME, NO_WATERMARK};
use crate::stream::task::TimeDomain;

pub(crate) struct Blueprint {
    pub rules: Rules,
    pub inlets: Vec<Inlet>,
    /// In the order of the rules' shuffles.
    pub pipes: Vec<Pipe>,
    pub steps: Vec<Arc<Stateful>>,
    pub globals: Vec<Global>,
    pub openings: Vec<Opening>,
    /// Whether an async step comes before the first shuffle.
    pub sources_call: bool,
}

/// One shuffle topic.
pub(crate) struct Pipe {
    pub name: String,
    /// What its writers' watermarks follow. Empty if the reader of the sources writes it.
    pub upstream: Vec<Upstream>,
    pub outlet: Arc<Outlet<()>>,
    pub key_is_text: bool,
    /// The size and the step of each window step that only counts its records.
    pub counted_in: Vec<[i64; 2]>,
    /// How many steps put its records straight into a queue.
    pub queues: usize,
}

pub(crate) type Apply = Box<dyn Fn(Record<'_>) -> Result<(), BoxError> + Send + Sync>;

/// Gets a sink's codec ready. It does nothing once it has succeeded.
pub(crate) type Opening = Box<dyn Fn() -> Cure + Send + Sync>;

/// A table that every copy holds whole.
pub(crate) struct Global {
    pub topic: String,
    pub apply: Apply,
}

impl Blueprint {
    /// Comes before any record. Cancel safe.
    pub async fn open(&self) -> Result<()> {
        for opening in &self.openings {
            opening().await?;
        }
        Ok(())
    }

    /// For a task that starts, or starts again.
    pub fn local(&self) -> Local {
        let mut local = Local::default();
        local.steps.resize_with(self.steps.len(), Memory::default);
        local
    }

    /// The sources that are shuffles of Flink's, each with its count of lanes.
    pub fn flink_inputs(&self) -> BTreeMap<Arc<str>, u32> {
        let lanes = |inlet: &Inlet| Some((inlet.topic.clone(), inlet.flink_lanes?));
        self.inlets.iter().filter_map(lanes).collect()
    }

    /// Every copy reads a global table, so a bad record of one cannot be a dead letter just once.
    /// A second call carries on from a cancelled one.
    pub async fn update_globals(
        &self,
        partition: &TopicPartition,
        record: Record<'_>,
    ) -> Result<()> {
        let offset = record.offset();
        for global in self
            .globals
            .iter()
            .filter(|global| global.topic == partition.topic())
        {
            match with_cures(|| (global.apply)(record)).await? {
                Ok(()) => {}
                Err(why) if self.rules.bad_records == BadRecords::Fail => {
                    let place = format_args!(
                        "a global table failed on the record at offset {offset} of {partition}"
                    );
                    return Err(Error::application(why)
                        .context(place)
                        .advise(REMEDY)
                        .at_offset(partition, offset));
                }
                Err(why) => {
                    tracing::warn!(%partition, offset, "a global table left out a record: {why}")
                }
            }
        }
        Ok(())
    }

    /// Takes a record of a shuffle, with its time and payload.
    #[inline]
    pub async fn receive(
        &self,
        pipe: usize,
        record: Record<'_>,
        time: i64,
        payload: &[u8],
        scope: &mut Scope<'_>,
    ) -> Result<()> {
        let (topic, task) = (
            self.rules.shuffles[pipe].name(),
            scope.host.task().unwrap_or(0),
        );
        let bare = Envelope::new(time, record.key().unwrap_or_default(), payload);
        let trail = record
            .header(TRAIL_HEADER)
            .and_then(|header| header.value());
        let mut take = |envelope: Option<Envelope<'_>>| {
            let mut envelope = envelope.ok_or_else(|| {
                Error::corrupt(format!(
                    "the record at offset {} of {topic}-{task} is damaged or from a newer release; upgrade, or start again with `handover app reset`",
                    record.offset()
                ))
            })?;
            envelope.origin.get_or_insert_with(|| Origin {
                topic: id_of(topic),
                partition: task,
                offset: record.offset(),
            });
            let _traced = trace::enter(envelope.trace);
            match is_in_range(envelope.time) {
                true => self.pipes[pipe].outlet.push((), &envelope, scope),
                false => scope.judge(topic, &envelope, Err(Fault::late(envelope.time))),
            }
        };
        match trail {
            None => take(Some(bare))?,
            Some(trail) if trail == BUNDLE_TRAIL => unbundle(payload).try_for_each(take)?,
            Some(trail) => take(bare.with_trail(trail))?,
        }
        match scope.local.is_congested {
            true => scope.relieve().await,
            false => Ok(()),
        }
    }

    /// Takes in a watermark of any shuffle or lane.
    pub fn note_time(&self, watermark: i64, local: &mut Local) {
        if watermark != NO_WATERMARK && watermark != END_OF_TIME {
            let disorder = self.inlets.iter().filter_map(|inlet| inlet.disorder).min();
            let time = (watermark + 1).saturating_add(disorder.unwrap_or(0));
            local.latest = local.latest.max(Some(time));
        }
    }

    /// Does what the shuffles' watermarks have made due. False if the host asked for a pause.
    pub async fn advance(&self, watermarks: &[i64], scope: &mut Scope<'_>) -> Result<bool> {
        for watermark in watermarks {
            self.note_time(*watermark, scope.local);
        }
        for step in &self.steps {
            let watermark = lowest(&step.upstream, watermarks, scope.local);
            let mut site = Site { step, scope };
            site.raise_clock(watermark);
            while let Some(due) = site.due()? {
                if site.scope.host.should_yield() {
                    return Ok(false);
                }
                site.perform(due)?;
                if site.scope.local.is_congested {
                    site.scope.relieve().await?;
                }
            }
            site.promise();
        }
        Ok(true)
    }

    /// Fires the timers that the wall clock has made due, until the host asks for a pause.
    pub async fn ring(&self, now: i64, scope: &mut Scope<'_>) -> Result<()> {
        for step in &self.steps {
            let mut site = Site { step, scope };
            while site.next_wall_timer()?.is_some_and(|time| time <= now) {
                if site.scope.host.should_yield() {
                    return Ok(());
                }
                site.perform(Due::Timer(TimeDomain::Wall))?;
                site.scope.relieve().await?;
            }
        }
        Ok(())
    }

    /// Makes the task fit to be committed, and says when it wants a turn with no input.
    pub async fn rest(&self, scope: &mut Scope<'_>) -> Result<Option<i64>> {
        scope.drain().await?;
        let mut alarm = None;
        for step in &self.steps {
            let mut site = Site { step, scope };
            site.save()?;
            let overdue = site.due()?.map(|_| i64::MIN);
            alarm = [alarm, overdue, site.next_wall_timer()?]
                .into_iter()
                .flatten()
                .min();
        }
        Ok(alarm)
    }

    /// The shuffles that tasks write, each with how far this one has come in it.
    pub fn promises(
        &self,
        watermarks: &[i64],
        local: &Local,
    ) -> impl Iterator<Item = (usize, i64)> {
        let written = self
            .pipes
            .iter()
            .enumerate()
            .filter(|(_, pipe)| !pipe.upstream.is_empty());
        written.map(|(index, pipe)| (index, lowest(&pipe.upstream, watermarks, local)))
    }
}

/// Tries again after waiting for whatever a codec lacks, such as a schema. The outer error is that of the wait.
pub(crate) async fn with_cures<T>(
    attempt: impl Fn() -> Result<T, BoxError>,
) -> Result<Result<T, BoxError>> {
    loop {
        let tried = attempt();
        let failure = tried.as_ref().err();
        match failure.and_then(|why| Outside::cure_for(&**why)) {
            Some(cure) => cure.await?,
            None => return Ok(tried),
        }
    }
}

fn lowest(upstream: &[Upstream], watermarks: &[i64], local: &Local) -> i64 {
    let each = upstream.iter().map(|upstream| match *upstream {
        Upstream::Shuffle(index) => watermarks[index],
        Upstream::Stateful(index) => local.steps[index].promise,
    });
    each.min().unwrap_or(END_OF_TIME)
}

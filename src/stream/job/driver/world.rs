//! A model of a job's topics and the lanes of its sources, around the job's real steps.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::worker::{Bench, Commit, Dice, Item, Worker};
use crate::actors::produce::Message;
use crate::base::clock::epoch_millis;
use crate::base::error::{Error, Result};
use crate::base::runtime::block_on;
use crate::base::types::TopicPartition;
use crate::protocol::record::OwnedRecord;
use crate::read::time::{END_OF_TIME, NO_WATERMARK};
use crate::stream::engine::Staged;
use crate::stream::job::run::{Blueprint, Intake, Local, Scope, Stateful};
use crate::stream::job::stats::JobStats;
use crate::stream::task::Entry;

pub(super) struct World {
    pub job: Blueprint,
    pub dice: Dice,
    pub wall_clock: i64,
    pub stats: JobStats,
    max_future: Option<Duration>,
    lanes: Vec<Lane>,
    tasks: Vec<Worker>,
    /// Each output topic's next offset, and what has not been taken.
    outputs: BTreeMap<Arc<str>, (i64, Vec<OwnedRecord>)>,
    sent: u64,
    has_run: bool,
}

/// One partition of a source.
struct Lane {
    inlet: usize,
    partition: TopicPartition,
    end: i64,
    /// What is not committed yet, each with its place among all that was sent.
    unread: VecDeque<(u64, Item)>,
    watermark: i64,
}

impl World {
    pub fn new(job: Blueprint, tasks: u32, max_future: Option<Duration>) -> Self {
        Self {
            tasks: (0..tasks)
                .filter(|_| !job.pipes.is_empty())
                .map(|_| Worker::new(&job))
                .collect(),
            lanes: (job.inlets.iter().enumerate())
                .map(|(index, inlet)| Lane::new(index, &inlet.topic, 0))
                .collect(),
            job,
            dice: Dice::default(),
            wall_clock: epoch_millis(),
            stats: JobStats::default(),
            max_future,
            outputs: BTreeMap::new(),
            sent: 0,
            has_run: false,
        }
    }

    pub fn grow(&mut self, topic: &str, count: i32) -> Result<()> {
        let inlet = self
            .job
            .inlets
            .iter()
            .position(|inlet| *inlet.topic == *topic);
        let inlet =
            inlet.ok_or_else(|| Error::usage(format!("the job has no source `{topic}`")))?;
        if self.has_run || !(1..=4096).contains(&count) {
            return Err(Error::usage(format!(
                "source `{topic}` can get 1 to 4096 partitions, before the job has run"
            )));
        }
        let have = self.lanes.iter().filter(|lane| lane.inlet == inlet).count() as i32;
        self.lanes
            .extend((have..count).map(|number| Lane::new(inlet, topic, number)));
        Ok(())
    }

    pub fn send(&mut self, topic: &str, message: Message<'_>) -> Result<()> {
        let partition = TopicPartition::new(topic, message.chosen_partition().unwrap_or(0));
        let is_global = self.job.globals.iter().any(|global| global.topic == topic);
        let lane = self
            .lanes
            .iter_mut()
            .find(|lane| lane.partition == partition);
        let record = written(
            message,
            &partition,
            lane.as_ref().map_or(0, |lane| lane.end),
            self.wall_clock,
        )?;
        // It waits only for a schema, which a client's own thread fetches.
        block_on(self.job.update_globals(&partition, record.as_record()))?;
        match lane {
            Some(lane) if lane.watermark == END_OF_TIME => {
                Err(Error::usage("the input has been finished"))
            }
            Some(lane) => {
                (self.sent, lane.end) = (self.sent + 1, lane.end + 1);
                lane.unread.push_back((self.sent, Item::Record(record)));
                Ok(())
            }
            None if is_global => Ok(()),
            None if !self.job.inlets.iter().any(|inlet| *inlet.topic == *topic) => {
                let sources = Vec::from_iter(self.job.inlets.iter().map(|inlet| &*inlet.topic));
                Err(Error::usage(format!(
                    "the job has no source `{topic}`; it has `{}`",
                    sources.join("`, `")
                )))
            }
            None => Err(Error::usage(format!(
                "the job does not read {partition}; a source has one partition unless `TestDriver::partitions` gives it more"
            ))),
        }
    }

    pub fn promise(&mut self, watermark: i64) {
        self.sent += 1;
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            lane.unread
                .push_back((self.sent, Item::Marker(index, watermark)));
        }
    }

    pub fn take(&mut self, topic: &str) -> Vec<OwnedRecord> {
        self.outputs
            .get_mut(topic)
            .map(|(_, records)| std::mem::take(records))
            .unwrap_or_default()
    }

    pub fn step(&self, name: &str) -> Result<&Stateful> {
        let step = self.job.steps.iter().find(|step| step.name == name);
        step.map(|step| &**step)
            .ok_or_else(|| Error::usage(format!("the job has no stateful step `{name}`")))
    }

    pub fn entries(&mut self, name: &str) -> Result<Vec<Entry>> {
        let (index, mut entries) = (self.step(name)?.index, Vec::new());
        for task in &mut self.tasks {
            let store = &mut task.stores[index];
            store.abort();
            entries.extend(store.view().iter().collect::<Result<Vec<_>>>()?);
        }
        entries.sort();
        Ok(entries)
    }

    /// Unless shaken, each record goes all the way before the next is read.
    pub async fn settle(&mut self) -> Result<()> {
        self.has_run = true;
        self.job.open().await?;
        loop {
            let tasks =
                (0..self.tasks.len()).filter(|task| self.tasks[*task].has_work(self.wall_clock));
            let lanes = self
                .lanes
                .iter()
                .enumerate()
                .filter_map(|(index, lane)| Some((lane.unread.front()?.0, index)));
            let mut ready = Vec::from_iter(tasks.map(|task| (0, task)).chain(lanes));
            ready.sort_unstable();
            let (lane, commit) = match self.dice.choose(&ready) {
                None => return Ok(()),
                Some((0, task)) => (task, self.run_task(task).await?),
                Some((_, lane)) => (lane, self.run_lane(lane).await?),
            };
            commit.map_or(Ok(()), |commit| self.publish(lane, commit))?;
        }
    }

    /// One transaction, or `None` if it crashes.
    async fn run_lane(&mut self, index: usize) -> Result<Option<Commit>> {
        let Self {
            job,
            dice,
            wall_clock,
            ..
        } = self;
        let (lane, mut local, wall_clock) = (&mut self.lanes[index], Local::default(), *wall_clock);
        let (inlet, count) = (
            &job.inlets[lane.inlet],
            dice.stretch().min(lane.unread.len()),
        );
        let mut bench = Bench {
            task: None,
            stores: &mut [],
            output: Staged::default(),
            dice,
            wall_clock,
        };
        let scope = &mut Scope {
            rules: &job.rules,
            local: &mut local,
            host: &mut bench,
        };
        let mut intake = Intake::new(
            inlet,
            lane.partition.partition(),
            lane.watermark,
            self.max_future,
            wall_clock,
        );
        let mut last = lane.watermark;
        for (_, item) in lane.unread.range(..count) {
            match item {
                Item::Record(record) => {
                    while let Some(cure) = intake.read(inlet, record.as_record(), scope)? {
                        cure.await?;
                    }
                }
                Item::Marker(_, watermark) => intake.watermark = intake.watermark.max(*watermark),
            }
            if intake.watermark != END_OF_TIME {
                last = intake.watermark;
            }
            scope.relieve().await?;
        }
        scope.drain().await?;
        if bench.dice.chance(6) {
            return Ok(None);
        }
        lane.unread.drain(..count);
        let before = std::mem::replace(&mut lane.watermark, intake.watermark);
        let mut rises = vec![before, last, intake.watermark];
        rises.dedup();
        let written = (0..job.pipes.len()).filter(|pipe| job.pipes[*pipe].upstream.is_empty());
        let promises = written.flat_map(|pipe| rises[1..].iter().map(move |rise| (pipe, *rise)));
        Ok(Some(Commit {
            output: bench.output,
            counts: local.counts,
            promises: promises.collect(),
        }))
    }

    async fn run_task(&mut self, index: usize) -> Result<Option<Commit>> {
        let writers = Vec::from_iter(self.job.pipes.iter().map(
            |pipe| match pipe.upstream.is_empty() {
                true => self.lanes.len(),
                false => self.tasks.len(),
            },
        ));
        self.tasks[index]
            .run(
                &self.job,
                index as i32,
                &writers,
                &mut self.dice,
                self.wall_clock,
            )
            .await
    }

    fn publish(&mut self, lane: usize, commit: Commit) -> Result<()> {
        let Commit {
            output,
            mut counts,
            promises,
        } = commit;
        self.stats.absorb(&mut counts);
        for (topic, message) in output.iter() {
            let partition =
                TopicPartition::new(topic.clone(), message.chosen_partition().unwrap_or(0));
            let append = |end: &mut i64| {
                written(
                    message,
                    &partition,
                    std::mem::replace(end, *end + 1),
                    self.wall_clock,
                )
            };
            match self
                .job
                .rules
                .shuffles
                .iter()
                .position(|shuffle| shuffle.name() == &**topic)
            {
                Some(pipe) => {
                    let inbox = &mut self.tasks[partition.partition() as usize].inboxes[pipe];
                    inbox
                        .unread
                        .push_back(Item::Record(append(&mut inbox.end)?));
                }
                None => {
                    let (end, records) = self.outputs.entry(topic.clone()).or_default();
                    records.push(append(end)?);
                }
            }
        }
        for (pipe, watermark) in promises {
            for task in &mut self.tasks {
                task.inboxes[pipe]
                    .unread
                    .push_back(Item::Marker(lane, watermark));
            }
        }
        Ok(())
    }
}

fn written(
    message: Message<'_>,
    partition: &TopicPartition,
    offset: i64,
    now: i64,
) -> Result<OwnedRecord> {
    let record = message.read_back(partition, offset, now);
    record.ok_or_else(|| Error::usage(format!("a record for {partition} is too large")))
}

impl Lane {
    fn new(inlet: usize, topic: &str, partition: i32) -> Self {
        Self {
            inlet,
            partition: TopicPartition::new(topic, partition),
            end: 0,
            unread: VecDeque::new(),
            watermark: NO_WATERMARK,
        }
    }
}

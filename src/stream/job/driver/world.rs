//! A model of a job's topics, lanes, tasks and commits, around the job's real steps.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::actors::produce::Message;
use crate::base::clock::epoch_millis;
use crate::base::error::{Error, Result};
use crate::base::types::TopicPartition;
use crate::protocol::record::OwnedRecord;
use crate::read::time::{END_OF_TIME, NO_WATERMARK};
use crate::stream::engine::Staged;
use crate::stream::job::run::{Blueprint, Host, Intake, Local, Scope, Stateful};
use crate::stream::job::stats::JobStats;
use crate::stream::shuffle::Frame;
use crate::stream::task::{Entry, LooseStore, Store};

pub(super) struct World {
    pub job: Arc<Blueprint>,
    pub dice: Option<Rng>,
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

enum Item {
    Record(OwnedRecord),
    /// A lane and its watermark.
    Marker(usize, i64),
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

/// One task.
struct Worker {
    /// Its partition of each shuffle, from the last commit on.
    inboxes: Vec<Inbox>,
    stores: Vec<LooseStore>,
    /// `None` after a crash.
    local: Option<Local>,
    /// It must go on with its watermarks before it takes a record.
    is_unfinished: bool,
    alarm: Option<i64>,
    /// For each shuffle.
    promised: Vec<i64>,
}

#[derive(Default)]
struct Inbox {
    unread: VecDeque<Item>,
    end: i64,
    lanes: BTreeMap<usize, i64>,
}

struct Bench<'a> {
    task: Option<i32>,
    stores: &'a mut [LooseStore],
    output: Staged,
    dice: Option<Rng>,
    wall_clock: i64,
}

impl World {
    pub fn new(job: Blueprint, tasks: u32, max_future: Option<Duration>) -> Self {
        let worker = |_| Worker {
            inboxes: job.pipes.iter().map(|_| Inbox::default()).collect(),
            stores: job.steps.iter().map(|_| LooseStore::default()).collect(),
            local: None,
            is_unfinished: true,
            alarm: None,
            promised: vec![NO_WATERMARK; job.pipes.len()],
        };
        Self {
            tasks: (0..tasks)
                .filter(|_| !job.pipes.is_empty())
                .map(worker)
                .collect(),
            lanes: (job.inlets.iter().enumerate())
                .map(|(index, inlet)| Lane::new(index, &inlet.topic, 0))
                .collect(),
            job: Arc::new(job),
            dice: None,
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
        self.job.update_globals(&partition, record.as_record())?;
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
            let chosen = self
                .dice
                .as_mut()
                .map_or(ready.first(), |dice| dice.choice(&ready));
            match chosen {
                None => return Ok(()),
                Some(&(0, task)) => self.run_task(task).await?,
                Some(&(_, lane)) => self.run_lane(lane).await?,
            }
        }
    }

    /// True once in so many times, if shaken.
    fn chance(&mut self, times: u8) -> bool {
        self.dice.as_mut().is_some_and(|dice| dice.u8(..times) == 0)
    }

    fn stretch(&mut self) -> usize {
        self.dice.as_mut().map_or(1, |dice| 1 << dice.u8(..5))
    }

    async fn run_lane(&mut self, index: usize) -> Result<()> {
        let (job, count, crashes) = (self.job.clone(), self.stretch(), self.chance(6));
        let (lane, mut local) = (&mut self.lanes[index], Local::default());
        let mut bench = Bench {
            task: None,
            stores: &mut [],
            output: Staged::default(),
            dice: None,
            wall_clock: self.wall_clock,
        };
        let scope = &mut Scope {
            rules: &job.rules,
            local: &mut local,
            host: &mut bench,
        };
        let inlet = &job.inlets[lane.inlet];
        let mut intake = Intake::new(
            inlet,
            lane.partition.partition(),
            lane.watermark,
            self.max_future,
            self.wall_clock,
        );
        for (_, item) in lane.unread.iter().take(count) {
            match item {
                Item::Record(record) => intake.read(inlet, record.as_record(), scope)?,
                Item::Marker(_, watermark) => intake.watermark = intake.watermark.max(*watermark),
            }
            scope.relieve().await?;
        }
        scope.drain().await?;
        if crashes {
            return Ok(());
        }
        lane.unread.drain(..count.min(lane.unread.len()));
        let has_risen = std::mem::replace(&mut lane.watermark, intake.watermark) < intake.watermark;
        let written =
            (0..job.pipes.len()).filter(|pipe| has_risen && job.pipes[*pipe].upstream.is_empty());
        self.commit(
            &bench.output,
            &mut local,
            index,
            written.map(|pipe| (pipe, intake.watermark)),
        )
    }

    async fn run_task(&mut self, index: usize) -> Result<()> {
        let (job, count, crashes, restarts) = (
            self.job.clone(),
            self.stretch(),
            self.chance(6),
            self.chance(6),
        );
        let writers = Vec::from_iter(job.pipes.iter().map(|pipe| match pipe.upstream.is_empty() {
            true => self.lanes.len(),
            false => self.tasks.len(),
        }));
        let (mut dice, wall_clock) = (self.dice.as_mut().map(Rng::fork), self.wall_clock);
        let task = &mut self.tasks[index];
        // Until the commit, the task looks as it would after a crash.
        task.stores.iter_mut().for_each(LooseStore::abort);
        let mut is_unfinished = std::mem::replace(&mut task.is_unfinished, true);
        let mut local = task.local.take().unwrap_or_else(|| job.local());
        let mut places = Vec::from_iter(task.inboxes.iter().map(|inbox| (0, inbox.lanes.clone())));
        let watermarks = |places: &[(usize, BTreeMap<usize, i64>)]| {
            Vec::from_iter(places.iter().zip(&writers).map(|((_, lanes), count)| {
                lanes
                    .values()
                    .copied()
                    .min()
                    .filter(|_| lanes.len() == *count)
                    .unwrap_or(NO_WATERMARK)
            }))
        };
        let output = Staged::default();
        let mut bench = Bench {
            task: Some(index as i32),
            stores: &mut task.stores,
            output,
            dice: dice.as_mut().map(Rng::fork),
            wall_clock,
        };
        let scope = &mut Scope {
            rules: &job.rules,
            local: &mut local,
            host: &mut bench,
        };
        for _ in 0..count {
            let waiting = Vec::from_iter(
                (0..places.len()).filter(|pipe| places[*pipe].0 < task.inboxes[*pipe].unread.len()),
            );
            let next = dice
                .as_mut()
                .map_or(waiting.first(), |dice| dice.choice(&waiting));
            let Some(&pipe) = next.filter(|_| !is_unfinished) else {
                is_unfinished = !job.advance(&watermarks(&places), scope).await?;
                if !is_unfinished {
                    job.ring(scope).await?;
                }
                continue;
            };
            let (place, lanes) = &mut places[pipe];
            *place += 1;
            match &task.inboxes[pipe].unread[*place - 1] {
                Item::Record(record) => {
                    if let Some(Ok(Frame::Record {
                        timestamp: Some(time),
                        payload,
                    })) = record.value().map(Frame::decode)
                    {
                        job.receive(pipe, record.as_record(), time, payload, scope)
                            .await?;
                    }
                }
                Item::Marker(lane, watermark) => {
                    lanes.insert(*lane, *watermark);
                    is_unfinished = true;
                }
            }
        }
        let alarm = job.rest(scope).await?;
        let output = bench.output;
        if crashes {
            return Ok(());
        }
        let mut promises = Vec::from_iter(job.promises(&watermarks(&places), &local));
        promises.retain(|&(pipe, watermark)| {
            let before = task.promised[pipe];
            task.promised[pipe] = before.max(watermark);
            before < watermark
        });
        for (inbox, (place, lanes)) in task.inboxes.iter_mut().zip(places) {
            inbox.unread.drain(..place);
            inbox.lanes = lanes;
        }
        task.stores.iter_mut().try_for_each(LooseStore::commit)?;
        self.commit(&output, &mut local, index, promises.into_iter())?;
        if !restarts {
            let task = &mut self.tasks[index];
            (task.local, task.is_unfinished, task.alarm) = (Some(local), is_unfinished, alarm);
        }
        Ok(())
    }

    fn commit(
        &mut self,
        output: &Staged,
        local: &mut Local,
        lane: usize,
        promises: impl Iterator<Item = (usize, i64)>,
    ) -> Result<()> {
        self.stats.absorb(&mut local.counts);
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

impl Worker {
    fn has_work(&self, now: i64) -> bool {
        self.is_unfinished
            || self.alarm.is_some_and(|at| at <= now)
            || self.inboxes.iter().any(|inbox| !inbox.unread.is_empty())
    }
}

impl Host for Bench<'_> {
    fn task(&self) -> Option<i32> {
        self.task
    }

    fn store(&mut self, step: usize) -> Result<Store<'_>> {
        let store = self
            .stores
            .get_mut(step)
            .ok_or_else(|| Error::usage("only a step after a shuffle has a store"));
        store.map(LooseStore::view)
    }

    fn output(&mut self) -> &mut Staged {
        &mut self.output
    }

    fn should_yield(&mut self) -> bool {
        self.dice.as_mut().is_some_and(|dice| dice.u8(..8) == 0)
    }

    fn wall_clock(&self) -> i64 {
        self.wall_clock
    }
}

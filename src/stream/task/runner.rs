//! The tasks' part in the engine's commits: it starts, feeds, commits and suspends them.

mod chores;
mod commit;
mod turns;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use tokio::time::Sleep;

use super::context::Context;
use super::handler::Factory;
use super::inputs::Inputs;
use super::lifecycle::{Lifecycle, Shape};
use super::plain::{Arrival, Plain, SavedTime};
use super::shell::Shell;
use super::shuffles::Shuffles;
use super::standbys::Standbys;
use super::store::{Released, StoreSetup, Stores};
use crate::actors::fetch::Event;
use crate::base::clock::epoch_millis;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Task;
use crate::base::types::{Start, TopicPartition};
use crate::read::feed::IdleCheck;
use crate::read::time::{Activity, END_OF_TIME, TimeProgress};
use crate::stream::engine::{Engine, Participant, Workers};
use crate::stream::shuffle::{Announcer, Inbox};

/// How often idleness, suspended tasks and old directories are looked at.
const CHORES_EVERY: Duration = Duration::from_millis(250);
/// No event says that a partition has turned out to have no lag, so a task that waits looks again.
const LOOK_AGAIN: Duration = Duration::from_millis(10);

pub(super) struct TaskRunner {
    pub setup: Arc<StoreSetup>,
    pub lifecycle: Lifecycle,
    shape: Shape,
    factory: Factory,
    shells: BTreeMap<i32, Shell>,
    standbys: Standbys,
    /// One for each shuffle that the tasks write, in which each task is a lane.
    announcers: Vec<Announcer>,
    /// When tasks that are out of input want a turn, in epoch milliseconds. Some may no longer.
    alarms: BTreeSet<(i64, i32)>,
    /// Tasks that may have something to do, in turn.
    busy: VecDeque<i32>,
    workers: Workers,
    /// Tasks that have a unit on a worker. They count as being in line.
    away: Vec<i32>,
    /// Partitions that are held until their task has got through what it has of them.
    held: BTreeSet<TopicPartition>,
    /// Closed tasks whose files may still be open.
    closing: HashMap<i32, Released>,
    /// Tasks whose time may be waiting for idle inputs to be checked, and those in the check under way.
    to_check: BTreeSet<i32>,
    checked: BTreeSet<i32>,
    idle_check: IdleCheck,
    audits: Vec<Task<Result<()>>>,
    next_chores: Instant,
    timer: Pin<Box<Sleep>>,
}

impl Participant for TaskRunner {
    async fn assign(&mut self, engine: &mut Engine, partitions: &[TopicPartition]) -> Result<()> {
        let mut tasks = self.shape.whole_tasks(partitions)?.into_iter();
        tasks.try_for_each(|task| self.start(engine, task))
    }

    fn release(&mut self, engine: &mut Engine, partitions: &[TopicPartition]) -> Result<()> {
        for partition in partitions {
            self.suspend(engine, partition.partition());
        }
        self.shape.whole_tasks(partitions).map(drop)
    }

    async fn input(&mut self, engine: &mut Engine, event: &Event) -> Result<()> {
        match event {
            Event::Records(batch) => {
                self.push(batch.partition(), Arrival::Records(batch.clone()));
                self.push_time(engine, batch.partition());
            }
            Event::Progress {
                partition,
                position,
            }
            | Event::Reset {
                partition,
                position,
                ..
            } => self.push(partition, Arrival::Position(*position)),
            Event::End(partition) => {
                let (watermark, activity) = (END_OF_TIME, Activity::Done);
                self.push(
                    partition,
                    Arrival::Time(
                        TimeProgress {
                            watermark,
                            activity,
                        },
                        None,
                    ),
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn work(&mut self, engine: &mut Engine, cx: &mut task::Context<'_>) -> Result<()> {
        let now = Instant::now();
        if now >= self.next_chores {
            self.next_chores = now + CHORES_EVERY;
            self.do_chores(engine, now)?;
        }
        self.standbys.poll(cx)?;
        while let Some(Poll::Ready(audit)) = self.audits.last_mut().map(|a| Pin::new(a).poll(cx)) {
            self.audits.pop();
            audit??;
        }
        let wall = epoch_millis();
        while let Some((_, task)) = self.alarms.first().copied().filter(|(at, _)| *at <= wall) {
            self.alarms.pop_first();
            self.wake(task);
        }
        let waiting = self.take_turns(engine, now, cx)?;
        if self.busy.is_empty() && self.away.is_empty() {
            engine.rest();
        }
        self.check_idle_inputs(cx)?;
        let wake = if waiting {
            now + LOOK_AGAIN
        } else {
            self.next_chores
        };
        let alarm = self
            .alarms
            .first()
            .map(|(at, _)| at.saturating_sub(wall).max(0) as u64);
        let wake = alarm.map_or(wake, |millis| {
            wake.min(now + CHORES_EVERY.min(Duration::from_millis(millis)))
        });
        self.timer.as_mut().reset(wake.into());
        if self.timer.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    async fn prepare(&mut self, engine: &mut Engine) -> Result<()> {
        self.await_workers(engine).await?;
        let sent = self.send_staged(engine).await;
        engine.absorb(sent)
    }

    fn settle(&mut self, engine: &mut Engine, committed: bool) -> Result<()> {
        if committed {
            return self.persist(engine);
        }
        for task in self.lifecycle.active() {
            self.suspend(engine, task);
        }
        self.announcers.iter_mut().for_each(Announcer::clear);
        Ok(())
    }

    fn has_ended(&self) -> bool {
        let mut running = self
            .shells
            .values()
            .filter_map(|shell| shell.running.as_ref());
        running.all(|running| running.inputs.watermark() == END_OF_TIME)
    }
}

impl TaskRunner {
    pub fn new(
        shape: Shape,
        setup: StoreSetup,
        factory: Factory,
        announcers: Vec<Announcer>,
        workers: Workers,
        suspend_timeout: Duration,
    ) -> Self {
        let setup = Arc::new(setup);
        let mut runner = Self {
            idle_check: IdleCheck::new(&setup.client),
            timer: Box::pin(setup.client.runtime().sleep(CHORES_EVERY)),
            standbys: Standbys::new(&setup),
            setup,
            lifecycle: Lifecycle::new(suspend_timeout),
            shape,
            factory,
            shells: BTreeMap::new(),
            announcers,
            alarms: BTreeSet::new(),
            busy: VecDeque::new(),
            workers,
            away: Vec::new(),
            held: BTreeSet::new(),
            closing: HashMap::new(),
            to_check: BTreeSet::new(),
            checked: BTreeSet::new(),
            audits: Vec::new(),
            next_chores: Instant::now(),
        };
        runner.report();
        runner
    }

    /// Closes every store, and waits until their files and locks are let go.
    pub async fn close(mut self) {
        for task in Vec::from_iter(self.shells.keys().copied()) {
            self.close_task(task);
        }
        for released in self.closing.values_mut() {
            released.wait().await;
        }
    }

    fn check_idle_inputs(&mut self, cx: &mut task::Context<'_>) -> Result<()> {
        let begin = || {
            self.checked = std::mem::take(&mut self.to_check);
            let running = self.checked.iter().filter_map(|task| {
                Some(
                    self.shells
                        .get_mut(task)?
                        .running
                        .as_mut()?
                        .inputs
                        .begin_check(),
                )
            });
            running.flatten().collect()
        };
        if let Poll::Ready(ends) = self.idle_check.poll(cx, begin)? {
            for task in std::mem::take(&mut self.checked) {
                if let Some(inputs) = self.wake(task) {
                    inputs.handle_ends(&ends);
                }
            }
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    /// The task's inputs, to give it something.
    fn wake(&mut self, task: i32) -> Option<&mut Inputs> {
        let shell = self.shells.get_mut(&task)?;
        let running = shell.running.as_mut()?;
        if !std::mem::replace(&mut shell.queued, true) {
            self.busy.push_back(task);
        }
        Some(&mut running.inputs)
    }

    fn push(&mut self, partition: &TopicPartition, arrival: Arrival) {
        if let Some(inputs) = self.wake(partition.partition()) {
            inputs.push(partition, arrival);
        }
    }

    fn push_time(&mut self, engine: &Engine, partition: &TopicPartition) {
        if let Some(time) = engine.feed.time_progress(partition) {
            self.push(
                partition,
                Arrival::Time(time, engine.feed.idle_at(partition)),
            );
        }
    }

    /// Opens nothing and waits for nothing.
    fn start(&mut self, engine: &mut Engine, task: i32) -> Result<()> {
        let feed = &mut engine.feed;
        // After a rewind with nothing committed, no event says again where a plain partition began.
        let origin = |p: &_| {
            feed.progress
                .processed(p)
                .filter(|_| self.shape.layouts.is_empty())
        };
        let committed = |p: TopicPartition| (p.clone(), feed.progress.committed(&p).or(origin(&p)));
        let committed = Vec::from_iter(self.shape.partitions_of(task).map(committed));
        let inputs = match &self.shape.layouts[..] {
            layouts @ [_, ..] => {
                let mut inboxes = Vec::new();
                for ((partition, at), layout) in committed.into_iter().zip(layouts) {
                    let inbox = Inbox::new(partition.clone(), *layout, at.as_ref())?;
                    match at {
                        // Every record of a shuffle counts, so one that is gone already must be noticed.
                        None => feed.seek(&partition, Start::Offset(0))?,
                        Some(_) if inbox.is_rescanning() => {
                            feed.seek(&partition, Start::Earliest)?
                        }
                        Some(_) => {}
                    }
                    inboxes.push((partition, inbox));
                }
                Inputs::Shuffles(Shuffles::new(inboxes))
            }
            [] => {
                let mut in_time_order = false;
                for (partition, at) in &committed {
                    let saved = SavedTime::read(partition, at.as_ref())?;
                    in_time_order |= feed.restore_watermark(partition, saved.partition);
                }
                let mut plain = Plain::new(committed, in_time_order)?;
                if !self.shape.bounded
                    && plain.has_met_end()
                    && let Some(partition) = self.shape.partitions_of(task).next()
                {
                    let message = format!(
                        "a bounded run has closed event time for {partition}, so further input \
                         will not be read; {}",
                        crate::stream::engine::start_again(feed.group_id().unwrap_or_default())
                    );
                    return Err(Error::new(ErrorKind::UnreadInput, message).at(&partition));
                }
                Inputs::Plain(Box::new(plain))
            }
        };
        let (handler, first) = ((self.factory)(task), self.shape.partitions_of(task).next());
        self.standbys.stop(task);
        let watermark = inputs.watermark();
        self.shell(task).resume(handler, inputs);
        if let Some(tenure) = first.and_then(|first| feed.progress.tenure(&first)) {
            self.setup.monitor.set_tenure(task, tenure.clone());
            self.setup.shelf.activate(task, tenure);
            self.setup.shelf.set_watermark(task, watermark);
        }
        self.announcers
            .iter_mut()
            .for_each(|lanes| lanes.open(task.cast_unsigned()));
        self.lifecycle.assign(task);
        self.wake(task);
        self.publish();
        Ok(())
    }

    /// Makes it if there is none.
    fn shell(&mut self, task: i32) -> &mut Shell {
        self.shells.entry(task).or_insert_with(|| {
            let had_files = (self.setup.state_dir.as_ref()).is_some_and(|dir| dir.has_task(task));
            let stores = Stores::new(&self.setup, task, self.closing.remove(&task));
            Shell::new(Context::new(task, stores), had_files)
        })
    }

    fn suspend(&mut self, engine: &mut Engine, task: i32) {
        self.setup.shelf.withdraw(task);
        if let Some(shell) = self.shells.get_mut(&task) {
            shell.suspend();
        }
        self.announcers
            .iter_mut()
            .for_each(|lanes| lanes.close(task.cast_unsigned()));
        self.hold_backlog(engine, task, false);
        self.lifecycle.suspend(task, Instant::now());
        self.publish();
    }

    fn close_task(&mut self, task: i32) {
        self.standbys.stop(task);
        self.setup.shelf.withdraw(task);
        if let Some(mut shell) = self.shells.remove(&task) {
            shell.suspend();
            self.closing.insert(task, shell.released);
        }
    }
}

impl Drop for TaskRunner {
    fn drop(&mut self) {
        (self.shells.keys()).for_each(|task| self.setup.shelf.withdraw(*task));
    }
}

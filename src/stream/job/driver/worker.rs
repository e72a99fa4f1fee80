//! A model of one task: its partitions of the shuffles, its stores, and its commits.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use crate::base::error::Result;
use crate::protocol::record::OwnedRecord;
use crate::read::time::NO_WATERMARK;
use crate::stream::engine::Staged;
use crate::stream::job::run::{Blueprint, Host, Local, Scope};
use crate::stream::job::stats::JobStats;
use crate::stream::shuffle::Frame;
use crate::stream::task::{LooseStore, Store};

/// Decides the order and the mishaps of a shaken run. Without a seed there are none.
#[derive(Default)]
pub(super) struct Dice(pub Option<Rng>);

impl Dice {
    /// True once in so many times.
    pub fn chance(&mut self, times: u8) -> bool {
        self.0.as_mut().is_some_and(|rng| rng.u8(..times) == 0)
    }

    /// How much to do before a commit.
    pub fn stretch(&mut self) -> usize {
        self.0.as_mut().map_or(1, |rng| 1 << rng.u8(..5))
    }

    pub fn choose<T: Copy>(&mut self, among: &[T]) -> Option<T> {
        self.0
            .as_mut()
            .map_or(among.first(), |rng| rng.choice(among))
            .copied()
    }
}

pub(super) enum Item {
    Record(OwnedRecord),
    /// A lane and its watermark.
    Marker(usize, i64),
}

/// What a source's partition or a task commits.
pub(super) struct Commit {
    pub output: Staged,
    pub counts: JobStats,
    /// The shuffles in which its watermark rose, with that watermark.
    pub promises: Vec<(usize, i64)>,
}

pub(super) struct Worker {
    pub inboxes: Vec<Inbox>,
    pub stores: Vec<LooseStore>,
    /// What it has learnt of the job's latest value, which a task would save with its offsets.
    latest: Option<i64>,
    /// `None` after a crash.
    memory: Option<Memory>,
}

/// The task's partition of one shuffle, from its last commit on.
pub(super) struct Inbox {
    pub unread: VecDeque<Item>,
    pub end: i64,
    lanes: BTreeMap<usize, i64>,
    /// What the task has announced, if it writes this shuffle.
    promised: i64,
}

struct Memory {
    local: Local,
    /// It must go on with its watermarks before it takes a record.
    is_unfinished: bool,
    alarm: Option<i64>,
}

/// The host for one stretch of work.
pub(super) struct Bench<'a> {
    pub task: Option<i32>,
    pub stores: &'a mut [LooseStore],
    pub output: Staged,
    pub dice: &'a mut Dice,
    pub wall_clock: i64,
}

impl Worker {
    pub fn new(job: &Blueprint) -> Self {
        let inbox = |_| Inbox {
            unread: VecDeque::new(),
            end: 0,
            lanes: BTreeMap::new(),
            promised: NO_WATERMARK,
        };
        Self {
            inboxes: job.pipes.iter().map(inbox).collect(),
            stores: job.steps.iter().map(|_| LooseStore::default()).collect(),
            latest: None,
            memory: None,
        }
    }

    pub fn has_work(&self, now: i64) -> bool {
        let is_due =
            |memory: &Memory| memory.is_unfinished || memory.alarm.is_some_and(|at| at <= now);
        self.memory.as_ref().is_none_or(is_due)
            || self.inboxes.iter().any(|inbox| !inbox.unread.is_empty())
    }

    /// One transaction, or `None` if it crashes. `writers` is each shuffle's number of lanes.
    pub async fn run(
        &mut self,
        job: &Blueprint,
        task: i32,
        writers: &[usize],
        dice: &mut Dice,
        wall_clock: i64,
    ) -> Result<Option<Commit>> {
        // Until the commit, the task looks as it would after a crash.
        self.stores.iter_mut().for_each(LooseStore::abort);
        let (mut local, mut is_unfinished) = (self.memory.take()).map_or_else(
            || (job.local(), true),
            |kept| (kept.local, kept.is_unfinished),
        );
        local.latest = self.latest;
        let mut places = Vec::from_iter(self.inboxes.iter().map(|inbox| (0, inbox.lanes.clone())));
        let watermarks = |places: &[(usize, BTreeMap<usize, i64>)]| {
            Vec::from_iter(places.iter().zip(writers).map(|((_, lanes), count)| {
                let lowest = lanes.values().copied().min();
                lowest
                    .filter(|_| lanes.len() == *count)
                    .unwrap_or(NO_WATERMARK)
            }))
        };
        let (rules, stores, output) = (&job.rules, &mut self.stores, Staged::default());
        let mut bench = Bench {
            task: Some(task),
            stores,
            output,
            dice,
            wall_clock,
        };
        for _ in 0..bench.dice.stretch() {
            let waiting =
                (0..places.len()).filter(|pipe| places[*pipe].0 < self.inboxes[*pipe].unread.len());
            let next = bench.dice.choose(&Vec::from_iter(waiting));
            let scope = &mut Scope {
                rules,
                local: &mut local,
                host: &mut bench,
            };
            let Some(pipe) = next.filter(|_| !is_unfinished) else {
                is_unfinished = !job.advance(&watermarks(&places), scope).await?;
                if !is_unfinished {
                    job.ring(wall_clock, scope).await?;
                }
                continue;
            };
            let (place, lanes) = &mut places[pipe];
            match &self.inboxes[pipe].unread[std::mem::replace(place, *place + 1)] {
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
                    job.note_time(*watermark, scope.local);
                    lanes.insert(*lane, *watermark);
                    is_unfinished = true;
                }
            }
        }
        let alarm = job
            .rest(&mut Scope {
                rules,
                local: &mut local,
                host: &mut bench,
            })
            .await?;
        let output = bench.output;
        if dice.chance(6) {
            return Ok(None);
        }

        let mut promises = Vec::from_iter(job.promises(&watermarks(&places), &local));
        promises.retain(|&(pipe, watermark)| watermark > self.inboxes[pipe].promised);
        promises
            .iter()
            .for_each(|&(pipe, watermark)| self.inboxes[pipe].promised = watermark);
        for (inbox, (place, lanes)) in self.inboxes.iter_mut().zip(places) {
            inbox.unread.drain(..place);
            inbox.lanes = lanes;
        }
        self.stores.iter_mut().try_for_each(LooseStore::commit)?;
        self.latest = local.latest;
        let counts = std::mem::take(&mut local.counts);
        self.memory = (!dice.chance(6)).then_some(Memory {
            local,
            is_unfinished,
            alarm,
        });
        Ok(Some(Commit {
            output,
            counts,
            promises,
        }))
    }
}

impl Host for Bench<'_> {
    fn task(&self) -> Option<i32> {
        self.task
    }

    fn store(&mut self, step: usize) -> Option<Store<'_>> {
        self.stores.get_mut(step).map(LooseStore::view)
    }

    fn output(&mut self) -> &mut Staged {
        &mut self.output
    }

    fn should_yield(&mut self) -> bool {
        self.dice.chance(8)
    }

    fn wall_clock(&self) -> i64 {
        self.wall_clock
    }
}

//! The model's brokers, its group, and the reader of its shuffle.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Broken, Bug, require};
use crate::actors::fetch::Event;
use crate::base::types::TopicPartition;
use crate::read::time::NO_WATERMARK;
use crate::stream::shuffle::{Marker, Merge, Promise};

pub const PARTITIONS: usize = 2;

pub fn partition(number: usize) -> TopicPartition {
    TopicPartition::new("in", number as i32)
}

#[derive(Clone, Copy)]
pub struct Input {
    pub time: i64,
    /// How long the handler takes over it, and how much it writes.
    pub work: Duration,
    pub bytes: usize,
}

pub enum Output {
    Record { partition: usize, offset: usize },
    Marker(Marker),
}

/// What is committed for one partition.
#[derive(Clone, Copy)]
pub struct Saved {
    pub offset: usize,
    /// The participant's state: how many records it has handled.
    pub count: usize,
    pub promise: Promise,
}

pub struct Kafka {
    pub input: [Vec<Input>; PARTITIONS],
    pub saved: [Saved; PARTITIONS],
    /// Each partition's owner, or when it is next given out.
    owners: [Result<usize, Option<Instant>>; PARTITIONS],
    pub notices: [VecDeque<Event>; 2],
    /// Which copies are in the group.
    pub members: [bool; 2],
    clock: i64,
    unread: VecDeque<Output>,
    /// How many of each partition's records are in the shuffle.
    shuffled: [usize; PARTITIONS],
    merge: Merge,
    asked: Vec<TopicPartition>,
    bug: Option<Bug>,
}

impl Kafka {
    pub fn new(bug: Option<Bug>) -> Self {
        Self {
            input: Default::default(),
            saved: [Saved {
                offset: 0,
                count: 0,
                promise: Promise::NOTHING,
            }; PARTITIONS],
            owners: [Ok(0), Ok(1)],
            notices: [0, 1].map(|number| [Event::Assigned(vec![partition(number)])].into()),
            members: [true; 2],
            clock: 0,
            unread: VecDeque::new(),
            shuffled: [0; PARTITIONS],
            merge: Merge::new(1, 0, 0),
            asked: Vec::new(),
            bug,
        }
    }

    /// Time rises across the partitions. A `hard` burst may turn slow or heavy halfway.
    pub fn write_burst(&mut self, rng: &mut fastrand::Rng, hard: bool) {
        let kind = if hard { rng.u8(..8) } else { 7 };
        let length = if kind < 2 { 200 } else { rng.usize(1..12) };
        for index in 0..length {
            self.clock += 10;
            let turned = index > length / 3;
            self.input[rng.usize(..PARTITIONS)].push(Input {
                time: self.clock,
                work: Duration::from_millis(if kind == 0 && turned { 150 } else { 0 }),
                bytes: if kind == 1 && turned { 8000 } else { 10 },
            });
        }
    }

    pub fn owns(&self, copy: usize, partition: usize) -> bool {
        self.owners[partition] == Ok(copy)
    }

    pub fn release(&mut self, partition: usize, from: Instant) {
        self.owners[partition] = Err(Some(from));
    }

    /// Its partitions are given out again at this time.
    pub fn expel(&mut self, copy: usize, from: Instant) {
        for partition in 0..PARTITIONS {
            if self.owns(copy, partition) {
                self.release(partition, from);
            }
        }
        self.notices[copy].clear();
    }

    pub fn commit(
        &mut self,
        saved: Vec<(usize, Saved)>,
        output: Vec<Output>,
    ) -> Result<(), Broken> {
        for output in output {
            if let Output::Record { partition, offset } = output {
                let due = self.shuffled[partition];
                require(offset <= due, 1, || {
                    format!("offset {due} of {partition} was passed over")
                })?;
                require(offset == due, 2, || {
                    format!("offset {offset} of {partition} came twice")
                })?;
                self.shuffled[partition] += 1;
            }
            self.unread.push_back(output);
        }
        for (partition, saved) in saved {
            self.saved[partition] = saved;
        }
        Ok(())
    }

    pub fn tick(&mut self, rng: &mut fastrand::Rng, now: Instant) -> Result<(), Broken> {
        for (number, owner) in self.owners.iter_mut().enumerate() {
            let copy = rng.usize(..2);
            if matches!(owner, Err(from) if *from <= Some(now)) && self.members[copy] {
                *owner = Ok(copy);
                self.notices[copy].push_back(Event::Assigned(vec![partition(number)]));
            }
        }
        self.read(rng)?;
        (0..PARTITIONS).try_for_each(|partition| self.check(partition))
    }

    /// Records committed, and written.
    pub fn totals(&self) -> (usize, usize) {
        let committed = self.saved.iter().map(|saved| saved.offset).sum();
        (committed, self.input.iter().map(Vec::len).sum())
    }

    pub fn has_time_caught_up(&self) -> bool {
        self.unread.is_empty() && self.merge.watermark() == self.clock - 1
    }

    /// The reader lags a little, restarts now and then, and gets its answers late.
    fn read(&mut self, rng: &mut fastrand::Rng) -> Result<(), Broken> {
        for output in self.unread.drain(..rng.usize(..40).min(self.unread.len())) {
            match output {
                Output::Marker(marker) => self.merge.apply(marker, 0).unwrap(),
                Output::Record { partition, offset } => {
                    let (time, watermark) =
                        (self.input[partition][offset].time, self.merge.watermark());
                    require(time > watermark, 4, || {
                        format!("{time} came after watermark {watermark}")
                    })?;
                }
            }
        }
        if rng.u8(..100) == 0 {
            let text = self.merge.save(0, true);
            (self.merge, self.asked) = (Merge::new(1, 0, 0), Vec::new());
            self.merge.restore(&text, 0).unwrap();
        }
        if self.asked.is_empty() {
            self.asked = self.merge.begin_check();
        } else if rng.u8(..4) == 0 {
            let end = |asked: TopicPartition| match self.bug {
                Some(Bug::IdlenessIsTakenOnTrust) => (asked, 0),
                _ => (
                    asked.clone(),
                    self.input[asked.partition() as usize].len() as i64,
                ),
            };
            self.merge
                .handle_ends(&self.asked.drain(..).map(end).collect());
        }
        Ok(())
    }

    fn check(&self, partition: usize) -> Result<(), Broken> {
        let (
            Saved {
                offset,
                count,
                promise,
            },
            shuffled,
        ) = (self.saved[partition], self.shuffled[partition]);
        require(offset <= shuffled, 1, || {
            format!("offset {offset} of {partition} is committed, and {shuffled} records are done")
        })?;
        let last = offset
            .checked_sub(1)
            .map(|last| self.input[partition][last].time - 1);
        let together =
            (shuffled, count, promise.watermark) == (offset, offset, last.unwrap_or(NO_WATERMARK));
        require(together, 2, || {
            format!(
                "at offset {offset} of {partition}: {shuffled} written, {count} counted, {promise:?}"
            )
        })
    }
}

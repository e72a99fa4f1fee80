//! Which record a handler may take next. No I/O and no clock.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};

use crate::base::types::TopicPartition;

/// Which records a [`Runner`](super::Runner) handles one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Those of one partition that have the same key. Records without a key wait for nothing.
    Key,
    /// All of one partition.
    Partition,
    /// None.
    Unordered,
}

/// Records that take turns. Two keys with one hash only wait for each other needlessly.
type Line = (TopicPartition, u64);

/// A record with its place in the schedule.
#[derive(Debug)]
pub(super) struct Turn<T> {
    pub item: T,
    partition: TopicPartition,
    serial: u64,
    line: Option<Line>,
}

/// The oldest record that is free to go goes first, which keeps the committed offset moving.
pub(super) struct Schedule<T> {
    /// The most records that may wait in one line. A drain has to finish them one after another, so
    /// a partition's later records are not let in until there is room.
    pub depth: usize,
    order: Order,
    hasher: RandomState,
    serial: u64,
    /// Each partition's records from the first that has not been let in.
    outside: HashMap<TopicPartition, VecDeque<Turn<T>>>,
    ready: BTreeMap<u64, Turn<T>>,
    /// For each line whose first record is ready or out, the records behind it. A line outlives a
    /// rebalance, so a partition that comes back waits for a handler from its last stay.
    lines: HashMap<Line, VecDeque<Turn<T>>>,
    /// The newest record of each partition that a handler has had.
    newest_begun: HashMap<TopicPartition, u64>,
}

impl<T> Schedule<T> {
    pub fn new(order: Order) -> Self {
        Self {
            depth: 2,
            order,
            hasher: RandomState::new(),
            serial: 0,
            outside: HashMap::new(),
            ready: BTreeMap::new(),
            lines: HashMap::new(),
            newest_begun: HashMap::new(),
        }
    }

    /// What decides a record's line within its partition, for [`push`](Self::push).
    pub fn line_of(&self, key: Option<&[u8]>) -> Option<u64> {
        match self.order {
            Order::Key => key.map(|key| self.hasher.hash_one(key)),
            Order::Partition => Some(0),
            Order::Unordered => None,
        }
    }

    pub fn push(&mut self, partition: &TopicPartition, line: Option<u64>, item: T) {
        self.serial += 1;
        let turn = Turn {
            item,
            partition: partition.clone(),
            serial: self.serial,
            line: line.map(|line| (partition.clone(), line)),
        };
        let outside = self.outside.entry(partition.clone()).or_default();
        outside.push_back(turn);
        self.let_in(partition);
    }

    /// Its line waits until it is given to [`finish`](Self::finish) or [`abandon`](Self::abandon).
    pub fn begin(&mut self) -> Option<Turn<T>> {
        let (serial, turn) = self.ready.pop_first()?;
        let newest = self.newest_begun.entry(turn.partition.clone()).or_default();
        *newest = serial.max(*newest);
        Some(turn)
    }

    /// Makes a record that has begun ready for another attempt.
    pub fn again(&mut self, turn: Turn<T>) {
        self.let_in(&turn.partition);
        self.ready.insert(turn.serial, turn);
    }

    pub fn finish(&mut self, turn: Turn<T>) -> T {
        if let Some(Entry::Occupied(mut line)) = turn.line.map(|line| self.lines.entry(line)) {
            match line.get_mut().pop_front() {
                Some(next) => self.again(next),
                None => drop(line.remove()),
            }
        }
        self.let_in(&turn.partition);
        turn.item
    }

    /// Takes out a record that will not be finished, and those that wait for it. It must follow a
    /// [`cut`](Self::cut) of the partition.
    pub fn abandon(&mut self, turn: Turn<T>) -> Vec<T> {
        let behind = turn.line.as_ref().and_then(|line| self.lines.remove(line));
        let all = [turn].into_iter().chain(behind.into_iter().flatten());
        all.map(|turn| turn.item).collect()
    }

    /// Takes out, of the partitions that are `leaving`, the records after the newest that has begun.
    /// Once the rest are finished, the partition's offset covers all that was handled and no more.
    pub fn cut(&mut self, leaving: impl Fn(&TopicPartition) -> bool) -> Vec<T> {
        let newest = &self.newest_begun;
        let is_cut = |turn: &Turn<T>| {
            leaving(&turn.partition) && newest.get(&turn.partition) < Some(&turn.serial)
        };
        let outside = self.outside.extract_if(|partition, _| leaving(partition));
        let mut cut = Vec::from_iter(outside.flat_map(|(_, turns)| turns).map(|turn| turn.item));
        for behind in self.lines.values_mut() {
            let kept = behind.partition_point(|turn| !is_cut(turn));
            cut.extend(behind.drain(kept..).map(|turn| turn.item));
        }
        for (_, turn) in self.ready.extract_if(.., |_, turn| is_cut(turn)) {
            turn.line.and_then(|line| self.lines.remove(&line));
            cut.push(turn.item);
        }
        cut
    }

    fn let_in(&mut self, partition: &TopicPartition) {
        let Some(outside) = self.outside.get_mut(partition) else {
            return;
        };
        let has_room = |lines: &HashMap<Line, VecDeque<_>>, turn: &Turn<T>| {
            let behind = turn.line.as_ref().and_then(|line| lines.get(line));
            behind.is_none_or(|behind| behind.len() < self.depth)
        };
        while let Some(turn) = outside.pop_front_if(|turn| has_room(&self.lines, turn)) {
            match turn.line.clone().map(|line| self.lines.entry(line)) {
                Some(Entry::Occupied(line)) => line.into_mut().push_back(turn),
                free => {
                    free.map(Entry::or_default);
                    self.ready.insert(turn.serial, turn);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Partition, offset and key.
    type Item = (i32, usize, Option<u8>);

    #[test]
    fn lines_keep_their_order_and_a_cut_leaves_a_prefix() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let order = [Order::Key, Order::Partition, Order::Unordered][seed as usize % 3];
            let share_a_line = |a: &Item, b: &Item| match order {
                Order::Key => a.0 == b.0 && a.2 == b.2 && a.2.is_some(),
                Order::Partition => a.0 == b.0,
                Order::Unordered => false,
            };
            let mut schedule = Schedule::<Item>::new(order);
            schedule.depth = rng.usize(0..8);
            let mut unfinished = BTreeSet::new();
            for offset in 0..60 {
                let item = (rng.i32(0..3), offset, Some(rng.u8(0..5)).filter(|k| *k > 0));
                let line = schedule.line_of(item.2.as_ref().map(std::slice::from_ref));
                schedule.push(&TopicPartition::new("t", item.0), line, item);
                unfinished.insert(item);
            }
            let (mut out, mut finished, mut cut) = (Vec::new(), Vec::new(), Vec::new());
            let cut_at = rng.usize(0..80);
            for step in 0.. {
                if step == cut_at {
                    cut = schedule.cut(|partition| partition.partition() == 0);
                    cut.iter().for_each(|item| assert!(unfinished.remove(item)));
                }
                while out.len() < 4
                    && let Some(turn) = schedule.begin()
                {
                    let first = unfinished.iter().find(|i| share_a_line(i, &turn.item));
                    assert!(first.is_none_or(|first| *first == turn.item), "seed {seed}");
                    out.push(turn);
                }
                if out.is_empty() {
                    break;
                }
                let turn = out.swap_remove(rng.usize(..out.len()));
                if rng.u8(0..5) == 0 {
                    schedule.again(turn);
                } else {
                    assert!(unfinished.remove(&turn.item), "seed {seed}");
                    finished.push(schedule.finish(turn));
                }
            }
            assert!(
                unfinished.is_empty() && schedule.lines.is_empty(),
                "seed {seed}"
            );
            let last = finished.iter().filter(|item| item.0 == 0).max();
            assert!(
                cut.iter().all(|item| item.0 == 0 && Some(item) > last),
                "seed {seed}"
            );
        }
    }
}

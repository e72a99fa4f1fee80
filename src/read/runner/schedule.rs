//! Which record a handler may take next. No I/O and no clock.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::time::Instant;

use crate::base::room::{enqueue, less_room};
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
    has_begun: bool,
    /// Whether it is counted in its partition's `gaps`.
    is_gap: bool,
}

/// The oldest record that is free to go goes first, which keeps the committed offset moving.
pub(super) struct Schedule<T> {
    order: Order,
    max_gaps: usize,
    hasher: RandomState,
    serial: u64,
    partitions: HashMap<TopicPartition, Partition<T>>,
    ready: BTreeMap<u64, Turn<T>>,
    /// Records that wait for their next attempt, by its time.
    paused: BTreeMap<(Instant, u64), Turn<T>>,
    /// For each line whose first record is ready, paused or out, the records behind it. A line outlives
    /// a rebalance, so a partition that comes back waits for a handler from its last stay.
    lines: HashMap<Line, VecDeque<Turn<T>>>,
}

struct Partition<T> {
    /// Its records from the first that has not been let in.
    outside: VecDeque<Turn<T>>,
    /// The places at which later records pass one that waits. Adjacent records of a line make one.
    gaps: usize,
    /// Of the last record that was let in.
    last_line: Option<u64>,
    /// The newest record at the last cut, and the time up to which those may be tried again.
    cut: Option<(u64, Option<Instant>)>,
}

impl<T> Partition<T> {
    fn new() -> Self {
        Self {
            outside: VecDeque::new(),
            gaps: 0,
            last_line: None,
            cut: None,
        }
    }
}

impl<T> Schedule<T> {
    /// A commit has to list what is finished between the gaps, so a partition that has `max_gaps`
    /// lets no more records in.
    pub fn new(order: Order, max_gaps: usize) -> Self {
        Self {
            order,
            max_gaps,
            hasher: RandomState::new(),
            serial: 0,
            partitions: HashMap::new(),
            ready: BTreeMap::new(),
            paused: BTreeMap::new(),
            lines: HashMap::new(),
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
        // An empty map shrinks without hashing anything.
        if self.lines.is_empty()
            && let Some(room) = less_room::<(Line, VecDeque<T>)>(1, self.lines.capacity())
        {
            self.lines.shrink_to(room);
        }
        self.serial += 1;
        let turn = Turn {
            item,
            partition: partition.clone(),
            serial: self.serial,
            line: line.map(|line| (partition.clone(), line)),
            has_begun: false,
            is_gap: false,
        };
        let state = self.partitions.entry(partition.clone());
        enqueue(&mut state.or_insert_with(Partition::new).outside, turn);
        self.let_in(partition, false);
    }

    /// Its line waits until it is given to [`finish`](Self::finish).
    pub fn begin(&mut self) -> Option<Turn<T>> {
        let (_, mut turn) = self.ready.pop_first()?;
        turn.has_begun = true;
        Some(turn)
    }

    /// Keeps a record for another attempt at `due`, or takes it out if a cut leaves no time for that.
    pub fn retry(&mut self, mut turn: Turn<T>, due: Instant) -> Option<T> {
        if let Some(state) = self.partitions.get_mut(&turn.partition) {
            if (state.cut).is_some_and(|(newest, until)| turn.serial <= newest && until < Some(due))
            {
                return Some(self.finish(turn));
            }
            state.gaps += usize::from(!std::mem::replace(&mut turn.is_gap, true));
        }
        self.paused.insert((due, turn.serial), turn);
        None
    }

    /// The time of the next retry.
    pub fn next_due(&self) -> Option<Instant> {
        self.paused.first_key_value().map(|((due, _), _)| *due)
    }

    /// Makes the retries that are due ready.
    pub fn handle_time(&mut self, now: Instant) {
        while let Some(first) = self
            .paused
            .first_entry()
            .filter(|first| first.key().0 <= now)
        {
            let turn = first.remove();
            self.ready.insert(turn.serial, turn);
        }
    }

    /// Takes out a record that has begun. Unless it was handled, this must follow a
    /// [`cut`](Self::cut) of its stay, or the next of its line would overtake it.
    pub fn finish(&mut self, turn: Turn<T>) -> T {
        if let Some(Entry::Occupied(mut line)) = turn.line.map(|line| self.lines.entry(line)) {
            match line.get_mut().pop_front() {
                Some(next) => drop(self.ready.insert(next.serial, next)),
                None => drop(line.remove()),
            }
        }
        self.let_in(&turn.partition, turn.is_gap);
        turn.item
    }

    /// Takes out all that waits in the partitions that are `leaving`. Only records that have
    /// failed stay, for as long as their next attempt is due by `until`.
    pub fn cut(
        &mut self,
        leaving: impl Fn(&TopicPartition) -> bool,
        until: Option<Instant>,
    ) -> Vec<T> {
        let mut cut = Vec::new();
        for (_, state) in self.partitions.iter_mut().filter(|(p, _)| leaving(p)) {
            state.cut = Some((self.serial, until));
            cut.extend(state.outside.drain(..).map(|turn| turn.item));
        }
        let lines = self.lines.iter_mut().filter(|((p, _), _)| leaving(p));
        for turn in Vec::from_iter(lines.flat_map(|(_, behind)| behind.drain(..))) {
            self.let_in(&turn.partition, turn.is_gap);
            cut.push(turn.item);
        }
        let stays = |turn: &Turn<T>| turn.has_begun && until.is_some();
        let ready = (self.ready).extract_if(.., |_, turn| leaving(&turn.partition) && !stays(turn));
        let paused = (self.paused).extract_if(.., |(due, _), turn| {
            leaving(&turn.partition) && until < Some(*due)
        });
        let firsts = ready
            .map(|(_, turn)| turn)
            .chain(paused.map(|(_, turn)| turn));
        for turn in Vec::from_iter(firsts) {
            cut.push(self.finish(turn));
        }
        cut
    }

    fn let_in(&mut self, partition: &TopicPartition, gap_has_closed: bool) {
        let Some(state) = self.partitions.get_mut(partition) else {
            return;
        };
        state.gaps -= usize::from(gap_has_closed);
        while state.gaps < self.max_gaps
            && let Some(mut turn) = state.outside.pop_front()
        {
            let line = turn.line.as_ref().map(|(_, line)| *line);
            let is_adjacent = std::mem::replace(&mut state.last_line, line) == line;
            match turn.line.clone().map(|line| self.lines.entry(line)) {
                Some(Entry::Occupied(line)) => {
                    turn.is_gap = !is_adjacent;
                    state.gaps += usize::from(turn.is_gap);
                    line.into_mut().push_back(turn);
                }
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
    use std::time::Duration;

    use super::*;

    /// Partition, offset and key.
    type Item = (i32, usize, Option<u8>);

    fn push(schedule: &mut Schedule<Item>, item: Item) {
        let line = schedule.line_of(item.2.as_ref().map(std::slice::from_ref));
        schedule.push(&TopicPartition::new("t", item.0), line, item);
    }

    #[test]
    fn lines_keep_their_order_and_only_retries_in_time_follow_a_cut() {
        for seed in 0..600 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let order = [Order::Key, Order::Partition, Order::Unordered][seed as usize % 3];
            let share_a_line = |a: &Item, b: &Item| match order {
                Order::Key => a.0 == b.0 && a.2 == b.2 && a.2.is_some(),
                Order::Partition => a.0 == b.0,
                Order::Unordered => false,
            };
            let mut schedule = Schedule::new(order, rng.usize(1..8));
            let mut unfinished = BTreeSet::new();
            for offset in 0..60 {
                let item = (rng.i32(0..3), offset, Some(rng.u8(0..5)).filter(|k| *k > 0));
                push(&mut schedule, item);
                unfinished.insert(item);
            }
            let began = Instant::now();
            let time = |step: u64| began + Duration::from_secs(step);
            let (mut out, mut begun, mut left) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
            let cut_at = rng.u64(0..80);
            let until = rng.bool().then(|| time(cut_at + 5));
            for step in 0.. {
                schedule.handle_time(time(step));
                if step == cut_at {
                    left.extend(schedule.cut(|partition| partition.partition() == 0, until));
                }
                while out.len() < 4
                    && let Some(turn) = schedule.begin()
                {
                    let first = unfinished.iter().find(|i| share_a_line(i, &turn.item));
                    assert!(first.is_none_or(|first| *first == turn.item), "seed {seed}");
                    let is_retry = !begun.insert(turn.item);
                    let is_cut = step >= cut_at && turn.item.0 == 0;
                    assert!(!is_cut || (is_retry && until.is_some()), "seed {seed}");
                    out.push(turn);
                }
                let mut paused = schedule.paused.iter().filter(|(_, turn)| turn.item.0 == 0);
                assert!(step < cut_at || paused.all(|((due, _), _)| Some(*due) <= until));
                if out.is_empty() {
                    match schedule.next_due() {
                        Some(_) => continue,
                        None => break,
                    }
                }
                let turn = out.swap_remove(rng.usize(..out.len()));
                if rng.u8(0..5) == 0 {
                    left.extend(schedule.retry(turn, time(step + rng.u64(0..10))));
                } else {
                    assert!(unfinished.remove(&schedule.finish(turn)), "seed {seed}");
                }
            }
            assert_eq!(unfinished, left, "seed {seed}");
            assert!(left.iter().all(|item| item.0 == 0), "seed {seed}");
            assert!(schedule.lines.is_empty(), "seed {seed}");
            assert!(schedule.partitions.values().all(|state| state.gaps == 0));
        }
    }

    #[test]
    fn a_stuck_key_is_passed_only_as_often_as_a_commit_can_list() {
        let mut schedule = Schedule::new(Order::Key, 5);
        for offset in 0..100 {
            push(&mut schedule, (0, offset, (offset % 10 < 3).then_some(1)));
        }
        let stuck = schedule.begin().unwrap();
        let passing = |schedule: &mut Schedule<Item>| {
            std::iter::from_fn(|| schedule.begin())
                .map(|turn| turn.item.1)
                .max()
        };
        assert_eq!(passing(&mut schedule), Some(49));
        schedule.finish(stuck);
        for _ in 0..3 {
            let next = schedule.begin().unwrap();
            schedule.finish(next);
        }
        assert_eq!(passing(&mut schedule), Some(59));
    }
}

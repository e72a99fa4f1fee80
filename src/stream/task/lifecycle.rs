//! Which tasks there are, which are active, standbys or suspended, and when those close. No I/O.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::error::{Error, Result};
use crate::base::types::TopicPartition;
use crate::stream::shuffle::Layout;

/// Each holds open stores, so a member that keeps losing tasks must not keep them all.
const MOST_SUSPENDED: usize = 256;

#[derive(Debug)]
pub(super) struct Lifecycle {
    timeout: Duration,
    active: BTreeSet<i32>,
    standbys: BTreeSet<i32>,
    /// Oldest first.
    suspended: VecDeque<(i32, Instant)>,
}

impl Lifecycle {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            active: BTreeSet::new(),
            standbys: BTreeSet::new(),
            suspended: VecDeque::new(),
        }
    }

    pub fn assign(&mut self, task: i32) {
        self.suspended.retain(|(number, _)| *number != task);
        self.standbys.remove(&task);
        self.active.insert(task);
    }

    /// Makes these the standbys, apart from those that are active. Gives the former ones, which are suspended.
    pub fn follow(&mut self, tasks: Vec<i32>, now: Instant) -> Vec<i32> {
        let wanted = BTreeSet::from_iter(tasks.into_iter().filter(|t| !self.active.contains(t)));
        let former = Vec::from_iter(self.standbys.difference(&wanted).copied());
        self.suspended.retain(|(task, _)| !wanted.contains(task));
        self.suspended
            .extend(former.iter().map(|task| (*task, now)));
        self.standbys = wanted;
        former
    }

    pub fn suspend(&mut self, task: i32, now: Instant) {
        if self.active.remove(&task) {
            self.suspended.push_back((task, now));
        }
    }

    /// A suspended task that has really left: its time is up, or another process wants its directory.
    pub fn next_to_close(&mut self, now: Instant, is_wanted: impl Fn(i32) -> bool) -> Option<i32> {
        let over = self.suspended.len() > MOST_SUSPENDED;
        let left = |&(task, since): &(i32, Instant)| {
            over || now.duration_since(since) >= self.timeout || is_wanted(task)
        };
        let index = self.suspended.iter().position(left)?;
        Some(self.suspended.remove(index)?.0)
    }

    pub fn active(&self) -> Vec<i32> {
        self.active.iter().copied().collect()
    }

    pub fn standbys(&self) -> Vec<i32> {
        self.standbys.iter().copied().collect()
    }

    pub fn suspended(&self) -> Vec<i32> {
        self.suspended.iter().map(|(task, _)| *task).collect()
    }
}

/// How an application's input divides into tasks.
pub(super) struct Shape {
    pub topics: Vec<Arc<str>>,
    pub count: i32,
    /// One for each topic if they are shuffles, and otherwise none.
    pub layouts: Vec<Layout>,
    pub bounded: bool,
}

impl Shape {
    pub fn partitions(&self) -> Vec<TopicPartition> {
        (0..self.count)
            .flat_map(|task| self.partitions_of(task))
            .collect()
    }

    pub fn partitions_of(&self, task: i32) -> impl Iterator<Item = TopicPartition> {
        let topics = self.topics.iter();
        topics.map(move |topic| TopicPartition::new(topic.clone(), task))
    }

    /// The tasks that these partitions make up. Each must have its partition of every topic.
    pub fn whole_tasks(&self, partitions: &[TopicPartition]) -> Result<BTreeSet<i32>> {
        let Self { topics, count, .. } = self;
        let tasks: BTreeSet<_> = partitions.iter().map(TopicPartition::partition).collect();
        if let Some(added) = partitions
            .iter()
            .find(|partition| partition.partition() >= *count)
        {
            return Err(Error::config(format!(
                "{added} is beyond the {count} partitions that the state is laid out for; adding partitions moves keys, so restart tasks that have no store, and for others, see `handover app reset`"
            )));
        }
        let present: BTreeSet<_> = partitions
            .iter()
            .map(|p| (p.topic(), p.partition()))
            .collect();
        let mut wanted = tasks
            .iter()
            .flat_map(|task| topics.iter().map(|topic| (&**topic, *task)));
        match wanted.find(|partition| !present.contains(partition)) {
            Some((topic, task)) => Err(Error::config(format!(
                "the group moved task {task} without {topic}-{task}; use the assignor CoPartitioned or Range, or `range` under KIP-848"
            ))),
            None => Ok(tasks),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn a_task_that_comes_back_in_time_is_never_closed() {
        let (mut lifecycle, start) = (Lifecycle::new(MINUTE), Instant::now());
        for task in 0..3 {
            lifecycle.assign(task);
            lifecycle.suspend(task, start);
        }
        lifecycle.assign(1);
        assert_eq!(lifecycle.next_to_close(start, |_| false), None);
        assert_eq!(lifecycle.next_to_close(start, |task| task >= 1), Some(2));
        assert_eq!(lifecycle.next_to_close(start + MINUTE, |_| false), Some(0));
        assert_eq!(lifecycle.next_to_close(start + MINUTE, |_| true), None);
        assert_eq!(
            (lifecycle.active(), lifecycle.suspended()),
            (vec![1], vec![])
        );
    }

    #[test]
    fn a_standby_stays_open_and_a_former_one_is_suspended() {
        let (mut lifecycle, start) = (Lifecycle::new(MINUTE), Instant::now());
        (0..2).for_each(|task| lifecycle.assign(task));
        lifecycle.suspend(1, start);
        assert!(lifecycle.follow(vec![0, 1, 2, 3], start).is_empty());
        assert_eq!(lifecycle.next_to_close(start + MINUTE, |_| false), None);
        lifecycle.assign(2);
        assert_eq!(lifecycle.follow(vec![2, 3], start), [1]);
        assert_eq!(lifecycle.standbys(), [3]);
        assert_eq!(lifecycle.next_to_close(start + MINUTE, |_| false), Some(1));
    }

    #[test]
    fn the_oldest_suspended_task_makes_room() {
        let (mut lifecycle, now) = (Lifecycle::new(MINUTE), Instant::now());
        for task in 0..=MOST_SUSPENDED as i32 {
            lifecycle.assign(task);
            lifecycle.suspend(task, now);
        }
        assert_eq!(lifecycle.next_to_close(now, |_| false), Some(0));
        assert_eq!(lifecycle.next_to_close(now, |_| false), None);
    }

    #[test]
    fn an_assignment_that_splits_a_task_or_goes_beyond_the_state_is_refused() {
        let shape = Shape {
            topics: vec!["a".into(), "b".into()],
            count: 2,
            layouts: Vec::new(),
            bounded: false,
        };
        let check = |pairs: &[(&str, i32)]| {
            let partitions: Vec<_> = pairs
                .iter()
                .map(|&(topic, number)| TopicPartition::new(topic, number))
                .collect();
            shape
                .whole_tasks(&partitions)
                .map_err(|error| error.to_string())
        };
        assert_eq!(check(&[("a", 1), ("b", 1)]), Ok([1].into()));
        assert!(
            check(&[("a", 0), ("b", 1), ("a", 1)])
                .unwrap_err()
                .contains("without b-0")
        );
        assert!(
            check(&[("a", 2), ("b", 2)])
                .unwrap_err()
                .contains("a-2 is beyond")
        );
    }
}

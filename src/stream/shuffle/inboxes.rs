//! All the partitions of one reader: its own watermark, and which partitions are too far ahead.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::event::ShuffleEvent;
use super::inbox::{Inbox, Portion};
use crate::base::error::{Error, Result};
use crate::base::types::TopicPartition;
use crate::read::feed::Ends;
use crate::read::time::{END_OF_TIME, Gate, NO_WATERMARK};

/// A run and a watermark. A later run is ahead of any time in an earlier one.
type Progress = (u64, i64);

#[derive(Debug)]
pub(super) struct Inboxes {
    inboxes: BTreeMap<TopicPartition, Inbox>,
    /// Partitions that may have a step to give.
    ready: VecDeque<TopicPartition>,
    by_progress: BTreeSet<(Progress, TopicPartition)>,
    emitted: Progress,
    /// Whether a watermark rose since `emitted` was worked out. Losing a partition is no such news.
    risen: bool,
    /// Partitions whose time waits for idle lanes to be checked.
    checking: BTreeSet<TopicPartition>,
    gate: Gate<TopicPartition>,
    max_drift: Option<i64>,
    failure: Option<Error>,
}

impl Inboxes {
    pub fn new(max_drift: Option<i64>) -> Self {
        Self {
            inboxes: BTreeMap::new(),
            ready: VecDeque::new(),
            by_progress: BTreeSet::new(),
            emitted: (0, NO_WATERMARK),
            risen: false,
            checking: BTreeSet::new(),
            gate: Gate::new(),
            max_drift,
            failure: None,
        }
    }

    pub fn insert(&mut self, partition: TopicPartition, inbox: Inbox) {
        self.remove(&partition);
        self.by_progress
            .insert((inbox.delivered(), partition.clone()));
        self.ready.push_back(partition.clone());
        self.inboxes.insert(partition, inbox);
    }

    pub fn remove(&mut self, partition: &TopicPartition) {
        if let Some(inbox) = self.inboxes.remove(partition) {
            self.by_progress
                .remove(&(inbox.delivered(), partition.clone()));
            self.gate.remove(partition);
            self.checking.remove(partition);
        }
    }

    /// The partition's inbox, to give it something.
    pub fn feed(&mut self, partition: &TopicPartition) -> Option<&mut Inbox> {
        self.ready.push_back(partition.clone());
        self.inboxes.get_mut(partition)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&TopicPartition, &Inbox)> {
        self.inboxes.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&TopicPartition, &mut Inbox)> {
        self.inboxes.iter_mut()
    }

    /// See [`Inbox::begin_check`].
    pub fn begin_check(&mut self) -> Vec<TopicPartition> {
        let inputs = self
            .checking
            .iter()
            .filter_map(|p| Some(self.inboxes.get_mut(p)?.begin_check()));
        inputs.flatten().collect()
    }

    pub fn handle_ends(&mut self, ends: &Ends) {
        for partition in std::mem::take(&mut self.checking) {
            if let Some(inbox) = self.feed(&partition) {
                inbox.handle_ends(ends);
            }
        }
    }

    /// The partition that is furthest behind.
    pub fn laggard(&self) -> Option<&Inbox> {
        self.inboxes.get(&self.by_progress.first()?.1)
    }

    /// Passes over the record that [`next_event`](Self::next_event) has just refused.
    pub fn skip(&mut self) {
        if let Some(inbox) = self
            .ready
            .front()
            .and_then(|partition| self.inboxes.get_mut(partition))
        {
            inbox.skip();
        }
    }

    /// Gives this error in place of every further event.
    pub fn fail(&mut self, error: Error) {
        self.failure = Some(error);
    }

    pub fn next_event(&mut self) -> Result<Option<ShuffleEvent>> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        if let Some(watermark) = self.next_watermark() {
            return Ok(Some(ShuffleEvent::Watermark(watermark)));
        }
        while let Some(partition) = self.ready.front() {
            let Some(inbox) = self.inboxes.get_mut(partition) else {
                self.ready.pop_front();
                continue;
            };
            let before = inbox.delivered();
            let event = match inbox.next_step()? {
                None => {
                    match inbox.is_checking() {
                        true => self.checking.insert(partition.clone()),
                        false => self.checking.remove(partition),
                    };
                    self.ready.pop_front();
                    continue;
                }
                Some(Portion::Records(mut batch)) => {
                    if before.0 <= self.emitted.0 {
                        batch.watermark = batch.watermark.max(self.emitted.1);
                    }
                    return Ok(Some(ShuffleEvent::Records(batch)));
                }
                Some(Portion::Watermark(watermark)) => ShuffleEvent::PartitionWatermark {
                    partition: partition.clone(),
                    watermark,
                },
                Some(Portion::NewRun(run)) => ShuffleEvent::NewRun {
                    partition: partition.clone(),
                    run,
                },
            };
            let after = inbox.delivered();
            self.by_progress.remove(&(before, partition.clone()));
            self.by_progress.insert((after, partition.clone()));
            self.risen = true;
            // By merged watermark, never by record time: the marker that lets time move lies behind
            // those records. A partition that is done has nothing left to hold.
            self.gate.set(
                partition,
                if inbox.is_done() {
                    NO_WATERMARK
                } else {
                    after.1
                },
            );
            return Ok(Some(event));
        }
        Ok(None)
    }

    /// The next partition to hold (`true`) or release (`false`).
    pub fn next_hold(&mut self) -> Option<(TopicPartition, bool)> {
        let ((_, lowest), _) = self.by_progress.first()?;
        self.gate.set_limit(lowest.saturating_add(self.max_drift?));
        self.gate.poll()
    }

    fn next_watermark(&mut self) -> Option<i64> {
        let (lowest, _) = *self.by_progress.first()?;
        // When only finished partitions are left, no marker will come to move time.
        let rises = (self.risen || lowest.1 == END_OF_TIME) && lowest > self.emitted;
        self.risen = false;
        if rises {
            self.emitted = lowest;
        }
        (rises && lowest.1 != NO_WATERMARK).then_some(lowest.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::read::time::Activity::Active;
    use crate::stream::shuffle::inbox::tests::{LAYOUT, data, describe, mark_of, random_log};
    use crate::unstable::shuffle::{Entry, batch_of};

    fn partition(number: i32) -> TopicPartition {
        TopicPartition::new("s", number)
    }

    fn mark(watermark: i64) -> Entry {
        mark_of(0, 1, 0, watermark, Active)
    }

    fn add(inboxes: &mut Inboxes, number: i32) {
        inboxes.insert(
            partition(number),
            Inbox::new(partition(number), LAYOUT, None).unwrap(),
        );
    }

    fn with_two(max_drift: Option<i64>) -> Inboxes {
        let mut inboxes = Inboxes::new(max_drift);
        (0..2).for_each(|number| add(&mut inboxes, number));
        inboxes
    }

    fn drain(inboxes: &mut Inboxes) -> String {
        let events = std::iter::from_fn(|| inboxes.next_event().unwrap());
        let words = events.flat_map(|event| match event {
            ShuffleEvent::Records(batch) => describe(Portion::Records(batch)),
            ShuffleEvent::Watermark(watermark) => describe(Portion::Watermark(watermark)),
            _ => Vec::new(),
        });
        Vec::from_iter(words).join(" ")
    }

    fn read(inboxes: &mut Inboxes, number: i32, entries: &[Entry]) -> String {
        inboxes
            .feed(&partition(number))
            .unwrap()
            .push(batch_of(0, entries));
        drain(inboxes)
    }

    #[test]
    fn the_readers_watermark_is_the_lowest_of_its_partitions() {
        let mut inboxes = with_two(None);
        assert_eq!(
            read(&mut inboxes, 0, &[mark(10), mark(20), data(15)]),
            "15!"
        );
        assert_eq!(
            read(&mut inboxes, 1, &[mark(10), data(15), mark(30)]),
            "w10 15 w20"
        );
    }

    #[test]
    fn losing_the_slowest_partition_fires_nothing_and_gaining_one_lowers_nothing() {
        let mut inboxes = with_two(None);
        read(&mut inboxes, 0, &[mark(50)]);
        assert_eq!(read(&mut inboxes, 1, &[mark(10)]), "w10");
        inboxes.remove(&partition(1));
        assert_eq!(drain(&mut inboxes), "");

        add(&mut inboxes, 2);
        assert_eq!(
            read(&mut inboxes, 2, &[mark(5), data(7), data(11), mark(12)]),
            "7! 11 w12"
        );
        inboxes.remove(&partition(0));
        inboxes.remove(&partition(2));
        assert_eq!(drain(&mut inboxes), "");
    }

    #[test]
    fn time_starts_again_once_every_partition_is_in_the_new_run() {
        let mut inboxes = with_two(None);
        let rerun = [mark_of(1, 1, 0, 5, Active), data(6)];
        read(&mut inboxes, 0, &[mark(END_OF_TIME)]);
        assert_eq!(read(&mut inboxes, 1, &[mark(END_OF_TIME)]), "end");
        assert_eq!(read(&mut inboxes, 0, &rerun), "6");
        assert_eq!(read(&mut inboxes, 1, &rerun), "w5 6");
    }

    #[test]
    fn partitions_are_held_by_merged_watermark_and_never_by_record_time() {
        let mut inboxes = with_two(Some(10));
        read(&mut inboxes, 0, &[mark(0), data(1_000_000)]);
        read(&mut inboxes, 1, &[mark(10)]);
        assert_eq!(inboxes.next_hold(), None);
        read(&mut inboxes, 1, &[mark(11)]);
        assert_eq!(inboxes.next_hold(), Some((partition(1), true)));
        read(&mut inboxes, 0, &[mark(1)]);
        assert_eq!(inboxes.next_hold(), Some((partition(1), false)));
    }

    /// What the property test knows of one partition.
    struct Model {
        log: Vec<Entry>,
        unread: VecDeque<i64>,
        next: usize,
        watermark: i64,
        held: bool,
    }

    /// Partitions get random batches in a random order unless they are held. With odd seeds they are
    /// also taken away and given back, from their checkpoints.
    #[test]
    fn over_several_partitions_time_rises_with_the_slowest_and_holds_never_deadlock() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut inboxes, moves) = (Inboxes::new(Some(rng.i64(0..30))), seed % 2 == 1);
            let mut models = Vec::from_iter((0..rng.i32(2..5)).map(|number| {
                add(&mut inboxes, number);
                let (log, times) = random_log(&mut rng);
                Model {
                    log,
                    unread: times.into(),
                    next: 0,
                    watermark: NO_WATERMARK,
                    held: false,
                }
            }));
            let index = |partition: &TopicPartition| partition.partition() as usize;
            // Only the partition that was fed last can have records waiting.
            let (mut emitted, mut fed) = (NO_WATERMARK, 0);
            while emitted != END_OF_TIME {
                let lowest = models.iter().map(|model| model.watermark).min().unwrap();
                match inboxes.next_event().unwrap() {
                    Some(ShuffleEvent::Records(batch)) => {
                        let model = &mut models[fed];
                        for record in batch.iter() {
                            let time = record.event_time();
                            assert_eq!(model.unread.pop_front(), Some(time), "seed {seed}");
                            assert!(time > emitted && !record.is_late(), "seed {seed}");
                        }
                    }
                    Some(ShuffleEvent::PartitionWatermark {
                        partition,
                        watermark,
                    }) => {
                        models[index(&partition)].watermark = watermark;
                    }
                    Some(ShuffleEvent::Watermark(watermark)) => {
                        assert!(watermark > emitted && watermark == lowest, "seed {seed}");
                        emitted = watermark;
                    }
                    Some(other) => panic!("seed {seed}: {other:?}"),
                    None => {
                        assert!(emitted >= lowest, "seed {seed}");
                        while let Some((partition, held)) = inboxes.next_hold() {
                            models[index(&partition)].held = held;
                        }
                        let open = (0..)
                            .zip(&mut models)
                            .filter(|(_, m)| !m.held && m.next < m.log.len());
                        let chosen = rng.choice(Vec::from_iter(open));
                        let (number, model) =
                            chosen.unwrap_or_else(|| panic!("seed {seed} is stuck"));
                        let end = rng.usize(model.next + 1..=model.log.len().min(model.next + 9));
                        let batch = batch_of(model.next as i64, &model.log[model.next..end]);
                        inboxes.feed(&partition(number)).unwrap().push(batch);
                        (model.next, fed) = (end, number as usize);
                    }
                }
                if moves && rng.u8(..20) == 0 {
                    let moved = partition(rng.i32(0..models.len() as i32));
                    let (model, saved) = (
                        &mut models[index(&moved)],
                        inboxes.inboxes[&moved].checkpoint(),
                    );
                    model.next = saved.as_ref().map_or(0, |at| at.offset() as usize);
                    (model.watermark, model.held) = (NO_WATERMARK, false);
                    let inbox = Inbox::new(moved.clone(), LAYOUT, saved.as_ref()).unwrap();
                    inboxes.insert(moved, inbox);
                }
            }
            assert!(
                models.iter().all(|model| model.unread.is_empty()),
                "seed {seed}"
            );
        }
    }
}

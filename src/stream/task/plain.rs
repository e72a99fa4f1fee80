//! A task's partitions of plain topics, merged in time order, and its watermark. No I/O.

use std::collections::VecDeque;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::room::enqueue;
use crate::base::types::{Checkpoint, TopicPartition};
use crate::protocol::record::{Batch, RecordTime};
use crate::read::feed::Ends;
use crate::read::time::{Activity, END_OF_TIME, Frontier, NO_WATERMARK, Signal, TimeProgress};

/// Something that happened to a partition, in order.
pub(super) enum Arrival {
    Records(Batch),
    Position(i64),
    /// With the offset at which it proved idle, if it is.
    Time(TimeProgress, Option<i64>),
}

/// A task's time depends on its own partitions alone, so moving other tasks fires nothing.
pub(super) struct Plain {
    /// In the order of the application's topics, which settles ties in time.
    queues: Vec<Queue>,
    frontier: Frontier<usize>,
    /// The committed watermark, which stands even before it has been given again.
    floor: i64,
    in_time_order: bool,
    /// Without event time, the queues take turns.
    turn: usize,
    awaited: Option<usize>,
}

struct Queue {
    partition: TopicPartition,
    arrivals: VecDeque<Arrival>,
    position: Option<Checkpoint>,
}

/// The event time in a plain partition's offset metadata: `t1:PARTITION_WATERMARK:TASK_WATERMARK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SavedTime {
    pub partition: i64,
    pub task: i64,
}

impl SavedTime {
    const NONE: Self = Self {
        partition: NO_WATERMARK,
        task: NO_WATERMARK,
    };

    /// Metadata that is not ours, as after a reset of the offsets, starts time afresh.
    pub fn read(partition: &TopicPartition, checkpoint: Option<&Checkpoint>) -> Result<Self> {
        let fields: Vec<_> = checkpoint
            .map_or("", Checkpoint::metadata)
            .split(':')
            .collect();
        match (
            fields[0]
                .strip_prefix('t')
                .and_then(|version| version.parse::<u32>().ok()),
            &fields[1..],
        ) {
            (Some(1), [own, task]) => {
                let times = own.parse().ok().zip(task.parse().ok());
                Ok(times.map_or(Self::NONE, |(partition, task)| Self { partition, task }))
            }
            (Some(version @ 2..), [_, ..]) => Err(Error::new(
                ErrorKind::Corrupt,
                format!(
                    "the event time saved for {partition} has format version {version}; upgrade to the release that wrote it"
                ),
            )),
            _ => Ok(Self::NONE),
        }
    }

    pub fn is_in(checkpoint: &Checkpoint) -> bool {
        checkpoint.metadata().starts_with("t1:")
    }

    pub fn write(self) -> String {
        format!("t1:{}:{}", self.partition, self.task)
    }
}

impl Plain {
    pub fn new(
        committed: Vec<(TopicPartition, Option<Checkpoint>)>,
        in_time_order: bool,
    ) -> Result<Self> {
        let (mut frontier, mut floor, mut queues) = (Frontier::new(), NO_WATERMARK, Vec::new());
        let mut highest = NO_WATERMARK;
        for (partition, position) in committed {
            let saved = SavedTime::read(&partition, position.as_ref())?;
            frontier.restore(queues.len(), saved.partition, Activity::Active);
            (floor, highest) = (floor.max(saved.task), highest.max(saved.partition));
            let arrivals = VecDeque::new();
            queues.push(Queue {
                partition,
                arrivals,
                position,
            });
        }
        frontier.seal();
        // An end that the handler was not through with is saved as the moment before. Given as such, it
        // would make every timer due while time seemed to go on.
        let was_ending = floor == END_OF_TIME - 1 && highest < floor;
        frontier.restart_at(if was_ending { END_OF_TIME } else { floor });
        Ok(Self {
            in_time_order: in_time_order && queues.len() > 1,
            queues,
            frontier,
            floor,
            turn: 0,
            awaited: None,
        })
    }

    /// Whether a bounded run has reached the end, though it may not be through with it.
    pub fn has_met_end(&mut self) -> bool {
        self.frontier.merged().watermark == END_OF_TIME
    }

    pub fn push(&mut self, partition: &TopicPartition, arrival: Arrival) {
        if let Some(Queue { arrivals, .. }) = self.queue_mut(partition) {
            // Time is reported again and again, and must not pile up behind a slow handler.
            if matches!(arrival, Arrival::Time(at, _) if at.watermark != END_OF_TIME) {
                arrivals.pop_back_if(
                    |last| matches!(last, Arrival::Time(at, _) if at.watermark != END_OF_TIME),
                );
            }
            enqueue(arrivals, arrival);
        }
    }

    /// Takes in all that comes before each partition's next record, and gives the watermark if it rose.
    pub fn next_watermark(&mut self) -> Option<i64> {
        for (index, queue) in self.queues.iter_mut().enumerate() {
            while let Some(arrival) = queue
                .arrivals
                .pop_front_if(|a| !matches!(a, Arrival::Records(_)))
            {
                match arrival {
                    Arrival::Position(offset) => queue.position = Some(Checkpoint::new(offset)),
                    Arrival::Time(at, Some(offset)) => {
                        self.frontier.claim_idle(&index, at.watermark, offset)
                    }
                    Arrival::Time(at, None) => {
                        self.frontier.update(&index, at.watermark, at.activity)
                    }
                    Arrival::Records(_) => {}
                }
            }
        }
        std::iter::from_fn(|| self.frontier.poll()).find_map(|signal| match signal {
            Signal::Watermark(watermark) => Some(watermark),
            Signal::Idle | Signal::Active => None,
        })
    }

    /// The next records of one partition: in time order, those that no other partition can precede.
    pub fn next_records(&mut self, has_lag: &dyn Fn(&TopicPartition) -> bool) -> Option<Batch> {
        self.awaited = None;
        let count = self.queues.len();
        let (index, length) = match self.in_time_order {
            true => self.earliest(has_lag)?,
            false => {
                let mut order = (self.turn..count).chain(0..self.turn);
                (
                    order.find(|index| self.queues[*index].head().is_some())?,
                    usize::MAX,
                )
            }
        };
        self.turn = index + 1;
        let Some(Arrival::Records(mut batch)) = self.queues[index].arrivals.pop_front() else {
            return None;
        };
        self.queues[index].take(&mut batch, length);
        Some(batch)
    }

    /// The queue with the earliest record, and how many of its records come before any other's.
    fn earliest(&mut self, has_lag: &dyn Fn(&TopicPartition) -> bool) -> Option<(usize, usize)> {
        // A record with no believable time has no place in the order, and goes at once.
        let millis = |time: RecordTime| time.millis().unwrap_or(i64::MIN);
        let head =
            |index: usize| Some((millis(self.queues[index].head()?.timed().next()?.1), index));
        let (_, first) = (0..self.queues.len()).filter_map(head).min()?;
        // What a partition with lag has yet to deliver lies past its watermark.
        let unseen = |index: usize| {
            let watermark = self.frontier.get(&index)?.watermark;
            has_lag(&self.queues[index].partition).then_some((watermark, usize::MAX))
        };
        let others = (0..self.queues.len()).filter(|index| *index != first);
        let bounds =
            others.filter_map(|index| Some((head(index).or_else(|| unseen(index))?, index)));
        let Some((bound, other)) = bounds.min() else {
            return Some((first, usize::MAX));
        };
        let times = self.queues[first].head()?.timed();
        let length = times
            .take_while(|(_, time)| (millis(*time), first) < bound)
            .count();
        self.awaited = (length == 0).then_some(other);
        (length > 0).then_some((first, length))
    }

    /// Takes back the records of the last batch that come after the first `done`, one at least.
    pub fn put_back(&mut self, mut batch: Batch, done: usize) {
        if let Some(queue) = self.queue_mut(batch.partition()) {
            queue.take(&mut batch, done);
        }
    }

    pub fn watermark(&self) -> i64 {
        self.frontier.emitted()
    }

    pub fn checkpoints(&self, through: bool) -> Vec<(TopicPartition, Checkpoint)> {
        let task = self
            .watermark()
            .max(self.floor)
            .min(END_OF_TIME - i64::from(!through));
        let checkpoint = |(index, queue): (usize, &Queue)| {
            let partition = self.frontier.get(&index)?.watermark;
            let at = queue
                .position
                .clone()?
                .with_metadata(SavedTime { partition, task }.write());
            Some((queue.partition.clone(), at))
        };
        self.queues
            .iter()
            .enumerate()
            .filter_map(checkpoint)
            .collect()
    }

    pub fn has_backlog(&self, partition: &TopicPartition) -> bool {
        let queue = self
            .queues
            .iter()
            .find(|queue| queue.partition == *partition);
        queue.is_some_and(|queue| {
            queue
                .arrivals
                .iter()
                .any(|a| matches!(a, Arrival::Records(_)))
        })
    }

    pub fn awaited(&self) -> Option<&TopicPartition> {
        Some(&self.queues[self.awaited?].partition)
    }

    pub fn begin_check(&mut self) -> Vec<TopicPartition> {
        let idle = self.frontier.begin_check().into_iter();
        idle.map(|index| self.queues[index].partition.clone())
            .collect()
    }

    pub fn handle_ends(&mut self, ends: &Ends) {
        self.frontier
            .handle_ends(|index| ends.get(&self.queues[*index].partition).copied());
    }

    fn queue_mut(&mut self, partition: &TopicPartition) -> Option<&mut Queue> {
        self.queues
            .iter_mut()
            .find(|queue| queue.partition == *partition)
    }
}

impl Queue {
    fn head(&self) -> Option<&Batch> {
        match self.arrivals.front()? {
            Arrival::Records(batch) => Some(batch),
            _ => None,
        }
    }

    /// Cuts `batch` to `length` records, which the position then covers. The rest is next in line.
    fn take(&mut self, batch: &mut Batch, length: usize) {
        if let Some(rest) = batch.split_off(length) {
            self.arrivals.push_front(Arrival::Records(rest));
        }
        self.position = Some(batch.checkpoint());
    }
}

#[cfg(test)]
mod tests;

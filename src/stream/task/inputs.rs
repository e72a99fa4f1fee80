//! One task's input partitions as one sequence of batches and watermarks, and where that stands. No I/O.

use std::collections::{BTreeMap, VecDeque};

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{Checkpoint, TopicPartition};
use crate::protocol::record::Batch;
use crate::read::time::{Activity, END_OF_TIME, Frontier, NO_WATERMARK, Signal, TimeProgress};
use crate::stream::shuffle::{self, Inbox, Layout, ShuffleBatch};

/// What a processor is given in one go.
pub(super) enum Unit {
    Plain(Batch),
    Shuffled(ShuffleBatch),
    Watermark(i64),
}

/// Something that happened to a plain partition, in order.
pub(super) enum Arrival {
    Records(Batch),
    Position(i64),
    Time(TimeProgress),
}

pub(super) enum Inputs {
    Plain(Plain),
    Shuffle(TopicPartition, Box<Inbox>),
}

/// A task's time depends on its own partitions alone, so moving other tasks fires nothing.
pub(super) struct Plain {
    positions: BTreeMap<TopicPartition, Option<Checkpoint>>,
    queue: VecDeque<(TopicPartition, Arrival)>,
    frontier: Frontier<TopicPartition>,
    /// The committed watermark, which stands even before it has been given again.
    floor: i64,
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

    pub fn write(self) -> String {
        format!("t1:{}:{}", self.partition, self.task)
    }
}

impl Inputs {
    pub fn new(
        layout: Option<Layout>,
        committed: BTreeMap<TopicPartition, Option<Checkpoint>>,
    ) -> Result<Self> {
        if let (Some(layout), Some((partition, at))) = (layout, committed.first_key_value()) {
            let inbox = Inbox::new(partition.clone(), layout, at.as_ref())?;
            return Ok(Self::Shuffle(partition.clone(), Box::new(inbox)));
        }
        let (mut frontier, mut floor) = (Frontier::new(), NO_WATERMARK);
        for (partition, at) in &committed {
            let saved = SavedTime::read(partition, at.as_ref())?;
            frontier.restore(partition.clone(), saved.partition, Activity::Active);
            floor = floor.max(saved.task);
        }
        frontier.seal();
        frontier.restart_at(floor);
        Ok(Self::Plain(Plain {
            positions: committed,
            queue: VecDeque::new(),
            frontier,
            floor,
        }))
    }

    /// Whether a committed checkpoint, perhaps another member's, was taken after the end of time.
    pub fn is_done_at(
        layout: Option<Layout>,
        partition: &TopicPartition,
        checkpoint: &Checkpoint,
    ) -> bool {
        match layout {
            Some(layout) => Inbox::is_done_at(layout, checkpoint),
            None => SavedTime::read(partition, Some(checkpoint))
                .is_ok_and(|saved| saved.task == END_OF_TIME),
        }
    }

    pub fn push(&mut self, partition: &TopicPartition, arrival: Arrival) {
        match (self, arrival) {
            (Self::Plain(plain), arrival) => {
                // Time is reported at every commit, and must not pile up behind a slow handler.
                let is_superseded = |(of, earlier): &(TopicPartition, Arrival)| {
                    of == partition && matches!(earlier, Arrival::Time(_))
                };
                let trailing = plain
                    .queue
                    .iter()
                    .rev()
                    .take_while(|(_, queued)| matches!(queued, Arrival::Time(_)));
                let superseded = trailing
                    .into_iter()
                    .position(is_superseded)
                    .filter(|_| matches!(arrival, Arrival::Time(_)));
                if let Some(from_end) = superseded {
                    plain.queue.remove(plain.queue.len() - 1 - from_end);
                }
                plain.queue.push_back((partition.clone(), arrival));
            }
            (Self::Shuffle(_, inbox), Arrival::Records(batch)) => inbox.push(batch),
            (Self::Shuffle(_, inbox), Arrival::Position(position)) => inbox.advance(position),
            (Self::Shuffle(..), Arrival::Time(_)) => {}
        }
    }

    pub fn next_unit(&mut self) -> Result<Option<Unit>> {
        let inbox = match self {
            Self::Plain(plain) => return Ok(plain.next_unit()),
            Self::Shuffle(_, inbox) => inbox,
        };
        Ok(match inbox.next_step()? {
            Some(shuffle::Step::Records(batch)) => Some(Unit::Shuffled(batch)),
            Some(shuffle::Step::Watermark(watermark)) => Some(Unit::Watermark(watermark)),
            Some(shuffle::Step::NewRun(_)) => Some(Unit::Watermark(NO_WATERMARK)),
            None => None,
        })
    }

    /// The last watermark that `next_unit` gave.
    pub fn watermark(&self) -> i64 {
        match self {
            Self::Plain(plain) => plain.frontier.emitted(),
            Self::Shuffle(_, inbox) => inbox.delivered().1,
        }
    }

    /// Covers exactly the units given so far.
    pub fn checkpoints(&self) -> Vec<(TopicPartition, Checkpoint)> {
        let plain = match self {
            Self::Plain(plain) => plain,
            Self::Shuffle(partition, inbox) => {
                return Vec::from_iter(inbox.checkpoint().map(|at| (partition.clone(), at)));
            }
        };
        let checkpoint = |(partition, at): (&TopicPartition, &Option<Checkpoint>)| {
            let saved = SavedTime {
                partition: plain.frontier.get(partition)?.watermark,
                task: plain.frontier.emitted().max(plain.floor),
            };
            Some((partition.clone(), at.clone()?.with_metadata(saved.write())))
        };
        plain.positions.iter().filter_map(checkpoint).collect()
    }
}

impl Plain {
    fn next_unit(&mut self) -> Option<Unit> {
        loop {
            while let Some(signal) = self.frontier.poll() {
                if let Signal::Watermark(watermark) = signal {
                    return Some(Unit::Watermark(watermark));
                }
            }
            match self.queue.pop_front()? {
                (partition, Arrival::Records(batch)) => {
                    self.positions.insert(partition, Some(batch.checkpoint()));
                    return Some(Unit::Plain(batch));
                }
                (partition, Arrival::Position(offset)) => drop(
                    self.positions
                        .insert(partition, Some(Checkpoint::new(offset))),
                ),
                (partition, Arrival::Time(time)) => {
                    self.frontier
                        .update(&partition, time.watermark, time.activity)
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn partition(topic: &str) -> TopicPartition {
        TopicPartition::new(topic, 0)
    }

    fn watermarks(inputs: &mut Inputs, times: &[(&str, i64, Activity)]) -> Vec<i64> {
        for &(topic, watermark, activity) in times {
            inputs.push(
                &partition(topic),
                Arrival::Time(TimeProgress {
                    watermark,
                    activity,
                }),
            );
        }
        let units = std::iter::from_fn(|| inputs.next_unit().unwrap());
        units
            .filter_map(|unit| {
                if let Unit::Watermark(watermark) = unit {
                    Some(watermark)
                } else {
                    None
                }
            })
            .collect()
    }

    #[test]
    fn a_tasks_time_is_its_slowest_partitions_and_is_saved_with_the_offsets() {
        let start = ["a", "b"].map(|topic| (partition(topic), Some(Checkpoint::new(5))));
        let mut inputs = Inputs::new(None, start.into()).unwrap();
        assert_eq!(
            watermarks(&mut inputs, &[("a", 30, Activity::Active)]),
            [] as [i64; 0]
        );
        assert_eq!(
            watermarks(&mut inputs, &[("b", 10, Activity::Active)]),
            [10]
        );
        assert_eq!(watermarks(&mut inputs, &[("b", 10, Activity::Idle)]), [30]);

        let saved = inputs.checkpoints();
        assert_eq!(
            saved
                .iter()
                .map(|(_, at)| at.metadata())
                .collect::<Vec<_>>(),
            ["t1:30:30", "t1:10:30"]
        );
        let mut restored = Inputs::new(
            None,
            saved.into_iter().map(|(p, at)| (p, Some(at))).collect(),
        )
        .unwrap();
        assert_eq!(restored.checkpoints()[1].1.metadata(), "t1:10:30");
        assert_eq!(
            watermarks(&mut restored, &[("b", 20, Activity::Active)]),
            [30]
        );
        let ends = [
            ("a", END_OF_TIME, Activity::Done),
            ("b", END_OF_TIME, Activity::Done),
        ];
        assert_eq!(watermarks(&mut restored, &ends).last(), Some(&END_OF_TIME));
        assert!(
            restored
                .checkpoints()
                .iter()
                .all(|(p, at)| Inputs::is_done_at(None, p, at))
        );
    }

    #[test]
    fn foreign_metadata_starts_time_afresh_and_a_newer_format_is_refused() {
        let read = |metadata| {
            SavedTime::read(
                &partition("a"),
                Some(&Checkpoint::new(1).with_metadata(metadata)),
            )
        };
        assert_eq!(
            read("t1:-5:7").unwrap(),
            SavedTime {
                partition: -5,
                task: 7
            }
        );
        for foreign in ["", "t", "t1", "t1:x:y", "test:1:2", "t9"] {
            assert_eq!(read(foreign).unwrap(), SavedTime::NONE, "{foreign}");
        }
        assert_eq!(read("t2:1").unwrap_err().kind(), ErrorKind::Corrupt);
    }
}

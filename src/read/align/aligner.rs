//! The handle that aligned readers share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::board::Board;
use super::report::Standing;
use super::table::{Seat, Table};
use crate::base::error::Result;
use crate::base::types::TopicPartition;
use crate::read::time::{NO_WATERMARK, millis};

/// Keeps the partitions of every reader that shares it close together in event time.
///
/// A partition is held, with its prefetched data, while its watermark is more than the drift ahead of
/// the slowest active partition's. Alignment only paces; it never moves a watermark. Clones are the
/// same aligner.
///
/// ```
/// use std::time::Duration;
///
/// use handover::align::Aligner;
/// use handover::time::{EventTime, RecordTime};
/// use handover::{Client, Event, GroupConsumer};
///
/// async fn run(client: &Client) -> handover::Result<()> {
///     let event_time = EventTime::kafka_timestamp()
///         .disorder(Duration::from_secs(5))
///         .idle_timeout(Duration::from_secs(10))
///         .max_future(Duration::from_secs(3600));
///     let mut consumer = GroupConsumer::builder(client, "sessions")
///         .topics(["clicks", "orders"])
///         .event_time(event_time)
///         .aligner(&Aligner::new(Duration::from_secs(600)))
///         .build()?;
///     loop {
///         match consumer.poll().await? {
///             Event::Records(batch) => {
///                 for (record, time) in batch.timed() {
///                     if let RecordTime::OnTime(millis) = time {
///                         println!("{millis}: {:?}", record.key());
///                     }
///                 }
///             }
///             Event::Watermark(millis) => println!("close the windows up to {millis}"),
///             _ => {}
///         }
///     }
/// }
/// ```
#[derive(Clone)]
pub struct Aligner {
    pub(super) table: Arc<Mutex<Table>>,
    pub(super) board: Option<Board>,
}

impl Aligner {
    /// Aligns readers within this process.
    pub fn new(max_drift: Duration) -> Self {
        Self {
            table: Arc::new(Mutex::new(Table::new(millis(max_drift)))),
            board: None,
        }
    }

    /// The slowest active partition, which the others wait for if they are a drift ahead of it.
    pub fn laggard(&self) -> Option<Laggard> {
        match self.table.lock().slowest()? {
            (member, Standing::Active(watermark, partition)) => Some(Laggard {
                member: member.map(str::to_owned),
                partition: partition.clone(),
                watermark: *watermark,
            }),
            _ => None,
        }
    }

    /// How many other processes are on the board.
    pub fn peers(&self) -> usize {
        self.table.lock().view.peers
    }

    /// Whether the board is out of reach, so that for now only this process is aligned.
    pub fn is_cut_off(&self) -> bool {
        self.table.lock().view.cut_off
    }

    /// Leaves the board, so that no peer waits for this process. Readers that still use the aligner stay
    /// aligned with each other. Dropping it and all its readers does the same in the background.
    ///
    /// # Cancel safety
    /// Cancel safe: leaving goes on in the background.
    pub async fn close(self, timeout: Duration) -> Result<()> {
        match self.board {
            Some(board) => board.leave(timeout).await,
            None => Ok(()),
        }
    }

    pub(crate) fn seat(&self, standing: Standing) -> Seat {
        Seat::new(self.table.clone(), standing)
    }
}

impl fmt::Debug for Aligner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Aligner")
            .field("laggard", &self.laggard())
            .finish_non_exhaustive()
    }
}

/// What is holding the rest back. It displays as a sentence fit for a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Laggard {
    member: Option<String>,
    partition: Option<TopicPartition>,
    watermark: i64,
}

impl Laggard {
    /// The name of its process on the board, or `None` for this process.
    pub fn member(&self) -> Option<&str> {
        self.member.as_deref()
    }

    /// The partition, or `None` for a reader or an expected member that has not started yet.
    pub fn partition(&self) -> Option<&TopicPartition> {
        self.partition.as_ref()
    }

    /// Its watermark, or `None` if it has delivered no record with a time yet.
    pub fn watermark(&self) -> Option<i64> {
        Some(self.watermark).filter(|watermark| *watermark != NO_WATERMARK)
    }
}

impl fmt::Display for Laggard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.partition, self.watermark()) {
            (Some(partition), Some(watermark)) => write!(f, "{partition} at watermark {watermark}"),
            (Some(partition), None) => write!(f, "{partition} with no watermark yet"),
            (None, _) => f.write_str("a reader that has not started"),
        }?;
        self.member
            .iter()
            .try_for_each(|member| write!(f, " in member {member:?}"))
    }
}

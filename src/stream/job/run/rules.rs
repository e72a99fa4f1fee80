//! What is fixed for a running job, and what can go wrong with one record.

use std::collections::HashMap;
use std::sync::Arc;

use super::envelope::Origin;
use crate::base::error::{BoxError, Error};
use crate::base::types::TopicPartition;
use crate::stream::shuffle::ShuffleTopic;

/// What a job does with a record that cannot be decoded, or that a step fails on.
///
/// A late record never fails a job. It is counted and logged, and is a dead letter if there are those.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BadRecords {
    /// The job fails, and the error names the topic, partition and offset.
    #[default]
    Fail,
    /// It is counted and logged, and the job goes on.
    Skip,
    /// As `Skip`, and it is written to this topic in the same transaction, with its key, value and
    /// headers unchanged. To that end each record takes its original along through the shuffles.
    DeadLetters(String),
}

pub(super) const REMEDY: &str = "mend the job, or pass over such records with `Job::bad_records`";

pub(crate) struct Rules {
    pub bad_records: BadRecords,
    /// Whether the sources have event time. If not, no record waits and none is late.
    pub is_timed: bool,
    /// The topics that origins name.
    pub topics: HashMap<u32, Arc<str>>,
    pub shuffles: Vec<ShuffleTopic>,
    /// One for each shuffle.
    pub keyings: Vec<Keying>,
    pub sinks: Vec<Sink>,
}

#[derive(Clone, Copy)]
pub(crate) struct Keying {
    /// Such keys are placed as strings are, and others as bytes.
    pub is_text: bool,
    /// If records are only counted: a length of time that no window's edge falls within.
    pub pane: Option<i64>,
    /// Whether all its records wait in queues, so that many may travel as one.
    pub is_queued: bool,
}

impl Rules {
    /// It is the same in every shuffle, and is the key's task.
    #[inline]
    pub fn partition_of(&self, shuffle: usize, is_text: bool, key: &[u8]) -> i32 {
        let topic = &self.shuffles[shuffle];
        match is_text.then(|| str::from_utf8(key)) {
            Some(Ok(text)) => topic.partition_of(text),
            _ => topic.partition_of(key),
        }
    }

    /// The partition and offset that an origin stands for.
    pub fn place(&self, origin: Option<Origin>) -> Option<(TopicPartition, i64)> {
        let Origin {
            topic,
            partition,
            offset,
        } = origin?;
        Some((
            TopicPartition::new(self.topics.get(&topic)?.clone(), partition),
            offset,
        ))
    }
}

#[derive(Clone)]
pub(crate) struct Sink {
    pub topic: String,
    pub is_table: bool,
    /// How far ahead of the clock a timestamp may be, if the topic keeps records of any age.
    pub takes_event_time: Option<i64>,
    /// The largest batch that it takes, if that is known to limit a record.
    pub largest: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reason {
    Malformed,
    Failed,
    Late,
    FarFuture,
}

pub(crate) enum Fault {
    /// About one record, and so up to the policy.
    Bad(Reason, BoxError),
    Fatal(Error),
}

/// What a step made of one record.
pub(crate) type Flow = Result<(), Fault>;

impl Fault {
    pub fn late(time: i64) -> Self {
        Self::Bad(
            Reason::Late,
            format!("its time {time} is too far behind the watermark; raise the source's disorder, a window's `allowed_lateness`, or `idle_timeout` if its partition was quiet").into(),
        )
    }
}

impl From<BoxError> for Fault {
    fn from(why: BoxError) -> Self {
        Self::Bad(Reason::Failed, why)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

//! Judges what writers and readers saw against what a topic finally holds, in the manner of
//! Jepsen's Kafka workload.
//!
//! ```
//! use protocol_tests::history::{History, Id, Outcome, Place};
//!
//! let (id, place) = (Id::new(0, 0), Place::new(0, 0));
//! let mut history = History::default();
//! history.sent(id, Outcome::Acknowledged(place));
//! history.logged(place, id); // From an independent client, under read_committed.
//! history.read(0, place, id);
//! assert_eq!(history.check(), []);
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// Names a record: who sent it, and how many that writer had sent before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    /// The writer.
    pub writer: u32,
    /// Counts from 0.
    pub sequence: u32,
}

impl Id {
    /// The record that `writer` sends after `sequence` others.
    pub fn new(writer: u32, sequence: u32) -> Self {
        Self { writer, sequence }
    }

    /// Reads what `Display` wrote.
    pub fn parse(value: &[u8]) -> Option<Self> {
        let (writer, sequence) = str::from_utf8(value).ok()?.split_once(':')?;
        Some(Self::new(writer.parse().ok()?, sequence.parse().ok()?))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.writer, self.sequence)
    }
}

/// A position in the topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The partition.
    pub partition: i32,
    /// The offset.
    pub offset: i64,
}

impl Place {
    /// A position in the topic.
    pub fn new(partition: i32, offset: i64) -> Self {
        Self { partition, offset }
    }
}

/// What a writer was told about a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Nothing yet.
    Pending,
    /// Written here. An offset of -1 says that the broker named none.
    Acknowledged(Place),
    /// Certainly not written.
    Failed,
    /// Perhaps written.
    Unknown,
}

/// What a writer was told about a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// All of it is visible.
    Committed,
    /// None of it is.
    Aborted,
    /// One or the other.
    Unknown,
}

/// A broken promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anomaly {
    /// A send never ended.
    Unresolved(Id),
    /// An acknowledged or committed record is not in the log.
    Lost(Id),
    /// A record is not where its acknowledgement said.
    Misplaced(Id),
    /// A record is in the log again.
    Duplicated(Id),
    /// A record that was reported as failed is in the log.
    FailedButWritten(Id),
    /// The log holds a record that nobody sent.
    Phantom(Id),
    /// A record follows, in its partition, one that its writer sent later.
    Reordered(Id),
    /// A record of an aborted transaction was visible.
    AbortedRead(Id),
    /// Only part of the transaction that begins with this record is visible.
    TornTransaction(Id),
    /// A reader passed over, or never reached, this place.
    Skipped(usize, Place),
    /// A reader was given this place again.
    Repeated(usize, Place),
    /// A reader was given something that the log does not hold at this place.
    Diverged(usize, Place),
}

/// Each partition's offsets and records.
type Records = BTreeMap<i32, Vec<(i64, Id)>>;

/// Everything observed about one topic. Every reader is expected to read all of it, once.
#[derive(Default)]
pub struct History {
    sends: BTreeMap<u32, Vec<Outcome>>,
    transactions: Vec<(Vec<Id>, Decision)>,
    log: Records,
    readers: BTreeMap<usize, Records>,
}

impl History {
    /// Notes a send, or how it ended. The writer's earlier sends count as pending until noted.
    pub fn sent(&mut self, id: Id, outcome: Outcome) {
        let (sends, index) = (
            self.sends.entry(id.writer).or_default(),
            id.sequence as usize,
        );
        sends.resize(sends.len().max(index + 1), Outcome::Pending);
        sends[index] = outcome;
    }

    /// Notes that these sends formed a transaction.
    pub fn transaction(&mut self, ids: Vec<Id>, decision: Decision) {
        self.transactions.push((ids, decision));
    }

    /// Notes the next record that a partition holds in the end.
    pub fn logged(&mut self, place: Place, id: Id) {
        let partition = self.log.entry(place.partition).or_default();
        partition.push((place.offset, id));
    }

    /// Notes a reader, so that it is judged even if it reads nothing.
    pub fn reader(&mut self, reader: usize) {
        self.readers.entry(reader).or_default();
    }

    /// Notes the next record that a reader was given.
    pub fn read(&mut self, reader: usize, place: Place, id: Id) {
        let records = self.readers.entry(reader).or_default();
        let partition = records.entry(place.partition).or_default();
        partition.push((place.offset, id));
    }

    /// Notes a record that some member of a share group was given. The group counts as one reader,
    /// which may get a record more than once, and in any order.
    pub fn take(&mut self, group: usize, place: Place, id: Id) {
        let records = self.readers.entry(group).or_default();
        let partition = records.entry(place.partition).or_default();
        if let Err(index) = partition.binary_search(&(place.offset, id)) {
            partition.insert(index, (place.offset, id));
        }
    }

    /// Every send so far.
    pub fn outcomes(&self) -> impl Iterator<Item = (Id, Outcome)> {
        self.sends.iter().flat_map(|(writer, sends)| {
            let ids = (0..).map(|sequence| Id::new(*writer, sequence));
            ids.zip(sends.iter().copied())
        })
    }

    /// How each transaction ended.
    pub fn decisions(&self) -> impl Iterator<Item = Decision> {
        self.transactions.iter().map(|(_, decision)| *decision)
    }

    /// All that went wrong.
    pub fn check(&self) -> Vec<Anomaly> {
        let mut found = Vec::new();
        let decisions: BTreeMap<Id, Decision> = (self.transactions.iter())
            .flat_map(|(ids, decision)| ids.iter().map(|id| (*id, *decision)))
            .collect();
        let places = self.check_log(&mut found);
        let place = |id: &Id| *places.get(&id.writer)?.get(id.sequence as usize)?;
        for (id, outcome) in self.outcomes() {
            found.extend(judge(id, outcome, decisions.get(&id).copied(), place(&id)));
        }
        for (ids, _) in &self.transactions {
            let visible = ids.iter().filter_map(place).count();
            if visible != 0 && visible != ids.len() {
                found.push(Anomaly::TornTransaction(ids[0]));
            }
        }
        for (reader, records) in &self.readers {
            let partitions: BTreeSet<_> = self.log.keys().chain(records.keys()).collect();
            for partition in partitions {
                self.check_reader(*reader, *partition, &decisions, &mut found);
            }
        }
        found
    }

    /// Returns where each send first appears.
    fn check_log(&self, found: &mut Vec<Anomaly>) -> BTreeMap<u32, Vec<Option<Place>>> {
        let mut places: BTreeMap<_, _> = (self.sends.iter())
            .map(|(writer, sends)| (*writer, vec![None; sends.len()]))
            .collect();
        for (partition, records) in &self.log {
            let mut newest = BTreeMap::new();
            for &(offset, id) in records {
                let sends = places.get_mut(&id.writer);
                match sends.and_then(|sends| sends.get_mut(id.sequence as usize)) {
                    None => found.push(Anomaly::Phantom(id)),
                    Some(Some(_)) => found.push(Anomaly::Duplicated(id)),
                    Some(place) => {
                        *place = Some(Place::new(*partition, offset));
                        if newest.insert(id.writer, id) > Some(id) {
                            found.push(Anomaly::Reordered(id));
                        }
                    }
                }
            }
        }
        places
    }

    fn check_reader(
        &self,
        reader: usize,
        partition: i32,
        decisions: &BTreeMap<Id, Decision>,
        found: &mut Vec<Anomaly>,
    ) {
        let log = self.log.get(&partition).map_or(&[][..], Vec::as_slice);
        let at = |offset| Place::new(partition, offset);
        let mut next = 0;
        for read @ &(offset, id) in self.readers[&reader].get(&partition).into_iter().flatten() {
            if log.get(next) == Some(read) {
                next += 1;
                continue;
            }
            match log.binary_search(read) {
                Ok(index) if index < next => found.push(Anomaly::Repeated(reader, at(offset))),
                Ok(index) => {
                    found.push(Anomaly::Skipped(reader, at(log[next].0)));
                    next = index + 1;
                }
                Err(_) if decisions.get(&id) == Some(&Decision::Aborted) => {
                    found.push(Anomaly::AbortedRead(id));
                }
                Err(_) => found.push(Anomaly::Diverged(reader, at(offset))),
            }
        }
        if let Some((offset, _)) = log.get(next) {
            found.push(Anomaly::Skipped(reader, at(*offset)));
        }
    }
}

/// Compares what the writer was told with where the record is.
fn judge(
    id: Id,
    outcome: Outcome,
    decision: Option<Decision>,
    place: Option<Place>,
) -> Option<Anomaly> {
    match (outcome, decision, place) {
        (Outcome::Pending, ..) => Some(Anomaly::Unresolved(id)),
        (_, Some(Decision::Aborted), Some(_)) => Some(Anomaly::AbortedRead(id)),
        (Outcome::Failed, _, Some(_)) => Some(Anomaly::FailedButWritten(id)),
        (_, Some(Decision::Committed), None) | (Outcome::Acknowledged(_), None, None) => {
            Some(Anomaly::Lost(id))
        }
        (Outcome::Acknowledged(told), _, Some(place))
            if told != place && told != Place::new(place.partition, -1) =>
        {
            Some(Anomaly::Misplaced(id))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests;

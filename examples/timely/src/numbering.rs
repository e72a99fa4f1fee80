//! The job's logic and state.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

type Key = Option<Vec<u8>>;

/// An input record. The order of the fields is the order in which records are numbered.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Row {
    pub time: i64,
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub key: Key,
    pub value: Option<Vec<u8>>,
}

/// The state of some keys.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Numbering {
    counts: BTreeMap<Key, u64>,
    /// For the watermark. Alignment is what keeps these few during a backfill.
    pub waiting: Vec<Row>,
}

/// The worker that has a key. The hash may differ between builds, since every start deals the state
/// out afresh.
pub fn owner(key: &Key, workers: usize) -> usize {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    (hasher.finish() % workers as u64) as usize
}

impl Numbering {
    /// One worker's keys, from the states of any number of earlier workers.
    pub fn share(states: Vec<Self>, worker: usize, workers: usize) -> Self {
        let mut own = Self::default();
        let is_own = |key: &Key| owner(key, workers) == worker;
        for Self { counts, waiting } in states {
            (own.counts).extend(counts.into_iter().filter(|(key, _)| is_own(key)));
            (own.waiting).extend(waiting.into_iter().filter(|row| is_own(&row.key)));
        }
        own
    }

    /// Numbers the rows up to `watermark`. A late one comes after those that have their number.
    pub fn release(&mut self, watermark: i64) -> Vec<(Row, u64)> {
        self.waiting.sort();
        let due = self.waiting.partition_point(|row| row.time <= watermark);
        let number = |row: Row| {
            let count = self.counts.entry(row.key.clone()).or_default();
            *count += 1;
            (row, *count)
        };
        self.waiting.drain(..due).map(number).collect()
    }
}

/// How far one reader has come in event time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Progress {
    pub watermark: i64,
    pub idle: bool,
}

/// The slowest active reader's or, if all are idle, the furthest.
pub fn watermark(readers: &[Progress]) -> i64 {
    let active = readers.iter().filter(|reader| !reader.idle);
    (active.map(|reader| reader.watermark).min())
        .or_else(|| readers.iter().map(|reader| reader.watermark).max())
        .unwrap_or(i64::MIN)
}

//! A topic's trays, which follow its partition count.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::tray::Tray;
use crate::base::error::{Error, ErrorKind};
use crate::base::types::TopicPartition;
use crate::client::cluster::{Cluster, Interest};

/// How many threads can each fill a batch of their own with keyless records.
const STICKY_SLOTS: usize = 16;

/// A topic's trays, shared by all its handles.
pub(super) struct TopicState {
    pub name: Arc<str>,
    layout: TraySet,
    /// Every tray ever made, since a re-created topic can shrink and then grow again.
    all: Mutex<Vec<Arc<Tray>>>,
    batch_limit: Arc<AtomicUsize>,
    indexes: Arc<TrayIndexes>,
    /// Each thread's present partition for keyless records.
    sticky: [AtomicUsize; STICKY_SLOTS],
    pub rotation: AtomicUsize,
    _interest: Interest,
}

/// Numbers a producer's trays across its topics, and keeps the numbers dense as topics come and go.
#[derive(Default)]
pub(super) struct TrayIndexes {
    next: AtomicUsize,
    free: Mutex<Vec<usize>>,
}

impl TrayIndexes {
    fn take(&self) -> usize {
        let reused = self.free.lock().pop();
        reused.unwrap_or_else(|| self.next.fetch_add(1, Relaxed))
    }

    pub fn give_back(&self, indexes: &[usize]) {
        self.free.lock().extend(indexes);
    }
}

/// Partition counts seldom change, so each change is one more link, and a send finds the last with
/// plain loads and no lock.
struct TraySet {
    /// Never empty.
    trays: Box<[Arc<Tray>]>,
    next: OnceLock<Box<TraySet>>,
}

impl TopicState {
    pub fn new(
        name: &str,
        partition_count: usize,
        batch_limit: usize,
        indexes: Arc<TrayIndexes>,
        interest: Interest,
    ) -> Self {
        let (name, mut all) = (Arc::from(name), Vec::new());
        let batch_limit = Arc::new(AtomicUsize::new(batch_limit));
        Self {
            layout: TraySet::new(&indexes, &name, &batch_limit, &mut all, partition_count),
            name,
            all: Mutex::new(all),
            batch_limit,
            indexes,
            sticky: Default::default(),
            rotation: AtomicUsize::new(fastrand::usize(..partition_count.max(1))),
            _interest: interest,
        }
    }

    /// Takes in the latest metadata.
    pub fn follow(&self, cluster: &Cluster) {
        let mut all = self.all.lock();
        let snapshot = cluster.snapshot();
        let Some(topic) = snapshot.topic(&self.name) else {
            return;
        };
        let count = topic.partitions().len();
        if count != self.trays().len() {
            let layout = TraySet::new(
                &self.indexes,
                &self.name,
                &self.batch_limit,
                &mut all,
                count,
            );
            self.layout.last().next.get_or_init(|| Box::new(layout));
        }
        for (tray, partition) in all.iter().zip(topic.partitions()) {
            tray.leaderless.store(partition.leader().is_none(), Relaxed);
        }
    }

    pub fn every_tray(&self) -> Vec<Arc<Tray>> {
        self.all.lock().clone()
    }

    #[inline]
    pub fn trays(&self) -> &[Arc<Tray>] {
        &self.layout.last().trays
    }

    #[inline]
    pub fn sticky(&self) -> &AtomicUsize {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            static SLOT: usize = THREADS.fetch_add(1, Relaxed);
        }
        &self.sticky[SLOT.with(|slot| *slot) % STICKY_SLOTS]
    }
}

impl TraySet {
    fn new(
        indexes: &TrayIndexes,
        topic: &Arc<str>,
        batch_limit: &Arc<AtomicUsize>,
        all: &mut Vec<Arc<Tray>>,
        count: usize,
    ) -> Self {
        let count = count.max(1);
        all.extend((all.len()..count).map(|number| {
            let partition = TopicPartition::new(topic.clone(), number as i32);
            let index = indexes.take();
            Arc::new(Tray::new(partition, index, batch_limit.clone()))
        }));
        Self {
            trays: all[..count].into(),
            next: OnceLock::new(),
        }
    }

    #[inline]
    fn last(&self) -> &Self {
        let mut layout = self;
        while let Some(next) = layout.next.get() {
            layout = next;
        }
        layout
    }
}

pub(super) fn missing_partition(partition: &TopicPartition, count: usize) -> Error {
    let (name, last) = (partition.topic(), count as i64 - 1);
    let message =
        format!("cannot write to partition {partition}: topic `{name}` has partitions 0 to {last}");
    Error::new(ErrorKind::UnknownTopic, message).at(partition)
}

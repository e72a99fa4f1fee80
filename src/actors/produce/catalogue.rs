//! The topics that a producer has open.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::layout::{TopicState, TrayIndexes};
use super::tray::Tray;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::runtime::after;
use crate::client::cluster::{Cluster, Interest};
use crate::config::ClientSettings;
use crate::protocol::wire::member::MAX_TOPIC_NAME;

/// In a run of missing topics, each after the first gets this fraction of the usual wait.
const HASTE: u32 = 20;

pub(super) struct Catalogue {
    topics: Mutex<HashMap<Arc<str>, Entry>>,
    indexes: Arc<TrayIndexes>,
    /// Some topic may have lost its last handle.
    needs_sweep: AtomicBool,
    /// When a topic last turned out to be missing.
    last_miss: Mutex<Option<Instant>>,
    missing_topic_timeout: Duration,
    lookup_timeout: Duration,
    batch_limit: usize,
    auto_create_topics: bool,
}

struct Entry {
    /// Every other reference is a handle's.
    state: Arc<TopicState>,
    /// A send has named it since the last sweep.
    named: bool,
    /// Sends that name it hold no handle between them, so it stays for a while after each.
    kept_until: Option<Instant>,
}

impl Catalogue {
    pub fn new(settings: &ClientSettings, max_block: Option<Duration>, batch_limit: usize) -> Self {
        Self {
            topics: Mutex::default(),
            indexes: Arc::default(),
            needs_sweep: AtomicBool::new(false),
            last_miss: Mutex::new(None),
            missing_topic_timeout: settings.missing_topic_timeout,
            lookup_timeout: max_block.unwrap_or_default().max(settings.api_timeout),
            batch_limit,
            auto_create_topics: settings.auto_create_topics,
        }
    }

    /// A topic that is open. `for_a_send` keeps it so for a while without a handle.
    pub fn get(&self, name: &str, for_a_send: bool) -> Option<Arc<TopicState>> {
        let mut topics = self.topics.lock();
        let entry = topics.get_mut(name)?;
        entry.named |= for_a_send;
        Some(entry.state.clone())
    }

    pub async fn open(
        &self,
        cluster: &Cluster,
        name: &str,
        for_a_send: bool,
    ) -> Result<Arc<TopicState>> {
        if !(1..=MAX_TOPIC_NAME).contains(&name.len()) {
            let action = format_args!("write to topic `{name:.60}`");
            let size = format!(
                "the name has {} bytes, and must have 1 to {MAX_TOPIC_NAME}",
                name.len()
            );
            return Err(Error::broker(ErrorCode::INVALID_TOPIC_EXCEPTION, action).advise(size));
        }
        let (count, interest) = self.find(cluster, name).await?;
        let mut topics = self.topics.lock();
        let entry = topics.entry(name.into()).or_insert_with(|| {
            let indexes = self.indexes.clone();
            let state = TopicState::new(name, count, self.batch_limit, indexes, interest);
            state.follow(cluster);
            Entry {
                state: Arc::new(state),
                named: false,
                kept_until: None,
            }
        });
        entry.named |= for_a_send;
        Ok(entry.state.clone())
    }

    /// The topic's partition count.
    async fn find(&self, cluster: &Cluster, name: &str) -> Result<(usize, Interest)> {
        // What the client remembers is never older than the metadata of a topic that stayed open.
        if let Some(count) = cluster.snapshot().topic(name).map(|t| t.partitions().len()) {
            return Ok((count, cluster.resume(name)));
        }
        // The wait is for a broker that lags behind a topic's creation. One that was just sat out in
        // vain says that the names are wrong, and a caller must not pay it again for each.
        let timeout = self.missing_topic_timeout;
        let in_a_run = self
            .last_miss
            .lock()
            .is_some_and(|at| at.elapsed() < timeout);
        let haste = (in_a_run && !self.auto_create_topics).then_some(timeout / HASTE);
        let found = cluster.search(name, haste, self.lookup_timeout).await;
        if found
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::UnknownTopic)
        {
            *self.last_miss.lock() = Some(Instant::now());
        }
        found.map(|(topic, interest)| (topic.partitions().len(), interest))
    }

    pub fn names(&self) -> Vec<Arc<str>> {
        self.topics.lock().keys().cloned().collect()
    }

    /// Takes in the latest metadata.
    pub fn follow(&self, cluster: &Cluster) {
        for entry in self.topics.lock().values() {
            entry.state.follow(cluster);
        }
    }

    /// Call it after a handle is gone. True if the sender has to be told.
    pub fn ask_for_sweep(&self) -> bool {
        !self.needs_sweep.swap(true, SeqCst)
    }

    pub fn needs_sweep(&self) -> bool {
        self.needs_sweep.load(SeqCst)
    }

    /// Drops the topics that nothing needs, and returns the indexes of their trays.
    pub fn sweep(
        &self,
        now: Instant,
        grace: Duration,
        mut is_busy: impl FnMut(&Tray) -> bool,
    ) -> Vec<usize> {
        self.needs_sweep.swap(false, SeqCst);
        let mut topics = self.topics.lock();
        let mut unused = Vec::new();
        for entry in topics.values_mut() {
            if std::mem::take(&mut entry.named) {
                entry.kept_until = Some(after(grace));
            }
            // A handle can be made only from another, or under this lock.
            if Arc::get_mut(&mut entry.state).is_none() {
                continue;
            }
            match entry.kept_until.is_some_and(|until| now < until) {
                true => self.needs_sweep.store(true, SeqCst),
                false => unused.push(entry.state.clone()),
            }
        }
        let mut freed = Vec::new();
        for state in unused {
            let trays = state.every_tray();
            if trays.iter().any(|tray| is_busy(tray)) {
                self.needs_sweep.store(true, SeqCst);
            } else {
                topics.remove(&state.name);
                freed.extend(trays.iter().map(|tray| tray.index));
            }
        }
        self.indexes.give_back(&freed);
        freed
    }
}

//! Running totals for a client and everything built from it.

#[cfg(feature = "metrics")]
mod export;
mod latency;
mod timings;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiKey;
use parking_lot::Mutex;

#[cfg(feature = "metrics")]
pub(crate) use self::export::{Figures, publish, publish_client};
pub use self::latency::Latency;
pub(crate) use self::timings::{Timed, Window};
use crate::base::types::TopicPartition;

/// A total or a level. Updated per batch or per request, never per record.
#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicI64);

impl Counter {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as i64, Ordering::Relaxed);
    }

    pub fn sub(&self, amount: usize) {
        self.0.fetch_sub(amount as i64, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed).max(0) as u64
    }
}

/// Declares each figure once: as a counter, as a getter of [`Stats`], and for the exporter.
macro_rules! figures {
    ($($kind:ident { $($(#[doc = $doc:literal])+ $name:ident,)* })*) => {
        #[derive(Debug, Default)]
        pub(crate) struct Counters {
            $($(pub $name: Counter,)*)*
            pub timings: timings::Timings,
            latency: Mutex<BTreeMap<i16, (String, Latency)>>,
            commits: Mutex<BTreeMap<String, Latency>>,
            lag: Mutex<Vec<Watched>>,
        }

        /// What a client, and everything built from it, had done at one moment.
        ///
        /// Totals count from the client's start. For a rate, divide the difference between two
        /// snapshots by the time between them.
        #[derive(Clone, Debug)]
        pub struct Stats {
            taken_at: Instant,
            $($($name: u64,)*)*
            latency: BTreeMap<String, Latency>,
            commits: BTreeMap<String, Latency>,
            lag: Lags,
        }

        impl Counters {
            pub fn snapshot(&self) -> Stats {
                Stats {
                    taken_at: Instant::now(),
                    $($($name: self.$name.get(),)*)*
                    latency: self.latency.lock().values().cloned().collect(),
                    commits: self.commits.lock().clone(),
                    lag: self.lags(),
                }
            }
        }

        impl Stats {
            $($($(#[doc = $doc])+ pub fn $name(&self) -> u64 {
                self.$name
            })*)*

            $(#[cfg(feature = "metrics")]
            fn $kind(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($name), self.$name)),*]
            })*
        }
    };
}

figures! {
    totals {
        /// TCP connections made.
        connections_opened,
        /// SASL sessions renewed on an open connection.
        reauthentications,
        /// Requests sent.
        requests,
        /// Bytes of requests, after compression and before encryption.
        bytes_sent,
        /// Bytes of replies, after decryption and before decompression.
        bytes_received,
        /// Requests and batches that failed and were tried again.
        retries,
        /// Records that producers have delivered.
        records_produced,
        /// Records that producers have given up on.
        records_failed,
        /// Records that readers have delivered.
        records_consumed,
        /// Times that a group member has gained partitions or been asked to give some up.
        rebalances,
    }
    levels {
        /// Bytes of their budgets that producers hold now.
        producer_buffer_bytes,
        /// Bytes of their budgets that readers hold now.
        consumer_buffer_bytes,
    }
}

impl Stats {
    /// When the snapshot was taken.
    pub fn taken_at(&self) -> Instant {
        self.taken_at
    }

    /// Latency by the protocol's name for the request, such as `Produce`. `Fetch` and `JoinGroup`
    /// include the time for which the broker rightly holds them.
    pub fn latency(&self) -> &BTreeMap<String, Latency> {
        &self.latency
    }

    /// How long the commits of jobs, tasks, stages and transformers took, by their group. A commit's time
    /// runs from its last record being queued to the broker's answer, and no input is processed during it.
    pub fn commits(&self) -> &BTreeMap<String, Latency> {
        &self.commits
    }

    /// For each partition being read, the offsets between the reader's position and the readable
    /// end. Of several readers of one partition, the slowest counts.
    pub fn lag(&self) -> &BTreeMap<TopicPartition, u64> {
        &self.lag.known
    }

    /// The partitions being read that are missing from [`lag`](Self::lag), each with the time since
    /// which its lag is [unknown](crate::Consumer::lag_unknown_since).
    pub fn lag_unknown_since(&self) -> &BTreeMap<TopicPartition, Instant> {
        &self.lag.unknown
    }
}

/// One reader's progress in one partition. It is asked when a snapshot is taken, so that the lag of a
/// reader that has stopped polling is not frozen at its last poll.
pub(crate) trait LagSource: Send + Sync {
    /// The lag, or since when it is unknown. `None` once there is nothing more to read.
    fn lag(&self) -> Option<Result<u64, Instant>>;
}

type Watched = (TopicPartition, Weak<dyn LagSource>);

/// No partition is in both.
#[derive(Clone, Debug, Default)]
struct Lags {
    known: BTreeMap<TopicPartition, u64>,
    unknown: BTreeMap<TopicPartition, Instant>,
}

impl Counters {
    pub fn record_latency(&self, api: ApiKey, time: Duration) {
        let mut latency = self.latency.lock();
        let (_name, latency) = latency
            .entry(api as i16)
            .or_insert_with(|| (format!("{api:?}"), Latency::default()));
        latency.record(time);
        #[cfg(feature = "metrics")]
        export::record_latency(_name, time);
    }

    pub fn record_commit(&self, group: &str, time: Duration) {
        (self.commits.lock().entry(group.to_owned()).or_default()).record(time);
        #[cfg(feature = "metrics")]
        export::record_commit(group, time);
    }

    /// Shows a reader's lag in snapshots until `source` is dropped.
    pub fn watch_lag(&self, partition: &TopicPartition, source: &Arc<impl LagSource + 'static>) {
        let mut watched = self.lag.lock();
        // Sweeping only when full keeps assigning many partitions linear.
        if watched.len() == watched.capacity() {
            watched.retain(|(.., source)| source.strong_count() > 0);
        }
        watched.push((partition.clone(), Arc::downgrade(source) as _));
    }

    fn lags(&self) -> Lags {
        let mut lags = Lags::default();
        for (partition, source) in &*self.lag.lock() {
            match source.upgrade().and_then(|source| source.lag()) {
                Some(Ok(lag)) => {
                    let worst = lags.known.entry(partition.clone()).or_default();
                    *worst = lag.max(*worst);
                }
                Some(Err(since)) => {
                    let longest = lags.unknown.entry(partition.clone()).or_insert(since);
                    *longest = since.min(*longest);
                }
                None => {}
            }
        }
        lags.known.retain(|p, _| !lags.unknown.contains_key(p));
        lags
    }
}

//! What the application's side of a member and its driver both reach.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use atomic_waker::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::appetite::Appetite;
use super::locks::{GrantId, Locks, Word};
use crate::actors::fetch::Credit;
use crate::base::error::Error;
use crate::base::types::TopicPartition;
use crate::config::ConsumerSettings;
use crate::protocol::record::BatchStream;

/// Who a member is.
#[derive(Debug)]
pub(crate) struct ShareProfile {
    pub group: String,
    pub settings: ConsumerSettings,
    pub max_poll_interval: Duration,
    /// How long locks are renewed with no sign of progress.
    pub max_hold: Duration,
}

/// What a waiting poll can take.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    /// Each broker is asked for one at least, so this may be passed by a few.
    pub records: usize,
    /// This is never passed.
    pub limit: usize,
}

/// One partition's part of a reply.
pub(super) struct Arrival {
    pub partition: TopicPartition,
    /// It may also hold records that are not ours.
    pub stream: BatchStream,
    /// In order, and less what has been delivered.
    pub runs: VecDeque<Run>,
    pub _credit: Arc<Credit>,
}

pub(super) struct Run {
    pub grant: GrantId,
    pub offsets: Range<i64>,
    pub delivery_count: u16,
}

pub(super) struct Shared {
    pub state: Mutex<State>,
    pub driver: Notify,
    pub application: AtomicWaker,
}

pub(super) struct State {
    pub locks: Locks,
    pub appetite: Appetite,
    /// Records that the application has been given and has not settled.
    pub unsettled: usize,
    pub arrivals: VecDeque<Arrival>,
    /// A fatal one stays.
    pub errors: VecDeque<Error>,
    pub demand: Option<Demand>,
    /// When a poll last waited for records or got some.
    pub polled: Option<Instant>,
    pub is_fetching: bool,
    /// A commit waits for the settlements up to this one.
    pub awaited: u64,
    pub assignment: Vec<TopicPartition>,
}

impl Shared {
    pub fn new(max_hold: Duration) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State {
                locks: Locks::new(max_hold),
                appetite: Appetite::new(Instant::now()),
                unsettled: 0,
                arrivals: VecDeque::new(),
                errors: VecDeque::new(),
                demand: None,
                polled: None,
                is_fetching: false,
                awaited: 0,
                assignment: Vec::new(),
            }),
            driver: Notify::new(),
            application: AtomicWaker::new(),
        })
    }

    pub fn report(&self, error: Error) {
        self.state.lock().errors.push_back(error);
        self.application.wake();
    }
}

impl State {
    /// The application counts as having polled until now, however long ago it began to wait.
    pub fn end_demand(&mut self, now: Instant) {
        if self.demand.take().is_some() {
            self.polled = Some(now);
        }
    }

    /// Releases what the application has not been given.
    pub fn release_arrivals(&mut self, now: Instant) {
        for run in self.arrivals.drain(..).flat_map(|arrival| arrival.runs) {
            (self.locks).settle(run.grant, run.offsets, Word::Release, now);
        }
    }
}

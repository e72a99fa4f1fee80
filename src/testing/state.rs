//! Everything the brokers know.

use std::collections::BTreeMap;

use kafka_protocol::messages::{GroupId, TransactionalId};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::call::Outcome;
use super::group::Group;
use super::topics::Topics;
use super::transaction::Transaction;
use crate::ErrorCode;

/// The whole cluster. Brokers differ only in which partitions and keys they answer for.
pub(super) struct State {
    /// Indexed by broker id.
    pub ports: Vec<u16>,
    pub topics: Topics,
    pub groups: BTreeMap<GroupId, Group>,
    pub transactions: BTreeMap<TransactionalId, Transaction>,
    pub next_producer_id: i64,
    /// Errors waiting for a request with their API key, oldest first.
    pub faults: Vec<(i16, ErrorCode)>,
}

impl State {
    pub fn new(ports: Vec<u16>) -> Self {
        Self {
            topics: Topics::new(ports.len() as i32),
            ports,
            groups: BTreeMap::new(),
            transactions: BTreeMap::new(),
            next_producer_id: 0,
            faults: Vec::new(),
        }
    }

    pub fn take_fault(&mut self, api_key: i16) -> Outcome {
        match self.faults.iter().position(|(key, _)| *key == api_key) {
            Some(index) => Err(self.faults.remove(index).1),
            None => Ok(()),
        }
    }
}

/// What the test's thread and the cluster's thread both hold.
pub(super) struct Shared {
    pub state: Mutex<State>,
    /// Tells waiting fetches to look again.
    pub changed: Notify,
}

impl Shared {
    pub fn new(ports: Vec<u16>) -> Self {
        Self {
            state: Mutex::new(State::new(ports)),
            changed: Notify::new(),
        }
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_waiters();
        result
    }
}

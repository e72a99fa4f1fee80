//! Everything the brokers know.

use std::collections::BTreeMap;

use kafka_protocol::messages::{GroupId, TransactionalId};
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::call::Outcome;
use super::group::Group;
use super::roster::Partitions;
use super::settings::Settings;
use super::topics::Topics;
use super::transaction::Transaction;
use crate::ErrorCode;

/// The whole cluster. Brokers differ only in which partitions and keys they answer for.
pub(super) struct State {
    /// Indexed by broker id.
    pub ports: Vec<u16>,
    pub topics: Topics,
    pub groups: BTreeMap<GroupId, Group>,
    /// They outlive their groups, and may come before them.
    pub group_settings: BTreeMap<GroupId, Settings>,
    /// By group, member and broker.
    pub share_sessions: BTreeMap<(GroupId, StrBytes, i32), ShareSession>,
    pub transactions: BTreeMap<TransactionalId, Transaction>,
    pub next_producer_id: i64,
    /// Errors waiting for a request with their API key, oldest first.
    pub faults: Vec<(i16, ErrorCode)>,
    /// The API keys of requests whose reply is to be lost.
    pub lost_replies: Vec<i16>,
    pub is_down: bool,
}

pub(super) struct ShareSession {
    /// It ends with this socket.
    pub connection: u64,
    /// That of its next request.
    pub epoch: i32,
    pub partitions: Partitions,
}

impl State {
    pub fn new(ports: Vec<u16>) -> Self {
        Self {
            topics: Topics::new(ports.len() as i32),
            ports,
            groups: BTreeMap::new(),
            group_settings: BTreeMap::new(),
            share_sessions: BTreeMap::new(),
            transactions: BTreeMap::new(),
            next_producer_id: 0,
            faults: Vec::new(),
            lost_replies: Vec::new(),
            is_down: false,
        }
    }

    pub fn settings_of_group(&self, id: &GroupId) -> Settings {
        (self.group_settings.get(id).cloned()).unwrap_or_else(Settings::of_group)
    }

    pub fn loses_reply(&mut self, api_key: i16) -> bool {
        let index = self.lost_replies.iter().position(|key| *key == api_key);
        index.map(|index| self.lost_replies.remove(index)).is_some()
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
    /// Tells a waiting test to look again, which it cannot afford at every change.
    pub ticked: Notify,
}

impl Shared {
    pub fn new(ports: Vec<u16>) -> Self {
        Self {
            state: Mutex::new(State::new(ports)),
            changed: Notify::new(),
            ticked: Notify::new(),
        }
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_waiters();
        result
    }
}

//! Everything the brokers know, and what the request handlers share.

use std::collections::BTreeMap;
use std::time::Instant;

use kafka_protocol::messages::{GroupId, TransactionalId};
use kafka_protocol::protocol::StrBytes;

use super::group::Group;
use super::topics::Topics;
use super::transactions::Transaction;
use crate::ErrorCode;

pub(super) const HOST: &str = "127.0.0.1";

/// A result, or the code that a broker would answer with.
pub(super) type Outcome<T = ()> = Result<T, ErrorCode>;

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

/// The circumstances of one request.
pub(super) struct Call {
    pub broker: i32,
    pub brokers: usize,
    pub version: i16,
    pub client_id: StrBytes,
    pub now: Instant,
    /// The error that a test asked for, which takes the place of every answer in the reply.
    pub fault: Outcome,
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

impl Call {
    /// The broker in charge of a group or a transactional id.
    pub fn coordinator_of(&self, key: &str) -> usize {
        crc32c::crc32c(key.as_bytes()) as usize % self.brokers
    }

    /// Whether the broker that was called may serve this group or transactional id.
    pub fn coordinates(&self, key: &str) -> Outcome {
        self.fault?;
        require(
            self.coordinator_of(key) as i32 == self.broker,
            ErrorCode::NOT_COORDINATOR,
        )
    }
}

pub(super) fn require(condition: bool, otherwise: ErrorCode) -> Outcome {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// The outcome as the number on the wire.
pub(super) fn code<T>(outcome: Outcome<T>) -> i16 {
    outcome.err().map_or(0, ErrorCode::get)
}

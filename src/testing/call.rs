//! One request as its handler sees it, and how a handler refuses.

use std::time::Instant;

use kafka_protocol::protocol::StrBytes;

use crate::ErrorCode;

pub(super) const HOST: &str = "127.0.0.1";

/// A result, or the code that a broker would answer with.
pub(super) type Outcome<T = ()> = Result<T, ErrorCode>;

/// The circumstances of one request.
#[derive(Clone)]
pub(super) struct Call {
    pub broker: i32,
    pub brokers: usize,
    /// Tells the sockets apart.
    pub connection: u64,
    pub version: i16,
    pub client_id: StrBytes,
    pub now: Instant,
    /// The error that a test asked for, which takes the place of every answer in the reply.
    pub fault: Outcome,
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

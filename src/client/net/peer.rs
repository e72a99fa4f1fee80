//! The broker at the other end of a connection, and the limits that apply to it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::address::Address;
use crate::base::error::{Error, ErrorKind};
use crate::base::stats::Counters;

/// What the handle and the task both know.
#[derive(Debug)]
pub(super) struct Peer {
    pub address: Address,
    pub counters: Arc<Counters>,
    pub request_timeout: Duration,
    pub max_idle: Duration,
    pub max_reply_bytes: usize,
    pub max_reply_elements: usize,
    /// Whether the connection got any work done after its handshake.
    pub useful: AtomicBool,
}

impl Peer {
    /// Rubbish on an established connection is cured by a new one, like any other break.
    pub fn blame(&self, cause: Error) -> Error {
        let retriable = cause.is_retriable() || cause.kind() == ErrorKind::Protocol;
        cause
            .context(format_args!("broker {}", self.address))
            .retriable(retriable)
    }
}

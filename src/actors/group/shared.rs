//! What passes between a member and its driver.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use atomic_waker::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::assignor::Counts;
use super::commit::CommitQueue;
use super::holdings::Notice;
use crate::base::error::{Error, Result};
use crate::base::types::GroupMembership;
use crate::client::Client;

/// What the application and the driver both touch.
#[derive(Default)]
pub(super) struct Shared {
    pub notices: Mutex<VecDeque<Notice>>,
    /// Whether there are notices, so that the usual poll takes no lock.
    pub news: AtomicBool,
    pub application: AtomicWaker,
    /// Set by every poll, and cleared when the driver looks.
    pub polled: AtomicBool,
    /// Changes only after the tenures that it no longer covers have ended.
    pub membership: Mutex<Option<GroupMembership>>,
    /// Offsets are read under this lock, so commits are queued in the order of their values.
    pub commits: Mutex<CommitQueue>,
    pub first_discovery: OnceLock<Counts>,
    pub driver: Arc<Notify>,
}

pub(super) enum Command {
    Rejoin(Error),
    Close(Closing),
}

pub(super) struct Closing {
    pub timeout: Duration,
    /// Whether to wait for outstanding acknowledgements.
    pub drain: bool,
    pub done: oneshot::Sender<Result<()>>,
    /// Keeps the I/O thread going until the member has left.
    pub _client: Client,
}

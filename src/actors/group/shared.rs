//! What passes between a member and its driver.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use atomic_waker::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::commit::CommitQueue;
use super::holdings::Notice;
use super::topics::{Outset, Topics};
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
    /// The application commits in transactions. A plain commit could overtake one and undo it.
    pub transactional: AtomicBool,
    /// Set after each round of renewals, and cleared when the application looks.
    pub offsets_found: AtomicBool,
    /// Set before the member joins.
    pub outset: Mutex<Option<Arc<Outset>>>,
    pub driver: Arc<Notify>,
}

impl Shared {
    /// Whether the member's own commits may renew offsets.
    pub fn may_renew(&self) -> bool {
        !self.transactional.load(Ordering::SeqCst)
    }
}

pub(super) enum Command {
    Rejoin(Error),
    Subscribe(Topics),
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

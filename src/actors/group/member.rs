//! The application's end of a membership.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::commit::{Offsets, due};
use super::driver::Driver;
use super::holdings::{Notice, Tenures};
use super::machine::Profile;
use super::shared::{Closing, Command, Shared};
use super::topics::{Outset, Topics};
use crate::base::error::{Error, Result};
use crate::base::runtime::after;
use crate::base::types::GroupMembership;
use crate::client::Client;

/// How long a dropped member goes on trying to commit and leave.
const LINGER: Duration = Duration::from_secs(5);

/// The outcome of a commit, which goes on if this is dropped.
pub(crate) type Queued = Pin<Box<dyn Future<Output = Result<()>> + Send + Sync>>;

/// It joins at the first [`poll_notice`](Self::poll_notice), so that it holds no partitions while
/// the application is still starting.
pub(crate) struct Member {
    client: Client,
    shared: Arc<Shared>,
    commands: mpsc::UnboundedSender<Command>,
    unstarted: Mutex<Option<Box<Driver>>>,
}

impl Member {
    /// `client_id` replaces the client's own on this member's connections.
    pub fn new(client: &Client, profile: Profile, topics: Topics, client_id: Option<&str>) -> Self {
        let cluster = client.cluster();
        let cluster = client_id.map_or_else(|| cluster.clone(), |id| cluster.with_client_id(id));
        let (commands, inbox) = mpsc::unbounded_channel();
        let shared = Arc::<Shared>::default();
        let driver = Driver::new(client, cluster, profile, topics, shared.clone(), inbox);
        Self {
            client: client.clone(),
            shared,
            commands,
            unstarted: Mutex::new(Some(Box::new(driver))),
        }
    }

    /// The next change of assignment. Calling it is also what shows that the application is alive.
    pub fn poll_notice(&mut self) -> Option<Notice> {
        self.shared.polled.store(true, Ordering::Relaxed);
        if let Some(driver) = self.unstarted.get_mut().take() {
            self.client.runtime().spawn(driver.run()).detach();
        }
        if !self.shared.news.load(Ordering::Acquire) {
            return None;
        }
        let mut notices = self.shared.notices.lock();
        self.shared.news.store(notices.len() > 1, Ordering::Release);
        notices.pop_front()
    }

    /// Asks for a wakeup at the next notice, or when the driver wants a sign of life. False if a
    /// notice is there already.
    pub fn register(&self, waker: &Waker) -> bool {
        self.shared.application.register(waker);
        !self.shared.news.load(Ordering::Acquire)
    }

    /// For showing that the application is alive while it waits for a commit or for room to send.
    pub fn pulse(&self) -> Pulse {
        Pulse(self.shared.clone())
    }

    /// Valid for the tenures that are still live after this call.
    pub fn membership(&self) -> Option<GroupMembership> {
        self.shared.membership.lock().clone()
    }

    /// From now on, the caller renews the offsets that do not move.
    pub fn commits_in_transactions(&self) {
        self.shared.transactional.store(true, Ordering::SeqCst);
    }

    pub fn renews_by_itself(&self) -> bool {
        self.shared.may_renew()
    }

    /// What the member found when it first looked for its topics. It has by the time it has partitions.
    pub fn outset(&self) -> Option<Arc<Outset>> {
        self.shared.outset.lock().clone()
    }

    /// Replaces the subscription.
    pub fn subscribe(&self, topics: Topics) {
        let _ = self.commands.send(Command::Subscribe(topics));
    }

    /// Queues a commit of what is processed in `tenures` at once.
    pub fn commit(&self, tenures: Tenures) -> Queued {
        let limit = self.client.settings().client.api_timeout;
        self.queue(|_| due(&tenures, true, self.shared.may_renew()), limit)
    }

    /// Whether the tenures have been told what the broker has since this was last asked.
    pub fn take_offsets_found(&self) -> bool {
        let found = &self.shared.offsets_found;
        found.load(Ordering::Relaxed) && found.swap(false, Ordering::Acquire)
    }

    /// Queues a commit that is retried for at most `limit`. `offsets` is told whether it comes first.
    pub fn queue(&self, offsets: impl FnOnce(bool) -> Offsets, limit: Duration) -> Queued {
        let deadline = after(limit);
        let mut commits = self.shared.commits.lock();
        let offsets = offsets(commits.is_empty());
        // An empty commit still waits for earlier ones.
        let idle = offsets.is_empty() && commits.is_empty();
        let outcome = (!idle).then(|| commits.push(offsets, deadline));
        self.shared.driver.notify_one();
        Box::pin(async move {
            match outcome {
                Some(outcome) => outcome
                    .await
                    .unwrap_or_else(|_| Err(Error::closed("group member"))),
                None => Ok(()),
            }
        })
    }

    /// Gives up every partition without a commit, and joins again.
    pub fn rejoin(&self, why: Error) {
        let _ = self.commands.send(Command::Rejoin(why));
    }

    /// Drains, commits if commits are automatic, and leaves, all within `timeout`.
    pub async fn close(self, timeout: Duration) -> Result<()> {
        let done = self.begin_closing(timeout, true);
        drop(self);
        // No answer means that the driver never started, so there is nothing to leave.
        done.await.unwrap_or(Ok(()))
    }

    fn begin_closing(&self, timeout: Duration, drain: bool) -> oneshot::Receiver<Result<()>> {
        let (done, outcome) = oneshot::channel();
        let closing = Closing {
            timeout,
            drain,
            done,
            _client: self.client.clone(),
        };
        let _ = self.commands.send(Command::Close(closing));
        outcome
    }
}

/// Keeps a member in its group without polling it.
#[derive(Clone)]
pub(crate) struct Pulse(Arc<Shared>);

impl Pulse {
    /// Also asks to be woken when the next sign of life is wanted.
    pub fn beat(&self, waker: &Waker) {
        self.0.polled.store(true, Ordering::Relaxed);
        self.0.application.register(waker);
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.begin_closing(LINGER, false);
    }
}

//! The one limit on the memory that the state of a process's tasks takes.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use futures_util::future::OptionFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[cfg(feature = "disk-store")]
use super::keeper::Keeper;

const SMALLEST: usize = 8 << 20;
/// Stores that may be restored at once, and as many closed. Each takes a thread.
const MOST_AT_ONCE: usize = 8;
/// A task with nothing uncommitted gets this much whatever the others hold, so that none can be starved.
const LEAST_ROOM: usize = 16 << 10;

/// A limit on the memory that state takes, for all the jobs and tasks that are given it or a clone.
///
/// It covers the caches of stores on disk, writes and output that wait for a commit, and restores.
/// Stores in memory are outside it, since they have nowhere else to go. The default is one budget of
/// 256 MiB for the whole process.
#[derive(Clone)]
pub struct MemoryBudget(Arc<Shares>);

// The application's code never runs while a share is being changed.
impl UnwindSafe for MemoryBudget {}
impl RefUnwindSafe for MemoryBudget {}

/// Half is for committed writes that are not on disk yet, and a quarter for what is read from there.
/// An eighth is for uncommitted work, and an eighth for restores.
struct Shares {
    bytes: usize,
    uncommitted: AtomicUsize,
    restores: Arc<Semaphore>,
    closings: Arc<Semaphore>,
    #[cfg(feature = "disk-store")]
    keeper: Arc<Keeper>,
}

impl MemoryBudget {
    /// A budget of its own. Less than 8 MiB counts as that.
    pub fn new(bytes: usize) -> Self {
        let bytes = bytes.max(SMALLEST);
        Self(Arc::new(Shares {
            bytes,
            uncommitted: AtomicUsize::new(0),
            restores: Arc::new(Semaphore::new(MOST_AT_ONCE)),
            closings: Arc::new(Semaphore::new(MOST_AT_ONCE)),
            #[cfg(feature = "disk-store")]
            keeper: Arc::new(Keeper::new(bytes / 2, bytes / 4)),
        }))
    }

    /// The limit.
    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    #[cfg(feature = "disk-store")]
    pub(super) fn keeper(&self) -> &Arc<Keeper> {
        &self.0.keeper
    }

    /// The share for restores, divided among those that run now.
    pub(super) fn restore_share(&self) -> usize {
        let running = MOST_AT_ONCE - self.0.restores.available_permits();
        (self.0.bytes / 8 / (1 + running)).min(64 << 20)
    }

    /// Each set of tasks has one turn of its `own`, so that restores that wait for another cluster
    /// cannot stop it. Its standbys leave that turn alone.
    pub(super) async fn turn_to_restore(
        &self,
        own: Option<&Arc<Semaphore>>,
    ) -> Option<OwnedSemaphorePermit> {
        let own = OptionFuture::from(own.map(|own| own.clone().acquire_owned()));
        tokio::select! {
            biased;
            Some(turn) = own => turn.ok(),
            turn = self.0.restores.clone().acquire_owned() => turn.ok(),
        }
    }

    pub(super) async fn turn_to_close(&self) -> Option<OwnedSemaphorePermit> {
        self.0.closings.clone().acquire_owned().await.ok()
    }
}

impl Default for MemoryBudget {
    fn default() -> Self {
        static PROCESS: LazyLock<MemoryBudget> = LazyLock::new(|| MemoryBudget::new(256 << 20));
        PROCESS.clone()
    }
}

impl fmt::Debug for MemoryBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MemoryBudget").field(&self.0.bytes).finish()
    }
}

/// One task's part of the share for uncommitted work.
pub(crate) struct Uncommitted {
    budget: MemoryBudget,
    bytes: usize,
}

impl Uncommitted {
    pub fn new(budget: &MemoryBudget) -> Self {
        let budget = budget.clone();
        Self { budget, bytes: 0 }
    }

    /// Notes what the task holds now, and says how much more it may take on.
    pub fn set(&mut self, bytes: usize) -> usize {
        let (shares, before) = (&self.budget.0, std::mem::replace(&mut self.bytes, bytes));
        let change = bytes.wrapping_sub(before);
        let all = shares.uncommitted.fetch_add(change, Ordering::Relaxed);
        let free = (shares.bytes / 8).saturating_sub(all.wrapping_add(change));
        free.max(if bytes == 0 { LEAST_ROOM } else { 0 })
    }
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_share_an_eighth_and_one_that_holds_nothing_can_always_start() {
        let budget = MemoryBudget::new(64 << 20);
        let (mut first, mut second) = (Uncommitted::new(&budget), Uncommitted::new(&budget));
        assert_eq!(first.set(5 << 20), 3 << 20);
        assert_eq!(second.set(1 << 20), 2 << 20);
        assert_eq!(first.set(9 << 20), 0);
        assert_eq!((second.set(1), second.set(0)), (0, LEAST_ROOM));
        drop(first);
        assert_eq!(second.set(0), 8 << 20);
    }
}

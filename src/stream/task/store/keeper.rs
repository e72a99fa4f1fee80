//! Decides when the stores of one budget write to disk, and has the threads that do it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use lsm_tree::{Cache, DescriptorTable};
use parking_lot::{Condvar, Mutex};

const THREADS: usize = 2;
const OPEN_FILES: usize = 256;
/// The changelog has whatever a crash loses, so this only bounds the catch-up.
const LONGEST_UNSAVED: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// A store as its keeper sees it. It notes its own failures, and has no needs after one.
pub(super) trait Kept: Send + Sync {
    fn needs(&self) -> Needs;

    /// Writes what is unsaved to disk, or waits for the thread that is doing so.
    fn save(&self);

    /// Merges some of its files.
    fn tidy(&self);
}

#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    /// Committed writes in memory that no thread is saving yet, and the time of the oldest.
    pub unsaved: usize,
    pub since: Option<Instant>,
    /// Those that one is.
    pub saving: usize,
    pub is_untidy: bool,
}

#[derive(Debug, PartialEq)]
enum Chore {
    Save(usize),
    Tidy(usize),
}

pub(super) struct Keeper {
    pub blocks: Arc<Cache>,
    pub files: Arc<DescriptorTable>,
    limit: usize,
    /// The stores' committed writes in memory.
    held: AtomicUsize,
    charges: Mutex<Charges>,
    news: Condvar,
}

#[derive(Default)]
struct Charges {
    stores: Vec<Arc<dyn Kept>>,
    threads: usize,
}

impl Keeper {
    pub fn new(write_bytes: usize, read_bytes: usize) -> Self {
        Self {
            blocks: Arc::new(Cache::with_capacity_bytes(read_bytes as u64)),
            files: Arc::new(DescriptorTable::new(OPEN_FILES)),
            limit: write_bytes,
            held: AtomicUsize::new(0),
            charges: Mutex::default(),
            news: Condvar::new(),
        }
    }

    /// The threads run for as long as there is a store.
    pub fn add(self: &Arc<Self>, store: Arc<dyn Kept>) -> std::io::Result<()> {
        let mut charges = self.charges.lock();
        while charges.threads < THREADS {
            let keeper = self.clone();
            let thread = std::thread::Builder::new().name("handover-disk".into());
            thread.spawn(move || keeper.serve())?;
            charges.threads += 1;
        }
        charges.stores.push(store);
        Ok(())
    }

    pub fn remove(&self, store: &dyn Kept) {
        let stores = &mut self.charges.lock().stores;
        stores.retain(|other| !std::ptr::addr_eq(&**other, store));
        self.news.notify_all();
    }

    /// A store's writes in memory have gone from one size to another.
    pub fn count(&self, before: usize, after: usize) {
        (self.held).fetch_add(after.wrapping_sub(before), Ordering::Relaxed);
    }

    pub fn held(&self) -> usize {
        self.held.load(Ordering::Relaxed)
    }

    /// Comes after a write. A writer that has outrun the threads does their work, which slows it to
    /// the pace of the disk.
    pub fn make_room(&self) {
        if self.held() > Self::comfortable(self.limit) {
            self.news.notify_all();
        }
        while self.held() > self.limit {
            let stores = self.charges.lock().stores.clone();
            let sizes = stores.iter().map(|store| (store.needs(), store));
            let sizes = sizes.map(|(needs, store)| (needs.unsaved + needs.saving, store));
            match sizes.max_by_key(|(bytes, _)| *bytes) {
                Some((1.., largest)) => largest.save(),
                _ => return,
            }
            self.news.notify_all();
        }
    }

    fn comfortable(limit: usize) -> usize {
        limit / 3 * 2
    }

    fn serve(&self) {
        let mut charges = self.charges.lock();
        while !charges.stores.is_empty() {
            let needs = Vec::from_iter(charges.stores.iter().map(|store| store.needs()));
            let Some(chore) = next_chore(&needs, Self::comfortable(self.limit), Instant::now())
            else {
                self.news.wait_for(&mut charges, LOOK_EVERY);
                continue;
            };
            let (Chore::Save(index) | Chore::Tidy(index)) = chore;
            let store = charges.stores[index].clone();
            parking_lot::MutexGuard::unlocked(&mut charges, move || match chore {
                Chore::Save(_) => store.save(),
                Chore::Tidy(_) => store.tidy(),
            });
        }
        charges.threads -= 1;
    }
}

/// The largest store goes first when memory is short, since small files cost more to merge.
fn next_chore(needs: &[Needs], comfortable: usize, now: Instant) -> Option<Chore> {
    let free = || (needs.iter().enumerate()).filter(|(_, needs)| needs.saving == 0);
    let unsaved: usize = free().map(|(_, needs)| needs.unsaved).sum();
    let largest = free().max_by_key(|(_, needs)| needs.unsaved);
    let is_old = |needs: &Needs| needs.since.is_some_and(|at| now >= at + LONGEST_UNSAVED);
    (largest.filter(|_| unsaved > comfortable))
        .or_else(|| free().find(|(_, needs)| is_old(needs)))
        .map(|(index, _)| Chore::Save(index))
        .or_else(|| needs.iter().position(|n| n.is_untidy).map(Chore::Tidy))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_is_saved_when_memory_is_short_and_a_quiet_one_when_it_is_old() {
        let start = Instant::now();
        let store = |unsaved, saving| Needs {
            unsaved,
            since: Some(start),
            saving,
            is_untidy: saving > 0,
        };
        let needs = [store(1, 0), store(50, 0), store(90, 9)];
        assert_eq!(next_chore(&needs, 50, start), Some(Chore::Save(1)));
        assert_eq!(next_chore(&needs, 51, start), Some(Chore::Tidy(2)));
        assert_eq!(next_chore(&needs[..2], 51, start), None);
        let later = start + LONGEST_UNSAVED;
        assert_eq!(next_chore(&needs, 51, later), Some(Chore::Save(0)));
    }
}

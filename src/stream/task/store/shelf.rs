//! Where the stores of active tasks lie open to queries.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::changelog::{StoreSetup, Use};
use super::changes::Changes;
use super::engine::Storage;
use super::slots::Moment;
use super::view::{Damage, Store};
use crate::actors::group::Tenure;
use crate::base::error::{Error, Result};

#[derive(Default)]
pub(crate) struct Shelf {
    is_in_use: AtomicBool,
    tasks: Mutex<HashMap<i32, Shown>>,
}

struct Shown {
    /// The group may take the task away while nobody calls `run`.
    tenure: Arc<Tenure>,
    watermark: i64,
    /// Those that have caught up, by their number. `None` if the engine cannot share one.
    stores: HashMap<usize, Option<Box<dyn Storage>>>,
}

impl Shelf {
    /// From now on, active tasks open their stores without waiting for a use.
    pub fn put_in_use(&self) {
        self.is_in_use.store(true, Ordering::Relaxed);
    }

    pub fn is_in_use(&self) -> bool {
        self.is_in_use.load(Ordering::Relaxed)
    }

    pub fn activate(&self, task: i32, tenure: Arc<Tenure>) {
        let shown = Shown {
            tenure,
            watermark: i64::MIN,
            stores: HashMap::new(),
        };
        self.tasks.lock().insert(task, shown);
    }

    pub fn withdraw(&self, task: i32) {
        self.tasks.lock().remove(&task);
    }

    /// The task's committed watermark, by which its entries expire.
    pub fn set_watermark(&self, task: i32, watermark: i64) {
        self.change(task, |shown| shown.watermark = watermark);
    }

    /// Does nothing unless the task is active.
    pub(super) fn show(&self, task: i32, kind: usize, storage: &dyn Storage) {
        self.change(task, |shown| {
            drop(shown.stores.insert(kind, storage.share()))
        });
    }

    pub(super) fn hide(&self, task: i32, kind: usize) {
        self.change(task, |shown| drop(shown.stores.remove(&kind)));
    }

    fn change(&self, task: i32, change: impl FnOnce(&mut Shown)) {
        self.tasks.lock().get_mut(&task).map(change);
    }

    fn find<T>(&self, task: i32, kind: usize, take: impl FnOnce(&Shown) -> T) -> Option<T> {
        let tasks = self.tasks.lock();
        let is_shown = |shown: &&Shown| shown.tenure.is_live() && shown.stores.contains_key(&kind);
        tasks.get(&task).filter(is_shown).map(take)
    }
}

impl StoreSetup {
    /// Reads what a task has committed to a store. `None` unless that is here. Blocks.
    pub fn read<T>(
        &self,
        task: i32,
        kind: usize,
        read: impl FnOnce(&Store<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let found = self.shelf.find(task, kind, |shown| {
            let shared = shown.stores[&kind].as_ref().and_then(|store| store.share());
            (shared, shown.watermark)
        });
        let Some((shared, watermark)) = found else {
            return Ok(None);
        };
        let mut storage = shared.ok_or_else(|| {
            let name = &self.kinds[kind].name;
            Error::usage(format!(
                "the engine of store `{name}` takes no queries; implement `Storage::share` for it"
            ))
        })?;
        let time = Some(watermark);
        let outcome = read(&Store {
            storage: &mut *storage,
            changes: &mut Changes::default(),
            damage: &Damage::default(),
            lifetime: match self.kinds[kind].used {
                Use::Expiring(expiry) => Some(Moment { watermark, time }.lifetime(expiry)),
                Use::Plain | Use::Timers => None,
            },
        });
        // A store that has left meanwhile may have been closed under the read.
        self.shelf.find(task, kind, |_| outcome).transpose()
    }
}

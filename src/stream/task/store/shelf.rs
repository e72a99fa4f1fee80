//! Where the stores of active tasks lie open to queries.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::engine::Storage;
use crate::actors::group::Tenure;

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

    /// A handle on the store if its engine gives one, and the task's watermark. `None` unless it is shown.
    pub(super) fn find(&self, task: i32, kind: usize) -> Option<(Option<Box<dyn Storage>>, i64)> {
        let tasks = self.tasks.lock();
        let shown = tasks.get(&task).filter(|shown| shown.tenure.is_live())?;
        let store = shown.stores.get(&kind)?.as_ref();
        Some((store.and_then(|store| store.share()), shown.watermark))
    }
}

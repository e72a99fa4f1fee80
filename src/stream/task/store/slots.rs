//! One task's stores, each closed until it is first used.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::changelog::StoreSetup;
use super::directory::{Lease, Released};
use super::engine::Changes;
use super::mark::Mark;
use super::restore::{Opened, Restore};
use super::view::Store;
use crate::base::clock::epoch_millis;
use crate::base::error::{Error, Result};
use crate::base::runtime::{Task, block_on};

pub(crate) struct Stores {
    setup: Arc<StoreSetup>,
    task: i32,
    slots: Vec<Slot>,
    lease: Arc<Lease>,
    /// Earlier lives of this task. An open that they began cannot be interrupted, and holds the lock.
    predecessors: Released,
}

#[derive(Default)]
struct Slot {
    open: Option<Opened>,
    /// Dropping the sender ends the restore.
    restoring: Option<(Task<Result<Opened>>, oneshot::Sender<()>)>,
    /// Whether nobody else can have written since the last restore began.
    trusted: bool,
    changes: Changes,
    /// How many of the changes are in the commit under way.
    sent: usize,
}

impl Stores {
    pub fn new(setup: &Arc<StoreSetup>, task: i32, predecessors: Option<Released>) -> Self {
        Self {
            setup: setup.clone(),
            task,
            slots: setup.kinds.iter().map(|_| Slot::default()).collect(),
            lease: Arc::new(Lease::new(setup.state_dir.clone(), task)),
            predecessors: predecessors.unwrap_or_default(),
        }
    }

    pub async fn access(&mut self, name: &str) -> Result<Store<'_>> {
        let kind = self.setup.kinds.iter().position(|kind| kind.name == name);
        let kind = kind.ok_or_else(|| {
            Error::usage(format!(
                "there is no store `{name}`; add it with `TasksBuilder::store`"
            ))
        })?;
        while !(self.slots[kind].trusted && self.slots[kind].open.is_some()) {
            let restored = self.restore(kind).await;
            restored.map_err(|error| {
                error.context(format_args!("store `{name}` of task {}", self.task))
            })?;
        }
        let Slot { open, changes, .. } = &mut self.slots[kind];
        let open = open.as_mut().ok_or_else(|| Error::closed("store"))?;
        Ok(Store {
            storage: &mut *open.storage,
            changes,
        })
    }

    async fn restore(&mut self, kind: usize) -> Result<()> {
        self.predecessors.wait().await;
        let slot = &mut self.slots[kind];
        let turn = match slot.restoring {
            Some(_) => None,
            None => self.setup.restores.clone().acquire_owned().await.ok(),
        };
        let (task, _) = slot.restoring.get_or_insert_with(|| {
            slot.trusted = true;
            let restore = Restore {
                setup: self.setup.clone(),
                kind,
                task: self.task,
                lease: self.lease.clone(),
            };
            let (open, (keep, dropped)) = (slot.open.take(), oneshot::channel());
            let work = async move {
                let _turn = turn;
                tokio::select! {
                    biased;
                    _ = dropped => Err(Error::closed("task")),
                    restored = restore.run(open) => restored,
                }
            };
            (
                self.setup
                    .client
                    .runtime()
                    .spawn_blocking(|| block_on(work)),
                keep,
            )
        });
        let restored = task.await;
        slot.restoring = None;
        slot.open = Some(restored??);
        Ok(())
    }

    /// Discards uncommitted writes, and makes each store catch up before its next use.
    pub fn distrust(&mut self) {
        for slot in &mut self.slots {
            (slot.trusted, slot.changes, slot.sent) = (false, Changes::default(), 0);
        }
    }

    pub fn uncommitted_bytes(&self) -> usize {
        self.slots.iter().map(|slot| slot.changes.bytes).sum()
    }

    /// Each changelog that has something to be written to it, with that and how much of it has been.
    pub fn uncommitted(&mut self) -> Vec<(&Arc<str>, &Changes, &mut usize)> {
        let stores = self.setup.kinds.iter().zip(&mut self.slots);
        let changed = stores.filter(|(_, slot)| slot.changes.bytes > 0);
        changed
            .map(|(kind, slot)| (&kind.changelog, &slot.changes, &mut slot.sent))
            .collect()
    }

    /// Moves writes that Kafka has committed into storage. `last_offset` finds where a changelog put them.
    pub fn persist(&mut self, last_offset: impl Fn(&str) -> Option<i64>) -> Result<()> {
        for (kind, slot) in self
            .setup
            .kinds
            .iter()
            .zip(&mut self.slots)
            .filter(|(_, slot)| slot.changes.bytes > 0)
        {
            let changes = std::mem::take(&mut slot.changes);
            slot.sent = 0;
            // Taken out, so that a store whose write fails is opened afresh.
            let Some((mut open, mark)) = slot
                .open
                .take()
                .and_then(|open| open.mark.clone().map(|mark| (open, mark)))
            else {
                continue;
            };
            // An offset that is too low only makes a later catch-up apply these writes again.
            let offset = last_offset(&kind.changelog)
                .map_or(mark.offset, |last| mark.offset.max(last.saturating_add(1)));
            open.write(
                &changes,
                Mark {
                    offset,
                    synced_at: epoch_millis(),
                    ..mark
                },
            )?;
            slot.open = Some(open);
        }
        Ok(())
    }

    /// Ends once these stores, after being dropped, have closed their files and let go of their lock.
    pub fn released(&self) -> Released {
        self.lease.released().and(&self.predecessors)
    }
}

impl Drop for Stores {
    /// Closing a store may sync its files.
    fn drop(&mut self) {
        let slots = std::mem::take(&mut self.slots);
        self.setup
            .client
            .runtime()
            .spawn_blocking(move || drop(slots))
            .detach();
    }
}

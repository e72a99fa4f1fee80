//! One task's stores, each closed until it is first used.

mod follow;

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::sync::oneshot;

use super::budget::MemoryBudget;
use super::changelog::{StoreSetup, Use};
use super::changes::Changes;
use super::directory::{Lease, Released};
use super::expiry::{Expiry, TimeDomain};
use super::mark::Mark;
use super::restore::{Opened, Restore};
use super::view::{Lifetime, Store};
use crate::base::clock::epoch_millis;
use crate::base::error::{Error, Result};
use crate::base::runtime::{Task, block_on};
use crate::read::time::NO_WATERMARK;

/// Where a task is in event time.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub watermark: i64,
    /// That of the record or timer in hand.
    pub time: Option<i64>,
}

impl Moment {
    pub(super) fn lifetime(self, expiry: Expiry) -> Lifetime {
        let (now, start) = match (expiry.domain, self.time) {
            (TimeDomain::Wall, _) => (epoch_millis(), epoch_millis()),
            // Counting from the dawn of time would lose the entry at the first watermark.
            (TimeDomain::Event, None) if self.watermark == NO_WATERMARK => {
                (NO_WATERMARK, epoch_millis())
            }
            (TimeDomain::Event, time) => {
                (self.watermark, self.watermark.max(time.unwrap_or(i64::MIN)))
            }
        };
        let deadline = start.saturating_add(expiry.lifetime);
        Lifetime {
            now,
            deadline,
            swept_at: expiry.round_up(deadline),
        }
    }
}

/// State is heavy if its changelog may have more than this, which takes about a tenth of a second to restore.
const LIGHT_OFFSETS: i64 = 100_000;
const LIGHT_BYTES: u64 = 16 << 20;

/// How much a task's stores hold.
#[derive(Clone, Copy, Default)]
pub(crate) struct Heft {
    /// False while a store is being restored, or none has been opened.
    pub is_known: bool,
    pub is_heavy: bool,
    pub bytes: u64,
}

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
    /// It was rebuilt for damage, and its task has committed nothing since.
    is_on_trial: bool,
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

    /// The store as its processor sees it at that moment.
    pub async fn access(&mut self, name: &str, moment: Moment) -> Result<Store<'_>> {
        let index = self.setup.find(name)?;
        self.open(index).await?;
        let lifetime = self.expiry(index).map(|expiry| moment.lifetime(expiry));
        Ok(Store {
            lifetime,
            ..self.bare(index)?
        })
    }

    /// Opens the store, and has it catch up, unless that has been done.
    pub async fn open(&mut self, index: usize) -> Result<()> {
        self.open_as(index, true).await
    }

    /// Opens all, for an active task or for a standby.
    pub async fn open_all(&mut self, is_active: bool) -> Result<()> {
        for index in 0..self.slots.len() {
            self.open_as(index, is_active).await?;
        }
        Ok(())
    }

    /// Whether queries or standbys want stores open that the task has had no use for.
    pub fn should_open(&self) -> bool {
        self.setup.shelf.is_in_use() && !self.slots.iter().all(Slot::is_ready)
    }

    pub fn heft(&self) -> Heft {
        let open = || self.slots.iter().filter_map(|slot| slot.open.as_ref());
        let offsets = open().filter_map(|open| Some(open.mark.as_ref()?.offset));
        let bytes = open().map(|open| open.storage.bytes()).sum();
        let written = open().map(|open| open.written).sum::<u64>();
        Heft {
            is_known: open().count() > 0 && self.slots.iter().all(|slot| slot.restoring.is_none()),
            is_heavy: offsets.fold(0, i64::saturating_add) > LIGHT_OFFSETS
                || written.max(bytes) > LIGHT_BYTES,
            bytes,
        }
    }

    async fn open_as(&mut self, index: usize, is_active: bool) -> Result<()> {
        while !self.slots[index].is_ready() {
            let restored = self.restore(index, is_active).await;
            restored.map_err(|error| {
                let name = &self.setup.kinds[index].name;
                error.context(format_args!("store `{name}` of task {}", self.task))
            })?;
        }
        Ok(())
    }

    /// The bytes of a store that has been opened, as they are stored.
    #[inline]
    pub fn bare(&mut self, index: usize) -> Result<Store<'_>> {
        let Slot { open, changes, .. } = &mut self.slots[index];
        let open = open.as_mut().ok_or_else(|| Error::closed("store"))?;
        Ok(Store {
            storage: &mut *open.storage,
            changes,
            damage: &open.damage,
            lifetime: None,
        })
    }

    pub fn budget(&self) -> &MemoryBudget {
        &self.setup.budget
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    pub fn of_timers(&self) -> Option<usize> {
        (self.setup.kinds.iter()).position(|kind| matches!(kind.used, Use::Timers))
    }

    pub fn expiry(&self, index: usize) -> Option<Expiry> {
        match self.setup.kinds[index].used {
            Use::Expiring(expiry) => Some(expiry),
            Use::Plain | Use::Timers => None,
        }
    }

    async fn restore(&mut self, kind: usize, is_active: bool) -> Result<()> {
        self.predecessors.wait().await;
        let slot = &mut self.slots[kind];
        let turn = match slot.restoring {
            Some(_) => None,
            None => {
                let own = is_active.then_some(&self.setup.own_turn);
                self.setup.budget.turn_to_restore(own).await
            }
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
            slot.is_on_trial |= open
                .as_ref()
                .is_some_and(|open| open.damage.0.get().is_some());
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
        let open = slot.open.insert(restored??);
        if is_active && slot.trusted {
            self.setup.shelf.show(self.task, kind, &*open.storage);
        }
        Ok(())
    }

    /// Discards uncommitted writes, and makes each store catch up before its next use.
    pub fn distrust(&mut self) {
        for (kind, slot) in self.slots.iter_mut().enumerate() {
            self.setup.shelf.hide(self.task, kind);
            (slot.trusted, slot.changes, slot.sent) = (false, Changes::default(), 0);
        }
    }

    /// Whether a read has met damage, so that the task's work cannot be trusted. After a rewind the
    /// store is rebuilt. That is an error if it has just been.
    pub fn has_met_damage(&self) -> Result<bool> {
        let mut damaged = (self.slots.iter())
            .filter(|slot| slot.is_ready())
            .filter_map(|slot| Some((slot.open.as_ref()?.damage.0.get()?, slot.is_on_trial)));
        damaged.try_fold(false, |_, (damage, is_on_trial)| match is_on_trial {
            true => Err((damage.clone()).advise("it has just been rebuilt, so check the disk")),
            false => Ok(true),
        })
    }

    #[inline]
    pub fn uncommitted_bytes(&self) -> usize {
        self.slots.iter().map(|slot| slot.changes.bytes()).sum()
    }

    /// Each changelog that has something to be written to it, with that and how much of it has been.
    pub fn uncommitted(&mut self) -> Vec<(&Arc<str>, &Changes, &mut usize)> {
        let stores = self.setup.kinds.iter().zip(&mut self.slots);
        let changed = stores.filter(|(_, slot)| slot.changes.bytes() > 0);
        changed
            .map(|(kind, slot)| (&kind.changelog, &slot.changes, &mut slot.sent))
            .collect()
    }

    /// Moves writes that Kafka has committed into storage. `last_offset` finds where a changelog put them.
    pub fn persist(&mut self, last_offset: impl Fn(&str) -> Option<i64>) -> Result<()> {
        for (index, slot) in self.slots.iter_mut().enumerate() {
            let changes = slot.changes.take();
            slot.sent = 0;
            slot.is_on_trial &= !slot.is_ready();
            let Some(open) = slot.open.as_mut().filter(|_| changes.bytes() > 0) else {
                continue;
            };
            let Some(mark) = open.mark.clone() else {
                continue;
            };
            // An offset that is too low only makes a later catch-up apply these writes again.
            let offset = last_offset(&self.setup.kinds[index].changelog)
                .map_or(mark.offset, |last| mark.offset.max(last.saturating_add(1)));
            let mark = Mark {
                offset,
                synced_at: epoch_millis(),
                ..mark
            };
            if let Err(error) = open.write(&changes, mark, false) {
                self.setup.shelf.hide(self.task, index);
                slot.fail(error)?;
            }
        }
        Ok(())
    }

    /// Ends once these stores, after being dropped, have closed their files and let go of their lock.
    pub fn released(&self) -> Released {
        self.lease.released().and(&self.predecessors)
    }
}

impl Slot {
    #[inline]
    fn is_ready(&self) -> bool {
        self.trusted && self.open.is_some()
    }

    /// After a write that failed, its next use opens it afresh. Damage is no error, since a rebuild cures it.
    fn fail(&mut self, error: Error) -> Result<()> {
        self.trusted = false;
        let other = self.open.take_if(|open| open.damage.0.get().is_none());
        other.map_or(Ok(()), |_| Err(error))
    }
}

impl Drop for Stores {
    /// Closing a store writes its files.
    fn drop(&mut self) {
        let (budget, runtime) = (&self.setup.budget, self.setup.client.runtime());
        for Slot {
            open, restoring, ..
        } in self.slots.drain(..)
        {
            // The restore ends with its sender, and may have ended well already.
            let restoring = restoring.map(|(task, _)| task);
            if open.is_none() && restoring.is_none() {
                continue;
            }
            let (budget, own) = (budget.clone(), runtime.clone());
            let close = async move {
                let restored = OptionFuture::from(restoring).await;
                let _turn = budget.turn_to_close().await;
                own.spawn_blocking(move || drop((open, restored))).await
            };
            runtime.spawn(close).detach();
        }
    }
}

//! One open store in three tiers, each of which hides those below: the latest writes, those that
//! are being saved, and the tables on disk. Its task and the keeper's threads share it.

use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::tables::{Stored, Tables};
use crate::base::error::{Error, Result};
use crate::stream::task::store::changes::{Change, Changes};
use crate::stream::task::store::engine::Entry;
use crate::stream::task::store::keeper::{Keeper, Kept, Needs};
use crate::stream::task::store::map::Map;
use crate::stream::task::store::order::is_empty;

/// Beyond this many unmerged saves, reads are so slow that the next save waits for a merge.
const MOST_RUNS: usize = 24;
/// The most entries in memory, deletions among them, that a query copies while the task may be waiting.
const MOST_COPIED: usize = 1024;

pub(super) struct Tiers {
    pub keeper: Arc<Keeper>,
    memory: Mutex<Memory>,
    tables: Tables,
    /// Held for the length of a save, and of a merge.
    saver: Mutex<()>,
    merger: Mutex<()>,
    /// Held by other threads that read, so that the files do not close under them.
    visits: RwLock<()>,
}

#[derive(Default)]
struct Memory {
    latest: Map,
    /// When the oldest write that is not being saved came.
    since: Option<Instant>,
    saving: Option<Arc<Map>>,
    checkpoint: Option<Vec<u8>>,
    is_untidy: bool,
    is_closed: bool,
    /// Of a save or a merge. The store's next write reports it.
    failure: Option<Error>,
}

impl Tiers {
    pub fn new(tables: Tables, keeper: &Arc<Keeper>) -> Result<Self> {
        let memory = Memory {
            checkpoint: tables.checkpoint()?,
            is_untidy: tables.runs() > 0,
            ..Memory::default()
        };
        Ok(Self {
            keeper: keeper.clone(),
            memory: Mutex::new(memory),
            tables,
            saver: Mutex::new(()),
            merger: Mutex::new(()),
            visits: RwLock::new(()),
        })
    }

    pub fn checkpoint(&self) -> Option<Vec<u8>> {
        self.memory.lock().checkpoint.clone()
    }

    pub fn bytes(&self) -> u64 {
        let Needs {
            unsaved, saving, ..
        } = self.needs();
        (unsaved + saving) as u64 + self.tables.bytes()
    }

    pub fn visit(&self) -> Result<RwLockReadGuard<'_, ()>> {
        let visit = self.visits.read();
        match self.memory.lock().is_closed {
            true => Err(Error::closed("store")),
            false => Ok(visit),
        }
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let memory = self.memory.lock();
        match (memory.latest.get(key)).or_else(|| memory.saving.as_ref()?.get(key)) {
            Some(value) => Ok(value.map(<[u8]>::to_vec)),
            None => {
                drop(memory);
                self.tables.get(key)
            }
        }
    }

    /// Also says how long it took to come to the first entry.
    pub fn scan(
        &self,
        from: Bound<&[u8]>,
        to: Bound<&[u8]>,
        limit: usize,
    ) -> Result<(Vec<Entry>, Duration)> {
        let memory = self.memory.lock();
        self.scan_under(&memory.latest, memory.saving.as_deref(), (from, to), limit)
    }

    /// As `scan`, and the task can go on while this reads the disk.
    pub fn scan_aside(
        &self,
        from: Bound<&[u8]>,
        to: Bound<&[u8]>,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        let (mut entries, mut start) = (Vec::new(), from.map(<[u8]>::to_vec));
        loop {
            let (from, wanted) = (start.as_ref().map(Vec::as_slice), limit - entries.len());
            let (memory, mut latest, mut last) = (self.memory.lock(), Map::default(), None);
            let most = wanted.clamp(16, MOST_COPIED);
            for (count, (key, value)) in (1..=most).zip(memory.latest.range(from, to)) {
                latest.insert(key, value);
                last = (count == most).then(|| key.to_vec());
            }
            let saving = memory.saving.clone();
            drop(memory);
            let end = last.as_deref().map_or(to, Bound::Included);
            entries.extend(
                self.scan_under(&latest, saving.as_deref(), (from, end), wanted)?
                    .0,
            );
            match last.filter(|last| entries.len() < limit && !is_empty(Bound::Excluded(last), to))
            {
                Some(last) => start = Bound::Excluded(last),
                None => return Ok(entries),
            }
        }
    }

    fn scan_under(
        &self,
        latest: &Map,
        saving: Option<&Map>,
        (from, to): (Bound<&[u8]>, Bound<&[u8]>),
        limit: usize,
    ) -> Result<(Vec<Entry>, Duration)> {
        let began = Instant::now();
        let saving = saving.iter().flat_map(|map| map.range(from, to));
        let (mut latest, mut saving) = (latest.range(from, to).peekable(), saving.peekable());
        let (mut tables, mut entries) = (self.tables.range(from, to), Vec::new());
        let (mut stored, mut passed): (Option<Stored>, _) = (tables.next()?, None);
        while entries.len() < limit {
            let below = stored
                .as_ref()
                .map(|stored| (stored.key(), Some(stored.value())));
            let heads = [latest.peek().copied(), saving.peek().copied(), below];
            // Of equal keys this takes the first, which is the newest.
            let Some((key, value)) = heads.into_iter().flatten().min_by_key(|(key, _)| *key) else {
                break;
            };
            if let Some(value) = value {
                passed.get_or_insert_with(|| began.elapsed());
                entries.push((key.to_vec(), value.to_vec()));
            }
            latest.next_if(|(other, _)| *other == key);
            saving.next_if(|(other, _)| *other == key);
            if below.is_some_and(|(other, _)| other == key) {
                stored = tables.next()?;
            }
        }
        Ok((entries, passed.unwrap_or_else(|| began.elapsed())))
    }

    pub fn write(&self, changes: &Changes, checkpoint: &[u8]) -> Result<()> {
        let memory = &mut *self.memory.lock();
        memory.failure.clone().map_or(Ok(()), Err)?;
        let (before, saving) = (memory.latest.bytes(), memory.saving.as_deref());
        let is_all = saving.is_none() && self.tables.is_empty();
        // If the tables cannot be read, the deletion is kept and a later read reports it.
        let lies_below = |key| {
            saving.is_some_and(|map| map.get(key).is_some())
                || !matches!(self.tables.get(key), Ok(None))
        };
        for (key, value) in changes.iter() {
            let leaves_nothing =
                value.is_none() && ((memory.latest.remove(key) && !lies_below(key)) || is_all);
            if !leaves_nothing {
                memory.latest.insert(key, value);
            }
        }
        self.keeper.count(before, memory.latest.bytes());
        memory.checkpoint = Some(checkpoint.to_vec());
        memory.since.get_or_insert_with(Instant::now);
        Ok(())
    }

    /// As `write`, straight to disk.
    pub fn load(&self, changes: &Changes, checkpoint: &[u8]) -> Result<()> {
        let _saver = self.saver.lock();
        self.save_latest();
        self.memory.lock().failure.clone().map_or(Ok(()), Err)?;
        self.add(checkpoint, changes.iter())?;
        self.memory.lock().checkpoint = Some(checkpoint.to_vec());
        Ok(())
    }

    /// Saves everything. No thread touches the files afterwards.
    pub fn close(&self) {
        let (_visits, _saver) = (self.visits.write(), self.saver.lock());
        self.save_latest();
        let _merger = self.merger.lock();
        let memory = std::mem::replace(
            &mut *self.memory.lock(),
            Memory {
                is_closed: true,
                ..Memory::default()
            },
        );
        let saving = memory.saving.map_or(0, |map| map.bytes());
        self.keeper.count(memory.latest.bytes() + saving, 0);
        if let Some(failure) = memory.failure {
            tracing::warn!(%failure, "a store's latest writes are not on disk, and will be read from its changelog");
        }
    }

    /// The caller holds `saver`.
    fn save_latest(&self) {
        let mut memory = self.memory.lock();
        if memory.failure.is_some() || memory.since.take().is_none() {
            return;
        }
        let map = Arc::new(std::mem::take(&mut memory.latest));
        let checkpoint = memory.checkpoint.clone().unwrap_or_default();
        memory.saving = Some(map.clone());
        drop(memory);
        let saved = self.add(&checkpoint, map.range(Bound::Unbounded, Bound::Unbounded));
        let mut memory = self.memory.lock();
        match saved {
            Err(error) => memory.failure = Some(error),
            Ok(()) => {
                memory.saving = None;
                self.keeper.count(map.bytes(), 0);
            }
        }
    }

    /// The caller holds `saver`.
    fn add<'a>(&self, checkpoint: &[u8], mut run: impl Iterator<Item = Change<'a>>) -> Result<()> {
        while self.tables.runs() >= MOST_RUNS && self.merge() {}
        (self.tables).add(checkpoint, |to| run.try_for_each(|(k, v)| to.push(k, v)))?;
        self.memory.lock().is_untidy = true;
        Ok(())
    }

    /// One step. False if there was nothing to merge, or it failed.
    fn merge(&self) -> bool {
        let _merger = self.merger.lock();
        if self.memory.lock().is_closed {
            return false;
        }
        let merged = self.tables.merge();
        let mut memory = self.memory.lock();
        let has_merged = merged.unwrap_or_else(|error| {
            memory.failure.get_or_insert(error);
            false
        });
        memory.is_untidy |= has_merged;
        has_merged
    }
}

impl Kept for Tiers {
    fn needs(&self) -> Needs {
        let memory = self.memory.lock();
        if memory.failure.is_some() {
            return Needs::default();
        }
        Needs {
            unsaved: memory.latest.bytes(),
            since: memory.since,
            saving: memory.saving.as_ref().map_or(0, |map| map.bytes().max(1)),
            is_untidy: memory.is_untidy && !self.merger.is_locked(),
        }
    }

    fn save(&self) {
        let Some(_saver) = self.saver.try_lock() else {
            return drop(self.saver.lock());
        };
        self.save_latest();
    }

    fn tidy(&self) {
        if std::mem::take(&mut self.memory.lock().is_untidy) {
            self.merge();
        }
    }
}

//! The engine that keeps a store on disk, with its latest writes in memory.
//!
//! The changelog is the truth, so a commit touches no file. The budget's keeper has writes saved when
//! memory is short or they grow old, and by then many have been overwritten or deleted.

mod gaps;
mod tables;
#[cfg(test)]
mod tests;
mod tiers;
mod upgrade;
mod vet;

use std::cell::RefCell;
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use self::gaps::Gaps;
use self::tables::Tables;
use self::tiers::Tiers;
use super::budget::MemoryBudget;
use super::changes::Changes;
use super::engine::{Engine, Entry, Location, Storage};
use super::keeper::Kept;
use crate::base::error::{Error, ErrorKind, Result};

/// Keeps a store on disk, with caches that the [`MemoryBudget`] limits. It needs a
/// state directory.
#[derive(Clone, Debug)]
pub struct OnDisk {
    cache_bytes: usize,
}

impl OnDisk {
    /// The engine.
    pub fn new() -> Self {
        Self {
            cache_bytes: usize::MAX,
        }
    }

    /// The most writes that each open store keeps in memory. By default only the budget limits them.
    #[must_use]
    pub fn cache_bytes(mut self, bytes: usize) -> Self {
        self.cache_bytes = bytes;
        self
    }

    pub(crate) fn open_in(
        &self,
        directory: &Path,
        budget: &MemoryBudget,
    ) -> Result<Box<dyn Storage>> {
        let keeper = budget.keeper();
        upgrade::upgrade(directory, keeper)?;
        let tiers = Arc::new(Tiers::new(Tables::open(directory, keeper)?, keeper)?);
        keeper.add(tiers.clone()).map_err(|cause| {
            let message = format!("could not start a thread to write stores: {cause}");
            Error::new(ErrorKind::Storage, message)
        })?;
        Ok(Box::new(Open {
            tiers,
            gaps: RefCell::default(),
            cache_bytes: self.cache_bytes,
        }))
    }
}

impl Default for OnDisk {
    fn default() -> Self {
        Self::new()
    }
}

impl Engine for OnDisk {
    fn open(&self, location: &Location<'_>) -> Result<Box<dyn Storage>> {
        self.open_in(location.directory()?, location.budget)
    }
}

struct Open {
    tiers: Arc<Tiers>,
    gaps: RefCell<Gaps>,
    cache_bytes: usize,
}

impl Storage for Open {
    #[inline]
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.tiers.get(key)
    }

    fn scan(&self, from: Bound<&[u8]>, to: Bound<&[u8]>, limit: usize) -> Result<Vec<Entry>> {
        if limit == 0 {
            return Ok(Vec::new());
        }
        let scan = |from: Bound<&[u8]>| self.tiers.scan(from, to, limit);
        self.gaps.borrow_mut().scan(from, to, scan)
    }

    fn write(&mut self, changes: &Changes, checkpoint: &[u8]) -> Result<()> {
        self.gaps.get_mut().fill(changes);
        self.tiers.write(changes, checkpoint)?;
        if self.tiers.needs().unsaved > self.cache_bytes {
            self.tiers.save();
        }
        self.tiers.keeper.make_room();
        Ok(())
    }

    fn checkpoint(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.tiers.checkpoint())
    }

    fn load(&mut self, changes: &Changes, checkpoint: &[u8]) -> Result<()> {
        self.gaps.get_mut().fill(changes);
        self.tiers.load(changes, checkpoint)
    }

    fn share(&self) -> Option<Box<dyn Storage>> {
        Some(Box::new(Visitor(self.tiers.clone())))
    }

    fn bytes(&self) -> u64 {
        self.tiers.bytes()
    }
}

/// Reads for another thread than the task's.
struct Visitor(Arc<Tiers>);

impl Storage for Visitor {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let _visit = self.0.visit()?;
        self.0.get(key)
    }

    fn scan(&self, from: Bound<&[u8]>, to: Bound<&[u8]>, limit: usize) -> Result<Vec<Entry>> {
        let _visit = self.0.visit()?;
        self.0.scan_aside(from, to, limit)
    }

    fn write(&mut self, _: &Changes, _: &[u8]) -> Result<()> {
        Err(Error::usage("a store's shared handle is only for reading"))
    }

    fn checkpoint(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.0.checkpoint())
    }

    fn share(&self) -> Option<Box<dyn Storage>> {
        Some(Box::new(Self(self.0.clone())))
    }
}

/// Tasks close their stores on a background thread.
impl Drop for Open {
    fn drop(&mut self) {
        self.tiers.keeper.remove(&*self.tiers);
        self.tiers.close();
    }
}

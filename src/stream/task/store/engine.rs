//! Where a store keeps its committed state, and the engine that keeps it in memory.

use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;

use super::budget::MemoryBudget;
use super::changes::Changes;
use super::map::Map;
use crate::base::error::{Error, Result};

/// A key and its value.
pub type Entry = (Vec<u8>, Vec<u8>);

/// A kind of storage for stores.
pub trait Engine: Send + Sync + 'static {
    /// Opens one task's store, with whatever an earlier process left in it. This runs on a
    /// background thread and may take long. If it fails with [`ErrorKind::Corrupt`](crate::ErrorKind::Corrupt)
    /// (see [`Error::corrupt`]), the directory is emptied and it is called again.
    fn open(&self, location: &Location<'_>) -> Result<Box<dyn Storage>>;
}

/// One open store. It only ever sees committed writes. Keys are ordered as bytes.
///
/// If a method fails with [`ErrorKind::Corrupt`](crate::ErrorKind::Corrupt), the store is rebuilt and the
/// work since the last commit is done again.
pub trait Storage: Send {
    /// The value of a key.
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// The first `limit` entries between the bounds, in order. `from` is never past `to`.
    fn scan(&self, from: Bound<&[u8]>, to: Bound<&[u8]>, limit: usize) -> Result<Vec<Entry>>;

    /// Applies `changes` and keeps `checkpoint`, atomically. A crash may lose the latest writes,
    /// which the changelog has, but must not keep part of one.
    fn write(&mut self, changes: &Changes, checkpoint: &[u8]) -> Result<()>;

    /// The checkpoint of the last write.
    fn checkpoint(&self) -> Result<Option<Vec<u8>>>;

    /// As [`write`](Self::write), for megabytes of a restore, which are best not kept in memory.
    fn load(&mut self, changes: &Changes, checkpoint: &[u8]) -> Result<()> {
        self.write(changes, checkpoint)
    }

    /// Another handle on the same entries, through which a [query](crate::task::Queries) reads on its own
    /// thread while the task writes. Only `get`, `scan` and `share` are called on it. By default there is none.
    fn share(&self) -> Option<Box<dyn Storage>> {
        None
    }

    /// Roughly its size, for the metrics and for telling whether a restore would be long. By default 0.
    fn bytes(&self) -> u64 {
        0
    }
}

/// Which store an [`Engine`] is to open.
#[derive(Debug)]
pub struct Location<'a> {
    pub(super) name: &'a str,
    pub(super) task: i32,
    pub(super) directory: Option<&'a Path>,
    #[cfg_attr(not(feature = "disk-store"), expect(dead_code))]
    pub(super) budget: &'a MemoryBudget,
}

impl Location<'_> {
    /// The store's name.
    pub fn name(&self) -> &str {
        self.name
    }

    /// Its task's number.
    pub fn task(&self) -> i32 {
        self.task
    }

    /// A directory that exists, is locked, and is this store's alone. Keep all files here: a rebuild
    /// empties it. An error if the tasks were given no state directory.
    pub fn directory(&self) -> Result<&Path> {
        self.directory.ok_or_else(|| {
            Error::config(format!("store `{}` keeps files; set state_dir", self.name))
        })
    }
}

/// Keeps a store in memory. Each time it is opened, it is restored from its whole changelog.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct InMemory;

impl InMemory {
    /// The engine.
    pub fn new() -> Self {
        Self
    }
}

impl Engine for InMemory {
    fn open(&self, _: &Location<'_>) -> Result<Box<dyn Storage>> {
        Ok(Box::<Whole>::default())
    }
}

#[derive(Default)]
pub(super) struct Whole {
    entries: Arc<RwLock<Map>>,
    checkpoint: Option<Vec<u8>>,
}

impl Storage for Whole {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.entries.read().get(key).flatten().map(<[u8]>::to_vec))
    }

    fn scan(&self, from: Bound<&[u8]>, to: Bound<&[u8]>, limit: usize) -> Result<Vec<Entry>> {
        let entries = self.entries.read();
        Ok((entries.range(from, to).take(limit))
            .filter_map(|(key, value)| Some((key.to_vec(), value?.to_vec())))
            .collect())
    }

    fn write(&mut self, changes: &Changes, checkpoint: &[u8]) -> Result<()> {
        let mut entries = self.entries.write();
        for (key, value) in changes.iter() {
            match value {
                Some(_) => entries.insert(key, value),
                None => drop(entries.remove(key)),
            }
        }
        self.checkpoint = Some(checkpoint.to_vec());
        Ok(())
    }

    fn checkpoint(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.checkpoint.clone())
    }

    fn share(&self) -> Option<Box<dyn Storage>> {
        let (entries, checkpoint) = (self.entries.clone(), None);
        Some(Box::new(Self {
            entries,
            checkpoint,
        }))
    }

    fn bytes(&self) -> u64 {
        self.entries.read().bytes() as u64
    }
}

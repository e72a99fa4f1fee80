//! Where a store keeps its committed state, and the engine that keeps it in memory.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::Path;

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
}

/// Which store an [`Engine`] is to open.
#[derive(Debug)]
pub struct Location<'a> {
    pub(super) name: &'a str,
    pub(super) task: i32,
    pub(super) directory: Option<&'a Path>,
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

/// Writes to apply together: the last for each key.
#[derive(Debug, Default)]
pub struct Changes {
    pub(super) entries: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    /// Roughly the memory that they take.
    pub(super) bytes: usize,
}

impl Changes {
    /// Keys in order, each with its new value, or `None` to delete it.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.entries
            .iter()
            .map(|(key, value)| (&key[..], value.as_deref()))
    }

    pub(super) fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        const OVERHEAD: usize = 80;
        let size = |value: Option<&[u8]>| OVERHEAD + key.len() + value.map_or(0, <[u8]>::len);
        self.bytes += size(value);
        if let Some(old) = self.entries.insert(key.to_vec(), value.map(<[u8]>::to_vec)) {
            self.bytes -= size(old.as_deref());
        }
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
        Ok(Box::<Map>::default())
    }
}

#[derive(Default)]
pub(super) struct Map {
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    checkpoint: Option<Vec<u8>>,
}

impl Storage for Map {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.entries.get(key).cloned())
    }

    fn scan(&self, from: Bound<&[u8]>, to: Bound<&[u8]>, limit: usize) -> Result<Vec<Entry>> {
        let entries = self.entries.range::<[u8], _>((from, to)).take(limit);
        Ok(entries
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect())
    }

    fn write(&mut self, changes: &Changes, checkpoint: &[u8]) -> Result<()> {
        for (key, value) in changes.iter() {
            match value {
                Some(value) => self.entries.insert(key.to_vec(), value.to_vec()),
                None => self.entries.remove(key),
            };
        }
        self.checkpoint = Some(checkpoint.to_vec());
        Ok(())
    }

    fn checkpoint(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.checkpoint.clone())
    }
}

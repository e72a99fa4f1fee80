//! The engine that keeps a store in one redb file.

use std::io::ErrorKind as Io;
use std::ops::Bound;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use redb::{Database, Durability, ReadableDatabase, ReadableTable, TableDefinition};

use super::engine::{Changes, Engine, Entry, Location, Storage};
use crate::base::error::{Error, ErrorKind, Result};

const FILE: &str = "store.redb";
const DATA: TableDefinition<&[u8], &[u8]> = TableDefinition::new("data");
const META: TableDefinition<&str, &[u8]> = TableDefinition::new("meta");
const CHECKPOINT: &str = "checkpoint";
/// The changelog has whatever a crash loses, so syncing only bounds the catch-up.
const SYNC_EVERY: Duration = Duration::from_secs(5);

/// Keeps a store on disk, in a [redb](https://www.redb.org) file. It needs a state directory.
#[derive(Clone, Debug)]
pub struct OnDisk {
    cache_bytes: usize,
}

impl OnDisk {
    /// The engine, with 16 MiB of cache for each open store.
    pub fn new() -> Self {
        Self {
            cache_bytes: 16 << 20,
        }
    }

    /// The cache of each open store.
    #[must_use]
    pub fn cache_bytes(mut self, bytes: usize) -> Self {
        self.cache_bytes = bytes;
        self
    }

    fn open_file(&self, path: &Path) -> Result<Database, redb::Error> {
        let mut database = Database::builder()
            .set_cache_size(self.cache_bytes)
            .create(path)?;
        // Reads do not verify checksums, so damage must be found now or it would be served as state.
        database.check_integrity()?;
        let transaction = database.begin_write()?;
        transaction.open_table(DATA)?;
        transaction.open_table(META)?;
        transaction.commit()?;
        Ok(database)
    }
}

impl Default for OnDisk {
    fn default() -> Self {
        Self::new()
    }
}

impl Engine for OnDisk {
    fn open(&self, location: &Location<'_>) -> Result<Box<dyn Storage>> {
        let path = location.directory()?.join(FILE);
        // redb can panic on a damaged file.
        let opened = catch_unwind(|| self.open_file(&path));
        let opened =
            opened.unwrap_or_else(|_| Err(redb::Error::Corrupted("it cannot be parsed".into())));
        let database = opened.map_err(|cause| blame(&path, cause))?;
        Ok(Box::new(File {
            database,
            path,
            synced: None,
        }))
    }
}

struct File {
    database: Database,
    path: PathBuf,
    synced: Option<Instant>,
}

impl File {
    fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> Result<T> {
        work(&self.database).map_err(|cause| blame(&self.path, cause))
    }
}

impl Storage for File {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.with(|database| {
            Ok(database
                .begin_read()?
                .open_table(DATA)?
                .get(key)?
                .map(|value| value.value().to_vec()))
        })
    }

    fn scan(&self, from: Bound<&[u8]>, to: Bound<&[u8]>, limit: usize) -> Result<Vec<Entry>> {
        self.with(|database| {
            let table = database.begin_read()?.open_table(DATA)?;
            let entries = table.range((from, to))?.take(limit);
            entries
                .map(|entry| {
                    Ok(entry.map(|(key, value)| (key.value().to_vec(), value.value().to_vec()))?)
                })
                .collect()
        })
    }

    fn write(&mut self, changes: &Changes, checkpoint: &[u8]) -> Result<()> {
        let sync = self.synced.is_none_or(|at| at.elapsed() >= SYNC_EVERY);
        self.with(|database| {
            let mut transaction = database.begin_write()?;
            transaction.set_durability(if sync {
                Durability::Immediate
            } else {
                Durability::None
            })?;
            let mut table = transaction.open_table(DATA)?;
            for (key, value) in changes.iter() {
                match value {
                    Some(value) => table.insert(key, value)?,
                    None => table.remove(key)?,
                };
            }
            drop(table);
            transaction
                .open_table(META)?
                .insert(CHECKPOINT, checkpoint)?;
            Ok(transaction.commit()?)
        })?;
        if sync {
            self.synced = Some(Instant::now());
        }
        Ok(())
    }

    fn checkpoint(&self) -> Result<Option<Vec<u8>>> {
        self.with(|database| {
            Ok(database
                .begin_read()?
                .open_table(META)?
                .get(CHECKPOINT)?
                .map(|value| value.value().to_vec()))
        })
    }
}

fn blame(path: &Path, cause: redb::Error) -> Error {
    let damaged = match &cause {
        redb::Error::Io(cause) => matches!(
            cause.kind(),
            Io::InvalidData | Io::UnexpectedEof | Io::IsADirectory
        ),
        redb::Error::Corrupted(_) | redb::Error::UpgradeRequired(_) => true,
        redb::Error::TableTypeMismatch(_) | redb::Error::TableIsMultimap(_) => true,
        _ => false,
    };
    match damaged {
        true => Error::corrupt(format!("{} is damaged: {cause}", path.display())),
        false => Error::new(
            ErrorKind::Storage,
            format!("could not use {}: {cause}", path.display()),
        ),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// Taking it for damage would wipe a good store, with no room to rebuild it.
    #[test]
    fn a_full_disk_is_named_and_is_not_damage() {
        const ENOSPC: i32 = 28;
        let full = redb::Error::Io(std::io::Error::from_raw_os_error(ENOSPC));
        let error = blame(Path::new("state/store.redb"), full);
        assert_eq!(error.kind(), ErrorKind::Storage);
        for part in ["state/store.redb", "No space left on device"] {
            assert!(error.to_string().contains(part), "{error}");
        }
    }
}

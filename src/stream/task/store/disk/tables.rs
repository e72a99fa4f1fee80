//! A store's files: an LSM tree that only ever takes whole sorted runs. It has no log and no
//! threads of its own, and checks each block as it reads it.

use std::io::ErrorKind as Io;
use std::ops::{Bound, RangeBounds};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use lsm_tree::compaction::Leveled;
use lsm_tree::config::{BlockSizePolicy, PinningPolicy};
use lsm_tree::{
    AbstractTree, AnyIngestion, AnyTree, Config, Guard, IterGuardImpl, SeqNo,
    SequenceNumberCounter, Slice,
};
use sha2::{Digest, Sha256};

use super::vet::vet;
use crate::base::error::{Error, ErrorKind, Result};
use crate::stream::task::store::keeper::Keeper;

/// The number is the version of the layout.
pub(super) const FOLDER: &str = "tables-1";
const CHECKPOINT: u8 = 0;
const DATA: u8 = 1;
/// The tree's keys end at 64 KiB. A key that is longer than this is cut here and gets a hash of its
/// rest, which goes in front of its value.
const LONGEST_KEY: usize = 16 << 10;
const BLOCK_BYTES: u32 = 8 << 10;

pub(super) struct Tables {
    path: PathBuf,
    keeper: Arc<Keeper>,
    /// Made by the first run, since that syncs several files.
    tree: OnceLock<AnyTree>,
}

impl Tables {
    pub fn open(directory: &Path, keeper: &Arc<Keeper>) -> Result<Self> {
        let tables = Self {
            path: directory.join(FOLDER),
            keeper: keeper.clone(),
            tree: OnceLock::new(),
        };
        if tables.path.exists() {
            tables.attempt(|| {
                vet(&tables.path)?;
                tables.made_tree().map(drop)
            })?;
        }
        Ok(tables)
    }

    pub fn is_empty(&self) -> bool {
        self.tree.get().is_none()
    }

    /// How many runs have not been merged yet.
    pub fn runs(&self) -> usize {
        self.tree.get().map_or(0, AnyTree::l0_run_count)
    }

    pub fn bytes(&self) -> u64 {
        self.tree.get().map_or(0, AnyTree::disk_space)
    }

    pub fn checkpoint(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.find(&[CHECKPOINT])?.map(|value| value.to_vec()))
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if self.is_empty() {
            return Ok(None);
        }
        let key = stored_key(key);
        let value = self.find(&key)?;
        Ok(value.map(|value| split_value(&key, &value).1.to_vec()))
    }

    pub fn range<'a>(&'a self, from: Bound<&'a [u8]>, to: Bound<&'a [u8]>) -> Cursor<'a> {
        let cut = |key: &[u8]| stored_key(&key[..key.len().min(LONGEST_KEY)]);
        let start = match from {
            Bound::Unbounded => vec![DATA],
            Bound::Included(key) | Bound::Excluded(key) => cut(key),
        };
        let end = match to {
            Bound::Unbounded => vec![DATA + 1],
            Bound::Included(key) | Bound::Excluded(key) if key.len() <= LONGEST_KEY => cut(key),
            Bound::Included(key) | Bound::Excluded(key) => [cut(key), vec![0xff; 32]].concat(),
        };
        Cursor {
            tables: self,
            entries: (self.tree.get()).map(|tree| tree.range(start..=end, SeqNo::MAX, None)),
            bounds: (from, to),
            ahead: Vec::new(),
            beyond: None,
        }
    }

    /// Adds what `fill` pushes, in order, together with the checkpoint or not at all. One at a time.
    pub fn add(
        &self,
        checkpoint: &[u8],
        fill: impl FnOnce(&mut Run<'_>) -> Result<()>,
    ) -> Result<()> {
        let ingestion = self.attempt(|| {
            let mut ingestion = self.made_tree()?.ingestion()?;
            ingestion.write([CHECKPOINT], checkpoint)?;
            Ok(ingestion)
        })?;
        let mut run = Run {
            path: &self.path,
            ingestion,
            long: Vec::new(),
        };
        fill(&mut run)?;
        run.write_long()?;
        self.attempt(|| run.ingestion.finish())
    }

    /// Does the most pressing merge. False if none is due.
    pub fn merge(&self) -> Result<bool> {
        let Some(tree) = self.tree.get() else {
            return Ok(false);
        };
        let before = tree.current_version().id();
        self.attempt(|| tree.compact(Arc::new(Leveled::default()), SeqNo::MAX))?;
        Ok(tree.current_version().id() != before)
    }

    fn find(&self, key: &[u8]) -> Result<Option<Slice>> {
        let tree = self.tree.get();
        tree.map_or(Ok(None), |tree| self.attempt(|| tree.get(key, SeqNo::MAX)))
    }

    fn made_tree(&self) -> lsm_tree::Result<&AnyTree> {
        if let Some(tree) = self.tree.get() {
            return Ok(tree);
        }
        let (runs, always) = (SequenceNumberCounter::default(), PinningPolicy::all);
        // Nothing is pinned, so that all memory that grows with the store is in the shared cache.
        let tree = Config::new(&self.path, runs.clone(), SequenceNumberCounter::default())
            .use_cache(self.keeper.blocks.clone())
            .use_descriptor_table(Some(self.keeper.files.clone()))
            .data_block_size_policy(BlockSizePolicy::all(BLOCK_BYTES))
            .filter_block_partitioning_policy(always(true))
            .index_block_partitioning_policy(always(true))
            .filter_block_pinning_policy(always(false))
            .index_block_pinning_policy(always(false))
            .open()?;
        runs.set(tree.get_highest_seqno().map_or(1, |last| last + 1));
        Ok(self.tree.get_or_init(|| tree))
    }

    /// The tree panics on some kinds of damage.
    fn attempt<T>(&self, work: impl FnOnce() -> lsm_tree::Result<T>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(work))
            .unwrap_or(Err(lsm_tree::Error::Unrecoverable))
            .map_err(|cause| blame(&self.path, cause))
    }
}

fn stored_key(key: &[u8]) -> Vec<u8> {
    match key.split_at_checked(LONGEST_KEY) {
        Some((front, rest @ [_, ..])) => [&[DATA], front, &Sha256::digest(rest)].concat(),
        _ => [&[DATA], key].concat(),
    }
}

fn is_cut(stored_key: &[u8]) -> bool {
    stored_key.len() > 1 + LONGEST_KEY
}

/// The rest of the key, and the value.
fn split_value<'a>(stored_key: &[u8], stored: &'a [u8]) -> (&'a [u8], &'a [u8]) {
    let parts = stored.split_first_chunk().filter(|_| is_cut(stored_key));
    parts
        .and_then(|(length, both)| both.split_at_checked(u32::from_be_bytes(*length) as usize))
        .unwrap_or((&[], stored))
}

/// A sorted run on its way to disk.
pub(super) struct Run<'a> {
    path: &'a Path,
    ingestion: AnyIngestion<'a>,
    /// Long keys that begin alike, which the tree wants in the order of their hashes.
    long: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Run<'_> {
    pub fn push(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let stored = stored_key(key);
        let begins_alike = |(other, _): &(Vec<u8>, _)| stored.starts_with(&other[..=LONGEST_KEY]);
        if !self.long.first().is_none_or(begins_alike) {
            self.write_long()?;
        }
        if !is_cut(&stored) {
            return self.write(&stored, value);
        }
        let rest = &key[LONGEST_KEY..];
        let value = value.map(|value| [&(rest.len() as u32).to_be_bytes(), rest, value].concat());
        self.long.push((stored, value));
        Ok(())
    }

    fn write_long(&mut self) -> Result<()> {
        let mut long = std::mem::take(&mut self.long);
        long.sort_unstable();
        long.iter()
            .try_for_each(|(key, value)| self.write(key, value.as_deref()))
    }

    fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let written = match value {
            Some(value) => self.ingestion.write(key, value),
            None => self.ingestion.write_tombstone(key),
        };
        written.map_err(|cause| blame(self.path, cause))
    }
}

/// An entry of the tables. The key has its section in front.
pub(super) struct Stored(Slice, Slice);

impl Stored {
    pub fn key(&self) -> &[u8] {
        &self.0[1..]
    }

    pub fn value(&self) -> &[u8] {
        &self.1
    }
}

pub(super) struct Cursor<'a> {
    tables: &'a Tables,
    entries: Option<Box<dyn DoubleEndedIterator<Item = IterGuardImpl> + Send>>,
    bounds: (Bound<&'a [u8]>, Bound<&'a [u8]>),
    /// Read already, with the next last.
    ahead: Vec<Stored>,
    /// The entry that ended the last read.
    beyond: Option<(Slice, Slice)>,
}

impl Cursor<'_> {
    pub fn next(&mut self) -> Result<Option<Stored>> {
        loop {
            if self.ahead.is_empty() {
                self.read_ahead()?;
            }
            match self.ahead.pop() {
                Some(entry) if !RangeBounds::<[u8]>::contains(&self.bounds, entry.key()) => {}
                entry => return Ok(entry),
            }
        }
    }

    /// Cut keys that begin alike are in the order of their hashes, so it reads them all.
    fn read_ahead(&mut self) -> Result<()> {
        let Some(entries) = &mut self.entries else {
            return Ok(());
        };
        let mut beyond = self.beyond.take();
        let mut next = || match beyond.take() {
            None => entries.next().map(Guard::into_inner).transpose(),
            entry => Ok(entry),
        };
        while let Some((key, value)) = self.tables.attempt(&mut next)? {
            let begins_alike = |first: &Stored| key.starts_with(&first.0[..=LONGEST_KEY]);
            if !self.ahead.first().is_none_or(begins_alike) {
                self.beyond = Some((key, value));
                break;
            }
            if !is_cut(&key) {
                self.ahead.push(Stored(key, value));
                break;
            }
            let (rest, value) = split_value(&key, &value);
            let key = [&key[..=LONGEST_KEY], rest].concat();
            self.ahead.push(Stored(key.into(), value.into()));
        }
        self.ahead.sort_unstable_by(|a, b| b.0.cmp(&a.0));
        Ok(())
    }
}

fn blame(path: &Path, cause: lsm_tree::Error) -> Error {
    match cause {
        lsm_tree::Error::Io(cause) => blame_io(path, &cause),
        lsm_tree::Error::ChecksumMismatch { .. } => damaged(path, "a checksum does not match"),
        _ => damaged(path, "it cannot be parsed"),
    }
}

/// Taking a full or failing disk for damage would wipe a good store.
pub(super) fn blame_io(path: &Path, cause: &std::io::Error) -> Error {
    match cause.kind() {
        Io::InvalidData | Io::InvalidInput | Io::UnexpectedEof => damaged(path, cause),
        Io::NotFound | Io::IsADirectory | Io::NotADirectory => damaged(path, cause),
        _ => Error::new(
            ErrorKind::Storage,
            format!("could not use {}: {cause}", path.display()),
        ),
    }
}

pub(super) fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::corrupt(format!("{} is damaged: {cause}", path.display()))
}

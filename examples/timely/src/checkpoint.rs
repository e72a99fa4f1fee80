//! A checkpoint, and the file that holds the latest.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use handover::BoxError;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::numbering::Numbering;

/// The whole job at the end of one epoch.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The source's snapshot.
    pub source: Vec<u8>,
    pub states: Vec<Numbering>,
    /// One of each of the sink's writers.
    pub tokens: Vec<Vec<u8>>,
}

#[derive(Clone)]
pub struct Store {
    dir: PathBuf,
}

impl Store {
    /// Locks the directory until the process ends, so that no earlier run can still write to it.
    pub fn open(dir: &Path) -> Result<Self> {
        let store = Self { dir: dir.into() };
        let lock = || {
            fs::create_dir_all(dir)?;
            let file = File::create(dir.join("lock"))?;
            file.try_lock()?;
            std::mem::forget(file);
            Ok(())
        };
        lock().map_err(|cause| store.blame("lock", cause))?;
        Ok(store)
    }

    pub fn load(&self) -> Result<Option<Checkpoint>> {
        let path = self.dir.join("checkpoint");
        let load = || match path.try_exists()? {
            true => Ok(Some(bincode::deserialize(&fs::read(&path)?)?)),
            false => Ok(None),
        };
        load().map_err(|cause| self.blame("read", cause))
    }

    /// The checkpoint is complete once this returns. It must outlast a power cut by then, or a
    /// restore would repeat output that is about to be committed.
    pub fn save(&self, checkpoint: &Checkpoint) -> Result<()> {
        let draft = self.dir.join("checkpoint.new");
        let save = || {
            let mut file = File::create(&draft)?;
            file.write_all(&bincode::serialize(checkpoint)?)?;
            file.sync_all()?;
            fs::rename(&draft, self.dir.join("checkpoint"))?;
            Ok(File::open(&self.dir)?.sync_all()?)
        };
        save().map_err(|cause| self.blame("write", cause))
    }

    fn blame(&self, action: &str, cause: BoxError) -> BoxError {
        let dir = self.dir.display();
        format!("could not {action} the checkpoint in {dir}: {cause}").into()
    }
}

//! The state directory: a locked directory for each task, and the removal of old ones.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Runtime;

const LOCK_RETRY: Duration = Duration::from_millis(50);
const STALE_NOTE: Duration = Duration::from_secs(5);

/// One application's directory. Task `N` has `N/`, the lock `N.lock`, and `N.wanted` while another
/// process waits for that lock. Lock files stay, since removing one could let two processes lock it.
#[derive(Clone)]
pub(crate) struct StateDir {
    root: PathBuf,
    lock_timeout: Duration,
    cleanup_delay: Duration,
    sweeps: Arc<Mutex<Sweeps>>,
}

#[derive(Default)]
struct Sweeps {
    last: Option<Instant>,
    /// By our own clock, so that a restart never finds its directories overdue before it is assigned them.
    unused_since: HashMap<i32, Instant>,
}

impl StateDir {
    pub fn create(root: PathBuf, lock_timeout: Duration, cleanup_delay: Duration) -> Result<Self> {
        fs::create_dir_all(&root).map_err(|cause| storage("create", &root, cause))?;
        Ok(Self {
            root,
            lock_timeout,
            cleanup_delay,
            sweeps: Arc::default(),
        })
    }

    pub fn is_wanted(&self, task: i32) -> bool {
        // A process that waits writes its note again and again, so an old one was left by a crash.
        let written = fs::metadata(self.path(task, ".wanted")).and_then(|note| note.modified());
        written.is_ok_and(|at| !at.elapsed().is_ok_and(|age| age > STALE_NOTE))
    }

    pub fn has_task(&self, task: i32) -> bool {
        self.path(task, "").exists()
    }

    /// Those that have a directory.
    pub fn tasks(&self) -> impl Iterator<Item = i32> {
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
    }

    /// Whether any of so many tasks has files of this store.
    pub fn has_store(&self, store: &str, tasks: i32) -> bool {
        (0..tasks).any(|task| self.path(task, "").join(store).exists())
    }

    /// Removes, in the background, the directories that no process has used for the delay.
    pub fn clean_up(&self, runtime: &Runtime, in_use: BTreeSet<i32>) {
        let Some(mut sweeps) = self.sweeps.try_lock() else {
            return;
        };
        sweeps.unused_since.retain(|task, _| !in_use.contains(task));
        if sweeps
            .last
            .is_none_or(|last| last.elapsed() >= self.cleanup_delay / 10)
        {
            sweeps.last = Some(Instant::now());
            let this = self.clone();
            let sweep = move || {
                this.sweep(&in_use)
                    .inspect_err(|cause| tracing::warn!(%cause, "could not remove old state"))
            };
            runtime.spawn_blocking(sweep).detach();
        }
    }

    fn sweep(&self, in_use: &BTreeSet<i32>) -> io::Result<()> {
        let unused_since = &mut self.sweeps.lock().unused_since;
        // Only a directory with a lock file beside it is one that we made.
        let is_unused = |task: &i32| !in_use.contains(task) && self.path(*task, ".lock").exists();
        for task in self.tasks().filter(is_unused) {
            let Some(_lock) = self.try_lock(task)? else {
                unused_since.remove(&task);
                continue;
            };
            if unused_since
                .entry(task)
                .or_insert_with(Instant::now)
                .elapsed()
                >= self.cleanup_delay
            {
                fs::remove_dir_all(self.path(task, ""))?;
                unused_since.remove(&task);
            }
        }
        Ok(())
    }

    fn try_lock(&self, task: i32) -> io::Result<Option<File>> {
        fs::create_dir_all(&self.root)?;
        let file = File::options()
            .append(true)
            .create(true)
            .open(self.path(task, ".lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }

    /// Blocks. A process that holds the lock only for a suspended task lets go when it sees our note.
    fn lock(&self, task: i32) -> Result<File> {
        let (began, directory, note) = (
            Instant::now(),
            self.path(task, ""),
            self.path(task, ".wanted"),
        );
        let lock = loop {
            let lock = self
                .try_lock(task)
                .map_err(|cause| storage("lock", &directory, cause))?;
            if lock.is_some() || began.elapsed() >= self.lock_timeout {
                break lock;
            }
            fs::write(&note, "").map_err(|cause| storage("write", &note, cause))?;
            std::thread::sleep(LOCK_RETRY);
        };
        let _ = fs::remove_file(note);
        lock.ok_or_else(|| {
            let directory = directory.display();
            let message = format!("{directory} is locked by another process; stop that one, or give each copy its own state directory");
            Error::new(ErrorKind::Storage, message)
        })
    }

    fn path(&self, task: i32, suffix: &str) -> PathBuf {
        self.root.join(format!("{task}{suffix}"))
    }
}

/// A task's claim on its directory, shared by its stores and by any open that is still running.
pub(super) struct Lease {
    state_dir: Option<StateDir>,
    task: i32,
    lock: Mutex<Option<File>>,
    // Last, so that it signals after the lock is gone.
    alive: watch::Sender<()>,
}

impl Lease {
    /// Locks nothing until a store is opened.
    pub fn new(state_dir: Option<StateDir>, task: i32) -> Self {
        Self {
            state_dir,
            task,
            lock: Mutex::new(None),
            alive: watch::Sender::new(()),
        }
    }

    /// False if another process has the directory.
    pub fn try_lock(&self) -> Result<bool> {
        // A restore that holds the mutex is waiting for the lock, or has it.
        let (Some(state_dir), Some(mut lock)) = (&self.state_dir, self.lock.try_lock()) else {
            return Ok(true);
        };
        if lock.is_none() {
            let taken = state_dir.try_lock(self.task);
            *lock =
                taken.map_err(|cause| storage("lock", &state_dir.path(self.task, ""), cause))?;
        }
        Ok(lock.is_some())
    }

    /// Blocks until the store's directory is locked and exists; with `wipe`, until it is empty too.
    pub fn directory(&self, store: &str, wipe: bool) -> Result<Option<PathBuf>> {
        let Some(state_dir) = &self.state_dir else {
            return Ok(None);
        };
        let mut lock = self.lock.lock();
        if lock.is_none() {
            *lock = Some(state_dir.lock(self.task)?);
        }
        let directory = state_dir.path(self.task, "").join(store);
        if wipe && directory.exists() {
            fs::remove_dir_all(&directory).map_err(|cause| storage("empty", &directory, cause))?;
        }
        fs::create_dir_all(&directory).map_err(|cause| storage("create", &directory, cause))?;
        Ok(Some(directory))
    }

    pub fn released(&self) -> Released {
        Released(vec![self.alive.subscribe()])
    }
}

/// Tells when leases have ended.
#[derive(Clone, Default)]
pub(crate) struct Released(Vec<watch::Receiver<()>>);

impl Released {
    pub(super) fn and(mut self, other: &Self) -> Self {
        self.0.extend(
            other
                .0
                .iter()
                .filter(|lease| lease.has_changed().is_ok())
                .cloned(),
        );
        self
    }

    pub(super) fn have_ended(&self) -> bool {
        self.0.iter().all(|lease| lease.has_changed().is_err())
    }

    pub async fn wait(&mut self) {
        while let Some(lease) = self.0.last_mut() {
            let _ = lease.changed().await;
            self.0.pop();
        }
    }
}

fn storage(action: &str, path: &Path, cause: io::Error) -> Error {
    Error::new(
        ErrorKind::Storage,
        format!("could not {action} {}: {cause}", path.display()),
    )
}

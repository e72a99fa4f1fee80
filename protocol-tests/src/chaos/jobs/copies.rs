//! The job's processes, each with a state directory that outlasts it.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tempfile::{TempDir, tempdir};

use super::events::DISORDER;
use crate::chaos::{PARTITIONS, WindowCount};
use crate::{PATIENCE, Process};

pub(super) const COPIES: usize = 3;
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Copies<'a> {
    job: &'a WindowCount<'a>,
    states: TempDir,
    /// Those that should be running.
    running: Mutex<[Option<Process>; COPIES]>,
    thawed_at: Mutex<Option<Instant>>,
}

impl<'a> Copies<'a> {
    pub async fn start(job: &'a WindowCount<'a>) -> Self {
        let copies = Self {
            job,
            states: tempdir().expect("a temporary directory"),
            running: Mutex::default(),
            thawed_at: Mutex::default(),
        };
        copies.start_missing().await;
        // The first copy to get so far has created the shuffle.
        job.await_shared(COPIES).await;
        copies
    }

    pub async fn start_missing(&self) {
        let settings = [
            format!("--disorder={DISORDER}ms"),
            format!("--idle-timeout={}ms", IDLE_TIMEOUT.as_millis()),
            format!("--partitions={PARTITIONS}"),
            "--standbys=1".into(),
            "--listen=127.0.0.1:0".into(),
        ];
        let settings = settings.each_ref().map(String::as_str);
        for copy in 0..COPIES {
            if self.running.lock()[copy].is_none() {
                let state = self.states.path().join(copy.to_string());
                let process = self.job.start(&state, &settings).await;
                self.running.lock()[copy] = Some(process);
            }
        }
    }

    pub fn address(&self, copy: usize) -> Option<String> {
        WindowCount::address(self.running.lock()[copy].as_ref()?)
    }

    pub fn thaw(&self, copy: usize) {
        *self.thawed_at.lock() = Some(Instant::now());
        self.with(copy, Process::thaw);
    }

    pub fn has_just_thawed(&self) -> bool {
        (self.thawed_at.lock()).is_some_and(|at| at.elapsed() < Duration::from_secs(3))
    }

    pub fn with(&self, copy: usize, act: impl FnOnce(&Process)) {
        act(self.running.lock()[copy].as_ref().expect("it is running"));
    }

    /// `kill -9`. One that has exited already is left for [`unbidden_exit`](Self::unbidden_exit) to find.
    pub fn kill(&self, copy: usize) {
        self.running.lock()[copy].take_if(|process| process.status().is_none());
    }

    /// Signals them all at once, and requires each to end well.
    pub async fn stop(&self, copies: impl IntoIterator<Item = usize>) -> Result<(), String> {
        let take = |copy: usize| (copy, self.running.lock()[copy].take());
        let stopping = Vec::from_iter(copies.into_iter().map(take));
        let stopping = || (stopping.iter()).filter_map(|(copy, p)| Some((copy, p.as_ref()?)));
        for (copy, process) in stopping() {
            if process.status().is_some() {
                return Err(ending(*copy, "exited by itself", process));
            }
            process.signal("TERM");
        }
        for (copy, process) in stopping() {
            let ended = tokio::time::timeout(PATIENCE, process.wait(Duration::MAX)).await;
            if !ended.is_ok_and(|ended| ended.status.success()) {
                return Err(ending(*copy, "did not stop well", process));
            }
        }
        Ok(())
    }

    pub async fn stop_all(&self) -> Result<(), String> {
        self.stop(0..COPIES).await
    }

    pub fn delete_state(&self, copy: usize) {
        let state = self.states.path().join(copy.to_string());
        std::fs::remove_dir_all(state).expect("remove a state directory");
    }

    /// Waits until a copy that should be running is not, and says how it ended.
    pub async fn unbidden_exit(&self) -> String {
        loop {
            for (copy, slot) in self.running.lock().iter_mut().enumerate() {
                if let Some(process) = slot.take_if(|process| process.status().is_some()) {
                    return ending(copy, "exited by itself", &process);
                }
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// What the copies that still run last wrote to standard error.
    pub fn last_words(&self) -> String {
        let running = self.running.lock();
        let words = running.iter().enumerate().filter_map(|(copy, process)| {
            Some(format!("\ncopy {copy} said:\n{}", tail(process.as_ref()?)))
        });
        words.collect()
    }
}

fn ending(copy: usize, how: &str, process: &Process) -> String {
    let status = process.status().map(|status| status.to_string());
    let status = status.as_deref().unwrap_or("still running");
    format!("copy {copy} {how} ({status}):\n{}", tail(process))
}

fn tail(process: &Process) -> String {
    let said = process.stderr();
    let lines = Vec::from_iter(said.lines());
    lines[lines.len().saturating_sub(10)..].join("\n")
}

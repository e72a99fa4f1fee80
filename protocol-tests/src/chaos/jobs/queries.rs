//! Asks the copies for open windows all through a run, and judges what they say.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::copies::{COPIES, Copies};
use super::events::KEYS;
use crate::chaos::WindowCount;
use crate::wait::Pace;

type Counts = BTreeMap<(i64, String), u64>;

pub(super) struct Queries<'a> {
    job: &'a WindowCount<'a>,
    copies: &'a Copies<'a>,
    /// The highest count that has been given for each window, and how many answers there have been.
    given: Mutex<(Counts, usize)>,
}

impl<'a> Queries<'a> {
    pub fn new(job: &'a WindowCount<'a>, copies: &'a Copies<'a>) -> Self {
        let given = Mutex::default();
        Self { job, copies, given }
    }

    pub fn answers(&self) -> usize {
        self.given.lock().1
    }

    /// Asks any copy for any key, until an answer is wrong.
    pub async fn flow(&self, mut rng: Rng) -> String {
        loop {
            let key = format!("key-{}", rng.usize(..KEYS));
            if let Err(wrong) = self.ask(rng.usize(..COPIES), &key).await {
                return wrong;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Waits until every copy leads to an answer for every key.
    pub async fn await_answers(&self) -> Result<(), String> {
        let mut pace = Pace::new(Duration::MAX);
        for (copy, key) in (0..COPIES).flat_map(|copy| (0..KEYS).map(move |key| (copy, key))) {
            while !self.ask(copy, &format!("key-{key}")).await? {
                pace.wait("an answer").await;
            }
        }
        Ok(())
    }

    /// False if there was no answer. A count may not exceed the events written, nor fall.
    async fn ask(&self, copy: usize, key: &str) -> Result<bool, String> {
        let Some(address) = self.copies.address(copy) else {
            return Ok(false);
        };
        let before = self.given.lock().0.clone();
        let Some(windows) = WindowCount::open_windows(&address, key).await? else {
            return Ok(false);
        };
        let (given, answers) = &mut *self.given.lock();
        *answers += 1;
        for (start, count) in windows {
            let window = (start, key.to_owned());
            // A copy that thaws may answer once before it finds that it has lost its tasks.
            let least = before
                .get(&window)
                .filter(|_| !self.copies.has_just_thawed());
            let due = least.copied().unwrap_or(1)..=self.job.count(&window);
            if !due.contains(&count) {
                return Err(format!("a query gave {count} for {window:?}, not {due:?}"));
            }
            let highest = given.entry(window).or_default();
            *highest = count.max(*highest);
        }
        // Older windows have closed.
        while given.len() > 100 * KEYS {
            given.pop_first();
        }
        Ok(true)
    }
}

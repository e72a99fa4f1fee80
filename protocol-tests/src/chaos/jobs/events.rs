//! Input in which no event is late, however it is read.
//!
//! It comes in rounds. A round's times all lie in one step, which is shorter than the disorder, and the
//! next step begins only when every partition has acknowledged the round. So by the time that any
//! partition's watermark passes an event's time, that event is in the log.

use std::convert::Infallible;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::chaos::{HOUR, PARTITIONS, WindowCount};

pub(super) const DISORDER: i64 = HOUR;
const STEP: i64 = HOUR / 3;
const _: () = assert!(STEP < DISORDER);
/// The pause between rounds. A second of them spans several windows, and more than the disorder.
const TICK: Duration = Duration::from_millis(100);
pub(super) const KEYS: usize = 16;

pub(super) struct Events<'a> {
    job: &'a WindowCount<'a>,
    /// Held throughout a round, and throughout a quiet spell.
    turn: Mutex<Option<Rng>>,
    /// Where the next round's step begins.
    time: AtomicI64,
}

impl<'a> Events<'a> {
    pub fn new(job: &'a WindowCount<'a>, rng: Rng) -> Self {
        Self {
            job,
            turn: Mutex::new(Some(rng)),
            time: AtomicI64::new(0),
        }
    }

    pub fn hour(&self) -> i64 {
        self.time.load(SeqCst) / HOUR
    }

    /// Writes rounds, until [`finish`](Self::finish).
    pub async fn flow(&self) -> Infallible {
        loop {
            if let Some(rng) = self.turn.lock().await.as_mut() {
                let (from, mut round) = (self.time.fetch_add(STEP, SeqCst), Vec::new());
                for partition in 0..PARTITIONS {
                    let mut times = Vec::from_iter((0..5).map(|_| rng.i64(from..from + STEP)));
                    times.sort_unstable();
                    for time in times {
                        round.push((partition, format!("key-{}", rng.usize(..KEYS)), time));
                    }
                }
                self.job.write(round).await;
            }
            sleep(TICK).await;
        }
    }

    /// Writes nothing for this long. The next round follows at once.
    pub async fn quiet(&self, spell: Duration, just_before_its_end: impl FnOnce()) {
        let _turn = self.turn.lock().await;
        sleep(spell).await;
        just_before_its_end();
    }

    /// Ends with events that close every window but their own, and returns where the closed ones end.
    pub async fn finish(&self) -> i64 {
        self.turn.lock().await.take();
        let end = (self.hour() + 1) * HOUR;
        let last = |partition| (partition, "last".into(), end + DISORDER + HOUR / 2);
        self.job.write((0..PARTITIONS).map(last)).await;
        end
    }
}

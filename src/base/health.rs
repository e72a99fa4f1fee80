//! How retry loops report their trouble, to the log and to [`Health`].

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::base::error::{Error, ErrorKind};

/// Elections and coordinator moves are over sooner than this, and are nobody's concern.
const PERSISTS: Duration = Duration::from_secs(5);
/// The log waits this long before it calls trouble over, since one call often follows another.
const OVER_AFTER: Duration = Duration::from_secs(3);
const LOG_INTERVAL: Duration = Duration::from_secs(1);

/// Whether a client, and everything built from it, was working at one moment.
///
/// `Display` gives `working`, or for how long it has not been and why.
#[derive(Clone, Debug)]
pub struct Health {
    since: Option<Instant>,
    causes: Vec<Error>,
}

impl Health {
    /// Whether the cluster answers and nothing is stuck. A client with nothing to do is working.
    pub fn is_working(&self) -> bool {
        self.causes.is_empty()
    }

    /// When the oldest of the present troubles began; `None` while the client is working.
    pub fn since(&self) -> Option<Instant> {
        self.since
    }

    /// The latest failure of each thing that is stuck, the longest stuck first.
    pub fn causes(&self) -> &[Error] {
        &self.causes
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(since) = self.since else {
            return f.write_str("working");
        };
        write!(f, "not working for {} s", since.elapsed().as_secs())?;
        self.causes
            .iter()
            .try_for_each(|cause| write!(f, ". {cause}"))
    }
}

/// All that is failing in one client.
#[derive(Debug, Default)]
pub(crate) struct Troubles {
    spells: Mutex<HashMap<u64, Spell>>,
    next_id: AtomicU64,
    began: Notify,
    /// Until the client has worked once, it is not given the benefit of the doubt.
    has_worked: AtomicBool,
}

/// One loop's unbroken run of failures.
#[derive(Clone, Debug)]
struct Spell {
    /// Reads like "write records". Spells with the same words are reported as one.
    activity: Arc<str>,
    cause: Error,
    since: Instant,
    /// When it has lasted long enough to be reported, if that is known yet.
    counts_from: Option<Instant>,
    lapses: Option<Instant>,
    is_aside: bool,
}

impl Spell {
    fn is_live(&self, now: Instant) -> bool {
        self.lapses.is_none_or(|lapses| now < lapses)
    }

    fn counts(&self, now: Instant) -> bool {
        self.is_live(now) && self.counts_from.is_some_and(|from| from <= now)
    }
}

impl Troubles {
    pub fn note_first_contact(&self) {
        self.has_worked.store(true, Relaxed);
    }

    pub fn health(&self, now: Instant) -> Health {
        let starting = !self.has_worked.load(Relaxed);
        let spells = self.oldest(|spell| !spell.is_aside && (starting || spell.counts(now)));
        let explain = |spell: &Spell| {
            let activity = &spell.activity;
            spell
                .cause
                .clone()
                .context(format_args!("Cannot {activity}"))
        };
        Health {
            since: spells.first().map(|spell| spell.since),
            causes: spells.iter().map(explain).collect(),
        }
    }

    /// Of the chosen spells, each activity's oldest, in order of age.
    fn oldest(&self, chosen: impl Fn(&Spell) -> bool) -> Vec<Spell> {
        let spells = self.spells.lock();
        let mut found = Vec::from_iter(spells.values().filter(|spell| chosen(spell)));
        found.sort_by_key(|spell| (&spell.activity, spell.since));
        found.dedup_by_key(|spell| &spell.activity);
        found.sort_by_key(|spell| spell.since);
        found.into_iter().cloned().collect()
    }

    /// Logs one line when an activity's trouble persists and one when it ends, however many
    /// partitions share it.
    pub async fn keep_log(self: Arc<Self>) {
        // When each reported trouble began, and when it was last seen.
        let mut reported = BTreeMap::<Arc<str>, (Instant, Instant)>::new();
        loop {
            let now = Instant::now();
            for spell in self.oldest(|spell| spell.counts(now)) {
                reported
                    .entry(spell.activity)
                    .or_insert_with_key(|activity| {
                        tracing::warn!(cause = %spell.cause, "cannot {activity}; still trying");
                        (spell.since, now)
                    });
            }
            let live = self.oldest(|spell| spell.is_live(now));
            for spell in &live {
                if let Some((_, seen)) = reported.get_mut(&spell.activity) {
                    *seen = now;
                }
            }
            for (activity, (since, seen)) in
                reported.extract_if(.., |_, (_, seen)| now - *seen >= OVER_AFTER)
            {
                let seconds = (seen - since).as_secs();
                tracing::info!(seconds, "no longer failing to {activity}");
            }
            if live.is_empty() && reported.is_empty() {
                self.began.notified().await;
            }
            tokio::time::sleep(LOG_INTERVAL).await;
        }
    }
}

/// One loop's report. It ends when it is cleared or dropped, and a clone starts with none.
#[derive(Debug, Default)]
pub(crate) struct Trouble {
    troubles: Arc<Troubles>,
    /// The longest that a loop which is still trying goes between two failures.
    gap: Duration,
    is_aside: bool,
    id: Option<u64>,
}

impl Trouble {
    /// `attempt` is how long one try and the pause before it can take.
    pub fn new(troubles: &Arc<Troubles>, attempt: Duration) -> Self {
        Self {
            troubles: troubles.clone(),
            gap: attempt.saturating_add(PERSISTS),
            is_aside: false,
            id: None,
        }
    }

    /// For work that no service depends on: it is logged, and does not count against health.
    pub fn aside(mut self) -> Self {
        self.is_aside = true;
        self
    }

    /// Notes a failed attempt. Failures count once they span some seconds, and a timeout has done
    /// that by itself. If no more follow, the loop is taken to have lost interest.
    pub fn failed(&mut self, activity: impl fmt::Display, cause: &Error) {
        self.failed_at(Instant::now(), activity, cause);
    }

    fn failed_at(&mut self, now: Instant, activity: impl fmt::Display, cause: &Error) {
        let lapses = now.checked_add(self.gap);
        self.update(now, activity, cause, |spell| {
            if now - spell.since >= PERSISTS || cause.kind() == ErrorKind::Timeout {
                spell.counts_from = Some(spell.since);
            }
            spell.lapses = lapses;
        });
    }

    /// Notes a state that began at `since`, unless it was noted before, and lasts until it is cleared.
    pub fn holds(&mut self, since: Instant, activity: impl fmt::Display, cause: &Error) {
        self.update(since, activity, cause, |spell| {
            spell.counts_from = Some(spell.since + PERSISTS);
        });
    }

    pub fn is_noted(&self) -> bool {
        self.id.is_some()
    }

    /// Costs nothing if there is nothing to clear.
    pub fn clear(&mut self) {
        if let Some(id) = self.id.take() {
            self.troubles.spells.lock().remove(&id);
        }
    }

    fn update(
        &mut self,
        now: Instant,
        activity: impl fmt::Display,
        cause: &Error,
        change: impl FnOnce(&mut Spell),
    ) {
        let troubles = &self.troubles;
        let id = *(self.id).get_or_insert_with(|| troubles.next_id.fetch_add(1, Relaxed));
        let mut spells = troubles.spells.lock();
        let going_on = spells.remove(&id).filter(|spell| spell.is_live(now));
        let mut spell = going_on.unwrap_or_else(|| {
            troubles.began.notify_one();
            Spell {
                activity: activity.to_string().into(),
                cause: cause.clone(),
                since: now,
                counts_from: None,
                lapses: None,
                is_aside: self.is_aside,
            }
        });
        spell.cause = cause.clone();
        change(&mut spell);
        spells.insert(id, spell);
    }
}

impl Clone for Trouble {
    fn clone(&self) -> Self {
        Self {
            troubles: self.troubles.clone(),
            id: None,
            ..*self
        }
    }
}

impl Drop for Trouble {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Scene(Arc<Troubles>, Instant);

    impl Scene {
        fn new() -> (Self, Trouble) {
            let troubles = Arc::<Troubles>::default();
            troubles.note_first_contact();
            let trouble = Trouble::new(&troubles, Duration::from_secs(10));
            (Self(troubles, Instant::now()), trouble)
        }

        fn at(&self, second: u64) -> Instant {
            self.1 + Duration::from_secs(second)
        }

        fn fail(&self, trouble: &mut Trouble, second: u64, kind: ErrorKind) {
            let cause = Error::new(kind, format!("at {second}"));
            trouble.failed_at(self.at(second), "work", &cause);
        }

        fn since(&self, second: u64) -> Option<u64> {
            let since = self.0.health(self.at(second)).since()?;
            Some((since - self.1).as_secs())
        }
    }

    #[test]
    fn one_failure_before_a_long_attempt_is_no_trouble_but_a_timeout_is() {
        let (scene, mut trouble) = Scene::new();
        scene.fail(&mut trouble, 0, ErrorKind::Network);
        assert_eq!(scene.since(10), None);
        trouble.clear();
        scene.fail(&mut trouble, 11, ErrorKind::Timeout);
        assert_eq!(scene.since(11), Some(11));
    }

    #[test]
    fn a_loop_that_stops_trying_is_forgotten_and_starts_afresh() {
        let (scene, mut trouble) = Scene::new();
        for second in [0, 3, 6] {
            scene.fail(&mut trouble, second, ErrorKind::Network);
        }
        assert_eq!((scene.since(20), scene.since(21)), (Some(0), None));
        scene.fail(&mut trouble, 100, ErrorKind::Network);
        assert_eq!(scene.since(100), None);
    }

    #[test]
    fn loops_with_one_activity_give_one_cause_until_the_last_is_dropped() {
        let (scene, mut first) = Scene::new();
        scene.fail(&mut first, 1, ErrorKind::Timeout);
        let mut second = first.clone();
        scene.fail(&mut second, 2, ErrorKind::Timeout);
        let causes = scene.0.health(scene.at(3)).causes;
        assert_eq!(format!("{causes:?}"), "[Cannot work: at 1 (Timeout)]");
        drop(first);
        assert_eq!(scene.since(3), Some(2));
        drop(second);
        assert_eq!(scene.since(3), None);
    }
}

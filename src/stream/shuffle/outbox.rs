//! One lane on the writing side: what it has promised, and which markers each partition is owed.
//!
//! A marker counts as sent partition by partition, so a broadcast that is cancelled halfway is
//! finished later with no partition seeing it twice.

use super::frame::{activity_code, activity_from};
use crate::read::time::{Activity, END_OF_TIME, NO_WATERMARK};

/// What a marker says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Promise {
    pub watermark: i64,
    pub activity: Activity,
}

impl Promise {
    /// What the saved text of every version begins with.
    pub const PREFIX: &str = "lane/";
    pub const NOTHING: Self = Self {
        watermark: NO_WATERMARK,
        activity: Activity::Active,
    };
    pub const DONE: Self = Self {
        watermark: END_OF_TIME,
        activity: Activity::Done,
    };

    /// The text that is committed with the lane's input offset: `lane/1;RUN;WATERMARK;ACTIVITY`.
    pub fn save(self, run: u64) -> String {
        let code = activity_code(self.activity);
        format!("lane/1;{run};{};{code}", self.watermark)
    }

    /// The run and the promise in such a text.
    pub fn parse(text: &str) -> Option<(u64, Self)> {
        let mut fields = text.strip_prefix("lane/1;")?.splitn(3, ';');
        let run = fields.next()?.parse().ok()?;
        let watermark = fields.next()?.parse().ok()?;
        let activity = activity_from(fields.next()?.parse().ok()?)?;
        let sound = (watermark == END_OF_TIME) == (activity == Activity::Done);
        sound.then_some((
            run,
            Self {
                watermark,
                activity,
            },
        ))
    }
}

#[derive(Debug)]
pub(crate) struct Outbox {
    /// Flink fails on a watermark that does not rise, and cannot see what else a marker says.
    only_rising: bool,
    /// What every partition had been told when the lane was opened.
    saved: Promise,

    promise: Promise,
    /// The last marker to each partition; `None` where this lane must still introduce itself.
    sent: Vec<Option<Promise>>,
    /// No partition before this one is owed anything.
    cursor: usize,
}

impl Outbox {
    /// Continues from `saved`. Unless markers must rise, it is announced again, for readers that
    /// have lost the earlier ones.
    pub fn new(partitions: u32, only_rising: bool, saved: Promise) -> Self {
        Self {
            only_rising,
            saved,
            promise: saved,
            sent: vec![only_rising.then_some(saved); partitions as usize],
            cursor: 0,
        }
    }

    pub fn promise(&self) -> Promise {
        self.promise
    }

    /// Raises the watermark and sets the activity. Done is final, and goes with the end of time.
    pub fn update(&mut self, watermark: i64, mut activity: Activity) {
        let watermark = watermark.max(self.promise.watermark);
        // A lane that said it was idle could not always say that it is back.
        if self.only_rising && activity == Activity::Idle {
            activity = Activity::Active;
        }
        let next = if watermark == END_OF_TIME || activity == Activity::Done {
            Promise::DONE
        } else {
            Promise {
                watermark,
                activity,
            }
        };
        if next != self.promise {
            (self.promise, self.cursor) = (next, 0);
        }
    }

    /// Notes a marker that an earlier writer of this lane left in a partition.
    pub fn recall(&mut self, partition: i32, watermark: i64) {
        if let Some(Some(sent)) = self.sent.get_mut(partition as usize) {
            sent.watermark = sent.watermark.max(watermark);
        }
    }

    /// Whether a record may go out with no marker before it.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.promise.activity == Activity::Active && self.cursor == self.sent.len()
    }

    /// The next partition that is owed the current promise. It is owed until [`paid`](Self::paid).
    pub fn owed(&mut self) -> Option<i32> {
        while let Some(sent) = self.sent.get(self.cursor) {
            let owed = match sent {
                Some(sent) if self.only_rising => self.promise.watermark > sent.watermark,
                sent => *sent != Some(self.promise),
            };
            if owed {
                return Some(self.cursor as i32);
            }
            self.cursor += 1;
        }
        None
    }

    pub fn paid(&mut self, partition: i32) {
        self.sent[partition as usize] = Some(self.promise);
    }

    /// What every partition has been told, which is what may be saved.
    pub fn settled(&self) -> Promise {
        let lowest = self.sent.iter().map(|sent| sent.unwrap_or(self.saved));
        match lowest.min_by_key(|sent| sent.watermark) {
            Some(lowest) if lowest.watermark < self.promise.watermark => lowest,
            _ => self.promise,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Activity::{Active, Done, Idle};

    fn drain(outbox: &mut Outbox) -> Vec<i32> {
        std::iter::from_fn(|| outbox.owed().inspect(|partition| outbox.paid(*partition))).collect()
    }

    #[test]
    fn a_lane_introduces_itself_and_then_sends_only_changes() {
        let mut outbox = Outbox::new(2, false, Promise::NOTHING);
        assert!(!outbox.is_open());
        assert_eq!(drain(&mut outbox), [0, 1]);
        assert!(outbox.is_open());
        for (watermark, activity, markers) in [
            (5, Active, 2),
            (5, Active, 0),
            (3, Active, 0),
            (3, Idle, 2),
            (5, Active, 2),
            (5, Done, 2),
            (9, Active, 0),
        ] {
            outbox.update(watermark, activity);
            assert_eq!(
                drain(&mut outbox).len(),
                markers,
                "{watermark} {activity:?}"
            );
        }
        assert_eq!(outbox.settled(), Promise::DONE);
    }

    #[test]
    fn for_flink_no_partition_sees_a_watermark_twice() {
        let saved = Promise {
            watermark: 5,
            activity: Active,
        };
        let mut outbox = Outbox::new(3, true, saved);
        outbox.recall(1, 8);
        outbox.update(5, Idle);
        assert!(drain(&mut outbox).is_empty());
        outbox.update(8, Active);
        assert_eq!(drain(&mut outbox), [0, 2]);

        outbox.update(8, Done);
        outbox.owed().inspect(|partition| outbox.paid(*partition));
        assert_eq!(outbox.settled().watermark, 8);
        outbox.update(8, Done);
        assert_eq!(drain(&mut outbox), [1, 2]);
    }

    #[test]
    fn a_saved_lane_has_this_text() {
        let promise = Promise {
            watermark: -5,
            activity: Idle,
        };
        assert_eq!(promise.save(7), "lane/1;7;-5;2");
        assert_eq!(Promise::parse("lane/1;7;-5;2"), Some((7, promise)));
        for damaged in [
            "",
            "lane/1;7;-5",
            "lane/1;7;-5;3",
            "lane/1;7;-5;2;",
            "lane/2;7;-5;2",
        ] {
            assert_eq!(Promise::parse(damaged), None);
        }
    }
}

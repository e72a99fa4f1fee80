//! The state that aligned readers of one process share.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::peers::{View, Watch};
use super::report::Standing;

/// Every reader's standing, and what the board says of other processes.
pub(super) struct Table {
    pub drift: i64,
    pub view: View,
    seats: HashMap<u64, Occupant>,
    seats_given: u64,
    /// The board's driver, with what it waits for.
    reporter: Option<(Watch, Waker)>,
}

struct Occupant {
    standing: Standing,
    /// The limit that this reader sleeps for.
    waiting: Option<(i64, Waker)>,
}

impl Table {
    pub fn new(drift: i64) -> Self {
        Self {
            drift,
            view: View::default(),
            seats: HashMap::new(),
            seats_given: 0,
            reporter: None,
        }
    }

    /// The standing of this process: that of its slowest reader.
    pub fn local(&self) -> &Standing {
        let standings = self.seats.values().map(|seat| &seat.standing);
        let slowest = standings.min_by_key(|standing| match standing {
            Standing::Active(watermark, _) => (0, *watermark),
            Standing::Joining => (1, 0),
            Standing::Idle | Standing::Left => (2, 0),
        });
        slowest.unwrap_or(match self.seats_given {
            0 => &Standing::Joining,
            _ => &Standing::Idle,
        })
    }

    /// The slowest of all, with its member's name if it is in another process.
    pub fn slowest(&self) -> Option<(Option<&str>, &Standing)> {
        let remote = self
            .view
            .slowest
            .iter()
            .map(|(name, s)| (name.as_deref(), s));
        std::iter::once((None, self.local()))
            .chain(remote)
            .filter(|(_, standing)| standing.watermark().is_some())
            .min_by_key(|(_, standing)| standing.watermark())
    }

    /// Ready once the local standing is worth a report.
    pub fn poll_news(&mut self, watch: &Watch, cx: &Context<'_>) -> Poll<()> {
        if watch.is_news(self.local()) {
            return Poll::Ready(());
        }
        self.reporter = Some((watch.clone(), cx.waker().clone()));
        Poll::Pending
    }

    /// Applies `change`, wakes whoever it frees, and returns the limit.
    pub fn change(table: &Mutex<Self>, change: impl FnOnce(&mut Self)) -> i64 {
        let mut table = table.lock();
        change(&mut table);
        let slowest = table.slowest().and_then(|(_, s)| s.watermark());
        let limit = slowest.map_or(i64::MAX, |mark| mark.saturating_add(table.drift));
        let mut wakers: Vec<_> = (table.seats.values_mut())
            .filter_map(|seat| seat.waiting.take_if(|(wanted, _)| *wanted <= limit))
            .map(|(_, waker)| waker)
            .collect();
        let news = |(watch, _): &(Watch, Waker)| watch.is_news(table.local());
        if table.reporter.as_ref().is_some_and(news) {
            wakers.extend(table.reporter.take().map(|(_, waker)| waker));
        }
        drop(table);
        wakers.into_iter().for_each(Waker::wake);
        limit
    }
}

/// One reader's place at the table. Dropping it frees the others.
pub(crate) struct Seat {
    table: Arc<Mutex<Table>>,
    id: u64,
}

impl Seat {
    pub(super) fn new(table: Arc<Mutex<Table>>, standing: Standing) -> Self {
        let mut id = 0;
        Table::change(&table, |table| {
            id = table.seats_given;
            table.seats_given += 1;
            let waiting = None;
            table.seats.insert(id, Occupant { standing, waiting });
        });
        Self { table, id }
    }

    /// Tells the others where this reader stands, and returns the highest watermark that may be read on.
    pub fn update(&self, standing: Standing) -> i64 {
        self.edit(|seat| (seat.standing, seat.waiting) = (standing, None))
    }

    /// Has `waker` woken once the limit reaches `wanted`, which may be at once.
    pub fn wake_at(&self, wanted: i64, waker: &Waker) {
        self.edit(|seat| seat.waiting = Some((wanted, waker.clone())));
    }

    fn edit(&self, edit: impl FnOnce(&mut Occupant)) -> i64 {
        Table::change(&self.table, |table| {
            if let Some(seat) = table.seats.get_mut(&self.id) {
                edit(seat);
            }
        })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        Table::change(&self.table, |table| drop(table.seats.remove(&self.id)));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::SeqCst);
        }
    }

    fn seats() -> (Arc<Mutex<Table>>, [Seat; 2]) {
        let table = Arc::new(Mutex::new(Table::new(10)));
        let seat = || Seat::new(table.clone(), Standing::Joining);
        (table.clone(), [seat(), seat()])
    }

    fn at(watermark: i64) -> Standing {
        Standing::Active(watermark, None)
    }

    #[test]
    fn a_reader_without_partitions_holds_nobody_back() {
        let (_, [empty, busy]) = seats();
        assert_eq!(busy.update(at(100)), 110);
        assert_eq!(empty.update(Standing::Idle), 110);
    }

    #[test]
    fn a_finished_or_dropped_reader_frees_those_that_wait_for_it() {
        let ways: [fn(Seat) -> Option<Seat>; 2] = [
            |slow| {
                slow.update(Standing::Idle);
                Some(slow)
            },
            |_| None,
        ];
        for leave in ways {
            let (_, [slow, fast]) = seats();
            let wakes = Arc::new(Wakes::default());
            slow.update(at(0));
            assert_eq!(fast.update(at(100)), 10);
            fast.wake_at(100, &wakes.clone().into());
            slow.update(at(89));
            assert_eq!(wakes.0.load(Ordering::SeqCst), 0);
            let _kept = leave(slow);
            assert_eq!(wakes.0.load(Ordering::SeqCst), 1);
            assert_eq!(fast.update(at(100)), 110);
        }
    }

    #[test]
    fn a_limit_that_rose_just_before_the_wait_is_not_missed() {
        let (_, [slow, fast]) = seats();
        let wakes = Arc::new(Wakes::default());
        slow.update(at(0));
        fast.update(at(100));
        slow.update(at(90));
        fast.wake_at(100, &wakes.clone().into());
        assert_eq!(wakes.0.load(Ordering::SeqCst), 1);
    }

    #[test]
    fn the_limit_saturates() {
        let (_, [reader, _]) = seats();
        assert_eq!(reader.update(at(i64::MAX - 1)), i64::MAX);
        assert_eq!(reader.update(at(i64::MIN)), i64::MIN + 10);
    }

    #[test]
    fn a_slower_peer_lowers_the_limit_but_not_what_is_reported() {
        let (table, [reader, _]) = seats();
        table.lock().view.slowest = Some((Some("peer".into()), at(5)));
        assert_eq!(reader.update(at(100)), 15);
        assert_eq!(*table.lock().local(), at(100));
    }
}

//! Tumbling and hopping windows. An entry's key is its window's start and then the record's key, so
//! the store is its own list of timers.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use super::fold::Fold;
use crate::base::error::Result;
use crate::stream::job::run::{Envelope, Fault, Flow, Operator, Outlet, Site, WINDOWS};
use crate::stream::task::{Store, sortable, split_time, store_key};

/// A window's start, and its end, which it excludes.
pub(crate) type Span = (i64, i64);

#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub size: i64,
    pub step: i64,
    pub lateness: i64,
}

impl Grid {
    /// From a window's start to the watermark that closes it.
    pub fn life(self) -> i64 {
        self.size - 1 + self.lateness
    }

    /// The starts of the record's windows that are open at its turn, earliest first.
    #[inline]
    pub fn starts(self, record: &Envelope<'_>) -> Result<impl Iterator<Item = i64> + use<>, Fault> {
        let last = record.time - record.time.rem_euclid(self.step);
        let earliest = (record.time - self.size + 1).max(record.turn - self.life());
        if last < earliest {
            return Err(Fault::late(record.time));
        }
        Ok((0..=(last - earliest) / self.step)
            .rev()
            .map(move |back| last - back * self.step))
    }

    /// The last moment of the window, which is its result's time.
    pub fn last_moment(self, start: i64) -> i64 {
        start.saturating_add(self.size - 1)
    }

    pub fn span(self, start: i64) -> Span {
        (start, start.saturating_add(self.size))
    }
}

/// One key's windows with such starts, and their results so far. It skips from each start to the next.
pub(crate) fn open_windows(
    store: &Store<'_>,
    key: &[u8],
    size: i64,
    starts: (Bound<i64>, Bound<i64>),
) -> Result<Vec<(Span, Vec<u8>)>> {
    let (mut windows, mut next) = (
        Vec::new(),
        match starts.0 {
            Bound::Included(start) => Some(start),
            Bound::Excluded(start) => start.checked_add(1),
            Bound::Unbounded => Some(i64::MIN),
        },
    );
    while let Some(from) = next.map(|start| sortable(start).max([WINDOWS, 0, 0, 0, 0, 0, 0, 0])) {
        let first = store.range(from..).next().transpose()?;
        let start = first.map(|(entry, _)| split_time(&entry).0);
        let Some(start) = start.filter(|start| starts.contains(start)) else {
            break;
        };
        let so_far = store.get(store_key(&[&sortable(start), key]))?;
        windows.extend(so_far.map(|so_far| ((start, start.saturating_add(size)), so_far)));
        next = start.checked_add(1);
    }
    Ok(windows)
}

pub(crate) struct WindowFold {
    pub grid: Grid,
    pub fold: Fold,
    pub gives_updates: bool,
    pub next: Arc<Outlet<Span>>,
}

impl Operator for WindowFold {
    fn record(&self, at: &mut Site<'_, '_>, _: usize, record: &Envelope<'_>, _: &[u8]) -> Flow {
        for start in self.grid.starts(record)? {
            let ((mut store, memory), key) =
                (at.state()?, store_key(&[&sortable(start), record.key]));
            let so_far = memory.windows.get(&store, &key)?;
            let result = (self.fold.apply)(so_far.as_deref(), record)?;
            memory.windows.put(&mut store, &key, &result);
            if self.gives_updates {
                self.next
                    .push(self.grid.span(start), &at.pass(record, &result), at.scope)?;
            }
        }
        Ok(())
    }

    fn windows(&self) -> Option<(i64, i64)> {
        Some((self.grid.size, self.grid.life()))
    }

    fn close(&self, at: &mut Site<'_, '_>, key: &[u8], value: &[u8]) -> Result<()> {
        let (start, key) = split_time(key);
        let result = at.result(self.grid.last_moment(start), key, value);
        match self.gives_updates {
            true => Ok(()),
            false => self.next.push(self.grid.span(start), &result, at.scope),
        }
    }
}

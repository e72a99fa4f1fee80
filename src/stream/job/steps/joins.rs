//! Joins. Each passes on the bytes of a tuple, with an option for a side that may be missing.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::tables::apply_change;
use super::windows::{Grid, Span};
use crate::base::error::Result;
use crate::stream::job::data::{option_bytes, option_content, put_bytes, put_part, take_part};
use crate::stream::job::run::{DATA, Envelope, Flow, Operator, Outlet, Site, data_key};
use crate::stream::task::{Entry, Store, TimeDomain, Timer, sortable, split_time};

/// Whether a result may lack its left side, and its right.
#[derive(Clone, Copy)]
pub(crate) struct Optional(pub [bool; 2]);

impl Optional {
    /// `None` if a side is missing that must be there.
    fn pair(self, sides: [Option<&[u8]>; 2]) -> Option<Vec<u8>> {
        let mut pair =
            Vec::with_capacity(6 + sides.iter().flatten().map(|s| s.len()).sum::<usize>());
        let put = |index: usize, out: &mut Vec<u8>| {
            out.extend(self.0[index].then(|| u8::from(sides[index].is_some())));
            let side = sides[index].or(self.0[index].then_some(&[]));
            side.map(|side| out.extend_from_slice(side)).ok_or(())
        };
        put_part(&mut pair, |out| put(0, out)).ok()?;
        put(1, &mut pair).ok()?;
        sides.iter().any(Option::is_some).then_some(pair)
    }
}

/// `own` on the side of `port`.
fn sides<'a>(port: usize, own: Option<&'a [u8]>, other: Option<&'a [u8]>) -> [Option<&'a [u8]>; 2] {
    if port == 0 {
        [own, other]
    } else {
        [other, own]
    }
}

/// What all entries of one key and side begin with.
fn prefix(front: &[u8], key: &[u8], port: usize) -> Vec<u8> {
    let mut prefix = front.to_vec();
    put_bytes(&mut prefix, key);
    prefix.push(port as u8);
    prefix
}

/// The key and the side in an entry's key, after its front.
fn key_and_port(mut rest: &[u8]) -> Option<(&[u8], usize)> {
    Some((
        take_part(&mut rest)?,
        usize::from(*rest.first().filter(|port| **port < 2)?),
    ))
}

fn scan(store: &Store<'_>, from: Vec<u8>, to: Vec<u8>) -> Result<Vec<Entry>> {
    store.range(from..to).collect()
}

/// Each record meets the earlier ones of the other side, and waits for as long as a later one could match.
pub(crate) struct IntervalJoin {
    /// The right's time less the left's.
    pub range: RangeInclusive<i64>,
    pub optional: Optional,
    pub next: Arc<Outlet<()>>,
}

impl Operator for IntervalJoin {
    fn record(&self, at: &mut Site<'_, '_>, port: usize, record: &Envelope<'_>, id: &[u8]) -> Flow {
        let (lower, upper, time) = (*self.range.start(), *self.range.end(), record.time);
        let (from, to) = if port == 0 {
            (time + lower, time + upper)
        } else {
            (time - upper, time - lower)
        };
        let other_at =
            |time| [&prefix(&[DATA], record.key, 1 - port)[..], &sortable(time)].concat();
        let (mut store, memory) = at.state()?;
        let others = scan(&store, other_at(from), other_at(to + 1))?;
        for (key, entry) in &others {
            // The first byte says that it needs no result of its own any more.
            if let [0, value @ ..] = &entry[..] {
                store.put(key, [&[1], value].concat());
            }
        }
        let is_answered = !others.is_empty() || !self.optional.0[1 - port];
        if to >= time || !is_answered {
            // An id begins with its record's time.
            let key = [&prefix(&[DATA], record.key, port), id].concat();
            store.put(&key, [&[u8::from(is_answered)], record.value].concat());
            memory
                .timers
                .set(&mut store, TimeDomain::Event, to.max(time), &key, time);
        }
        for (_, entry) in &others {
            if let Some(pair) = self
                .optional
                .pair(sides(port, Some(record.value), entry.get(1..)))
            {
                self.next.push((), &at.pass(record, &pair), at.scope)?;
            }
        }
        Ok(())
    }

    fn timer(&self, at: &mut Site<'_, '_>, timer: &Timer) -> Result<()> {
        let (mut store, _) = at.state()?;
        let is_inner = self.optional.0 == [false; 2];
        let entry = if is_inner {
            None
        } else {
            store.get(timer.key())?
        };
        store.delete(timer.key());
        let Some([0, value @ ..]) = entry.as_deref() else {
            return Ok(());
        };
        let (key, port) = timer
            .key()
            .get(1..)
            .and_then(key_and_port)
            .ok_or_else(|| at.damaged())?;
        let alone = self.optional.pair(sides(port, Some(value), None));
        alone.map_or(Ok(()), |alone| {
            self.next
                .push((), &at.result(timer.time(), key, &alone), at.scope)
        })
    }
}

/// Keeps both sides until their window closes. It then takes one left record at a time, so that a
/// commit can come between two.
pub(crate) struct WindowJoin {
    pub grid: Grid,
    pub optional: Optional,
    pub next: Arc<Outlet<Span>>,
}

impl Operator for WindowJoin {
    fn record(&self, at: &mut Site<'_, '_>, port: usize, record: &Envelope<'_>, id: &[u8]) -> Flow {
        let (mut store, memory) = at.state()?;
        for start in self.grid.starts(record)? {
            let key = [&prefix(&sortable(start), record.key, port), id].concat();
            memory.windows.put(&mut store, &key, record.value);
        }
        Ok(())
    }

    fn windows(&self) -> Option<(i64, i64)> {
        Some((self.grid.size, self.grid.life()))
    }

    fn close(&self, at: &mut Site<'_, '_>, key: &[u8], value: &[u8]) -> Result<()> {
        let (start, rest) = split_time(key);
        let (key, port) = key_and_port(rest).ok_or_else(|| at.damaged())?;
        let side = |port| prefix(&sortable(start), key, port);
        let (mut store, memory) = at.state()?;
        // Left records sort first and take the right ones with them, so a right one that gets here is alone.
        let rights = if port == 0 {
            scan(&store, side(1), side(2))?
        } else {
            Vec::new()
        };
        if !memory
            .windows
            .first_key(&store)?
            .is_some_and(|next| next.starts_with(&side(0)))
        {
            rights
                .iter()
                .for_each(|(key, _)| memory.windows.delete(&mut store, key));
        }
        let others = rights
            .iter()
            .map(|(_, right)| Some(&right[..]))
            .chain(rights.is_empty().then_some(None));
        for pair in others.filter_map(|other| self.optional.pair(sides(port, Some(value), other))) {
            let result = at.result(self.grid.last_moment(start), key, &pair);
            self.next.push(self.grid.span(start), &result, at.scope)?;
        }
        Ok(())
    }
}

/// The table is port 0, so that a change comes before the records of its own time.
pub(crate) struct AsOfJoin {
    pub optional: Optional,
    pub next: Arc<Outlet<()>>,
}

impl Operator for AsOfJoin {
    fn record(&self, at: &mut Site<'_, '_>, port: usize, record: &Envelope<'_>, _: &[u8]) -> Flow {
        if port == 0 {
            apply_change(at, record)?;
            return Ok(());
        }
        let row = at.state()?.0.get(data_key(record.key))?;
        if let Some(pair) = self.optional.pair([Some(record.value), row.as_deref()]) {
            self.next.push((), &at.pass(record, &pair), at.scope)?;
        }
        Ok(())
    }
}

/// A key's entry is the tuple of both sides' options.
pub(crate) struct TableJoin {
    pub optional: Optional,
    pub next: Arc<Outlet<()>>,
}

impl Operator for TableJoin {
    fn record(&self, at: &mut Site<'_, '_>, port: usize, change: &Envelope<'_>, _: &[u8]) -> Flow {
        let key = data_key(change.key);
        let stored = at.state()?.0.get(&key)?;
        let mut rows = [None; 2];
        if let Some(mut entry) = stored.as_deref() {
            let left = take_part(&mut entry).ok_or_else(|| at.damaged())?;
            rows = [left, entry].map(option_content);
        }
        let before = self.optional.pair(rows);
        rows[port] = option_content(change.value);
        let (mut store, _) = at.state()?;
        match Optional([true; 2]).pair(rows) {
            Some(entry) => store.put(key, entry),
            None if stored.is_some() => store.delete(key),
            None => {}
        }
        let after = self.optional.pair(rows);
        if after != before {
            self.next.push(
                (),
                &at.pass(change, &option_bytes(after.as_deref())),
                at.scope,
            )?;
        }
        Ok(())
    }
}

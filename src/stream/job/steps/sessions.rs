//! Session windows. Records come in time order, so a key has one open session, and none ever merge.

use std::sync::Arc;

use super::fold::Fold;
use super::windows::Span;
use crate::base::error::{Error, Result};
use crate::stream::job::data::{put_bytes, take_part};
use crate::stream::job::run::{Envelope, Flow, Operator, Outlet, Site, data_key};
use crate::stream::task::{Store, TimeDomain, Timer};

pub(crate) struct Sessions {
    pub gap: i64,
    pub fold: Fold,
    pub gives_updates: bool,
    pub next: Arc<Outlet<Span>>,
}

/// An entry is the tuple of its start, its end and its result so far.
fn read(mut entry: &[u8]) -> Option<(Span, &[u8])> {
    let mut time = || Some(i64::from_be_bytes(take_part(&mut entry)?.try_into().ok()?));
    Some(((time()?, time()?), entry))
}

/// The key's session, and its result so far.
pub(crate) fn open_session(store: &Store<'_>, key: &[u8]) -> Result<Option<(Span, Vec<u8>)>> {
    let parts = |entry: Vec<u8>| {
        let parts = read(&entry).map(|(span, so_far)| (span, so_far.to_vec()));
        parts.ok_or_else(|| Error::corrupt("a session's entry is damaged or from a newer release"))
    };
    store.get(data_key(key))?.map(parts).transpose()
}

impl Operator for Sessions {
    fn record(&self, at: &mut Site<'_, '_>, _: usize, record: &Envelope<'_>, _: &[u8]) -> Flow {
        let (key, end) = (data_key(record.key), record.time + self.gap);
        let stored = at.state()?.0.get(&key)?;
        let open = stored
            .as_deref()
            .map(|entry| read(entry).ok_or_else(|| at.damaged()))
            .transpose()?;
        let start = open.map_or(record.time, |((start, _), _)| start);
        let result = (self.fold.apply)(open.map(|(_, so_far)| so_far), record)?;
        let mut entry = Vec::with_capacity(24 + result.len());
        put_bytes(&mut entry, &start.to_be_bytes());
        put_bytes(&mut entry, &end.to_be_bytes());
        entry.extend_from_slice(&result);
        let (mut store, memory) = at.state()?;
        store.put(key, entry);
        if open.is_none() {
            memory
                .timers
                .set(&mut store, TimeDomain::Event, end, record.key, end);
        }
        match self.gives_updates {
            true => Ok(self
                .next
                .push((start, end), &at.pass(record, &result), at.scope)?),
            false => Ok(()),
        }
    }

    fn timer(&self, at: &mut Site<'_, '_>, timer: &Timer) -> Result<()> {
        let key = data_key(timer.key());
        let entry = at.state()?.0.get(&key)?.unwrap_or_default();
        let ((start, end), result) = read(&entry).ok_or_else(|| at.damaged())?;
        let (mut store, memory) = at.state()?;
        // Moving the timer only now saves two writes for each record.
        if end > timer.time() {
            memory
                .timers
                .set(&mut store, TimeDomain::Event, end, timer.key(), end);
            return Ok(());
        }
        store.delete(key);
        match self.gives_updates {
            true => Ok(()),
            false => self.next.push(
                (start, end),
                &at.result(end - 1, timer.key(), result),
                at.scope,
            ),
        }
    }
}

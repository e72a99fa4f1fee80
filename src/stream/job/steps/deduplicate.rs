//! Dropping repeats. A key's entry is there for as long as its timer.

use std::sync::Arc;

use crate::base::error::Result;
use crate::stream::job::run::{Envelope, Flow, Operator, Outlet, Site, data_key};
use crate::stream::task::{TimeDomain, Timer};

pub(crate) struct Deduplication {
    pub within: i64,
    pub next: Arc<Outlet<()>>,
}

impl Operator for Deduplication {
    fn record(&self, at: &mut Site<'_, '_>, _: usize, record: &Envelope<'_>, _: &[u8]) -> Flow {
        let ((mut store, memory), key) = (at.state()?, data_key(record.key));
        let until = record.time + self.within;
        // In arrival order the timer may not have fired yet, or the record may be the earlier one.
        let first = store
            .get(&key)?
            .and_then(|time| time.try_into().ok())
            .map(i64::from_be_bytes);
        match first {
            Some(first) if first.abs_diff(record.time) <= self.within.unsigned_abs() => {
                return Ok(());
            }
            Some(first) if first > record.time => {}
            _ => {
                if let Some(first) = first {
                    memory.timers.cancel(
                        &mut store,
                        TimeDomain::Event,
                        first + self.within,
                        record.key,
                    );
                }
                store.put(key, record.time.to_be_bytes());
                memory
                    .timers
                    .set(&mut store, TimeDomain::Event, until, record.key, until);
            }
        }
        Ok(self
            .next
            .push((), &at.pass(record, record.value), at.scope)?)
    }

    fn timer(&self, at: &mut Site<'_, '_>, timer: &Timer) -> Result<()> {
        at.state()
            .map(|(mut store, _)| store.delete(data_key(timer.key())))
    }
}

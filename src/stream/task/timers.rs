//! Durable timers: keys in a store, in order of time. No I/O and no clock.

use super::store::{Agenda, Store, StoreKey, TimeDomain, sortable, split_time, store_key};
use crate::base::error::{Error, Result};

/// The first byte of a timer's key.
const SECTIONS: [u8; 2] = [1, 2];
/// At the end of time every timer is due, so one that always sets another would never stop.
const LONGEST_CHAIN: u32 = 1000;

/// A timer that has come due.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timer {
    domain: TimeDomain,
    time: i64,
    key: Vec<u8>,
    /// The event time at which it was set, if what it causes could otherwise go back in time.
    pub(crate) not_before: i64,
}

impl Timer {
    /// Its clock.
    pub fn domain(&self) -> TimeDomain {
        self.domain
    }

    /// The time that it was set for, in epoch milliseconds.
    pub fn time(&self) -> i64 {
        self.time
    }

    /// The key that it was set with.
    pub fn key(&self) -> &[u8] {
        &self.key
    }
}

#[derive(Debug)]
pub(crate) struct Timers {
    agendas: [Agenda; 2],
    /// How many timers in a row have led to the one now firing, since time ended.
    chain: u32,
}

impl Default for Timers {
    fn default() -> Self {
        Self {
            agendas: SECTIONS.map(|section| Agenda::new(section, section)),
            chain: 0,
        }
    }
}

impl Timers {
    /// `now` is the present event time.
    pub fn set(
        &mut self,
        store: &mut Store<'_>,
        domain: TimeDomain,
        time: i64,
        key: &[u8],
        now: i64,
    ) {
        let is_plain = self.chain == 0 && domain == TimeDomain::Event && time >= now;
        let value = match is_plain {
            true => Vec::new(),
            false => [&sortable(now)[..], &self.chain.to_be_bytes()].concat(),
        };
        self.agendas[domain as usize].put(store, &stored_key(domain, time, key), &value);
    }

    pub fn cancel(&mut self, store: &mut Store<'_>, domain: TimeDomain, time: i64, key: &[u8]) {
        self.agendas[domain as usize].delete(store, &stored_key(domain, time, key));
    }

    #[inline]
    pub fn next(&mut self, store: &Store<'_>, domain: TimeDomain) -> Result<Option<i64>> {
        let first = self.agendas[domain as usize].first_key(store)?;
        Ok(first.map(|key| split_time(&key[1..]).0))
    }

    /// Takes the earliest timer. Those from `ended_from` on come after the end of a bounded input.
    pub fn pop(
        &mut self,
        store: &mut Store<'_>,
        domain: TimeDomain,
        ended_from: Option<i64>,
    ) -> Result<Option<Timer>> {
        let Some((key, value)) = self.agendas[domain as usize].pop(store)? else {
            return Ok(None);
        };
        let ((time, key), (not_before, chain)) = (split_time(&key[1..]), split_time(&value));
        let chain = chain.try_into().map_or(0, u32::from_be_bytes);
        if chain >= LONGEST_CHAIN {
            return Err(Error::usage(format!(
                "the input has ended, and the timers of one key have set each other {chain} times \
                 since; stop setting a repeating timer once event time has ended"
            )));
        }
        let has_ended = ended_from.is_some_and(|end| time.max(not_before) >= end);
        self.chain = if has_ended { chain + 1 } else { 0 };
        Ok(Some(Timer {
            domain,
            time,
            key: key.to_vec(),
            not_before,
        }))
    }
}

fn stored_key(domain: TimeDomain, time: i64, key: &[u8]) -> StoreKey {
    store_key(&[&[SECTIONS[domain as usize]], &sortable(time), key])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stream::task::store::LooseStore;

    #[test]
    fn timers_keep_their_bytes() {
        let (mut loose, mut timers) = (LooseStore::default(), Timers::default());
        timers.set(&mut loose.view(), TimeDomain::Event, 5, b"a", 4);
        timers.set(&mut loose.view(), TimeDomain::Wall, -1, b"b", 4);
        assert_eq!(
            loose.in_hex(),
            [
                "01800000000000000561=",
                "027fffffffffffffff62=800000000000000400000000"
            ]
        );
    }

    #[test]
    fn a_timer_that_always_sets_another_is_stopped_only_at_the_end_of_time() {
        let (mut loose, mut timers) = (LooseStore::default(), Timers::default());
        let (store, mut fired) = (&mut loose.view(), 0);
        let error = loop {
            timers.set(store, TimeDomain::Event, fired, b"", fired);
            match timers.pop(
                store,
                TimeDomain::Event,
                (fired >= 5000).then_some(i64::MIN),
            ) {
                Ok(timer) => assert_eq!(timer.unwrap().time(), fired),
                Err(error) => break error,
            }
            fired += 1;
        };
        assert_eq!(fired, 6000);
        assert!(error.to_string().contains("repeating timer"), "{error}");
    }
}

//! Tables: a row for each key, and the stream of their changes.

use std::fmt;

use super::keyed::Keyed;
use super::stream::Stream;
use crate::base::types::Field;
use crate::stream::job::codec::Codec;
use crate::stream::job::data::{Data, to_bytes};
use crate::stream::job::run::Form;
use crate::stream::job::steps::{Fold, Rows, Running};

/// The latest value of each key. A row stays until a tombstone deletes it.
///
/// ```
/// use std::time::Duration;
/// use handover::stream::{Inner, Job, Text};
///
/// let job = Job::new("shipping").idle_timeout(Duration::from_secs(60));
/// let rows = |topic| job.keyed_source(topic, Text, Text).kafka_time(Duration::from_secs(5));
/// let addresses = rows("addresses").table("address-book");
/// rows("orders")
///     .flat_map(|(customer, order)| Some((customer, order?)))
///     .keyed("orders-by-customer")
///     .join_table("addressed", Inner, addresses)
///     .values()
///     .map(|(order, address)| format!("{order} goes to {address}"))
///     .sink("shipments", Text);
/// # handover::stream::TestDriver::new(job).unwrap();
/// ```
#[must_use = "a table does nothing until it is joined or ends in a sink"]
pub struct Table<'j, K, V> {
    pub(super) changes: Keyed<'j, K, Option<V>>,
}

impl<'j, K: Data, V: Data> Stream<'j, (K, Option<V>)> {
    /// Takes each pair as its key's new row, or with `None` as a tombstone. `name` names both the
    /// shuffle and the store. A late change takes effect when it comes.
    pub fn table(self, name: &str) -> Table<'j, K, V> {
        self.keyed(name).table(name)
    }
}

impl<'j, K: Data, V: Data> Keyed<'j, K, Option<V>> {
    /// As [`Stream::table`], with no further shuffle.
    pub fn table(self, name: &str) -> Table<'j, K, V> {
        let mut step = self.declare("table", name, String::new());
        step.readable = Some((Form::Rows, V::kind()));
        Table::new(self.add_step(step, None, Rows))
    }
}

impl<'j, K: Data, V: Data> Keyed<'j, K, V> {
    /// How many values each key has had. `name` names the store.
    pub fn count(self, name: &str) -> Table<'j, K, u64> {
        self.fold(name, Fold::count())
    }

    /// Combines each key's row with each further value.
    pub fn reduce(
        self,
        name: &str,
        f: impl Fn(V, V) -> V + Send + Sync + 'static,
    ) -> Table<'j, K, V> {
        self.fold(name, Fold::reduce(f))
    }

    /// Begins each key's row with `start`, and adds each value to it.
    pub fn aggregate<A: Data>(
        self,
        name: &str,
        start: impl Fn() -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, V) + Send + Sync + 'static,
    ) -> Table<'j, K, A> {
        self.fold(name, Fold::aggregate(start, add))
    }

    fn fold<A: Data>(self, name: &str, fold: Fold) -> Table<'j, K, A> {
        let mut step = self.declare(fold.name, name, String::new());
        step.holds.push(fold.kind.clone());
        step.readable = Some((Form::Rows, fold.kind.clone()));
        Table::new(self.add_step(step, None, |next| Running(fold, next)))
    }
}

impl<'j, K: Data, V: Data> Table<'j, K, V> {
    /// Turns each row into another. It stores nothing.
    pub fn map<U: Data>(self, f: impl Fn(&K, V) -> U + Send + Sync + 'static) -> Table<'j, K, U> {
        Table {
            changes: self.changes.map(move |key, row| row.map(|row| f(key, row))),
        }
    }

    /// Keeps the rows for which `keep` is true. A change to any other becomes a tombstone.
    pub fn filter(self, keep: impl Fn(&K, &V) -> bool + Send + Sync + 'static) -> Self {
        let changes = self.changes.rewrite("filter", move |key, row| {
            let (key, row) = (K::decode(key)?, Option::<V>::decode(row)?);
            to_bytes(&row.filter(|row| keep(&key, row))).map(Some)
        });
        Self { changes }
    }

    /// Each change: the new row, or `None` where one was deleted.
    pub fn changes(self) -> Keyed<'j, K, Option<V>> {
        self.changes
    }

    /// Writes each change to `topic`, with a null value for a deletion. If the topic is missing it is
    /// created compacted.
    pub fn sink(self, topic: &str, keys: impl Codec<Item = K>, values: impl Codec<Item = V>) {
        let rows = self.changes.pairs();
        let keys = rows.encoder(topic, Field::Key, keys);
        let values = rows.encoder(topic, Field::Value, values);
        rows.write(topic, true, move |(key, row), put| {
            let row = row.map(|row| values.encode(&row)).transpose()?;
            put(Some(keys.encode(&key)?), row)
        });
    }

    pub(super) fn new(changes: Stream<'j, ()>) -> Self {
        Self {
            changes: Keyed::new(changes),
        }
    }
}

impl<K, V> Clone for Table<'_, K, V> {
    fn clone(&self) -> Self {
        Self {
            changes: self.changes.clone(),
        }
    }
}

impl<K, V> fmt::Debug for Table<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").finish_non_exhaustive()
    }
}

//! Small tables that every copy holds whole.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::RwLock;

use super::sources::decode_row;
use super::stream::Stream;
use crate::stream::job::codec::Codec;
use crate::stream::job::definition::Job;
use crate::stream::job::run::Global;

/// A topic's latest value for each key, in the memory of every copy, for [`Stream::lookup`].
///
/// It is read to its end before the job starts, and followed from then on unless the job is bounded.
/// So it is outside event time: a lookup sees whatever this copy has read by then.
pub struct GlobalTable<'j, K, V> {
    /// Its place in the graph. Nothing flows here.
    place: Stream<'j, ()>,
    rows: Arc<RwLock<HashMap<K, V>>>,
}

impl Job {
    /// Loads a topic as a [`GlobalTable`]. A null value deletes its key.
    pub fn global_table<K, V>(
        &self,
        topic: &str,
        keys: K,
        values: V,
    ) -> GlobalTable<'_, K::Item, V::Item>
    where
        K: Codec<Item: Eq + Hash + Send + Sync>,
        V: Codec<Item: Send + Sync>,
    {
        let mut graph = self.graph.lock();
        let table = GlobalTable {
            place: Stream::new(
                &self.graph,
                Arc::default(),
                graph.node(format!("global_table {topic}"), &[]),
            ),
            rows: Arc::default(),
        };
        let rows = table.rows.clone();
        graph.globals.push(Global {
            topic: topic.to_owned(),
            apply: Box::new(move |record| {
                match decode_row(&keys, &values, record)? {
                    (key, Some(value)) => rows.write().insert(key, value),
                    (key, None) => rows.write().remove(&key),
                };
                Ok(())
            }),
        });
        table
    }
}

impl<'j, T: 'static> Stream<'j, T> {
    /// Joins each value with the row of a global table that `key_of` names, if there is one. It needs no shuffle.
    pub fn lookup<K, V, U: 'static>(
        self,
        table: &GlobalTable<'j, K, V>,
        key_of: impl Fn(&T) -> K + Send + Sync + 'static,
        join: impl Fn(T, Option<&V>) -> U + Send + Sync + 'static,
    ) -> Stream<'j, U>
    where
        K: Eq + Hash + Send + Sync + 'static,
        V: Send + Sync + 'static,
    {
        let (node, rows) = (
            self.node_with("lookup", &table.place).node,
            table.rows.clone(),
        );
        let mut joined = self.convert("lookup", move |value, record, scope, next| {
            let key = key_of(&value);
            let joined = join(value, rows.read().get(&key));
            Ok(next.push(joined, record, scope)?)
        });
        joined.lineage.node = node;
        joined
    }
}

impl<K, V> fmt::Debug for GlobalTable<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GlobalTable").finish_non_exhaustive()
    }
}

//! Counting, reducing and aggregating, on bytes.

use crate::base::error::BoxError;
use crate::stream::job::data::{Data, to_bytes};
use crate::stream::job::run::Envelope;

type Apply = Box<dyn Fn(Option<&[u8]>, &Envelope<'_>) -> Result<Vec<u8>, BoxError> + Send + Sync>;

pub(crate) struct Fold {
    pub name: &'static str,
    /// Of the result.
    pub kind: String,
    /// It needs neither the values nor their order.
    pub only_counts: bool,
    /// Takes the result so far, if there is one, and the next record.
    pub apply: Apply,
}

impl Fold {
    pub fn count() -> Self {
        Self {
            name: "count",
            kind: u64::kind(),
            only_counts: true,
            apply: Box::new(|count, record| {
                to_bytes(
                    &count
                        .map_or(Ok(0), u64::decode)?
                        .saturating_add(1 + record.repeats),
                )
            }),
        }
    }

    pub fn reduce<V: Data>(f: impl Fn(V, V) -> V + Send + Sync + 'static) -> Self {
        Self {
            name: "reduce",
            kind: V::kind(),
            only_counts: false,
            apply: Box::new(
                move |so_far, record| match (so_far, V::decode(record.value)?) {
                    (Some(so_far), value) => to_bytes(&f(V::decode(so_far)?, value)),
                    (None, _) => Ok(record.value.to_vec()),
                },
            ),
        }
    }

    pub fn aggregate<V: Data, A: Data>(
        start: impl Fn() -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, V) + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: "aggregate",
            kind: A::kind(),
            only_counts: false,
            apply: Box::new(move |so_far, record| {
                let mut result = so_far.map_or_else(|| Ok(start()), A::decode)?;
                add(&mut result, V::decode(record.value)?);
                to_bytes(&result)
            }),
        }
    }
}

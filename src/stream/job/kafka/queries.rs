//! Typed reads of a running job's state.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::stream::job::api::Window;
use crate::stream::job::data::{Data, to_bytes};
use crate::stream::job::ordered::{OrderedKey, stretches};
use crate::stream::job::run::{Blueprint, Contents, DATA, Form, data_key};
use crate::stream::job::steps::{open_session, open_windows};
use crate::stream::task::{Answer, Queries, Store};

/// Reads the rows of a table, a running aggregate or a process step. It comes from
/// [`RunningJob::rows`](super::RunningJob::rows), and may be cloned and used from any thread.
///
/// It sees what the step has committed. With event time, that is every record up to the watermark.
pub struct RowQuery<K, V>(Step, PhantomData<fn(K) -> V>);

/// Reads the windows of a step that have not closed. It comes from
/// [`RunningJob::windows`](super::RunningJob::windows), and may be cloned and used from any thread.
///
/// It sees what the step has committed. A step that takes its records in time order has had those up to
/// the watermark. A final count of tumbling or hopping windows has had all that have come.
pub struct WindowQuery<K, V>(Step, PhantomData<fn(K) -> V>);

#[derive(Clone)]
pub(super) struct Step {
    job: Arc<Blueprint>,
    queries: Queries,
    name: String,
    form: Form,
}

impl Step {
    /// `queries` is asked only once the step is known to fit.
    pub fn find<K: Data, V: Data>(
        job: &Arc<Blueprint>,
        name: &str,
        has_windows: bool,
        queries: impl FnOnce() -> Option<Queries>,
    ) -> Result<Self> {
        let step = job.steps.iter().find(|step| step.name == name);
        let wanted = (K::kind(), V::kind());
        let problem = match step.map(|step| &step.contents) {
            None => "the job has no stateful step of that name".into(),
            Some(None) => "it keeps only what it needs to match or drop records; query a table or an aggregate of its results".into(),
            Some(Some(Contents { form, .. })) if has_windows == matches!(form, Form::Rows) => {
                format!("ask for its `{}` instead", if has_windows { "rows" } else { "windows" })
            }
            Some(Some(Contents { key, value, .. })) if (key, value) != (&wanted.0, &wanted.1) => {
                let (asked_key, asked_value) = wanted;
                format!("it has keys {key} and values {value}, not {asked_key} and {asked_value}")
            }
            Some(Some(Contents { form, .. })) => {
                return Ok(Self {
                    job: job.clone(),
                    queries: queries().ok_or_else(|| Error::closed("job"))?,
                    name: name.to_owned(),
                    form: *form,
                });
            }
        };
        Err(Error::usage(format!(
            "cannot query step `{name}`: {problem}"
        )))
    }

    /// Calls `read` with the key's store and its bytes.
    async fn at<K: Data, T: Send + 'static>(
        &self,
        key: Result<Vec<u8>>,
        read: impl FnOnce(&Store<'_>, &[u8]) -> Result<T> + Send + 'static,
    ) -> Result<Answer<T>> {
        let key = key?;
        let task = self
            .job
            .rules
            .partition_of(0, K::kind() == String::kind(), &key);
        (self
            .queries
            .read(task, &self.name, move |store| read(store, &key)))
        .await
    }
}

fn encoded(key: &impl Data) -> Result<Vec<u8>> {
    to_bytes(key).map_err(|cause| Error::from_application(cause).context("the key of a query"))
}

fn decoded<T: Data>(bytes: &[u8]) -> Result<T> {
    T::decode(bytes).map_err(|cause| {
        Error::from_application(cause).context("a query met state that its type cannot decode")
    })
}

impl<K: Data, V: Data> RowQuery<K, V> {
    pub(super) fn new(step: Step) -> Self {
        Self(step, PhantomData)
    }

    /// The key's row, if it has one.
    ///
    /// # Cancel safety
    /// Cancel safe.
    pub fn get(
        &self,
        key: &K,
    ) -> impl Future<Output = Result<Answer<Option<V>>>> + Send + use<'_, K, V> {
        self.0.at::<K, _>(encoded(key), |store, key| {
            store
                .get(data_key(key))?
                .as_deref()
                .map(decoded)
                .transpose()
        })
    }

    /// How many tasks the keys are spread over: the job's [`partitions`](crate::stream::Job::partitions).
    pub fn tasks(&self) -> i32 {
        self.0.queries.tasks()
    }

    /// One task's first `limit` rows with their keys in `keys`, in order. Keys are spread by their hashes, so a
    /// whole range is the merge of this for each of the [`tasks`](Self::tasks). To go on, start after the last key.
    /// Each row is as of some commit during the call.
    ///
    /// # Cancel safety
    /// Cancel safe.
    pub fn range<R: RangeBounds<K>>(
        &self,
        task: i32,
        keys: R,
        limit: usize,
    ) -> impl Future<Output = Result<Answer<Vec<(K, V)>>>> + Send + use<'_, K, V, R>
    where
        K: OrderedKey,
    {
        let stretches = stretches(DATA, &keys, encoded);
        self.0.queries.read(task, &self.0.name, move |store| {
            let stretches = stretches?.into_iter();
            let entries = stretches.flat_map(|stretch| store.range::<Vec<u8>>(stretch));
            let rows = entries.take(limit).map(|entry| {
                let (key, value) = entry?;
                Ok((decoded(&key[1..])?, decoded(&value)?))
            });
            rows.collect()
        })
    }
}

impl<K: Data, V: Data> WindowQuery<K, V> {
    pub(super) fn new(step: Step) -> Self {
        Self(step, PhantomData)
    }

    /// The key's open windows that start within `starts`, earliest first, with their results so far. Each is as of
    /// some commit during the call. It takes two reads for each such window that any key of the task has.
    ///
    /// # Cancel safety
    /// Cancel safe.
    pub fn get<R: RangeBounds<i64>>(
        &self,
        key: &K,
        starts: R,
    ) -> impl Future<Output = Result<Answer<Vec<Window<K, V>>>>> + Send + use<'_, K, V, R> {
        let starts = (starts.start_bound().cloned(), starts.end_bound().cloned());
        let form = self.0.form;
        self.0.at::<K, _>(encoded(key), move |store, key| {
            let open = match form {
                Form::Windows { size } => open_windows(store, key, size, starts)?,
                _ => Vec::from_iter(open_session(store, key)?),
            };
            let wanted = open
                .into_iter()
                .filter(|((start, _), _)| starts.contains(start));
            let windows = wanted.map(|((start, end), value)| {
                let (key, value) = (decoded(key)?, decoded(&value)?);
                Ok(Window {
                    key,
                    start,
                    end,
                    value,
                })
            });
            windows.collect()
        })
    }
}

macro_rules! handles {
    ($($name:ident),*) => {$(
        impl<K, V> Clone for $name<K, V> {
            fn clone(&self) -> Self {
                Self(self.0.clone(), PhantomData)
            }
        }

        impl<K, V> fmt::Debug for $name<K, V> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.0.name).finish()
            }
        }
    )*};
}

handles!(RowQuery, WindowQuery);

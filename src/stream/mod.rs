//! Typed stream jobs: windows, joins and tables over Kafka topics, exactly once.
//!
//! Start with [`Job`]. Its results are final, in event time, and the same for any interleaving of
//! partitions, any number of copies and any crash. `docs/jobs.md` is the guide.
//!
//! | To | Use |
//! |---|---|
//! | Read and write topics | [`Job::source`], [`Stream::sink`], and a [`Codec`] |
//! | Change values one by one | [`Stream`] |
//! | Keep state by key | [`Keyed`], with [`Windows`] or as a [`Table`] |
//! | Read state from outside | [`RunningJob::rows`], [`RunningJob::windows`] |
//! | Test a job with no broker | [`TestDriver`] |
//! | Describe, reset or delete a job | [`app`] |
//!
//! A job runs on the [`shuffle`] and on [`task`]s, which are there for what it cannot express.

pub mod app;
pub(crate) mod engine;
mod job;
pub mod shuffle;
#[cfg(any(test, feature = "unstable"))]
pub(crate) mod simulation;
pub mod task;
pub(crate) mod transform;

pub use job::{
    BadRecords, Binary, Codec, Data, Flink, GlobalTable, Inner, Job, JobMonitor, JobStats,
    JoinKind, Keyed, Left, OrderedKey, Outer, PerKey, Raw, RowQuery, RunningJob, Stream, Table,
    TestDriver, Text, Trigger, Window, WindowQuery, Windowed, Windows,
};
#[cfg(feature = "json")]
pub use job::{Json, SerdeData};
#[cfg(feature = "unstable")]
pub(crate) use job::{fuzz_envelopes, fuzz_outline};
#[doc(no_inline)]
pub use task::{Answer, MemoryBudget, TimeDomain};

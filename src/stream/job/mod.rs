//! Typed jobs: a description that compiles to one shuffle stage and one set of tasks.

mod api;
mod codec;
mod data;
mod definition;
mod driver;
mod graph;
mod kafka;
mod ordered;
mod run;
mod stats;
mod steps;

pub use api::{
    GlobalTable, Inner, JoinKind, Keyed, Left, Outer, PerKey, Stream, Table, Trigger, Window,
    Windowed, Windows,
};
#[cfg(feature = "json")]
pub use codec::Json;
pub use codec::{Binary, Codec, Flink, Raw, Text};
pub use data::Data;
#[cfg(feature = "json")]
pub use data::SerdeData;
pub use definition::Job;
pub use driver::TestDriver;
pub(crate) use kafka::StoredOutline;
pub use kafka::{RowQuery, RunningJob, WindowQuery};
pub use ordered::OrderedKey;
pub use run::BadRecords;
pub use stats::{JobMonitor, JobStats};
#[cfg(feature = "unstable")]
pub(crate) use {kafka::fuzz_outline, run::fuzz_envelopes};

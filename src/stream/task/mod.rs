//! Stateful tasks that survive rebalances.
//!
//! There is one task for each partition number of the input. You write its [`Processor`]; [`Tasks`]
//! runs those that the group assigns, and commits their input offsets, stores and output together.
//! A rebalance opens and restores nothing, so it costs the same whatever the size of the state.

mod builder;
mod context;
mod inputs;
mod lifecycle;
mod monitor;
mod plain;
mod processor;
mod runner;
mod shell;
mod store;
mod tasks;

pub use builder::TasksBuilder;
pub use context::Context;
pub use monitor::{Monitor, TaskStats};
pub use processor::{Input, Processor};
#[cfg(feature = "disk-store")]
pub use store::OnDisk;
pub use store::{Changes, Engine, Entry, InMemory, Location, Scan, Storage, Store};
pub use tasks::Tasks;
#[cfg(feature = "unstable")]
pub(crate) use {plain::SavedTime, store::Mark};

//! Stateful tasks that survive rebalances.
//!
//! There is one task for each partition number of the input. You write its [`Processor`]; [`Tasks`]
//! runs those that the group assigns, and commits their input offsets, stores and output together.
//! A rebalance opens and restores nothing, so it costs the same whatever the size of the state.

mod builder;
mod calls;
mod context;
mod handler;
mod inputs;
mod lifecycle;
mod monitor;
mod plain;
mod processor;
mod queries;
mod runner;
mod shell;
mod shuffles;
mod standbys;
mod store;
mod tasks;
mod timers;

pub use builder::TasksBuilder;
pub(crate) use builder::check_name;
pub use context::Context;
pub(crate) use handler::{Handler, Handling};
pub(crate) use inputs::Unit;
pub use monitor::{Monitor, TaskStats};
pub(crate) use plain::SavedTime;
pub use processor::{Input, Processor};
pub use queries::{Answer, Queries};
#[cfg(feature = "unstable")]
pub(crate) use store::Mark;
#[cfg(feature = "disk-store")]
pub use store::OnDisk;
pub(crate) use store::{Agenda, LooseStore, StoreKey, sortable, split_time, store_key};
pub use store::{
    Changes, Engine, Entry, InMemory, Location, MemoryBudget, Scan, Storage, Store, TimeDomain,
};
pub use tasks::Tasks;
pub use timers::Timer;
pub(crate) use timers::Timers;

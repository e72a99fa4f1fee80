//! Key-value stores, each a committed prefix of its changelog with the uncommitted writes on top.

mod agenda;
mod budget;
mod changelog;
mod changes;
mod directory;
#[cfg(feature = "disk-store")]
mod disk;
mod engine;
mod expiry;
#[cfg(feature = "disk-store")]
mod keeper;
mod map;
mod mark;
mod order;
mod query;
mod restore;
mod shelf;
mod slots;
mod view;

pub(crate) use agenda::Agenda;
pub use budget::MemoryBudget;
pub(super) use budget::Uncommitted;
pub(super) use changelog::{StorePlan, StoreSetup, StoreSpec, Use};
pub use changes::Changes;
pub(super) use directory::{Released, StateDir};
#[cfg(feature = "disk-store")]
pub use disk::OnDisk;
pub use engine::{Engine, Entry, InMemory, Location, Storage};
pub use expiry::TimeDomain;
pub(super) use expiry::{Expiry, sweep};
#[cfg(feature = "unstable")]
pub(crate) use mark::Mark;
pub(crate) use order::{StoreKey, sortable, split_time, store_key};
pub(super) use slots::{Heft, Moment, Stores};
pub(crate) use view::LooseStore;
pub use view::{Scan, Store};

//! Key-value stores, each a committed prefix of its changelog with the uncommitted writes on top.

mod changelog;
mod directory;
#[cfg(feature = "disk-store")]
mod disk;
mod engine;
mod mark;
mod restore;
mod slots;
mod view;

pub(super) use changelog::{StorePlan, StoreSetup};
pub(super) use directory::{Released, StateDir};
#[cfg(feature = "disk-store")]
pub use disk::OnDisk;
pub use engine::{Changes, Engine, Entry, InMemory, Location, Storage};
#[cfg(feature = "unstable")]
pub(crate) use mark::Mark;
pub(super) use slots::Stores;
pub use view::{Scan, Store};

//! A source for stream processors: partition discovery, split readers and snapshots.
//!
//! One [`Enumerator`] finds partitions and gives each, as a [`Split`], to one [`SplitReader`]. No consumer
//! group is joined: progress lives in a [`Snapshot`], which the application stores with its own state.
//! [`Source`] wires the two sides together in one process; an engine can carry [`SplitUpdate`]s itself.

mod builder;
mod discovery;
mod enumerator;
mod ledger;
mod reader;
mod ready;
mod snapshot;
mod split;
mod subscription;

pub use builder::SourceBuilder;
pub use enumerator::Enumerator;
pub use ledger::EnumeratorEvent;
#[cfg(feature = "unstable")]
pub(crate) use ledger::{Ledger, Listing, SourceSettings, Work};
pub use reader::SplitReader;
pub use ready::Source;
pub use snapshot::{ReaderSnapshot, Snapshot};
pub use split::{Split, SplitUpdate};
pub use subscription::{Offsets, Subscription};

//! A source for stream processors: partition discovery, split readers and snapshots.

mod ledger;
mod snapshot;
mod split;
mod subscription;

pub use ledger::EnumeratorEvent;
pub(crate) use ledger::{Ledger, Listing, Plan, Work};
pub use snapshot::{ReaderSnapshot, Snapshot};
pub use split::{Split, SplitUpdate};
pub use subscription::{Offsets, Subscription};

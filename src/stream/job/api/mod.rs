//! The types that describe a job. Each call adds to its graph, and nothing runs yet.

mod global;
mod joins;
mod keyed;
mod process;
mod sinks;
mod sources;
mod stream;
mod table;
mod windows;

pub use global::GlobalTable;
pub use joins::{Inner, JoinKind, Left, Outer};
pub use keyed::Keyed;
pub use process::{PerKey, Trigger};
pub use stream::Stream;
pub use table::Table;
pub use windows::{Window, Windowed, Windows};

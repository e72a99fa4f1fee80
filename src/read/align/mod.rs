//! Event-time alignment: keeps fast partitions from running far ahead of slow ones.
//!
//! Give clones of one [`Aligner`] to the builders of the readers that should keep pace.

mod aligner;
mod board;
mod builder;
mod peers;
mod report;
mod table;

pub use aligner::{Aligner, Laggard};
pub(crate) use board::Board;
pub use builder::AlignerBuilder;
#[cfg(feature = "unstable")]
pub(crate) use report::Report;
pub(crate) use report::Standing;
pub(crate) use table::Seat;

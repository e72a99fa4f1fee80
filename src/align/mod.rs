//! Event-time alignment: keeps fast partitions from running far ahead of slow ones.
//!
//! Give clones of one [`Aligner`] to the builders of the readers that should keep pace.

mod aligner;
mod peers;
mod report;
mod table;

pub use aligner::{Aligner, Laggard};
pub(crate) use report::Report;

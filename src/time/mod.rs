//! Event time without I/O: watermarks, idleness, and which partitions are too far ahead.

mod frontier;
mod gate;

pub use frontier::{Activity, TimeProgress};
pub(crate) use frontier::{END_OF_TIME, Frontier, NO_WATERMARK, Signal};
pub(crate) use gate::Gate;

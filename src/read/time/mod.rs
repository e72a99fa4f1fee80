//! Event time: where it comes from, per-partition watermarks, and idleness.
//!
//! Give an [`EventTime`] to a reader's builder. Its `poll` then also returns watermarks, and
//! [`Batch::timed`](crate::Batch::timed) pairs each record with its time.

mod claim;
mod frontier;
mod gate;
mod settings;
mod tracker;

pub use crate::protocol::record::RecordTime;
pub use frontier::{Activity, TimeProgress};
pub(crate) use frontier::{END_OF_TIME, Frontier, NO_WATERMARK, Signal};
pub(crate) use gate::Gate;
pub use settings::EventTime;
pub(crate) use settings::{ceiling, millis};
pub(crate) use tracker::{Quiet, Tracker};

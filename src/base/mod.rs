//! What every layer uses: errors, plain values, clocks, the I/O thread and the handover.

pub(crate) mod clock;
pub(crate) mod error;
pub(crate) mod health;
pub(crate) mod pattern;
pub(crate) mod placement;
pub(crate) mod room;
pub(crate) mod runtime;
pub(crate) mod stats;
pub(crate) mod stored;
pub mod sync;
pub(crate) mod types;

//! The [`Handover`]: a lock-free single slot between one producer and one consumer.
//!
//! The fetch loop passes its records to the application through one. It is public because the same
//! shape fits any stage that should work one item ahead of the next stage and no further.

mod handover;
mod shim;
#[cfg(test)]
mod tests;

pub use handover::{Ended, Handover, ProducerWaker, Receiver, Refusal, Refused, Sender};
pub(crate) use shim::block_on;

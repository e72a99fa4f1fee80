//! A two-phase sink, for engines that take checkpoints.
//!
//! Each of the engine's writers has a [`Sink`]. At a checkpoint it [prepares](Sink::prepare) what it
//! has written, and the engine stores the [`Prepared`] token with its own state. Once the checkpoint
//! is complete the token is [committed](Sink::commit). After a crash, [`SinkBuilder::restore`]
//! commits what the checkpoint holds and aborts the rest.

mod builder;
mod ending;
mod recovery;
mod share;
mod writing;

pub use super::prepared::Prepared;
pub use builder::SinkBuilder;
pub use writing::Sink;

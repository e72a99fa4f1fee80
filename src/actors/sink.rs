//! A two-phase sink, for engines that take checkpoints.
//!
//! Each of the engine's writers has a [`Sink`]. At a checkpoint it [prepares](Sink::prepare) what it
//! has written, and the engine stores the [`Prepared`] token with its own state. Once the checkpoint
//! is complete the token is [committed](Sink::commit). After a crash, [`SinkBuilder::restore`]
//! commits what the checkpoint holds and aborts the rest.

pub use super::produce::{Prepared, Sink, SinkBuilder};

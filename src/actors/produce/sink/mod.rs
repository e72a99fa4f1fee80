//! The two-phase sink, on top of a producer whose session draws on a pool of ids.

mod builder;
mod ending;
mod recovery;
mod share;
mod writing;

pub use builder::SinkBuilder;
pub use writing::Sink;

//! The commit engine, and the transformer, the shuffle and the tasks that run on it.

pub(crate) mod engine;
pub mod shuffle;
#[cfg(test)]
mod simulation;
pub mod task;
pub(crate) mod transform;

//! The commit engine, and the transformer, the shuffle and the tasks that run on it.

pub mod shuffle;
pub mod task;
pub(crate) mod transform;

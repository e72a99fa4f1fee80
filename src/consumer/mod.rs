//! The consumers.

mod assigned;
mod events;

pub use assigned::{Consumer, ConsumerBuilder};
pub use events::Events;

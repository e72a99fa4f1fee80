//! The fetch loop. A driver on the I/O thread fetches ahead and hands chunks of wire bytes through
//! one slot to a [`Reader`] on the caller's thread, which alone owns the position.

mod budget;
mod codes;
mod confirm;
mod cursor;
mod driver;
mod event;
mod events;
mod gauge;
mod locate;
mod message;
mod partition;
mod planner;
mod reader;
mod replay;
mod request;
mod session;
mod setters;
mod survey;
#[cfg(test)]
mod tests;
mod wakeup;

pub(crate) use budget::{Budget, Credit};
pub use event::{Event, ResetCause};
pub use events::Events;
pub(crate) use gauge::END_HOLDS_FOR;
pub(crate) use locate::{locate, resolve};
pub(crate) use message::Assignment;
pub(crate) use partition::Hold;
pub(crate) use reader::Reader;
pub(crate) use replay::Replay;
pub(crate) use setters::fetch_setters;
pub use wakeup::WakeupHandle;

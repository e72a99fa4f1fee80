//! Membership of a share group (KIP-932), whose brokers lock records to one member at a time.
//!
//! ```text
//! application --- ShareReader, Acquired --- Shared (Locks, Appetite) --- driver --- a Session for each broker
//!                                                                          |
//!                                                                      membership
//! ```
//!
//! Every fetch uses up one of a record's few delivery attempts, whether or not the application ever
//! sees it. So nothing is fetched ahead: the driver asks only while a poll is waiting.

mod acquired;
mod appetite;
mod driver;
mod line;
mod locks;
mod membership;
mod reader;
mod session;
mod shared;
#[cfg(test)]
mod tests;

pub(crate) use acquired::Lock;
pub use acquired::{Acquired, Verdict};
pub use reader::ShareEvent;
pub(crate) use reader::{Load, ShareReader};
pub(crate) use shared::ShareProfile;

//! Membership of a consumer group, under the classic protocol or KIP-848.
//!
//! ```text
//! application --- Member --- driver --- Machine (classic or KIP-848) --- Holdings
//!                   |           |
//!                   +-- CommitQueue, and one Tenure for each partition held
//! ```

mod ack;
mod assignor;
mod classic;
mod commit;
mod driver;
mod exchange;
mod finished;
mod handoff;
mod holdings;
mod kip848;
mod machine;
mod member;
mod placement;
mod renewal;
mod shape;
mod shared;
mod tenure;
#[cfg(test)]
mod tests;
mod topics;
mod unacked;

pub use ack::Ack;
#[cfg(feature = "unstable")]
pub(crate) use assignor::{Candidate, Layout};
pub(crate) use commit::{Offsets, due, not_assigned};
pub(crate) use finished::Finished;
pub(crate) use holdings::{Notice, Tenures};
pub(crate) use machine::Profile;
pub(crate) use member::{Member, Pulse, Queued};
pub(crate) use placement::{Mailbox, Warmth};
#[cfg(feature = "unstable")]
pub(crate) use placement::{Placement, Report};
pub(crate) use tenure::Tenure;
pub(crate) use topics::{Outset, TopicWatch, Topics};
pub(crate) use unacked::Unacked;

/// A name that no other member anywhere has.
pub(crate) fn unique_id() -> String {
    // Not `fastrand`, which an application may seed.
    uuid::Uuid::new_v4().simple().to_string()
}

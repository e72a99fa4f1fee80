//! Membership of a consumer group, under the classic protocol or KIP-848.
//!
//! ```text
//! application --- Member --- driver --- Machine (classic or KIP-848) --- Holdings
//!                   |           |
//!                   +-- CommitQueue, and one Tenure for each partition held
//! ```

mod assignor;
mod classic;
mod commit;
mod driver;
mod exchange;
mod holdings;
mod kip848;
mod machine;
mod member;
mod shape;
mod shared;
mod tenure;
#[cfg(test)]
mod tests;
mod topics;

#[cfg(feature = "unstable")]
pub(crate) use assignor::{Candidate, Counts};
pub(crate) use commit::{Offsets, not_assigned, uncommitted};
pub(crate) use holdings::{Notice, Tenures};
pub(crate) use machine::Profile;
pub(crate) use member::{Member, Pulse};
pub use tenure::Ack;
pub(crate) use tenure::Tenure;
pub(crate) use topics::Topics;

/// A name that no other member anywhere has.
pub(crate) fn unique_id() -> String {
    // Not `fastrand`, which an application may seed.
    uuid::Uuid::new_v4().simple().to_string()
}

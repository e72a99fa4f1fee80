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
mod tenure;
#[cfg(test)]
mod tests;
mod topics;

#[cfg(feature = "unstable")]
pub(crate) use assignor::{Candidate, Counts};
pub(crate) use commit::{Offsets, not_assigned, uncommitted};
pub(crate) use holdings::{Notice, Tenures};
pub(crate) use machine::Profile;
pub(crate) use member::Member;
pub use tenure::Ack;
pub(crate) use tenure::Tenure;
pub(crate) use topics::Topics;

/// A name that no other member anywhere has.
pub(crate) fn unique_id() -> String {
    use std::hash::BuildHasher;

    // Unlike `fastrand`, which an application may seed, these keys come from the operating system.
    let keys = std::hash::RandomState::new();
    format!("{:016x}{:016x}", keys.hash_one(0), keys.hash_one(1))
}

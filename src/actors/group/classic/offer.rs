//! Which assignors a member offers, and whether it keeps its partitions while it joins.
//!
//! A member follows the assignor that its group last chose, so a group turns cooperative by itself.
//! The danger is the way back. The choice is made only once everybody has joined, and another
//! client's leader, given an eager assignor, hands out partitions that are still being read. So:
//!
//! | The member | Offers |
//! |---|---|
//! | holds nothing | everything |
//! | holds partitions beside another client, which may lead or outvote it | only cooperative assignors; if that is refused it lets go |
//! | holds partitions among this crate's members | everything, so that other clients can come back; our leader withholds what is held |
//!
//! In the last case a newcomer could still take over from a leader that goes in the same rebalance.
//! So a follower first makes a trial, and lets go if somebody needs an eager assignor. If such a
//! leader does choose one after all, the partitions are lost at once.

use crate::config::Assignor;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Offer {
    #[default]
    Everything,
    Cooperative,
    /// Cooperative, under an instance id that nobody has. The broker checks the assignors before the
    /// id and refuses either way, so its error answers the question and changes nothing.
    Trial,
}

impl Offer {
    pub fn includes(self, assignor: Assignor) -> bool {
        self == Self::Everything || assignor.is_cooperative()
    }
}

/// What a member knows of its group from the last rebalance.
#[derive(Default)]
pub(super) struct Standing {
    /// `None` if the next one is not known to be cooperative.
    pub assignor: Option<Assignor>,
    /// The last offer made.
    pub offer: Offer,
    leader: String,
    /// Whether the leader is known to be this crate's.
    leader_is_ours: bool,
    /// Whether every member is.
    among_ours: bool,
}

impl Standing {
    pub fn is_cooperative(&self) -> bool {
        self.assignor.is_some_and(Assignor::is_cooperative)
    }

    pub fn next_offer(&self, assignors: &[Assignor], holding: bool, member_id: &str) -> Offer {
        if !holding || assignors.iter().all(|a| a.is_cooperative()) {
            Offer::Everything
        } else if !self.among_ours {
            Offer::Cooperative
        } else if self.leader == member_id {
            Offer::Everything
        } else {
            Offer::Trial
        }
    }

    pub fn handle_join(&mut self, assignor: Assignor, leader: &str, member_id: &str) {
        self.leader_is_ours = leader == member_id || (self.leader_is_ours && leader == self.leader);
        (self.assignor, self.leader) = (Some(assignor), leader.to_owned());
        self.among_ours = false;
    }

    /// True if the member should join once more, since its last offer shuts eager members out needlessly.
    pub fn handle_share(&mut self, vouched: bool) -> bool {
        self.leader_is_ours |= vouched;
        self.among_ours = vouched && self.is_cooperative();
        self.among_ours && self.offer == Offer::Cooperative
    }

    /// Whether what the member held while it joined may have been given to another.
    pub fn is_exposed(&self) -> bool {
        !self.is_cooperative() && !self.leader_is_ours
    }
}

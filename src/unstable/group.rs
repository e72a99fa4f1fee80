//! What other members of a group write.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::actors::group::{Candidate, Layout, Placement, Report};
use crate::config::Assignor::{CoPartitioned, CooperativeSticky, Range, RoundRobin, Sticky};
use crate::protocol::wire::member::{
    Claim, MemberSubscription, decode_assignment, encode_assignment,
};

/// Parses `data` in every way that a member does. Panics if what parses does not survive a round
/// trip, or if a leader given this subscription hands one partition to two members.
pub fn member_metadata(data: &[u8]) {
    if let Ok(share) = decode_assignment(data) {
        assert_eq!(
            decode_assignment(&encode_assignment(
                &share.partitions,
                share.vouched,
                &share.data
            ))
            .ok(),
            Some(share)
        );
    }
    if let Some(report) = Report::decode(data) {
        assert_eq!(Report::decode(&report.encode()), Some(report));
    }
    let placement = Placement::decode(data);
    assert_eq!(Placement::decode(&placement.encode()), placement);
    if let Some(claim) = Claim::decode(data) {
        assert_eq!(Claim::decode(&claim.encode()), Some(claim));
    }
    let Ok(theirs) = MemberSubscription::decode(data) else {
        return;
    };
    assert_eq!(
        MemberSubscription::decode(&theirs.encode()).ok().as_ref(),
        Some(&theirs)
    );

    let local: BTreeSet<_> = theirs.rack.as_deref().map(Arc::from).into_iter().collect();
    let partitions =
        (1..5).map(|count| [vec![BTreeSet::new(); count], vec![local.clone()]].concat());
    let layout: Layout = theirs.topics.iter().cloned().zip(partitions).collect();
    let ours = MemberSubscription {
        user_data: None,
        generation: 1,
        ..theirs.clone()
    };
    let members = [("theirs", theirs), ("ours", ours)].map(|(id, subscription)| Candidate {
        member_id: id.into(),
        instance_id: None,
        subscription,
    });
    for assignor in [Range, RoundRobin, Sticky, CooperativeSticky, CoPartitioned] {
        let shares = assignor.assign(&members, &layout).0;
        assert!(shares[0].is_disjoint(&shares[1]));
    }
}

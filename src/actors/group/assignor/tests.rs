mod racks;
mod warmth;

use super::*;

const ALL: [Assignor; 5] = [
    Assignor::Range,
    Assignor::RoundRobin,
    Assignor::Sticky,
    Assignor::CooperativeSticky,
    Assignor::CoPartitioned,
];

fn member(id: usize, topics: &[&str]) -> Candidate {
    Candidate {
        member_id: format!("m{id:03}"),
        instance_id: None,
        subscription: MemberSubscription {
            topics: topics.iter().map(|topic| Arc::from(*topic)).collect(),
            user_data: None,
            owned: Partitions::new(),
            generation: NO_GENERATION,
            rack: None,
        },
    }
}

fn counts(topics: &[(&str, i32)]) -> Layout {
    topics
        .iter()
        .map(|(name, n)| (Arc::from(*name), vec![Racks::new(); *n as usize]))
        .collect()
}

fn shown(shares: &[Partitions]) -> String {
    format!("{shares:?}")
}

fn hold(assignor: Assignor, member: &mut Candidate, partitions: Partitions, generation: i32) {
    let claim = Claim {
        partitions,
        generation,
    };
    member.subscription.user_data = assignor.user_data(&claim, false, Vec::new());
    member.subscription.generation = generation;
    member.subscription.owned = claim.partitions;
}

/// Rebalances until nobody has to give anything up, checking each round. Returns the rounds taken.
fn settle(assignor: Assignor, members: &mut [Candidate], counts: &Layout) -> i32 {
    for round in 1..10 {
        let shares = assignor.assign(members, counts).0;
        let mut revoked = false;
        for (index, share) in shares.iter().enumerate() {
            for (other, member) in members.iter().enumerate() {
                let taken = other != index && !share.is_disjoint(&member.subscription.owned);
                assert!(
                    !(taken && assignor.is_cooperative()),
                    "taken from its holder"
                );
            }
            revoked |= !members[index].subscription.owned.is_subset(share);
        }
        for (member, share) in members.iter_mut().zip(shares) {
            hold(assignor, member, share, round);
        }
        if !(revoked && assignor.is_cooperative()) {
            return round;
        }
    }
    panic!("{assignor:?} never settled");
}

#[test]
fn range_and_round_robin_deal_as_kafka_documents() {
    let members = [member(1, &["a", "b"]), member(0, &["a", "b"])];
    let counts = counts(&[("a", 3), ("b", 3)]);
    assert_eq!(
        shown(&Assignor::Range.assign(&members, &counts).0),
        "[{a-2, b-2}, {a-0, a-1, b-0, b-1}]"
    );
    assert_eq!(
        shown(&Assignor::RoundRobin.assign(&members, &counts).0),
        "[{a-1, b-0, b-2}, {a-0, a-2, b-1}]"
    );
}

#[test]
fn static_members_are_dealt_to_by_instance_id() {
    let mut members = [member(0, &["a"]), member(1, &["a"])];
    members[0].instance_id = Some("z".into());
    members[1].instance_id = Some("y".into());
    assert_eq!(
        shown(&Assignor::Range.assign(&members, &counts(&[("a", 2)])).0),
        "[{a-1}, {a-0}]"
    );
}

#[test]
fn the_newest_claim_wins_and_a_tie_leaves_the_partition_free_for_a_round() {
    let assignor = Assignor::CooperativeSticky;
    for (generations, expected) in [
        ([3, 5], "[{}, {a-0}]"),
        ([5, 3], "[{a-0}, {}]"),
        ([5, 5], "[{}, {}]"),
    ] {
        let mut members = [member(0, &["a"]), member(1, &["a"])];
        for (member, generation) in members.iter_mut().zip(generations) {
            hold(
                assignor,
                member,
                [TopicPartition::new("a", 0)].into(),
                generation,
            );
        }
        assert_eq!(
            shown(&assignor.assign(&members, &counts(&[("a", 1)])).0),
            expected
        );
    }
}

#[test]
fn every_partition_ends_with_one_subscriber_whatever_the_subscriptions() {
    let mut rng = fastrand::Rng::with_seed(1);
    for assignor in ALL.repeat(40) {
        let counts = counts(&["a", "b", "c"].map(|name| (name, rng.i32(1..12))));
        let mut members = Vec::new();
        for id in 0..6 {
            if members.len() > 1 && rng.u8(..3) == 0 {
                members.swap_remove(rng.usize(..members.len()));
            }
            let topics = ["a", "b", "c", "missing"]
                .into_iter()
                .filter(|_| rng.u8(..4) > 0);
            members.push(member(id, &topics.collect::<Vec<_>>()));
            settle(assignor, &mut members, &counts);
            for (name, count) in &counts {
                let reads = |m: &&Candidate| m.subscription.topics.contains(name);
                for partition in
                    (0..count.len() as i32).map(|n| TopicPartition::new(name.clone(), n))
                {
                    let owners = members
                        .iter()
                        .filter(|m| m.subscription.owned.contains(&partition));
                    assert!(owners.clone().all(|m| reads(&m)));
                    assert_eq!(owners.count(), members.iter().filter(reads).count().min(1));
                }
            }
        }
    }
}

#[test]
fn sticky_shares_are_even_and_only_the_newcomers_share_moves() {
    let mut rng = fastrand::Rng::with_seed(2);
    for assignor in [Assignor::Sticky, Assignor::CooperativeSticky].repeat(30) {
        let counts = counts(&[("a", rng.i32(1..30)), ("b", rng.i32(1..30))]);
        let total = counts.values().map(Vec::len).sum::<usize>();
        let mut members: Vec<Candidate> = Vec::new();
        for id in 0..7 {
            let before = members.clone();
            members.push(member(id, &["a", "b"]));
            assert!(settle(assignor, &mut members, &counts) <= 2);
            let fair = total / members.len();
            assert!(
                members
                    .iter()
                    .all(|m| (fair..=fair + 1).contains(&m.subscription.owned.len()))
            );
            for (old, new) in before.iter().zip(&members) {
                assert!(new.subscription.owned.is_subset(&old.subscription.owned));
            }
        }
    }
}

#[test]
fn co_partitioned_topics_stay_together_in_every_round() {
    let mut rng = fastrand::Rng::with_seed(3);
    let assignor = Assignor::CoPartitioned;
    for _ in 0..40 {
        let count = rng.i32(1..20);
        let counts = counts(&[("a", count), ("b", count)]);
        let mut members = Vec::new();
        for id in 0..8 {
            if members.len() > 1 && rng.bool() {
                members.swap_remove(rng.usize(..members.len()));
            }
            members.push(member(id, &["a", "b"]));
            for share in assignor.assign(&members, &counts).0 {
                for partition in &share {
                    let whole = ["a", "b"].map(|t| TopicPartition::new(t, partition.partition()));
                    assert!(whole.iter().all(|sibling| share.contains(sibling)));
                }
            }
            assert!(settle(assignor, &mut members, &counts) <= 2);
            let fair = count as usize / members.len();
            let even =
                |m: &Candidate| (fair..=fair + 1).contains(&(m.subscription.owned.len() / 2));
            assert!(members.iter().all(even));
        }
    }
}

#[test]
fn sticky_shares_spread_each_topic() {
    let (assignor, counts) = (Assignor::CooperativeSticky, counts(&[("a", 4), ("b", 2)]));
    let mut members = vec![member(0, &["a", "b"])];
    settle(assignor, &mut members, &counts);
    members.push(member(1, &["a", "b"]));
    settle(assignor, &mut members, &counts);
    assert_eq!(
        shown(&assignor.assign(&members, &counts).0),
        "[{a-0, a-1, b-0}, {a-2, a-3, b-1}]"
    );
    let fresh = [member(0, &["a", "b"]), member(1, &["a", "b"])];
    assert_eq!(
        shown(&assignor.assign(&fresh, &counts).0),
        "[{a-0, a-2, b-0}, {a-1, a-3, b-1}]"
    );
}

//! Seeded checks of rack-aware shares, against every possible assignment.

use super::*;

const RACKS: [&str; 4] = ["r0", "r1", "r2", "r3"];
const TOPICS: [&str; 2] = ["a", "b"];

fn layout(rng: &mut fastrand::Rng, counts: [usize; 2]) -> Layout {
    let mut racks = || {
        (0..rng.usize(..3))
            .map(|_| RACKS[rng.usize(..3)].into())
            .collect()
    };
    let mut topic =
        |(name, count): (&str, usize)| (name.into(), (0..count).map(|_| racks()).collect());
    TOPICS.into_iter().zip(counts).map(&mut topic).collect()
}

/// Some have no rack, and some one without brokers. The first reads everything.
fn members(rng: &mut fastrand::Rng, count: usize, alike: bool) -> Vec<Candidate> {
    let one = |id| {
        let topics = TOPICS
            .into_iter()
            .filter(|_| alike || id == 0 || rng.bool());
        let mut member = member(id, &topics.collect::<Vec<_>>());
        member.subscription.rack = RACKS.get(rng.usize(..5)).map(|rack| rack.to_string());
        member
    };
    (0..count).map(one).collect()
}

fn partitions(layout: &Layout) -> Vec<TopicPartition> {
    let each = layout.iter().flat_map(|(name, racks)| {
        (0..racks.len() as i32).map(|number| TopicPartition::new(name.clone(), number))
    });
    each.collect()
}

fn is_local(layout: &Layout, partition: &TopicPartition, member: &Candidate) -> bool {
    let racks = &layout[partition.topic()][partition.partition() as usize];
    (member.subscription.rack.as_deref()).is_some_and(|rack| racks.contains(rack))
}

/// Lower is better: unevenness, then remote partitions, then those that move.
fn score(layout: &Layout, members: &[Candidate], shares: &[Partitions]) -> [usize; 3] {
    let mut score = [0; 3];
    for (member, share) in members.iter().zip(shares) {
        score[0] += share.len().pow(2);
        score[1] += share
            .iter()
            .filter(|p| !is_local(layout, p, member))
            .count();
        score[2] += share.difference(&member.subscription.owned).count();
    }
    score
}

fn every_assignment(layout: &Layout, members: &[Candidate]) -> Vec<Vec<Partitions>> {
    let mut all = vec![vec![Partitions::new(); members.len()]];
    for partition in partitions(layout) {
        let reads = |index: &usize| {
            members[*index]
                .subscription
                .topics
                .contains(partition.topic())
        };
        let give = |(shares, index): (&Vec<Partitions>, usize)| {
            let mut shares = shares.clone();
            shares[index].insert(partition.clone());
            shares
        };
        let choices = all
            .iter()
            .flat_map(|s| (0..members.len()).filter(reads).map(move |i| (s, i)));
        all = choices.map(give).collect();
    }
    all
}

fn owned(members: &[Candidate]) -> Vec<Partitions> {
    members
        .iter()
        .map(|m| m.subscription.owned.clone())
        .collect()
}

#[test]
fn sticky_shares_are_the_best_there_are_for_balance_then_locality_then_movement() {
    let mut rng = fastrand::Rng::with_seed(4);
    for assignor in [Assignor::Sticky, Assignor::CooperativeSticky].repeat(60) {
        let (counts, alike) = ([rng.usize(1..4), rng.usize(1..4)], rng.bool());
        let (layout, mut members) = (layout(&mut rng, counts), members(&mut rng, 3, alike));
        let all = every_assignment(&layout, &members);
        for (member, share) in members.iter_mut().zip(all[rng.usize(..all.len())].clone()) {
            hold(
                assignor,
                member,
                share.into_iter().filter(|_| rng.u8(..4) > 0).collect(),
                0,
            );
        }
        let before = members.clone();
        assert!(settle(assignor, &mut members, &layout) <= 2);
        let shares = owned(&members);
        assert!(all.contains(&shares));
        let best = all.iter().map(|other| score(&layout, &before, other)).min();
        assert_eq!(Some(score(&layout, &before, &shares)), best);
    }
}

#[test]
fn range_keeps_equal_numbers_together_and_is_as_local_as_that_allows() {
    let mut rng = fastrand::Rng::with_seed(5);
    let together = |shares: &&Vec<Partitions>| {
        let siblings = |p: &TopicPartition| TOPICS.map(|t| TopicPartition::new(t, p.partition()));
        (shares.iter()).all(|share| share.iter().flat_map(siblings).all(|p| share.contains(&p)))
    };
    for assignor in [Assignor::Range, Assignor::CoPartitioned].repeat(30) {
        let count = rng.usize(1..5);
        let (layout, members) = (layout(&mut rng, [count; 2]), members(&mut rng, 2, true));
        let shares = assignor.assign(&members, &layout).0;
        assert!(together(&&shares));
        let all = every_assignment(&layout, &members);
        let best = all
            .iter()
            .filter(together)
            .map(|s| score(&layout, &members, s))
            .min();
        assert_eq!(Some(score(&layout, &members, &shares)), best);
    }
}

#[test]
fn racks_change_nothing_when_each_has_every_partition() {
    let everywhere: Racks = RACKS.map(Arc::from).into();
    let layout = |racks: &Racks| {
        TOPICS
            .map(|name| (name.into(), vec![racks.clone(); 7]))
            .into()
    };
    let mut members: Vec<_> = (0..4).map(|id| member(id, &TOPICS)).collect();
    let blind = Assignor::Range.assign(&members, &layout(&Racks::new())).0;
    for (member, rack) in members.iter_mut().zip(RACKS) {
        member.subscription.rack = Some(rack.into());
    }
    assert_eq!(
        Assignor::Range.assign(&members, &layout(&everywhere)).0,
        blind
    );
}

/// Java members that also offer `range` let go of everything before each round.
#[test]
fn a_rebalance_ends_after_two_rounds_beside_members_that_claim_nothing() {
    let (mut rng, assignor) = (fastrand::Rng::with_seed(6), Assignor::CooperativeSticky);
    for _ in 0..100 {
        let (counts, alike) = ([rng.usize(1..30), rng.usize(1..30)], rng.bool());
        let (layout, mut members) = (layout(&mut rng, counts), members(&mut rng, 7, alike));
        let everything = partitions(&layout).into_iter().collect();
        hold(assignor, &mut members[0], everything, 0);
        let first = assignor.assign(&members, &layout).0;
        for (member, share) in members.iter_mut().zip(first).take(4) {
            hold(assignor, member, share, 1);
        }
        let second = assignor.assign(&members, &layout).0;
        assert!(
            owned(&members)
                .iter()
                .zip(&second)
                .all(|(had, has)| had.is_subset(has))
        );
        assert!(assignor.would_keep(&members, &second, &layout));
    }
}

#[test]
fn a_large_group_gets_even_shares_that_are_all_local() {
    let racks = |number: usize| Racks::from([RACKS[number % 4].into()]);
    let layout = TOPICS
        .map(|name| (name.into(), (0..5000).map(racks).collect()))
        .into();
    let mut members: Vec<_> = (0..500).map(|id| member(id, &TOPICS)).collect();
    for (id, member) in members.iter_mut().enumerate() {
        member.subscription.rack = Some(RACKS[id / 125].into());
    }
    for assignor in [Assignor::Range, Assignor::CooperativeSticky] {
        let shares = assignor.assign(&members, &layout).0;
        assert_eq!(
            score(&layout, &members, &shares),
            [500 * 20 * 20, 0, 10_000]
        );
    }
}

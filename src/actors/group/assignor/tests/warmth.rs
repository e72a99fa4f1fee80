//! Groups whose tasks have heavy state, through the rebalances that their members would ask for.

use super::*;
use crate::actors::group::placement::{Report, Warmth};

const READY: Warmth = Warmth {
    lag: 0,
    is_heavy: true,
};

struct Copy {
    member: Candidate,
    state: BTreeMap<i32, Warmth>,
    follow: BTreeMap<i32, bool>,
}

struct Group {
    copies: Vec<Copy>,
    layout: Layout,
    standbys: u8,
    /// How often a task has started on a copy that was not ready for it.
    cold_starts: usize,
    joined: usize,
}

impl Copy {
    fn tasks(&self) -> Vec<i32> {
        let owned = self.member.subscription.owned.iter();
        owned.map(TopicPartition::partition).collect()
    }
}

impl Group {
    fn new(layout: Layout, standbys: u8) -> Self {
        let copies = Vec::new();
        Self {
            copies,
            layout,
            standbys,
            cold_starts: 0,
            joined: 0,
        }
    }

    fn join(&mut self, rack: Option<&str>) {
        self.joined += 1;
        let mut member = member(self.joined, &["a"]);
        member.subscription.rack = rack.map(str::to_owned);
        let (state, follow) = Default::default();
        self.copies.push(Copy {
            member,
            state,
            follow,
        });
    }

    /// True if a copy has given a task up, and so asks for another.
    fn rebalance(&mut self) -> bool {
        let members = Vec::from_iter(self.copies.iter().map(|copy| {
            let report = Report {
                standbys: self.standbys,
                address: copy.member.member_id.clone(),
                tasks: copy.state.clone(),
            };
            let mut member = copy.member.clone();
            member.subscription.user_data =
                Assignor::CoPartitioned.user_data(&Claim::none(), true, report.encode());
            member
        }));
        let (shares, placements) = Assignor::CoPartitioned.assign(&members, &self.layout);
        let mut has_revoked = false;
        for ((copy, share), placement) in self.copies.iter_mut().zip(shares).zip(placements) {
            has_revoked |= !copy.member.subscription.owned.is_subset(&share);
            (copy.member.subscription.owned, copy.follow) = (share, placement.follow);
            let tasks = copy.tasks();
            for (task, warmth) in &mut copy.state {
                if !tasks.contains(task) && !copy.follow.contains_key(task) {
                    warmth.lag = Warmth::UNKNOWN.lag;
                }
            }
            for task in tasks {
                self.cold_starts += usize::from(copy.state.insert(task, READY) != Some(READY));
                let owner = placement.owners.iter().find(|(_, of)| of.contains(&task));
                assert_eq!(owner.unwrap().0, copy.member.member_id);
            }
            for task in copy.follow.keys() {
                copy.state.entry(*task).or_insert(Warmth::UNKNOWN);
            }
        }
        has_revoked
    }

    /// Followers catch up one at a time, in any order, until nobody asks for a rebalance.
    fn settle(&mut self, rng: &mut fastrand::Rng) {
        let (mut is_due, mut rounds) = (true, 0);
        loop {
            while is_due {
                (is_due, rounds) = (self.rebalance(), rounds + 1);
                assert!(rounds < 200, "it never settles");
            }
            let mut behind = Vec::new();
            for (index, copy) in self.copies.iter().enumerate() {
                let tasks = copy.follow.keys().filter(|task| copy.state[task] != READY);
                behind.extend(tasks.map(|task| (index, *task)));
            }
            let Some((index, task)) = rng.choice(behind) else {
                return;
            };
            self.copies[index].state.insert(task, READY);
            is_due = self.copies[index].follow[&task];
        }
    }

    fn followers(&self, task: i32) -> impl Iterator<Item = &Copy> {
        (self.copies.iter()).filter(move |copy| copy.follow.contains_key(&task))
    }
}

#[test]
fn tasks_end_up_even_and_with_a_standby_none_ever_starts_cold() {
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (tasks, standbys, has_racks) = (rng.usize(1..14), rng.u8(..3), rng.bool());
        let rack = |rng: &mut fastrand::Rng| has_racks.then(|| ["x", "y", "z"][rng.usize(..3)]);
        let replicas = (0..tasks).map(|_| Racks::from_iter(rack(&mut rng).map(Arc::from)));
        let mut group = Group::new([("a".into(), replicas.collect())].into(), standbys);
        for step in 0..12 {
            let is_kill = group.copies.len() > 1 && rng.u8(..3) == 0;
            match is_kill {
                true => drop(group.copies.remove(rng.usize(..group.copies.len()))),
                false => group.join(rack(&mut rng)),
            }
            group.cold_starts = 0;
            group.settle(&mut rng);
            let may_restore = step == 0 || (is_kill && standbys == 0);
            assert!(may_restore || group.cold_starts == 0, "seed {seed}");

            let loads = Vec::from_iter(group.copies.iter().map(|copy| copy.tasks().len()));
            assert_eq!(loads.iter().sum::<usize>(), tasks, "seed {seed}");
            let spread = loads.iter().max().unwrap() - loads.iter().min().unwrap();
            assert!(spread <= 1, "seed {seed}: {loads:?}");
            let rack_of = |copy: &Copy| copy.member.subscription.rack.clone();
            for copy in &group.copies {
                for task in copy.tasks() {
                    let wanted = usize::from(standbys).min(group.copies.len() - 1);
                    assert_eq!(group.followers(task).count(), wanted, "seed {seed}");
                    let is_apart = |other: &Copy| rack_of(other) != rack_of(copy);
                    let could_be = wanted > 0 && group.copies.iter().any(is_apart);
                    assert_eq!(group.followers(task).any(is_apart), could_be, "seed {seed}");
                }
            }
            assert!(!group.rebalance(), "seed {seed} moves a task for nothing");
        }
    }
}

#[test]
fn a_new_copy_takes_a_share_of_the_standbys() {
    let (mut group, mut rng) = (
        Group::new(counts(&[("a", 12)]), 1),
        fastrand::Rng::with_seed(0),
    );
    for copies in 1..=4 {
        group.join(None);
        group.settle(&mut rng);
        let most = group.copies.iter().map(|copy| copy.follow.len()).max();
        assert!(most.unwrap() <= 12 / copies + 1, "{most:?} of {copies}");
    }
}

#[test]
fn light_state_moves_at_once_and_files_draw_their_task_after_a_restart() {
    let mut group = Group::new(counts(&[("a", 4)]), 0);
    group.join(None);
    group.rebalance();
    (group.copies[0].state.values_mut()).for_each(|warmth| warmth.is_heavy = false);
    group.join(None);
    assert!(group.rebalance() && !group.rebalance());
    assert_eq!(group.copies[1].tasks().len(), 2);

    let mut group = Group::new(counts(&[("a", 4)]), 0);
    for files in [[1, 2], [0, 3]] {
        group.join(None);
        group.copies.last_mut().unwrap().state = files.map(|t| (t, Warmth::UNKNOWN)).into();
    }
    assert!(!group.rebalance());
    assert_eq!(
        [0, 1].map(|copy| group.copies[copy].tasks()),
        [[1, 2], [0, 3]]
    );
}

//! Shares out tasks that have state, so that none moves to a member that would have to restore it.
//!
//! The even share is the goal. A task that is not ready to go there stays with the warmest member
//! while its target follows the changelog, and that target asks for a rebalance once it has caught up.

use std::collections::BTreeMap;

use super::balance::{Class, balance};
use crate::actors::group::placement::{Placement, Report};

const COLD: u64 = u64::MAX;

/// The owner of each of the class's units, whose `previous` is its holder, and what to tell each member.
pub(super) fn place(
    mut class: Class<'_>,
    racks: &[Option<&str>],
    reports: &[Option<Report>],
) -> (Vec<usize>, Vec<Placement>) {
    let eligible = class.eligible.clone();
    let holders = Vec::from_iter(
        (class.units.iter()).map(|unit| unit.previous.filter(|member| eligible.contains(member))),
    );
    let group = Group::new(eligible, holders, racks, reports);
    for (unit, hint) in class.units.iter_mut().zip(group.hints()) {
        unit.previous = hint;
    }
    let targets = balance(&[class], racks).concat();
    let owners = Vec::from_iter((0..targets.len()).map(|task| group.owner(task, targets[task])));

    let mut addresses: BTreeMap<&str, Vec<i32>> = BTreeMap::new();
    let mut follows = vec![BTreeMap::new(); racks.len()];
    for (task, standbys) in group.standbys(&targets).into_iter().enumerate() {
        let (owner, number) = (owners[task], task as i32);
        for (member, is_awaited) in group.followers(task, owner, targets[task], standbys) {
            follows[member].insert(number, is_awaited);
        }
        if let Some(report) = reports[owner].as_ref().filter(|r| !r.address.is_empty()) {
            addresses.entry(&report.address).or_default().push(number);
        }
    }
    let addresses = Vec::from_iter(addresses.into_iter().map(|(a, tasks)| (a.into(), tasks)));
    let placements = follows.into_iter().zip(reports).map(|(follow, report)| {
        let owners = report.as_ref().map_or(Vec::new(), |_| addresses.clone());
        Placement { follow, owners }
    });
    (owners, placements.collect())
}

struct Group<'a> {
    eligible: Vec<usize>,
    /// Those of them that have sent a report, and so can follow a changelog.
    able: Vec<usize>,
    holders: Vec<Option<usize>>,
    racks: &'a [Option<&'a str>],
    /// For each task, the lag of each member that has some of it, and whether it finds it heavy. The
    /// warmest is first.
    warm: Vec<Vec<(u64, usize, bool)>>,
    /// For each task.
    standbys: usize,
}

impl<'a> Group<'a> {
    fn new(
        eligible: Vec<usize>,
        holders: Vec<Option<usize>>,
        racks: &'a [Option<&'a str>],
        reports: &[Option<Report>],
    ) -> Self {
        let (mut able, mut warm, mut standbys) = (Vec::new(), vec![Vec::new(); holders.len()], 0);
        for &member in &eligible {
            let Some(report) = &reports[member] else {
                continue;
            };
            able.push(member);
            standbys = standbys.max(usize::from(report.standbys));
            for (task, warmth) in &report.tasks {
                if let Some(warm) = warm.get_mut(task.cast_unsigned() as usize) {
                    warm.push((warmth.lag, member, warmth.is_heavy));
                }
            }
        }
        warm.iter_mut().for_each(|warm| warm.sort_unstable());
        Self {
            standbys: standbys.min(able.len().saturating_sub(1)),
            eligible,
            able,
            holders,
            racks,
            warm,
        }
    }

    fn lag(&self, task: usize, member: usize) -> u64 {
        let found = self.warm[task].iter().find(|(_, m, _)| *m == member);
        found.map_or(COLD, |(lag, ..)| *lag)
    }

    /// Where each task would best be as far as state goes: with its holder, or else with the warmest
    /// member that has room. Balance keeps to these unless racks or evenness say otherwise.
    fn hints(&self) -> Vec<Option<usize>> {
        let (mut hints, members) = (self.holders.clone(), self.eligible.len().max(1));
        let (least, extras) = (hints.len() / members, hints.len() % members);
        let mut loads = vec![0; self.racks.len()];
        hints
            .iter()
            .flatten()
            .for_each(|member| loads[*member] += 1);
        let mut with_extra = loads.iter().filter(|load| **load > least).count();
        let mut offers = Vec::new();
        for (task, warm) in self.warm.iter().enumerate() {
            let is_held = self.holders[task].is_some();
            offers.extend(
                warm.iter()
                    .map(|(lag, member, _)| (is_held, *lag, task, *member)),
            );
        }
        offers.sort_unstable();
        for (.., task, to) in offers {
            let has_room = loads[to] < least || (loads[to] == least && with_extra < extras);
            let is_over = |from: usize| loads[from] > least + usize::from(with_extra <= extras);
            if has_room && hints[task].is_none_or(is_over) {
                if let Some(from) = hints[task].replace(to) {
                    loads[from] -= 1;
                    with_extra -= usize::from(loads[from] == least);
                }
                with_extra += usize::from(loads[to] == least);
                loads[to] += 1;
            }
        }
        hints
    }

    fn owner(&self, task: usize, target: usize) -> usize {
        let rank = |&&(lag, member, _): &&(u64, usize, bool)| {
            (lag, self.holders[task] != Some(member), member != target)
        };
        let must_warm = self.lag(task, target) > 0 && self.able.contains(&target);
        match self.warm[task].iter().min_by_key(rank) {
            Some(&(_, warmest, true)) if must_warm => warmest,
            _ => target,
        }
    }

    /// Each task's standbys for when it is on its target: in other racks first, then spread evenly, and
    /// then where its state is already.
    fn standbys(&self, targets: &[usize]) -> Vec<Vec<usize>> {
        let most = (self.standbys * targets.len()).div_ceil(self.able.len().max(1));
        let (mut chosen, mut loads) = (vec![Vec::new(); targets.len()], vec![0; self.racks.len()]);
        // Those that stay go first, or newly placed ones would take their room.
        for must_be_warm in [true, false] {
            for (task, chosen) in chosen.iter_mut().enumerate() {
                while chosen.len() < self.standbys {
                    let taken = || chosen.iter().chain([&targets[task]]);
                    let free = self.able.iter().filter(|m| !taken().any(|t| t == *m));
                    let ranked = free.map(|&member| {
                        let rack = self.racks[member];
                        let shares_rack = taken().any(|other| self.racks[*other] == rack);
                        let (load, lag) = (loads[member], self.lag(task, member));
                        (shares_rack, load >= most, lag, load, member)
                    });
                    match ranked.min() {
                        Some((_, is_full, lag, _, member))
                            if !must_be_warm || (lag < COLD && !is_full) =>
                        {
                            loads[member] += 1;
                            chosen.push(member);
                        }
                        _ => break,
                    }
                }
            }
        }
        chosen
    }

    /// Who follows the task's changelog now, and whether a change waits for it to catch up.
    fn followers(
        &self,
        task: usize,
        owner: usize,
        target: usize,
        mut wanted: Vec<usize>,
    ) -> Vec<(usize, bool)> {
        wanted.push(target);
        wanted.retain(|member| *member != owner);
        let is_ready = |member: usize| self.lag(task, member) == 0;
        let ready = wanted.iter().filter(|member| is_ready(**member)).count();
        // Standbys that are being replaced stay until their successors can stand in.
        let leaving = (self.warm[task].iter())
            .filter(|(lag, member, _)| *lag == 0 && *member != owner && !wanted.contains(member))
            .take(self.standbys.saturating_sub(ready));
        let mut followers = Vec::from_iter(leaving.map(|(_, member, _)| (*member, false)));
        let is_replacing = !followers.is_empty();
        for member in wanted {
            followers.push((
                member,
                !is_ready(member) && (is_replacing || member == target),
            ));
        }
        // It gets the task only when the holder has let go, and must not fall behind meanwhile.
        if self.holders[task].is_some_and(|holder| holder != owner) && is_ready(owner) {
            followers.push((owner, false));
        }
        followers
    }
}

//! The members of a group whose broker assigns: a KIP-848 group or a share group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::call::{Outcome, require};
use crate::ErrorCode;

pub(super) const JOINING: i32 = 0;
/// A static member that means to come back.
pub(super) const PAUSING: i32 = -2;

pub(super) type Partitions = BTreeSet<(Uuid, i32)>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Assignor {
    Uniform,
    Range,
    /// A share group's: every member gets all partitions of its topics.
    Shared,
}

#[derive(Default)]
pub(super) struct Roster {
    pub epoch: i32,
    pub seats: BTreeMap<StrBytes, Seat>,
    /// What the targets were made from: the assignor, and each member's partitions to choose from.
    basis: Option<(Assignor, BTreeMap<StrBytes, Partitions>)>,
}

pub(super) struct Seat {
    pub client_id: StrBytes,
    pub instance_id: Option<StrBytes>,
    pub topics: Vec<StrBytes>,
    pub pattern: StrBytes,
    pub assignor: Option<Assignor>,
    pub rebalance_timeout: Duration,
    pub expires: Instant,
    pub epoch: i32,
    pub assigned: Partitions,
    pub target: Partitions,
    previous_epoch: i32,
    /// What it has been told to give up, and by when.
    revoking: Option<(Partitions, Instant)>,
}

impl Roster {
    /// The member's seat, which is new if it joins. `owned` is what it says that it has.
    pub fn seat(
        &mut self,
        (id, instance_id): (&StrBytes, Option<&StrBytes>),
        epoch: i32,
        owned: Option<&Partitions>,
        now: Instant,
    ) -> Outcome<&mut Seat> {
        let mut seats = self.seats.iter();
        let holder =
            seats.find(|(_, it)| instance_id.is_some() && it.instance_id.as_ref() == instance_id);
        if let Some((holder, seat)) = holder.filter(|(holder, _)| *holder != id) {
            require(epoch == JOINING, ErrorCode::FENCED_INSTANCE_ID)?;
            require(seat.epoch == PAUSING, ErrorCode::UNRELEASED_INSTANCE_ID)?;
            let inherited = self.seats.remove(&holder.clone());
            self.seats.extend(inherited.map(|seat| (id.clone(), seat)));
        }
        if epoch == JOINING {
            // One that comes back under its old id may leave the basis as it was, and has no target.
            self.basis = None;
            let seat = self
                .seats
                .entry(id.clone())
                .or_insert_with(|| Seat::new(now));
            seat.instance_id = instance_id.cloned();
            return Ok(seat);
        }
        let seat = self.seats.get_mut(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        // The reply that raised its epoch may have been lost.
        let missed_a_reply =
            epoch == seat.previous_epoch && owned.is_none_or(|it| it.is_subset(&seat.assigned));
        require(
            epoch < 0 || epoch == seat.epoch || missed_a_reply,
            ErrorCode::FENCED_MEMBER_EPOCH,
        )?;
        Ok(seat)
    }

    pub fn assignor(&self) -> Assignor {
        let mut wishes = self.seats.values().filter_map(|seat| seat.assignor);
        wishes.next().unwrap_or(Assignor::Uniform)
    }

    /// Starts a new epoch with new targets, if members, subscriptions or topics have changed.
    pub fn plan(&mut self, subscribed: impl Fn(&Seat) -> Partitions) {
        let choices = (self.seats.iter()).map(|(id, seat)| (id.clone(), subscribed(seat)));
        let basis = (self.assignor(), BTreeMap::from_iter(choices));
        if self.basis.as_ref() == Some(&basis) {
            return;
        }
        // A static member comes back under a new id, and must keep its place in a range.
        let mut seats = Vec::from_iter(self.seats.values_mut().zip(basis.1.values()));
        seats.sort_by_key(|(seat, _)| (seat.instance_id.is_none(), seat.instance_id.clone()));
        let (seats, choices): (Vec<_>, Vec<_>) = seats.into_iter().unzip();
        let before = seats.iter().map(|seat| &seat.target);
        let targets = match basis.0 {
            Assignor::Uniform => uniform(&choices, before),
            Assignor::Range => range(&choices),
            Assignor::Shared => choices.into_iter().cloned().collect(),
        };
        for (seat, target) in seats.into_iter().zip(targets) {
            seat.target = target;
        }
        (self.epoch, self.basis) = (self.epoch + 1, Some(basis));
    }

    /// Moves a member one step towards its target. No partition is given out before it is given up.
    pub fn reconcile(&mut self, id: &StrBytes, owned: Option<&Partitions>, now: Instant) {
        let is_shared = self.assignor() == Assignor::Shared;
        let others = self
            .seats
            .iter()
            .filter(|(other, _)| *other != id && !is_shared);
        let taken = Partitions::from_iter(others.flat_map(|(_, seat)| seat.held()).copied());
        let Some(seat) = self.seats.get_mut(id) else {
            return;
        };
        seat.revoking
            .take_if(|(leaving, _)| owned.is_some_and(|it| it.is_disjoint(leaving)));
        if seat.revoking.is_some() {
            return;
        }
        let leaving = &seat.assigned - &seat.target;
        if !leaving.is_empty() && !is_shared && owned.is_none_or(|it| !it.is_disjoint(&leaving)) {
            seat.assigned = &seat.assigned - &leaving;
            seat.revoking = Some((leaving, now + seat.rebalance_timeout));
            return;
        }
        seat.assigned = &seat.target - &taken;
        if seat.epoch != self.epoch {
            seat.previous_epoch = std::mem::replace(&mut seat.epoch, self.epoch);
        }
    }

    /// Removes members that fell silent or did not give up their partitions in time.
    pub fn expire(&mut self, now: Instant) {
        self.seats.retain(|_, seat| {
            now < seat.expires && (seat.revoking.as_ref()).is_none_or(|(_, end)| now < *end)
        });
    }

    /// As Kafka spells it.
    pub fn state(&self) -> &'static str {
        let is_settled = |it: &Seat| it.epoch == self.epoch && it.assigned == it.target;
        match self.seats.len() {
            0 => "Empty",
            _ if self.seats.values().all(is_settled) => "Stable",
            _ if self.assignor() == Assignor::Shared => "Stable",
            _ => "Reconciling",
        }
    }
}

impl Seat {
    fn new(now: Instant) -> Self {
        Self {
            client_id: StrBytes::new(),
            instance_id: None,
            topics: Vec::new(),
            pattern: StrBytes::new(),
            assignor: None,
            rebalance_timeout: Duration::ZERO,
            expires: now,
            epoch: JOINING,
            assigned: Partitions::new(),
            target: Partitions::new(),
            previous_epoch: JOINING,
            revoking: None,
        }
    }

    /// It keeps its assignment for its return, and has let go of the rest.
    pub fn pause(&mut self) {
        (self.epoch, self.revoking) = (PAUSING, None);
    }

    fn held(&self) -> impl Iterator<Item = &(Uuid, i32)> {
        let revoking = self.revoking.iter().flat_map(|(leaving, _)| leaving);
        self.assigned.iter().chain(revoking)
    }
}

/// Each topic in runs, so that topics of one size are divided alike.
fn range(choices: &[&Partitions]) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); choices.len()];
    let all = Partitions::from_iter(choices.iter().copied().flatten().copied());
    for partition @ (topic, number) in all.iter().copied() {
        let count = all.range((topic, 0)..=(topic, i32::MAX)).next_back();
        let count = count.map_or(1, |(_, last)| *last as usize + 1);
        let takers =
            Vec::from_iter((0..choices.len()).filter(|it| choices[*it].contains(&partition)));
        targets[takers[number as usize * takers.len() / count]].insert(partition);
    }
    targets
}

/// Even shares that move little.
fn uniform<'a>(
    choices: &[&Partitions],
    before: impl Iterator<Item = &'a Partitions>,
) -> Vec<Partitions> {
    let mut targets = Vec::from_iter(before.zip(choices).map(|(had, may)| had & *may));
    let all = Partitions::from_iter(choices.iter().copied().flatten().copied());
    let mut has_moved = true;
    while std::mem::take(&mut has_moved) {
        for partition in &all {
            let takers = (0..choices.len()).filter(|it| choices[*it].contains(partition));
            let Some(least) = takers.min_by_key(|it| targets[*it].len()) else {
                continue;
            };
            let owner = targets.iter().position(|it| it.contains(partition));
            if owner.is_none_or(|owner| targets[owner].len() > targets[least].len() + 1) {
                owner.map(|owner| targets[owner].remove(partition));
                has_moved = targets[least].insert(*partition);
            }
        }
    }
    targets
}

//! How the leader of a classic group shares out partitions.

mod balance;
mod flow;
#[cfg(test)]
mod tests;
mod warmth;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;

use self::balance::{Class, Unit, balance};
use super::placement::{Placement, Report};
use crate::base::types::TopicPartition;
use crate::config::Assignor;
use crate::protocol::wire::member::{Claim, MemberSubscription, NO_GENERATION, Partitions};

pub(crate) type Racks = BTreeSet<Arc<str>>;

/// For each partition of each topic that exists, the racks that have a replica.
pub(crate) type Layout = BTreeMap<Arc<str>, Vec<Racks>>;

/// Ends the user data of a member that follows the group's choice of assignor, and that as leader
/// withholds what such members hold.
const OURS: &[u8] = b"handover";

#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub subscription: MemberSubscription,
}

impl Candidate {
    pub fn is_ours(&self) -> bool {
        let data = self.subscription.user_data.as_deref();
        data.is_some_and(|data| data.ends_with(OURS))
    }

    fn report(&self) -> Option<Report> {
        Report::decode(self.subscription.user_data.as_deref()?.strip_suffix(OURS)?)
    }
}

impl Assignor {
    /// The protocol name in JoinGroup.
    pub(crate) fn protocol_name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
            Self::Sticky => "sticky",
            Self::CooperativeSticky => "cooperative-sticky",
            Self::CoPartitioned => "handover-co-partitioned",
        }
    }

    pub(crate) fn is_cooperative(self) -> bool {
        matches!(self, Self::CooperativeSticky | Self::CoPartitioned)
    }

    /// What a member that last had `previous` adds to its subscription. `report` is empty unless it keeps state.
    pub(crate) fn user_data(
        self,
        previous: &Claim,
        holding: bool,
        report: Vec<u8>,
    ) -> Option<Bytes> {
        let mut data = match self {
            Self::Sticky if previous.generation != NO_GENERATION => previous.encode().to_vec(),
            Self::CooperativeSticky => previous.generation.to_be_bytes().to_vec(),
            Self::CoPartitioned => report,
            _ => Vec::new(),
        };
        if holding || self.is_cooperative() {
            data.extend(OURS);
        }
        (!data.is_empty()).then(|| data.into())
    }

    /// Each member's share and placement, in the order of `members`.
    pub(crate) fn assign(
        self,
        members: &[Candidate],
        layout: &Layout,
    ) -> (Vec<Partitions>, Vec<Placement>) {
        let held = members.iter().map(|member| {
            // Another client's eager member has let go of whatever it lists.
            match self.is_cooperative() || member.is_ours() {
                true => Claim::cooperative(&member.subscription),
                false => Claim::none(),
            }
        });
        let claims = Claims::settle(held);
        let (plan, placements) = if self == Self::Sticky {
            let had = members.iter().map(|member| {
                let data = member.subscription.user_data.as_deref();
                data.and_then(Claim::decode).unwrap_or_else(Claim::none)
            });
            self.plan(members, &Claims::settle(had), layout)
        } else {
            self.plan(members, &claims, layout)
        };

        // A partition that changes hands goes to nobody until its holder has let go of it.
        let moving = |(partition, owner): &&(TopicPartition, usize)| {
            claims.is_held_by_another(partition, *owner)
        };
        let moving_numbers: HashSet<i32> = match self {
            Self::CoPartitioned => plan
                .iter()
                .filter(moving)
                .map(|(p, _)| p.partition())
                .collect(),
            _ => HashSet::new(),
        };
        let mut shares = vec![Partitions::new(); members.len()];
        for entry @ (partition, owner) in &plan {
            let waits_for_sibling = moving_numbers.contains(&partition.partition())
                && claims.holder(partition) != Some(*owner);
            if !moving(&entry) && !waits_for_sibling {
                shares[*owner].insert(partition.clone());
            }
        }
        (shares, placements)
    }

    /// Whether a rebalance would leave the members with the `shares` that they have.
    pub(crate) fn would_keep(
        self,
        members: &[Candidate],
        shares: &[Partitions],
        layout: &Layout,
    ) -> bool {
        let claims = Claims::settle(shares.iter().map(|share| Claim {
            partitions: share.clone(),
            generation: NO_GENERATION,
        }));
        let (plan, _) = self.plan(members, &claims, layout);
        plan.iter()
            .all(|(partition, owner)| shares[*owner].contains(partition))
    }

    /// Where each partition belongs once its holder has let go of it, and each member's placement.
    fn plan(
        self,
        members: &[Candidate],
        claims: &Claims,
        layout: &Layout,
    ) -> (Vec<(TopicPartition, usize)>, Vec<Placement>) {
        let topics = subscribed_topics(members, layout);
        let racks: Vec<_> = (members.iter())
            .map(|member| member.subscription.rack.as_deref())
            .collect();
        let mut placements = Vec::new();
        let owners = match self {
            Self::Range => range(&topics, &racks),
            Self::RoundRobin => round_robin(&topics),
            Self::Sticky | Self::CooperativeSticky => sticky(&topics, claims, &racks),
            Self::CoPartitioned => {
                let reports = Vec::from_iter(members.iter().map(Candidate::report));
                let owners;
                (owners, placements) = co_partitioned(&topics, claims, &racks, &reports);
                owners
            }
        };
        placements.resize_with(members.len(), Placement::default);
        let partitions = topics.iter().flat_map(SubscribedTopic::partitions);
        (partitions.zip(owners).collect(), placements)
    }
}

/// A topic that exists and has at least one subscriber.
struct SubscribedTopic<'a> {
    name: Arc<str>,
    count: usize,
    racks: &'a [Racks],
    /// Each subscriber's place in the dealing order, and its index among the members.
    subscribers: Vec<(usize, usize)>,
}

impl SubscribedTopic<'_> {
    fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        (0..self.count).map(|number| self.partition(number))
    }

    fn partition(&self, number: usize) -> TopicPartition {
        TopicPartition::new(self.name.clone(), number as i32)
    }

    fn members(&self) -> Vec<usize> {
        self.subscribers.iter().map(|(_, member)| *member).collect()
    }
}

/// Static members are ordered by instance id, so that their shares survive a restart.
fn subscribed_topics<'a>(members: &[Candidate], layout: &'a Layout) -> Vec<SubscribedTopic<'a>> {
    let mut order: Vec<usize> = (0..members.len()).collect();
    order.sort_by_key(|&index| {
        let member = &members[index];
        (
            member.instance_id.is_none(),
            &member.instance_id,
            &member.member_id,
        )
    });
    let topics = layout.iter().map(|(name, racks)| SubscribedTopic {
        name: name.clone(),
        count: racks.len(),
        racks,
        subscribers: (order.iter().copied().enumerate())
            .filter(|(_, member)| members[*member].subscription.topics.contains(name))
            .collect(),
    });
    topics
        .filter(|topic| !topic.subscribers.is_empty())
        .collect()
}

/// For each claimed partition, the newest generation claimed and who claimed it; nobody on a tie.
struct Claims(HashMap<TopicPartition, (i32, Option<usize>)>);

impl Claims {
    fn settle(claims: impl Iterator<Item = Claim>) -> Self {
        let mut settled = HashMap::new();
        for (member, claim) in claims.enumerate() {
            let ours = (claim.generation, Some(member));
            for partition in claim.partitions {
                let best = settled.entry(partition).or_insert(ours);
                match claim.generation.cmp(&best.0) {
                    Ordering::Greater => *best = ours,
                    Ordering::Equal if *best != ours => best.1 = None,
                    _ => {}
                }
            }
        }
        Self(settled)
    }

    fn holder(&self, partition: &TopicPartition) -> Option<usize> {
        self.0.get(partition)?.1
    }

    fn is_held_by_another(&self, partition: &TopicPartition, member: usize) -> bool {
        self.0
            .get(partition)
            .is_some_and(|(_, holder)| *holder != Some(member))
    }
}

/// The partitions with this number in all of `topics`, which stay together.
fn unit<'a>(topics: &[&SubscribedTopic<'a>], number: usize, previous: Option<usize>) -> Unit<'a> {
    let racks = topics.iter().filter_map(|topic| topic.racks.get(number));
    let mut racks: Vec<_> = racks.flatten().map(|rack| &**rack).collect();
    racks.sort_unstable();
    Unit { previous, racks }
}

// Each strategy gives the owner of every partition, topic by topic. `racks` has each member's.

/// Departs from ranges only as far as that makes partitions local. Topics with the same subscribers
/// and the same count are shared out alike.
fn range(topics: &[SubscribedTopic<'_>], racks: &[Option<&str>]) -> Vec<usize> {
    let mut alike: HashMap<_, Vec<_>> = HashMap::new();
    for topic in topics {
        let key = (&topic.subscribers, topic.count);
        alike.entry(key).or_default().push(topic);
    }
    let mut owners = HashMap::new();
    for (key @ (subscribers, count), topics) in alike {
        let (share, extra) = (count / subscribers.len(), count % subscribers.len());
        let ranges = subscribers
            .iter()
            .enumerate()
            .flat_map(|(index, (_, member))| {
                std::iter::repeat_n(*member, share + usize::from(index < extra))
            });
        let class = Class {
            eligible: topics[0].members(),
            units: (ranges.enumerate())
                .map(|(number, member)| unit(&topics, number, Some(member)))
                .collect(),
        };
        owners.insert(key, balance(&[class], racks).concat());
    }
    (topics.iter())
        .flat_map(|topic| &owners[&(&topic.subscribers, topic.count)])
        .copied()
        .collect()
}

fn round_robin(topics: &[SubscribedTopic<'_>]) -> Vec<usize> {
    let mut owners = Vec::new();
    let mut turn = 0;
    for topic in topics {
        for _ in 0..topic.count {
            let next = topic
                .subscribers
                .partition_point(|(place, _)| *place < turn);
            let (place, member) = topic.subscribers[next % topic.subscribers.len()];
            owners.push(member);
            turn = place + 1;
        }
    }
    owners
}

fn sticky(topics: &[SubscribedTopic<'_>], claims: &Claims, racks: &[Option<&str>]) -> Vec<usize> {
    let classes = topics.iter().map(|topic| Class {
        eligible: topic.members(),
        units: (0..topic.count)
            .map(|number| unit(&[topic], number, claims.holder(&topic.partition(number))))
            .collect(),
    });
    balance(&classes.collect::<Vec<_>>(), racks).concat()
}

/// Shares out partition numbers among the members with the widest subscription, which is all of them
/// except while a change to it is being rolled out. Topics outside it are simply dealt.
fn co_partitioned(
    topics: &[SubscribedTopic<'_>],
    claims: &Claims,
    racks: &[Option<&str>],
    reports: &[Option<Report>],
) -> (Vec<usize>, Vec<Placement>) {
    let members = racks.len();
    let mut reads = vec![Vec::new(); members];
    for (index, topic) in topics.iter().enumerate() {
        for member in topic.members() {
            reads[member].push(index);
        }
    }
    let Some(widest) = reads.iter().max_by_key(|reads| (reads.len(), *reads)) else {
        return Default::default();
    };
    let together: Vec<_> = widest.iter().map(|index| &topics[*index]).collect();
    let holder =
        |number| (together.iter()).find_map(|topic| claims.holder(&topic.partition(number)));
    let numbers = together.iter().map(|topic| topic.count).max().unwrap_or(0);
    let class = Class {
        eligible: (0..members)
            .filter(|member| reads[*member] == *widest)
            .collect(),
        units: (0..numbers)
            .map(|number| unit(&together, number, holder(number)))
            .collect(),
    };
    let (by_number, placements) = warmth::place(class, racks, reports);

    let mut owners = Vec::new();
    for (index, topic) in topics.iter().enumerate() {
        if widest.contains(&index) {
            owners.extend(&by_number[..topic.count]);
        } else {
            owners.extend(topic.members().iter().cycle().take(topic.count));
        }
    }
    (owners, placements)
}

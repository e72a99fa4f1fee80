//! How the leader of a classic group shares out partitions.

mod balance;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;

use self::balance::{Class, balance};
use crate::base::types::TopicPartition;
use crate::config::Assignor;
use crate::protocol::wire::member::{Claim, MemberSubscription, NO_GENERATION, Partitions};

/// The number of partitions of each topic that exists.
pub(crate) type Counts = BTreeMap<Arc<str>, i32>;

#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub subscription: MemberSubscription,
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

    /// What a member that last had `previous` adds to its subscription.
    pub(crate) fn user_data(self, previous: &Claim) -> Option<Bytes> {
        match self {
            Self::Sticky if previous.generation != NO_GENERATION => Some(previous.encode()),
            Self::CooperativeSticky => Some(previous.generation.to_be_bytes().to_vec().into()),
            _ => None,
        }
    }

    /// Each member's share, in the order of `members`.
    pub(crate) fn assign(self, members: &[Candidate], counts: &Counts) -> Vec<Partitions> {
        let topics = subscribed_topics(members, counts);
        let claims = Claims::settle(members.iter().map(|m| self.claim(&m.subscription)));
        let owners = match self {
            Self::Range => range(&topics),
            Self::RoundRobin => round_robin(&topics),
            Self::Sticky | Self::CooperativeSticky => sticky(&topics, &claims, members.len()),
            Self::CoPartitioned => co_partitioned(&topics, &claims, members.len()),
        };
        let plan: Vec<_> = topics
            .iter()
            .flat_map(SubscribedTopic::partitions)
            .zip(owners)
            .collect();

        // A partition that changes hands goes to nobody until its holder has let go of it.
        let moving = |(partition, owner): &&(TopicPartition, usize)| {
            self.is_cooperative() && claims.is_held_by_another(partition, *owner)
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
        shares
    }

    fn claim(self, subscription: &MemberSubscription) -> Claim {
        match self {
            Self::Range | Self::RoundRobin => Claim::none(),
            Self::Sticky => {
                let claim = subscription.user_data.as_deref().and_then(Claim::decode);
                claim.unwrap_or_else(Claim::none)
            }
            Self::CooperativeSticky | Self::CoPartitioned => Claim::cooperative(subscription),
        }
    }
}

/// A topic that exists and has at least one subscriber.
struct SubscribedTopic {
    name: Arc<str>,
    count: usize,
    /// Each subscriber's place in the dealing order, and its index among the members.
    subscribers: Vec<(usize, usize)>,
}

impl SubscribedTopic {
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
fn subscribed_topics(members: &[Candidate], counts: &Counts) -> Vec<SubscribedTopic> {
    let mut order: Vec<usize> = (0..members.len()).collect();
    order.sort_by_key(|&index| {
        let member = &members[index];
        (
            member.instance_id.is_none(),
            &member.instance_id,
            &member.member_id,
        )
    });
    let topics = counts.iter().map(|(name, count)| SubscribedTopic {
        name: name.clone(),
        count: usize::try_from(*count).unwrap_or(0),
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

// Each strategy gives the owner of every partition, topic by topic.

fn range(topics: &[SubscribedTopic]) -> Vec<usize> {
    let mut owners = Vec::new();
    for topic in topics {
        let members = topic.subscribers.len();
        for (index, (_, member)) in topic.subscribers.iter().enumerate() {
            let share = topic.count / members + usize::from(index < topic.count % members);
            owners.extend(std::iter::repeat_n(*member, share));
        }
    }
    owners
}

fn round_robin(topics: &[SubscribedTopic]) -> Vec<usize> {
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

fn sticky(topics: &[SubscribedTopic], claims: &Claims, members: usize) -> Vec<usize> {
    let classes = topics.iter().map(|topic| Class {
        eligible: topic.members(),
        previous: topic.partitions().map(|p| claims.holder(&p)).collect(),
    });
    balance(&classes.collect::<Vec<_>>(), members).concat()
}

/// Shares out partition numbers among the members with the widest subscription, which is all of them
/// except while a change to it is being rolled out. Topics outside it are simply dealt.
fn co_partitioned(topics: &[SubscribedTopic], claims: &Claims, members: usize) -> Vec<usize> {
    let mut reads = vec![Vec::new(); members];
    for (index, topic) in topics.iter().enumerate() {
        for member in topic.members() {
            reads[member].push(index);
        }
    }
    let Some(widest) = reads.iter().max_by_key(|reads| (reads.len(), *reads)) else {
        return Vec::new();
    };
    let holder = |number| {
        widest
            .iter()
            .find_map(|index| claims.holder(&topics[*index].partition(number)))
    };
    let numbers = widest
        .iter()
        .map(|index| topics[*index].count)
        .max()
        .unwrap_or(0);
    let class = Class {
        eligible: (0..members)
            .filter(|member| reads[*member] == *widest)
            .collect(),
        previous: (0..numbers).map(holder).collect(),
    };
    let by_number = balance(&[class], members).concat();

    let mut owners = Vec::new();
    for (index, topic) in topics.iter().enumerate() {
        if widest.contains(&index) {
            owners.extend(&by_number[..topic.count]);
        } else {
            owners.extend(topic.members().iter().cycle().take(topic.count));
        }
    }
    owners
}

//! An immutable view of the cluster, and the rules for believing a reply. No I/O.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::MetadataResponse;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use uuid::Uuid;

use super::metadata::{BrokerMetadata, PartitionMetadata, TopicMetadata};
use crate::base::error::{Error, ErrorCode, ErrorKind};
use crate::base::types::TopicPartition;
use crate::client::net::Address;

#[derive(Clone, Debug, Default)]
pub(crate) struct ClusterSnapshot {
    pub cluster_id: Option<String>,
    pub controller: Option<i32>,
    pub brokers: BTreeMap<i32, BrokerMetadata>,
    topics: HashMap<Arc<str>, Entry>,
    /// Why the last refresh failed. The rest of the snapshot is then from an earlier one.
    pub failure: Option<Error>,
    /// Counts refreshes, failed ones too.
    pub round: u64,
    /// Rises with every change, except one that only adds topics.
    pub revision: u64,
}

#[derive(Clone, Debug, Default)]
struct Entry {
    topic: Option<Arc<TopicMetadata>>,
    error: Option<Error>,
    /// A refusal in the last reply that is not final, and does not deny the topic.
    setback: Option<Error>,
    /// Since when replies have denied the topic or gone back in time. One lagging broker proves
    /// nothing, so this has to last before it is believed.
    doubted_since: Option<Instant>,
    /// The last reply had no such topic.
    denied: bool,
    /// The id that the topic had before it was re-created, which lagging brokers still give.
    retired: Option<Uuid>,
}

/// What a reply did to a snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Effect {
    pub changed: bool,
    /// Some of it was not believed; another broker should be asked.
    pub doubted: bool,
}

impl ClusterSnapshot {
    /// A tracked topic, once a broker has described it.
    pub fn topic(&self, name: &str) -> Option<&Arc<TopicMetadata>> {
        self.topics.get(name)?.topic.as_ref()
    }

    /// Why a tracked topic cannot be used: it is forbidden, misnamed, or has been missing for long
    /// enough to be sure, or the cluster refuses us altogether. `None` means usable, or too early to say.
    pub fn topic_error(&self, name: &str) -> Option<&Error> {
        let refusal = self
            .failure
            .as_ref()
            .filter(|failure| !failure.is_retriable());
        self.topics
            .get(name)
            .and_then(|entry| entry.error.as_ref())
            .or(refusal)
    }

    pub fn partition(&self, partition: &TopicPartition) -> Option<&PartitionMetadata> {
        self.topic(partition.topic())?
            .partition(partition.partition())
    }

    /// Of each tracked partition that has a leader.
    pub fn leader_epochs(&self) -> BTreeMap<TopicPartition, i32> {
        let mut epochs = BTreeMap::new();
        for topic in self.topics.values().filter_map(|it| it.topic.as_ref()) {
            let all = topic.topic_partitions().zip(&topic.partitions);
            let led = all.filter(|(_, partition)| partition.leader.is_some());
            epochs.extend(led.map(|(name, partition)| (name, partition.leader_epoch)));
        }
        epochs
    }

    /// The tracked topics that exist and cannot be used in full for now, each with a reason.
    pub(super) fn unserved(&self) -> impl Iterator<Item = (&str, Error)> {
        self.topics.iter().filter_map(|(name, entry)| {
            let leaderless = || {
                let mut partitions = entry.topic.as_ref()?.partitions.iter();
                let number = partitions.find(|partition| partition.leader.is_none())?.id;
                let partition = TopicPartition::new(name.clone(), number);
                let action = format_args!("find a leader for {partition}");
                Some(Error::broker(ErrorCode::LEADER_NOT_AVAILABLE, action).at(&partition))
            };
            Some((&**name, entry.setback.clone().or_else(leaderless)?))
        })
    }

    /// Whether the last reply said that the topic does not exist, which may be too early to believe.
    pub(super) fn denies(&self, name: &str) -> bool {
        self.failure.is_none() && self.topics.get(name).is_some_and(|entry| entry.denied)
    }

    pub(super) fn forget_error(this: &mut Arc<Self>, name: &str) {
        if this
            .topics
            .get(name)
            .is_some_and(|entry| entry.doubted_since.is_some() && entry.topic.is_none())
        {
            Arc::make_mut(this).topics.remove(name);
        }
    }

    /// Takes in the reply to a request for `asked`; all other topics are forgotten.
    pub(super) fn apply(
        &mut self,
        asked: &[Arc<str>],
        reply: &MetadataResponse,
        now: Instant,
        patience: Duration,
    ) -> Effect {
        let kept = asked
            .iter()
            .filter_map(|name| self.topics.remove_entry(name));
        self.topics = kept.collect();
        self.amend(asked, reply, now, patience)
    }

    /// As `apply`, but the other topics stay as they are.
    pub(super) fn amend(
        &mut self,
        asked: &[Arc<str>],
        reply: &MetadataResponse,
        now: Instant,
        patience: Duration,
    ) -> Effect {
        let brokers = reply
            .brokers
            .iter()
            .filter_map(BrokerMetadata::from_reply)
            .map(|b| (b.id, b))
            .collect();
        let mut outcome = Effect {
            changed: brokers != self.brokers,
            doubted: false,
        };
        self.brokers = brokers;
        self.controller = Some(reply.controller_id.0).filter(|id| self.brokers.contains_key(id));
        self.cluster_id = reply
            .cluster_id
            .as_deref()
            .map(str::to_owned)
            .or(self.cluster_id.take());
        self.failure = None;

        let described: HashMap<&str, _> = reply
            .topics
            .iter()
            .filter_map(|topic| Some((topic.name.as_ref()?.as_str(), topic)))
            .collect();
        for name in asked {
            let entry = self.topics.entry(name.clone()).or_default();
            let old = entry.topic.clone();
            entry.apply(name, described.get(&**name).copied(), now, patience);
            outcome.changed |= entry.topic != old;
            outcome.doubted |= entry.doubted_since.is_some() && entry.error.is_none();
            self.revision += u64::from(old.is_some() && entry.topic != old);
        }
        outcome
    }

    /// Takes in a new leader named by a Produce or Fetch reply (KIP-951). True if it was news.
    pub(super) fn hint(
        &mut self,
        partition: &TopicPartition,
        leader: i32,
        epoch: i32,
        at: Option<Address>,
    ) -> bool {
        let is_news = self
            .partition(partition)
            .is_some_and(|known| epoch > known.leader_epoch);
        if !is_news || leader < 0 || (at.is_none() && !self.brokers.contains_key(&leader)) {
            return false;
        }
        if let Some(address) = at {
            let rack = self.brokers.remove(&leader).and_then(|broker| broker.rack);
            self.brokers.insert(
                leader,
                BrokerMetadata {
                    id: leader,
                    address,
                    rack,
                },
            );
        }
        if let Some(Entry {
            topic: Some(topic), ..
        }) = self.topics.get_mut(partition.topic())
        {
            let known = &mut Arc::make_mut(topic).partitions[partition.partition() as usize];
            (known.leader, known.leader_epoch) = (Some(leader), epoch);
        }
        self.revision += 1;
        true
    }
}

impl Entry {
    fn apply(
        &mut self,
        name: &Arc<str>,
        reply: Option<&MetadataResponseTopic>,
        now: Instant,
        patience: Duration,
    ) {
        self.setback = None;
        let since = self.doubted_since.take().unwrap_or(now);
        let convinced = now.duration_since(since) >= patience;
        self.denied = false;
        let topic = match reply {
            Some(topic) if topic.error_code == 0 && !topic.partitions.is_empty() => topic,
            _ => {
                let code = reply
                    .map(|topic| ErrorCode::new(topic.error_code))
                    .filter(|code| *code != ErrorCode::NONE);
                let code = code.unwrap_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
                let error = Error::broker(code, format_args!("find topic `{name:.300}`"));
                self.doubted_since = Some(since);
                self.denied = error.kind() == ErrorKind::UnknownTopic && self.topic.is_none();
                if !error.is_retriable() || (convinced && error.kind() == ErrorKind::UnknownTopic) {
                    (self.topic, self.error) = (None, Some(error.retriable(false)));
                } else if error.kind() != ErrorKind::UnknownTopic {
                    self.setback = Some(error);
                }
                return;
            }
        };

        let mut new = TopicMetadata::from_reply(name.clone(), topic);
        if self.error.take().is_some() {
            self.retired = None;
        }
        match self.topic.as_deref() {
            Some(_) if self.retired == Some(new.id) && !convinced => {
                self.doubted_since = Some(since);
                return;
            }
            Some(old) if old.id != new.id && !old.id.is_nil() && !new.id.is_nil() => {
                self.retired = Some(old.id)
            }
            // Without ids, epochs that stay low are the only sign of a re-created topic.
            Some(_) if new.id.is_nil() && convinced => {}
            Some(old) => self.doubted_since = keep_newer(&mut new, old).then_some(since),
            None => {}
        }
        if self.topic.as_deref() != Some(&new) {
            self.topic = Some(Arc::new(new));
        }
    }
}

/// Within one topic, leader epochs and the partition count only rise. True if `new` was behind.
fn keep_newer(new: &mut TopicMetadata, old: &TopicMetadata) -> bool {
    let mut behind = false;
    for (number, old) in old.partitions.iter().enumerate() {
        match new.partitions.get_mut(number) {
            Some(new) if new.leader_epoch < 0 || new.leader_epoch >= old.leader_epoch => continue,
            Some(new) => *new = old.clone(),
            None => new.partitions.push(old.clone()),
        }
        behind = true;
    }
    behind
}

#[cfg(test)]
impl ClusterSnapshot {
    /// One topic whose partitions have these leaders and leader epochs.
    pub fn of_one_topic(name: &str, leaders: &[(i32, i32)]) -> Self {
        let partition = |(id, &(leader, leader_epoch)): (i32, &(i32, i32))| PartitionMetadata {
            id,
            leader: Some(leader),
            leader_epoch,
            replicas: vec![leader],
            in_sync: vec![leader],
        };
        let topic = TopicMetadata {
            name: name.into(),
            id: Uuid::nil(),
            internal: false,
            partitions: (0..).zip(leaders).map(partition).collect(),
        };
        let entry = Entry {
            topic: Some(Arc::new(topic)),
            ..Entry::default()
        };
        Self {
            topics: [(name.into(), entry)].into(),
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::metadata_response::{
        MetadataResponseBroker, MetadataResponsePartition,
    };

    use super::*;
    use crate::base::health::{Trouble, Troubles};
    use crate::client::cluster::vigil::Vigil;
    use crate::protocol::wire;

    const PATIENCE: Duration = Duration::from_secs(3);

    struct Feed(ClusterSnapshot, Instant);

    impl Feed {
        fn new() -> Self {
            Self(ClusterSnapshot::default(), Instant::now())
        }

        /// A reply at `second` in which topic `t` has this id and these (leader, epoch) pairs.
        fn reply(&mut self, second: u64, id: u128, partitions: &[(i32, i32)]) -> Effect {
            let partitions = partitions.iter().zip(0..).map(|(&(leader, epoch), index)| {
                MetadataResponsePartition::default()
                    .with_partition_index(index)
                    .with_leader_id(leader.into())
                    .with_leader_epoch(epoch)
            });
            let topic = MetadataResponseTopic::default()
                .with_name(Some(wire::topic_name("t")))
                .with_topic_id(Uuid::from_u128(id))
                .with_partitions(partitions.collect());
            let broker = MetadataResponseBroker::default()
                .with_node_id(1.into())
                .with_host(wire::text("b"));
            let reply = MetadataResponse::default()
                .with_brokers(vec![broker])
                .with_topics(vec![topic]);
            self.0.apply(
                &["t".into()],
                &reply,
                self.1 + Duration::from_secs(second),
                PATIENCE,
            )
        }

        fn leaders(&self) -> Vec<i32> {
            self.0.topic("t").map_or(vec![], |t| {
                t.partitions.iter().filter_map(|p| p.leader).collect()
            })
        }
    }

    #[test]
    fn a_lagging_broker_cannot_bring_back_an_old_leader_or_drop_a_partition() {
        let mut feed = Feed::new();
        feed.reply(0, 7, &[(2, 5), (3, 0)]);
        assert!(feed.reply(1, 7, &[(1, 4)]).doubted);
        assert!(!feed.reply(60, 7, &[(1, 4)]).changed);
        assert_eq!(feed.leaders(), [2, 3]);
    }

    #[test]
    fn a_new_topic_id_resets_the_epochs_and_the_old_id_is_ignored() {
        let mut feed = Feed::new();
        feed.reply(0, 7, &[(2, 5), (3, 5)]);
        feed.reply(1, 8, &[(1, 0)]);
        feed.reply(2, 7, &[(2, 5), (3, 5)]);
        assert_eq!(feed.leaders(), [1]);
    }

    #[test]
    fn without_ids_low_epochs_are_believed_once_they_last() {
        let mut feed = Feed::new();
        feed.reply(0, 0, &[(2, 5)]);
        feed.reply(1, 0, &[(1, 0)]);
        assert_eq!(feed.leaders(), [2]);
        feed.reply(5, 0, &[(1, 0)]);
        assert_eq!(feed.leaders(), [1]);
    }

    #[test]
    fn a_topic_is_missing_only_after_lasting_denials() {
        let mut feed = Feed::new();
        feed.reply(0, 7, &[(2, 5)]);
        feed.reply(1, 7, &[]);
        assert!(feed.0.topic_error("t").is_none());
        assert_eq!(feed.leaders(), [2]);
        feed.reply(5, 7, &[]);
        assert_eq!(
            feed.0.topic_error("t").unwrap().kind(),
            ErrorKind::UnknownTopic
        );
        feed.reply(6, 8, &[(1, 0)]);
        assert!(feed.0.topic_error("t").is_none());
    }

    #[test]
    fn a_hint_counts_only_with_a_higher_epoch_and_a_known_address() {
        let mut feed = Feed::new();
        feed.reply(0, 7, &[(2, 5)]);
        let partition = TopicPartition::new("t", 0);
        assert!(!feed.0.hint(&partition, 1, 5, None));
        assert!(!feed.0.hint(&partition, 9, 6, None));
        assert!(feed.0.hint(&partition, 9, 6, Address::advertised("new", 1)));
        assert_eq!(feed.leaders(), [9]);
    }

    #[test]
    fn a_missing_leader_is_no_trouble_until_it_has_been_looked_for_again() {
        let (mut feed, troubles) = (Feed::new(), Arc::<Troubles>::default());
        troubles.note_first_contact();
        let mut vigil = Vigil::new(Trouble::new(&troubles, PATIENCE));
        vigil.answered();
        feed.reply(0, 1, &[(-1, 0)]);
        let before = Instant::now();
        vigil.review(&feed.0);
        assert!(
            troubles
                .health(before + Duration::from_secs(9))
                .is_working()
        );
        assert!(
            !troubles
                .health(Instant::now() + Duration::from_secs(10))
                .is_working()
        );
    }
}

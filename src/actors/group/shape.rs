//! What a member needs to know of the topics in its group.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use crate::client::cluster::ClusterSnapshot;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TopicShape {
    pub id: Uuid,
    /// The replicas of each partition.
    pub partitions: Vec<Vec<Replica>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Replica {
    pub broker: i32,
    /// Also `None` while the broker is down.
    pub rack: Option<Arc<str>>,
}

/// The topics that are known to exist.
pub(crate) type Shapes = BTreeMap<Arc<str>, TopicShape>;

pub(super) fn shapes<'a>(
    snapshot: &ClusterSnapshot,
    names: impl IntoIterator<Item = &'a Arc<str>>,
) -> Shapes {
    let racks: BTreeMap<i32, Arc<str>> = (snapshot.brokers.iter())
        .filter_map(|(id, broker)| Some((*id, broker.rack()?.into())))
        .collect();
    let replica = |broker: &i32| Replica {
        broker: *broker,
        rack: racks.get(broker).cloned(),
    };
    let shapes = names.into_iter().filter_map(|name| {
        let topic = snapshot.topic(name)?;
        let partitions = (topic.partitions().iter())
            .map(|partition| partition.replicas().iter().map(replica).collect())
            .collect();
        let id = topic.id;
        Some((name.clone(), TopicShape { id, partitions }))
    });
    shapes.collect()
}

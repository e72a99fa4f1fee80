//! What a member needs to know of the topics in its group.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use crate::client::cluster::ClusterSnapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TopicShape {
    pub id: Uuid,
    pub partitions: i32,
}

/// The topics that are known to exist.
pub(crate) type Shapes = BTreeMap<Arc<str>, TopicShape>;

pub(super) fn shapes<'a>(
    snapshot: &ClusterSnapshot,
    names: impl IntoIterator<Item = &'a Arc<str>>,
) -> Shapes {
    let shapes = names.into_iter().filter_map(|name| {
        let topic = snapshot.topic(name)?;
        Some((
            name.clone(),
            TopicShape {
                id: topic.id,
                partitions: topic.partitions().len() as i32,
            },
        ))
    });
    shapes.collect()
}

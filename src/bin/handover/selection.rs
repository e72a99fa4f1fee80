//! `-t TOPIC[:PARTITION,...]`.

use std::collections::BTreeSet;

use handover::{Admin, TopicPartition};

use crate::console::Exit;

pub const SELECTION: &str = "TOPIC[:PARTITION,...]";

#[derive(Clone)]
pub struct Selection {
    topic: String,
    /// Empty for all.
    numbers: Vec<i32>,
}

impl Selection {
    pub fn new(topic: &str, partition: Option<i32>) -> Self {
        Self {
            topic: topic.into(),
            numbers: Vec::from_iter(partition),
        }
    }
}

pub fn selection(text: &str) -> Result<Selection, &'static str> {
    let (topic, numbers) = text
        .split_once(':')
        .map_or((text, None), |(a, b)| (a, Some(b)));
    let numbers = numbers.into_iter().flat_map(|list| list.split(','));
    let numbers = numbers.map(|n| n.trim().parse().ok().filter(|n| *n >= 0));
    Ok(Selection {
        topic: topic.into(),
        numbers: Option::from_iter(numbers).ok_or("expected TOPIC, TOPIC:0 or TOPIC:0,1,2")?,
    })
}

/// Sorted, and all known to exist.
pub async fn partitions(admin: &Admin, of: &[Selection]) -> Result<Vec<TopicPartition>, Exit> {
    let mut partitions = BTreeSet::new();
    for Selection { topic, numbers } in of {
        let found = admin.describe_topic(topic).await?;
        let count = found.partitions().len() as i32;
        Exit::unless_partition_exists(topic, numbers.iter().max().copied(), count)?;
        let wanted = |p: &TopicPartition| numbers.is_empty() || numbers.contains(&p.partition());
        partitions.extend(found.topic_partitions().filter(wanted));
    }
    Ok(Vec::from_iter(partitions))
}

//! Asking leaders where their logs start and end, and where a time falls.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use parking_lot::Mutex;

use super::Cluster;
use super::link::Link;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::types::{Isolation, TopicPartition};
use crate::protocol::wire;

/// How long a stop waits for the markers of transactions that may have ended already.
const MARKER_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OffsetQuery {
    Earliest,
    /// The high watermark, or the last stable offset under `ReadCommitted`.
    Latest,
    /// As `Latest`, for a reader that ends there. Kafka answers a commit before it writes the markers,
    /// so the last stable offset is given a moment to pass all that had been written.
    Stop,
    /// The first record or transaction marker at or after this time; -1 if there is none.
    Timestamp(i64),
}

/// One attempt against one leader. Each partition comes with the leader epoch we know, and gets
/// one result, in the same order.
pub(crate) async fn ask_offsets(
    link: &Link,
    partitions: &[(TopicPartition, i32, OffsetQuery)],
    isolation: Isolation,
) -> Result<Vec<Result<i64>>> {
    let has_stops = partitions.iter().any(|asked| asked.2 == OffsetQuery::Stop);
    if !has_stops || isolation == Isolation::ReadUncommitted {
        return ask_once(link, partitions, isolation).await;
    }
    let written = ask_once(link, partitions, Isolation::ReadUncommitted).await?;
    let (deadline, mut pause) = (Instant::now() + MARKER_GRACE, MARKER_GRACE / 128);
    loop {
        let stable = ask_once(link, partitions, isolation).await?;
        let ends = partitions.iter().zip(stable.iter().zip(&written));
        let open = Vec::from_iter(ends.filter_map(|((partition, ..), ends)| {
            matches!(ends, (Ok(stable), Ok(written)) if stable < written).then_some(partition)
        }));
        if open.is_empty() {
            return Ok(stable);
        }
        if Instant::now() >= deadline {
            tracing::warn!(
                "reading of {open:?} will stop where a transaction that is still open began; what was written since is left out"
            );
            return Ok(stable);
        }
        tokio::time::sleep(pause).await;
        pause *= 2;
    }
}

async fn ask_once(
    link: &Link,
    partitions: &[(TopicPartition, i32, OffsetQuery)],
    isolation: Isolation,
) -> Result<Vec<Result<i64>>> {
    let mut sorted: Vec<_> = partitions.iter().collect();
    sorted.sort_by_key(|(partition, ..)| partition);
    let topics = wire::by_topic(sorted.into_iter().map(|(partition, leader_epoch, query)| {
        let item = ListOffsetsPartition::default()
            .with_partition_index(partition.partition())
            .with_current_leader_epoch(*leader_epoch)
            .with_timestamp(match query {
                OffsetQuery::Earliest => -2,
                OffsetQuery::Latest | OffsetQuery::Stop => -1,
                // Negative values are the protocol's own markers.
                OffsetQuery::Timestamp(time) => (*time).max(0),
            });
        (partition.topic(), item)
    }));
    let topic = |(name, items)| {
        ListOffsetsTopic::default()
            .with_name(wire::topic_name(name))
            .with_partitions(items)
    };
    let request = ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_isolation_level((isolation == Isolation::ReadCommitted).into())
        .with_topics(topics.into_iter().map(topic).collect());

    let reply = link.call(|_| request).await?;
    let answers: HashMap<_, _> = (reply.topics.iter())
        .flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|p| ((topic.name.as_str(), p.partition_index), p))
        })
        .collect();
    let result = |(partition, _, query): &(TopicPartition, i32, OffsetQuery)| {
        let code = match answers.get(&(partition.topic(), partition.partition())) {
            Some(answer) if answer.error_code != 0 => ErrorCode::new(answer.error_code),
            Some(answer) if answer.offset >= 0 => return Ok(answer.offset),
            Some(_) if matches!(query, OffsetQuery::Timestamp(_)) => return Ok(-1),
            _ => ErrorCode::OFFSET_NOT_AVAILABLE,
        };
        // As in the Java client: only a refusal is final, and codes we do not know are retried.
        let refused = matches!(
            code,
            ErrorCode::TOPIC_AUTHORIZATION_FAILED | ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT
        );
        Err(
            Error::broker(code, format_args!("look up an offset of {partition}"))
                .at(partition)
                .retriable(!refused),
        )
    };
    Ok(partitions.iter().map(result).collect())
}

impl Cluster {
    /// Answers one query for each partition, retrying until the API timeout.
    pub async fn list_offsets(
        &self,
        queries: impl IntoIterator<Item = (TopicPartition, OffsetQuery)>,
        isolation: Isolation,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let queries: BTreeMap<_, _> = queries.into_iter().collect();
        let _interests: Vec<_> = queries
            .keys()
            .map(|partition| self.track(partition.topic()))
            .collect();
        for partition in queries.keys() {
            self.require_partition(partition).await?;
        }
        let found = Mutex::new(BTreeMap::new());
        self.retry("look up offsets", || {
            self.list_offsets_once(&queries, isolation, &found)
        })
        .await?;
        Ok(found.into_inner())
    }

    async fn list_offsets_once(
        &self,
        queries: &BTreeMap<TopicPartition, OffsetQuery>,
        isolation: Isolation,
        found: &Mutex<BTreeMap<TopicPartition, i64>>,
    ) -> Result<()> {
        let snapshot = self.snapshot();
        let mut failures = Vec::new();
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for (partition, query) in queries
            .iter()
            .filter(|(partition, _)| !found.lock().contains_key(partition))
        {
            match snapshot
                .partition(partition)
                .and_then(|known| Some((known.leader?, known.leader_epoch)))
            {
                Some((leader, epoch)) => {
                    by_leader
                        .entry(leader)
                        .or_default()
                        .push((partition.clone(), epoch, *query))
                }
                None => failures.push(
                    snapshot
                        .topic_error(partition.topic())
                        .cloned()
                        .unwrap_or_else(|| {
                            Error::broker(
                                ErrorCode::LEADER_NOT_AVAILABLE,
                                format_args!("reach {partition}"),
                            )
                            .at(partition)
                        }),
                ),
            }
        }
        let ask = |(leader, asked): (i32, Vec<_>)| {
            let link = self.general_link(leader);
            self.runtime()
                .spawn(async move { (ask_offsets(&link, &asked, isolation).await, asked) })
        };
        for task in by_leader.into_iter().map(ask).collect::<Vec<_>>() {
            match task.await? {
                (Err(failure), _) => failures.push(failure),
                (Ok(results), asked) => {
                    for ((partition, ..), result) in asked.into_iter().zip(results) {
                        match result {
                            Ok(offset) => drop(found.lock().insert(partition, offset)),
                            Err(failure) => failures.push(failure),
                        }
                    }
                }
            }
        }
        match failures.into_iter().min_by_key(Error::is_retriable) {
            Some(failure) => {
                self.refresh();
                Err(failure)
            }
            None => Ok(()),
        }
    }
}

//! Carries out the planner's orders on the wire.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse, OffsetForLeaderEpochRequest};

use super::codes::{self, Verdict};
use super::confirm::confirm_leader;
use super::cursor::Question;
use super::gauge::Marks;
use super::planner::{AskOrder, Asked, FetchOrder, Fetched, FetchedPartition, TopicRef};
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::types::Isolation;
use crate::client::cluster::{Cluster, Link, OffsetQuery, ask_offsets};
use crate::client::net::Address;
use crate::config::ConsumerSettings;
use crate::protocol::wire;

/// A broker that is this late may be dead. Metadata finds its successor long before the request times out.
const OVERDUE: Duration = Duration::from_secs(3);
const FIRST_WITH_IDS: i16 = 13;

/// Where the leaders that a reply names can be reached (KIP-951).
pub(super) type Endpoints = HashMap<i32, Address>;

pub(super) async fn fetch(
    cluster: &Cluster,
    link: &Link,
    settings: &ConsumerSettings,
    order: &FetchOrder,
) -> Result<(Fetched, Endpoints)> {
    let exchange = async {
        let connection = link.connection().await?;
        let version = connection.version_up_to::<FetchRequest>(if order.has_ids {
            i16::MAX
        } else {
            FIRST_WITH_IDS - 1
        })?;
        let reply = connection
            .send(&fetch_request(settings, order), version, order.wait)?
            .await?;
        // All that can go wrong at this level concerns the session, which a full fetch mends.
        Error::check(
            reply.error_code,
            format_args!("fetch from broker {}", order.broker),
        )
        .map_err(|e| e.retriable(true))?;
        Ok(fetched(reply, version))
    };
    watchful(cluster, order.wait, exchange).await
}

async fn watchful<T>(cluster: &Cluster, wait: Duration, exchange: impl Future<Output = T>) -> T {
    let mut exchange = pin!(exchange);
    let mut patience = wait + OVERDUE;
    loop {
        match tokio::time::timeout(patience, &mut exchange).await {
            Ok(result) => return result,
            Err(_) => cluster.refresh(),
        }
        patience = OVERDUE;
    }
}

fn fetch_request(settings: &ConsumerSettings, order: &FetchOrder) -> FetchRequest {
    let size = |bytes: usize| i32::try_from(bytes).unwrap_or(i32::MAX);
    let topics = wire::by_topic(order.changes.send.iter().map(|(partition, want)| {
        let item = FetchPartition::default()
            .with_partition(partition.partition())
            .with_current_leader_epoch(want.leader_epoch)
            .with_fetch_offset(want.offset)
            .with_partition_max_bytes(size(want.max_bytes));
        ((partition.topic(), want.topic_id), item)
    }));
    let topics = topics.into_iter().map(|((name, id), items)| {
        FetchTopic::default()
            .with_topic(wire::topic_name(name))
            .with_topic_id(id)
            .with_partitions(items)
    });
    let forgotten = wire::by_topic(
        order
            .changes
            .forget
            .iter()
            .map(|(p, id)| ((p.topic(), *id), p.partition())),
    );
    let forgotten = forgotten.into_iter().map(|((name, id), numbers)| {
        ForgottenTopic::default()
            .with_topic(wire::topic_name(name))
            .with_topic_id(id)
            .with_partitions(numbers)
    });
    let rack = settings.rack.as_deref().filter(|_| order.accepts_followers);
    FetchRequest::default()
        .with_max_wait_ms(wire::millis(order.wait).max(1))
        .with_min_bytes(size(settings.fetch_min_bytes.clamp(1, order.max_bytes)))
        .with_max_bytes(size(order.max_bytes))
        .with_isolation_level((settings.isolation == Isolation::ReadCommitted).into())
        .with_session_id(order.changes.id)
        .with_session_epoch(order.changes.epoch)
        .with_topics(topics.collect())
        .with_forgotten_topics_data(forgotten.collect())
        .with_rack_id(wire::text(rack.unwrap_or_default()))
}

fn fetched(reply: FetchResponse, version: i16) -> (Fetched, Endpoints) {
    let partitions = reply.responses.into_iter().flat_map(|topic| {
        let name = if version >= FIRST_WITH_IDS {
            TopicRef::Id(topic.topic_id)
        } else {
            TopicRef::Name(topic.topic.to_string())
        };
        topic.partitions.into_iter().map(move |p| FetchedPartition {
            topic: name.clone(),
            number: p.partition_index,
            code: ErrorCode::new(p.error_code),
            marks: Marks {
                high_watermark: p.high_watermark,
                last_stable: if p.last_stable_offset < 0 {
                    p.high_watermark
                } else {
                    p.last_stable_offset
                },
            },
            follower: Some(p.preferred_read_replica.0).filter(|id| *id >= 0),
            hint: Some((p.current_leader.leader_id.0, p.current_leader.leader_epoch))
                .filter(|(id, _)| *id >= 0),
            records: p.records.unwrap_or_default(),
            aborted: p
                .aborted_transactions
                .iter()
                .flatten()
                .map(|t| (t.producer_id.0, t.first_offset))
                .collect(),
        })
    });
    let endpoints = reply
        .node_endpoints
        .iter()
        .filter_map(|n| Some((n.node_id.0, Address::advertised(&n.host, n.port)?)));
    let throttled = reply.throttle_time_ms > 0;
    (
        Fetched {
            session_id: reply.session_id,
            throttled,
            partitions: partitions.collect(),
        },
        endpoints.collect(),
    )
}

/// One answer for each question, in order.
pub(super) async fn ask(
    cluster: &Cluster,
    isolation: Isolation,
    order: &AskOrder,
) -> Vec<Result<i64>> {
    let link = cluster.general_link(order.broker);
    let lookup = |asked: &Asked| {
        let query = match asked.question {
            Question::Start(query) => query,
            Question::Stop => OffsetQuery::Stop,
            _ => OffsetQuery::Latest,
        };
        (asked.partition.clone(), asked.leader_epoch, query)
    };
    let lookups: Vec<_> = order.questions.iter().map(lookup).collect();
    let exchange = async {
        match order.questions.first().map(|asked| asked.question) {
            Some(Question::EpochEnd(_)) => epoch_ends(cluster, &link, order).await,
            Some(Question::Leads) => {
                let verdicts = confirm_leader(cluster, order).await.into_iter();
                Ok(verdicts.map(|verdict| verdict.map(|()| 0)).collect())
            }
            _ => ask_offsets(&link, &lookups, isolation).await,
        }
    };
    let answers = watchful(cluster, Duration::ZERO, exchange).await;
    answers.unwrap_or_else(|error| vec![Err(error); order.questions.len()])
}

async fn epoch_ends(cluster: &Cluster, link: &Link, order: &AskOrder) -> Result<Vec<Result<i64>>> {
    let questions = &order.questions;
    let mut sorted: Vec<_> = questions.iter().collect();
    sorted.sort_by_key(|asked| &asked.partition);
    let topics = wire::by_topic(sorted.into_iter().filter_map(|asked| {
        let Question::EpochEnd(epoch) = asked.question else {
            return None;
        };
        let item = OffsetForLeaderPartition::default()
            .with_partition(asked.partition.partition())
            .with_current_leader_epoch(asked.leader_epoch)
            .with_leader_epoch(epoch);
        Some((asked.partition.topic(), item))
    }));
    let topic = |(name, items)| {
        OffsetForLeaderTopic::default()
            .with_topic(wire::topic_name(name))
            .with_partitions(items)
    };
    let request = OffsetForLeaderEpochRequest::default()
        .with_replica_id((-1).into())
        .with_topics(topics.into_iter().map(topic).collect());
    let reply = match link.call(|_| request).await {
        // A broker that cannot say is taken not to have truncated.
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            return Ok(vec![Ok(i64::MAX); questions.len()]);
        }
        reply => reply?,
    };

    let ends: HashMap<_, _> = (reply.topics.iter())
        .flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|end| ((topic.topic.as_str(), end.partition), end))
        })
        .collect();
    let answer = |Asked { partition, .. }: &Asked| {
        let code = match ends.get(&(partition.topic(), partition.partition())) {
            Some(end) if end.error_code == 0 => return Ok(end.end_offset),
            Some(end) => ErrorCode::new(end.error_code),
            None => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        };
        let error = Error::broker(code, format_args!("check {partition} for truncation"));
        Err(error.retriable(codes::epoch_end(code) == Verdict::Retry))
    };
    let mut answers: Vec<_> = questions.iter().map(answer).collect();
    let is_cut = |asked: &Asked, end: &Result<i64>| {
        end.as_ref().is_ok_and(|end| Some(*end) < asked.position)
    };
    if questions
        .iter()
        .zip(&answers)
        .any(|(a, end)| is_cut(a, end))
    {
        // This API goes by name, so what looks like truncation may be a re-created topic.
        cluster.refreshed().await;
        let verdicts = confirm_leader(cluster, order).await;
        for ((asked, end), verdict) in questions.iter().zip(&mut answers).zip(verdicts) {
            if let (true, Err(doubt)) = (is_cut(asked, end), verdict) {
                *end = Err(doubt);
            }
        }
    }
    Ok(answers)
}

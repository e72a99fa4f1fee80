//! Transactions that end while one of their partitions has no leader. From 4.3, Kafka writes no
//! marker there, and the records take the outcome of the producer's next transaction.

use std::time::Duration;

use handover::Isolation::{ReadCommitted, ReadUncommitted};
use handover::{
    Admin, Checkpoint, Client, GroupMembership, GroupProtocol, Message, Producer, Step, Topic,
    TopicPartition, Transformer, TransformerBuilder,
};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{Cluster, JavaRecord, PATIENCE, eventually, unique};

use crate::bed::{Stage, quick_groups};
use crate::recovery::{copy_until, finish, is_records};

const OFFSETS: &str = "__consumer_offsets";

/// Broker 1 coordinates transactions and stays up. Broker 2 has all that is to go without a leader.
async fn cluster(transaction_version: i16) -> Cluster {
    let kafka = quick_groups(Cluster::builder())
        .brokers(2)
        .feature("transaction.version", transaction_version)
        .property("transaction.state.log.min.isr", 1)
        .property("transaction.state.log.num.partitions", 1)
        .property("offsets.topic.num.partitions", 1);
    let kafka = kafka.start().await;
    kafka.transaction_coordinator("any").await;
    kafka.group_coordinator("any").await;
    kafka.reassign("__transaction_state", 0, &[1]).await;
    kafka
}

async fn topic_on(kafka: &Cluster, broker: i32) -> String {
    let topic = unique("topic");
    kafka.create_topic_on(&topic, &[vec![broker]], &[]).await;
    topic
}

async fn stop_second_broker(kafka: &Cluster, topic: &str) {
    kafka.stop(2).await;
    kafka
        .await_partitions(topic, |all| all[0].leader_id.0 < 0)
        .await;
}

/// A coordinator that waited for the leader would never get this far.
async fn await_completions(admin: &Admin) {
    eventually(PATIENCE, async || {
        let all = admin.list_transactions().await.unwrap();
        all.iter()
            .all(|it| it.state == "Empty" || it.state.starts_with("Complete"))
    })
    .await;
}

async fn committed_values(kafka: &Cluster, topic: &str) -> String {
    kafka.await_markers(topic).await;
    let records = kafka.java().await.dump(topic, ReadCommitted).await;
    Vec::from_iter(records.iter().map(JavaRecord::text)).join(" ")
}

/// Its id is also the group that it commits offsets for.
struct Writer {
    id: String,
    producer: Producer,
    topic: Topic,
}

impl Writer {
    /// With a transaction open, which holds the record `first` and the offset 1.
    async fn begin(kafka: &Cluster) -> Self {
        let (id, topic) = (unique("writer"), topic_on(kafka, 2).await);
        let client = Client::connect(kafka.bootstrap()).await.unwrap();
        let producer = Producer::builder(&client).transactional_id(&id);
        let producer = producer.build().unwrap();
        producer.init_transactions().await.unwrap();
        let topic = producer.topic(&topic).await.unwrap();
        let writer = Self {
            id,
            producer,
            topic,
        };
        writer.write("first", Some(1)).await;
        writer
    }

    async fn write(&self, value: &str, offset: Option<i64>) {
        self.producer.begin_transaction().unwrap();
        self.topic.send(Message::new().value(value)).await.unwrap();
        let input = TopicPartition::new(self.topic.name(), 0);
        let offsets = offset.map(|offset| (input, Checkpoint::new(offset)));
        let group = GroupMembership::outside(&self.id);
        self.producer.send_offsets(&group, offsets).await.unwrap();
        self.producer.flush().await.unwrap();
    }

    async fn expect(&self, kafka: &Cluster, values: &str, offset: Option<i64>) {
        assert_eq!(committed_values(kafka, self.topic.name()).await, values);
        let committed = kafka.committed(&self.id, self.topic.name()).await;
        assert_eq!(committed.get(&0).map(|(offset, _)| *offset), offset);
    }
}

async fn a_producers_outcomes_stand(kafka: &Cluster, admin: &Admin) {
    kafka.reassign(OFFSETS, 0, &[2]).await;
    let aborted = Writer::begin(kafka).await;
    let committed = Writer::begin(kafka).await;
    let quiet = Writer::begin(kafka).await;
    let bereft = Writer::begin(kafka).await;

    stop_second_broker(kafka, quiet.topic.name()).await;
    aborted.producer.abort_transaction().await.unwrap();
    for writer in [&committed, &quiet, &bereft] {
        writer.producer.commit_transaction().await.unwrap();
    }
    await_completions(admin).await;
    kafka.delete_topic(bereft.topic.name()).await;
    kafka.restart(2).await;

    aborted.write("second", None).await;
    aborted.producer.commit_transaction().await.unwrap();
    aborted.expect(kafka, "second", None).await;

    committed.write("second", Some(2)).await;
    committed.producer.abort_transaction().await.unwrap();
    committed.expect(kafka, "first", Some(1)).await;

    // Nothing more is written, and readers must get on all the same.
    kafka.await_markers(OFFSETS).await;
    quiet.expect(kafka, "first", Some(1)).await;

    // A topic that is gone is not waited for.
    let topic = bereft.producer.topic(quiet.topic.name()).await.unwrap();
    let bereft = Writer { topic, ..bereft };
    bereft.write("second", Some(2)).await;
    bereft.producer.commit_transaction().await.unwrap();
    kafka.await_markers(OFFSETS).await;
    bereft.expect(kafka, "first second", Some(2)).await;
}

/// A member with output in an open transaction, in a partition of broker 2.
async fn copying(
    kafka: &Cluster,
    describe: fn(TransformerBuilder) -> TransformerBuilder,
) -> (Stage<'_>, Transformer, Topic) {
    let mut stage = Stage::reading(kafka, GroupProtocol::Classic, topic_on(kafka, 1).await).await;
    stage.output = topic_on(kafka, 2).await;
    stage.feed(0..1).await;
    let client = Client::builder(kafka.bootstrap()).client_id(stage.id(0));
    let client = client.api_timeout(Duration::from_secs(3)).connect().await;
    let member = Transformer::builder(&client.unwrap(), &stage.group).topics([&stage.input]);
    let member = describe(member.commit_interval(PATIENCE * 2)).build();
    let mut member = member.await.unwrap();
    let output = member.topic(&stage.output).await.unwrap();
    copy_until(&mut member, &output, is_records).await;
    eventually(PATIENCE, async || {
        kafka.end_offsets(&stage.output, ReadUncommitted).await == [1]
    })
    .await;
    (stage, member, output)
}

async fn a_transformer_copies_once(kafka: &Cluster, admin: &Admin) {
    kafka.reassign(OFFSETS, 0, &[1]).await;
    let (in_doubt, mut doubter, output) = copying(kafka, |member| member).await;
    let brief = |member: TransformerBuilder| {
        member.producer(|p| p.transaction_timeout(Duration::from_secs(8)))
    };
    let (timed_out, mut sleeper, _) = copying(kafka, brief).await;

    stop_second_broker(kafka, output.name()).await;
    let ends = kafka.proxy().on(&in_doubt.id(0)).api(ApiKey::EndTxn);
    let unanswered = ends.inject(Fault::DropReply);
    doubter.commit_soon();
    copy_until(&mut doubter, &output, |step| {
        matches!(step, Step::Rewound(_))
    })
    .await;
    drop(unanswered);
    await_completions(admin).await;
    kafka.restart(2).await;

    finish(&in_doubt, &mut doubter, 1).await;
    assert!(finish(&timed_out, &mut sleeper, 1).await > 0);
}

async fn outcomes_stand(transaction_version: i16) {
    let kafka = cluster(transaction_version).await;
    let admin = Admin::new(&Client::connect(kafka.bootstrap()).await.unwrap());
    a_producers_outcomes_stand(&kafka, &admin).await;
    a_transformer_copies_once(&kafka, &admin).await;
}

#[tokio::test]
async fn a_transaction_keeps_its_outcome_in_a_partition_without_a_leader() {
    outcomes_stand(2).await;
}

#[tokio::test]
async fn so_it_does_under_the_older_protocol() {
    outcomes_stand(1).await;
}

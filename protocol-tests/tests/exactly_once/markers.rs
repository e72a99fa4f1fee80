//! Transactions that end while one of their partitions has no leader. From 4.3, Kafka writes no
//! marker there, and the records take the outcome of the producer's next transaction.

mod successors;

use std::time::Duration;

use handover::Isolation::{ReadCommitted, ReadUncommitted};
use handover::{
    Admin, Checkpoint, Client, GroupMembership, GroupProtocol, Message, Producer, Step, Topic,
    TopicPartition, Transformer, TransformerBuilder,
};
use protocol_tests::proxy::{ApiKey, Fault, Rule};
use protocol_tests::{Cluster, JavaRecord, PATIENCE, eventually, unique};

use crate::bed::{Stage, quick_groups};
use crate::recovery::{copy_until, finish, is_records};

const OFFSETS: &str = "__consumer_offsets";
/// For what a test lets time out.
const BRIEF: Duration = Duration::from_secs(10);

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

/// Its id is also its client id, and the group that it commits offsets for.
struct Writer {
    id: String,
    producer: Producer,
    topic: Topic,
}

impl Writer {
    async fn new(kafka: &Cluster, patience: Duration) -> Self {
        let topic = topic_on(kafka, 2).await;
        Self::named(kafka, unique("writer"), &topic, patience).await
    }

    async fn named(kafka: &Cluster, id: String, topic: &str, patience: Duration) -> Self {
        let client = Client::builder(kafka.bootstrap()).client_id(&id);
        let client = client.api_timeout(patience).connect().await.unwrap();
        let producer = Producer::builder(&client).transactional_id(&id);
        let producer = producer.delivery_timeout(patience).build().unwrap();
        while let Err(error) = producer.init_transactions().await {
            assert!(error.is_retriable(), "{error}");
        }
        let topic = producer.topic(topic).await.unwrap();
        Self {
            id,
            producer,
            topic,
        }
    }

    /// With a transaction open, which holds the record `first` and the offset 1.
    async fn begun(kafka: &Cluster) -> Self {
        let writer = Self::new(kafka, PATIENCE).await;
        writer.write("first").await.unwrap();
        writer
            .send_offset(&writer.topic, Checkpoint::new(1))
            .await
            .unwrap();
        writer
    }

    async fn write(&self, value: &str) -> handover::Result<()> {
        self.producer.begin_transaction()?;
        self.topic.send(Message::new().value(value)).await?;
        self.producer.flush().await
    }

    async fn commit(&self, value: &str) {
        self.write(value).await.unwrap();
        self.producer.commit_transaction().await.unwrap();
    }

    async fn send_offset(&self, input: &Topic, at: Checkpoint) -> handover::Result<()> {
        let offsets = [(TopicPartition::new(input.name(), 0), at)];
        let group = GroupMembership::outside(&self.id);
        self.producer.send_offsets(&group, offsets).await
    }

    async fn move_to(&mut self, topic: &str) {
        self.topic = self.producer.topic(topic).await.unwrap();
    }

    async fn expect(&self, kafka: &Cluster, values: &str, offset: Option<i64>) {
        assert_eq!(committed_values(kafka, self.topic.name()).await, values);
        let committed = kafka.committed(&self.id, self.topic.name()).await;
        assert_eq!(committed.get(&0).map(|(offset, _)| *offset), offset);
    }
}

async fn a_producers_outcomes_stand(kafka: &Cluster, admin: &Admin) {
    kafka.reassign(OFFSETS, 0, &[2]).await;
    let (aborted, committed, quiet, ticking, closing, mut bereft) = tokio::join!(
        Writer::begun(kafka),
        Writer::begun(kafka),
        Writer::begun(kafka),
        Writer::begun(kafka),
        Writer::begun(kafka),
        Writer::begun(kafka),
    );
    let too_large = Checkpoint::new(1).with_metadata("x".repeat(5000));
    aborted
        .send_offset(&quiet.topic, too_large)
        .await
        .unwrap_err();

    stop_second_broker(kafka, quiet.topic.name()).await;
    aborted.producer.abort_transaction().await.unwrap();
    for writer in [&committed, &quiet, &ticking, &closing, &bereft] {
        writer.producer.commit_transaction().await.unwrap();
    }
    await_completions(admin).await;
    kafka.delete_topic(bereft.topic.name()).await;
    let (closed, ()) = tokio::join!(closing.producer.clone().close(PATIENCE), kafka.restart(2));
    closed.unwrap();

    eventually(PATIENCE, async || {
        ticking.producer.begin_transaction().unwrap();
        ticking.producer.commit_transaction().await.unwrap();
        kafka.end_offsets(ticking.topic.name(), ReadCommitted).await != [0]
    })
    .await;
    aborted.commit("second").await;
    committed.write("second").await.unwrap();
    (committed
        .send_offset(&committed.topic, Checkpoint::new(2))
        .await)
        .unwrap();
    committed.producer.abort_transaction().await.unwrap();
    bereft.move_to(&topic_on(kafka, 1).await).await;
    bereft.commit("second").await;

    kafka.await_markers(OFFSETS).await;
    aborted.expect(kafka, "second", None).await;
    bereft.expect(kafka, "second", None).await;
    for writer in [&committed, &quiet, &ticking, &closing] {
        writer.expect(kafka, "first", Some(1)).await;
    }
}

/// Its partition has no leader before it writes there.
async fn an_unwritten_partition_is_not_waited_for(kafka: &Cluster, mut writer: Writer) {
    writer.write("lost").await.unwrap_err();
    writer.producer.abort_transaction().await.unwrap();
    writer.move_to(&topic_on(kafka, 1).await).await;
    writer.commit("kept").await;
    writer.expect(kafka, "kept", None).await;
}

/// Its committed record lacks a marker, and no reply comes to the end of the repeat.
async fn an_unanswered_repeat_is_seen_through(kafka: &Cluster, writer: Writer, unanswered: Rule) {
    unanswered.await_hits(1).await;
    writer.write("lost").await.unwrap_err();
    writer.producer.abort_transaction().await.unwrap();
    drop(unanswered);
    writer.commit("second").await;
    writer.expect(kafka, "first second", None).await;
}

fn drop_replies_to_ends(kafka: &Cluster, client_id: &str) -> Rule {
    let ends = kafka.proxy().on(client_id).api(ApiKey::EndTxn);
    ends.inject(Fault::CutAfter)
}

type Describe = fn(TransformerBuilder) -> TransformerBuilder;

/// A member with output in an open transaction, in a partition of broker 2.
async fn copying(kafka: &Cluster, describe: Describe) -> (Stage<'_>, Transformer, Topic) {
    let mut stage = Stage::reading(kafka, GroupProtocol::Classic, topic_on(kafka, 1).await).await;
    stage.output = topic_on(kafka, 2).await;
    stage.feed(0..1).await;
    let client = Client::builder(kafka.bootstrap()).client_id(stage.id(0));
    let client = client.api_timeout(BRIEF).connect().await;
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

/// These share one outage, to save time.
async fn outcomes_stand_through_timeouts(kafka: &Cluster, admin: &Admin) {
    kafka.reassign(OFFSETS, 0, &[1]).await;
    let (late, deaf) = tokio::join!(Writer::new(kafka, BRIEF), Writer::new(kafka, BRIEF));
    deaf.write("first").await.unwrap();
    let (in_doubt, mut doubter, output) = copying(kafka, |member| member).await;
    let brief = |member: TransformerBuilder| member.producer(|p| p.transaction_timeout(BRIEF));
    let (timed_out, mut sleeper, _) = copying(kafka, brief).await;
    let (bereaved, dead, _) = copying(kafka, |member| member).await;

    stop_second_broker(kafka, output.name()).await;
    deaf.producer.commit_transaction().await.unwrap();
    let unanswered = drop_replies_to_ends(kafka, &deaf.id);
    let doubt = async {
        let _unanswered = drop_replies_to_ends(kafka, &in_doubt.id(0));
        doubter.commit_soon();
        copy_until(&mut doubter, &output, |it| matches!(it, Step::Rewound(_))).await;
    };
    // The heir's fence aborts the open transaction, and wipes that from the coordinator.
    drop(dead);
    let mut heir = brief(bereaved.builder(1).await).build().await.unwrap();
    let heirs_output = heir.topic(&bereaved.output).await.unwrap();
    tokio::join!(
        doubt,
        an_unwritten_partition_is_not_waited_for(kafka, late),
        copy_until(&mut heir, &heirs_output, is_records),
    );
    await_completions(admin).await;
    kafka.restart(2).await;

    let (_, _, rewinds, ()) = tokio::join!(
        finish(&bereaved, &mut heir, 1),
        finish(&in_doubt, &mut doubter, 1),
        finish(&timed_out, &mut sleeper, 1),
        an_unanswered_repeat_is_seen_through(kafka, deaf, unanswered),
    );
    assert!(rewinds > 0);
}

async fn outcomes_stand(transaction_version: i16) {
    let kafka = cluster(transaction_version).await;
    let admin = Admin::new(&Client::connect(kafka.bootstrap()).await.unwrap());
    a_producers_outcomes_stand(&kafka, &admin).await;
    successors::outcomes_outlive_their_producers(&kafka, &admin).await;
    outcomes_stand_through_timeouts(&kafka, &admin).await;
}

#[tokio::test]
async fn a_transaction_keeps_its_outcome_in_a_partition_without_a_leader() {
    outcomes_stand(2).await;
}

#[tokio::test]
async fn so_it_does_under_the_older_protocol() {
    outcomes_stand(1).await;
}

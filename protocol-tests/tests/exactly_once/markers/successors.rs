//! The producer is gone before the leader is back, or the transaction is a sink's.

use futures_util::future::join_all;
use handover::sink::{Prepared, Sink};
use handover::{ErrorCode, ErrorKind};
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, TopicResponse};
use kafka_protocol::messages::write_txn_markers_response::*;
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeProducersResponse, WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
};
use protocol_tests::within;

use super::*;

impl Writer {
    /// Dies without a word, and starts again under the same id.
    async fn succeeded(self, kafka: &Cluster) -> Self {
        let (id, topic) = (self.id.clone(), self.topic.name().to_owned());
        drop(self);
        Self::named(kafka, id, &topic, PATIENCE).await
    }

    /// Commits after its successor has seen the transaction open, and before that takes the id.
    async fn succeeded_amid_its_commit(self, kafka: &Cluster, admin: &Admin) -> Self {
        let takings = kafka.proxy().on(&self.id).api(ApiKey::InitProducerId);
        let held = takings.inject(Fault::HoldRequest);
        let (id, topic) = (self.id.clone(), self.topic.name().to_owned());
        let commit = async {
            held.await_hits(1).await;
            self.producer.commit_transaction().await.unwrap();
            drop(self);
            eventually(PATIENCE, async || {
                let found = admin.describe_transactions(&[&id]).await.remove(0);
                found.unwrap().state == "CompleteCommit"
            })
            .await;
            drop(held);
        };
        tokio::join!(Self::named(kafka, id.clone(), &topic, PATIENCE), commit).0
    }
}

/// A successor that has opened no topic, on a client where another producer uses the old one's.
struct Lodger {
    producer: Producer,
    neighbour: Topic,
}

impl Lodger {
    async fn after(writer: Writer, kafka: &Cluster) -> Self {
        let (id, topic) = (writer.id.clone(), writer.topic.name().to_owned());
        drop(writer);
        let client = Client::builder(kafka.bootstrap()).metadata_max_age(10 * PATIENCE);
        let client = client.connect().await.unwrap();
        let neighbour = Producer::builder(&client).build().unwrap();
        let neighbour = neighbour.topic(&topic).await.unwrap();
        let producer = Producer::builder(&client).transactional_id(id);
        let producer = producer.build().unwrap();
        producer.init_transactions().await.unwrap();
        Self {
            producer,
            neighbour,
        }
    }
}

struct Sinking {
    name: String,
    sink: Sink,
    topic: String,
    /// For the record `first`.
    token: Prepared,
}

impl Sinking {
    async fn prepared(kafka: &Cluster) -> Self {
        let (name, topic) = (unique("sink"), topic_on(kafka, 2).await);
        let client = Client::connect(kafka.bootstrap()).await.unwrap();
        let mut sink = Sink::builder(&client, &name).build().await.unwrap();
        let first = Message::new().value("first");
        sink.send(&topic, first).await.unwrap();
        let token = sink.prepare().await.unwrap();
        Self {
            name,
            sink,
            topic,
            token,
        }
    }

    async fn write(&self, value: &str) {
        let receipt = self.sink.send(&self.topic, Message::new().value(value));
        receipt.await.unwrap().await.unwrap();
    }

    async fn checkpoint(&mut self) {
        let token = self.sink.prepare().await.unwrap();
        self.sink.commit(&token).await.unwrap();
    }

    async fn restored(self, kafka: &Cluster) -> Self {
        drop(self.sink);
        let client = Client::builder(kafka.bootstrap()).client_id(&self.name);
        let client = client.connect().await.unwrap();
        let sink = Sink::builder(&client, &self.name).restore([self.token.clone()]);
        let sink = sink.build().await.unwrap();
        Self { sink, ..self }
    }
}

const DYNAMIC: Describe = |member| member;
const STATIC: Describe = |member| member.consumer(|it| it.instance_id("only"));

/// A member that died with its commit on the way. The commit arrives when the rule is dropped.
async fn dead_in_commit(kafka: &Cluster, describe: Describe) -> (Stage<'_>, Rule) {
    let (stage, mut member, output) = copying(kafka, describe).await;
    let ends = kafka.proxy().on(&stage.id(0)).api(ApiKey::EndTxn);
    let held = ends.inject(Fault::HoldRequest);
    member.commit_soon();
    tokio::select! {
        _ = copy_until(&mut member, &output, |_| false) => {}
        () = held.await_hits(1) => {}
    }
    (stage, held)
}

async fn a_successor_finishes(stage: &Stage<'_>, describe: Describe) {
    let mut member = describe(stage.builder(1).await).build().await.unwrap();
    stage.feed(1..2).await;
    finish(stage, &mut member, 2).await;
}

/// The successor cannot look into a partition that has no leader.
async fn a_wait_for_a_leader_gives_way_to_an_abort(kafka: &Cluster, writer: &Writer) {
    let lookups = kafka.proxy().on(&writer.id).api(ApiKey::Metadata);
    let lookups = lookups.inject(Fault::None);
    writer.producer.begin_transaction().unwrap();
    let lost = writer.topic.send(Message::new().value("lost"));
    let receipt = lost.await.unwrap();
    lookups.await_hits(2).await;
    let abort = writer.producer.abort_transaction();
    within(PATIENCE / 2, abort).await.unwrap();
    receipt.await.unwrap_err();
}

async fn a_commit_outlives_its_producer(kafka: &Cluster, writer: Writer) {
    writer.write("second").await.unwrap();
    let second = writer.send_offset(&writer.topic, Checkpoint::new(2));
    second.await.unwrap();
    writer.producer.abort_transaction().await.unwrap();
    writer.expect(kafka, "first", Some(1)).await;
}

async fn an_abort_outlives_its_producer(kafka: &Cluster, writer: Writer, elsewhere: &Topic) {
    writer.write("second").await.unwrap();
    let second = writer.send_offset(elsewhere, Checkpoint::new(2));
    second.await.unwrap();
    writer.producer.commit_transaction().await.unwrap();
    writer.expect(kafka, "second", None).await;
}

/// It never saw the outcome, which the coordinator no longer has.
async fn a_forgotten_outcome_is_left_to_an_operator(
    kafka: &Cluster,
    admin: &Admin,
    writer: Writer,
) {
    let error = writer.write("never").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TransactionForgotten, "{error}");
    assert!(error.to_string().contains(writer.topic.name()), "{error}");
    let pasted = "handover transaction commit";
    assert!(!error.to_string().contains(pasted), "{error}");
    let partition = [TopicPartition::new(writer.topic.name(), 0)];
    let open = admin.open_transactions(&partition).await.unwrap();
    let committed = admin.commit_hanging_transactions(&open).await;
    assert!(matches!(committed[..], [Ok(())]), "{committed:?}");
    let writer = writer.succeeded(kafka).await;
    writer.commit("second").await;
    writer.expect(kafka, "first second", None).await;
}

fn forbid_markers(kafka: &Cluster, writer: &Writer) -> Rule {
    let markers = kafka.proxy().on(&writer.id);
    markers.answer(|request: &WriteTxnMarkersRequest| {
        let partition = WritableTxnMarkerPartitionResult::default()
            .with_error_code(ErrorCode::CLUSTER_AUTHORIZATION_FAILED.get());
        let topic = WritableTxnMarkerTopicResult::default()
            .with_name(request.markers[0].topics[0].name.clone())
            .with_partitions(vec![partition]);
        let marker = WritableTxnMarkerResult::default().with_topics(vec![topic]);
        WriteTxnMarkersResponse::default().with_markers(vec![marker])
    })
}

/// As for a user who may write a topic and not read it.
fn forbid_looks(kafka: &Cluster, client_id: &str) -> Rule {
    let looks = kafka.proxy().on(client_id);
    looks.answer(|request: &DescribeProducersRequest| {
        let partition = PartitionResponse::default()
            .with_error_code(ErrorCode::TOPIC_AUTHORIZATION_FAILED.get());
        let topic = TopicResponse::default()
            .with_name(request.topics[0].name.clone())
            .with_partitions(vec![partition]);
        DescribeProducersResponse::default().with_topics(vec![topic])
    })
}

async fn an_empty_transaction_needs_no_permission(kafka: &Cluster, writer: Writer) {
    writer.write("second").await.unwrap();
    writer.producer.abort_transaction().await.unwrap();
    writer.expect(kafka, "first", None).await;
}

/// It opens `topic` within a transaction, when it is too late for an empty one.
async fn a_marker_that_is_forbidden_stops_the_producer(
    kafka: &Cluster,
    writer: Writer,
    topic: &str,
) {
    writer.write("elsewhere").await.unwrap();
    let never = writer.producer.send_and_wait(topic, Message::new());
    let error = never.await.unwrap_err();
    let remedy = format!("handover transaction commit -t {topic}:0 --start-offset 0 --hanging");
    assert!(
        error.is_fatal() && error.to_string().contains(&remedy),
        "{error}"
    );
    assert_eq!(kafka.end_offsets(topic, ReadUncommitted).await, [1]);
    // Its own transaction would stay open until its timeout.
    writer.succeeded(kafka).await;
}

async fn a_quiet_sink_shows_its_commit(kafka: &Cluster, mut quiet: Sinking) {
    quiet.checkpoint().await;
    assert_eq!(committed_values(kafka, &quiet.topic).await, "first");
}

/// Opening the topic changes nothing in its client's metadata.
async fn a_topic_opened_after_a_quiet_spell_is_looked_at(kafka: &Cluster, lodger: Lodger) {
    let behind = Message::new().value("behind");
    lodger.neighbour.send_and_wait(behind).await.unwrap();
    tokio::time::sleep(Duration::from_secs(3)).await;
    let topic = lodger.neighbour.name();
    let _open = lodger.producer.topic(topic).await.unwrap();
    assert_eq!(committed_values(kafka, topic).await, "first behind");
}

/// It has opened its topic, and has nothing more to write.
async fn a_finished_sink_shows_its_commit(kafka: &Cluster, finished: Sinking, closes: bool) {
    let _open = finished.sink.topic(&finished.topic).await.unwrap();
    if closes {
        finished.sink.close(PATIENCE).await.unwrap();
    }
    assert_eq!(committed_values(kafka, &finished.topic).await, "first");
}

async fn a_restored_sink_keeps_both_outcomes(kafka: &Cluster, mut restored: Sinking) {
    restored.write("third").await;
    // The second frees the id of the restored transaction.
    restored.checkpoint().await;
    restored.checkpoint().await;
    let values = committed_values(kafka, &restored.topic).await;
    assert_eq!(values, "first third");
}

/// Each with the record `first` in an open transaction.
async fn writing<const N: usize>(kafka: &Cluster) -> [Writer; N] {
    let one = async |_| {
        let writer = Writer::new(kafka, PATIENCE).await;
        writer.write("first").await.unwrap();
        writer
    };
    let all = join_all((0..N).map(one)).await;
    all.try_into().ok().unwrap()
}

async fn sinking<const N: usize>(kafka: &Cluster) -> [Sinking; N] {
    let all = join_all((0..N).map(|_| Sinking::prepared(kafka))).await;
    all.try_into().ok().unwrap()
}

/// These share one outage, to save time.
pub(super) async fn outcomes_outlive_their_producers(kafka: &Cluster, admin: &Admin) {
    kafka.reassign(OFFSETS, 0, &[2]).await;
    let (committed, open, writers, sinks, dynamic, fixed) = tokio::join!(
        Writer::begun(kafka),
        Writer::begun(kafka),
        writing(kafka),
        sinking(kafka),
        dead_in_commit(kafka, DYNAMIC),
        dead_in_commit(kafka, STATIC),
    );
    let [forgotten, raced, blind, powerless, late, lodger] = writers;
    let [mut quiet, idle, closing, restored, blind_sink] = sinks;
    tokio::join!(restored.write("second"), blind_sink.write("second"));
    let other_topic = topic_on(kafka, 1).await;

    stop_second_broker(kafka, &quiet.topic).await;
    drop((dynamic.1, fixed.1));
    for writer in [&committed, &forgotten, &blind, &powerless, &late, &lodger] {
        writer.producer.commit_transaction().await.unwrap();
    }
    // It waits for the leader only until its deadline, and its commit stands.
    let overdue = late.producer.clone().close(Duration::from_secs(3));
    within(BRIEF, overdue).await.unwrap();
    let (late_id, late_topic) = (late.id.clone(), late.topic.name().to_owned());
    drop(late);
    quiet.sink.commit(&quiet.token).await.unwrap();
    let (committed, open, forgotten, raced, blind, powerless, late) = tokio::join!(
        committed.succeeded(kafka),
        open.succeeded(kafka),
        async { forgotten.succeeded(kafka).await.succeeded(kafka).await },
        raced.succeeded_amid_its_commit(kafka, admin),
        blind.succeeded(kafka),
        powerless.succeeded(kafka),
        Writer::named(kafka, late_id, &other_topic, PATIENCE),
    );
    let (lodger, idle, closing, restored, blind_sink) = tokio::join!(
        Lodger::after(lodger, kafka),
        idle.restored(kafka),
        closing.restored(kafka),
        restored.restored(kafka),
        blind_sink.restored(kafka),
    );
    a_wait_for_a_leader_gives_way_to_an_abort(kafka, &open).await;
    let _refusals = [
        forbid_looks(kafka, &blind.id),
        forbid_looks(kafka, &blind_sink.name),
        forbid_markers(kafka, &powerless),
        forbid_markers(kafka, &late),
    ];
    await_completions(admin).await;
    kafka.restart(2).await;

    let elsewhere = committed.topic.clone();
    tokio::join!(
        a_commit_outlives_its_producer(kafka, committed),
        an_abort_outlives_its_producer(kafka, open, &elsewhere),
        a_forgotten_outcome_is_left_to_an_operator(kafka, admin, forgotten),
        a_forgotten_outcome_is_left_to_an_operator(kafka, admin, raced),
        an_empty_transaction_needs_no_permission(kafka, blind),
        an_empty_transaction_needs_no_permission(kafka, powerless),
        a_marker_that_is_forbidden_stops_the_producer(kafka, late, &late_topic),
        a_topic_opened_after_a_quiet_spell_is_looked_at(kafka, lodger),
        a_quiet_sink_shows_its_commit(kafka, quiet),
        a_finished_sink_shows_its_commit(kafka, idle, false),
        a_finished_sink_shows_its_commit(kafka, closing, true),
        a_restored_sink_keeps_both_outcomes(kafka, restored),
        a_restored_sink_keeps_both_outcomes(kafka, blind_sink),
        a_successor_finishes(&dynamic.0, DYNAMIC),
        a_successor_finishes(&fixed.0, STATIC),
    );
}

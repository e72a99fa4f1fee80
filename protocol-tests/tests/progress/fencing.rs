//! A member that gains partitions ends the transactions of dead members, and of no others.

use std::time::Duration;

use handover::Isolation::ReadUncommitted;
use handover::{Event, Message, Step, Transformer};
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{BrokerId, InitProducerIdRequest, MetadataRequest};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{PATIENCE, Port, eventually, eventually_some, within};

use crate::bed::{Job, Kind, each};

/// The timeouts with which the copy `by` has registered transactional ids of the copy `of`.
fn fencings(job: &Job, by: &str, of: &str) -> Vec<i32> {
    let proxy = job.kafka.proxy();
    let seen = proxy.requests(&job.id(by), ApiKey::InitProducerId);
    seen.iter()
        .map(|seen| seen.request::<InitProducerIdRequest>())
        .filter(|request| {
            let id = request.transactional_id.as_ref();
            id.is_some_and(|id| id.starts_with(&job.id(of)))
        })
        .map(|request| request.transaction_timeout_ms)
        .collect()
}

async fn await_share(member: &mut Transformer, partitions: usize) {
    while member.assignment().len() != partitions {
        within(PATIENCE, member.poll()).await.unwrap();
    }
}

/// Copies one record from the member's first partition, and waits until the broker has the copy.
async fn open_a_transaction(job: &Job, member: &mut Transformer) {
    let partition = member.assignment()[0].partition();
    job.feed_to(&job.input, partition, 0..1).await;
    while !matches!(
        within(PATIENCE, member.poll()).await.unwrap(),
        Step::Input(Event::Records(_))
    ) {}
    let output = member.topic(&job.output).await.unwrap();
    let sent = member.send(&output, Message::new().value("0")).await;
    sent.unwrap();
    eventually(PATIENCE, async || {
        job.kafka.end_offsets(&job.output, ReadUncommitted).await[0] > 0
    })
    .await;
}

#[tokio::test]
async fn a_static_member_that_came_back_with_another_id_prefix_is_not_taken_for_dead() {
    let job = Job::with_partitions(Kind::Transformer, 2).await;
    let proxy = job.kafka.proxy();
    // A copy's name is the prefix of its transactional id.
    let start = async |name, instance: &str| {
        let member = job.transformer(&job.client(name).await, name);
        let member = member.consumer(|consumer| consumer.instance_id(instance));
        member.build().await.unwrap()
    };
    let (mut one, mut two) = (start("old", "one").await, start("other", "two").await);
    let settled = |member: &Transformer| member.assignment().len() == 1;
    within(PATIENCE, async {
        while !(settled(&one) && settled(&two)) {
            tokio::select! {
                step = one.poll() => step.unwrap(),
                step = two.poll() => step.unwrap(),
            };
        }
    })
    .await;
    one.close(PATIENCE).await.unwrap();
    let mut one = start("new", "one").await;
    within(PATIENCE, await_share(&mut one, 1)).await;
    open_a_transaction(&job, &mut one).await;

    two.close(PATIENCE).await.unwrap();
    let sweeps = || proxy.requests(&job.id("other"), ApiKey::ListTransactions);
    let earlier = sweeps().len();
    let mut two = start("other", "two").await;
    within(PATIENCE, await_share(&mut two, 1)).await;
    eventually(PATIENCE, async || {
        sweeps()[earlier..].iter().any(|seen| seen.reply_bytes > 0)
    })
    .await;
    // Acting on the list takes fewer round trips than this.
    let beats = proxy.on(&job.id("other")).api(ApiKey::Heartbeat);
    beats.inject(Fault::None).await_hits(8).await;
    let fenced = !fencings(&job, "other", "new").is_empty();
    assert!(!fenced, "a live member was fenced");

    one.commit_soon();
    loop {
        match within(PATIENCE, one.poll()).await.unwrap() {
            Step::Committed => break,
            Step::Rewound(why) => panic!("rewound: {why}"),
            _ => {}
        }
    }
    job.verify(1).await;
}

#[tokio::test]
async fn a_broker_that_has_left_the_cluster_is_no_longer_asked_for_its_transactions() {
    let (job, closed) = (Job::new(Kind::Transformer).await, Port::reserve());
    let dead = MetadataResponseBroker::default()
        .with_node_id(BrokerId(99))
        .with_host("127.0.0.1".into())
        .with_port(closed.number().into());
    let requests = job.kafka.proxy().on(&job.id("one"));
    let listed = requests.rewrite::<MetadataRequest>(move |_, it| it.brokers.push(dead.clone()));
    let client = job.client("one").await;
    let mut member = job.transformer(&client, "one").build().await.unwrap();
    within(PATIENCE, await_share(&mut member, 1)).await;
    let is_stuck = || (client.health().to_string()).contains("list open transactions");
    eventually(PATIENCE, async || is_stuck()).await;

    drop(listed);
    // The sweep itself would go on for the API timeout, which is a minute.
    eventually(Duration::from_secs(20), async || !is_stuck()).await;
}

#[test]
fn a_dead_member_is_fenced_with_the_transaction_timeout_of_the_stage() {
    each(
        [Kind::Transformer, Kind::Stage, Kind::Tasks],
        async |kind| {
            let mut job = Job::new(kind).await;
            let dead = job.transformer(&job.client("dead").await, "dead");
            let mut dead = dead.build().await.unwrap();
            within(PATIENCE, await_share(&mut dead, 1)).await;
            open_a_transaction(&job, &mut dead).await;
            let endings = job.kafka.proxy().on(&job.id("dead")).api(ApiKey::EndTxn);
            let _unheard = endings.inject(Fault::DropRequest);
            drop(dead);

            job.producer = |producer| producer.transaction_timeout(Duration::from_secs(17));
            let fenced = eventually_some(PATIENCE, async || fencings(&job, "heir", "dead").pop());
            let timeout = job.start("heir").await.run_during(fenced).await;
            assert_eq!(timeout, 17_000);
        },
    );
}

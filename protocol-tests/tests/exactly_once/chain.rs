//! Three chained stages under each protocol, while members and a broker come and go.

use std::time::Duration;

use handover::{Client, Consumer, Event, GroupProtocol, Start, Stop};
use protocol_tests::history::{Id, Place};
use protocol_tests::{Cluster, PATIENCE, eventually, within};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::bed::{Stage, quick_groups};

const ROUNDS: u32 = 10;

/// Follows a stage's output as it is written, with our own `read_committed` consumer.
struct Follower {
    total: oneshot::Sender<usize>,
    task: JoinHandle<Vec<(Place, Id)>>,
}

impl Follower {
    async fn start(stage: &Stage<'_>) -> Self {
        let client = Client::connect(stage.kafka.bootstrap()).await.unwrap();
        let mut consumer = Consumer::builder(&client).build().unwrap();
        consumer
            .assign_topic(&stage.output, Start::Earliest, Stop::Never)
            .await
            .unwrap();
        let (total, mut told) = oneshot::channel();
        let task = tokio::spawn(async move {
            let (mut read, mut wanted) = (Vec::new(), None);
            while wanted.is_none_or(|wanted| read.len() < wanted) {
                tokio::select! {
                    total = &mut told, if wanted.is_none() => wanted = Some(total.unwrap_or(0)),
                    event = consumer.poll() => if let Event::Records(batch) = event.unwrap() {
                        read.extend(batch.iter().map(|record| {
                            let id = Id::parse(record.header("id").unwrap().value().unwrap());
                            (Place::new(batch.partition().partition(), record.offset()), id.unwrap())
                        }));
                    },
                }
            }
            read
        });
        Self { total, task }
    }
}

async fn judge(stage: &Stage<'_>, follower: Follower, count: u32, patience: Duration) {
    let log = stage.verify(count, patience).await;
    let mut history = stage.history();
    for record in &log {
        let id = Id::parse(record.headers[0].1.as_ref().unwrap()).unwrap();
        history.logged(Place::new(record.partition.unwrap(), record.offset), id);
    }
    follower.total.send(log.len()).unwrap();
    history.reader(0);
    for (place, id) in within(patience, follower.task).await.unwrap() {
        history.read(0, place, id);
    }
    assert_eq!(history.check(), []);
    let [committed, aborted, unknown] =
        ["committed", "aborted", "unknown"].map(|verdict| stage.count(verdict));
    println!(
        "{:?}: {count} records; {committed} transactions committed, {aborted} aborted, {unknown} unknown",
        stage.protocol
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_record_passes_three_stages_once_through_kills_freezes_and_a_broker_restart() {
    let count: u32 =
        std::env::var("HANDOVER_CHAIN_RECORDS").map_or(10_000, |n| n.parse().expect("a number"));
    let patience = PATIENCE * 2 + Duration::from_millis(count.into());
    let kafka = quick_groups(Cluster::builder())
        .brokers(3)
        .property("broker.session.timeout.ms", 4000)
        .start()
        .await;
    let (mut stages, mut followers) = (Vec::new(), Vec::new());
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        let mut input = kafka.topic(crate::bed::PARTITIONS).await;
        for _ in 0..3 {
            let mut stage = Stage::reading(&kafka, protocol, input).await;
            followers.push(Follower::start(&stage).await);
            input = stage.output.clone();
            stage.spawn(&[]);
            stages.push(stage);
        }
    }

    let mut fed = 0;
    for round in 1..=ROUNDS {
        let numbers = fed..(u64::from(count) * u64::from(round) / u64::from(ROUNDS)) as u32;
        fed = numbers.end;
        let offered: Vec<_> = stages.iter().map(|stage| stage.count("offered")).collect();
        tokio::join!(stages[0].feed(numbers.clone()), stages[3].feed(numbers));
        // Each stage is struck when it is in the middle of this round's work.
        for index in [0, 3, 1, 4, 2, 5] {
            let stage = &mut stages[index];
            if matches!(round, 1 | 3 | 5 | 6) {
                eventually(patience, async || {
                    stage.check_members();
                    stage.count("offered") > offered[index]
                })
                .await;
            }
            match round {
                1 | 4 => stage.spawn(&["--abort-one-in=8"]),
                3 => stage.members[0].kill(),
                5 => stage.members[1].freeze(),
                9 => stage.members[2].close_stdin(),
                _ => {}
            }
        }
        match round {
            6 => {
                // The frozen members wake only once others have done their work.
                for stage in &stages {
                    eventually(patience, async || stage.is_caught_up().await).await;
                    stage.members[1].thaw();
                }
            }
            7 => kafka.kill(kafka.group_coordinator(&stages[0].group).await),
            8 => {
                let down = kafka
                    .brokers()
                    .find(|broker| !kafka.live_brokers().contains(broker));
                kafka.restart(down.unwrap()).await;
            }
            _ => {}
        }
    }
    for (stage, follower) in stages.iter().zip(followers) {
        judge(stage, follower, count, patience).await;
    }
}

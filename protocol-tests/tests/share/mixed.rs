//! One group with Java's share consumer, under kills.

use std::cell::Cell;
use std::process::Command;

use handover::{Admin, Isolation, Message, Producer, TopicPartition};
use protocol_tests::history::{History, Id, Outcome, Place};
use protocol_tests::{PATIENCE, Process, eventually, handover_cli};

use crate::bed::Bed;

/// Both print a record's value before they accept it.
async fn members(bed: &Bed) -> [Command; 3] {
    let ours = async || {
        let mut tool = handover_cli().await;
        tool.args(["consume", "-b", &bed.kafka.bootstrap(), "-t", &bed.topic]);
        tool.args(["--share", &bed.group]);
        tool
    };
    let mut java = bed.kafka.tool("consumer.ConsoleShareConsumer").await;
    java.args(["--topic", &bed.topic, "--group", &bed.group]);
    [ours().await, ours().await, java]
}

#[tokio::test]
async fn every_record_is_handled_through_kills_of_members_and_of_a_broker() {
    let kafka = Box::leak(Box::new(
        protocol_tests::Cluster::builder().brokers(3).start().await,
    ));
    let bed = Bed::on(kafka, 3).await;
    // Each kill may cost a record one attempt.
    bed.configure(&[
        ("share.delivery.count.limit", "10"),
        ("share.record.lock.duration.ms", "5000"),
    ])
    .await;
    let starts = Vec::from_iter((0..3).map(|number| (TopicPartition::new(&*bed.topic, number), 0)));
    let placed = Admin::new(&bed.client)
        .set_share_group_offsets(&bed.group, &starts)
        .await;
    placed.into_iter().for_each(Result::unwrap);
    let commands = members(&bed).await;
    let mut running = commands.each_ref().map(Process::spawn);
    let (mut history, mut printed, is_over) = (History::default(), Vec::new(), Cell::new(false));

    let write = async {
        // No transactions: Java 4.4's share consumer stops fetching after a reply that has only a marker.
        let producer = Producer::builder(&bed.client).build().unwrap();
        for round in (0..).take_while(|_| !is_over.get()) {
            let ids = Vec::from_iter((0..30).map(|n| Id::new(0, round * 30 + n)));
            let mut receipts = Vec::new();
            for id in &ids {
                let value = id.to_string();
                let message = Message::new()
                    .value(&value)
                    .partition(id.sequence as i32 % 3);
                receipts.push(producer.send(&bed.topic, message).await.unwrap());
            }
            for (id, receipt) in ids.iter().zip(receipts) {
                let at = receipt.await.unwrap();
                history.sent(
                    *id,
                    Outcome::Acknowledged(Place::new(at.partition(), at.offset().unwrap_or(-1))),
                );
            }
        }
    };
    let strike = async {
        for victim in [0, 2, 1, 3, 0, 1] {
            eventually(2 * PATIENCE, async || {
                running.iter().all(|it| it.lines().len() >= 20)
            })
            .await;
            let Some(member) = running.get_mut(victim) else {
                let leader = kafka.leader(&bed.topic, 0).await;
                kafka.kill(leader);
                kafka.restart(leader).await;
                continue;
            };
            member.kill();
            member.wait(PATIENCE).await;
            printed.extend(member.lines());
            *member = Process::spawn(&commands[victim]);
        }
        is_over.set(true);
    };
    tokio::join!(write, strike);

    let log = kafka
        .java()
        .await
        .dump(&bed.topic, Isolation::ReadCommitted)
        .await;
    let mut places = std::collections::BTreeMap::new();
    for record in &log {
        let (id, place) = (
            Id::parse(record.text().as_bytes()).unwrap(),
            Place::new(record.partition.unwrap(), record.offset),
        );
        history.logged(place, id);
        places.insert(id, place);
    }
    bed.await_drained().await;
    for member in &running {
        member.signal("TERM");
        member.wait(PATIENCE).await;
        printed.extend(member.lines());
    }
    history.reader(0);
    for id in printed.iter().filter_map(|line| Id::parse(line.as_bytes())) {
        history.take(0, places.get(&id).copied().unwrap_or(Place::new(0, -1)), id);
    }
    assert_eq!(history.check(), []);
    println!("{} records were printed {} times", log.len(), printed.len());
    assert!(printed.len() < 2 * log.len());
}

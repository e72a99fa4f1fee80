//! Members coming and going.

use std::time::Duration;

use handover::{Assignor, GroupProtocol, OffsetReset, TopicPartition};
use protocol_tests::proxy::{ApiKey, Fault, OLD_VERSIONS};
use protocol_tests::{PATIENCE, Process, eventually, unique};

use crate::bed::{Bed, heartbeats, hold, next_batch, revoking};

under_both_protocols! {
    committing_after_every_record_never_costs_a_member_its_partitions,
    partitions_that_do_not_move_keep_flowing,
    closing_or_dropping_hands_partitions_on_at_once,
    a_static_member_comes_back_without_disturbing_the_others,
    new_topics_and_partitions_are_read_from_their_start,
    co_partitioned_topics_stay_together,
}

/// Members join and leave while records flow. Every handover is orderly, so nothing repeats.
/// Returns how many records each partition got.
async fn churn(bed: &Bed<'_>, assignor: Assignor) -> i64 {
    let start = async |name| {
        let builder = bed.builder(name).await.assignors([assignor]);
        bed.run(builder.max_poll_records(1).build().unwrap(), true)
    };
    let mut written = 0;
    let mut flow_until = async |settled: &dyn Fn() -> bool| {
        eventually(PATIENCE, async || {
            bed.write(0..6, 1).await;
            written += 1;
            settled()
        })
        .await;
    };
    let a = start("a").await;
    flow_until(&|| a.seen().held.len() == 6).await;
    let b = start("b").await;
    flow_until(&|| [&a, &b].iter().all(|w| w.seen().held.len() == 3)).await;
    let c = start("c").await;
    flow_until(&|| [&a, &b, &c].iter().all(|w| w.seen().held.len() == 2)).await;
    let a = a.close().await;
    flow_until(&|| [&b, &c].iter().all(|w| w.seen().held.len() == 3)).await;

    let read = || [a.records.clone(), b.seen().records, c.seen().records].concat();
    eventually(PATIENCE, async || read().len() >= 6 * written as usize).await;
    let mut read = read();
    read.sort();
    let expected = (0..6).flat_map(|p| (0..written).map(move |offset| (bed.partition(p), offset)));
    assert_eq!(read, expected.collect::<Vec<_>>());
    assert_eq!([a.lost, b.seen().lost, c.seen().lost].concat(), []);
    // Four changes of membership, and a second round for the two that take partitions away.
    let syncs = bed
        .kafka
        .proxy()
        .requests(&bed.id("b"), ApiKey::SyncGroup)
        .len();
    assert!(syncs <= 6, "{syncs} rebalances");
    written
}

async fn committing_after_every_record_never_costs_a_member_its_partitions(
    protocol: GroupProtocol,
) {
    let bed = Bed::new(protocol, 6).await;
    let written = churn(&bed, Assignor::CooperativeSticky).await;
    for partition in 0..6 {
        bed.await_committed(partition, written).await;
    }

    let mut java = bed.kafka.tool("consumer.group.ConsumerGroupCommand").await;
    java.args(["--describe", "--group", &bed.group]);
    let table = Process::run(&java, "").await.success();
    let mut rows = table
        .lines()
        .filter(|row| !row.is_empty())
        .map(|row| Vec::from_iter(row.split_whitespace()));
    let column = rows
        .next()
        .unwrap()
        .iter()
        .position(|name| *name == "CURRENT-OFFSET");
    let offsets = Vec::from_iter(rows.map(|row| row[column.unwrap()].parse().ok()));
    assert_eq!(offsets, [Some(written); 6], "{table}");
}

#[tokio::test]
async fn the_eager_assignors_hand_over_without_loss_or_repeats() {
    let run = async |assignor| churn(&Bed::new(GroupProtocol::Classic, 6).await, assignor).await;
    tokio::join!(
        run(Assignor::Range),
        run(Assignor::RoundRobin),
        run(Assignor::Sticky)
    );
}

#[tokio::test]
async fn the_classic_protocol_works_with_the_versions_of_old_brokers() {
    let bed = Bed::new(GroupProtocol::Classic, 6).await;
    bed.kafka.proxy().offer(&bed.group, OLD_VERSIONS);
    churn(&bed, Assignor::CooperativeSticky).await;
}

async fn partitions_that_do_not_move_keep_flowing(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 6).await;
    let steady = bed.worker("steady").await;
    steady.holds(6).await;
    let slow = bed.worker("slow").await;
    slow.holds(3).await;
    let mut slow = slow.stop().await;

    // The rebalance stays open for as long as one member sits on its revocation.
    let newcomer = bed.worker("newcomer").await;
    let moving = revoking(&mut slow).await;
    steady.holds(2).await;
    let before = steady.seen();
    for round in 1..=3 {
        bed.write(before.held.iter().map(TopicPartition::partition), 1)
            .await;
        steady.has_read(2 * round).await;
    }
    assert!(!newcomer.seen().held.contains(&moving[0]));

    let _slow = bed.run_after_revoking(slow).await;
    newcomer.holds(2).await;
    assert_eq!(
        (steady.seen().held, steady.seen().revoked.len()),
        (before.held, 4)
    );
}

async fn closing_or_dropping_hands_partitions_on_at_once(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 3).await;
    let (a, b, c) = (
        bed.worker("a").await,
        bed.worker("b").await,
        bed.worker("c").await,
    );
    eventually(PATIENCE, async || {
        [&a, &b, &c].iter().all(|w| w.seen().held.len() == 1)
    })
    .await;
    a.close().await;
    // It holds the last handle to its client.
    drop(b.stop().await);
    c.holds(3).await;
    let proxy = bed.kafka.proxy();
    eventually(PATIENCE, async || {
        ["a", "b"]
            .iter()
            .all(|name| proxy.open_connections(&bed.id(name)) == 0)
    })
    .await;
}

async fn a_static_member_comes_back_without_disturbing_the_others(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 4).await;
    let start = async |name| {
        bed.run(
            bed.builder(name).await.instance_id(name).build().unwrap(),
            false,
        )
    };
    let leader = start("leader").await;
    leader.holds(4).await;
    let other = start("other").await;
    other.holds(2).await;
    let before = leader.close().await.held;

    let leader = start("leader").await;
    leader.holds(2).await;
    heartbeats(&bed, "other", 3).await;
    assert_eq!(leader.seen().held, before);
    assert_eq!((other.seen().held.len(), other.seen().revoked), (2, vec![]));
}

async fn new_topics_and_partitions_are_read_from_their_start(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 1).await;
    bed.write([0], 5).await;
    let builder = bed
        .builder_on("a", |client| {
            client.metadata_max_age(Duration::from_millis(300))
        })
        .await;
    let builder = builder
        .topics([""; 0])
        .pattern(format!("{}(-[0-9]+)?", bed.topic));
    let builder = builder
        .offset_reset(OffsetReset::Latest)
        .auto_commit_interval(Duration::from_millis(50));
    let worker = bed.run(builder.build().unwrap(), false);
    bed.await_committed(0, 5).await;

    // The member learns of none of this until the records are there.
    let blind = bed
        .kafka
        .proxy()
        .on(&bed.id("a"))
        .api(ApiKey::Metadata)
        .inject(Fault::HoldRequest);
    let (matching, other) = (format!("{}-2", bed.topic), format!("{}-x", bed.topic));
    bed.kafka.add_partitions(&bed.topic, 2).await;
    for topic in [&matching, &other] {
        bed.kafka.create_topic(topic, 1, &[]).await;
        bed.write_to(topic, [0], 3, "new topic").await;
    }
    let fresh = Bed::on(bed.kafka, protocol, 1).await;
    fresh.write_to(&bed.topic, [1], 3, "new partition").await;
    heartbeats(&bed, "a", 3).await;
    drop(blind);

    worker.has_read(6).await;
    let mut seen = worker.close().await;
    seen.values.sort();
    assert_eq!(
        seen.values,
        [["new partition/1"; 3], ["new topic/0"; 3]].concat()
    );
    assert_eq!(seen.held.len(), 3);
}

async fn co_partitioned_topics_stay_together(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 3).await;
    let second = bed.kafka.topic(3).await;
    let mut workers = Vec::new();
    for _ in 0..3 {
        let builder = bed
            .builder(&unique("m"))
            .await
            .topics([&bed.topic, &second]);
        workers.push(
            bed.run(
                builder
                    .assignors([Assignor::CoPartitioned])
                    .build()
                    .unwrap(),
                false,
            ),
        );
        let counts = || workers.iter().map(|worker| worker.seen().held.len());
        eventually(PATIENCE, async || {
            counts().sum::<usize>() == 6 && counts().all(|n| n > 0)
        })
        .await;
        for held in workers.iter().map(|worker| worker.seen().held) {
            let numbers = |topic: &str| {
                held.iter()
                    .filter(|p| p.topic() == topic)
                    .map(|p| p.partition())
                    .collect::<Vec<_>>()
            };
            assert_eq!(numbers(&bed.topic), numbers(&second));
        }
    }
}

#[tokio::test]
async fn a_pause_ends_with_its_assignment() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    let eager = async |name| {
        bed.builder(name)
            .await
            .assignors([Assignor::Range])
            .build()
            .unwrap()
    };
    let mut a = eager("a").await;
    hold(&mut a, 1).await;
    assert!(a.pause(&bed.partition(0)));
    bed.write([0], 1).await;
    let _b = bed.run(eager("b").await, false);
    revoking(&mut a).await;
    assert_eq!(next_batch(&mut a).await.first_offset(), 0);
}

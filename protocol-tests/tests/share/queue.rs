//! Verdicts, a new group's defaults, and what a member has in common with other readers.

use std::collections::BTreeMap;
use std::time::Duration;

use handover::{
    Admin, Compression, ErrorKind, Event, GroupConsumer, Message, Producer, ShareEvent, Verdict,
};
use kafka_protocol::messages::ShareFetchRequest;
use protocol_tests::proxy::ApiKey;
use protocol_tests::{PATIENCE, Process, eventually, handover_cli, unique, within};

use crate::bed::{Bed, CLOSE, THREE, accept, assert_says, event, next, number, once, seen};

#[tokio::test]
async fn each_verdict_does_what_it_says_and_a_record_has_five_attempts() {
    let bed = Bed::new(1).await;
    bed.write(0, 0..40).await;
    let (mut member, mut counts) = (bed.member(), BTreeMap::<_, Vec<_>>::new());
    let attempts = |number| [1, 1, 2, 5][number as usize % 4];
    for _ in 0..(0..40).map(attempts).sum::<u16>() {
        let ShareEvent::Records(records) = within(PATIENCE, member.poll_at_most(1)).await.unwrap()
        else {
            panic!("no records");
        };
        let [(number, count)] = seen(&records)[..] else {
            panic!("{records:?}");
        };
        counts.entry(number).or_default().push(count);
        match (number % 4, count) {
            (0, _) | (2, 2) => records.accept(),
            (1, _) => records.reject(),
            (2, _) => drop(records),
            _ => records.release(),
        }
    }
    member.commit().await.unwrap();
    bed.await_drained().await;
    let expected = (0..40).map(|number| (number, Vec::from_iter(1..=attempts(number))));
    assert_eq!(counts, BTreeMap::from_iter(expected));
    member.close(CLOSE).await.unwrap();
    assert_eq!(bed.members().await, 0);
}

#[tokio::test]
async fn a_handler_that_panics_halfway_has_only_its_finished_records_accepted() {
    let bed = Bed::new(1).await;
    bed.write(0, 0..500).await;
    let (mut member, mut finished) = (bed.member(), 0);
    let records = loop {
        let records = next(&mut member).await;
        if records.batch().len() >= 4 {
            break records;
        }
        finished += records.batch().len();
        records.accept();
    };
    let (first, end) = (
        records.batch().first_offset(),
        records.batch().next_offset(),
    );
    let handler = std::thread::spawn(move || {
        assert!(records.settle(first + 1, Verdict::Accept));
        assert!(
            !records.settle(first + 1, Verdict::Release) && !records.settle(end, Verdict::Accept)
        );
        std::panic::resume_unwind(Box::new("the handler failed"));
    });
    handler.join().unwrap_err();
    drop(member);
    let rest = (first..500).filter(|number| *number != first + 1);
    let rest = Vec::from_iter(rest.map(|number| (number, 1 + u16::from(number < end))));
    assert_eq!(accept(&mut bed.member(), 499 - finished).await, rest);
    bed.await_drained().await;
}

#[tokio::test]
async fn a_new_group_reads_what_is_there_and_no_aborted_record_unless_it_was_set_otherwise() {
    let bed = Bed::new(1).await;
    let producer = Producer::builder(&bed.client).transactional_id(unique("writer"));
    let producer = producer.compression(Compression::Lz4).build().unwrap();
    producer.init_transactions().await.unwrap();
    for round in 0..6 {
        producer.begin_transaction().unwrap();
        for number in round * 10..round * 10 + 10 {
            let value = number.to_string();
            drop(
                producer
                    .send(&bed.topic, Message::new().value(&value))
                    .await
                    .unwrap(),
            );
        }
        producer.flush().await.unwrap();
        match round % 2 {
            0 => producer.abort_transaction().await.unwrap(),
            _ => producer.commit_transaction().await.unwrap(),
        }
    }
    let mut member = bed.member();
    let committed = (0..60).filter(|number| number / 10 % 2 == 1);
    assert_eq!(accept(&mut member, 30).await, once(committed));
    tokio::select! {
        () = bed.await_drained() => {}
        event = member.poll() => panic!("{event:?}"),
    }

    let other = Bed {
        group: unique("uncommitted"),
        ..bed
    };
    other
        .configure(&[("share.isolation.level", "read_uncommitted")])
        .await;
    assert_eq!(accept(&mut other.member(), 60).await, once(0..60));
}

#[tokio::test]
async fn a_compacted_topic_is_read_whole_and_its_holes_hold_nothing_up() {
    let mut bed = Bed::new(1).await;
    let compact = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0.001"),
    ];
    bed.topic = bed.kafka.topic_with(1, &compact).await;
    let producer = Producer::builder(&bed.client)
        .linger(PATIENCE)
        .build()
        .unwrap();
    let write = async |numbers: std::ops::Range<i64>| {
        for number in numbers {
            let (key, value) = (
                if number % 3 == 0 { number } else { -1 }.to_string(),
                number.to_string(),
            );
            drop(
                producer
                    .send(&bed.topic, Message::new().key(&key).value(&value))
                    .await
                    .unwrap(),
            );
        }
        producer.flush().await.unwrap();
    };
    write(0..300).await;
    let (java, mut end) = (bed.kafka.java().await, 300);
    let dump = async || {
        java.dump(&bed.topic, handover::Isolation::ReadCommitted)
            .await
    };
    eventually(PATIENCE, async || {
        write(end..end + 1).await;
        end += 3;
        dump().await.len() < 200
    })
    .await;
    let left = dump().await;
    let left = once(left.iter().map(|record| record.text().parse().unwrap()));
    let mut member = bed.member();
    assert_eq!(accept(&mut member, left.len()).await, left);
    bed.await_drained().await;
}

#[tokio::test]
async fn wakeups_and_cancelled_polls_cost_no_record_and_no_attempt() {
    let bed = Bed::new(2).await;
    let mut member = bed.member();
    let wakeup = member.wakeup_handle();
    let (woken, ()) = tokio::join!(event(&mut member), async {
        eventually(PATIENCE, async || {
            !bed.kafka
                .proxy()
                .requests(&bed.group, ApiKey::ShareFetch)
                .is_empty()
        })
        .await;
        wakeup.wakeup();
    });
    assert!(matches!(woken, ShareEvent::Wakeup));
    assert_eq!(member.assignment().len(), 2);
    bed.write(0, 0..200).await;
    bed.write(1, 200..400).await;
    let mut all = Vec::new();
    let mut read = || {
        while all.len() < 400 {
            if let ShareEvent::Records(records) =
                member.poll_blocking(Duration::from_micros(100)).unwrap()
            {
                all.extend(seen(&records));
                records.accept();
            }
        }
    };
    within(PATIENCE, async { read() }).await;
    all.sort_unstable();
    assert_eq!(all, once(0..400));
    assert_eq!(bed.client.stats().records_consumed(), 400);
}

#[tokio::test]
async fn the_byte_budget_bounds_every_fetch() {
    let bed = Bed::new(1).await;
    for first in (0..400).step_by(5) {
        bed.write_sized(0, first..first + 5, 10_000).await;
    }
    let mut member = bed.builder().buffer_bytes(600_000).build().unwrap();
    let (mut count, mut peak) = (0, 0);
    while count < 400 {
        let records = next(&mut member).await;
        peak = peak.max(bed.client.stats().consumer_buffer_bytes());
        count += records.batch().len();
        records.accept();
    }
    assert!((50_000..=600_000).contains(&peak), "{peak}");
    let fetches = bed.kafka.proxy().requests(&bed.group, ApiKey::ShareFetch);
    assert!(
        fetches
            .iter()
            .all(|it| it.request::<ShareFetchRequest>().max_bytes <= 200_000)
    );
    member.close(CLOSE).await.unwrap();
    eventually(PATIENCE, async || {
        bed.client.stats().consumer_buffer_bytes() == 0
    })
    .await;
}

#[tokio::test]
async fn close_waits_for_a_verdict_and_names_a_record_that_has_none() {
    let bed = Bed::new(1).await;
    bed.write(0, 0..2).await;
    let mut member = bed.member();
    let first = next(&mut member).await;
    let (closed, ()) = tokio::join!(biased; member.close(CLOSE), async { first.accept() });
    closed.unwrap();
    let mut member = bed.member();
    let kept = next(&mut member).await;
    let error = member.close(Duration::from_secs(10)).await.unwrap_err();
    assert_eq!((error.kind(), error.offset()), (ErrorKind::Usage, Some(1)));
    assert!(!kept.is_locked());
    assert_eq!(accept(&mut bed.member(), 1).await, [(1, 2)]);
}

#[tokio::test]
async fn a_topic_is_followed_as_it_appears_grows_vanishes_and_returns() {
    let mut bed = Bed::new(1).await;
    bed.topic = unique("later");
    let mut member = bed.member();
    let missing = async |member: &mut handover::ShareConsumer| {
        let error = within(PATIENCE, member.poll()).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.is_fatal()),
            (ErrorKind::UnknownTopic, false)
        );
    };
    missing(&mut member).await;
    bed.kafka.create_topic(&bed.topic, 1, &[]).await;
    bed.stranger().await.write(0, 0..5).await;
    assert_eq!(accept(&mut member, 5).await, once(0..5));
    bed.kafka.add_partitions(&bed.topic, 2).await;
    bed.stranger().await.write(1, 5..10).await;
    assert_eq!(accept(&mut member, 5).await, once(5..10));
    member.commit().await.unwrap();
    bed.kafka.delete_topic(&bed.topic).await;
    missing(&mut member).await;
    bed.kafka.create_topic(&bed.topic, 1, &[]).await;
    bed.stranger().await.write(0, 10..15).await;
    assert_eq!(accept(&mut member, 5).await, once(10..15));
}

#[tokio::test]
async fn an_old_broker_and_a_consumer_groups_name_are_refused_in_words() {
    let bed = Bed::new(1).await;
    let mut other = GroupConsumer::builder(&bed.client, &bed.group)
        .topics([&bed.topic])
        .build()
        .unwrap();
    while !matches!(
        within(PATIENCE, other.poll()).await.unwrap(),
        Event::Assigned(_)
    ) {}
    let error = within(PATIENCE, bed.member().poll()).await.unwrap_err();
    assert!(error.is_fatal());
    assert_says(error, "a name that no consumer group has");

    let old = protocol_tests::Cluster::builder().version(protocol_tests::KafkaVersion::V3_9);
    let old = old.start().await;
    let client = handover::Client::connect(old.bootstrap()).await.unwrap();
    let member = handover::ShareConsumer::builder(&client, "g").topics([old.topic(1).await]);
    let mut member = member.build().unwrap();
    for _ in 0..2 {
        let error = within(PATIENCE, member.poll()).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.is_fatal()),
            (ErrorKind::Unsupported, true)
        );
        assert_says(error, "share groups need Kafka 4.2");
    }
    member.close(CLOSE).await.unwrap();
}

#[tokio::test]
async fn the_tool_takes_just_what_it_prints_from_several_brokers() {
    let bed = Bed::on(THREE.get().await, 3).await;
    for partition in 0..3 {
        bed.write(
            partition,
            i64::from(partition) * 4..i64::from(partition) * 4 + 4,
        )
        .await;
    }
    let mut printed = Vec::new();
    for count in ["1", "1", "2", "1", "1", "5"] {
        let mut tool = handover_cli().await;
        tool.args(["consume", "-b", &bed.kafka.bootstrap(), "-t", &bed.topic]);
        let output = Process::run(tool.args(["--share", &bed.group, "-c", count]), "").await;
        printed.extend(
            output
                .success()
                .lines()
                .map(|line| (number(Some(line.as_bytes())), 1)),
        );
    }
    let lags = Admin::new(&bed.client).lag(&bed.group).await.unwrap();
    assert!(lags.iter().filter_map(|it| it.lag()).sum::<u64>() <= 4);
    printed.extend(accept(&mut bed.member(), 1).await);
    printed.sort_unstable();
    assert_eq!(printed, once(0..12));
}

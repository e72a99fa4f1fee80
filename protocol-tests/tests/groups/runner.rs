//! The concurrent runner.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error as _;
use std::future::pending;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use handover::{
    Admin, Checkpoint, ClientBuilder, Dialect, ErrorCode, ErrorKind, GroupConsumerBuilder,
    GroupProtocol, Isolation, Message, OffsetReset, Order, OwnedRecord, Producer, Properties,
    Runner, RunnerBuilder, Stop,
};
use kafka_protocol::messages::OffsetCommitRequest;
use parking_lot::Mutex;
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{PATIENCE, eventually, within};
use tokio::sync::{Barrier, Semaphore};

use crate::bed::{Bed, hold, next_batch};

under_both_protocols! {
    members_that_come_and_go_handle_each_record_once_and_each_key_in_order,
    a_slow_key_delays_no_other_and_no_drain_and_nothing_is_repeated,
    a_failing_key_holds_up_no_rebalance,
}

const QUICK: Duration = Duration::from_millis(1);

async fn runner(bed: &Bed<'_>, name: &str) -> RunnerBuilder {
    let member = bed.builder(name).await;
    Runner::builder(&bed.client, &bed.group).consumer(|_| member)
}

async fn bounded(bed: &Bed<'_>) -> RunnerBuilder {
    let runner = runner(bed, "a").await.retry_backoff(QUICK, QUICK);
    runner.consumer(|consumer| consumer.stop(Stop::Latest))
}

/// The numbers as values, with so many keys in turn.
async fn write(bed: &Bed<'_>, numbers: Range<usize>, keys: usize) {
    write_keyed(bed, numbers, |number| number % keys).await;
}

async fn write_keyed(bed: &Bed<'_>, numbers: Range<usize>, key: impl Fn(usize) -> usize) {
    let producer = Producer::builder(&bed.client).build().unwrap();
    let topic = producer.topic(&bed.topic).await.unwrap();
    for number in numbers {
        let (key, value) = (key(number).to_string(), number.to_string());
        let message = Message::new().key(&key).value(&value).timestamp(1000);
        topic.send(message).await.unwrap();
    }
    producer.close(PATIENCE).await.unwrap();
}

fn number(record: &OwnedRecord) -> usize {
    str::from_utf8(record.value().unwrap())
        .unwrap()
        .parse()
        .unwrap()
}

fn assert_in_order_for_each_key(handled: &[usize], keys: usize) {
    let mut next = BTreeMap::new();
    for number in handled {
        let expected = next.entry(number % keys).or_insert(number % keys);
        assert_eq!(number, expected);
        *expected += keys;
    }
}

#[tokio::test]
async fn one_partition_keeps_every_handler_busy_and_no_more() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    write(&bed, 0..2560, 512).await;
    let (all, running) = (&Barrier::new(256), &AtomicUsize::new(0));
    let runner = bounded(&bed).await.concurrency(256).build().unwrap();
    let run = runner.run(|_| async {
        assert!(running.fetch_add(1, SeqCst) < 256);
        all.wait().await;
        running.fetch_sub(1, SeqCst);
        io::Result::Ok(())
    });
    within(PATIENCE, run).await.unwrap();
    assert_eq!(bed.committed(0).await, Some(2560));
}

async fn members_that_come_and_go_handle_each_record_once_and_each_key_in_order(
    protocol: GroupProtocol,
) {
    let bed = Bed::new(protocol, 4).await;
    let handled = Arc::new(Mutex::new(Vec::new()));
    let start = async |name| {
        let runner = runner(&bed, name).await.retry_backoff(QUICK, QUICK);
        // A file written for another client often says this.
        let runner = runner.consumer(|c| c.auto_commit(false).explicit_marks(true));
        let runner = runner.retries(u32::MAX).build().unwrap();
        let (wakeup, handled) = (runner.wakeup_handle(), handled.clone());
        let own = Arc::new(AtomicUsize::new(0));
        let count = own.clone();
        let task = tokio::spawn(runner.run(move |record| {
            let (handled, count) = (handled.clone(), count.clone());
            async move {
                tokio::time::sleep(QUICK * fastrand::u32(0..20)).await;
                if fastrand::u8(0..10) == 0 {
                    return Err("a passing failure");
                }
                handled.lock().push(number(&record));
                count.fetch_add(1, SeqCst);
                Ok(())
            }
        }));
        (wakeup, task, own)
    };
    let mut written = 0;
    let mut load_until = async |count: &AtomicUsize| {
        while count.load(SeqCst) < 100 {
            if written < handled.lock().len() + 2000 {
                write(&bed, written..written + 500, 50).await;
                written += 500;
            }
            tokio::time::sleep(20 * QUICK).await;
        }
    };
    let mut last = start("a").await;
    within(PATIENCE, load_until(&last.2)).await;
    for name in ["b", "c"] {
        let next = start(name).await;
        within(PATIENCE, load_until(&next.2)).await;
        last.0.wakeup();
        within(PATIENCE, last.1).await.unwrap().unwrap();
        last = next;
    }
    eventually(PATIENCE, async || handled.lock().len() >= written).await;
    last.0.wakeup();
    within(PATIENCE, last.1).await.unwrap().unwrap();
    assert_in_order_for_each_key(&handled.lock(), 50);
    let committed = bed.kafka.committed(&bed.group, &bed.topic).await;
    assert_eq!(
        committed
            .values()
            .map(|(at, _)| *at as usize)
            .sum::<usize>(),
        written
    );
}

#[tokio::test]
async fn a_record_that_keeps_failing_ends_the_run_and_is_not_passed() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    write(&bed, 0..100, 5).await;
    let calls = Mutex::new(Vec::new());
    let runner = bounded(&bed).await.retries(2).build().unwrap();
    let run = runner.run(|record| {
        calls.lock().push(number(&record));
        async move {
            match number(&record) {
                17 => Err(io::Error::other("no such customer")),
                _ => Ok(()),
            }
        }
    });
    let error = within(PATIENCE, run).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Application);
    assert_eq!(
        (error.partition(), error.offset()),
        (Some(&bed.partition(0)), Some(17))
    );
    assert!(error.source().unwrap().is::<io::Error>());
    let of_that_key = Vec::from_iter(calls.into_inner().into_iter().filter(|n| n % 5 == 2));
    assert_eq!(of_that_key, [2, 7, 12, 17, 17, 17]);
    assert_eq!(bed.committed(0).await, Some(17));
}

#[tokio::test]
async fn an_error_that_cannot_pass_is_not_tried_again() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    let letters = bed.kafka.topic(1).await;
    write(&bed, 0..2, 1).await;
    let calls = Mutex::new(Vec::new());
    let builder = bounded(&bed).await.retries(2).dead_letters(&letters);
    let runner = builder.retry_if(|error| error.is::<io::Error>());
    let run = runner.build().unwrap().run(|record| {
        calls.lock().push(number(&record));
        let error: Box<dyn std::error::Error + Send + Sync> = match number(&record) {
            0 => "unreadable".into(),
            _ => io::Error::other("down").into(),
        };
        async { Err(error) }
    });
    within(PATIENCE, run).await.unwrap();
    assert_eq!(calls.into_inner(), [0, 1, 1, 1]);
    let written = bed.kafka.end_offsets(&letters, Isolation::ReadCommitted);
    assert_eq!(written.await, [2]);
}

#[tokio::test]
async fn a_dead_letter_is_written_before_its_record_is_committed() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    let letters = bed.kafka.topic(1).await;
    write(&bed, 0..10, 2).await;
    let builder = bounded(&bed).await.retries(1).dead_letters(&letters);
    let builder = builder.consumer(|c| c.auto_commit_interval(QUICK));
    let runner = builder.build().unwrap();
    let writes = bed.kafka.proxy().on(&bed.id("a")).api(ApiKey::Produce);
    let held = writes.inject(Fault::HoldRequest);
    let run = tokio::spawn(
        runner
            .run(|record| async move { (number(&record) != 4).then_some(()).ok_or("unreadable") }),
    );
    held.await_hits(1).await;
    bed.await_committed(0, 4).await;
    drop(held);
    within(PATIENCE, run).await.unwrap().unwrap();
    assert_eq!(bed.committed(0).await, Some(10));

    let java = bed.kafka.java().await;
    let [letter] = &java.dump(&letters, Isolation::ReadCommitted).await[..] else {
        panic!("not one letter")
    };
    assert_eq!(
        (letter.key.as_deref(), letter.text()),
        (Some(&b"0"[..]), "4")
    );
    assert!(letter.timestamp > Some(1000));
    let notes = [
        "topic",
        "partition",
        "offset",
        "timestamp",
        "attempts",
        "error",
    ];
    let notes = notes
        .iter()
        .zip([&bed.topic, "0", "4", "1000", "2", "unreadable"]);
    let notes = notes.map(|(name, value)| (format!("dead-letter.{name}"), Some(value.into())));
    assert_eq!(letter.headers, Vec::from_iter(notes));
}

#[tokio::test]
async fn a_dead_letter_topic_that_cannot_serve_loses_nothing() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    write(&bed, 0..10, 2).await;
    let run = async |letters: &str| {
        let runner = bounded(&bed)
            .await
            .retries(0)
            .dead_letters(letters)
            .build()?;
        let handler = |record| async move { (number(&record) != 4).then_some(()).ok_or("no") };
        within(PATIENCE, runner.run(handler)).await
    };
    assert_eq!(run(&bed.topic).await.unwrap_err().kind(), ErrorKind::Config);
    assert_eq!(
        run("missing").await.unwrap_err().kind(),
        ErrorKind::UnknownTopic
    );
    assert_eq!(bed.committed(0).await, None);
    let tiny = bed
        .kafka
        .topic_with(1, &[("max.message.bytes", "100")])
        .await;
    let error = run(&tiny).await.unwrap_err();
    assert!(
        error.offset() == Some(4) && error.to_string().contains(&tiny),
        "{error}"
    );
    assert_eq!(bed.committed(0).await, Some(4));
}

#[tokio::test]
async fn a_stuck_partition_holds_up_no_other_and_is_named_at_the_end() {
    let bed = Bed::new(GroupProtocol::Classic, 2).await;
    bed.write([0], 5000).await;
    let builder = runner(&bed, "a").await.order(Order::Partition);
    let builder = builder.consumer(|c| c.drain_timeout(100 * QUICK).auto_commit_interval(QUICK));
    let runner = builder.build().unwrap();
    let wakeup = runner.wakeup_handle();
    let run = tokio::spawn(runner.run(|record| async move {
        if record.partition().partition() == 0 && record.offset() >= 3 {
            assert_eq!(record.offset(), 3);
            pending::<()>().await;
        }
        io::Result::Ok(())
    }));
    bed.await_committed(0, 3).await;
    bed.write([1], 5000).await;
    bed.await_committed(1, 5000).await;
    wakeup.wakeup();
    let error = within(PATIENCE, run).await.unwrap().unwrap_err();
    assert_eq!(
        (error.kind(), error.offset()),
        (ErrorKind::Timeout, Some(3))
    );
    assert!(error.to_string().starts_with("1 record"), "{error}");
}

#[tokio::test]
async fn a_run_that_is_cancelled_or_panics_commits_only_what_is_finished() {
    for panics in [false, true] {
        let bed = Bed::new(GroupProtocol::Classic, 1).await;
        write(&bed, 0..50, 50).await;
        let (done, go) = (
            Arc::new(Mutex::new(BTreeSet::new())),
            Arc::new(Semaphore::new(0)),
        );
        let shared = (done.clone(), go.clone());
        let run = runner(&bed, "a").await.build().unwrap().run(move |record| {
            let (done, go) = shared.clone();
            async move {
                if number(&record) == 20 {
                    drop(go.acquire().await);
                    panic!("the handler has a bug");
                }
                done.lock().insert(number(&record));
                io::Result::Ok(())
            }
        });
        let run = tokio::spawn(run);
        eventually(PATIENCE, async || done.lock().len() == 49).await;
        match panics {
            true => go.add_permits(1),
            false => run.abort(),
        }
        assert_eq!(run.await.unwrap_err().is_panic(), panics);
        bed.await_committed(0, 20).await;
        let next = bed.worker("b").await;
        next.has_read(30).await;
        assert_eq!(next.close().await.records[0].1, 20);
    }
}

#[tokio::test]
async fn a_runner_outlasts_a_topic_that_vanishes_and_reads_one_that_grows() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    let doomed = bed.kafka.topic(1).await;
    bed.write_to(&doomed, [0], 5, "doomed").await;
    let member = bed.builder_on("a", |c| {
        c.metadata_max_age(200 * QUICK)
            .missing_topic_timeout(200 * QUICK)
    });
    let member = member.await.topics([&bed.topic, &doomed]);
    let runner = Runner::builder(&bed.client, &bed.group).consumer(|_| member);
    let runner = runner.build().unwrap();
    let (wakeup, count) = (runner.wakeup_handle(), Arc::new(AtomicUsize::new(0)));
    let counter = count.clone();
    let run = tokio::spawn(runner.run(move |_| {
        counter.fetch_add(1, SeqCst);
        async { io::Result::Ok(()) }
    }));
    eventually(PATIENCE, async || count.load(SeqCst) == 5).await;
    bed.kafka.delete_topic(&doomed).await;
    bed.kafka.add_partitions(&bed.topic, 2).await;
    let fresh = Bed::on(bed.kafka, bed.protocol, 1).await;
    fresh.write_to(&bed.topic, 0..2, 5, "more").await;
    eventually(PATIENCE, async || count.load(SeqCst) == 15).await;
    wakeup.wakeup();
    within(PATIENCE, run).await.unwrap().unwrap();
    assert_eq!(
        (bed.committed(0).await, bed.committed(1).await),
        (Some(5), Some(5))
    );
}

#[tokio::test]
async fn adjacent_records_of_one_key_leave_no_handler_idle() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    write_keyed(&bed, 0..320, |number| number / 10).await;
    let all = &Barrier::new(32);
    let runner = bounded(&bed).await.concurrency(32).build().unwrap();
    let run = runner.run(|_| async {
        all.wait().await;
        io::Result::Ok(())
    });
    within(PATIENCE, run).await.unwrap();
}

/// Reads to the end, and gives the numbers in the order in which they were handled.
async fn the_rest(bed: &Bed<'_>) -> Vec<usize> {
    let handled = Mutex::new(Vec::new());
    let run = bounded(bed).await.build().unwrap().run(|record| {
        handled.lock().push(number(&record));
        async { io::Result::Ok(()) }
    });
    within(PATIENCE, run).await.unwrap();
    handled.into_inner()
}

async fn a_slow_key_delays_no_other_and_no_drain_and_nothing_is_repeated(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 1).await;
    write(&bed, 0..3000, 10).await;
    let runner = runner(&bed, "a").await.build().unwrap();
    let (wakeup, handled) = (&runner.wakeup_handle(), &Mutex::new(Vec::new()));
    let others_done = &Semaphore::new(0);
    let run = runner.run(|record| async move {
        // The key's first calls are quick, so its past says nothing of this.
        if number(&record) >= 1000 && number(&record).is_multiple_of(10) {
            drop(others_done.acquire().await);
            wakeup.wakeup();
            tokio::time::sleep(500 * QUICK).await;
        }
        handled.lock().push(number(&record));
        if handled.lock().len() == 2800 {
            others_done.add_permits(1);
        }
        io::Result::Ok(())
    });
    within(PATIENCE, run).await.unwrap();
    assert_eq!(bed.committed(0).await, Some(1010));
    let rest = the_rest(&bed).await;
    assert_eq!(rest, Vec::from_iter((1010..3000).step_by(10)));
    assert_eq!(bed.committed(0).await, Some(3000));
}

#[tokio::test]
async fn a_stop_does_not_wait_for_a_failing_record_and_gives_its_error() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    write(&bed, 0..1000, 10).await;
    // The stamp shares the metadata with what is finished.
    let start = [(bed.partition(0), Checkpoint::new(0))];
    let admin = Admin::new(&bed.client);
    admin.set_group_offsets(&bed.group, start).await.unwrap();
    let builder = runner(&bed, "a").await.retries(u32::MAX);
    let builder = builder.consumer(|c| c.offset_reset(OffsetReset::Latest));
    let runner = builder.retry_backoff(PATIENCE, PATIENCE).build().unwrap();
    let (wakeup, handled) = (&runner.wakeup_handle(), &AtomicUsize::new(0));
    let run = runner.run(|record| async move {
        if number(&record) == 3 {
            return Err(io::Error::other("no such customer"));
        }
        if handled.fetch_add(1, SeqCst) == 899 {
            wakeup.wakeup();
        }
        Ok(())
    });
    let error = within(PATIENCE / 3, run).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.offset()),
        (ErrorKind::Application, Some(3))
    );
    assert!(error.source().unwrap().is::<io::Error>());
    let stored = bed.kafka.committed(&bed.group, &bed.topic).await;
    assert!(stored[&0].1.starts_with("handover-origin:"), "{stored:?}");

    let mut plain = bed.member("b").await;
    hold(&mut plain, 1).await;
    assert_eq!(plain.committed(&bed.partition(0)).unwrap().metadata(), "");
    assert_eq!(next_batch(&mut plain).await.first_offset(), 3);
    // It would commit the offset again, with no word of what is finished.
    let commits = bed.kafka.proxy().on(&bed.id("b")).api(ApiKey::OffsetCommit);
    let _refused = commits.inject(Fault::Reject(ErrorCode::GROUP_AUTHORIZATION_FAILED));
    plain.close(PATIENCE).await.ok();
    assert_eq!(the_rest(&bed).await, Vec::from_iter((3..1000).step_by(10)));
}

async fn a_failing_key_holds_up_no_rebalance(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 2).await;
    write(&bed, 0..1000, 10).await;
    let handled = &Mutex::new(Vec::new());
    let patient = |c: GroupConsumerBuilder| c.drain_timeout(2 * PATIENCE);
    let first = runner(&bed, "a").await.consumer(patient).retries(u32::MAX);
    let first = first.retry_backoff(PATIENCE, PATIENCE).build().unwrap();
    let second = runner(&bed, "b").await.build().unwrap();
    let wakeup = second.wakeup_handle();
    let first = first.run(|record| async move {
        if record.offset() == 0 {
            return Err("the first record of each partition fails here");
        }
        handled.lock().push(number(&record));
        Ok(())
    });
    let second = async {
        eventually(PATIENCE, async || handled.lock().len() == 800).await;
        let run = second.run(|record| async move {
            handled.lock().push(number(&record));
            io::Result::Ok(())
        });
        run.await
    };
    let stop = async {
        eventually(PATIENCE, async || handled.lock().len() >= 900).await;
        wakeup.wakeup();
    };
    tokio::select! {
        ended = first => panic!("{ended:?}"),
        (second, ()) = async { tokio::join!(second, stop) } => second.unwrap(),
    }
    assert_eq!(handled.lock().len(), 900);
    assert_in_order_for_each_key(&handled.lock(), 10);
}

#[tokio::test]
async fn a_broker_that_takes_little_metadata_still_gets_the_offset() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    write(&bed, 0..10, 2).await;
    let commits = bed.kafka.proxy().on(&bed.id("a")).api(ApiKey::OffsetCommit);
    let wordy = commits.when(|commit: &OffsetCommitRequest| {
        let metadata = &commit.topics[0].partitions[0].committed_metadata;
        metadata.as_ref().is_some_and(|text| !text.is_empty())
    });
    let refused = wordy.inject(Fault::Reject(ErrorCode::OFFSET_METADATA_TOO_LARGE));
    let run = bounded(&bed).await.retries(3).build().unwrap();
    let run = run.run(|record| async move { (number(&record) != 4).then_some(()).ok_or("no") });
    assert_eq!(within(PATIENCE, run).await.unwrap_err().offset(), Some(4));
    assert_eq!((bed.committed(0).await, refused.hits()), (Some(4), 1));
}

#[tokio::test]
async fn a_runner_commits_as_it_goes_even_if_its_properties_turn_the_timer_off() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    write(&bed, 0..10, 2).await;
    let mut properties = Properties::new_as(Dialect::Librdkafka);
    properties
        .set("bootstrap.servers", bed.kafka.bootstrap())
        .set("auto.offset.reset", "earliest")
        .set("auto.commit.interval.ms", "0");
    let client = ClientBuilder::from_properties(&properties).unwrap();
    let runner = Runner::builder(&client.connect().await.unwrap(), &bed.group);
    let runner = runner.topics([&bed.topic]).build().unwrap();
    tokio::select! {
        ended = runner.run(|_| async { io::Result::Ok(()) }) => panic!("{ended:?}"),
        () = bed.await_committed(0, 10) => {}
    }
}

#[tokio::test]
async fn a_stop_during_an_outage_names_the_outage() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    let bed = bed.with_short_session().await;
    write(&bed, 0..10, 1).await;
    let runner = runner(&bed, "a").await.build().unwrap();
    let (wakeup, outage) = (runner.wakeup_handle(), Mutex::new(None));
    let run = runner.run(|record| {
        if number(&record) == 5 {
            *outage.lock() = Some(bed.kafka.proxy().on(&bed.id("a")).inject(Fault::CutBefore));
            wakeup.wakeup();
        }
        async { io::Result::Ok(()) }
    });
    let error = within(PATIENCE, run).await.unwrap_err().to_string();
    for part in ["answered no heartbeat", "127.0.0.1"] {
        assert!(error.contains(part), "{error}");
    }
}

#[tokio::test]
async fn a_dead_letter_may_be_as_large_as_its_topic_allows() {
    let mut bed = Bed::new(GroupProtocol::Classic, 1).await;
    let roomy = [("max.message.bytes", "4000000")];
    bed.topic = bed.kafka.topic_with(1, &roomy).await;
    let letters = bed.kafka.topic_with(1, &roomy).await;
    let producer = Producer::builder(&bed.client).max_request_bytes(4_000_000);
    let (producer, value) = (producer.build().unwrap(), vec![7; 2_000_000]);
    let sent = producer.send_and_wait(&bed.topic, Message::new().value(&value));
    sent.await.unwrap();
    let runner = bounded(&bed).await.retries(0).dead_letters(&letters);
    let run = runner.build().unwrap().run(|_| async { Err("too much") });
    within(PATIENCE, run).await.unwrap();
    assert_eq!(
        bed.kafka
            .end_offsets(&letters, Isolation::ReadCommitted)
            .await,
        [1]
    );
}

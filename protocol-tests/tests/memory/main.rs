//! Memory follows the load. One test alone, because it counts all that this process has allocated.

use std::alloc::System;
use std::cell::Cell;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use handover::stream::{Job, Text, Windows};
use handover::{Client, Compression, Message, Producer, Runner};
use protocol_tests::{PATIENCE, eventually, kafka, unique};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::time::{Instant, sleep};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const BACKLOG: u64 = 60_000;
/// A small part of what the backlog takes.
const SLACK: usize = 512 << 10;

fn allocated() -> usize {
    let heap = HEAP.stats();
    heap.bytes_allocated.saturating_sub(heap.bytes_deallocated)
}

#[tokio::test(flavor = "current_thread")]
async fn the_memory_of_a_backlog_is_given_back_while_a_trickle_goes_on() {
    let kafka = kafka().await;
    let (input, output) = (kafka.topic(4).await, kafka.topic(1).await);
    // The proxy is in this process, and keeps every request.
    let client = Client::connect(&kafka.direct_bootstrap()).await.unwrap();
    let done: &[AtomicU64; 4] = Box::leak(Box::default());

    let job = Job::new(unique("job")).partitions(2).threads(2);
    let events = job.source(&input, Text).kafka_time(Duration::ZERO);
    events.clone().sink(&output, Text);
    (events.clone().key_by("counted", |key| key.clone()))
        .window("counts", Windows::tumbling(Duration::from_millis(200)))
        .count()
        .map(|window| done[0].fetch_add(window.value, Relaxed).to_string())
        .sink(&output, Text);
    (events.key_by("ordered", |key| key.clone()))
        .window("lists", Windows::tumbling(Duration::from_millis(200)))
        .aggregate(|| 0_u64, |count, _| *count += 1)
        .map(|window| done[1].fetch_add(window.value, Relaxed).to_string())
        .sink(&output, Text);
    let mut job = job.start(&client).await.unwrap();
    let runner = || Runner::builder(&client, unique("runner")).topics([&input]);
    let (classic, queue) = (
        runner().build().unwrap(),
        runner().share_group().build().unwrap(),
    );
    let count = |reader: usize| {
        move |_| async move {
            done[reader].fetch_add(1, Relaxed);
            Ok::<_, Infallible>(())
        }
    };

    let producer = Producer::builder(&client).compression(Compression::Lz4);
    let producer = producer.build().unwrap();
    let (topic, sent) = (producer.topic(&input).await.unwrap(), AtomicU64::new(0));
    let send = async |records: u64| {
        for _ in 0..records {
            let number = sent.fetch_add(1, Relaxed);
            let text = format!("{:040}", number / 2);
            let message = Message::new().key(&text).value(&text);
            let message = message.partition(number as i32 % 4);
            drop(topic.send(message).await.unwrap());
        }
    };
    let peak = Cell::new(0);
    let trickle = async {
        loop {
            peak.set(peak.get().max(allocated()));
            send(4).await;
            sleep(Duration::from_millis(50)).await;
        }
    };
    let catch_up = async || {
        let goal = sent.load(Relaxed) + 100;
        let has_all = async || done.iter().all(|done| done.load(Relaxed) >= goal);
        eventually(4 * PATIENCE, has_all).await;
    };
    let check = async {
        catch_up().await;
        let before = allocated();
        send(BACKLOG).await;
        catch_up().await;
        assert!(peak.get() > before + 2 * SLACK, "there was no backlog");
        let deadline = Instant::now() + PATIENCE;
        while let more @ SLACK.. = allocated().saturating_sub(before) {
            assert!(Instant::now() < deadline, "{} KiB were kept", more >> 10);
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        () = check => {}
        _ = trickle => {}
        ended = job.run() => panic!("the job ended: {ended:?}"),
        ended = classic.run(count(2)) => panic!("the runner ended: {ended:?}"),
        ended = queue.run(count(3)) => panic!("the share runner ended: {ended:?}"),
    }
}

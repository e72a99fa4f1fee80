//! What a restore finds, and that it ends.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use handover::task::{Context, InMemory, Input, Processor, Tasks};
use handover::{Message, Producer, Result};
use kafka_protocol::messages::MetadataRequest;
use parking_lot::Mutex;
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{PATIENCE, eventually, within};
use tokio::sync::watch;

use crate::bed::{Guarantee, Job, Kind, number};

async fn run_during(tasks: &mut Tasks<impl Processor>, work: impl Future<Output = ()>) {
    tokio::select! {
        ended = tasks.run() => panic!("the tasks ended with {ended:?}"),
        () = work => {}
    }
}

/// Stores each number under its last digit, and notes what was there before.
#[derive(Clone, Default)]
struct Latest(Arc<Mutex<BTreeMap<u32, Option<u32>>>>);

impl Processor for Latest {
    async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
        let this = number(input.value());
        let (mut store, key) = (context.store("latest").await?, (this % 10).to_string());
        let before = store.get(&key)?.map(|before| number(Some(&before)));
        store.put(&key, this.to_string());
        self.0.lock().insert(this, before);
        Ok(())
    }
}

#[tokio::test]
async fn a_former_owners_late_changelog_write_takes_no_key_back() {
    let mut job = Job::new(Kind::Tasks).await;
    job.guarantee = Guarantee::AtLeastOnce;
    job.consumer = |consumer| consumer.session_timeout(Duration::from_secs(4));
    let (proxy, latest) = (job.kafka.proxy(), Latest::default());
    let start = async |name| {
        let tasks = job.tasks(&job.client(name).await, name, latest.clone());
        let tasks = tasks.topics([&job.input]).store("latest", InMemory::new());
        tasks.build().await.unwrap()
    };
    let mut frozen = start("a").await;
    job.feed(0..10).await;
    run_during(&mut frozen, job.await_committed(10)).await;

    // The job has no output, so what it writes is its state.
    let writes = proxy.on(&job.id("a")).api(ApiKey::Produce);
    let held = writes.inject(Fault::HoldRequest);
    job.feed(10..20).await;
    run_during(&mut frozen, held.await_hits(1)).await;
    let sent = proxy.requests(&job.id("a"), ApiKey::Produce).len();
    let _silence = proxy.on(&job.id("a")).inject(Fault::BlackHole);

    let mut successor = start("b").await;
    job.feed(20..30).await;
    run_during(&mut successor, job.await_committed(30)).await;
    successor.close(PATIENCE).await.unwrap();

    drop(held);
    eventually(PATIENCE, async || {
        proxy.requests(&job.id("a"), ApiKey::Produce)[sent - 1].reply_bytes > 0
    })
    .await;

    let mut restored = start("c").await;
    job.feed(30..40).await;
    run_during(&mut restored, job.await_committed(40)).await;
    restored.close(PATIENCE).await.unwrap();
    let found: Vec<_> = (30..40).map(|number| latest.0.lock()[&number]).collect();
    assert_eq!(found, Vec::from_iter((20..30).map(Some)));
}

/// Their product is more than the 512 threads of tokio's blocking pool.
const TASKS: usize = 33;
const STORES: usize = 16;

/// Begins the restores of all its stores when the gate opens, and then waits for each.
#[derive(Clone, Default)]
struct Eager(Arc<Tally>);

#[derive(Default)]
struct Tally {
    gate: watch::Sender<bool>,
    begun: AtomicUsize,
    restored: AtomicUsize,
}

impl Processor for Eager {
    async fn record(&mut self, _: Input<'_>, context: &mut Context) -> Result<()> {
        let mut gate = self.0.gate.subscribe();
        gate.wait_for(|open| *open).await.unwrap();
        let names = Vec::from_iter((0..STORES).map(|store| store.to_string()));
        for name in &names {
            tokio::select! {
                biased;
                _ = context.store(name) => {}
                () = ready(()) => {}
            }
            self.0.begun.fetch_add(1, SeqCst);
        }
        for name in &names {
            let found = context.store(name).await?.get("key")?;
            assert_eq!(found.as_deref(), Some(name.as_bytes()));
            self.0.restored.fetch_add(1, SeqCst);
        }
        Ok(())
    }
}

#[tokio::test]
async fn more_than_512_restores_at_once_all_finish() {
    let job = Job::with_partitions(Kind::Tasks, TASKS as i32).await;
    let (proxy, eager) = (job.kafka.proxy(), Eager::default());
    // Looking a host name up takes a blocking thread too.
    let _named = proxy
        .on(&job.id("a"))
        .rewrite(|_: &MetadataRequest, reply| {
            for broker in &mut reply.brokers {
                broker.host = "localhost".into();
            }
        });
    let mut tasks = job.tasks(&job.client("a").await, "a", eager.clone());
    for store in 0..STORES {
        tasks = tasks.store(store.to_string(), InMemory::new());
    }
    let mut tasks = tasks.topics([&job.input]).build().await.unwrap();

    let producer = Producer::builder(&job.client("feeder").await);
    let producer = producer.build().unwrap();
    let changelogs = (0..STORES).map(|n| (format!("{}-{n}-changelog", job.group), n.to_string()));
    for (topic, value) in changelogs.chain([(job.input.clone(), String::new())]) {
        let topic = producer.topic(&topic).await.unwrap();
        for task in 0..TASKS as i32 {
            let message = Message::new().partition(task).key("key").value(&value);
            topic.send(message).await.unwrap();
        }
    }
    within(PATIENCE, producer.flush()).await.unwrap();

    let tally = &eager.0;
    let reaches = async |count: &AtomicUsize| {
        eventually(PATIENCE, async || count.load(SeqCst) >= TASKS * STORES).await;
    };
    run_during(&mut tasks, async {
        eventually(PATIENCE, async || tally.gate.receiver_count() == TASKS).await;
        // No restore can end before the last has begun.
        let lookups = proxy.on(&job.id("a")).api(ApiKey::ListOffsets);
        let held = lookups.inject(Fault::HoldRequest);
        tally.gate.send_replace(true);
        reaches(&tally.begun).await;
        drop(held);
        reaches(&tally.restored).await;
    })
    .await;
    tasks.close(PATIENCE).await.unwrap();
}

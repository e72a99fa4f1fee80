//! A job that counts records per key and writes each new count, and the means to run copies of it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use handover::task::{
    Context, Engine, Input, Location, Monitor, OnDisk, Processor, Queries, Storage, TaskStats,
    Tasks, TasksBuilder,
};
use handover::{Assignor, Client, GroupConsumerBuilder, GroupProtocol, Isolation, Message, Result};
use protocol_tests::{
    Cluster, JavaRecord, PATIENCE, eventually, eventually_some, init_tracing, kafka, unique, within,
};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

pub const SESSION: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rebalancing {
    Eager,
    Cooperative,
    Kip848,
}

impl Rebalancing {
    pub fn configure(self, consumer: GroupConsumerBuilder) -> GroupConsumerBuilder {
        let consumer = consumer
            .session_timeout(SESSION)
            .heartbeat_interval(Duration::from_millis(200));
        match self {
            Self::Eager => consumer.assignors([Assignor::Range]),
            Self::Cooperative => consumer,
            Self::Kip848 => consumer.protocol(GroupProtocol::Consumer),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guarantee {
    ExactlyOnce,
    AtLeastOnce,
}

#[derive(Clone)]
pub struct Counter {
    output: String,
    handled: Arc<AtomicUsize>,
}

impl Processor for Counter {
    async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
        let (key, task) = (input.key().unwrap(), context.task());
        let mut counts = context.store("counts").await?;
        if key == b"ballast" {
            counts.put(
                input.kafka_record().offset().to_string(),
                vec![7; 1_000_000],
            );
            return Ok(());
        }
        // One task takes a failed read for a missing key, as careless code would.
        let count = counts
            .get(key)
            .or_else(|error| if task == 0 { Ok(None) } else { Err(error) })?;
        let count = count.map_or(0, |count| {
            str::from_utf8(&count).unwrap().parse::<u32>().unwrap()
        });
        let count = (count + 1).to_string();
        counts.put(key, &count);
        context.send(
            &self.output,
            Message::new().partition(task).key(key).value(&count),
        );
        self.handled.fetch_add(1, SeqCst);
        Ok(())
    }
}

pub struct Job {
    pub kafka: &'static Cluster,
    pub app: String,
    pub input: String,
    pub output: String,
    pub tasks: i32,
    /// For the clients of copies built from now on.
    pub api_timeout: Duration,
    rebalancing: Rebalancing,
    guarantee: Guarantee,
    handled: Arc<AtomicUsize>,
    /// Whether a failure without transactions may have repeated output, and if so how many of a
    /// key's records it may have counted twice.
    counted_twice: Option<usize>,
    /// How many records each partition has been given.
    sent: Vec<usize>,
    /// And how many that only make its state heavy.
    ballast: usize,
}

impl Job {
    pub async fn new(rebalancing: Rebalancing, tasks: i32) -> Self {
        Self::with(rebalancing, Guarantee::ExactlyOnce, tasks).await
    }

    pub async fn with(rebalancing: Rebalancing, guarantee: Guarantee, tasks: i32) -> Self {
        init_tracing();
        let kafka = kafka().await;
        let (input, output) = (kafka.topic(tasks).await, kafka.topic(tasks).await);
        Self {
            kafka,
            app: unique("count"),
            input,
            output,
            tasks,
            api_timeout: PATIENCE,
            rebalancing,
            guarantee,
            handled: Arc::default(),
            counted_twice: None,
            sent: vec![0; tasks as usize],
            ballast: 0,
        }
    }

    /// Records that any copy has been through, committed or not.
    pub fn handled(&self) -> usize {
        self.handled.load(SeqCst)
    }

    /// Relaxes the checks of an at-least-once job, and of no other.
    pub fn allow_repeats(&mut self, counted_twice: usize) {
        self.counted_twice = (self.guarantee == Guarantee::AtLeastOnce).then_some(counted_twice);
    }

    pub fn changelog(&self) -> String {
        format!("{}-counts-changelog", self.app)
    }

    /// With a second store that is never touched.
    pub async fn builder(
        &self,
        name: &str,
        directory: &Path,
        engine: impl Engine,
    ) -> TasksBuilder<Counter> {
        (self.counting(name, directory, engine).await).store("untouched", Forbidden)
    }

    /// `name` makes the client id, for the proxy.
    pub async fn counting(
        &self,
        name: &str,
        directory: &Path,
        engine: impl Engine,
    ) -> TasksBuilder<Counter> {
        let client = Client::builder(self.kafka.bootstrap())
            .client_id(self.client_id(name))
            .api_timeout(self.api_timeout)
            .connect()
            .await
            .unwrap();
        let counter = Counter {
            output: self.output.clone(),
            handled: self.handled.clone(),
        };
        Tasks::builder(&client, &self.app, move |_| counter.clone())
            .exactly_once(self.guarantee == Guarantee::ExactlyOnce)
            .threads(if self.rebalancing == Rebalancing::Eager {
                1
            } else {
                2
            })
            .topics([&self.input])
            .store("counts", engine)
            .state_dir(directory)
            .suspend_timeout(10 * PATIENCE)
            .producer(|producer| producer.transactional_id(self.client_id(name)))
            .consumer(|consumer| self.rebalancing.configure(consumer))
    }

    pub fn client_id(&self, name: &str) -> String {
        format!("{name}.{}", self.app)
    }

    pub async fn start(&self, name: &str, directory: &Path) -> Copy {
        Copy::start(self.builder(name, directory, OnDisk::new()).await).await
    }

    /// Gives each of these partitions ten more records.
    pub async fn send(&mut self, partitions: impl IntoIterator<Item = i32>) {
        let mut records = Vec::new();
        for partition in partitions {
            self.sent[partition as usize] += 10;
            records.extend((0..10).map(|n| {
                JavaRecord::value("")
                    .key(format!("key-{}", n % 2))
                    .partition(partition)
            }));
        }
        self.kafka
            .java()
            .await
            .produce(&self.input, &[], &records)
            .await;
    }

    /// Has each task store 17 MB.
    pub async fn add_ballast(&mut self) {
        self.ballast += 17;
        let record = |n| {
            JavaRecord::value("")
                .key("ballast")
                .partition(n % self.tasks)
        };
        let records = Vec::from_iter((0..17 * self.tasks).map(record));
        self.kafka
            .java()
            .await
            .produce(&self.input, &[], &records)
            .await;
    }

    /// Gives every partition ten more records, and checks the output once they are committed.
    pub async fn round(&mut self) {
        self.send(0..self.tasks).await;
        self.check(0..self.tasks).await;
    }

    pub async fn await_committed(&self, partitions: impl Iterator<Item = i32> + Clone) {
        eventually(PATIENCE, async || {
            let committed = self.kafka.committed(&self.app, &self.input).await;
            partitions.clone().all(|p| {
                committed.get(&p).is_some_and(|(offset, _)| {
                    *offset == (self.sent[p as usize] + self.ballast) as i64
                })
            })
        })
        .await;
    }

    /// Each key's counts must run 1, 2, 3 and so on: a stale or lost state would show as a repeat or a gap.
    pub async fn check(&self, partitions: impl Iterator<Item = i32> + Clone) {
        self.await_committed(partitions.clone()).await;
        let expected = |p: i32| {
            (0..2).map(move |k| {
                (
                    (p, format!("key-{k}")),
                    (1..=self.sent[p as usize] / 2).collect(),
                )
            })
        };
        let expected: BTreeMap<_, Vec<_>> = partitions.clone().flat_map(expected).collect();
        let mut found = BTreeMap::<_, Vec<_>>::new();
        // The commit's markers reach the output a moment after the offsets.
        eventually(PATIENCE, async || {
            found.clear();
            for record in self
                .kafka
                .java()
                .await
                .dump(&self.output, Isolation::ReadCommitted)
                .await
            {
                let key = (
                    record.partition.unwrap(),
                    String::from_utf8(record.key.clone().unwrap()).unwrap(),
                );
                found
                    .entry(key)
                    .or_default()
                    .push(record.text().parse::<usize>().unwrap());
            }
            found.retain(|key, _| expected.contains_key(key));
            expected.iter().all(|(key, counts)| {
                found
                    .get(key)
                    .is_some_and(|found| found.len() >= counts.len())
            })
        })
        .await;
        if let Some(twice) = self.counted_twice {
            for (key, counts) in &mut found {
                let due = expected[key].len();
                counts.sort_unstable();
                counts.dedup();
                counts.retain(|count| !(due + 1..=due + twice).contains(count));
            }
        }
        assert_eq!(found, expected, "{:?}", self.guarantee);
    }
}

/// One running copy. Dropping it stops it without a last commit.
pub struct Copy {
    monitor: Monitor,
    stop: oneshot::Sender<()>,
    running: JoinHandle<Result<()>>,
}

impl Copy {
    pub async fn start<P: 'static>(builder: TasksBuilder<P>) -> Self {
        Self::run(builder.build().await.unwrap())
    }

    pub async fn queried<P: 'static>(builder: TasksBuilder<P>) -> (Self, Queries) {
        let tasks = builder.build().await.unwrap();
        let queries = tasks.queries();
        (Self::run(tasks), queries)
    }

    fn run<P: 'static>(mut tasks: Tasks<P>) -> Self {
        let (stop, stopped) = oneshot::channel();
        let monitor = tasks.monitor();
        let running = tokio::spawn(async move {
            let ended = tokio::select! {
                ended = tasks.run() => ended,
                stopped = stopped => if stopped.is_ok() { Ok(()) } else { return Ok(()) },
            };
            let closed = tasks.close(PATIENCE).await;
            ended
                .and(closed)
                .inspect_err(|error| eprintln!("the copy ended: {error}"))
        });
        Self {
            monitor,
            stop,
            running,
        }
    }

    pub fn stats(&self) -> TaskStats {
        self.monitor.stats()
    }

    pub async fn await_active(&self, count: usize) -> Vec<i32> {
        eventually_some(PATIENCE, async || {
            Some(self.stats().active().to_vec()).filter(|active| active.len() == count)
        })
        .await
    }

    pub async fn close(self) -> TaskStats {
        let _ = self.stop.send(());
        within(2 * PATIENCE, self.running).await.unwrap().unwrap();
        self.monitor.stats()
    }

    /// Waits for it to end by itself.
    pub async fn ended(self) -> Result<()> {
        within(2 * PATIENCE, self.running).await.unwrap()
    }
}

struct Forbidden;

impl Engine for Forbidden {
    fn open(&self, location: &Location<'_>) -> Result<Box<dyn Storage>> {
        panic!(
            "store `{}` was opened though nothing uses it",
            location.name()
        );
    }
}

/// The disk engine, whose opens wait, with the directory locked, while their task's gate is shut.
#[derive(Clone)]
pub struct Gated(pub Arc<watch::Sender<Vec<i32>>>);

impl Gated {
    pub fn shut(tasks: &[i32]) -> Self {
        Self(Arc::new(watch::Sender::new(tasks.to_vec())))
    }

    pub fn release(&self) {
        self.0.send_replace(Vec::new());
    }

    pub fn waiting(&self) -> usize {
        self.0.receiver_count()
    }
}

impl Engine for Gated {
    fn open(&self, location: &Location<'_>) -> Result<Box<dyn Storage>> {
        handover::block_on(
            self.0
                .subscribe()
                .wait_for(|shut| !shut.contains(&location.task())),
        )
        .unwrap();
        OnDisk::new().open(location)
    }
}
